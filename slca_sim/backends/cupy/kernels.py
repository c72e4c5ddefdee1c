"""The kernels' source, and its compilation: once for each dtype, after which CuPy keeps it on the disk."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from slca_sim.backends import protocol
from slca_sim.backends.cupy.layout import MOST_THREADS, THRESHOLD_CODES
from slca_sim.integrators import control
from slca_sim.model import noise

FILES = ("step.cuh", "array.cu", "block.cu", "convolution.cu")


def source(dtype: np.dtype) -> str:
    """The files as one text, behind the constants that they share with the other back ends."""
    rules = ("GRID_SLACK", "SAFETY", "LEAST_FACTOR", "MOST_FACTOR", "SHORTEST_STEP")
    codes = {name: getattr(protocol, name) for name in ("RUNNING", "SETTLED", "CAPPED", "FAILED")}
    codes |= {name.upper(): THRESHOLD_CODES[name] for name in ("nonnegative", "hard")} | {"MOST_THREADS": MOST_THREADS}
    hashes = zip(("GOLDEN", "FIRST_MULTIPLIER", "SECOND_MULTIPLIER"), (noise.GOLDEN, *noise.MULTIPLIERS), strict=True)
    return "\n".join(
        [
            f"typedef {'float' if dtype == np.float32 else 'double'} real;",
            *(f"constexpr double {name} = {getattr(control, name)!r};" for name in rules),
            *(f"constexpr int {name} = {code};" for name, code in codes.items()),
            *(f"constexpr unsigned long long {name} = {int(value)}ull;" for name, value in hashes),
            *(f'#line 1 "{name}"\n' + files(__package__).joinpath(name).read_text("ascii") for name in FILES),
        ]
    )


@cache
def _module(cupy: Any, dtype: np.dtype) -> Any:
    return cupy.RawModule(code=source(dtype))


@cache
def kernel(cupy: Any, name: str, dtype: np.dtype) -> Any:
    return _module(cupy, dtype).get_function(name)
