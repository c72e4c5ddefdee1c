"""Inputs that change over time."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.times import increasing_times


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
