"""Real launches, replayed under ASan with UBSan and under TSan; and planted faults, which the checks must catch."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.cupy import dense, kernels, layout
from tests.support.cuda import emulator
from tests.support.cuda.stand_in import StandIn
from tests.support.problems import random_problem

COUPLING = 14  # its place among the arguments of the block kernel


@cache
def _record(dtype):
    card = StandIn(warp=32, threads=64, shared_bytes=18 * 1024 * np.dtype(dtype).itemsize // 4)
    card.recorded = []
    with pytest.MonkeyPatch.context() as patch:
        card.install(patch)
        _use_every_kernel(dtype)
    by_file = {}
    for source, launch in card.recorded:
        file = re.search(r'#line 1 "(.+)"', source)[1]
        if f"typedef {'float' if dtype == 'float32' else 'double'} real" in source:
            by_file.setdefault(file, (source, []))[1].append(launch)
    return by_file


def _use_every_kernel(dtype):
    """Launches that between them take every branch which touches memory. Some of a set's rows find no room."""
    layer, x = random_problem(groups=70, members=3, features=20, samples=2, lam=1.3, dtype=dtype)
    x *= 1.3
    options = {"backend": "cupy", "record": "u", "save_at": 3}
    slca.simulate(layer, x, 0.3, method="euler", dt=0.1, noise=0.1, **options)
    slca.simulate(layer, x, 2.0, method="euler", dt=0.1, **options | {"save_at": 15})
    slca.simulate(layer, x[:1], 1.5, rtol=0.05, **options | {"save_at": "steps"})
    # A low `lam` reaches the table's last row.
    tabulated = replace(layer, threshold="scad", lam=np.geomspace(1e-3, 0.3, 70))
    ramp = slca.Frames([x, -x], [0, 1], between="linear")
    slca.simulate(tabulated, ramp, 0.1, method="heun", dt=0.05, **options)
    slca.basis_gradient(layer, x, steps=12, dt=0.1, method="heun", loss="energy", backend="cupy")
    # More groups than threads, which are ranked only after a cut.
    lone, x = random_problem(groups=150, members=1, features=20, samples=2, lam=1.4, dtype=dtype)
    slca.vjp(replace(lone, threshold="elastic:0.5"), x, np.ones((150, 1)), tol=1e-4, backend="cupy")


@pytest.fixture
def record(stand_in):
    """A function that gives the source of a file, and launches of its kernels."""
    stand_in()
    return lambda dtype, file="block.cu": _record(dtype)[file]


def planted(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


@pytest.mark.parametrize("sanitizer", ["memory", "races"])
@pytest.mark.parametrize(
    ("file", "dtype"),
    [("block.cu", "float32"), ("adjoint.cu", "float32"), ("steady.cu", "float64"), ("resting.cu", "float64")],
)
def test_kernels_are_clean(record, sanitizer, file, dtype):
    source, launches = record(dtype, file)
    assert emulator.replay(source, sanitizer, launches) == ""


@pytest.mark.parametrize(
    ("sanitizer", "old", "new", "report"),
    [
        ("races", "__syncthreads();  // a group's members", "//", "data race"),
        ("races", "u[offset + neuron] = sample.u", "u[neuron] = sample.u", "data race"),
        ("memory", "< sample.plan.neurons; neuron +=", "<= sample.plan.neurons; neuron +=", "buffer-overflow"),
        ("memory", "__syncthreads();  // the list", "if (threadIdx.x < 32) __syncthreads();  //", "barrier"),
    ],
    ids=["missing barrier", "race between blocks", "overrun", "barrier in a branch"],
)
def test_a_fault_in_a_kernel_is_caught(record, sanitizer, old, new, report):
    source, launches = record("float32")
    assert report in emulator.replay(planted(source, old, new), sanitizer, launches)


def test_too_little_shared_memory_is_caught(record):
    source, launches = record("float32")
    header = np.frombuffer(launches[0], np.int64, 6).copy()
    shared_bytes = 4  # its place in the header
    header[shared_bytes] -= layout.PACK_BYTES
    report = emulator.replay(source, "memory", [header.tobytes() + launches[0][header.nbytes :]])
    assert "buffer-overflow" in report and "add_active_rows" in report


@pytest.mark.parametrize(
    ("old", "new"),
    [("double t;\n    double next_step;", "double next_step;\n    double t;"), ("int kind;", "unsigned kind;")],
    ids=["order", "type in a nested struct"],
)
def test_a_struct_that_differs_from_the_hosts_is_caught(old, new):
    emulator.require_compiler()
    with pytest.raises(AssertionError, match="static assertion failed"):
        emulator.library(planted(kernels.source("array.cu", np.dtype("float32")), old, new))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda args: (*args[:-1], int(args[-1])), "takes int, but was given int64"),
        (lambda args: (*args[:-1], 1.0), "takes int, but was given float64"),
        (lambda args: args[:-1], "takes 23 arguments"),
        (lambda args: (np.zeros(1, layout.LAYER), *args[1:]), "takes Plan"),
        (
            lambda args: (*args[:COUPLING], args[COUPLING].astype("float32"), *args[COUPLING + 1 :]),
            r"double\*, but was given an array of float32",
        ),
        (lambda args: (*args[:COUPLING], args[COUPLING].T, *args[COUPLING + 1 :]), "strides"),
        (lambda args: (*args[:COUPLING], args[COUPLING].get(), *args[COUPLING + 1 :]), "numpy.ndarray"),
    ],
    ids=["python int", "python float", "count", "struct", "dtype", "fortran order", "host array"],
)
def test_a_wrong_argument_is_caught(stand_in, monkeypatch, change, message):
    class Careless:
        def __init__(self, *args, **options):
            self.kernel = kernels.kernel(*args, **options)

        def __call__(self, grid, block, args, **options):
            self.kernel(grid, block, change(args), **options)

    stand_in("block")
    monkeypatch.setattr(dense, "kernel", Careless)
    with pytest.raises(TypeError, match=message):
        slca.simulate(*random_problem(), 0.1, method="euler", dt=0.1, noise=0.1, backend="cupy")


def test_the_stand_in_refuses_what_cupy_refuses_or_gets_wrong(stand_in):
    card = stand_in()
    cupy = card.cupy
    host = np.ones((2, 2))
    there = cupy.array(host)
    for error, misuse in [
        (TypeError, lambda: np.asarray(there)),
        (TypeError, lambda: there + host),
        (TypeError, lambda: host @ there),
        (TypeError, lambda: there.__setitem__(..., host)),
        (TypeError, lambda: cupy.zeros((2, 2, 2)) @ there),
        (TypeError, lambda: there.sum(where=there > 0)),
        (IndexError, lambda: there[cupy.arange(3)]),
        (AttributeError, lambda: cupy.errstate),
        (RuntimeError, lambda: there.get(cupy.cuda.Stream(non_blocking=True), out=card.cupyx.empty_pinned((2, 2)))),
    ]:
        with pytest.raises(error):
            misuse()
