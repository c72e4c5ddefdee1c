"""The approach to the steady state."""

from matplotlib.figure import Figure

from slca_sim.analysis.dynamics.settling import Convergence
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

MOST_LINES = 32
MOST_NAMED_LINES = 10
DASHES = ("-", "--", "-.", ":")


def convergence(result: Convergence) -> Figure:
    """Energy, gap and distance over time, with a dot where each sample settles."""
    expect("result", result, Convergence, "analysis.convergence")
    figure, grid = style.new_panels(1, 3, size=(12, 3.4), sharex=True)
    energy, gap, distance = grid[0]
    for index, sample in enumerate(result.samples[:MOST_LINES]):
        look = {
            "color": style.colour(index),
            "linestyle": DASHES[index // len(style.COLOURS) % len(DASHES)],
            "linewidth": 1.1,
            "marker": style.time_marker(result.t),
        }
        energy.plot(result.t, result.energy[:, index], label=f"sample {sample}", **look)
        gap.plot(result.t, result.gap[:, index], **look)
        distance.plot(result.t, result.distance[:, index], **look)
        distance.plot(result.settling_time[index], result.tol, "o", color=style.colour(index), markersize=4)
    distance.axhline(result.tol, color=style.MUTED, linestyle=":", linewidth=1)
    style.logarithmic(gap, result.gap, "no duality gap")
    style.logarithmic(distance, result.distance, "no steady state")

    samples = len(result.samples)
    part = f", the first {MOST_LINES} of {samples} samples" if samples > MOST_LINES else ""
    style.caption(energy, f"Energy{part}", "time", "E")
    style.caption(gap, "Duality gap", "time", "gap / E")
    style.caption(distance, f"Distance to the steady state; settled at {result.tol:g}", "time", "‖u − u*‖, relative")
    if samples <= MOST_NAMED_LINES:
        style.legend(energy, ncols=2)
    return figure
