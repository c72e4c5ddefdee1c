"""The layers that a recipe describes, before they have learned anything."""

import math
from dataclasses import replace

import numpy as np

from slca_sim.data.rows import require_room
from slca_sim.errors import ArgumentError
from slca_sim.learning import atoms
from slca_sim.learning.recipe import STARTS, Recipe
from slca_sim.learning.samples import START, Samples, stream
from slca_sim.model.arrays import Shape
from slca_sim.model.layers import (
    BaseLayer,
    ConvLayer,
    Layer,
    geometry_of,
)
from slca_sim.storage.modelfile import load_model


def blank_layers(recipe: Recipe, shape: Shape) -> list[BaseLayer]:
    """Every layer with a basis of zeros, or that of its `start` file, so that a misfit shows before any work."""
    layers: list[BaseLayer] = []
    for index, settings in enumerate(recipe.layers):
        where = f"layers[{index}]"
        options = {"tau": settings.tau, "threshold": settings.threshold}
        if settings.kernel and len(shape) not in (2, 3):
            raise ArgumentError(
                f"data has samples of shape {shape}, but {where} has a kernel and needs (height, width[, channels])"
            )
        atom = (*settings.kernel, math.prod(shape[2:])) if settings.kernel else shape
        if settings.constraint == "orthonormal" and settings.members > math.prod(atom):
            raise ArgumentError(
                f"{where}.members is {settings.members}, but at most {math.prod(atom)} atoms of shape {atom} can be "
                "orthonormal; use fewer, or constraint = 'unit'"
            )
        require_room(where, (8, settings.groups, settings.members, *atom), recipe.dtype)
        basis = np.zeros((settings.groups, settings.members, *atom), recipe.dtype)
        if settings.start not in STARTS:
            basis[...] = _stored_basis(settings.start, index, basis.shape)
        options["info"] = {"input_shape": list(shape)}
        if settings.kernel:
            options |= {"stride": settings.stride or 1, "padding": settings.padding or 0}
        layers.append((ConvLayer if settings.kernel else Layer)(basis, settings.lam, **options))  # type: ignore[arg-type]
        try:
            shape = geometry_of(layers[-1]).operator(shape, recipe.dtype).state_shape[:-1]
        except ArgumentError:
            raise ArgumentError(
                f"{where}.kernel is {atom[0]}×{atom[1]}, larger even with padding than its input of "
                f"{shape[0]}×{shape[1]}"
            ) from None
    return layers


def _stored_basis(path: str, index: int, shape: Shape) -> np.ndarray:
    layers = load_model(path).layers
    if index >= len(layers) or layers[index].basis.shape != shape:
        found = f"one of shape {layers[index].basis.shape}" if index < len(layers) else f"no layer {index}"
        raise ArgumentError(f"layers[{index}].start needs a basis of shape {shape}, but {path} has {found}")
    if not layers[index].basis.reshape(*shape[:2], -1).any(axis=2).all():
        raise ArgumentError(f"layers[{index}].start: {path} has an atom of zeros, which can't have unit length")
    return layers[index].basis


def started(recipe: Recipe, index: int, blank: BaseLayer, samples: Samples) -> BaseLayer:
    """`blank` with its first basis."""
    settings = recipe.layers[index]
    rng = stream(recipe.seed, START, index)
    basis = blank.basis.reshape(blank.groups, blank.members, -1)
    if settings.start == "noise":
        basis = rng.standard_normal(basis.shape).astype(basis.dtype)
    elif settings.start == "data":
        pool = atoms.patch_pool(samples, geometry_of(blank).operator(samples.shape, blank.dtype), rng)
        basis = atoms.groups_from_data(pool, blank.groups, blank.members, settings.neighbours, rng, None)
    elif not settings.phases:
        return blank
    return replace(blank, basis=atoms.constrained(basis, settings.constraint).reshape(blank.basis.shape))
