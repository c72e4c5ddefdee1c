"""The analyses of one run. Each function takes the result of the `slca_sim.analysis` function of the same name."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Arc, Circle
from matplotlib.ticker import MaxNLocator

from slca_sim.analysis.dynamics.costs import ImperfectionCost, SynapticCost
from slca_sim.analysis.dynamics.settling import Convergence
from slca_sim.analysis.dynamics.spectra import DecayRate, Spectrum
from slca_sim.analysis.dynamics.subspace import GroupPath
from slca_sim.analysis.dynamics.switching import Switches
from slca_sim.plots import style
from slca_sim.plots.scales import expect, logarithmic

MOST_LINES = 32
MOST_RIVALS = 6


def convergence(result: Convergence) -> Figure:
    """Energy, gap and distance over time, with a dot where each sample settles."""
    expect(result, Convergence, "convergence")
    figure, grid = style.new_panels(1, 3, size=(12, 3.4), sharex=True)
    (energy, gap, distance) = grid[0]
    shown = slice(MOST_LINES)
    marker = "." if len(result.t) < 12 else None
    for index, sample in enumerate(result.samples[shown]):
        look = {"color": style.colour(index), "linewidth": 1.1, "marker": marker}
        look["linestyle"] = ("-", "--", "-.", ":")[index // len(style.COLOURS) % 4]
        energy.plot(result.t, result.energy[:, index], label=f"sample {sample}", **look)
        gap.plot(result.t, result.gap[:, index], **look)
        distance.plot(result.t, result.distance[:, index], **look)
        distance.plot(result.settling_time[index], result.tol, "o", color=style.colour(index), markersize=4)
    distance.axhline(result.tol, color=style.MUTED, linestyle=":", linewidth=1)
    logarithmic(gap, result.gap, "no duality gap")
    logarithmic(distance, result.distance, "no steady state")
    part = f", the first {MOST_LINES} of {len(result.samples)} samples" if len(result.samples) > MOST_LINES else ""
    style.caption(energy, f"Energy{part}", "time", "E")
    style.caption(gap, "Duality gap", "time", "gap / E")
    style.caption(distance, f"Distance to the steady state; settled at {result.tol:g}", "time", "‖u − u*‖, relative")
    if len(result.samples) <= 10:
        style.legend(energy, ncols=2)
    return figure


def switches(result: Switches, *, ax: Axes | None = None) -> Figure:
    """The number of active groups, with a mark at each switch."""
    expect(result, Switches, "switches")
    figure, ax = style.one_panel(ax)
    counts = np.append(result.initially_active, result.active)
    ax.step([result.span[0], *result.t, result.span[1]], [*counts, counts[-1]], where="post", color=style.MUTED, lw=1)
    for index, (chosen, marker, name) in enumerate(((result.on, "^", "on"), (~result.on, "v", "off"))):
        label = f"{np.count_nonzero(chosen)} {name}"
        ax.plot(result.t[chosen], result.active[chosen], marker, color=style.colour(index), markersize=4, label=label)
    if len(result):
        ax.axvline(result.last_switch, color=style.INK, linestyle=":", label=f"last at t = {result.last_switch:.4g}")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    style.caption(ax, f"Switches of sample {result.sample}", "time", "active groups")
    style.legend(ax)
    return figure


def spectrum(result: Spectrum, *, ax: Axes | None = None) -> Figure:
    """The modes' decay rates in order, or the complex plane where they are not all real and positive."""
    expect(result, Spectrum, "spectrum")
    figure, ax = style.one_panel(ax)
    rates = -result.eigenvalues
    if np.iscomplexobj(rates):
        ax.plot(-rates.real, rates.imag, ".", markersize=4)
        ax.axvline(0, color=style.MUTED, linewidth=0.8)
        axes = "real part of the eigenvalue", "imaginary part"
    else:
        ax.plot(np.arange(len(rates)), rates, ".", markersize=4)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        if rates[0] > 0:
            logarithmic(ax, rates)
        axes = "mode, slowest first", "decay rate (−eigenvalue)"
    style.caption(ax, f"Spectrum with {result.active} active groups: stiffness {result.stiffness:.3g}", *axes)
    return figure


def decay_rate(result: DecayRate, *, ax: Axes | None = None) -> Figure:
    """The speed of the state over time, beside the predicted slope."""
    expect(result, DecayRate, "decay_rate")
    figure, ax = style.one_panel(ax)
    anchor = np.interp(result.window[1], result.t, result.speed)
    ax.axvspan(*result.window, color=style.FAINT, alpha=0.5, linewidth=0, label="window of the fit")
    ax.plot(result.t, result.speed, label=f"trajectory: fitted rate {result.fitted:.4g}")
    t = result.t[result.predicted * (result.window[1] - result.t) < np.log(10 * result.speed.max() / anchor)]
    line = anchor * np.exp(result.predicted * (result.window[1] - t))
    ax.plot(t, line, "--", color=style.colour(1), label=f"Jacobian: predicted rate {result.predicted:.4g}")
    logarithmic(ax, result.speed)
    style.caption(ax, f"Final decay of sample {result.sample}", "time", "‖τ du/dt‖, relative")
    style.legend(ax, loc="lower left")
    return figure


