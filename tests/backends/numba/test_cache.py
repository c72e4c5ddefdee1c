"""Whatever happens to the cache of compiled kernels costs only time. A tiny kernel stands in for the real ones."""

import errno
import importlib
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from slca_sim.backends.numba.runtime import cache
from slca_sim.backends.numba.runtime.fingerprint import fingerprint
from slca_sim.backends.numba.stepping import dense
from slca_sim.integrators.control import SAFETY

SOURCES = {
    "tiny_constants": """
import enum
import typing

import numpy as np

BY_NAME = 1
BY_MODULE = 2
IN_INTRINSIC = 3
ENCLOSED = 4
TABLE = np.array([5, 0])
UNRELATED = 6

class Level(enum.IntEnum):
    HIGH = 7

class Pair(typing.NamedTuple):
    left: int
    right: int
""",
    "tiny_routines": """
from numba import types

import tiny_constants
from slca_sim.backends.numba.runtime.jit import intrinsic, routine, section
from tiny_constants import BY_NAME, ENCLOSED, IN_INTRINSIC, TABLE, Level, Pair

@intrinsic
def emitted(typing):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, IN_INTRINSIC)

def returning(value):
    return section(lambda: value)

enclosed = returning(ENCLOSED)

@routine
def amount(extra=8):
    "Adds up to 50."
    constants = BY_NAME + tiny_constants.BY_MODULE + emitted() + enclosed() + TABLE[0] + Level.HIGH.value
    return constants + extra + Pair(9, 0).left + 11
""",
    "tiny_kernels": """
from slca_sim.backends.numba.runtime.jit import kernel
from tiny_routines import amount

@kernel
def add_all(values):
    values[0] += amount()

@kernel
def add(values):
    values[0] += 1

@kernel
def double(values):
    values[0] *= 2
""",
}
ANSWERS = {("add", "float32"): 11, ("add", "float64"): 11, ("double", "float64"): 20}


class Project:
    """The tiny kernels' source and cache. Each call imports them anew, as a new process would."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"
        for name, source in SOURCES.items():
            (folder / f"{name}.py").write_text(source)

    def kernel(self, name):
        for module in SOURCES:
            sys.modules.pop(module, None)
        importlib.invalidate_caches()
        return getattr(importlib.import_module("tiny_kernels"), name)

    def call(self, name="add", dtype="float64"):
        """What the kernel makes of 10, and whether it was compiled or loaded."""
        kernel = self.kernel(name)
        values = np.full(1, 10, dtype)
        kernel(values)
        return values[0], "compiled" if kernel.builds else "loaded"

    def expect_all(self, origin):
        for (name, dtype), answer in ANSWERS.items():
            assert self.call(name, dtype) == (answer, origin)

    def edit(self, module, old, new):
        assert SOURCES[module].count(old) == 1
        (self.folder / f"{module}.py").write_text(SOURCES[module].replace(old, new))

    def files(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(project.cache))
    yield project
    for module in SOURCES:
        sys.modules.pop(module, None)


def one_bit_flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGE = {
    "emptied": lambda contents: [b"" for _ in contents],
    "truncated": lambda contents: [content[:-1] for content in contents],
    "zeroed": lambda contents: [bytes(len(content)) for content in contents],
    "garbled": lambda contents: [one_bit_flipped(content) for content in contents],
    "swapped": lambda contents: contents[1:] + contents[:1],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_compiled_again_and_heals(project, damage):
    project.expect_all("compiled")
    files = project.files()
    assert len(files) == len(ANSWERS)
    for path, content in zip(files, DAMAGE[damage]([path.read_bytes() for path in files]), strict=True):
        path.write_bytes(content)
    project.expect_all("compiled")
    project.expect_all("loaded")
    assert project.files() == files


def fail_halfway(monkeypatch, error):
    write = Path.write_bytes

    def write_half(path, content):
        write(path, content[: len(content) // 2])
        raise error

    monkeypatch.setattr(Path, "write_bytes", write_half)


def test_a_full_disk_costs_only_time(project, monkeypatch):
    fail_halfway(monkeypatch, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    assert project.call() == (11, "compiled")
    assert project.files() == []


def test_a_folder_in_the_place_of_a_file_costs_only_time(project):
    project.call()
    (path,) = project.files()
    path.unlink()
    path.mkdir()
    assert project.call() == (11, "compiled")
    assert project.files() == []


def test_kernels_go_uncached_where_nothing_can_be_written(project, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(Path, "mkdir", refuse)
    assert project.call() == (11, "compiled")
    assert project.call() == (11, "compiled")


def test_the_users_cache_serves_where_the_other_folders_cannot_be_made(project, monkeypatch):
    blocked = project.folder / "a file"
    blocked.touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(blocked))
    monkeypatch.setattr(cache, "_RUNTIME", blocked / "runtime")
    monkeypatch.setenv("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME", str(project.cache))
    project.call()
    assert project.call() == (11, "loaded")
    assert len(project.files()) == 1


def test_ctrl_c_during_a_write_leaves_nothing(project):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_halfway(patch, KeyboardInterrupt())
        project.call()
    assert project.files() == []
    assert project.call() == (11, "compiled")
    assert project.call() == (11, "loaded")


def start_process(project, code):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "random"}
    command = [sys.executable, "-B", "-c", f"import os, pathlib, numpy, tiny_kernels\n{code}"]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, cwd=project.folder)


DIES_WRITING = """
write = pathlib.Path.write_bytes
pathlib.Path.write_bytes = lambda path, content: (write(path, content[:100]), os._exit(9))
tiny_kernels.add(numpy.zeros(1))
"""


def test_a_process_that_dies_during_a_write_leaves_nothing_broken(project):
    process = start_process(project, DIES_WRITING)
    process.communicate()
    assert process.returncode == 9
    assert [path.suffix for path in project.files()] == [".tmp"]
    assert project.call() == (11, "compiled")
    assert project.call() == (11, "loaded")


FILLS_THE_CACHE = """
from slca_sim.backends.numba.runtime.fingerprint import fingerprint
from slca_sim.backends.numba.stepping import dense, working_set
from slca_sim.backends.numba.adjoint import kernel
from slca_sim.backends.numba.equation import energy
from slca_sim.backends.numba.steady import solver

