"""The energy and the gap over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.analysis.dynamics.excess import steady_energy
from slca_sim.analysis.dynamics.resolution import gap_floors, telling
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.plots import floors, style
from slca_sim.plots.runs.view import View
from slca_sim.results.run import Run

MOST_LINES = 32
MOST_NAMED_LINES = 6


def energy(
    run: Run,
    *,
    samples: Indices | None = None,
    layer: int = 0,
    excess: bool = False,
    log_time: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """The energy over time, with a line for each of `samples`; by default the first 32.

    With `excess`, it is `E − E*` on a logarithmic axis, from the last change of the input or the conditions on.
    `E*` is the energy at the network's steady state, which is found by following it beyond the run's end. For spiking
    or integer neurons, or a delay, it is the ideal network's least energy.
    """
    view = View.of(run, layer, log_time=log_time)
    columns = view.columns(samples, MOST_LINES)
    values = view.run.energy[view.rows[:, None], columns]
    if excess:
        return _excess(view, columns, values, ax)
    figure, ax = style.one_panel(ax)
    _lines(ax, view, columns, values)
    style.caption(ax, _title(view, "Energy", len(columns)), "time", _scored(view, "energy"))
    return figure


def _excess(view: View, columns: np.ndarray, energies: np.ndarray, ax: Axes | None) -> Figure:
    steady = steady_energy(view.run, view.layer, view.run.samples[columns])
    excess = energies - steady.energy
    excess[view.run.t[view.rows] < steady.since] = np.nan
    sizes = np.abs(excess)
    shown = floors.above(floors.while_falling(sizes, steady.tolerance), steady.rounding)
    restless = np.count_nonzero(np.isnan(steady.energy))
    title = _title(view, "Excess energy", len(columns))
    if restless:
        title += f" ({restless} with no steady state)"
    figure, ax = style.one_panel(ax)
    style.caption(ax, title, "time", _scored(view, floors.excess_name(excess, steady.rounding)))
    style.logarithmic(ax, shown)
    _lines(ax, view, columns, shown)
    floors.explain(ax, floors.CUT_OFF, shown, sizes)
    return figure


def gap(
    run: Run, *, samples: Indices | None = None, layer: int = 0, log_time: bool = False, ax: Axes | None = None
) -> Figure:
    """The relative duality gap over time, on a logarithmic axis. It bounds how far the energy is above its least.

    A line ends where the gap is only the integrator's jitter or the dtype's rounding.
    """
    view = View.of(run, layer, log_time=log_time)
    if not view.population.threshold.convex:
        threshold = view.run.model.layers[0].threshold
        raise ArgumentError(f"run has the {threshold} threshold, whose energy is not convex and has no duality gap")
    if view.is_fed_back:
        raise ArgumentError(f"run has feedback to layer {view.layer}, so that layer has no duality gap")
    columns = view.columns(samples, MOST_LINES)
    values = telling(view.run.gap[view.rows[:, None], columns])
    figure, ax = style.one_panel(ax)
    style.caption(ax, _title(view, "Duality gap", len(columns)), "time", _scored(view, "gap / energy"))
    if np.isnan(values).all() and not np.all(view.population.lam):
        style.explain_empty(ax, "where lam is 0, the gap certifies nothing")
        ax.set(xticks=[], yticks=[])
        return figure
    floor = gap_floors(view.run, view.layer, view.run.samples[columns])
    shown = floors.above(floors.while_falling(values, floor.tolerance), floor.rounding)
    style.logarithmic(ax, shown)
    _lines(ax, view, columns, shown)
    floors.explain(ax, floors.CUT_OFF, shown, values)
    return figure


def _lines(ax: Axes, view: View, columns: np.ndarray, values: np.ndarray) -> None:
    t = view.run.t[view.rows]
    marker = style.time_marker(t)
    if view.log_time:
        style.logarithmic_time(ax, t)
    if len(columns) > MOST_NAMED_LINES:
        ax.plot(t, values, color=style.colour(0), linewidth=0.8, alpha=0.6, marker=marker)
        return
    for index, column in enumerate(columns):
        name = style.plain(view.sample_name(column))
        ax.plot(t, values[:, index], color=style.colour(index), marker=marker, label=name)
    style.legend(ax, loc="best")


def _scored(view: View, quantity: str) -> str:
    """A layer with weights of its own does not descend the energy that it is scored by."""
    return quantity if view.population.weights is None else f"{quantity}, as if W were ΦΦᵀ − I"


def _title(view: View, quantity: str, shown: int) -> str:
    recorded = len(view.run.samples)
    if recorded == 1:
        return view.title(quantity)
    count = f"{shown} of {recorded:,}" if shown < recorded else str(recorded)
    return view.title(f"{quantity}, {count} samples")