def group_path(result: GroupPath) -> Figure:
    """The path against the threshold circle, the forces along it, and the groups that inhibit it most."""
    expect(result, GroupPath, "group_path")
    figure, grid = style.new_panels(1, 3, size=(12, 3.6))
    plane, forces, rivals = grid[0]
    _subspace(plane, result)
    style.caption(plane, f"Group {group_name(result.group, result.position)} of sample {result.sample}")
    lengths = np.linalg.norm(result.u, axis=1, keepdims=True)
    # Where u is zero it has no direction of its own, and is about to take that of the drive.
    along = np.where(lengths > 0, result.u, result.drive)
    along = along / np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-300)
    parts = {name: (getattr(result, name) * along).sum(axis=1) for name in ("drive", "inhibition", "leak")}
    for name, values in parts.items():
        forces.plot(result.t, values, label=name)
    forces.plot(result.t, sum(parts.values()), color=style.INK, linestyle="--", linewidth=1, label="sum")
    forces.axhline(0, color=style.FAINT, linewidth=0.8, zorder=0)
    style.caption(forces, "The parts of du/dt", "time", "component along u")
    low, high = forces.get_ylim()
    forces.set_ylim(top=high + 0.2 * (high - low))
    style.legend(forces, ncols=2, loc="upper left")
    for index in np.flatnonzero(result.rival_mean[:MOST_RIVALS] > 0):
        name = group_name(result.rivals[index], result.rival_positions[index])
        rivals.plot(result.t, result.rival_inhibition[:, index], label=f"group {name}")
    if rivals.lines:
        rivals.set_ylim(top=1.3 * rivals.get_ylim()[1])
        style.legend(rivals, ncols=2, loc="upper left")
    else:
        rivals.text(0.5, 0.5, "no group inhibits it", ha="center", color=style.MUTED, transform=rivals.transAxes)
    style.caption(rivals, "Its strongest inhibitors", "time", "inhibition along θ")
    return figure


def group_name(group: Any, position: Any) -> str:
    return f"{group} at ({position[0]}, {position[1]})" if len(position) else str(group)


def _subspace(ax: Axes, result: GroupPath) -> None:
    members = result.u.shape[1]
    nonnegative = result.threshold == "nonnegative"
    if members == 1:
        ax.plot(result.t, result.u[:, 0], label="u")
        radius = np.where(np.isinf(result.radius), np.nan, result.radius)
        for sign in (1,) if nonnegative else (1, -1):
            label = "threshold" if sign > 0 else None
            ax.step(result.t, sign * radius, "--", where="post", color=style.INK, linewidth=1, label=label)
        style.caption(ax, x="time", y="u")
        style.legend(ax)
        return
    path = result.u
    names = ("member 0", "member 1")
    if members > 2:
        # A projection would shorten u, and draw an active group inside the circle. This one keeps lengths.
        u = np.maximum(path, 0) if nonnegative else path
        first = u[np.linalg.norm(u, axis=1).argmax() if not u[-1].any() else -1]
        along = u @ first / (np.linalg.norm(first) or 1)
        path = np.stack([along, np.sqrt(np.maximum((u * u).sum(axis=1) - along**2, 0))], axis=1)
        names = "along the final θ", "distance from that axis"
    for index, radius in enumerate(np.unique(result.radius[np.isfinite(result.radius)])[:8]):
        look: dict[str, Any] = {"linestyle": "--", "color": style.INK, "linewidth": 1}
        ax.plot([], [], label=None if index else "threshold", **look)
        if nonnegative and members == 2:
            ax.add_patch(Arc((0, 0), 2 * radius, 2 * radius, theta2=90, **look))
            low = min(-0.3 * radius, path.min())
            ax.plot([low, 0, np.nan, radius, radius], [radius, radius, np.nan, 0, low], **look)
        else:
            ax.add_patch(Circle((0, 0), radius, fill=False, **look))
    ax.plot(*path.T, color=style.colour(0), label="u")
    ax.plot(*path[-1], "o", color=style.colour(0), label="end")
    ax.set_aspect("equal", adjustable="datalim")
    style.caption(ax, x=names[0], y=names[1])
    style.legend(ax)


def synaptic_cost(result: SynapticCost, *, ax: Axes | None = None) -> Figure:
    """The gap, or under the hard threshold the energy, against the operations spent."""
    expect(result, SynapticCost, "synaptic_cost")
    figure, ax = style.one_panel(ax)
    spent = result.operations > 0
    convex = bool(np.isfinite(result.gap).any())
    accuracy = (result.gap if convex else result.energy)[spent]
    ax.plot(result.operations[spent], accuracy)
    logarithmic(ax, result.operations, "no operations", axis="x")
    if convex:
        logarithmic(ax, accuracy)
    title = f"Cost of sample {result.sample}, clocked at dt = {result.dt:g}"
    style.caption(ax, title, "synaptic operations", "gap / E" if convex else "energy")
    return figure


def imperfection_cost(result: ImperfectionCost, *, ax: Axes | None = None) -> Figure:
    """The mean energy of the run and of its ideal twin."""
    expect(result, ImperfectionCost, "imperfection_cost")
    figure, ax = style.one_panel(ax)
    ax.axvspan(*result.window, color=style.FAINT, alpha=0.5, linewidth=0, label="averaged here")
    ax.plot(result.t, result.energy.mean(axis=1), color=style.colour(1), label="this run")
    ax.plot(result.t, result.ideal_energy.mean(axis=1), "--", color=style.colour(0), label="ideal network")
    # The first fall of the energy would dwarf the difference.
    late = np.stack([result.energy, result.ideal_energy]).mean(axis=2)[:, result.t >= result.window[0]]
    if np.isfinite(late).all() and (spread := np.ptp(late)) > 1e-9 * late.max():
        ax.set_ylim(late.min() - spread, min(late.max() + 5 * spread, max(ax.get_ylim()[1], late.max() + spread)))
    title = f"Imperfections cost {result.excess.mean():.3g} in energy"
    style.caption(ax, title, "time", f"energy, mean of {len(result.samples)} samples")
    style.legend(ax)
    return figure
