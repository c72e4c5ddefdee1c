"""The reconstruction as it forms."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from slca_sim.checks import Indices
from slca_sim.plots import style
from slca_sim.plots.curves import cell_centres, in_rows, sheet_inches, show_curves, widest_limits
from slca_sim.plots.pictures import figure_size, known_limits, mark_unknown, show_picture, tile, tile_centres, visible
from slca_sim.plots.runs.view import View
from slca_sim.results.choosing import time_rows
from slca_sim.results.run import Run

MOST_SAMPLES = 6
# Fractions of a run. Most of the change under a constant input comes early.
EARLY_MOMENTS = np.array([0.01, 0.02, 0.04, 0.08, 0.16, 0.4, 1.0])
# Near the end of each eighth, when the network has had time to answer a change at its start.
EVEN_MOMENTS = (np.arange(8) + 0.9) / 8


def reconstruction(
    run: Run, *, samples: Indices | None = None, times: ArrayLike | slice | None = None, ax: Axes | None = None
) -> Figure:
    """The reconstruction `Φᵀa` at some saved `times`, beside the input, with a row for each of `samples`.

    By default it shows the first six samples. A hierarchy shows its lowest layer, and a changing input has rows of
    its own. What a mask hides of the input is blue, or in a signal's curve a gap.
    """
    view = View.of(run)
    columns = view.columns(samples, MOST_SAMPLES)
    rows = _telling_rows(view) if times is None else time_rows(view.run.t, times)
    input_moves = view.experiment.frame_times is not None
    heads = [f"t = {time:.3g}" for time in view.run.t[rows]]
    if not input_moves:
        heads.append("input")

    cells = []
    names = []
    inputs = []
    for column in columns:
        given, made = view.input_and_reconstruction(rows, column)
        name = style.plain(view.sample_name(column).replace(" (", "\n(", 1))
        inputs.append(given)
        cells += [given, made] if input_moves else [made, given[-1:]]
        names += ["input", name] if input_moves else [name]

    if view.of_signals:
        figure, ax = _as_curves(ax, np.concatenate(cells), heads, names)
    else:
        figure, ax = _as_pictures(ax, np.concatenate(cells), np.array(inputs), heads, names)
    ax.tick_params(length=0, labelsize=8)
    style.caption(ax, _title(view))
    return figure


def _as_pictures(
    ax: Axes | None, cells: np.ndarray, inputs: np.ndarray, heads: list[str], names: list[str]
) -> tuple[Figure, Axes]:
    pictures = visible(cells)
    height, width = pictures.shape[1:3]
    gap = max(1, width // 16)
    sheet = tile(pictures, len(heads), gap=gap)
    # With no width to spare, the layout measures the names where they will stand and does not clip them.
    figure, ax = style.one_panel(ax, figure_size(sheet, 8, margins=(0.6, 0.9)))
    show_picture(ax, sheet, known_limits(inputs))
    mark_unknown(ax, inputs)
    ax.set_xticks(tile_centres(len(heads), width, gap), heads)
    ax.set_yticks(tile_centres(len(names), height, gap), names)
    return figure, ax


def _as_curves(ax: Axes | None, cells: np.ndarray, heads: list[str], names: list[str]) -> tuple[Figure, Axes]:
    sheet = in_rows(cells, len(heads))
    figure, ax = style.one_panel(ax, sheet_inches(sheet, margins=(1.2, 0.9)))
    show_curves(ax, sheet, widest_limits(sheet))
    ax.set_xticks(cell_centres(len(heads)), heads)
    ax.set_yticks(cell_centres(len(names)), names)
    return figure, ax


def _telling_rows(view: View) -> np.ndarray:
    t = view.run.t
    fractions = EVEN_MOMENTS if view.changes_midway else EARLY_MOMENTS
    moments = t[0] + fractions * (t[-1] - t[0])
    return np.unique(np.abs(t[:, None] - moments).argmin(axis=0))


def _title(view: View) -> str:
    recorded = len(view.run.groups)
    groups = view.run.model.layers[0].groups
    part = f", from the {recorded} recorded groups of {groups}" if recorded < groups else ""
    return view.title(f"The reconstruction forming{part}")
