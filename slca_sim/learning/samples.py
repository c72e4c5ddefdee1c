"""The samples that training draws: in a seeded order, and read only when they are asked for."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache, partial

import numpy as np

from slca_sim import checks
from slca_sim.data.rows import to_grey
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import Recipe
from slca_sim.model.arrays import Shape, batches
from slca_sim.model.layers import BaseLayer, population_of
from slca_sim.model.population import Population
from slca_sim.model.preprocessing import Preprocessing

SAMPLES_PER_HELD_OUT = 20  # at most one in this many is held out

# How much of the data a fingerprint reads. Stored checkpoints rest on these.
FINGERPRINT_SAMPLES = 4096
FINGERPRINT_NUMBERS = 2**22
FINGERPRINT_DIGITS = 16


class Draw(IntEnum):
    """The uses of randomness. Each draw has its own stream, so that a resumed run has no generator to restore."""

    SPLIT = 0
    PATCHES = 1
    ORDER = 2
    START = 3
    REDRAW = 4
    MOVES = 5


def stream(seed: int, draw: Draw, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(draw.value, *place)))


@dataclass(frozen=True, eq=False)
class Samples:
    """`read` takes positions and returns flat samples. They are shuffled, so the first few stand for all.

    With a `mask`, which gives the weights at the same positions, a value of weight 0 is 0.
    """

    count: int
    shape: Shape
    read: Callable[[np.ndarray], np.ndarray]
    mask: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def first(self, count: int) -> "Samples":
        return replace(self, count=min(self.count, count))

    def whole(self) -> np.ndarray:
        return self.read(np.arange(self.count))

    def blocks(self, numbers_each: int | None = None) -> Iterator[np.ndarray]:
        """All the samples in turn, in blocks that suit work which holds `numbers_each` a sample."""
        for part in batches(self.count, numbers_each or self.size):
            yield self.read(np.arange(part.start, part.stop))

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Samples":
        return replace(self, read=lambda positions: change(self.read(positions)))

    def masked(self, mask: Callable[[np.ndarray], np.ndarray]) -> "Samples":
        return replace(self, read=lambda positions: self.read(positions) * (mask(positions) > 0), mask=mask)

    def preprocessed(self, preprocessing: Preprocessing, boundary: str = "crop") -> "Samples":
        apply = partial(preprocessing.apply, shape=self.shape, boundary=boundary)
        mask = self.mask
        if mask is None:
            return self.mapped(apply)

        def read(positions: np.ndarray) -> np.ndarray:
            return apply(self.read(positions), mask=mask(positions))

        return replace(self, read=read).masked(mask)

    def weights(self) -> "Samples":
        """The mask as samples of its own: all ones if there is none."""
        return Samples(self.count, self.shape, self.mask or (lambda positions: np.ones((len(positions), self.size))))

    def population(self, layer: BaseLayer) -> Population:
        """The layer's neurons, as they take `rows`."""
        return replace(population_of(layer, self.shape, layer.dtype), masked=self.mask is not None)

    def rows(self, positions: np.ndarray) -> np.ndarray:
        """The samples, each followed by its mask if there is one."""
        x = self.read(positions)
        return x if self.mask is None else np.hstack([x, self.mask(positions)])

    def as_rows(self) -> "Samples":
        """The same samples, whose `read` and `blocks` give `rows`."""
        return Samples(self.count, self.shape, self.rows)

    def fingerprint(self) -> str:
        """Tells one data set from another by its size and a random part of it."""
        digest = hashlib.sha256(repr((self.count, self.shape)).encode())
        count = max(1, min(FINGERPRINT_SAMPLES, FINGERPRINT_NUMBERS // self.size))
        for block in self.first(count).as_rows().blocks():
            digest.update(block.tobytes())
        return digest.hexdigest()[:FINGERPRINT_DIGITS]


def batch_positions(count: int, batch_size: int, seed: int, *place: int) -> Callable[[int], np.ndarray]:
    """The samples of each update. An epoch is a new permutation of all of them, and may end with a short batch."""

    @lru_cache(1)
    def order(epoch: int) -> np.ndarray:
        return stream(seed, Draw.ORDER, *place, epoch).permutation(count)

    def positions(update: int) -> np.ndarray:
        epoch, batch = divmod(update, math.ceil(count / batch_size))
        return order(epoch)[batch * batch_size : (batch + 1) * batch_size]

    return positions


def converted(stack: object, recipe: Recipe, places: np.ndarray, item: str) -> np.ndarray:
    """Stacked samples or pictures in the recipe's colours and dtype. `places` are theirs in the user's data."""
    x = checks.real_array("data", stack)
    with np.errstate(over="ignore", invalid="ignore"):
        if recipe.data.grey and x.shape[3:] == (3,):
            x = to_grey(x)
        x = np.asarray(x, recipe.dtype)
    finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not finite.all():
        raise ArgumentError(f"data has a value that is not a finite {recipe.dtype} in {item} {places[~finite][0]}")
    return x
