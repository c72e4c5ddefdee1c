"""Inputs that change over time."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError


@dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """An input that changes: `frames[k]` holds from `times[k]` on, and there is no input before the first.

    `frames` is (frames, samples, *input_shape). It goes wherever `x` goes in `simulate`, where a step ends at each
    change and a fixed grid restarts there.
    """

    frames: np.ndarray
    times: np.ndarray

    def __post_init__(self) -> None:
        frames = checks.real_array("frames", self.frames)
        times = increasing_times("times", self.times)
        if frames.ndim < 2 or len(frames) != len(times):
            raise ArgumentError(
                f"frames has shape {frames.shape}, but {len(times)} times need ({len(times)}, samples, *input_shape)"
            )
        dtype = np.float32 if frames.dtype == np.float32 else np.float64
        checks.set_fields(self, frames=checks.frozen_array("frames", frames, dtype, item="frame"), times=times)

    def __repr__(self) -> str:
        return f"Frames(shape {self.frames.shape}, from t={self.times[0]:g}, last change at t={self.times[-1]:g})"


Input: TypeAlias = ArrayLike | Frames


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
