"""One group's path, and what pushes it along."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle

from slca_sim.analysis.dynamics.subspace import GroupPath
from slca_sim.plots import style
from slca_sim.plots.arguments import expect
from slca_sim.plots.dynamics.findings import group_name

MOST_RIVALS = 6
MOST_THRESHOLDS = 8
THRESHOLD_LOOK: style.Look = {"linestyle": "--", "color": style.INK, "linewidth": 1}


def group_path(result: GroupPath, *, log_time: bool = False, ax: style.Panels = None) -> Figure:
    """Three panels: the path against the threshold circle, the forces along it, and the groups that inhibit it most."""
    expect("result", result, GroupPath, "analysis.group_path")
    figure, grid = style.panels(ax, 1, 3, size=(12, 3.6))
    path, forces, rivals = grid[0]
    over_time = [forces, rivals]
    if result.u.shape[1] == 1:
        _path_over_time(path, result)
        over_time.append(path)
    else:
        _path_in_a_plane(path, result)
    style.caption(path, f"Group {group_name(result.group, result.position)} of sample {result.sample}")
    style.legend(path)
    _forces(forces, result)
    _rivals(rivals, result)
    if log_time:
        for panel in over_time:
            style.logarithmic_time(panel, result.t)
    return figure


def _path_over_time(ax: Axes, result: GroupPath) -> None:
    ax.plot(result.t, result.u[:, 0], label="u")
    style.caption(ax, x="time", y="u")
    radius = _drawn_radius(result)
    if np.isnan(radius).all():
        return
    ax.step(result.t, radius, where="post", label="threshold", **THRESHOLD_LOOK)
    if not result.nonnegative:
        ax.step(result.t, -radius, where="post", **THRESHOLD_LOOK)


def _drawn_radius(result: GroupPath) -> np.ndarray:
    """NaN while the group is lesioned, or has no silent zone."""
    return np.where(np.isfinite(result.radius) & (result.radius > 0), result.radius, np.nan)


def _path_in_a_plane(ax: Axes, result: GroupPath) -> None:
    nonnegative = result.nonnegative
    is_pair = result.u.shape[1] == 2
    if is_pair:
        path = result.u
        style.caption(ax, x="member 0", y="member 1")
    else:
        path = _flattened(np.maximum(result.u, 0) if nonnegative else result.u)
        style.caption(ax, x="along the final θ", y="distance from that axis")

    radii = np.unique(result.radius[~np.isnan(_drawn_radius(result))])[:MOST_THRESHOLDS]
    if len(radii):
        ax.plot([], [], label="threshold", **THRESHOLD_LOOK)
    for radius in radii:
        if nonnegative and is_pair:
            _rounded_corner(ax, radius, reach=min(-0.3 * radius, path.min()))
        else:
            ax.add_patch(Circle((0, 0), radius, fill=False, **THRESHOLD_LOOK))
    ax.plot(*path.T, color=style.colour(0), label="u")
    ax.plot(*path[-1], "o", color=style.colour(0), label="end")
    ax.set_aspect("equal", adjustable="datalim")


def _flattened(u: np.ndarray) -> np.ndarray:
    """Two coordinates that keep lengths. A projection would shorten `u`, and draw an active group inside the circle."""
    axis = u[-1] if u[-1].any() else u[np.linalg.norm(u, axis=1).argmax()]
    along = u @ axis / (np.linalg.norm(axis) or 1)
    across = np.sqrt(np.maximum((u * u).sum(axis=1) - along**2, 0))
    return np.stack([along, across], axis=1)


def _rounded_corner(ax: Axes, radius: float, reach: float) -> None:
    """The nonnegative threshold: a quarter circle, and straight from there to `reach` where a member is negative."""
    ax.add_patch(Arc((0, 0), 2 * radius, 2 * radius, theta2=90, **THRESHOLD_LOOK))
    ax.plot([reach, 0, np.nan, radius, radius], [radius, radius, np.nan, 0, reach], **THRESHOLD_LOOK)


def _forces(ax: Axes, result: GroupPath) -> None:
    # Where u is zero it has no direction of its own, and is about to take that of the drive.
    heading = np.where(np.linalg.norm(result.u, axis=1, keepdims=True) > 0, result.u, result.drive)
    lengths = np.linalg.norm(heading, axis=1, keepdims=True)
    direction = heading / np.where(lengths > 0, lengths, 1)
    forces = {"drive": result.drive, "inhibition": result.inhibition, "leak": result.leak}
    components = {name: (force * direction).sum(axis=1) for name, force in forces.items()}
    for name, component in components.items():
        ax.plot(result.t, component, label=name)
    ax.plot(result.t, sum(components.values()), color=style.INK, linestyle="--", linewidth=1, label="sum")
    ax.axhline(0, color=style.FAINT, linewidth=0.8, zorder=0)
    style.caption(ax, "The parts of du/dt", "time", "component along u")
    low, high = ax.get_ylim()
    ax.set_ylim(top=high + 0.2 * (high - low))  # room for the legend
    style.legend(ax, ncols=2, loc="upper left")


def _rivals(ax: Axes, result: GroupPath) -> None:
    for index in np.flatnonzero(result.rival_mean[:MOST_RIVALS] > 0):
        name = group_name(result.rivals[index], result.rival_positions[index])
        ax.plot(result.t, result.rival_inhibition[:, index], label=f"group {name}")
    if ax.lines:
        ax.set_ylim(top=1.3 * ax.get_ylim()[1])  # room for the legend
        style.legend(ax, ncols=2, loc="upper left")
    else:
        style.explain_empty(ax, "no group inhibits it")
    style.caption(ax, "Its strongest inhibitors", "time", "inhibition along θ")
