"""Methods side by side, and sweeps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from slca_sim.analysis.methods.optimisers import OptimiserComparison
from slca_sim.analysis.methods.precision import WorkPrecision
from slca_sim.analysis.studies.study import MEASURES, label
from slca_sim.analysis.studies.table import Sweep, median
from slca_sim.plots import style
from slca_sim.plots.scales import expect, logarithmic, series_look

NAMES = {"slca": "SLCA (Euler)", "ista": "ISTA", "fista": "FISTA", "gradient": "descent on (σ, θ)"}
FLOOR = 1e-9  # of the excess energy: the accuracy of the minimum itself
MOST_NAMED = 20


def work_precision(result: WorkPrecision) -> Figure:
    """Error against time and against evaluations. Runs that failed are left out."""
    expect(result, WorkPrecision, "work_precision")
    figure, grid = style.new_panels(1, 2, size=(11, 4), sharey=True)
    for ax, work, name in zip(grid[0], (result.seconds, result.evaluations), ("seconds", "evaluations"), strict=True):
        for index, method in enumerate(dict.fromkeys(result.method.tolist())):
            rows = result.method == method
            ax.plot(work[rows], result.error[rows], label=style.plain(method), **series_look(index))
        logarithmic(ax, work, axis="x")
        logarithmic(ax, result.error, "every run failed")
        style.caption(ax, f"Error against {name}", "evaluations of du/dt a sample" if ax is grid[0, 1] else name)
    style.caption(grid[0, 0], y="largest relative error")
    style.legend(grid[0, 1], loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def optimisers(result: OptimiserComparison) -> Figure:
    """How near the minimum each optimiser ends at each step size, and its course at its best one."""
    expect(result, OptimiserComparison, "compare_optimisers")
    figure, grid = style.new_panels(1, 2, size=(11, 4), sharey=True)
    (by_step, by_iteration) = grid[0]
    order = np.argsort(result.steps)
    least = np.where(result.least_energy > 0, result.least_energy, 1)
    count = len(result.optimisers)
    with np.errstate(over="ignore"):
        course = np.maximum(np.median((result.energy - result.least_energy) / least, axis=3), FLOOR)
    top = 3 * max(1.0, course[:, :, 0].max())
    scaled = result.steps[order] * result.lipschitz
    for index, name in enumerate(result.optimisers):
        final = course[index, order, -1]
        failed = result.diverged[index, order].mean(axis=1) >= 0.5
        by_step.plot(scaled, np.where(failed, np.nan, final), label=NAMES[name], **series_look(index))
        by_step.plot(scaled[failed], np.full(failed.sum(), top * 2.0**index), "x", color=style.colour(index))
        # The best step loses no sample, and among those that reach the floor it gets there first.
        lost = result.diverged[index].sum(axis=1)
        best = np.lexsort((np.log(course[index]).sum(axis=1), course[index, :, -1], lost))[0]
        text = f"{NAMES[name]}, step {result.steps[best] * result.lipschitz:.2g}/L"
        by_iteration.plot(np.minimum(course[index, best], top), color=style.colour(index), label=text)
    by_step.plot([], [], "x", color=style.MUTED, label="half or more diverged")
    by_step.axvline(2, color=style.FAINT, linewidth=1, zorder=0)
    by_step.set(yscale="log", ylim=(None, top * 2.0**count))
    logarithmic(by_step, scaled, axis="x")
    title = f"After {course.shape[2] - 1} iterations"
    style.caption(by_step, title, f"step × L, with L = {result.lipschitz:.3g}", "median of E / least E − 1")
    style.caption(by_iteration, "Each at its best step", "iteration")
    style.legend(by_step, loc="upper left", bbox_to_anchor=(0, -0.14), ncols=3)
    style.legend(by_iteration)
    return figure


def sweep(result: Sweep) -> Figure:
    """The figure that a study describes: medians over samples and seeds, with a row of panels for each layer."""
    expect(result, Sweep, "sweep")
    table = result.table
    chart = result.chart
    layers = np.unique(table["layer"][table["layer"] >= 0]).tolist() or [0]
    size = 4.2 * len(chart.y) + 1.8 * bool(chart.by), 3.6 * len(layers)
    figure, grid = style.new_panels(len(layers), len(chart.y), size=size)
    for (row, column), ax in np.ndenumerate(grid):
        _panel(ax, result, chart.y[column], table["layer"] == layers[row])
        if len(layers) > 1:
            style.caption(ax, f"layer {layers[row]}")
    handles, names = grid[0, 0].get_legend_handles_labels()
    if chart.by and 0 < len(names) <= MOST_NAMED:
        figure.legend(handles, names, loc="outside right center", frameon=False, fontsize=8)
    failed = f" ({len(result.failures)} of {len(result.points)} points failed)" if result.failures else ""
    figure.suptitle(style.plain(result.title + failed), fontsize=11)
    return figure


def _panel(ax: Axes, result: Sweep, y: str, rows: np.ndarray) -> None:
    table = result.table
    chart = result.chart
    series: dict[str, dict[object, list[int]]] = {}
    for point in np.unique(table["point"][rows]).tolist():
        settings = result.points[point]
        parts = [(name, settings[name]) for name in chart.by if name in settings]
        name = ", ".join(value if isinstance(value, str) else f"{key} = {label(value)}" for key, value in parts)
        if chart.x in MEASURES:
            place: object = label({key: value for key, value in settings.items() if key != "seed"})
        elif chart.x in settings:
            place = label(settings[chart.x])
        else:
            continue
        series.setdefault(name, {}).setdefault(place, []).append(point)
    values = np.where(table["status"] == "diverged", np.nan, table[y])
    words = table[chart.x].dtype == object
    shown = []
    for index, (name, places) in enumerate(series.items()):
        chosen = [rows & np.isin(table["point"], points) for points in places.values()]
        xs = [style.plain(table[chart.x][one][0]) if words else np.median(table[chart.x][one]) for one in chosen]
        ys = np.array([median(values[one]) for one in chosen])
        order = np.arange(len(xs)) if words or chart.x in MEASURES else np.argsort(xs)
        look: dict[str, Any] = series_look(index) | ({"linestyle": "none", "markersize": 6} if words else {})
        ax.plot(np.array(xs)[order], ys[order], label=style.plain(name), **look)
        shown += ys.tolist()
    if words:
        ax.margins(x=0.25)
    if y in chart.log:
        logarithmic(ax, shown)
    if not np.isfinite(shown).any():
        ax.text(0.5, 0.5, "no values", ha="center", color=style.MUTED, transform=ax.transAxes)
    if chart.x in chart.log and not words:
        logarithmic(ax, table[chart.x][rows], axis="x")
    if not words and chart.x not in MEASURES:
        ticks = np.unique(table[chart.x][np.isfinite(table[chart.x])])
        if len(ticks) <= 8 and (chart.x not in chart.log or (ticks > 0).all()):
            ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            ax.xaxis.set_minor_locator(NullLocator())
    style.caption(ax, x=MEASURES.get(chart.x, chart.x), y=MEASURES[y])
