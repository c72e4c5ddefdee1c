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
from slca_sim.plots.pictures import figure_size, show_picture, tile, visible

MOST_GROUPS = 256
MOST_ATOMS = 600
MOST_ATOMS_AS_MAPS = 150
MOST_ATOMS_IN_A_SMALL_FIGURE = 64
MOST_MEMBERS_IN_A_ROW = 4
LARGEST_ATOM_WITHOUT_A_GAP = 3  # pixels on its shorter side


def basis(model: Model, *, layer: int = 0, groups: Indices | None = None, ax: Axes | None = None) -> Figure:
    """The atoms of `groups`, by default as many as can be seen. A group's atoms lie together and share a scale.

    Above the lowest layer of a hierarchy, an atom shows one small map of weights for each group below.
    The padding of a smaller group is left blank.
    """
    layers = check_model(model).layers
    index = layer_number("layer", layer, len(layers))
    shown = layers[index]
    as_maps = _has_maps(shown.basis, lowest=index == 0)
    if groups is None:
        most_atoms = MOST_ATOMS_AS_MAPS if as_maps else MOST_ATOMS
        groups = slice(max(1, min(MOST_GROUPS, most_atoms // shown.members)))
    chosen = checks.indices("groups", groups, shown.groups)
    atoms = shown.basis[chosen]
    atoms[~is_real(shown.sizes[chosen], shown.members)] = np.nan
    sheet = _sheet(atoms, as_maps)

    small = len(chosen) * shown.members <= MOST_ATOMS_IN_A_SMALL_FIGURE
    figure, ax = style.one_panel(ax, figure_size(sheet, 6 if small else 10, margins=(0.2, 0.5)))
    show_picture(ax, sheet, (-1, 1), cmap=style.SIGNED_MAP if index else style.IMAGE_MAP)
    name = f"Basis of layer {index}" if len(layers) > 1 else "Basis"
    some = f"{len(chosen)} of " if len(chosen) < shown.groups else ""
    sizes = f"{shown.sizes.min()} to {shown.sizes.max()}" if np.ptp(shown.sizes) else shown.sizes[0]
    style.caption(ax, f"{name}: {some}{shown.groups} groups of {sizes}")
    return figure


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
