"""The look that all figures share, and their making. Matplotlib's global settings are left alone."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation, LogLocator
from numpy.typing import ArrayLike

from slca_sim.errors import ArgumentError
from slca_sim.plots.fonts import PaperFigure

Size: TypeAlias = tuple[float, float]  # width and height, in inches
Look: TypeAlias = dict[str, Any]  # keywords for Matplotlib, such as a line's colour and width
Panels: TypeAlias = Axes | Sequence[Axes] | np.ndarray | None  # the caller's axes, one for each panel, row by row

# Okabe and Ito's palette, which stays distinct with any common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
INK = "#222222"
MUTED = "#777777"
FAINT = "#C8C8C8"
UNKNOWN = "#8FC7EA"  # behind masked pixels, where white would pass for a value
AMPLITUDE_MAP = "magma_r"
SIGNED_MAP = "RdBu_r"
IMAGE_MAP = "gray"
MARKERS = "osD^vP*X"
DASHES = ("-", "--", ":", "-.")
PANEL = (5.6, 3.6)
MOST_INCHES = 500
FEWEST_TIMES_FOR_A_CURVE = 12
CROWDED_DECADES = (0.5, 2.0)  # over such a span, Matplotlib's own minor labels overlap, or are too few
SHORT_NUMBERS = (1e-3, 1e5)


def new_figure(size: Size = PANEL) -> Figure:
    """An empty figure that lays itself out. It is pyplot's, so notebooks and `plt.show()` show it."""
    from matplotlib import pyplot

    if max(size) > MOST_INCHES:
        raise ArgumentError(
            f"the figure would be {max(size):,.0f} inches long, and the limit is {MOST_INCHES}; show less"
        )
    return pyplot.figure(figsize=size, layout="constrained", FigureClass=PaperFigure)


def new_panels(
    rows: int, columns: int, *, size: Size | None = None, sharex: bool = False, sharey: bool = False
) -> tuple[Figure, np.ndarray]:
    """A figure and its (rows, columns) array of dressed axes."""
    width, height = PANEL
    figure = new_figure(size or (0.8 * width * columns, 0.85 * height * rows))
    grid = figure.subplots(rows, columns, squeeze=False, sharex=sharex, sharey=sharey)
    for ax in grid.flat:
        dress(ax)
    return figure, grid


def panels(
    ax: Panels, rows: int, columns: int, *, size: Size | None = None, sharex: bool = False, sharey: bool = False
) -> tuple[Figure, np.ndarray]:
    """The caller's axes, or else new ones, as a (rows, columns) array; and their figure.

    The caller's keep their look and share no more than they did, so each panel must be given its own scales.
    """
    if ax is None:
        return new_panels(rows, columns, size=size, sharex=sharex, sharey=sharey)
    given = np.array(ax, object).ravel()
    for one in given:
        if not isinstance(one, Axes):
            raise ArgumentError(f"ax must hold Matplotlib Axes, not {type(one).__name__}")
    distinct = len(set(given))
    if not len(given) == distinct == rows * columns:
        raise ArgumentError(
            f"ax has {distinct} distinct Axes, but this figure needs {rows * columns}, "
            f"as from plt.subplots({rows}, {columns})"
        )
    return one_panel(given[0])[0], given.reshape(rows, columns)


def one_panel(ax: Axes | None, size: Size = PANEL) -> tuple[Figure, Axes]:
    """The caller's axes, which keep their look, or else new ones; and their figure."""
    if ax is None:
        ax = dress(new_figure(size).add_subplot())
    elif not isinstance(ax, Axes):
        raise ArgumentError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}")
    return cast(Figure, ax.figure.figure), ax  # a subfigure's figure is the whole one


def close(figure: Figure) -> None:
    """pyplot keeps every figure until it is told otherwise."""
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)


@contextmanager
def closed_on_failure(figure: Figure) -> Iterator[None]:
    try:
        yield
    except BaseException:
        close(figure)
        raise


def dress(ax: Axes) -> Axes:
    """Give axes the package's look."""
    ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(which="both", color=MUTED, labelsize=9)
    return ax


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def series_look(index: int) -> Look:
    """Distinct for more lines than there are colours."""
    return {
        "color": colour(index),
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
        "markersize": 4,
    }


def time_marker(t: np.ndarray) -> str:
    """Dots where the saved times are so few that the lines between them are not the trajectory."""
    return "." if len(t) < FEWEST_TIMES_FOR_A_CURVE else ""


def plain(text: object) -> str:
    """A user's text, such as a label or a file's name, in the form that Matplotlib draws as it stands."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped  # legends skip what starts with an underscore


def amount(value: float) -> str:
    """A number in the data's own unit, to two or three digits at any scale."""
    return f"{value:.2f}" if 0.1 <= abs(value) < 10 else f"{value:.2g}"


def caption(ax: Axes, title: str | None = None, x: str | None = None, y: str | None = None) -> None:
    """Set a title and axis labels, none of which is read as mathtext."""
    if title is not None:
        ax.set_title(plain(title), loc="left", fontsize=10, color=INK)
    if x is not None:
        ax.set_xlabel(plain(x), fontsize=9)
    if y is not None:
        ax.set_ylabel(plain(y), fontsize=9)


def headline(figure: Figure, ax: Panels, text: str, *, fontsize: float = 10) -> None:
    """A title over all panels, unless `ax` gave the caller's own, whose figure may hold much else."""
    if ax is None:
        figure.suptitle(plain(text), fontsize=fontsize, color=INK)


def legend(ax: Axes, **options: object) -> None:
    usual: Look = {"frameon": False, "fontsize": 8}
    ax.legend(**usual | options)


def explain_empty(ax: Axes, reason: str, *, height: float = 0.5, fontsize: float | None = None) -> None:
    """Write in a panel why it shows nothing."""
    ax.text(0.5, height, reason, ha="center", color=MUTED, fontsize=fontsize, transform=ax.transAxes)


def logarithmic(ax: Axes, values: ArrayLike, absent: str = "", *, axis: Literal["x", "y"] = "y") -> None:
    """A log scale if any value can be shown on one. With no values at all, the panel says `absent`."""
    values = np.asarray(values, float)
    finite = values[np.isfinite(values)]
    if (finite > 0).any():
        set_scale = ax.set_xscale if axis == "x" else ax.set_yscale
        set_scale("log", nonpositive="mask")
        _thin_labels(ax.xaxis if axis == "x" else ax.yaxis, finite[finite > 0])
    elif absent and not finite.size:
        explain_empty(ax, absent, height=0.7)


def logarithmic_time(ax: Axes, times: ArrayLike) -> None:
    """A log scale along x, from the first of `times` after 0 to the last. Lines from time 0 enter from the left."""
    times = np.asarray(times, float)
    later = times[times > 0]
    if not later.size:
        return
    last = later.max()
    first = later.min() if later.min() < last else last / 10
    ax.set_xscale("log", nonpositive="clip")
    ax.set_xlim(first, last)
    _thin_labels(ax.xaxis, np.array([first, last]))


def _thin_labels(axis: Axis, places: np.ndarray) -> None:
    """Over a decade or two, label only 1, 2 and 5, and as plain numbers where those are short."""
    if not CROWDED_DECADES[0] < np.ptp(np.log10(places)) < CROWDED_DECADES[1]:
        return
    axis.set_minor_locator(LogLocator(subs=(2, 5)))
    if SHORT_NUMBERS[0] <= places.min() and places.max() <= SHORT_NUMBERS[1]:
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("{x:g}")
    else:
        axis.set_minor_formatter(LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf)))
