"""The approach to the steady state."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.analysis.dynamics.resolution import telling
from slca_sim.analysis.dynamics.settling import Convergence
from slca_sim.plots import floors, style
from slca_sim.plots.arguments import expect

MOST_LINES = 32
MOST_NAMED_LINES = 10
DASHES = ("-", "--", "-.", ":")
PALE_ALPHA = 0.2
ENERGY_ROUNDING = 1e-13  # relative, of a sum over many neurons in float64


def convergence(
    result: Convergence, *, excess: bool = False, log_time: bool = False, ax: style.Panels = None
) -> Figure:
    """Energy, gap and distance over time in three panels, with a dot where each sample settles.

    With `excess`, the first has `E − E*` on a logarithmic axis, where `E*` is the result's `steady_energy`.
    Below what the result resolves, the ODE's lines end, and those of a run's own steps are pale.
    """
    expect("result", result, Convergence, "analysis.convergence")
    figure, grid = style.panels(ax, 1, 3, size=(12, 3.4), sharex=True)
    energy, gap, distance = grid[0]
    (_excess if excess else _energy)(energy, result)
    for index, time in enumerate(result.settling_time[:MOST_LINES]):
        distance.plot(time, result.tol, "o", color=style.colour(index), markersize=4)
    _falling(gap, result, telling(result.gap), result.gap_resolution, "no duality gap")
    _falling(distance, result, result.distance, result.resolution, "no steady state")
    if result.tol > np.finfo(np.float64).eps:  # a finer one would only squeeze the curves into the top of the panel
        distance.axhline(result.tol, color=style.MUTED, linestyle=":", linewidth=1)
        if distance.get_yscale() == "log":  # its ticks must suit the line too
            style.logarithmic(distance, np.append(result.distance, result.tol))

    samples = len(result.samples)
    path = "" if result.exact else " along the run's own steps"
    part = f", the first {MOST_LINES} of {samples} samples" if samples > MOST_LINES else ""
    style.caption(energy, f"{'Excess energy' if excess else 'Energy'}{path}{part}", "time")
    style.caption(gap, "Duality gap", "time", "gap / E")
    style.caption(distance, f"Distance to the steady state; settled at {result.tol:g}", "time", "‖u − u*‖, relative")
    if samples <= MOST_NAMED_LINES:
        style.legend(energy, ncols=2, loc="lower left" if excess else "best")
    if log_time:
        for panel in grid.flat:
            style.logarithmic_time(panel, result.t)
    return figure


def _energy(ax: Axes, result: Convergence) -> None:
    _named_lines(ax, result, result.energy)
    style.caption(ax, y="E")


def _excess(ax: Axes, result: Convergence) -> None:
    """The energy is resolved for as long as the state is, and its own rounding allows."""
    excess = result.energy - result.steady_energy
    excess[result.t < result.last_change] = np.nan
    floor = ENERGY_ROUNDING * np.abs(result.steady_energy)
    unresolved = (result.distance < result.resolution) | (np.abs(excess) < floor)
    resolved = np.where(unresolved, np.nan, excess)
    _named_lines(ax, result, np.abs(resolved))
    style.logarithmic(ax, np.abs(excess), "no steady state")
    floors.explain(ax, floors.CUT_OFF, resolved, excess)
    style.caption(ax, y=floors.excess_name(resolved, floor))


def _named_lines(ax: Axes, result: Convergence, values: np.ndarray) -> None:
    for index, sample in enumerate(result.samples[:MOST_LINES]):
        ax.plot(result.t, values[:, index], label=f"sample {sample}", **_look(result, index))


def _falling(ax: Axes, result: Convergence, values: np.ndarray, floor: np.ndarray, absent: str) -> None:
    values = values[:, :MOST_LINES]
    resolved = floors.above(values, floor[:MOST_LINES])
    for index in range(values.shape[1]):
        ax.plot(result.t, resolved[:, index], **_look(result, index))
        if not result.exact:
            ax.plot(result.t, values[:, index], alpha=PALE_ALPHA, **_look(result, index))
    style.logarithmic(ax, values, absent)
    floors.explain(ax, floors.CUT_OFF if result.exact else floors.PALE, resolved, values)


def _look(result: Convergence, index: int) -> style.Look:
    return {
        "color": style.colour(index),
        "linestyle": DASHES[index // len(style.COLOURS) % len(DASHES)],
        "linewidth": 1.1,
        "marker": style.time_marker(result.t),
    }
