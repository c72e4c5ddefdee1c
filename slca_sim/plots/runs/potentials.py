"""Membrane potentials against their thresholds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.model.clocked.choices import AVERAGING_CODES
from slca_sim.plots import style
from slca_sim.plots.runs.view import Thresholds, View
from slca_sim.results.run import Run

NAMED_TRACES = 6
FAINT_TRACES = 120
SAME_THRESHOLD = 1e-6  # relative; `lam` in float32 differs from itself by less
ROOM_FOR_THE_LEGEND = 1.3


def membrane(
    run: Run,
    *,
    sample: int | None = None,
    layer: int = 0,
    groups: Indices | None = None,
    log_time: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """The length of each group's membrane potential in one sample, against the threshold.

    The strongest groups, or the strongest of `groups`, are named. The threshold is drawn where its silent zone ends.
    A group whose own differs from the others' has it in its colour, and a lesioned one is dotted from a cross on.
    """
    view = View.of(run, layer, log_time=log_time)
    column = view.column(sample)
    rows = view.rows
    t = view.run.t[rows]
    strength = view.strength(rows, column)
    thresholds = view.thresholds(t)
    units = _by_interest(strength, thresholds)
    if groups is not None:
        units = units[np.isin(view.unit_groups[units], _recorded_groups(view, groups))]

    figure, ax = style.one_panel(ax)
    _faint_traces(ax, t, strength, units[NAMED_TRACES:])
    edges = _threshold_edges(view, t)
    steps = view.thresholds(edges)
    for index, unit in enumerate(units[:NAMED_TRACES]):
        colour = style.colour(index)
        lesioned = np.isinf(thresholds.own[:, unit])
        _named_trace(ax, t, strength[:, unit], lesioned, f"group {view.unit_name(unit)}", colour)
        _own_threshold(ax, edges, steps.own[:, unit], steps.shared, colour)
    name = _threshold_name(view, steps)
    _steps(ax, edges, steps.shared, color=style.INK, linewidth=1.2, label=name)

    # Under a code of firing rates, `u` is the synaptic current, and it is its mean that meets the threshold.
    is_current = view.run.config.get("neuron") and view.run.config["neuron"].get("code") in AVERAGING_CODES
    subject = "Synaptic currents" if is_current else "Membrane potentials"
    quantity = "‖max(u, 0)‖" if view.population.threshold.nonnegative else "‖u‖"
    style.caption(ax, view.title(f"{subject}, {view.sample_name(column)}"), "time", f"{quantity} of a group")
    if log_time:
        style.logarithmic_time(ax, t)
    ax.set_ylim(0, ROOM_FOR_THE_LEGEND * ax.get_ylim()[1])
    style.legend(ax, ncols=3, loc="upper left", columnspacing=1, handlelength=1.4, fontsize=7)
    return figure


def _threshold_name(view: View, thresholds: Thresholds) -> str:
    silent_up_to = view.population.threshold.silent_up_to
    lam = "λ by group" if np.isnan(thresholds.shared).all() else "λ"
    if silent_up_to == 0:
        return f"{lam} (no silent zone)"
    return f"threshold {lam}" if np.isclose(silent_up_to, 1) else f"threshold {silent_up_to:.3g} {lam}"


def _by_interest(strength: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """Units by their mean over time. Up to half of the named places go first to those that a lesion silences."""
    order = np.argsort(-np.nan_to_num(strength).sum(axis=0), kind="stable")
    ever_above = np.fmax.reduce(strength - thresholds.nominal) > 0
    silenced = np.isinf(thresholds.own).any(axis=0) & ever_above
    first = order[silenced[order]][: NAMED_TRACES // 2]
    return np.concatenate([first, order[~np.isin(order, first)]])


def _recorded_groups(view: View, groups: Indices) -> np.ndarray:
    wanted = checks.indices("groups", groups, view.run.model.layers[0].groups)
    missing = np.setdiff1d(wanted, view.run.groups)
    if missing.size:
        raise ArgumentError(f"groups has {missing[0]}, which was not recorded")
    return wanted


def _threshold_edges(view: View, t: np.ndarray) -> np.ndarray:
    """The threshold steps at the very time of a change, which need not be a saved one."""
    changes = view.experiment.changes
    return np.union1d(t[[0, -1]], changes[(changes > t[0]) & (changes < t[-1])])


def _faint_traces(ax: Axes, t: np.ndarray, strength: np.ndarray, units: np.ndarray) -> None:
    """Of very many, all the strong ones and a spread of the weak."""
    if not len(units):
        return
    stride = 1 + len(units) // FAINT_TRACES
    drawn = np.concatenate([units[:FAINT_TRACES], units[FAINT_TRACES::stride]])
    ax.plot(t, strength[:, drawn], color=style.FAINT, linewidth=0.6)


def _named_trace(ax: Axes, t: np.ndarray, trace: np.ndarray, lesioned: np.ndarray, name: str, colour: str) -> None:
    marker = style.time_marker(t)
    if not lesioned.any():
        ax.plot(t, trace, color=colour, marker=marker, label=name)
        return
    # Each stretch reaches to the first row of the next, so that the line has no break.
    starts = np.append(0, np.flatnonzero(np.diff(lesioned)) + 1)
    for start, stop in zip(starts, [*starts[1:], len(t)], strict=True):
        rows = slice(start, stop + 1)
        look: style.Look = (
            {"linestyle": ":", "marker": "x", "markevery": [0]} if lesioned[start] else {"marker": marker}
        )
        ax.plot(t[rows], trace[rows], color=colour, label=None if start else f"{name}, lesioned", **look)


def _own_threshold(ax: Axes, edges: np.ndarray, own: np.ndarray, shared: np.ndarray, colour: str) -> None:
    differs = np.isfinite(own) & ~np.isclose(own, shared, rtol=SAME_THRESHOLD, atol=0)
    if differs.any():
        _steps(ax, edges, np.where(np.isinf(own), np.nan, own), color=colour, linewidth=0.7)


def _steps(ax: Axes, edges: np.ndarray, levels: np.ndarray, **look: object) -> None:
    dashed: style.Look = {"linestyle": "--", "where": "post", **look}
    ax.step(edges, levels, **dashed)
