"""A layer's input from the code of the layer below. `model.link` is the same in array code."""

import math

from slca_sim.backends.numba.equation.layer import Geometry, LayerData, LinkData
from slca_sim.backends.numba.linalg.groups import group_length
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot, round_up
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at, exceeds, load, splat, sqrt, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals

SUMMED_AT_ONCE = 512  # numbers


@routine
def apply_link(link: LinkData, below: LayerData, out: Reals, a: Reals, sigma: Reals) -> None:
    """Fill `out` with one number for each group below. `sigma` is scratch of that size."""
    _fill_amplitudes(below, sigma, a)
    link_amplitudes(link, below.geometry, below.geometry.atoms // below.members, out, sigma)


@routine
def link_amplitudes(link: LinkData, below: Geometry, channels: int, out: Reals, sigma: Reals) -> None:
    """The same from the amplitudes, of which each position has `channels`. It writes whole vectors."""
    groups = round_up(below.rows * below.cols * channels, out)
    clear(out, groups)
    _add_pooled(link.pool, below, channels, out, sigma)
    if link.power != 1:
        _compress(link, out, groups)
    if link.normalize:
        _normalize(link, out, groups)


@routine
def link_transposed(link: LinkData, below: LayerData, out: Reals, by_output: Reals, a: Reals, pooled: Reals) -> None:
    """Fill `out` with `(∂y/∂σ)ᵀ by_output`, which must be 0 up to a whole vector. It and `pooled` are overwritten."""
    channels = below.geometry.atoms // below.members
    padded = round_up(below.neurons // below.members, out)
    if link.normalize or link.power != 1:
        _fill_amplitudes(below, out, a)
        clear(pooled, padded)
        _add_pooled(link.pool, below.geometry, channels, pooled, out)
    if link.normalize:
        copy(out, pooled, padded)
        if link.power != 1:
            _compress(link, out, padded)
        _normalize_transposed(link, by_output, out, padded)
    if link.power != 1:
        _compress_transposed(link, by_output, pooled, padded)
    clear(out, padded)
    _add_pooled(link.pool, below.geometry, channels, out, by_output)


@section
def _fill_amplitudes(layer: LayerData, sigma: Reals, a: Reals) -> None:
    for group in range(layer.neurons // layer.members):
        sigma[group] = group_length(at(a, group * layer.members), layer.members)


@section
def _add_pooled(pool: int, geometry: Geometry, channels: int, out: Reals, sigma: Reals) -> None:
    """Each channel's mean over `pool` positions along each axis of the grid, which wraps round if it is periodic.

    Each position adds to its neighbours, so that the many silent ones cost nothing.
    """
    reach_across = pool // 2
    reach_down = reach_across if geometry.dims == 2 else 0
    weight = 1.0 / (pool * (2 * reach_down + 1))
    for down in range(geometry.rows):
        for across in range(geometry.cols):
            source = at(sigma, (down * geometry.cols + across) * channels)
            if _is_blank(source, channels):
                continue
            top, bottom = _neighbours(down, reach_down, geometry.rows, geometry.periodic)
            left, right = _neighbours(across, reach_across, geometry.cols, geometry.periodic)
            for near_down in range(top, bottom):
                line = _wrapped(near_down, geometry.rows) * geometry.cols
                for near_across in range(left, right):
                    target = at(out, (line + _wrapped(near_across, geometry.cols)) * channels)
                    add_scaled(target, target, weight, source, channels)


@inlined
def _is_blank(values: Reals, count: int) -> bool:
    """Whether these are all zero, and any others in their last vector too. Those of a residual may be negative."""
    zero = splat(values, 0.0)
    marks = 0
    for i in range(0, count, vector_length(values)):
        marks |= exceeds(load(values, i), zero) | exceeds(zero, load(values, i))
    return marks == 0


@inlined
def _neighbours(index: int, reach: int, size: int, periodic: bool) -> tuple[int, int]:
    """The first, and the one after the last."""
    if periodic:
        return index - reach, index + reach + 1
    return max(0, index - reach), min(size, index + reach + 1)


@inlined
def _wrapped(index: int, size: int) -> int:
    return index if 0 <= index < size else index % size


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