for name, dtype in {order}:
    getattr(tiny_kernels, name)(numpy.zeros(1, dtype))
print(fingerprint([dense.advance, working_set.advance, kernel.run_batch, energy._score, solver._solve]))
"""


def test_two_processes_fill_one_cache_and_agree_on_the_keys_of_the_real_kernels(project):
    orders = [list(ANSWERS), list(reversed(ANSWERS))]
    processes = [start_process(project, FILLS_THE_CACHE.format(order=order)) for order in orders]
    first, second = (process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert first == second != ""
    project.expect_all("loaded")


def test_a_file_is_whole_while_two_writers_replace_it(tmp_path):
    path = tmp_path / "kernel.nbc"
    contents = [b"a" * 300_000, b"b" * 200_000]
    cache._replace(path, contents[0])

    def write_often(content):
        for _ in range(30):
            cache._replace(path, content)

    writers = [threading.Thread(target=write_often, args=[content]) for content in contents]
    for writer in writers:
        writer.start()
    seen = {path.read_bytes()}
    while any(writer.is_alive() for writer in writers):
        seen.add(path.read_bytes())
    assert seen <= set(contents)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("module", "old", "new", "change"),
    [
        ("tiny_constants", "BY_NAME = 1", "BY_NAME = 2", 1),
        ("tiny_constants", "BY_MODULE = 2", "BY_MODULE = 3", 1),
        ("tiny_constants", "IN_INTRINSIC = 3", "IN_INTRINSIC = 4", 1),
        ("tiny_constants", "ENCLOSED = 4", "ENCLOSED = 5", 1),
        ("tiny_constants", "[5, 0]", "[6, 0]", 1),
        ("tiny_constants", "HIGH = 7", "HIGH = 8", 1),
        ("tiny_constants", "left: int\n    right: int", "right: int\n    left: int", -9),
        ("tiny_routines", "extra=8", "extra=9", 1),
        ("tiny_routines", "+ 11", "+ 12", 1),
        ("tiny_routines", "+ 11", "- 11", -22),
    ],
)
def test_an_edit_of_anything_that_a_kernel_holds_compiles_it_again(project, module, old, new, change):
    assert project.call("add_all") == (60, "compiled")
    project.edit(module, old, new)
    assert project.call("add_all") == (60 + change, "compiled")


def test_an_edit_that_a_kernel_cannot_see_compiles_nothing(project):
    project.call("add_all")
    project.edit("tiny_constants", "UNRELATED = 6", "UNRELATED = 7")
    project.edit("tiny_routines", '"Adds up to 50."', '"Fifty."\n    # A comment.')
    project.edit("tiny_kernels", "*= 2", "*= 3")
    assert project.call("add_all") == (60, "loaded")


@pytest.mark.parametrize("name", ["_VERSIONS", "_RUNTIME_DIGEST"])
def test_other_libraries_or_another_runtime_compile_again(project, monkeypatch, name):
    project.call()
    monkeypatch.setattr(cache, name, "other")
    assert project.call() == (11, "compiled")


def test_a_real_kernel_follows_a_constant_from_outside_the_back_end(monkeypatch):
    before = fingerprint(dense.advance)
    monkeypatch.setattr("slca_sim.backends.numba.stepping.rule.SAFETY", SAFETY / 2)
    assert fingerprint(dense.advance) != before


def test_only_the_runtime_adds_to_numba_what_kernels_use_without_naming_it():
    """No name leads to an overload or a data model, so the key covers them by their folder."""
    sources = cache._RUNTIME.parent.rglob("*.py")
    extending = {path.parent for path in sources if re.search(r"\bextending\b", path.read_text("utf-8"))}
    assert extending == {cache._RUNTIME}
