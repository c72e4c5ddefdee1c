"""Groups switching on and off."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slca_sim.analysis.dynamics.switching import Switches
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

LEAD_IN = 2  # a logarithmic axis begins at the time of the first switch, over this


def switches(result: Switches, *, log_time: bool = False, ax: Axes | None = None) -> Figure:
    """The number of active groups, with a mark at each switch."""
    expect("result", result, Switches, "analysis.switches")
    figure, ax = style.one_panel(ax)
    start, end = result.span
    counts = np.append(result.initially_active, result.active)
    ax.step([start, *result.t, end], [*counts, counts[-1]], where="post", color=style.MUTED, linewidth=1)
    _marks(ax, result, result.on, "on", marker="^", colour=style.colour(0))
    _marks(ax, result, ~result.on, "off", marker="v", colour=style.colour(1))
    if len(result):
        ax.axvline(result.last_switch, color=style.INK, linestyle=":", label=f"last at t = {result.last_switch:.4g}")
    if log_time:
        style.logarithmic_time(ax, [start or result.t.min(initial=end) / LEAD_IN, end])
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    style.caption(ax, f"Switches of sample {result.sample}", "time", "active groups")
    style.legend(ax)
    return figure


def _marks(ax: Axes, result: Switches, chosen: np.ndarray, name: str, *, marker: str, colour: str) -> None:
    label = f"{np.count_nonzero(chosen)} {name}"
    ax.plot(result.t[chosen], result.active[chosen], marker, color=colour, markersize=4, label=label)
