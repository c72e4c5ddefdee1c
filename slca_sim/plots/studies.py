"""The chart of a sweep."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from slca_sim.analysis.studies.study import MEASURES, SEEDS, label
from slca_sim.analysis.studies.table import Sweep, median, quartiles
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

Series: TypeAlias = dict[str, list[int]]  # for each mark of one line, the points of the grid that it pools

MOST_NAMED_SERIES = 20
MOST_OWN_TICKS = 8
# In inches.
PANEL_WIDTH = 4.2
PANEL_HEIGHT = 3.6
LEGEND_WIDTH = 1.8
BAND_ALPHA = 0.16
WHISKER_LOOK: style.Look = {"alpha": 0.5, "linewidth": 1}


class _Line(NamedTuple):
    """One series, with an entry for each of its marks in the order in which they are joined."""

    places: np.ndarray  # numbers, or words
    medians: np.ndarray
    spread: np.ndarray  # (marks, 2): the quartiles
    spread_across: np.ndarray | None  # the same for the places, if they are a measure too
    look: style.Look


def sweep(result: Sweep, *, spread: bool = True, ax: style.Panels = None) -> Figure:
    """The figure that a study describes, with a panel for each measure and a row of them for each layer.

    A mark is the median over samples and seeds, and with `spread` a band or whiskers reach to their quartiles. A sample
    without a value, such as one that never settled, counts as the largest. So where a quarter have none, the spread
    runs off the top, and where half have none, there is no mark.
    """
    expect("result", result, Sweep, "analysis.sweep")
    chart = result.chart
    layer_of_row = result.table["layer"]
    layers = np.unique(layer_of_row[layer_of_row >= 0]).tolist() or [0]
    width = PANEL_WIDTH * len(chart.y) + (LEGEND_WIDTH if chart.by else 0)
    figure, grid = style.panels(ax, len(layers), len(chart.y), size=(width, PANEL_HEIGHT * len(layers)))
    for layer, axes in zip(layers, grid, strict=True):
        for measure, panel in zip(chart.y, axes, strict=True):
            _panel(panel, result, measure, rows=layer_of_row == layer, spread=spread)
            if len(layers) > 1:
                style.caption(panel, f"layer {layer}")

    first = grid[0, 0]
    handles, names = first.get_legend_handles_labels()
    if chart.by and 0 < len(names) <= MOST_NAMED_SERIES:
        if ax is None:
            figure.legend(handles, names, loc="outside right center", frameon=False, fontsize=8)
        else:
            style.legend(first)
    if result.failures:
        failed = f"{len(result.failures)} of {len(result.points)} points failed"
        first.set_title(failed, loc="right", fontsize=9, color=style.INK)
    style.headline(figure, ax, f"{result.title}\n{'medians and quartiles' if spread else 'medians'}")
    return figure


def _panel(ax: Axes, result: Sweep, measure: str, rows: np.ndarray, spread: bool) -> None:
    table = result.table
    values = np.where(table["status"] == "diverged", np.nan, table[measure])
    lines = []
    for index, (name, series) in enumerate(_series(result, rows).items()):
        marks = [rows & np.isin(table["point"], points) for points in series.values()]
        line = _line(result, marks, values, style.series_look(index) | {"label": style.plain(name)})
        ax.plot(line.places, line.medians, **line.look)
        lines.append(line)
    shown = [value for line in lines for value in line.medians]
    if measure in result.chart.log:
        style.logarithmic(ax, shown)
    if not np.isfinite(shown).any():
        style.explain_empty(ax, "no values")
    _x_axis(ax, result, rows)
    if spread:
        _spreads(ax, lines)
    style.caption(ax, x=MEASURES.get(result.chart.x, result.chart.x), y=MEASURES[measure])


def _series(result: Sweep, rows: np.ndarray) -> dict[str, Series]:
    """Each line by its name. Points that lack the setting on the x axis are left out."""
    chart = result.chart
    lines: dict[str, Series] = {}
    for point in np.unique(result.table["point"][rows]).tolist():
        settings = result.points[point]
        if chart.x in MEASURES:
            mark = label({name: value for name, value in settings.items() if name not in SEEDS})
        elif chart.x in settings:
            mark = label(settings[chart.x])
        else:
            continue
        series = lines.setdefault(_series_name(settings, chart.by), {})
        series.setdefault(mark, []).append(point)
    return lines


def _series_name(settings: Mapping[str, object], by: tuple[str, ...]) -> str:
    """A word speaks for itself, and a number needs its setting's name."""
    telling = {name: settings[name] for name in by if name in settings}
    return ", ".join(value if isinstance(value, str) else f"{name} = {label(value)}" for name, value in telling.items())


