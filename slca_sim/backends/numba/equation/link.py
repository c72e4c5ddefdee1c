"""A layer's input from the code of the layer below. `model.link` is the same in array code."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import Geometry, LayerData, LinkData
from slca_sim.backends.numba.linalg.groups import group_length
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot, round_up
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at, exceeds, load, splat, sqrt, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals, aligned

SUMMED_AT_ONCE = 512  # numbers


class LinkMemory(NamedTuple):
    """One thread's scratch, for any link between some layers."""

    sigma: Reals
    kept: Reals
    projected: Reals

    @classmethod
    def fitting(cls, layers: Sequence[LayerData], dtype: DTypeLike) -> "LinkMemory":
        return cls(**{name: aligned(cls.row_length(layers), dtype) for name in cls._fields})

    @staticmethod
    def row_length(layers: Sequence[LayerData]) -> int:
        """Enough for any stage. A projection may give more numbers than it takes."""
        return max((max(below.padded, above.link.outputs) for below, above in pairwise(layers)), default=0)


@routine
def apply_link(link: LinkData, below: LayerData, out: Reals, a: Reals, memory: LinkMemory) -> None:
    """Fill `out` with the link's outputs."""
    _fill_amplitudes(below, memory.sigma, a)
    link_amplitudes(link, below.geometry, below.geometry.atoms // below.members, out, memory.sigma, memory.kept)


@routine
def link_amplitudes(link: LinkData, below: Geometry, channels: int, out: Reals, sigma: Reals, kept: Reals) -> None:
    """The same from the amplitudes, `channels` at each position. It writes whole vectors. `kept` is scratch."""
    values = kept if link.has_projection else out
    padded = round_up(link.kept, out)
    _pool(link, below, channels, values, sigma)
    if link.power != 1:
        _compress(link, values, padded)
    if link.normalize:
        _normalize(link, values, padded)
    if link.has_projection:
        _project(link, out, values)
        if link.normalize:
            _normalize(link, out, round_up(link.outputs, out))


@routine
def link_transposed(
    link: LinkData, below: LayerData, out: Reals, by_output: Reals, a: Reals, memory: LinkMemory
) -> None:
    """Fill `out` with `(∂y/∂σ)ᵀ by_output`, which must be 0 up to a whole vector, and is overwritten."""
    channels = below.geometry.atoms // below.members
    padded = round_up(link.kept, out)
    pooled = memory.kept
    compressed = out
    if link.normalize or link.power != 1:
        _fill_amplitudes(below, memory.sigma, a)
        _pool(link, below.geometry, channels, pooled, memory.sigma)
    if link.normalize:
        copy(compressed, pooled, padded)
        if link.power != 1:
            _compress(link, compressed, padded)
    if link.has_projection:
        _back_through_projection(link, by_output, compressed, memory)
    if link.normalize:
        _normalize_transposed(link, by_output, compressed, padded)
    if link.power != 1:
        _compress_transposed(link, by_output, pooled, padded)
    _pool_transposed(link, below.geometry, channels, out, by_output)


@section
def _back_through_projection(link: LinkData, gradient: Reals, compressed: Reals, memory: LinkMemory) -> None:
    """In place, from the link's outputs to the kept numbers, and so through the second normalisation too."""
    spare = memory.sigma
    padded = round_up(link.kept, spare)
    padded_outputs = round_up(link.outputs, spare)
    if link.normalize:
        copy(spare, compressed, padded)
        _normalize(link, spare, padded)
        _project(link, memory.projected, spare)
        _normalize_transposed(link, gradient, memory.projected, padded_outputs)
    copy(spare, gradient, padded_outputs)
    clear(gradient, padded)
    for i in range(link.kept):
        gradient[i] = dot(row(link.projection, i), spare, padded_outputs)


@section
def _fill_amplitudes(layer: LayerData, sigma: Reals, a: Reals) -> None:
    for group in range(layer.neurons // layer.members):
        sigma[group] = group_length(at(a, group * layer.members), layer.members)


@routine
def _pool(link: LinkData, grid: Geometry, channels: int, out: Reals, sigma: Reals) -> None:
    """The pool, the blur and the stride. Each position adds to its neighbours, so the many silent ones cost nothing."""
    first = link.first_entries
    clear(out, round_up(link.kept, out))
    for down in range(grid.rows):
        for across in range(grid.cols):
            source = at(sigma, (down * grid.cols + across) * channels)
            if _is_blank(source, channels):
                continue
            for line in range(first[down], first[down + 1]):
                for column in range(first[grid.rows + across], first[grid.rows + across + 1]):
                    target = at(out, link.offsets[line] + link.offsets[column])
                    add_scaled(target, target, link.weights[line] * link.weights[column], source, channels)


@section
def _pool_transposed(link: LinkData, grid: Geometry, channels: int, out: Reals, by_kept: Reals) -> None:
    first = link.first_entries
    clear(out, grid.rows * grid.cols * channels)
    for down in range(grid.rows):
        for across in range(grid.cols):
            target = at(out, (down * grid.cols + across) * channels)
            for line in range(first[down], first[down + 1]):
                for column in range(first[grid.rows + across], first[grid.rows + across + 1]):
                    source = at(by_kept, link.offsets[line] + link.offsets[column])
                    add_scaled(target, target, link.weights[line] * link.weights[column], source, channels)


@inlined
def _is_blank(amplitudes: Reals, count: int) -> bool:
    """Whether these are all zero, and any others in their last vector too."""
    zero = splat(amplitudes, 0.0)
    marks = 0
    for i in range(0, count, vector_length(amplitudes)):
        marks |= exceeds(load(amplitudes, i), zero)
    return marks == 0


@routine
def _project(link: LinkData, out: Reals, values: Reals) -> None:
    """Only the rows of the numbers that are not zero are read."""
    padded_outputs = round_up(link.outputs, out)
    clear(out, padded_outputs)
    for i in range(link.kept):
        if values[i]:
            add_scaled(out, out, values[i], row(link.projection, i), padded_outputs)


@section
def _compress(link: LinkData, values: Reals, padded: int) -> None:
    """Zeros stay zero. The usual power is a root, which is much quicker than `pow`."""
    if link.power == 0.5:
        soften = splat(values, link.soften)
        for i in range(0, padded, vector_length(values)):
            store(values, i, sqrt(load(values, i) + soften) - sqrt(soften))
        return
    floor = link.soften**link.power
    for i in range(padded):
        if values[i]:
            values[i] = (values[i] + link.soften) ** link.power - floor


@section
def _normalize(link: LinkData, values: Reals, padded: int) -> None:
    """Long sums are taken in parts, which are added in float64."""
    square = link.soften**2
    for first in range(0, padded, SUMMED_AT_ONCE):
        square += dot(at(values, first), at(values, first), min(SUMMED_AT_ONCE, padded - first))
    scale = splat(values, 1 / math.sqrt(square))
    for i in range(0, padded, vector_length(values)):
        store(values, i, scale * load(values, i))


@section
def _compress_transposed(link: LinkData, gradient: Reals, values: Reals, padded: int) -> None:
    """In place, at the `values` that `_compress` is given."""
    if link.power == 0.5:
        soften = splat(values, link.soften)
        for i in range(0, padded, vector_length(values)):
            store(gradient, i, splat(values, link.power) * load(gradient, i) / sqrt(load(values, i) + soften))
        return
    at_zero = link.soften ** (link.power - 1)
    for i in range(padded):
        gradient[i] *= link.power * ((values[i] + link.soften) ** (link.power - 1) if values[i] else at_zero)


@section
def _normalize_transposed(link: LinkData, gradient: Reals, values: Reals, padded: int) -> None:
    """In place, at the `values` that `_normalize` is given."""
    square = link.soften**2
    overlap = 0.0
    for first in range(0, padded, SUMMED_AT_ONCE):
        count = min(SUMMED_AT_ONCE, padded - first)
        square += dot(at(values, first), at(values, first), count)
        overlap += dot(at(values, first), at(gradient, first), count)
    along = splat(values, overlap / square)
    scale = splat(values, 1 / math.sqrt(square))
    for i in range(0, padded, vector_length(values)):
        store(gradient, i, scale * (load(gradient, i) - along * load(values, i)))
