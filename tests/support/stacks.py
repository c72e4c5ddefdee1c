"""Small networks that between them take every branch of the GPU's array path."""

from dataclasses import replace

import numpy as np

import slca_sim as slca
from tests.support.problems import unit_atoms


def deep_stack(*, feedback=0.0, normalize=True, dtype="float64"):
    """A convolution under two dense layers. Its links have every stage, and both project."""
    rng = np.random.default_rng(0)
    layers = [
        slca.ConvLayer(unit_atoms(rng, 3, 2, 3, 3, 1).astype(dtype), lam=0.4, padding=1, tau=0.7),
        slca.Layer(unit_atoms(rng, 5, 2, 7).astype(dtype), lam=0.08),
        slca.Layer(unit_atoms(rng, 3, 3, 6).astype(dtype), lam=0.02, tau=1.2),
    ]
    shared = {"power": 0.5, "normalize": normalize, "feedback": feedback, "soften": 0.6}
    links = [
        slca.Link(pool=3, blur=0.6, stride=2, projection=3 * unit_atoms(rng, 7, 1, 4 * 3 * 3)[:, 0], **shared),
        slca.Link(projection=3 * unit_atoms(rng, 6, 1, 5)[:, 0], **shared),
    ]
    return slca.Hierarchy(layers, links=links), rng.standard_normal((2, 7, 6)).astype(dtype)


def bounded_stack(boundary, *, feedback=0.0, dtype="float64"):
    """Two convolutions with this boundary and thresholds from tables, with a `lam` and a `tau` for each group."""
    rng = np.random.default_rng(1)
    lower = slca.ConvLayer(
        unit_atoms(rng, 2, 3, 3, 4, 2).astype(dtype),
        lam=[0.5, 0.8],
        tau=[0.8, 1.3],
        stride=(1, 2),
        padding=(2, 1),
        boundary=boundary,
        threshold="scad:nonnegative",
    )
    upper = slca.ConvLayer(
        unit_atoms(rng, 3, 2, 2, 3, 2).astype(dtype), lam=0.04, padding=1, boundary=boundary, threshold="elastic:0.5"
    )
    link = slca.Link(pool=3, power=1.5, normalize=True, feedback=feedback, soften=0.2)
    return slca.Hierarchy([lower, upper], links=[link]), rng.standard_normal((2, 6, 8, 2)).astype(dtype)


def with_own_weights(model, x):
    """Uneven lateral weights in the highest layer."""
    *lower, top = model.layers
    uneven = 0.8 + 0.1 * np.sin(np.arange(top.weights().size)).reshape(top.weights().shape)
    return slca.Hierarchy([*lower, replace(top, lateral=top.weights() * uneven)], links=model.links), x


def soft_mask(x):
    return np.clip(np.sin(np.arange(x.size)) + 0.6, 0, 1).reshape(x.shape)


def cotangents_for(model, x):
    shapes = [layer.final_u.shape for layer in slca.simulate(model, x, 0, backend="numpy").layers]
    cotangents = [np.cos(np.arange(np.prod(shape))).reshape(shape) for shape in shapes]
    return cotangents if isinstance(model, slca.Hierarchy) else cotangents[0]
