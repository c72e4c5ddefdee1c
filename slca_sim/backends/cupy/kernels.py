"""The kernels' source, and its compilation: once for each dtype, after which CuPy keeps it on the disk."""

from functools import cache
from importlib.resources import files
from types import ModuleType
from typing import Protocol

import numpy as np

from slca_sim.backends import protocol
from slca_sim.backends.cupy import layout
from slca_sim.integrators import control
from slca_sim.model import noise
from slca_sim.model.thresholds.activation import LEAST_LAM

# Each uses only those before it.
FILES = (
    "threads.cuh",
    "reductions.cuh",
    "threshold.cuh",
    "sample.cuh",
    "equation.cuh",
    "noise.cuh",
    "control.cuh",
    "saving.cuh",
    "stages.cuh",
    "array.cu",
    "block.cu",
    "convolution.cu",
)
STEP_RULES = (
    "GRID_SLACK",
    "MOST_GRID_SLACK",
    "SINGLE_ROUNDING",
    "MOTION_SHARE",
    "SAFETY",
    "LEAST_FACTOR",
    "MOST_FACTOR",
    "SHORTEST_STEP",
)
STATUSES = ("RUNNING", "SETTLED", "CAPPED", "FAILED")


class Kernel(Protocol):
    """What is used of `cupy.RawKernel`. It checks nothing: a Python int arrives as int64, and strides are ignored."""

    max_dynamic_shared_size_bytes: int

    def __call__(self, grid: tuple[int], block: tuple[int], args: tuple[object, ...], *, shared_mem: int = 0) -> None:
        """Queue a launch."""


class _Module(Protocol):
    def get_function(self, name: str) -> Kernel: ...


def source(dtype: np.dtype) -> str:
    """The files as one text, behind the constants that they share with the host."""
    real = "float" if dtype == np.float32 else "double"
    parts = [f"typedef {real} real;", *_constants()]
    for name in FILES:
        parts.append(f'#line 1 "{name}"')
        parts.append((files(__package__) / "cuda" / name).read_text("ascii"))
    return "\n".join(parts)


def _constants() -> list[str]:
    integers = layout.INTEGERS | {name: getattr(protocol, name) for name in STATUSES}
    hash_keys = {
        "GOLDEN": noise.GOLDEN,
        "FIRST_MULTIPLIER": noise.MULTIPLIERS[0],
        "SECOND_MULTIPLIER": noise.MULTIPLIERS[1],
    }
    return [
        *(f"constexpr double {name} = {getattr(control, name)!r};" for name in STEP_RULES),
        f"constexpr double LEAST_LAM = {LEAST_LAM!r};",
        *(f"[[maybe_unused]] constexpr int {name} = {value};" for name, value in integers.items()),
        *(f"constexpr unsigned long long {name} = {int(value)}ull;" for name, value in hash_keys.items()),
    ]


@cache
def _module(cupy: ModuleType, dtype: np.dtype) -> _Module:
    return cupy.RawModule(code=source(dtype))


@cache
def kernel(cupy: ModuleType, name: str, dtype: np.dtype) -> Kernel:
    return _module(cupy, dtype).get_function(name)
