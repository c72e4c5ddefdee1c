"""A run over time: membrane potentials, amplitudes, the energy and the gap.

`sample` and `samples` are indices of simulated samples, as in `run.samples`; `layer` picks one of a hierarchy.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.plots.view import View
from slca_sim.results.run import Run, contents_of

NAMED_TRACES = 6
FAINT_TRACES = 120
RASTER_ROWS = 300
SAMPLE_LINES = 32


def membrane(
    run: Run, *, sample: int | None = None, layer: int = 0, groups: Any = None, ax: Axes | None = None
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
    lam, limits = view.thresholds(t)
    units = _strongest(strength, np.isinf(limits[-1]) & (np.fmax.reduce(strength - lam[:, None]) > 0))
    if groups is not None:
        wanted = checks.indices("groups", groups, view.run.model.groups)
        if not np.isin(wanted, view.run.groups).all():
            raise ArgumentError(f"groups has {np.setdiff1d(wanted, view.run.groups)[0]}, which was not recorded")
        units = units[np.isin(view.unit_groups[units], wanted)]
    figure, ax = style.one_panel(ax)
    if len(units) > NAMED_TRACES:
        # Of very many, all the strong ones and a spread of the weak.
        rest = units[NAMED_TRACES:]
        faint = np.concatenate([rest[:FAINT_TRACES], rest[FAINT_TRACES :: 1 + len(rest) // FAINT_TRACES]])
        ax.plot(t, strength[:, faint], color=style.FAINT, linewidth=0.6)
    # The threshold steps at the very time of a change, which need not be a saved one.
    changes = contents_of(view.run).experiment.changes
    edges = np.union1d(t[[0, -1]], changes[(changes > t[0]) & (changes < t[-1])])
    lam_steps, own_steps = view.thresholds(edges)
    for index, unit in enumerate(units[:NAMED_TRACES]):
        colour = style.colour(index)
        trace = strength[:, unit]
        own = own_steps[:, unit]
        dead = np.isinf(limits[:, unit])
        end = int(np.argmax(dead)) if dead.any() else len(t)
        name = f"group {view.unit_name(unit)}" + ", lesioned" * bool(dead.any())
        ax.plot(t[: end + 1], trace[: end + 1], color=colour, marker=_marker(t), label=name)
        if dead.any():
            ax.plot(t[end:], trace[end:], ":", color=colour, marker="x", markevery=[0])
        if (np.isfinite(own) & ~np.isclose(own, lam_steps, rtol=1e-6, atol=0)).any():
            ax.step(edges, np.where(np.isinf(own), np.nan, own), "--", where="post", color=colour, linewidth=0.7)
    ax.step(edges, lam_steps, "--", where="post", color=style.INK, linewidth=1.2, label="threshold λ")
    quantity = "‖max(u, 0)‖" if view.run.model.threshold == "nonnegative" else "‖u‖"
    style.caption(ax, view.title(f"Membrane potentials, {view.sample_name(column)}"), "time", f"{quantity} of a group")
    ax.set_ylim(0, 1.3 * ax.get_ylim()[1])
    style.legend(ax, ncols=3, loc="upper left", columnspacing=1, handlelength=1.4, fontsize=7)
    return figure


def _strongest(values: np.ndarray, favoured: np.ndarray) -> np.ndarray:
    """Units by their mean over time. Up to half of the named places go first to favoured ones."""
    order = np.argsort(-np.nan_to_num(values).sum(axis=0), kind="stable")
    first = order[favoured[order]][: NAMED_TRACES // 2]
    return np.concatenate([first, order[~np.isin(order, first)]])


def _marker(t: np.ndarray) -> str:
    """With few saved times, the lines between them are not the trajectory."""
    return "." if len(t) < 12 else ""


def raster(run: Run, *, sample: int | None = None, layer: int = 0, ax: Axes | None = None) -> Figure:
    """The amplitude over time of each group that fires in one sample, with those that fire longest on top."""
    view = View.of(run, layer)
    column = view.column(sample)
    rows = view.rows
    t = view.run.t[rows]
    sigma = view.sigma(rows, column)
    total = np.nansum(sigma, axis=0)
    firing = (sigma > 0).sum(axis=0)
    units = np.argsort(-total, kind="stable")[: min(RASTER_ROWS, np.count_nonzero(firing))]
    units = units[np.argsort(-firing[units], kind="stable")]
    figure, ax = style.one_panel(ax)
    shown = f"strongest {len(units)} of the " if len(units) < np.count_nonzero(firing) else ""
    title = view.title(f"Amplitudes, {view.sample_name(column)}")
    style.caption(ax, title, "time", f"{shown}{np.count_nonzero(firing):,} groups that fire, of {len(firing):,}")
    if not len(units):
        ax.text(0.5, 0.5, "no group reaches the threshold", ha="center", color=style.MUTED, transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return figure
    edges = np.concatenate([t[:1], (t[1:] + t[:-1]) / 2, t[-1:]]) if len(t) > 1 else t[0] + np.array([-0.5, 0.5])
    active = np.ma.masked_where(~(sigma[:, units].T > 0), sigma[:, units].T)
    mesh = ax.pcolormesh(edges, np.arange(len(units) + 1) + 0.5, active, cmap=style.AMPLITUDE_MAP, vmin=0)
    mesh.set_rasterized(True)
    ax.set_ylim(len(units) + 0.5, 0.5)
    if len(units) <= 20:
        ax.set_yticks(np.arange(len(units)) + 1, [view.unit_name(unit) for unit in units])
    else:
        ax.set_yticks([])  # ranks would be taken for the groups' indices
    bar = figure.colorbar(mesh, ax=ax, pad=0.02, aspect=30)
    bar.set_label("σ", rotation=0)
    bar.ax.tick_params(labelsize=8)
    return figure


def energy(run: Run, *, samples: Any = None, layer: int = 0, ax: Axes | None = None) -> Figure:
    """The energy over time, with a line for each of `samples`; by default the first 32."""
    return _totals(View.of(run, layer), "energy", "Energy", "energy", samples, ax)


def gap(run: Run, *, samples: Any = None, layer: int = 0, ax: Axes | None = None) -> Figure:
    """The relative duality gap over time, on a logarithmic axis. It bounds how far the energy is above its least."""
    view = View.of(run, layer)
    if not view.population.threshold.convex:
        raise ArgumentError("run has the hard threshold, whose energy is not convex and has no duality gap")
    return _totals(view, "gap", "Duality gap", "gap / energy", samples, ax)


def _totals(view: View, name: str, title: str, label: str, samples: Any, ax: Axes | None) -> Figure:
    columns = view.columns(samples, SAMPLE_LINES)
    rows = view.rows
    t = view.run.t[rows]
    values = getattr(view.run, name)[rows[:, None], columns]
    figure, ax = style.one_panel(ax)
    if name == "gap" and (values > 0).any():
        ax.set_yscale("log", nonpositive="mask")
    if len(columns) <= NAMED_TRACES:
        for index, column in enumerate(columns):
            text = style.plain(view.sample_name(column))
            ax.plot(t, values[:, index], color=style.colour(index), marker=_marker(t), label=text)
        style.legend(ax, loc="best")
    else:
        ax.plot(t, values, color=style.colour(0), linewidth=0.8, alpha=0.6, marker=_marker(t))
    count = len(view.run.samples)
    some = f"{len(columns)} of {count:,} samples" if len(columns) < count else f"{count} samples"
    style.caption(ax, view.title(title + f", {some}" * (count > 1)), "time", label)
    return figure
