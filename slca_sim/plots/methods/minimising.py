"""The network beside other ways to minimise its energy."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from slca_sim.analysis.methods.optimisers import OptimiserComparison
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

NAMES = {"slca": "SLCA (Euler)", "ista": "ISTA", "fista": "FISTA", "gradient": "descent on (σ, θ)"}
FLOOR = 1e-9  # of the relative excess energy: the accuracy of the minimum itself
LABEL_INCHES = 0.45  # that the ticks and the label of an x axis take
STABILITY_LIMIT = 2  # of step × L


def optimisers(result: OptimiserComparison, *, ax: style.Panels = None) -> Figure:
    """Two panels: how near the minimum each optimiser ends at each step size, and its course at its best one."""
    expect("result", result, OptimiserComparison, "analysis.compare_optimisers")
    figure, grid = style.panels(ax, 1, 2, size=(11, 4), sharey=True)
    by_step, by_iteration = grid[0]
    excess = _median_excess(result)
    ceiling = 3 * max(1.0, excess[:, :, 0].max())  # a little above where every course starts
    _best_courses(by_iteration, result, excess, ceiling)
    _final_excesses(by_step, result, excess, ceiling)
    return figure


def _median_excess(result: OptimiserComparison) -> np.ndarray:
    """`E / least E − 1`, as (optimisers, steps, iterations)."""
    least = np.where(result.least_energy > 0, result.least_energy, 1)
    with np.errstate(over="ignore"):
        return np.maximum(np.median((result.energy - result.least_energy) / least, axis=3), FLOOR)


def _final_excesses(ax: Axes, result: OptimiserComparison, excess: np.ndarray, ceiling: float) -> None:
    order = np.argsort(result.steps)
    steps = result.steps[order] * result.lipschitz
    for index, name in enumerate(result.optimisers):
        failed = result.diverged[index, order].mean(axis=1) >= 0.5
        final = np.where(failed, np.nan, excess[index, order, -1])
        ax.plot(steps, final, label=NAMES[name], **style.series_look(index))
        # Each optimiser's failures have a line of their own above the curves.
        ax.plot(steps[failed], np.full(failed.sum(), ceiling * 2.0**index), "x", color=style.colour(index))
    ax.plot([], [], "x", color=style.MUTED, label="half or more diverged")
    ax.axvline(STABILITY_LIMIT, color=style.FAINT, linewidth=1, zorder=0)
    ax.set(yscale="log", ylim=(None, ceiling * 2.0 ** len(result.optimisers)))
    style.logarithmic(ax, steps, axis="x")
    title = f"After {excess.shape[2] - 1} iterations"
    style.caption(ax, title, f"step × L, with L = {result.lipschitz:.3g}", "median of E / least E − 1")
    below_the_label = ax.transAxes + ScaledTranslation(0, -LABEL_INCHES, ax.figure.dpi_scale_trans)
    style.legend(ax, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below_the_label, ncols=2)


def _best_courses(ax: Axes, result: OptimiserComparison, excess: np.ndarray, ceiling: float) -> None:
    for index, name in enumerate(result.optimisers):
        best = _best_step(excess[index], result.diverged[index])
        label = f"{NAMES[name]}, step {result.steps[best] * result.lipschitz:.2g}/L"
        ax.plot(np.minimum(excess[index, best], ceiling), color=style.colour(index), label=label)
    ax.set_yscale("log")
    style.caption(ax, "Each at its best step", "iteration")
    style.legend(ax)


def _best_step(excess: np.ndarray, diverged: np.ndarray) -> int:
    """It loses the fewest samples, then ends lowest, and among those that reach the floor it gets there first."""
    lost = diverged.sum(axis=1)
    slowness = np.log(excess).sum(axis=1)
    return int(np.lexsort((slowness, excess[:, -1], lost))[0])
