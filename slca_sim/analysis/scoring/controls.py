"""A model with random bases, which shows how much of a score is owed to learning."""

from dataclasses import replace

import numpy as np

from slca_sim.analysis.scoring.sources import Encoder
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import BaseLayer

CALIBRATION_SAMPLES = 64
CALIBRATION_ROUNDS = 8
LOWERING = 3  # divides `lam` until it is low enough; bisection then follows


def random_control(model: Model, x: np.ndarray, seed: int, encoder: Encoder) -> Model:
    """The model with Gaussian atoms of the same lengths, and the lateral weights that follow from them.

    Random atoms match the input far less than learned ones, so at the model's `lam` a layer may stay silent, and lose
    for that reason alone. Such a layer's `lam` is lowered until it is about as active on `x` as the model's.
    """
    x = x[:CALIBRATION_SAMPLES]
    rng = np.random.default_rng(seed)
    links = model.links if isinstance(model, Hierarchy) else ()
    layers: list[BaseLayer] = []
    for layer, code in zip(model.layers, encoder(model, x), strict=True):
        stack = Hierarchy([*layers, _randomised(layer, rng)], links=links[: len(layers)])
        layers.append(_calibrated_top(stack, x, int(np.count_nonzero(code.sigma)), encoder))
    return Hierarchy(layers, links=links) if isinstance(model, Hierarchy) else layers[0]


def _randomised(layer: BaseLayer, rng: np.random.Generator) -> BaseLayer:
    atoms = layer.basis.reshape(layer.groups, layer.members, -1)
    random = rng.standard_normal(atoms.shape)
    random *= np.linalg.norm(atoms, axis=2, keepdims=True) / np.linalg.norm(random, axis=2, keepdims=True)
    return replace(layer, basis=random.reshape(layer.basis.shape).astype(layer.dtype), lateral=None)


def _calibrated_top(stack: Hierarchy, x: np.ndarray, wanted_active: int, encoder: Encoder) -> BaseLayer:
    """The top layer, with its `lam` scaled down as little as will make that many groups active."""
    *lower, top = stack.layers
    factor = 1.0
    too_high = None
    low_enough = None
    for _ in range(CALIBRATION_ROUNDS):
        trial = Hierarchy([*lower, replace(top, lam=factor * top.lam)], links=stack.links)
        if np.count_nonzero(encoder(trial, x)[-1].sigma) < wanted_active:
            too_high = factor
        else:
            low_enough = factor
        if too_high is None:
            break
        factor = too_high / LOWERING if low_enough is None else (too_high * low_enough) ** 0.5
    return replace(top, lam=(low_enough or factor) * top.lam)
