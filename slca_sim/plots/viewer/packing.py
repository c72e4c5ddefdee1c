"""Arrays as compact text for a page. assets/packing.js reads them back.

A rounded value `v` is kept as the integer nearest to `asinh(v / unit) / step`. Its error is thus at most `step / 2` of
the larger of itself and `unit`, give or take √2, and 0 stays 0. Trajectories are smooth, so the integers' differences
over time are small, and compress well.
"""

import base64
import zlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Packed: TypeAlias = dict[str, Any]

NOT_A_NUMBER = -(2**31)
INFINITE = 2**31 - 1  # with its sign
WIDEST_RANGE = 1e100  # from `unit` to the peak, so that the integers fit


@dataclass(frozen=True)
class Rounding:
    step: float
    floor: float  # `unit` as a share of the faintest row's peak; 0 rounds every value relative to itself
    differences: int  # how often they are taken along the first axis


AMOUNTS = Rounding(step=1e-4, floor=0, differences=2)  # that the page prints
CURVES = Rounding(step=1e-3, floor=0.5, differences=2)
FILM = Rounding(step=1 / 128, floor=1, differences=1)
STILLS = Rounding(step=1 / 64, floor=1, differences=0)


def compressed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def exact(values: ArrayLike) -> Packed:
    array = np.asarray(values, "<f8")
    return {"shape": array.shape, "bytes": compressed(array.tobytes())}


def rounded(values: np.ndarray, rounding: Rounding) -> Packed:
    """`values`, whose first axis is time."""
    if not values.size:
        return exact(values)
    rows = values.reshape(len(values), -1).astype(np.float64)
    finite = np.where(np.isfinite(rows), rows, 0)
    unit = _unit(np.abs(finite), rounding.floor)
    integers = np.rint(np.arcsinh(finite / unit) / rounding.step).astype(np.int32)
    integers[np.isnan(rows)] = NOT_A_NUMBER
    integers[rows == np.inf] = INFINITE
    integers[rows == -np.inf] = -INFINITE
    for _ in range(rounding.differences):
        integers[1:] = np.diff(integers, axis=0)  # it may wrap round, and the sums then wrap back
    # With the sign in the lowest bit, small integers have high bytes of zeros, which are stored together.
    unsigned = ((integers << 1) ^ (integers >> 31)).astype("<u4")
    planes = unsigned.reshape(-1).view(np.uint8).reshape(-1, 4).T
    return {
        "shape": values.shape,
        "bytes": compressed(planes.tobytes()),
        "unit": unit,
        "step": rounding.step,
        "differences": rounding.differences,
    }


def _unit(sizes: np.ndarray, floor: float) -> float:
    if not sizes.any():
        return 1.0
    peaks = sizes.max(axis=1)
    least = floor * peaks[peaks > 0].min() if floor else sizes[sizes > 0].min()
    return float(max(least, peaks.max() / WIDEST_RANGE))
