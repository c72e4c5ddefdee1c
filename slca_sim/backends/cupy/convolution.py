"""A basis on the card. `Φr` is one launch and one product by cuBLAS, and a sparse code's residual is one launch."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from slca_sim.backends.cupy import structs
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.layout import divided_up
from slca_sim.backends.cupy.spread import Spread, most_spare_bytes, most_threads
from slca_sim.model.arrays import Array, namespace
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

RESIDUAL_SUMS = 2  # as in convolution.cu
WORD_BYTES = 4


class Seen(NamedTuple):
    """A layer's input, as cuda/seen.cuh reads it. By default there is none."""

    values: DeviceArray = None  # (rows, length), and as much again if it is masked
    masked: bool = False
    squares: DeviceArray | None = None  # the parts of a link's squared length, if it normalises
    soften: float = 0.0
    projected: bool = False
    gain: float = 1.0

    def mask_alone(self) -> "Seen":
        return self._replace(gain=0.0) if self.masked else Seen()

    def arguments(self) -> tuple[object, ...]:
        rows, width = (1, 0) if self.values is None else self.values.shape
        length = width // 2 if self.masked else width
        squares = 0 if self.squares is None else self.squares.shape[-1]
        struct = _input_struct(self.gain, self.soften, rows, length, self.masked, squares, self.projected)
        return struct, self.values, self.squares


@lru_cache(maxsize=256)
def _input_struct(*fields: float) -> np.ndarray:
    return np.array([fields], structs.INPUT)


class Tiling(NamedTuple):
    """How `draw_active` cuts an image."""

    tile: np.ndarray
    blocks: int  # for each sample
    shared_bytes: int

    @classmethod
    def of(cls, card: Card, operator: Operator) -> Self:
        """Tiles with about one number a thread, as square as the image allows, so that few windows reach two."""
        height, width, channels = operator.image
        pixels = max(1, most_threads(card) // channels)
        tiles_down = divided_up(height, math.isqrt(pixels))
        tile_height = divided_up(height, tiles_down)
        tiles_across = divided_up(width, pixels // tile_height)
        tile_width = divided_up(width, tiles_across)
        rows = (tile_height + operator.window[0] - 2) // operator.stride[0] + 1
        cols = (tile_width + operator.window[1] - 2) // operator.stride[1] + 1
        position_and_marks = 1 + divided_up(len(operator.atoms), card.warp)
        return cls(
            tile=structs.packed(structs.TILE, height=tile_height, width=tile_width, rows=rows, cols=cols),
            blocks=tiles_down * tiles_across,
            shared_bytes=rows * cols * position_and_marks * WORD_BYTES,
        )


class Basis:
    """An operator's geometry, with these atoms on the card. All arrays are contiguous and of the atoms' dtype.

    `sparse` says that most of a code will be 0. A convolution then draws only the rest, if its tiles fit.
    """

    def __init__(self, card: Card, operator: Operator, atoms: DeviceArray, *, sparse: bool) -> None:
        self.card = card
        self.operator = operator
        self.atoms = atoms
        self._geometry = structs.geometry(operator)
        tiling = Tiling.of(card, operator) if sparse and not operator.dense else None
        self._tiling = tiling if tiling and tiling.shared_bytes <= most_spare_bytes(card, atoms.dtype) else None

    def patches(self, images: DeviceArray) -> DeviceArray:
        """As `Operator.patches`."""
        if self.operator.dense:
            return images
        positions = self.operator.rows * self.operator.cols
        length = self.atoms.shape[1]
        patches = self.card.cupy.empty((len(images) * positions, length), images.dtype)
        spread = Spread.over(self.card, len(images), positions * length)
        spread.launch("unfold", images.dtype, self._geometry, images, patches)
        return patches

    def correlate(self, patches: DeviceArray, out: DeviceArray | None = None) -> DeviceArray:
        """`Φr`, as (samples, neurons), from the patches of `r`."""
        product = patches.dot(self.atoms.T, None if out is None else self.by_position(out))
        return product.reshape(-1, self.operator.neurons)

    def analyse(self, images: DeviceArray, out: DeviceArray | None = None) -> DeviceArray:
        return self.correlate(self.patches(images), out)

    def by_position(self, codes: DeviceArray) -> DeviceArray:
        """A view, as (samples · positions, atoms)."""
        return codes.reshape(-1, len(self.atoms))

    def residual(self, a: DeviceArray, seen: Seen, out: DeviceArray | None = None) -> DeviceArray:
        """`m·(x − Φᵀa)`, with any margin."""
        out = self._new_images(len(a)) if out is None else out
        self._subtract(a, seen, out, scored=False)
        return out

    def scored_residual(self, a: DeviceArray, seen: Seen) -> tuple[DeviceArray, DeviceArray]:
        """The same, and the parts of each sample's `Σ m r²` and `Σ m r x`."""
        out = self._new_images(len(a))
        return out, self._subtract(a, seen, out, scored=True)

    def image(self, seen: Seen, samples: int) -> DeviceArray:
        """`m·x`, with any margin."""
        out = self._new_images(samples)
        spread = Spread.over(self.card, samples, self.operator.inputs)
        spread.launch("fold", out.dtype, self._geometry, *seen.arguments(), out, None, None)
        return out

    def _new_images(self, samples: int) -> DeviceArray:
        return self.card.cupy.empty((samples, self.operator.inputs), self.atoms.dtype)

    def _subtract(self, a: DeviceArray, seen: Seen, out: DeviceArray, *, scored: bool) -> DeviceArray | None:
        tiling = self._tiling
        if tiling:
            spread = Spread(self.card, len(a), tiling.blocks, most_threads(self.card))
        else:
            spread = Spread.over(self.card, len(a), self.operator.inputs)
        parts = spread.parts(out.dtype, RESIDUAL_SUMS) if scored else None
        common = (self._geometry, *seen.arguments(), out, parts)
        if tiling:
            spread.launch(
                "draw_active", out.dtype, *common, tiling.tile, a, self.atoms, spare_bytes=tiling.shared_bytes
            )
        else:
            spread.launch("fold", out.dtype, *common, self.by_position(a) @ self.atoms)
        return parts


class Convolution(Operator):
    """An operator for the model's own array code, whose loops over the window are single launches on the card."""

    card: Card

    def patches(self, x: Array) -> Array:
        if namespace(x) is np:
            return super().patches(x)
        return self._basis().patches(self.card.cupy.ascontiguousarray(x))

    def synthesise(self, a: Array) -> Array:
        if namespace(a) is np:
            return super().synthesise(a)
        return -self._basis().residual(a, Seen())

    def _basis(self) -> Basis:
        return Basis(self.card, self, self.atoms, sparse=False)


def with_kernels(card: Card, population: Population) -> Population:
    """The same population, still on the host, with an operator that will use the kernels once it is on the card."""
    if population.operator.dense:
        return population
    operator = Convolution.like(population.operator, population.operator.atoms)
    operator.card = card
    return replace(population, operator=operator)
