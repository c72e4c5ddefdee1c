"""What a layer draws: its reconstruction as it forms, and its basis."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.model.hierarchy import Model, check_model
from slca_sim.plots import style
from slca_sim.plots.view import View
from slca_sim.results.choosing import time_rows
from slca_sim.results.run import Run, contents_of

MOST_SAMPLES = 6
MOST_GROUPS = 256
MOST_ATOMS = 600
# Fractions of a run. Most of the change under a constant input comes early.
MOMENTS = np.array([0.01, 0.02, 0.04, 0.08, 0.16, 0.4, 1.0])


def visible(stack: np.ndarray) -> np.ndarray:
    """`style.as_pictures`, with vectors drawn as bar codes rather than as hairlines."""
    pictures = style.as_pictures(stack)
    return np.repeat(pictures, max(1, pictures.shape[2] // 4), axis=1) if pictures.shape[1] == 1 else pictures


def reconstruction(run: Run, *, samples: Any = None, times: Any = None, ax: Axes | None = None) -> Figure:
    """The reconstruction `Φᵀa` at some saved `times`, beside the input, with a row for each of `samples`.

    By default it shows the first six samples. A hierarchy shows its lowest layer, and a changing input has rows of
    its own.
    """
    view = View.of(run)
    columns = view.columns(samples, MOST_SAMPLES)
    t = view.run.t
    changing = len(contents_of(view.run).experiment.changes) > 1
    if times is None:
        fractions = (np.arange(8) + 0.9) / 8 if changing else MOMENTS
        rows = np.unique(np.abs(t[:, None] - (t[0] + fractions * (t[-1] - t[0]))).argmin(axis=0))
    else:
        rows = time_rows(t, times)
    moving = contents_of(view.run).experiment.frame_times is not None
    heads = [f"t = {time:.3g}" for time in t[rows]]
    cells = []
    names = []
    inputs = []
    for column in columns:
        given, made = view.pictures(rows, column)
        inputs.append(given)
        cells += [given, made] if moving else [made, given[-1:]]
        names += ["input"] * moving + [view.sample_name(column).replace(" (", "\n(", 1)]
    heads += ["input"] * (not moving)
    pictures = visible(np.concatenate(cells))
    height, width = pictures.shape[1:3]
    space = max(1, width // 16)
    sheet = style.tile(pictures, len(heads), gap=space)
    # With no width to spare, the layout measures the names where they will stand and does not clip them.
    figure, ax = style.one_panel(ax, _size(sheet, 8, margins=(0.6, 0.9)))
    style.show_picture(ax, sheet, limits=(float(np.min(inputs)), float(np.max(inputs))))
    ax.set_xticks(np.arange(len(heads)) * (width + space) + (width - 1) / 2, heads)
    ax.set_yticks(np.arange(len(names)) * (height + space) + (height - 1) / 2, map(style.plain, names))
    ax.tick_params(length=0, labelsize=8)
    kept = len(view.run.groups)
    groups = view.run.model.groups
    part = f", from the {kept} recorded groups of {groups}" if kept < groups else ""
    style.caption(ax, view.title(f"The reconstruction forming{part}"))
    return figure


def basis(model: Model, *, layer: int = 0, groups: Any = None, ax: Axes | None = None) -> Figure:
    """The atoms of `groups`, by default as many as can be seen. A group's atoms lie together and share a scale.

    Above the lowest layer of a hierarchy, an atom shows one small map of weights for each group below.
    """
    layers = check_model(model).layers
    index = checks.integer("layer", layer, at_least=0, at_most=len(layers) - 1)
    one = layers[index]
    maps = one.basis.ndim == 5 and one.basis.shape[4] > 1 and (index > 0 or one.basis.shape[4] != 3)
    most = max(1, min(MOST_GROUPS, MOST_ATOMS // (4 if maps else 1) // one.members))
    chosen = checks.indices("groups", slice(most) if groups is None else groups, one.groups)
    blocks = []
    for atoms in one.basis[chosen]:
        atoms = atoms / (np.abs(atoms).max() or 1)
        pictures = np.array([style.tile(np.moveaxis(atom, 2, 0)) for atom in atoms]) if maps else visible(atoms)
        across = one.members if one.members <= 4 else math.ceil(math.sqrt(one.members))
        blocks.append(style.tile(pictures, across, gap=3 if maps else int(min(pictures.shape[1:3]) > 3)))
    sheet = style.tile(np.array(blocks), gap=max(1, round(pictures.shape[2] / 3)))
    figure, ax = style.one_panel(ax, _size(sheet, 10 if len(chosen) * one.members > 64 else 6, margins=(0.2, 0.5)))
    style.show_picture(ax, sheet, limits=(-1, 1), cmap=style.SIGNED_MAP if index else style.IMAGE_MAP)
    some = f"{len(chosen)} of " * (len(chosen) < one.groups)
    name = f"Basis of layer {index}" if len(layers) > 1 else "Basis"
    style.caption(ax, f"{name}: {some}{one.groups} groups of {one.members}")
    return figure


def _size(sheet: np.ndarray, longest: float, margins: tuple[float, float]) -> tuple[float, float]:
    scale = longest / max(sheet.shape[:2])
    return max(4.0, scale * sheet.shape[1] + margins[0]), max(1.5, scale * sheet.shape[0] + margins[1])
