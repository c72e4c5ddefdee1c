"""What groups are selective for: their answers to drifting gratings, and their contours of equal response."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.analysis.selectivity.contours import IsoResponse, levels_at
from slca_sim.analysis.selectivity.gratings import GratingResponses
from slca_sim.checks import Indices
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

ARROW_SHARE = 0.85  # of the way to the panel's edge
SQUARE_PANEL = (5.0, 4.4)


def gratings(responses: GratingResponses, *, groups: Indices | None = None, ax: style.Panels = None) -> Figure:
    """A panel for each group, with its `σ` and its members over a cycle of its preferred grating.

    By default the groups are those at the quartiles of `σ`'s modulation, so that the figure flatters nothing.
    """
    expect("responses", responses, GratingResponses, "analysis.drifting_gratings")
    chosen = checks.indices("groups", _quartiles(responses) if groups is None else groups, len(responses.sigma))
    figure, grid = style.panels(ax, 1, len(chosen))
    for panel, group in zip(grid[0], chosen, strict=True):
        _cycle(panel, responses, group)
    style.legend(grid[0, 0])
    return figure


def _cycle(ax: Axes, responses: GratingResponses, group: int) -> None:
    degrees = np.degrees(responses.phase)
    a = responses.a[group]
    ax.plot(degrees, np.where(a.any(axis=0), a, np.nan), linewidth=1)  # padding, like a silent member, has no line
    ax.plot(degrees, responses.sigma[group], color=style.INK, linewidth=2, label="σ")
    ax.set_xticks(range(0, 361, 90))
    finding = f"F2/F0 of σ is {responses.sigma_f2[group]:.2f}" if responses.responsive[group] else "no response"
    style.caption(ax, f"Group {group}: {finding}", "phase (degrees)", "a")


def _quartiles(responses: GratingResponses) -> np.ndarray:
    responsive = np.count_nonzero(responses.responsive)
    if not responsive:
        return np.array([0])
    ranked = np.argsort(responses.sigma_f2)  # the others have NaN, which comes last
    return np.unique(ranked[responsive * np.array([1, 2, 3]) // 4])


def iso_response(result: IsoResponse, *, ax: Axes | None = None) -> Figure:
    """A group's `σ` in the plane of two atoms, with its contours, and dashed those that it has without competition."""
    expect("result", result, IsoResponse, "analysis.iso_response")
    figure, ax = style.one_panel(ax, SQUARE_PANEL)
    axis = result.axis
    half_cell = (axis[1] - axis[0]) / 2
    edges = (axis[0] - half_cell, axis[-1] + half_cell) * 2
    shades = ax.imshow(result.response, cmap="Blues", origin="lower", extent=edges, vmin=0, alpha=0.6)
    figure.colorbar(shades, ax=ax, label="σ", shrink=0.8)
    opposed: style.Look = {"color": style.INK, "linestyle": "-"}
    unopposed: style.Look = {"color": style.COLOURS[1], "linestyle": "--"}
    _contours(ax, result, result.response, opposed, _with_curvature("competing", result.curvature))
    _contours(ax, result, result.feedforward, unopposed, _with_curvature("feed-forward", result.feedforward_curvature))
    for atom, angle in ((result.atom, 0.0), (result.other, result.angle)):
        tip = ARROW_SHARE * axis[-1] * np.array([np.cos(angle), np.sin(angle)])
        ax.annotate("", tuple(tip), (0, 0), arrowprops={"arrowstyle": "->", "color": style.MUTED, "shrinkA": 0})
        ax.annotate(str(tuple(atom)), tuple(tip), (0, 4), textcoords="offset points", ha="center", fontsize=8)
    style.caption(ax, f"Equal responses of group {result.atom.group}", "along its atom", "at right angles to it")
    style.legend(ax, loc="lower left", frameon=True)
    return figure


def _contours(ax: Axes, result: IsoResponse, response: np.ndarray, look: style.Look, label: str) -> None:
    levels = np.unique(levels_at(result.axis, response, result.distances))
    levels = levels[levels > 0]
    if levels.size:
        lines = {"colors": look["color"], "linestyles": look["linestyle"], "linewidths": 1}
        ax.contour(result.axis, result.axis, response, levels, **lines)
    ax.plot([], [], label=label, linewidth=1, **look)


def _with_curvature(name: str, curvature: np.ndarray) -> str:
    middle = curvature[len(curvature) // 2]
    return name if np.isnan(middle) else f"{name}: curvature {middle:+.2g}"
