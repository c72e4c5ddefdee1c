"""The layers that a recipe describes, before they have learned anything."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.learning import atoms
from slca_sim.learning.drawing import drawn_groups
from slca_sim.learning.limits import check_moments, check_work
from slca_sim.learning.neurons import NO_LATERAL
from slca_sim.learning.recipe import LayerRecipe, Recipe
from slca_sim.learning.recipe_values import STARTS
from slca_sim.learning.samples import Draw, Samples, stream
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape
from slca_sim.model.geometry import crossed
from slca_sim.model.layers import BaseLayer, ConvLayer, Layer
from slca_sim.model.link import Link, kept_shape
from slca_sim.model.neurons import is_real
from slca_sim.model.operators import Operator
from slca_sim.storage.modelfile import load_model

BASIS_COPIES = 8  # that an update holds at once


def blank_layers(recipe: Recipe, samples: Samples) -> list[BaseLayer]:
    """Every layer with a basis of zeros, or that of its `start` file, so that a misfit shows before any work."""
    layers = []
    shape = samples.shape
    for index, settings in enumerate(recipe.layers):
        if index:
            shape = kept_shape(settings.link or Link(), shape)
        check_moments(settings, index, math.prod(shape), samples)
        if settings.projection:
            shape = (settings.projection.outputs,)
        layer = _blank_layer(recipe, index, shape)
        layers.append(layer)
        operator = _operator(index, layer, shape)
        check_work(settings, index, operator, samples.count)
        shape = operator.state_shape[:-1]
    return layers


def _blank_layer(recipe: Recipe, index: int, input_shape: Shape) -> BaseLayer:
    settings = recipe.layers[index]
    shape = (settings.groups, settings.members, *_atom_shape(settings, index, input_shape))
    needed = BASIS_COPIES * math.prod(shape) * np.dtype(recipe.dtype).itemsize
    require_memory(needed, f"layers[{index}], with a basis of shape {shape},", "Use fewer or smaller atoms.")
    basis = np.zeros(shape, recipe.dtype)
    if settings.start not in STARTS:
        basis[...] = _stored_basis(settings, index, shape)
    options: dict[str, Any] = {
        "lam": settings.lam,
        "tau": settings.tau,
        "threshold": settings.threshold,
        "group_sizes": settings.group_sizes,
        "info": {"input_shape": list(input_shape)},
    }
    if settings.kernel is None:
        return Layer(basis, **options)
    dims = settings.grid_dims
    spacing = {
        name: pair[:dims] for name, pair in checks.given(stride=settings.stride, padding=settings.padding).items()
    }
    try:
        return ConvLayer(basis, dims=dims, **spacing, **checks.given(boundary=settings.boundary), **options)
    except ArgumentError as error:
        raise ArgumentError(f"layers[{index}].{error}") from None


def _atom_shape(settings: LayerRecipe, index: int, input_shape: Shape) -> Shape:
    dims = settings.grid_dims
    if dims and len(input_shape) not in (dims, dims + 1):
        needs = "(length[, channels])" if dims == 1 else "(height, width[, channels]). For signals, set dims = 1"
        raise ArgumentError(
            f"data has samples of shape {input_shape}, but layers[{index}] has a kernel and needs {needs}"
        )
    shape = (*settings.kernel[:dims], math.prod(input_shape[dims:])) if settings.kernel else input_shape
    if settings.constraint == "orthonormal" and settings.members > math.prod(shape):
        raise ArgumentError(
            f"layers[{index}].members is {settings.members}, but at most {math.prod(shape)} atoms of shape {shape} "
            "can be orthonormal; use fewer, or constraint = 'unit'"
        )
    return shape


def _operator(index: int, layer: BaseLayer, input_shape: Shape) -> Operator:
    try:
        return layer.geometry.operator(input_shape, layer.dtype)
    except ArgumentError as error:
        if layer.geometry.boundary == "periodic":
            raise ArgumentError(f"layers[{index}] does not fit its input: {error}") from None
        window = layer.basis.shape[2:-1]
        raise ArgumentError(
            f"layers[{index}].kernel is {crossed(window)}, larger even with padding than its input of "
            f"{crossed(input_shape[: len(window)])}"
        ) from None


def _stored_basis(settings: LayerRecipe, index: int, shape: Shape) -> np.ndarray:
    path = settings.start
    layers = load_model(path).layers
    if index >= len(layers) or layers[index].basis.shape != shape:
        found = f"one of shape {layers[index].basis.shape}" if index < len(layers) else f"no layer {index}"
        raise ArgumentError(f"layers[{index}].start needs a basis of shape {shape}, but {path} has {found}")
    stored = layers[index]
    if stored.lateral is not None:
        raise ArgumentError(f"layers[{index}].start: {path} has lateral weights, but {NO_LATERAL}")
    if not np.all(stored.sizes == (settings.group_sizes or settings.members)):
        raise ArgumentError(
            f"layers[{index}].start: the groups of {path} have the sizes {stored.sizes.tolist()}; "
            "give those as group_sizes"
        )
    basis = stored.basis
    if not basis.reshape(*shape[:2], -1).any(axis=2)[is_real(stored.sizes, stored.members)].all():
        raise ArgumentError(f"layers[{index}].start: {path} has an atom of zeros, which can't have unit length")
    return basis


def started(recipe: Recipe, index: int, blank: BaseLayer, samples: Samples) -> BaseLayer:
    """`blank` with its first basis."""
    settings = recipe.layers[index]
    rng = stream(recipe.seed, Draw.START, index)
    basis = blank.basis.reshape(blank.groups, blank.members, -1)
    if settings.start == "noise":
        basis = rng.standard_normal(basis.shape).astype(basis.dtype)
    elif settings.start == "data":
        basis = drawn_groups(settings, samples, _operator(index, blank, samples.shape), rng, living=None)
    elif not settings.phases:
        return blank
    return replace(blank, basis=atoms.constrained(basis, settings.constraint, blank.sizes).reshape(blank.basis.shape))
