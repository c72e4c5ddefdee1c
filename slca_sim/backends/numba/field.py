"""`du/dt` of any network, for several samples at once.

Few or sparse samples read only their active rows. Many crowded ones share one dense product, which runs near the
machine's arithmetic limit. The two give the same sums, since an inactive row adds exactly zero.
"""

from typing import Any, NamedTuple

import numpy as np

from slca_sim.backends.numba.canvas import Scratch, add_correlation, add_rows, paint, subtract_code
from slca_sim.backends.numba.jit import routine
from slca_sim.backends.numba.layers import LayerData, unpack_layer
from slca_sim.backends.numba.product import product
from slca_sim.backends.numba.simd import at, choose, lanes, load, splat, store, total
from slca_sim.backends.numba.structs import Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import activate, add_scaled, clear, copy

SPARSE_PENALTY = 4.0  # a multiply-add on a row that serves one sample, against one in a dense product


class Lanes(NamedTuple):
    """The samples that are evaluated together. Lane k of `u`, `a` and `slope` starts at `rows[k]`."""

    rows: Ints
    samples: Ints
    canvases: Reals
    canvas_rows: Ints
    amplitudes: Reals
    linked: Reals

    @classmethod
    def fitting(cls, layers: list[LayerData], count: int, dtype: Any) -> "Lanes":
        canvas = max(layer.canvas for layer in layers) + 16
        below = max([layer.padded for layer in layers[:-1]], default=0)
        canvases = aligned(count * canvas, dtype)
        amplitudes = aligned(below, dtype)
        linked = aligned(below, dtype)
        return cls(integers(count), integers(count), canvases, np.arange(count) * canvas, amplitudes, linked)


unpack_lanes = unpacker(Lanes)


@routine
def count_active(a: Reals, padded: int) -> float:
    zero = splat(a, 0.0)
    one = splat(a, 1.0)
    count = splat(a, 0.0)
    for i in range(0, padded, lanes(a)):
        count = count + choose(load(a, i) * load(a, i), zero, one, zero)
    return total(count)


@routine
def _link(layer: LayerData, below: LayerData, batch: Lanes, a: Reals) -> None:
    """Fill `batch.linked` from the code of the layer below."""
    kernels = below.atoms // below.members
    groups = below.neurons // below.members
    sigma = batch.amplitudes
    out = batch.linked
    reach = layer.pool // 2
    for group in range(groups):
        square = 0.0
        for i in range(group * below.members, (group + 1) * below.members):
            square += a[i] * a[i]
        sigma[group] = square**0.5 if square else 0.0
    clear(out, groups)
    for row in range(below.rows):
        for col in range(below.cols):
            target = at(out, (row * below.cols + col) * kernels)
            left = max(0, col - reach)
            for near_row in range(max(0, row - reach), min(below.rows, row + reach + 1)):
                for near_col in range(left, min(below.cols, col + reach + 1)):
                    source = at(sigma, (near_row * below.cols + near_col) * kernels)
                    add_scaled(target, target, 1.0 / layer.pool**2, source, kernels)
    squares = layer.soften**2
    floor = layer.soften**layer.power
    for group in range(groups):
        if out[group] and layer.power != 1:
            raised = out[group] + layer.soften
            out[group] = (np.sqrt(raised) if layer.power == 0.5 else raised**layer.power) - floor
        squares += out[group] * out[group]
    if layer.normalize:
        scale = 1 / np.sqrt(squares)
        for group in range(groups):
            out[group] *= scale


@routine
def evaluate(
    words: np.ndarray,
    batch: Lanes,
    count: int,
    scratch: Scratch,
    x: Reals,
    drive: Reals,
    drive_rows: Ints,
    u: Reals,
    a: Reals,
    slope: Reals,
) -> None:
    """Fill `a` and `slope` from `u`, for `count` lanes."""
    for index in range(words.shape[0]):
        layer = unpack_layer(words, index, u)
        below = unpack_layer(words, max(0, index - 1), u)
        driven = index == 0 and layer.has_weights
        active = 0.0
        for lane in range(count):
            own = batch.rows[lane] + layer.start
            sample = batch.samples[lane]
            activate(at(a, own), at(u, own), layer.limits, layer.padded, layer.members, layer.threshold)
            if count > 2:
                active += count_active(at(a, own), layer.padded)
            if driven:
                copy(at(slope, own), at(drive, drive_rows[sample]), layer.padded)
                continue
            canvas = at(batch.canvases, batch.canvas_rows[lane])
            if index:
                _link(layer, below, batch, at(a, batch.rows[lane] + below.start))
            if layer.corner:
                clear(canvas, layer.canvas)
            paint(layer, canvas, batch.linked if index else at(x, sample * layer.height * layer.line))
            if layer.has_weights:
                clear(at(slope, own), layer.padded)
                add_correlation(layer, at(slope, own), canvas)
            else:
                copy(at(slope, own), at(a, own), layer.padded)
        together = SPARSE_PENALTY * active > max(count, 8) * layer.neurons
        _interact(layer, batch, count, scratch, at(a, layer.start), at(slope, layer.start), together)
        for lane in range(count):
            state = at(u, batch.rows[lane] + layer.start)
            out = at(slope, batch.rows[lane] + layer.start)
            for i in range(0, layer.padded, lanes(u)):
                store(out, i, (load(out, i) + load(layer.current, i) - load(state, i)) * load(layer.rates, i))


@routine
def _interact(
    layer: LayerData, batch: Lanes, count: int, scratch: Scratch, a: Reals, out: Reals, together: bool
) -> None:
    """Add `−W a`, or where the layer has no `W`, `Φ(canvas − Φᵀa)`."""
    rows = batch.rows
    canvases = batch.canvases
    canvas_rows = batch.canvas_rows
    if not layer.dense and not layer.has_weights:
        for lane in range(count):
            subtract_code(layer, scratch, at(canvases, canvas_rows[lane]), at(a, rows[lane]))
            add_correlation(layer, at(out, rows[lane]), at(canvases, canvas_rows[lane]))
        return
    if layer.has_weights:
        target = out
        target_rows = rows
        matrix = (layer.minus_weights, layer.weight_rows)
        width = layer.padded
    else:
        target = canvases
        target_rows = canvas_rows
        matrix = (layer.minus_atoms, layer.atom_rows)
        width = layer.taps
    if together:
        product((target, target_rows), (a, rows, layer.count), matrix, count, layer.neurons, width)
    for lane in range(0 if together else count):
        add_rows(layer, scratch, at(target, target_rows[lane]), at(a, rows[lane]), matrix, width)
    if not layer.has_weights:
        transposed = layer.transposed, layer.transposed_rows
        product((out, rows), (canvases, canvas_rows, layer.count), transposed, count, layer.taps, layer.padded)
