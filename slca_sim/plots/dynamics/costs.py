"""What accuracy costs in operations, and what imperfections cost in energy."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.analysis.dynamics.costs import ImperfectionCost, SynapticCost
from slca_sim.analysis.dynamics.resolution import telling
from slca_sim.plots import floors, style
from slca_sim.plots.arguments import expect

LEAST_SPREAD = 1e-9  # of the energy; a closer view would show only rounding
MOST_SPREADS_ABOVE = 5


def synaptic_cost(result: SynapticCost, *, ax: Axes | None = None) -> Figure:
    """The gap, or where there is none the energy, against the operations spent."""
    expect("result", result, SynapticCost, "analysis.synaptic_cost")
    figure, ax = style.one_panel(ax)
    spent = result.operations > 0
    has_gap = np.isfinite(telling(result.gap)).any()
    gap = floors.above(result.gap, result.gap_resolution)
    accuracy = (gap if has_gap else result.energy)[spent]
    ax.plot(result.operations[spent], accuracy)
    style.logarithmic(ax, result.operations, "no operations", axis="x")
    if has_gap:
        style.logarithmic(ax, accuracy)
        floors.explain(ax, floors.CUT_OFF, gap, result.gap)
    title = f"Cost of sample {result.sample}, clocked at dt = {result.dt:g}"
    style.caption(ax, title, "synaptic operations", "gap / E" if has_gap else "energy")
    return figure


def imperfection_cost(result: ImperfectionCost, *, log_time: bool = False, ax: Axes | None = None) -> Figure:
    """The mean energy of the run and of its ideal twin."""
    expect("result", result, ImperfectionCost, "analysis.imperfection_cost")
    figure, ax = style.one_panel(ax)
    actual = result.energy.mean(axis=1)
    ideal = result.ideal_energy.mean(axis=1)
    ax.axvspan(*result.window, color=style.FAINT, alpha=0.5, linewidth=0, label="averaged here")
    ax.plot(result.t, actual, color=style.colour(1), label="this run")
    ax.plot(result.t, ideal, "--", color=style.colour(0), label="ideal network")
    if log_time:
        style.logarithmic_time(ax, result.t)
    late = result.t >= result.window[0]
    _zoom_in(ax, np.concatenate([actual[late], ideal[late]]))
    title = f"Imperfections cost {result.excess.mean():.3g} in energy"
    style.caption(ax, title, "time", f"energy, mean of {len(result.samples)} samples")
    style.legend(ax)
    return figure


def _zoom_in(ax: Axes, late_energies: np.ndarray) -> None:
    """The first fall of the energy would dwarf the difference."""
    if not np.isfinite(late_energies).all():
        return
    low = late_energies.min()
    high = late_energies.max()
    spread = high - low
    if spread > LEAST_SPREAD * high:
        top = np.clip(ax.get_ylim()[1], high + spread, high + MOST_SPREADS_ABOVE * spread)
        ax.set_ylim(low - spread, top)
