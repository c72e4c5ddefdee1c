"""Signals as curves, and many of them as a sheet on one pair of axes: what `pictures` is for images.

A sheet is (rows, columns, length[, channels]). Each cell is one unit wide and high, and rows run downwards.
"""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from slca_sim.plots import style
from slca_sim.plots.pictures import distinct_limits

CELL_INCHES = (1.25, 0.6)
FILLED = 0.86  # of a cell's width and height
LINE_WIDTH = 0.9


def in_rows(signals: np.ndarray, columns: int) -> np.ndarray:
    """Signals (count, length[, channels]) as a sheet, whose last row is filled up with NaN."""
    columns = min(columns, len(signals))
    rows = math.ceil(len(signals) / columns)
    cells = np.full((rows * columns, *signals.shape[1:]), np.nan)
    cells[: len(signals)] = signals
    return cells.reshape(rows, columns, *signals.shape[1:])


def sheet_inches(sheet: np.ndarray, margins: style.Size) -> style.Size:
    rows, columns = sheet.shape[:2]
    return CELL_INCHES[0] * columns + margins[0], CELL_INCHES[1] * rows + margins[1]


def cell_centres(count: int) -> np.ndarray:
    return np.arange(count) + 0.5


def with_channels(signal: np.ndarray) -> np.ndarray:
    """One signal as (length, channels)."""
    return signal.reshape(len(signal), -1)


def widest_limits(values: np.ndarray) -> tuple[float, float]:
    """Unlike a picture's colours, a curve is not clipped, so its limits span all that is drawn."""
    finite = values[np.isfinite(values)]
    return distinct_limits(float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


def show_curves(ax: Axes, sheet: np.ndarray, limits: tuple[float, float]) -> None:
    """Each channel has a colour, a faint line marks zero, and NaN leaves a gap. A cell spans `limits`."""
    low, high = distinct_limits(*limits)
    rows, columns, length = sheet.shape[:3]
    along = FILLED * np.linspace(-0.5, 0.5, length)
    curves = []
    colours = []
    zero_lines = []
    for row, column in np.ndindex(rows, columns):
        signal = with_channels(sheet[row, column])
        if np.isnan(signal).all():
            continue
        x = column + 0.5 + along
        bottom = row + 0.5 + FILLED / 2
        gain = FILLED / (high - low)
        for channel, values in enumerate(signal.T):
            curves.append(np.column_stack([x, bottom - gain * (values - low)]))
            colours.append(style.colour(channel))
        if low <= 0 <= high:
            zero_lines.append([(x[0], bottom + gain * low), (x[-1], bottom + gain * low)])
    ax.add_collection(LineCollection(zero_lines, colors=style.FAINT, linewidths=LINE_WIDTH / 2))
    ax.add_collection(LineCollection(curves, colors=colours, linewidths=LINE_WIDTH))
    ax.set(xlim=(0, columns), ylim=(rows, 0), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
