"""A link on the card: one launch, and a product if it projects. The layer above normalises as it reads."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from slca_sim.backends.cupy import structs
from slca_sim.backends.cupy.card import DeviceArray
from slca_sim.backends.cupy.convolution import Seen
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.backends.cupy.spread import Spread
from slca_sim.model.link import Link, pooling_matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Pooling(NamedTuple):
    """The pool, the blur and the stride as one map, as cuda/link.cu reads it."""

    arguments: tuple[object, ...]
    length: int  # of a sample's result


class Linked(NamedTuple):
    """What a link made of some amplitudes, and what its transpose needs of that."""

    seen: Seen
    raised: DeviceArray  # before it was normalised or projected
    steepness: DeviceArray | None  # of the power


class LinkOnCard:
    def __init__(self, link: Link, below: LayerOnCard, above: LayerOnCard) -> None:
        self.link = link
        self.below = below
        self.above = above
        self.card = card = below.card
        self.dtype = dtype = below.dtype
        self._matrices = _axis_matrices(link, below.operator.grid)
        self._forward = self._pooling(*self._matrices)
        self._power = tuple(map(dtype.type, (link.power, link.soften, link.soften**link.power)))
        self._projection = None
        if (matrix := link.projection) is not None:
            self._projection = card.kept(("projection", dtype), matrix, lambda: card.upload(matrix.astype(dtype)))

    def apply(self, sigma: DeviceArray, *, for_transpose: bool) -> Linked:
        cupy = self.card.cupy
        link = self.link
        shape = (len(sigma), self._forward.length)
        spread = Spread.over(self.card, *shape)
        raised = cupy.empty(shape, self.dtype)
        steepness = cupy.empty(shape, self.dtype) if for_transpose and link.power != 1 else None
        squares = spread.parts(self.dtype) if link.normalize else None
        arguments = (*self._forward.arguments, *self._power, sigma, raised, steepness, squares)
        spread.launch("link_forward", self.dtype, *arguments)
        projected = self._projection is not None
        values = raised @ self._projection.T if projected else raised
        return Linked(Seen(values, squares=squares, soften=link.soften, projected=projected), raised, steepness)

    def transposed(self, linked: Linked, images: DeviceArray, factor: float) -> DeviceArray:
        """`factor` times `link_transposed`, as (samples, groups). `images` are the upper layer's, with any margin."""
        cupy = self.card.cupy
        operator = self.above.operator
        by_values = cupy.ascontiguousarray(operator.trim(images)) if any(operator.margin) else images
        shrinks = None
        if self.link.normalize:
            by_values, shrinks = self._unnormalised(linked.seen, by_values)
        by_raised = by_values if self._projection is None else by_values @ self._projection
        shape = (len(images), self._backward.length)
        by_sigma = cupy.empty(shape, self.dtype)
        arguments = (self.dtype.type(factor), by_raised, linked.raised, shrinks, linked.steepness, by_sigma)
        Spread.over(self.card, *shape).launch("link_backward", self.dtype, *self._backward.arguments, *arguments)
        return by_sigma

    def feed_back(self, linked: Linked, residual: DeviceArray, u: DeviceArray, inflow: DeviceArray) -> None:
        """Add `Feedback.term` to the lower layer's `inflow`. `u` is the whole network's."""
        below = self.below
        shifts = self.transposed(linked, residual, self.link.feedback)
        silent_up_to = self.dtype.type(below.population.threshold.silent_up_to)
        arguments = (below.groups, below.thresholding.group_lam, silent_up_to, u, shifts, inflow)
        below.by_group(len(u)).launch("feed_back", self.dtype, *arguments)

    def _unnormalised(self, seen: Seen, by_output: DeviceArray) -> tuple[DeviceArray, DeviceArray | None]:
        samples, length = by_output.shape
        spread = Spread.over(self.card, samples, length)
        overlaps = spread.parts(self.dtype)
        spread.launch("link_overlap", self.dtype, np.int32(length), seen.values, by_output, overlaps)
        by_values = self.card.cupy.empty(by_output.shape, self.dtype)
        shrinks = self.card.cupy.empty(samples, self.dtype) if seen.projected else None
        spread.launch("link_unnormalise", self.dtype, *seen.arguments(), overlaps, by_output, by_values, shrinks)
        return by_values, shrinks

    @cached_property
    def _backward(self) -> Pooling:
        return self._pooling(*(matrix.T.tocsr() for matrix in self._matrices))

    def _pooling(self, down: "csr_array", across: "csr_array") -> Pooling:
        down_sources, down_weights = _taps(down)
        across_sources, across_weights = _taps(across)
        channels = self.below.operator.kernels
        struct = structs.packed(
            structs.POOLING,
            rows=down.shape[0],
            cols=across.shape[0],
            channels=channels,
            source_rows=down.shape[1],
            source_cols=across.shape[1],
            row_taps=down_sources.shape[1],
            col_taps=across_sources.shape[1],
        )
        sources = np.concatenate([down_sources.ravel(), across_sources.ravel()])
        weights = np.concatenate([down_weights.ravel(), across_weights.ravel()]).astype(self.dtype)
        arguments = (struct, self.card.upload(sources), self.card.upload(weights))
        return Pooling(arguments, down.shape[0] * across.shape[0] * channels)


def _axis_matrices(link: Link, grid: tuple[int, ...]) -> list["csr_array"]:
    """Down and across. An axis that the grid lacks has one position, which passes as it is."""
    return [pooling_matrix(Link(), 1)] * (2 - len(grid)) + [pooling_matrix(link, size) for size in grid]


def _taps(matrix: "csr_array") -> tuple[np.ndarray, np.ndarray]:
    """Each row's columns and values, filled up to one length with values of 0."""
    counts = np.diff(matrix.indptr)
    present = np.arange(counts.max()) < counts[:, None]
    sources = np.zeros(present.shape, np.int32)
    weights = np.zeros(present.shape)
    sources[present] = matrix.indices
    weights[present] = matrix.data
    return sources, weights
