"""A layer's basis."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.model.hierarchy import Model, check_model
from slca_sim.model.neurons import is_real
from slca_sim.plots import style
from slca_sim.plots.arguments import layer_number
from slca_sim.plots.curves import in_rows, sheet_inches, show_curves
from slca_sim.plots.pictures import figure_size, show_picture, tile, visible

MOST_GROUPS = 256
MOST_ATOMS = 600
MOST_ATOMS_AS_MAPS = 150
MOST_ATOMS_IN_A_SMALL_FIGURE = 64
MOST_MEMBERS_IN_A_ROW = 4
CURVES_IN_A_ROW = 8
LARGEST_ATOM_WITHOUT_A_GAP = 3  # pixels on its shorter side


def basis(model: Model, *, layer: int = 0, groups: Indices | None = None, ax: Axes | None = None) -> Figure:
    """The atoms of `groups`, by default as many as can be seen. A group's atoms lie together and share a scale.

    Above the lowest layer of a hierarchy, an atom shows one small map of weights for each group below.
    The atoms of a lowest layer on signals are curves, with a colour for each channel.
    The padding of a smaller group is left blank.
    """
    layers = check_model(model).layers
    index = layer_number("layer", layer, len(layers))
    shown = layers[index]
    of_signals = shown.geometry.dims == 1
    as_maps = _has_maps(shown.basis, lowest=index == 0)
    if groups is None:
        most_atoms = MOST_ATOMS_AS_MAPS if as_maps or of_signals else MOST_ATOMS
        groups = slice(max(1, min(MOST_GROUPS, most_atoms // shown.members)))
    chosen = checks.indices("groups", groups, shown.groups)
    atoms = shown.basis[chosen]
    atoms[~is_real(shown.sizes[chosen], shown.members)] = np.nan
    if of_signals and index == 0:
        figure, ax = _as_curves(ax, atoms)
    else:
        # Along a signal, a map has a row for each group below.
        sheet = _sheet(atoms.swapaxes(2, 3) if of_signals else atoms, as_maps)
        small = len(chosen) * shown.members <= MOST_ATOMS_IN_A_SMALL_FIGURE
        figure, ax = style.one_panel(ax, figure_size(sheet, 6 if small else 10, margins=(0.2, 0.5)))
        show_picture(ax, sheet, (-1, 1), cmap=style.SIGNED_MAP if index else style.IMAGE_MAP)
    name = f"Basis of layer {index}" if len(layers) > 1 else "Basis"
    some = f"{len(chosen)} of " if len(chosen) < shown.groups else ""
    sizes = f"{shown.sizes.min()} to {shown.sizes.max()}" if np.ptp(shown.sizes) else shown.sizes[0]
    style.caption(ax, f"{name}: {some}{shown.groups} groups of {sizes}")
    return figure


def _as_curves(ax: Axes | None, groups: np.ndarray) -> tuple[Figure, Axes]:
    """Whole groups in each row, with a line between them."""
    members = groups.shape[1]
    peaks = np.nanmax(np.abs(groups), axis=(1, 2, 3), keepdims=True)
    scaled = groups / np.where(peaks > 0, peaks, 1)
    sheet = in_rows(scaled.reshape(-1, *groups.shape[2:]), members * max(1, CURVES_IN_A_ROW // members))
    figure, ax = style.one_panel(ax, sheet_inches(sheet, margins=(1.5, 0.5)))
    show_curves(ax, sheet, (-1, 1))
    if members > 1:
        ax.vlines(np.arange(members, sheet.shape[1], members), 0, len(sheet), color=style.FAINT, linewidth=0.8)
    return figure, ax


def _has_maps(basis: np.ndarray, *, lowest: bool) -> bool:
    """Whether the atoms have channels that are not the colours of an image."""
    channels = basis.shape[4] if basis.ndim == 5 else 1
    return channels > 1 and not (lowest and channels == 3)


def _sheet(groups: np.ndarray, as_maps: bool) -> np.ndarray:
    members = groups.shape[1]
    across = members if members <= MOST_MEMBERS_IN_A_ROW else math.ceil(math.sqrt(members))
    blocks = []
    for atoms in groups:
        scaled = atoms / (np.nanmax(np.abs(atoms)) or 1)
        if as_maps:
            pictures = np.array([tile(np.moveaxis(atom, 2, 0)) for atom in scaled])
            gap = 3
        else:
            pictures = visible(scaled)
            gap = 1 if min(pictures.shape[1:3]) > LARGEST_ATOM_WITHOUT_A_GAP else 0
        blocks.append(tile(pictures, across, gap=gap))
    atom_width = pictures.shape[2]
    return tile(np.array(blocks), gap=max(1, round(atom_width / 3)))
