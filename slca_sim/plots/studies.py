"""The chart of a sweep."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from slca_sim.analysis.studies.study import MEASURES, SEEDS, label
from slca_sim.analysis.studies.table import Sweep, median
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

Series: TypeAlias = dict[str, list[int]]  # for each mark of one line, the points of the grid that it pools

MOST_NAMED_SERIES = 20
MOST_OWN_TICKS = 8
# In inches.
PANEL_WIDTH = 4.2
PANEL_HEIGHT = 3.6
LEGEND_WIDTH = 1.8


def sweep(result: Sweep) -> Figure:
    """The figure that a study describes: medians over samples and seeds, with a row of panels for each layer."""
    expect("result", result, Sweep, "analysis.sweep")
    chart = result.chart
    layer_of_row = result.table["layer"]
    layers = np.unique(layer_of_row[layer_of_row >= 0]).tolist() or [0]
    width = PANEL_WIDTH * len(chart.y) + (LEGEND_WIDTH if chart.by else 0)
    figure, grid = style.new_panels(len(layers), len(chart.y), size=(width, PANEL_HEIGHT * len(layers)))
    for layer, axes in zip(layers, grid, strict=True):
        for measure, ax in zip(chart.y, axes, strict=True):
            _panel(ax, result, measure, rows=layer_of_row == layer)
            if len(layers) > 1:
                style.caption(ax, f"layer {layer}")
    handles, names = grid[0, 0].get_legend_handles_labels()
    if chart.by and 0 < len(names) <= MOST_NAMED_SERIES:
        figure.legend(handles, names, loc="outside right center", frameon=False, fontsize=8)
    failed = f" ({len(result.failures)} of {len(result.points)} points failed)" if result.failures else ""
    figure.suptitle(style.plain(result.title + failed), fontsize=11)
    return figure


def _panel(ax: Axes, result: Sweep, measure: str, rows: np.ndarray) -> None:
    table = result.table
    values = np.where(table["status"] == "diverged", np.nan, table[measure])
    shown = []
    for index, (name, series) in enumerate(_series(result, rows).items()):
        marks = [rows & np.isin(table["point"], points) for points in series.values()]
        medians = np.array([median(values[mark]) for mark in marks])
        _line(ax, result, marks, medians, style.series_look(index) | {"label": style.plain(name)})
        shown += medians.tolist()
    if measure in result.chart.log:
        style.logarithmic(ax, shown)
    if not np.isfinite(shown).any():
        style.explain_empty(ax, "no values")
    _x_axis(ax, result, rows)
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


def _line(ax: Axes, result: Sweep, marks: list[np.ndarray], medians: np.ndarray, look: style.Look) -> None:
    """Each of `marks` is a mask of the table's rows."""
    column = result.table[result.chart.x]
    if column.dtype == object:
        words = [style.plain(column[mark][0]) for mark in marks]
        dots: style.Look = {"linestyle": "none", "markersize": 6}
        ax.plot(np.array(words), medians, **look | dots)
        return
    places = np.array([np.median(column[mark]) for mark in marks])
    # Against another measure, the line follows the grid's order, and may turn back.
    order = np.arange(len(places)) if result.chart.x in MEASURES else np.argsort(places)
    ax.plot(places[order], medians[order], **look)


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
