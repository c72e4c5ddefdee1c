"""How groups answer drifting gratings."""

import numpy as np
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.analysis.selectivity.gratings import GratingResponses
from slca_sim.checks import Indices
from slca_sim.plots import style
from slca_sim.plots.arguments import expect


def gratings(responses: GratingResponses, *, groups: Indices | None = None) -> Figure:
    """Each group's `σ` and its members over a cycle of its preferred grating.

    By default the groups are those at the quartiles of `σ`'s modulation, so that the figure flatters nothing.
    """
    expect("responses", responses, GratingResponses, "analysis.drifting_gratings")
    chosen = checks.indices("groups", _quartiles(responses) if groups is None else groups, len(responses.sigma))
    figure, grid = style.new_panels(1, len(chosen))
    degrees = np.degrees(responses.phase)
    for ax, group in zip(grid[0], chosen, strict=True):
        a = responses.a[group]
        ax.plot(degrees, np.where(a.any(axis=0), a, np.nan), linewidth=1)  # padding, like a silent member, has no line
        ax.plot(degrees, responses.sigma[group], color=style.INK, linewidth=2, label="σ")
        ax.set_xticks(range(0, 361, 90))
        style.caption(ax, f"Group {group}: F2/F0 of σ is {responses.sigma_f2[group]:.2f}", "phase (degrees)", "a")
    style.legend(grid[0, 0])
    return figure


def _quartiles(responses: GratingResponses) -> np.ndarray:
    responsive = np.count_nonzero(responses.responsive)
    if not responsive:
        return np.array([0])
    ranked = np.argsort(responses.sigma_f2)  # the others have NaN, which comes last
    return np.unique(ranked[responsive * np.array([1, 2, 3]) // 4])
