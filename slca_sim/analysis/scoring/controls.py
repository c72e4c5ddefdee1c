"""A model with random bases, which shows how much of a score is owed to learning."""

from dataclasses import replace

import numpy as np

from slca_sim import checks
from slca_sim.analysis.scoring.sources import Encoder
from slca_sim.learning.links import relearned
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import BaseLayer

CALIBRATION_SAMPLES = 64
CALIBRATION_ROUNDS = 8
LOWERING = 3  # divides `lam` until it is low enough; bisection then follows


def random_control(
    model: Model, x: np.ndarray, seed: int, encoder: Encoder, *, backend: str = "auto", threads: int | None = None
) -> Model:
    """The model with Gaussian atoms of the same lengths, and the lateral weights that follow from them.

    Random atoms match the input far less than learned ones, so at the model's `lam` a layer may stay silent, and lose
    for that reason alone. Such a layer's `lam` is lowered until it is about as active as the model's. For the same
    reason, projections and decoders are learned again by the model's recipe, from the samples `x` in mixed order.
    """
    rng = np.random.default_rng(seed)
    few = x[:CALIBRATION_SAMPLES]
    wanted_active = [int(np.count_nonzero(code.sigma)) for code in encoder(model, few)]

    def random_top(stack: Hierarchy) -> BaseLayer:
        *lower, top = stack.layers
        trial = Hierarchy([*lower, _randomised(top, rng)], links=stack.links)
        return _calibrated_top(trial, few, wanted_active[len(lower)], encoder)

    if not isinstance(model, Hierarchy):
        return random_top(Hierarchy([model]))
    if not _has_learned_maps(model):
        model = Hierarchy(model.layers, links=model.links)  # without its recipe, nothing is encoded in vain
    elif "recipe" not in model.info:
        checks.warn(
            "model has projections or decoders, but no recipe that says how to learn them. So the random control keeps "
            "the projections and has no decoder, and may score less than it could."
        )
    return relearned(model, x, seed=seed, backend=backend, threads=threads, adjust=random_top)


def _has_learned_maps(model: Hierarchy) -> bool:
    return any(one is not None for one in (*model.decoders, *(link.projection for link in model.links)))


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
