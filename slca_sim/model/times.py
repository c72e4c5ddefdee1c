"""The one rule for when two times are the same: when they differ by no more than rounding.

`3 * 0.1` is then the time 0.3, and so is `numpy.float32(0.3)`. A time is taken to have come from float32 if that type
holds it exactly, yet prints it with fewer digits: 0.30000001192092896 did, and 0.5 or 1e6 need not have.
"""

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError

# Relative to the time. Each leaves room for a sum of many steps in its type.
DOUBLE_ROUNDING = 1e-12
SINGLE_ROUNDING = 2.5e-7


def same_time(first: ArrayLike, second: ArrayLike, *, least: float = 0.0, typed: bool = False) -> np.ndarray:
    """Whether the times agree, element by element.

    Times near 0 are judged as if they were `least`. `typed` is for a time that a person copied from a printed
    one, which is as coarse as float32.
    """
    first, second = np.broadcast_arrays(np.asarray(first, np.float64), np.asarray(second, np.float64))
    apart = np.abs(first - second)
    size = np.maximum(np.abs(first), np.abs(second))
    same = np.asarray(apart <= DOUBLE_ROUNDING * np.maximum(size, least))
    near = ~same & (apart <= SINGLE_ROUNDING * size)
    if near.any():
        same[near] = typed or _came_from_single(first[near]) | _came_from_single(second[near])
    return same


def nearest(times: ArrayLike, anchors: np.ndarray) -> np.ndarray:
    """For each time, the index of the closest of the increasing `anchors`."""
    after = np.minimum(np.searchsorted(anchors, times), len(anchors) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(np.abs(times - anchors[before]) <= np.abs(anchors[after] - times), before, after)


def snapped(times: ArrayLike, anchors: np.ndarray, *, least: float = 0.0) -> np.ndarray:
    """The times, with each that is the same as one of the increasing `anchors` replaced by it."""
    closest = anchors[nearest(times, anchors)]
    return np.where(same_time(times, closest, least=least), closest, times)


def distinct(times: ArrayLike, *, least: float = 0.0) -> np.ndarray:
    """The times in order, with the first standing for all that are the same as it."""
    ordered = np.unique(np.asarray(times, np.float64))
    keep = np.append(True, ~same_time(ordered[:-1], ordered[1:], least=least))
    # In a chain of close times, sameness does not carry from one to the next.
    latest = 0
    for index in (1 + np.flatnonzero(~keep[1:] & ~keep[:-1])).tolist():
        if keep[index - 1]:
            latest = index - 1
        elif keep[index - 2]:
            latest = index - 2
        keep[index] = not same_time(ordered[latest], ordered[index], least=least)
    return ordered[keep]


def increasing_times(name: str, value: object) -> np.ndarray:
    """A non-empty, strictly increasing float64 array of times from 0 on."""
    times = checks.frozen_array(name, value)
    if times.ndim != 1 or times.size == 0:
        raise ArgumentError(f"{name} must be a non-empty list of times, not of shape {times.shape}")
    if times[0] < 0:
        raise ArgumentError(f"{name} starts at {times[0]:g}, but time starts at 0")
    wrong = np.flatnonzero(np.diff(times) <= 0)
    if wrong.size:
        raise ArgumentError(f"{name} must increase, but {times[wrong[0] + 1]:g} follows {times[wrong[0]]:g}")
    return times


def _came_from_single(times: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        single = times.astype(np.float32)
    return (single == times) & (single.astype(str).astype(np.float64) != times)
