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


class Returned(NamedTuple):
    """A gradient on its way back through a link."""

    by_output: DeviceArray  # without any margin
    by_raised: DeviceArray  # but for `shrinks`
    shrinks: DeviceArray | None  # see `link_unnormalise`
    by_sigma: DeviceArray  # (samples, groups); this one alone has the factor


class LinkOnCard:
    def __init__(self, link: Link, below: LayerOnCard, above: LayerOnCard) -> None:
        self.link = link
        self.below = below
        self.above = above
        self.card = card = below.card
        self.dtype = dtype = below.dtype
        self._matrices = _axis_matrices(link, below.operator.grid)
        self._forward = self._pooling(*self._matrices)
        self.power = tuple(map(dtype.type, (link.power, link.soften, link.soften**link.power)))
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
        arguments = (*self._forward.arguments, *self.power, sigma, raised, steepness, squares)
        spread.launch("link_forward", self.dtype, *arguments)
        projects = self._projection is not None
        seen = Seen(self.projected(raised), squares=squares, soften=link.soften, projected=projects)
        return Linked(seen, raised, steepness)

    def transposed(
        self, linked: Linked, images: DeviceArray, factor: float, bends: DeviceArray | None = None
    ) -> Returned:
        """`factor` times `link_transposed`, for the upper layer's `images`. `bends` joins in before the pooling."""
        operator = self.above.operator
        by_output = self.card.cupy.ascontiguousarray(operator.trim(images)) if any(operator.margin) else images
        by_values, shrinks = self._unnormalised(linked.seen, by_output) if self.link.normalize else (by_output, None)
        by_raised = self.projected_back(by_values)
        by_sigma = self._through(self._backward, factor, by_raised, linked.raised, shrinks, linked.steepness, bends)
        return Returned(by_output, by_raised, shrinks, by_sigma)

    def pooled(self, values: DeviceArray) -> DeviceArray:
        return self._through(self._forward, 1.0, values, None, None, None, None)

    def projected(self, values: DeviceArray) -> DeviceArray:
        return values if self._projection is None else values @ self._projection.T

    def projected_back(self, values: DeviceArray) -> DeviceArray:
        return values if self._projection is None else values @ self._projection

    def _through(self, pooling: Pooling, factor: float, values: DeviceArray, *terms: DeviceArray | None) -> DeviceArray:
        shape = (len(values), pooling.length)
        result = self.card.cupy.empty(shape, self.dtype)
        arguments = (*pooling.arguments, self.dtype.type(factor), values, *terms, result)
        Spread.over(self.card, *shape).launch("link_backward", self.dtype, *arguments)
        return result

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
