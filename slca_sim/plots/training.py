"""How a layer learned."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.plots.curves import cell_centres, in_rows, show_curves, widest_limits
from slca_sim.plots.pictures import as_pictures, each_to_its_peak, show_picture, tile, tile_centres
from slca_sim.storage.trainingfile import History

SHOWN_GROUPS = 4
SHOWN_MEMBERS = 4
SHOWN_REPORTS = 7
SHOWN_SIGNALS = 4
MOST_CHANNELS_AS_CURVES = 3
FLATTEST_SNAPSHOT = 8  # width over height; flatter ones are stretched


def learning(history: History) -> Figure:
    """One layer's loss, held-out error and sparsity, its first groups over time, and its last reconstructions."""
    if isinstance(history, tuple) and len(history) == 1:
        (history,) = history
    if not isinstance(history, History):
        raise ArgumentError(f"history must be one layer's entry of load_history(...), not {type(history).__name__}")
    figure = style.new_figure((12, 8))
    top, middle, bottom = np.asarray(figure.subfigures(3, 1, height_ratios=(1, 1.35, 0.95)))
    loss, error, sparsity, usage = map(style.dress, top.subplots(1, 4))
    scored = "Held-out" if history.held_out else "Training"
    _loss(loss, history)
    _error(error, history, scored)
    _sparsity(sparsity, history, scored)
    for ax in (loss, error, sparsity):
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    _usage(usage, history)
    # The many channels of an upper layer would be a tangle of curves.
    as_curves = history.of_signals and history.snapshots.shape[-1] <= MOST_CHANNELS_AS_CURVES
    snapshots = middle.add_subplot()
    examples = bottom.add_subplot()
    (_snapshot_curves if as_curves else _snapshots)(snapshots, history)
    (_example_curves if as_curves else _examples)(examples, history)
    style.caption(snapshots, "The first groups, one a row", "update")
    style.caption(examples, "Reconstructions above their targets")
    return figure


def _loss(ax: Axes, history: History) -> None:
    for phase in np.unique(history.phase):
        updates = np.flatnonzero(history.phase == phase)
        ax.plot(updates + 1, history.loss[updates], linewidth=0.6, label=f"phase {phase}")
    if history.phase.any():
        style.legend(ax)
    style.caption(ax, "Loss of each batch", "update")


def _error(ax: Axes, history: History, scored: str) -> None:
    ax.plot(history.reported_at, history.error, "o-", markersize=3)
    style.caption(ax, f"{scored} error", "update", "‖r‖² / ‖x‖²")


def _sparsity(ax: Axes, history: History, scored: str) -> None:
    ax.plot(history.reported_at, 100 * history.active, "o-", markersize=3)
    for update in np.unique(history.redrawn_at):
        ax.axvline(update, color=style.FAINT, linewidth=0.8, zorder=0)
    redrawn = f" (lines: {len(history.redrawn)} groups redrawn)" if len(history.redrawn) else ""
    style.caption(ax, f"{scored} sparsity", f"update{redrawn}", "% of groups active")


def _usage(ax: Axes, history: History) -> None:
    ax.stairs(np.sort(history.usage)[::-1], fill=True)
    style.caption(ax, "Use of each group", "rank", "activations a sample")


def _shown_reports(history: History) -> np.ndarray:
    return np.unique(np.linspace(0, len(history.snapshots) - 1, SHOWN_REPORTS).round().astype(int))


def _snapshot_curves(ax: Axes, history: History) -> None:
    """A group's members lie over one another."""
    reports = _shown_reports(history)
    groups = history.snapshots[reports, :SHOWN_GROUPS, :SHOWN_MEMBERS].transpose(1, 0, 3, 2, 4)
    cells = each_to_its_peak(groups.reshape(-1, *groups.shape[2:]))
    show_curves(ax, in_rows(cells, len(reports)), (-1, 1))
    ax.set_xticks(cell_centres(len(reports)), history.reported_at[reports])


def _example_curves(ax: Axes, history: History) -> None:
    sheet = np.array([history.reconstructions, history.targets])[:, :SHOWN_SIGNALS]
    show_curves(ax, sheet, widest_limits(sheet))


def _snapshots(ax: Axes, history: History) -> None:
    reports = _shown_reports(history)
    blocks = []
    for groups in history.snapshots[reports, :SHOWN_GROUPS, :SHOWN_MEMBERS]:
        atoms = _pictures(groups.reshape(-1, *groups.shape[2:]), history)
        blocks.append(tile(each_to_its_peak(atoms), columns=groups.shape[1]))
    height, width = blocks[0].shape[:2]
    gap = max(2, width // 10)
    sheet = tile(np.array(blocks), len(blocks), gap=gap)
    lowest = -1 if np.nanmin(sheet) < 0 else 0
    show_picture(ax, sheet, (lowest, 1), aspect="auto" if width > FLATTEST_SNAPSHOT * height else "equal")
    ax.set_xticks(tile_centres(len(blocks), width, gap), history.reported_at[reports])


def _examples(ax: Axes, history: History) -> None:
    count = len(history.targets)
    pictures = _pictures(np.concatenate([history.reconstructions, history.targets]), history)
    targets = pictures[count:]
    limits = (float(targets.min()), float(targets.max()))
    show_picture(ax, tile(pictures, count), limits, aspect="auto" if pictures.shape[1] == 1 else None)


def _pictures(stack: np.ndarray, history: History) -> np.ndarray:
    """More channels than colours are shown as their length at each position, or along a signal as a row each."""
    if history.of_signals:
        return stack.swapaxes(1, 2)
    if stack.ndim == 4 and stack.shape[3] > 3:
        stack = np.linalg.norm(stack, axis=3)
    return as_pictures(stack)
