"""The kernels' source, and its compilation.

Each `.cu` file under cuda/ is compiled alone, when one of its kernels is first needed, and only for the options in use.
CuPy keeps the result on the disk.
"""

import re
from functools import cache
from importlib.resources import files
from types import ModuleType
from typing import Protocol

import numpy as np

from slca_sim.backends import protocol
from slca_sim.backends.cupy import layout, structs
from slca_sim.integrators import control
from slca_sim.model import noise
from slca_sim.model.thresholds import curve
from slca_sim.model.thresholds.activation import LEAST_LAM

# What costs registers even where it is not used. False leaves it out, and True leaves it to the kernel's arguments.
GENERAL = {"WITH_ADAPTIVE": True, "WITH_NOISE": True, "WITH_TABLES": True}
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

_INCLUDE = re.compile(r'#include "(.+)"')
_KERNEL = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(')


class Kernel(Protocol):
    """What is used of `cupy.RawKernel`. It checks nothing: a Python int arrives as int64, and strides are ignored."""

    max_dynamic_shared_size_bytes: int

    def __call__(self, grid: tuple[int], block: tuple[int], args: tuple[object, ...], *, shared_mem: int = 0) -> None:
        """Queue a launch."""


class _Module(Protocol):
    def get_function(self, name: str) -> Kernel: ...


@cache
def kernel(cupy: ModuleType, name: str, dtype: np.dtype, **options: int) -> Kernel:
    """Each option becomes a constant of its name. Those of `GENERAL` that are left out are True."""
    return _module(cupy, source(homes()[name], dtype, **options)).get_function(name)


@cache
def homes() -> dict[str, str]:
    """The file of each kernel."""
    names = sorted(path.name for path in (files(__package__) / "cuda").iterdir() if path.name.endswith(".cu"))
    return {found: name for name in names for found in _KERNEL.findall(_text(name))}


@cache
def source(file: str, dtype: np.dtype, **options: int) -> str:
    """The file and its headers as one text, behind the type `real` and the constants that they share with the host."""
    real = "float" if dtype == np.float32 else "double"
    constants = [_declaration(name, value) for name, value in _shared_constants().items()]
    # The tests' emulator finds the options by their comment, and makes variables of them.
    chosen = [f"{_declaration(name, int(value))}  // option" for name, value in sorted((GENERAL | options).items())]
    return "\n".join([f"typedef {real} real;", *constants, *chosen, *_spliced(file, set())])


def _shared_constants() -> dict[str, object]:
    return {
        **{name: float(getattr(control, name)) for name in STEP_RULES},
        **{name: getattr(protocol, name) for name in STATUSES},
        **layout.INTEGERS,
        **structs.INTEGERS,
        "LEAST_LAM": LEAST_LAM,
        "LEVEL_SLACK": curve.LEVEL_SLACK,
        "NEWTON_STEPS": curve.NEWTON_STEPS,
        "GOLDEN": np.uint64(noise.GOLDEN),
        "FIRST_MULTIPLIER": np.uint64(noise.MULTIPLIERS[0]),
        "SECOND_MULTIPLIER": np.uint64(noise.MULTIPLIERS[1]),
    }


def _declaration(name: str, value: object) -> str:
    if isinstance(value, np.uint64):
        return f"[[maybe_unused]] constexpr unsigned long long {name} = {value}ull;"
    kind = "double" if isinstance(value, float) else "int"
    return f"[[maybe_unused]] constexpr {kind} {name} = {value};"


def _spliced(file: str, included: set[str]) -> list[str]:
    """The file's lines, with each header in the place where it is first included.

    CuPy's cache looks at the text alone, so it would miss a change to a header that the compiler opened itself.
    """
    if file in included:
        return []
    included.add(file)
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate(_text(file).splitlines(), 1):
        header = _INCLUDE.match(line)
        lines += [*_spliced(header[1], included), f'#line {number + 1} "{file}"'] if header else [line]
    return lines


@cache
def _text(file: str) -> str:
    return (files(__package__) / "cuda" / file).read_text("ascii")


@cache
def _module(cupy: ModuleType, code: str) -> _Module:
    return cupy.RawModule(code=code)
