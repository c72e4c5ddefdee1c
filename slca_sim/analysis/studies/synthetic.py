"""What a study can draw in place of reading it: a basis, a sparse code to recover, and values to leave out.

Each sample has a stream of its own, so it is the same whichever others are chosen.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.learning import atoms
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape, length
from slca_sim.model.layers import Layer
from slca_sim.model.neurons import is_real
from slca_sim.storage.settings import Table

USUAL_AMPLITUDES = (1.0, 2.0)
NUMBER_BYTES = np.dtype(np.float64).itemsize


class _Draw(IntEnum):
    """So that equal seeds give unrelated draws."""

    BASIS = 0
    CODE = 1
    MISSING = 2


class Planted(NamedTuple):
    x: np.ndarray
    a: np.ndarray  # the true code


def random_basis(settings: Table) -> np.ndarray:
    """Orthonormal groups that point anywhere with equal chance."""
    groups = _count(settings, "random_basis.groups")
    inputs = _count(settings, "random_basis.inputs")
    members = _count(settings, "random_basis.members", at_most=inputs)
    require_memory(2 * groups * members * inputs * NUMBER_BYTES, "random_basis", "Use fewer or smaller atoms.")
    rng = _stream(settings, "random_basis.seed", _Draw.BASIS)
    return atoms.constrained(rng.standard_normal((groups, members, inputs)), "orthonormal")


def planted(layer: Layer, settings: Table, samples: np.ndarray) -> Planted:
    """`x = Φᵀa` plus noise, where a few groups of `a` have a random amplitude and direction."""
    active = _count(settings, "planted.active", at_most=layer.groups)
    noise = checks.number("planted.noise", settings.get("planted.noise", 0.0), at_least=0)
    least, most = _amplitudes(settings.get("planted.amplitudes", USUAL_AMPLITUDES))
    real = is_real(layer.sizes, layer.members)
    a = np.zeros((len(samples), layer.groups, layer.members))
    x = np.empty((len(samples), *layer.input_shape))
    for row, sample in enumerate(samples.tolist()):
        rng = _stream(settings, "planted.seed", _Draw.CODE, sample)
        x[row] = noise * rng.standard_normal(layer.input_shape)
        chosen = rng.choice(layer.groups, active, replace=False)
        directions = rng.standard_normal((active, layer.members)) * real[chosen]
        a[row, chosen] = directions * (rng.uniform(least, most, active) / length(directions))[:, None]
    return Planted(x + layer.decode(a), a)


def known_values(settings: Table, samples: np.ndarray, shape: Shape) -> np.ndarray:
    """A mask for samples of this shape, in which each value is missing with the chance `missing.share`."""
    share = checks.number("missing.share", _required(settings, "missing.share"), at_least=0)
    if share >= 1:
        raise ArgumentError(f"missing.share must be less than 1, not {share:g}")
    streams = (_stream(settings, "missing.seed", _Draw.MISSING, sample) for sample in samples.tolist())
    return np.array([rng.random(shape) >= share for rng in streams])


def _amplitudes(value: object) -> list[float]:
    bounds = checks.frozen_array("planted.amplitudes", value)
    if bounds.shape != (2,) or not 0 < bounds[0] <= bounds[1]:
        raise ArgumentError(f"planted.amplitudes must be the least and the most, both above 0, not {value!r}")
    return bounds.tolist()


def _required(settings: Table, name: str) -> object:
    if name not in settings:
        raise ArgumentError(f"{name} is missing; give it in [settings] or in every [grid]")
    return settings[name]


def _count(settings: Table, name: str, **bounds: int) -> int:
    return checks.integer(name, _required(settings, name), **bounds)


def _stream(settings: Table, seed_name: str, draw: _Draw, *place: int) -> np.random.Generator:
    seed = checks.integer(seed_name, settings.get(seed_name, 0), at_least=0, at_most=2**63 - 1)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(draw.value, *place)))
