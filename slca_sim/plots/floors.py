"""Keeping integration error and rounding out of figures, where they would pass for the network's behaviour."""

import numpy as np
from matplotlib.axes import Axes

from slca_sim.plots import style

CUT_OFF = "lines end where integration error or rounding begins"
PALE = "pale lines are integration error or rounding"
ROOM_FOR_A_NOTE = 0.1  # of the lines' range
LATE_SHARE = 4  # one time in so many, at the end, shows the level at which a line is left
CLEAR_OF_JITTER = 10  # times that level


def above(values: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """`values`, with NaN for those below the floor."""
    return np.where(values < floor, np.nan, values)


def while_falling(values: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Curves (times, lines), which below their floor go on only for as long as they keep falling.

    A rise far above the level at which a line ends is no jitter, since jitter does not die away.
    """
    result = values.copy()
    jittering = np.zeros(values.shape[1], bool)
    following = np.vstack([values[1:], values[-1:]])
    late_level = np.fmax.reduce(values[-max(2, len(values) // LATE_SHARE) :])
    rises = (following > values) & (following < np.fmin(floor, CLEAR_OF_JITTER * late_level))
    for row in range(len(values)):
        jittering = (values[row] < floor) & (jittering | rises[row])
        result[row, jittering] = np.nan
    return result


def excess_name(excess: np.ndarray, floor: np.ndarray) -> str:
    """For an axis of its magnitude. A network that does not descend its energy can pass below `E*`."""
    return "|E − E*|" if (excess < -floor).any() else "E − E*"


def explain(ax: Axes, text: str, shown: np.ndarray, values: np.ndarray) -> None:
    """Say so in the panel, if any of `values` is not among those `shown`."""
    if (np.isnan(shown) & np.isfinite(values)).any():
        ax.set_ymargin(ROOM_FOR_A_NOTE)
        ax.text(0.99, 0.99, text, ha="right", va="top", fontsize=7, color=style.MUTED, transform=ax.transAxes)


def bounded(value: float, floor: float) -> float | str:
    """For tables and sentences: the value, or that it lies below what is resolved."""
    return f"< {floor:.0e}" if value < floor else value
