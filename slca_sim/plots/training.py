"""How a layer learned, and how its groups answer gratings."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.analysis.selectivity.gratings import GratingResponses
from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.storage.trainingfile import History

SHOWN_GROUPS = 4
SHOWN_REPORTS = 7


def learning(history: History) -> Figure:
    """One layer's loss, held-out error and sparsity, its first groups over time, and its last reconstructions."""
    if isinstance(history, tuple) and len(history) == 1:
        (history,) = history
    if not isinstance(history, History):
        raise ArgumentError(f"history must be one layer's entry of load_history(...), not {type(history).__name__}")
    figure = style.new_figure((12, 8))
    top, middle, bottom = np.asarray(figure.subfigures(3, 1, height_ratios=(1, 1.35, 0.95)))
    loss, error, active, usage = (style.dress(ax) for ax in top.subplots(1, 4))
    for phase in np.unique(history.phase):
        updates = np.flatnonzero(history.phase == phase)
        loss.plot(updates + 1, history.loss[updates], lw=0.6, label=f"phase {phase}")
    if history.phase.any():
        style.legend(loss)
    style.caption(loss, "Loss of each batch", "update")
    scored = "Held-out" if history.held_out else "Training"
    error.plot(history.reported_at, history.error, "o-", ms=3)
    style.caption(error, f"{scored} error", "update", "‖r‖² / ‖x‖²")
    active.plot(history.reported_at, 100 * history.active, "o-", ms=3)
    for update in np.unique(history.redrawn_at):
        active.axvline(update, color=style.FAINT, lw=0.8, zorder=0)
    redrawn = f"update (lines: {len(history.redrawn)} groups redrawn)" if len(history.redrawn) else "update"
    style.caption(active, f"{scored} sparsity", redrawn, "% of groups active")
    usage.stairs(np.sort(history.usage)[::-1], fill=True)
    style.caption(usage, "Use of each group", "rank", "activations a sample")
    for ax in (loss, error, active):
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    _snapshots(middle.add_subplot(), history)
    _examples(bottom.add_subplot(), history)
    return figure


def _pictures(stack: np.ndarray) -> np.ndarray:
    """Many channels are shown as their length at each position."""
    return style.as_pictures(np.linalg.norm(stack, axis=3) if stack.ndim == 4 and stack.shape[3] > 3 else stack)


def _snapshots(ax: Axes, history: History) -> None:
    reports = np.unique(np.linspace(0, len(history.snapshots) - 1, SHOWN_REPORTS).round().astype(int))
    sheets = []
    for snapshot in history.snapshots[reports, :SHOWN_GROUPS, :4]:
        atoms = _pictures(snapshot.reshape(-1, *snapshot.shape[2:]))
        peaks = np.abs(atoms).max(axis=tuple(range(1, atoms.ndim)), keepdims=True)
        sheets.append(style.tile(atoms / np.where(peaks > 0, peaks, 1), snapshot.shape[1]))
    width = sheets[0].shape[1]
    gap = max(2, width // 10)
    flat = sheets[0].shape[0] * 8 < width
    sheet = style.tile(np.array(sheets), len(sheets), gap=gap)
    style.show_picture(ax, sheet, limits=(-1 if np.nanmin(sheet) < 0 else 0, 1), aspect="auto" if flat else "equal")
    ax.set_xticks(np.arange(len(sheets)) * (width + gap) + (width - 1) / 2, history.reported_at[reports])
    style.caption(ax, "The first groups, one a row", "update")


def _examples(ax: Axes, history: History) -> None:
    count = len(history.targets)
    pictures = _pictures(np.concatenate([history.reconstructions, history.targets]))
    limits = float(pictures[count:].min()), float(pictures[count:].max())
    style.show_picture(
        ax, style.tile(pictures, count), limits=limits, aspect="auto" if pictures.shape[1] == 1 else None
    )
    style.caption(ax, "Reconstructions above their targets")


def gratings(responses: GratingResponses, *, groups: object = None) -> Figure:
    """Each group's `σ` and its members over a cycle of its preferred grating.

    By default the groups are those at the quartiles of `σ`'s modulation, so that the figure flatters nothing.
    """
    if not isinstance(responses, GratingResponses):
        raise ArgumentError(f"responses must come from drifting_gratings, not be a {type(responses).__name__}")
    if groups is None:
        ranked = np.argsort(responses.sigma_f2)[: np.count_nonzero(responses.responsive)]
        groups = np.unique(ranked[(len(ranked) * np.array([1, 2, 3])) // 4]) if len(ranked) else [0]
    chosen = checks.indices("groups", groups, len(responses.sigma))
    figure, grid = style.new_panels(1, len(chosen))
    degrees = np.degrees(responses.phase)
    for ax, group in zip(grid[0], chosen, strict=True):
        ax.plot(degrees, responses.a[group], lw=1)
        ax.plot(degrees, responses.sigma[group], color=style.INK, lw=2, label="σ")
        ax.set_xticks(range(0, 361, 90))
        style.caption(ax, f"Group {group}: F2/F0 of σ is {responses.sigma_f2[group]:.2f}", "phase (degrees)", "a")
    style.legend(grid[0, 0])
    return figure
