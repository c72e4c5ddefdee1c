"""Our own way from Numba's types to machine code: it keeps Python's meaning, and compiles a routine only once."""

import gc
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from numba.core.errors import TypingError

from slca_sim.backends.numba.runtime import building, helper, kernels, machine_code
from slca_sim.backends.numba.runtime.jit import inlined, kernel, routine, section


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(building, "SHORT_ROUTINE", 0)


@pytest.fixture
def generated(monkeypatch):
    """The functions whose machine code this process generates."""
    names = []
    generate = machine_code.generate

    def noting(unit, processor):
        names.append(unit.symbol.split(".")[1])
        return generate(unit, processor)

    monkeypatch.setattr(machine_code, "generate", noting)
    return names


class Inner(NamedTuple):
    """With fields of several sizes, so that there is padding between them."""

    flag: bool
    other_flag: bool
    single: np.float32
    count: int
    last_flag: bool


class Outer(NamedTuple):
    flag: bool
    inner: Inner
    weight: float


def bundle_program(decorate):
    """It runs as Python too, if `decorate` changes nothing."""

    @decorate
    def make(count):
        inner = Inner(count % 2 == 0, count % 3 == 0, np.float32(count / 4), count, count > 2)
        return Outer(count == 1, inner, count * 1.5)

    @decorate
    def digest(inner, scale=2.0, shift=0):
        flags = inner.flag + 2 * inner.other_flag + 4 * inner.last_flag
        return scale * (flags + 8 * inner.single + 100 * inner.count) + shift

    @decorate
    def either(first, second, wants_first):
        if not wants_first:
            first = second
        return first.inner

    def program(out):
        current = make(0)
        kept = current.inner
        for step in range(len(out)):
            previous = current
            earlier_inner = previous.inner
            current = make(step + 1)  # in the memory of the last turn's
            if step % 2:
                kept = current.inner
            out[step, 0] = digest(earlier_inner) + previous.weight + previous.flag
            out[step, 1] = digest(current.inner, shift=step)
            out[step, 2] = digest(shift=1, inner=kept, scale=0.5)
            out[step, 3] = digest(either(previous, current, step < 2))
            out[step, 4] = digest(*(kept, 3.0))
            flag, _, weight = current
            out[step, 5] = flag + weight + current[1].count

    return program


@pytest.mark.parametrize("decorate", [routine, inlined, section])
def test_bundles_that_share_memory_behave_as_values(decorate):
    expected = np.zeros((5, 6))
    bundle_program(lambda function: function)(expected)
    found = np.zeros((5, 6))
    kernel(bundle_program(decorate))(found)
    np.testing.assert_array_equal(found, expected)


def test_a_kernel_is_compiled_for_each_layout_and_dtype():
    @kernel
    def number(out):
        for row in range(out.shape[0]):
            for column in range(out.shape[1]):
                out[row, column] = 10 * row + column

    arrays = [np.zeros((2, 3)), np.zeros((2, 3), order="F"), np.zeros((2, 6))[:, ::2], np.zeros((2, 3), np.int32)]
    for array in arrays:
        number(array)
        assert array.tolist() == [[0, 1, 2], [10, 11, 12]]
    number(np.zeros((4, 4)))
    assert number.builds == len(arrays)


def test_an_exception_in_a_routine_is_not_lost():
    @routine
    def count(step):
        return len(range(0, 10, step))

    @kernel
    def counting(values):
        values[0] = count(values[0])

    with pytest.raises(RuntimeError, match="counting"):
        counting(np.zeros(1, np.int64))


def test_a_wrong_call_names_the_routine_and_leaves_the_collector_on():
    @routine
    def takes_one(value):
        return value

    @kernel
    def passes_two(values):
        values[0] = takes_one(1, 2)

    with pytest.raises(TypingError, match="takes_one: too many"):
        passes_two(np.zeros(1))
    assert gc.isenabled()