def _line(result: Sweep, marks: list[np.ndarray], values: np.ndarray, look: style.Look) -> _Line:
    """Each of `marks` is a mask of the table's rows."""
    column = result.table[result.chart.x]
    medians = np.array([median(values[mark]) for mark in marks])
    spread = np.array([quartiles(values[mark]) for mark in marks])
    if column.dtype == object:
        words = np.array([style.plain(column[mark][0]) for mark in marks])
        return _Line(words, medians, spread, None, look | {"linestyle": "none", "markersize": 6})
    if result.chart.x in MEASURES:  # the line follows the grid's order, and may turn back
        places = np.array([median(column[mark]) for mark in marks])
        return _Line(places, medians, spread, np.array([quartiles(column[mark]) for mark in marks]), look)
    places = np.array([column[mark][0] for mark in marks])
    order = np.argsort(places)
    return _Line(places[order], medians[order], spread[order], None, look)


def _spreads(ax: Axes, lines: list[_Line]) -> None:
    """A quartile that the axis can't show, such as infinity, or 0 on a log scale, is drawn at the panel's edge."""
    for line in lines:
        marked = np.isfinite(line.medians)
        places = np.asarray(ax.convert_xunits(line.places), float)[marked]
        ax.update_datalim(np.column_stack([places.repeat(2), _showable(line.spread[marked], ax.get_yscale())]))
        if line.spread_across is not None:
            across = _showable(line.spread_across[marked], ax.get_xscale())
            ax.update_datalim(np.column_stack([across, line.medians[marked].repeat(2)]))
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    for line in lines:
        _spread(ax, line)


def _showable(values: np.ndarray, scale: str) -> np.ndarray:
    """Flat, with NaN for the others."""
    return np.where(np.isfinite(values) & ((values > 0) | (scale != "log")), values, np.nan).ravel()


def _spread(ax: Axes, line: _Line) -> None:
    """A band between neighbouring marks of a numeric setting, and otherwise whiskers."""
    colour = line.look["color"]
    marked = np.isfinite(line.medians)
    low, high = np.clip(line.spread, *ax.get_ybound()).T
    alone = marked
    if line.spread_across is not None:
        left, right = np.clip(line.spread_across[marked], *ax.get_xbound()).T
        ax.hlines(line.medians[marked], left, right, color=colour, **WHISKER_LOOK)
    elif line.places.dtype.kind != "U":
        ax.fill_between(line.places, low, high, where=marked, color=colour, alpha=BAND_ALPHA, linewidth=0)
        neighbours = np.pad(marked, 1)
        alone = marked & ~neighbours[:-2] & ~neighbours[2:]
    if alone.any():
        ax.vlines(line.places[alone], low[alone], high[alone], color=colour, **WHISKER_LOOK)


def _x_axis(ax: Axes, result: Sweep, rows: np.ndarray) -> None:
    name = result.chart.x
    column = result.table[name]
    if column.dtype == object:
        ax.margins(x=0.25)
        return
    is_logarithmic = name in result.chart.log
    if is_logarithmic:
        style.logarithmic(ax, [place for line in ax.lines for place in np.ravel(line.get_xdata())], axis="x")
    if name in MEASURES:
        return
    ticks = np.unique(column[np.isfinite(column)])
    if is_logarithmic and MOST_OWN_TICKS < len(ticks) <= 2 * MOST_OWN_TICKS:
        ticks = ticks[::2]  # over a decade or two, Matplotlib's own labels would overlap
    if len(ticks) <= MOST_OWN_TICKS and (not is_logarithmic or (ticks > 0).all()):
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.xaxis.set_minor_locator(NullLocator())
