"""Checks that need the real CuPy and NVRTC, but no GPU.

They run in the Python that SLCA_TEST_CUDA_PYTHON names, or else in this one; docs/gpu.md has the commands.
"""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import slca_sim
from slca_sim.backends.cupy import dense, kernels, layout, set_implicit
from tests.support.cuda import emulator
from tests.support.cuda.stand_in import Kernel, StandIn
from tests.support.cuda.strict_array import ndarray

PYTHON = os.environ.get("SLCA_TEST_CUDA_PYTHON") or sys.executable
REGISTERS_PER_BLOCK = 65536
PLAIN_STAGE_REGISTERS = 64
PLAIN = dict.fromkeys(kernels.GENERAL, False)
DOUBLE_ALONE = ("conjugate.cu", "energy.cu")
# The kernels that give a sample one block, as `Blocks.launch` asks for them.
IN_BLOCKS = ("block.cu", "steady.cu", "adjoint.cu", "resting.cu")
TWO_AT_ONCE = PLAIN | {"THREADS": dense.THREADS, "BLOCKS_AT_ONCE": 2, "MEMBERS": 4, "GROUP_LANES": 4}
ALONE = TWO_AT_ONCE | {"BLOCKS_AT_ONCE": 1, "WITH_TABLES": True, "MEMBERS": 3}
EULER = {"STAGES": 1, "WITH_SET": True, "WITH_RAMP": False, "WITH_OWN_WEIGHTS": False, "WITH_TAPE": False}
WITHOUT_SET = {"STAGES": 2, "WITH_SET": False, "WITH_RAMP": True, "WITH_NOISE": True, "WITH_TAPE": True}
MOST_REGISTERS = 255  # of a thread
CLASSES = {"cupy.RawKernel": Kernel, "cupy.ndarray": ndarray}


class Target(NamedTuple):
    file: str
    dtype: str
    architecture: str = "sm_90"
    options: dict | None = None
    most_registers: int = REGISTERS_PER_BLOCK // layout.MOST_THREADS
    most_stack_bytes: int = 0  # for registers that are spilt


FILES = sorted(set(kernels.homes().values()) - set(IN_BLOCKS))
TARGETS = [
    *(Target(file, "float32") for file in FILES if file not in DOUBLE_ALONE),
    *(Target(file, "float64", "sm_80") for file in FILES),
    Target("array.cu", "float32", options=PLAIN, most_registers=PLAIN_STAGE_REGISTERS),
    Target("array.cu", "float64", options=PLAIN, most_registers=PLAIN_STAGE_REGISTERS),
    Target("array.cu", "float32", options=PLAIN | {"WITH_ADAPTIVE": True}, most_registers=PLAIN_STAGE_REGISTERS),
    Target("block.cu", "float32", options=TWO_AT_ONCE | EULER),
    Target(
        "block.cu", "float32", options=TWO_AT_ONCE | EULER | {"STAGES": 3, "WITH_ADAPTIVE": True}, most_stack_bytes=16
    ),
    Target("block.cu", "float64", "sm_80", ALONE | EULER | WITHOUT_SET, MOST_REGISTERS),
    Target("adjoint.cu", "float32", options=TWO_AT_ONCE | {"STAGES": 1}),
    Target("steady.cu", "float64", "sm_90", ALONE, MOST_REGISTERS),
    Target("resting.cu", "float64", "sm_80", ALONE | set_implicit.OUTCOMES, MOST_REGISTERS),
]


def offered(name, value):
    """Every public name of the stand-in, by the path that it has in CuPy."""
    if isinstance(value, ModuleType | SimpleNamespace) or name in CLASSES:
        for key, member in vars(value).items():
            if not key.startswith("_"):
                yield from offered(f"{name}.{key}", member)
    else:
        yield name, value


def stand_in_names():
    card = StandIn()
    roots = CLASSES | {"cupy": card.cupy, "cupyx": card.cupyx, "cupy.cuda.MemoryPool": card.cupy.cuda.MemoryPool()}
    roots |= {"cupy.cuda.Device": card.cupy.cuda.Device(), "cupy.RawModule": card.cupy.RawModule(code="")}
    names = dict(pair for root in roots.items() for pair in offered(*root))
    names |= dict.fromkeys(f"cupy.cuda.runtime.cudaDevAttr{name}" for name in card.attributes)
    return names | dict.fromkeys(["cupy.RawKernel.max_dynamic_shared_size_bytes", "cupy.cuda.Stream.synchronize"])


@pytest.fixture(scope="module")
def answer():
    """One process does it all, as CuPy is slow to import."""
    jobs = [(kernels.source(one.file, np.dtype(one.dtype), **one.options or {}), one.architecture) for one in TARGETS]
    jobs.append(("__global__ void faulty(float* x) { x[0] = INFINITY; }", "sm_80"))
    request = json.dumps({"compile": jobs, "names": [*stand_in_names(), "cupy.errstate"]})
    try:
        result = subprocess.run([PYTHON, emulator.HERE / "with_cupy.py"], input=request, capture_output=True, text=True)
    except OSError as error:
        emulator.missing(f"SLCA_TEST_CUDA_PYTHON can't be run: {error}")
    if re.search("No module named|libnvrtc|CUDA headers", result.stderr) and result.returncode:
        emulator.missing("CuPy and NVRTC are needed to compile the kernels: set SLCA_TEST_CUDA_PYTHON")
    assert not result.returncode, result.stderr
    return json.loads(result.stdout)


def test_every_kernel_compiles_and_fits_in_registers(answer):
    for target, result in zip(TARGETS, answer["compiled"], strict=False):
        log = result["log"]
        names = [name for name, file in kernels.homes().items() if file == target.file]
        assert result["bytes"] and "warning" not in log, log
        assert sorted(re.findall(rf"entry function '(\w+)' for '{target.architecture}'", log)) == sorted(names)
        registers = [int(count) for count in re.findall(r"Used (\d+) registers", log)]
        assert len(registers) == len(names)
        assert max(registers) <= target.most_registers, target
        spills = re.findall(r"(\d+) bytes stack frame, [1-9]\d* bytes spill", log)
        assert max(map(int, spills), default=0) <= target.most_stack_bytes, log


def test_what_only_a_host_compiler_takes_is_refused(answer):
    result = answer["compiled"][-1]
    assert not result["bytes"] and "INFINITY" in result["log"]


def test_the_stand_in_offers_only_what_cupy_has(answer):
    real = answer["parameters"]
    assert real["cupy.errstate"] is None
    for name, value in stand_in_names().items():
        assert real[name] is not None, name
        if real[name] and inspect.isfunction(value):
            ours = [one.name for one in inspect.signature(value).parameters.values() if one.kind != one.VAR_POSITIONAL]
            assert set(ours) - {"self"} <= set(real[name]), name


def test_the_real_cupy_says_what_it_lacks(answer):
    """With its devices hidden, this holds on a machine with a GPU too."""
    script = """
import sys, types
sys.modules["slca_sim"] = package = types.ModuleType("slca_sim")  # its other dependencies may be missing here
package.__path__ = [sys.argv[1]]
from slca_sim.backends import get_backend
get_backend("cupy")
"""
    command = [PYTHON, "-c", script, Path(slca_sim.__file__).parent]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert re.search("BackendError: .* no working NVIDIA driver or no GPU .CUDARuntimeError", result.stderr)
