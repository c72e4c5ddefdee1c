"""Membrane potentials against their thresholds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.plots.runs.view import Thresholds, View
from slca_sim.results.run import Run

NAMED_TRACES = 6
FAINT_TRACES = 120
SAME_THRESHOLD = 1e-6  # relative; `lam` in float32 differs from itself by less
ROOM_FOR_THE_LEGEND = 1.3


def membrane(
    run: Run, *, sample: int | None = None, layer: int = 0, groups: Indices | None = None, ax: Axes | None = None
) -> Figure:
    """The length of each group's membrane potential in one sample, against the threshold.

    The strongest groups, or the strongest of `groups`, are named. A group whose own threshold differs from `lam`
    has it drawn in its colour, and a lesioned one turns dotted at a cross.
    """
    view = View.of(run, layer)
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
        _own_threshold(ax, edges, steps.own[:, unit], steps.lam, colour)
    ax.step(edges, steps.lam, "--", where="post", color=style.INK, linewidth=1.2, label="threshold λ")

    quantity = "‖max(u, 0)‖" if view.run.model.layers[0].threshold == "nonnegative" else "‖u‖"
    style.caption(ax, view.title(f"Membrane potentials, {view.sample_name(column)}"), "time", f"{quantity} of a group")
    ax.set_ylim(0, ROOM_FOR_THE_LEGEND * ax.get_ylim()[1])
    style.legend(ax, ncols=3, loc="upper left", columnspacing=1, handlelength=1.4, fontsize=7)
    return figure


def _by_interest(strength: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """Units by their mean over time. Up to half of the named places go first to those that a lesion silences."""
    order = np.argsort(-np.nan_to_num(strength).sum(axis=0), kind="stable")
    ever_above = np.fmax.reduce(strength - thresholds.lam[:, None]) > 0
    silenced = np.isinf(thresholds.own[-1]) & ever_above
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
    onset = int(np.argmax(lesioned))
    ax.plot(t[: onset + 1], trace[: onset + 1], color=colour, marker=marker, label=f"{name}, lesioned")
    ax.plot(t[onset:], trace[onset:], ":", color=colour, marker="x", markevery=[0])


def _own_threshold(ax: Axes, edges: np.ndarray, own: np.ndarray, lam: np.ndarray, colour: str) -> None:
    differs = np.isfinite(own) & ~np.isclose(own, lam, rtol=SAME_THRESHOLD, atol=0)
    if differs.any():
        ax.step(edges, np.where(np.isinf(own), np.nan, own), "--", where="post", color=colour, linewidth=0.7)
