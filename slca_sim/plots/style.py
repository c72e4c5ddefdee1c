"""What all figures share: their look, their making and their saving. Matplotlib's global settings are left alone."""

import math
import sys
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.errors import ArgumentError
from slca_sim.storage import files

# Okabe and Ito's palette, which stays distinct with any common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
INK, MUTED, FAINT = "#222222", "#777777", "#C8C8C8"
AMPLITUDE_MAP = "magma_r"
SIGNED_MAP = "RdBu_r"
IMAGE_MAP = "gray"
PANEL = (5.6, 3.6)  # inches
DPI = 130


def new_figure(size: tuple[float, float] = PANEL) -> Figure:
    """An empty figure that lays itself out. It is pyplot's, so notebooks and `plt.show()` show it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def new_panels(rows: int, cols: int, *, size: tuple[float, float] | None = None, **options: Any) -> tuple[Figure, Any]:
    """A figure and its (rows, cols) array of dressed axes. `options` go to `Figure.subplots`."""
    figure = new_figure(size or (0.8 * PANEL[0] * cols, 0.85 * PANEL[1] * rows))
    grid = figure.subplots(rows, cols, squeeze=False, **options)
    for ax in grid.flat:
        dress(ax)
    return figure, grid


def one_panel(ax: Axes | None, size: tuple[float, float] = PANEL) -> tuple[Figure, Axes]:
    """The caller's axes, which keep their look, or else new ones; and their figure."""
    if ax is None:
        ax = dress(new_figure(size).add_subplot())
    elif not isinstance(ax, Axes):
        raise ArgumentError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    figure: Any = ax.figure
    return figure.figure, ax  # a subfigure's figure is the whole one


def dress(ax: Axes) -> Axes:
    """Give axes the package's look."""
    ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(which="both", color=MUTED, labelsize=9)
    return ax


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: Any) -> str:
    """A user's text, such as a label or a file's name, in the form that Matplotlib draws as it stands."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped  # legends skip what starts with an underscore


def caption(ax: Axes, title: str | None = None, x: str | None = None, y: str | None = None) -> None:
    """Set a title and axis labels, none of which is read as mathtext."""
    if title is not None:
        ax.set_title(plain(title), loc="left", fontsize=10, color=INK)
    if x is not None:
        ax.set_xlabel(plain(x), fontsize=9)
    if y is not None:
        ax.set_ylabel(plain(y), fontsize=9)


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(**{"frameon": False, "fontsize": 8} | options)


def as_pictures(stack: np.ndarray) -> np.ndarray:
    """Samples or atoms (count, *shape) as (count, height, width) or, in colour, (count, height, width, 3).

    Flat ones are folded into a square if they make one, and other channels than three are set side by side.
    """
    shape = stack.shape[1:]
    if len(shape) == 2 or (len(shape) == 3 and shape[2] == 3):
        return stack
    if len(shape) == 3:
        return np.moveaxis(stack, 3, 2).reshape(len(stack), shape[0], -1)
    side = math.isqrt(math.prod(shape))
    return stack.reshape(len(stack), side if side**2 == math.prod(shape) else 1, -1)


def tile(pictures: np.ndarray, columns: int | None = None, *, gap: int = 1) -> np.ndarray:
    """Pictures (count, height, width[, 3]) as one sheet, row by row, with NaN between them. Sheets tile in turn."""
    count, height, width = pictures.shape[:3]
    columns = min(count, columns or max(1, round(math.sqrt(1.5 * count * (height + gap) / (width + gap)))))
    rows = -(-count // columns)
    sheet = np.full((rows * (height + gap) - gap, columns * (width + gap) - gap, *pictures.shape[3:]), np.nan)
    for index, picture in enumerate(pictures):
        top = index // columns * (height + gap)
        left = index % columns * (width + gap)
        sheet[top : top + height, left : left + width] = picture
    return sheet


def show_picture(
    ax: Axes, picture: np.ndarray, *, limits: tuple[float, float] | None = None, cmap: str = IMAGE_MAP, **options: Any
) -> Any:
    """Draw a grey or colour picture without axes, from `limits[0]` to `limits[1]`. NaN is left blank."""
    finite = picture[np.isfinite(picture)]
    low, high = limits or ((finite.min(), finite.max()) if finite.size else (0.0, 1.0))
    high = high if high > low else low + 1
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    if picture.ndim == 2:
        return ax.imshow(picture, cmap=cmap, vmin=low, vmax=high, interpolation="nearest", **options)
    colours = np.clip(np.nan_to_num((picture - low) / (high - low)), 0, 1)
    return ax.imshow(np.dstack([colours, np.isfinite(picture[..., 0])]), interpolation="nearest", **options)


def save_figure(figure: Figure, path: Any, *, overwrite: bool = False) -> None:
    """Write a figure whole or not at all, in the format that its suffix names, and release it from pyplot."""
    try:
        path = files.as_path("path", path)
        if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes().keys() - {"pgf"}:
            raise ArgumentError(f"{path} names no picture format; end it in .png, .pdf or .svg")
        with files.atomic_path(path, overwrite=overwrite) as temporary:
            figure.savefig(temporary, dpi=DPI)
    finally:
        close(figure)


def close(figure: Figure) -> None:
    """pyplot keeps every figure until it is told otherwise."""
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)
