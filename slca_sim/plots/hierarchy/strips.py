"""Sheets of pictures one above the other, with words beside them. Lengths are in inches."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.plots import style
from slca_sim.plots.curves import CELL_INCHES

FULL_WIDTH = 9.0
LABEL_ROOM = 3.3
LABELLED_WIDTH = FULL_WIDTH - LABEL_ROOM
MARGIN = 0.08
LEAST_HEIGHT = 0.45
MOST_HEIGHT_OVER_WIDTH = 0.7
LETTERS_A_LINE = 56


def new_strips(
    sheets: Sequence[np.ndarray],
    *,
    width: float,
    room_on_the_right: float,
    gaps_above: Sequence[float],
    curves: bool = False,
    ax: style.Panels = None,
) -> tuple[Figure, list[Axes]]:
    """Axes for each sheet, as tall as its shape asks for. The sheets are of pictures, or of `curves`."""
    if ax is not None:
        figure, grid = style.panels(ax, len(sheets), 1)
        return figure, list(grid.flat)
    natural = [len(sheet) * (CELL_INCHES[1] if curves else width / sheet.shape[1]) for sheet in sheets]
    heights = np.clip(natural, LEAST_HEIGHT, MOST_HEIGHT_OVER_WIDTH * width).tolist()
    figure_width = width + room_on_the_right + 2 * MARGIN
    figure_height = sum(heights) + sum(gaps_above) + MARGIN
    figure = style.new_figure((figure_width, figure_height))
    figure.set_layout_engine("none")
    bottoms = figure_height - np.cumsum(np.add(heights, gaps_above))
    axes = []
    for bottom, height in zip(bottoms, heights, strict=True):
        box = (MARGIN / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
        axes.append(figure.add_axes(box, anchor="NE" if room_on_the_right else "NW"))
    return figure, axes


def label_strip(ax: Axes, title: str, note: str) -> None:
    beside: style.Look = {"xy": (1, 1), "xycoords": "axes fraction", "textcoords": "offset points", "va": "top"}
    ax.annotate(title, xytext=(8, -1), fontsize=9, color=style.INK, weight="bold", **beside)
    ax.annotate(textwrap.fill(note, LETTERS_A_LINE), xytext=(8, -14), fontsize=7.5, color=style.MUTED, **beside)