def two_kernels():
    @routine
    def twice(value):
        return 2 * value

    @routine
    def four_times(value):
        return twice(twice(value))

    @kernel
    def first(values):
        values[0] = four_times(values[0])

    @kernel
    def second(values):
        values[0] = four_times(values[0]) + twice(1.0)

    return first, second


def run_both(threads):
    values = np.ones(1)
    for function in two_kernels():
        function.prepared([values], threads)(values)
    assert values[0] == 18


def test_a_routine_is_compiled_once_for_all_its_callers(generated, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")  # one thread starts no helper
    run_both(threads=1)
    assert sorted(generated) == ["first", "four_times", "second", "twice"]


@pytest.fixture
def helpers(monkeypatch):
    """The processes that are started. Each is given the time to take up all that it is offered."""
    processes = []
    popen = subprocess.Popen
    collect = helper.Helper.collect

    def starting(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    def patiently(self, units):
        for offer in self._offers.values():
            offer.result(60)
        return collect(self, units)

    monkeypatch.setattr(subprocess, "Popen", starting)
    monkeypatch.setattr(helper.Helper, "collect", patiently)
    return processes


def test_a_helper_generates_the_routines_and_then_ends(generated, helpers):
    run_both(threads=2)
    assert generated == ["first", "second"]
    assert len(helpers) == 1 and helpers[0].returncode is not None


FAULTS = {
    "dies at once": "",
    "greets": "print('Welcome', flush=True); import time; time.sleep(60)",
    "dies in mid-answer": "import sys; sys.stdin.buffer.read(1); sys.stdout.buffer.write(bytes([1, *[0] * 7, 99, 5]))",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_helper_costs_only_time(generated, helpers, fault, tmp_path, monkeypatch):
    (tmp_path / "faulty.py").write_text(FAULTS[fault])
    monkeypatch.setattr(machine_code, "__file__", str(tmp_path / "faulty.py"))
    run_both(threads=2)
    assert sorted(generated) == ["first", "four_times", "second", "twice"]
    assert len(helpers) == 1 and helpers[0].returncode is not None


@pytest.mark.parametrize("executable", ["python-that-is-gone", "an-application", None])
def test_without_a_python_to_start_all_is_compiled_here(generated, executable, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable and str(tmp_path / executable))
    run_both(threads=2)
    assert sorted(generated) == ["first", "four_times", "second", "twice"]


def test_ctrl_c_ends_the_helper_and_the_next_call_compiles(helpers):
    def interrupt(self, units):
        raise KeyboardInterrupt

    first, _ = two_kernels()
    values = np.ones(1)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(helper.Helper, "collect", interrupt)
        first.prepared([values], threads=2)
    assert helpers[0].returncode is not None
    first(values)
    assert values[0] == 4


@pytest.mark.parametrize("watched", [True, False])
def test_a_person_is_told_once_of_compiling_and_never_of_loading(watched, monkeypatch, capsys):
    monkeypatch.setattr(kernels, "is_watched", lambda: watched)
    for lines in (int(watched), 0):
        kernels._announce.cache_clear()
        run_both(threads=1)
        assert capsys.readouterr().err.count("Compiling kernels") == lines


LOADS = """
import math, sys
import numpy as np
from slca_sim.backends.numba.runtime.jit import kernel

@kernel
def library_calls(values):
    values[0] = max(math.exp(values[0]), values[1] ** values[2]) + math.ldexp(values[1], int(values[2]))

values = np.array([0.0, 2.0, 3.0])
library_calls(values)
print(values[0], library_calls.builds, "numba.np.linalg" in sys.modules)
"""


def test_a_new_process_loads_kernels_without_numbas_registries():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for expected in ("24.0 1 True", "24.0 0 False"):
        done = subprocess.run([sys.executable, "-c", LOADS], env=environment, capture_output=True, text=True)
        assert done.stdout.split() == expected.split(), done.stderr
