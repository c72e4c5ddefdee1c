"""A scene with its objects, and the parse tree of each."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.hierarchy.detection import Detection
from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.plots.arguments import expect_several
from slca_sim.plots.hierarchy.parsing import parse_tree
from slca_sim.plots.pictures import known_limits, show_picture

PANEL = (8.0, 5.9)
COLUMNS = 2
MARK = "#FFD23D"


def detections(image: ArrayLike, objects: Sequence[Detection], *, trees: int = 5) -> Figure:
    """The image with a numbered window round each result of `analysis.detect`, and the first `trees` parse trees."""
    is_empty = isinstance(objects, Sequence) and not objects
    objects = [] if is_empty else expect_several("objects", objects, Detection, "analysis.detect")
    parsed = objects[: checks.integer("trees", trees, at_least=0)]
    picture = _picture(image)
    columns = min(COLUMNS, 1 + len(parsed))
    rows = math.ceil((1 + len(parsed)) / columns)
    figure = style.new_figure((PANEL[0] * columns, PANEL[1] * rows))
    _scene(figure.add_subplot(rows, columns, 1), picture, objects)
    for number, one in enumerate(parsed, 1):
        ax = figure.add_subplot(rows, columns, 1 + number)
        parse_tree(one.tree, parts=3, children=3, ax=ax)
        row, column = one.center
        style.caption(ax, f"{number}: at row {row:.0f}, column {column:.0f}; match {one.match:.2f}")
    return figure


def _picture(image: ArrayLike) -> np.ndarray:
    """Grey or in colour. A batch of one will do, as it does for `detect`."""
    picture = checks.real_array("image", image).astype(float)
    if picture.ndim > 2 and len(picture) == 1:
        picture = picture[0]
    if picture.ndim not in (2, 3) or not picture.size:
        raise ArgumentError(f"image has shape {picture.shape}, but it needs (height, width[, channels])")
    return picture if picture.shape[2:] in ((), (3,)) else picture.mean(axis=2)


def _scene(ax: Axes, picture: np.ndarray, objects: Sequence[Detection]) -> None:
    show_picture(ax, picture, known_limits(picture))
    ax.autoscale(False)
    for number, one in enumerate(objects, 1):
        height, width = one.tree.image.shape[:2]
        top, left = np.subtract(one.corner, 0.5)
        ax.add_patch(Rectangle((left, top), width, height, fill=False, color=MARK, linewidth=1.2))
        ax.plot(one.center[1], one.center[0], "+", color=style.COLOURS[1], markersize=9, markeredgewidth=1.8)
        ax.text(max(left, 0) + 0.6, max(top, 0) + 0.6, str(number), color=MARK, va="top", weight="bold")
    style.caption(ax, f"{len(objects)} object{'' if len(objects) == 1 else 's'}")
