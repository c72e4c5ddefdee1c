"""Inputs that change over time."""

from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.masks import split_mask
from slca_sim.model.times import increasing_times

BETWEEN = ("hold", "linear")


@dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """An input that changes: `frames[k]` holds from `times[k]` on, and there is no input before the first.

    `frames` is (frames, samples, *input_shape), and may be a masked array. It goes wherever `x` goes in `simulate`,
    where a step ends at each change and a fixed grid restarts there. With `between="linear"`, the input moves in a
    straight line from each frame to the next, and holds after the last.
    """

    frames: np.ndarray
    times: np.ndarray
    _: KW_ONLY
    between: str = "hold"

    def __post_init__(self) -> None:
        values, known = split_mask("frames", self.frames)
        given = checks.real_array("frames", values)
        times = increasing_times("times", self.times)
        checks.choice("between", self.between, BETWEEN)
        if given.ndim < 2 or len(given) != len(times):
            raise ArgumentError(
                f"frames has shape {given.shape}, but {len(times)} times need ({len(times)}, samples, *input_shape)"
            )
        # Whether a value may be NaN is known only beside the mask, so `simulate` judges that.
        frames = np.array(given, np.float32 if given.dtype == np.float32 else np.float64, order="C")
        frames.flags.writeable = False
        checks.set_fields(self, frames=frames if known is None else np.ma.array(frames, mask=~known), times=times)

    def __repr__(self) -> str:
        ramps = ", linear between" if self.between == "linear" else ""
        span = f"from t={self.times[0]:g}, last change at t={self.times[-1]:g}"
        return f"Frames(shape {self.frames.shape}, {span}{ramps})"


Input: TypeAlias = ArrayLike | Frames
