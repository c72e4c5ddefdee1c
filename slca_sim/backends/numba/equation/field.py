"""`du/dt` of any network, for several samples at once.

Each sample reads only its active rows. Where nearly all are active, the samples share one dense product, which runs
near the machine's arithmetic limit. The two give the same sums, since an inactive row adds exactly zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.convolution import (
    Scratch,
    add_active_rows,
    add_correlation,
    paint,
    paint_from_below,
    subtract_code,
)
from slca_sim.backends.numba.equation.feedback import FeedbackMemory, add_feedback
from slca_sim.backends.numba.equation.inhibition import Inhibition, inhibit
from slca_sim.backends.numba.equation.inputs import Inputs
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.equation.link import LinkMemory, apply_link
from slca_sim.backends.numba.equation.relaxation import relax
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.product import product, sparse_product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, count_nonzero, weigh
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at, load, store, vector_length
from slca_sim.backends.numba.runtime.structs import STAGGER, Doubles, Ints, Reals, Words, aligned, integers

SPARSE_PENALTY = 1.5  # a multiply-add in the sparse product, against one in the dense
LEAST_SHARING_LANES = 3  # fewer share too few rows, so their activity is not even counted
LEAST_CHARGED_LANES = 8  # a dense product for fewer takes as long as for these


class Lanes(NamedTuple):
    """The samples that are evaluated together, one in each lane."""

    rows: Ints  # where each lane starts in `u`, `a` and the slope
    samples: Ints
    times: Doubles  # of the evaluation, which only a ramp needs

    @classmethod
    def fitting(cls, count: int) -> "Lanes":
        return cls(rows=integers(count), samples=integers(count), times=np.zeros(count))


class FieldMemory(NamedTuple):
    """One thread's memory for `evaluate`."""

    canvases: Matrix  # one a lane
    overlay: Reals  # a canvas for the lowest layer's mask or ramp
    linked: Reals  # a layer's input, from the one below
    link: LinkMemory
    feedback: FeedbackMemory
    inhibition: Inhibition  # of the lowest layer
    scratch: Scratch

    @classmethod
    def fitting(cls, layers: Sequence[LayerData], lanes: int, dtype: DTypeLike) -> "FieldMemory":
        canvas_size = max(layer.geometry.canvas_size for layer in layers)
        return cls(
            canvases=Matrix.zeros(lanes, canvas_size + STAGGER, dtype),
            overlay=aligned(canvas_size, dtype),
            linked=aligned(LinkMemory.row_length(layers), dtype),
            link=LinkMemory.fitting(layers, dtype),
            feedback=FeedbackMemory.fitting(layers, dtype),
            inhibition=Inhibition.of_silence(layers[0], dtype),
            scratch=Scratch.fitting(layers, dtype),
        )


class Field(NamedTuple):
    """All that `evaluate` needs beside the state. A kernel puts it together."""

    layers: Words
    inputs: Inputs
    lanes: Lanes
    memory: FieldMemory


@routine
def evaluate(field: Field, count: int, u: Reals, a: Reals, slope: Reals) -> None:
    """Fill `a` and `slope` from `u`, for the first `count` lanes. `slope` holds each layer's target on the way."""
    rows = field.lanes.rows
    for index in range(len(field.layers)):
        layer = unpack_layer(field.layers, index, u)
        states = Matrix(at(u, layer.start), rows)
        codes = Matrix(at(a, layer.start), rows)
        targets = Matrix(at(slope, layer.start), rows)
        has_drive = index == 0 and layer.has_weights
        active = 0.0
        for lane in range(count):
            activate(layer.threshold, row(codes, lane), row(states, lane), layer.group_lam, layer.padded)
            if count >= LEAST_SHARING_LANES:
                active += count_nonzero(row(codes, lane), layer.padded)
            if has_drive:
                clear(row(targets, lane), layer.padded)
            else:
                canvas = _paint_input(field, layer, index, lane, at(a, rows[lane]))
                _begin_target(layer, row(targets, lane), row(codes, lane), canvas)
        together = SPARSE_PENALTY * active > max(count, LEAST_CHARGED_LANES) * layer.neurons
        if has_drive and count == 1:
            inhibit(layer, field.memory.inhibition, field.memory.scratch, row(targets, 0), row(codes, 0))
        else:
            _interact(field, layer, count, codes, targets, together)
        for lane in range(count):
            state = row(states, lane)
            out = row(targets, lane)
            if has_drive:
                _add_drive(field, lane, out, layer.padded)
            if field.inputs.has_current:
                current = at(row(field.inputs.current, field.lanes.samples[lane]), layer.start)
                add_scaled(out, out, 1.0, current, layer.padded)
            for i in range(0, layer.padded, vector_length(u)):
                store(out, i, relax(load(out, i) + load(layer.current, i), load(state, i), load(layer.rates, i)))
        if layer.link.feedback:
            _feed_back(field, index, count, u, a, slope)


@routine
def _feed_back(field: Field, index: int, count: int, u: Reals, a: Reals, slope: Reals) -> None:
    """From layer `index` to the one below. Its canvases hold its residuals, or if it has a `W`, its inputs."""
    memory = field.memory
    layer = unpack_layer(field.layers, index, u)
    below = unpack_layer(field.layers, index - 1, u)
    for lane in range(count):
        canvas = row(memory.canvases, lane)
        own = field.lanes.rows[lane]
        if layer.has_weights:
            subtract_code(layer, memory.scratch, canvas, at(a, own + layer.start))
        lower = own + below.start
        add_feedback(layer, below, memory.feedback, canvas, at(slope, lower), at(u, lower), at(a, lower))


@section
def _add_drive(field: Field, lane: int, out: Reals, padded: int) -> None:
    ramp = field.inputs.ramp
    sample = field.lanes.samples[lane]
    add_scaled(out, out, 1.0, row(field.inputs.drive, sample), padded)
    if ramp.present:
        add_scaled(out, out, field.lanes.times[lane] - ramp.origin, row(ramp.drive, sample), padded)


@section
def _paint_input(field: Field, layer: LayerData, index: int, lane: int, a: Reals) -> Reals:
    """The lane's canvas, with the input of layer `index` on it. `a` is the lane's code in the whole network."""
    memory = field.memory
    canvas = row(memory.canvases, lane)
    if layer.geometry.has_border or layer.geometry.given_start:
        clear(canvas, layer.geometry.canvas_size)
    if index == 0:
        paint(layer.geometry, canvas, field.inputs.x, field.lanes.samples[lane])
        ramp = field.inputs.ramp
        if ramp.present:
            paint(layer.geometry, memory.overlay, ramp.x, field.lanes.samples[lane])
            add_scaled(
                canvas, canvas, field.lanes.times[lane] - ramp.origin, memory.overlay, layer.geometry.canvas_size
            )
    else:
        below = unpack_layer(field.layers, index - 1, a)
        apply_link(layer.link, below, memory.linked, at(a, below.start), memory.link)
        paint_from_below(layer.geometry, canvas, memory.linked)
    return canvas


@section
def _begin_target(layer: LayerData, target: Reals, a: Reals, canvas: Reals) -> None:
    """The part of the target that `_interact` does not add: `Φ·canvas`, or where the layer has no `W`, `a`."""
    if layer.has_weights:
        clear(target, layer.padded)
        add_correlation(layer, target, canvas)
    else:
        copy(target, a, layer.padded)


@section
def _interact(field: Field, layer: LayerData, count: int, codes: Matrix, targets: Matrix, together: bool) -> None:
    """Add `−W a` to the targets, or where the layer has no `W`, `Φ(canvas − Φᵀa)` through any mask."""
    memory = field.memory
    canvases = memory.canvases
    taps = layer.geometry.taps
    if layer.has_weights:
        _add_codes_times(layer, memory.scratch, count, targets, codes, layer.minus_weights, layer.padded, together)
    elif layer.geometry.dense:
        _add_codes_times(layer, memory.scratch, count, canvases, codes, layer.minus_atoms, taps, together)
        for lane in range(count):
            _apply_mask(field, layer, lane)
        product(targets, canvases, layer.every_column, layer.transposed_atoms, count, taps, layer.padded)
    else:
        for lane in range(count):
            subtract_code(layer, memory.scratch, row(canvases, lane), row(codes, lane))
            _apply_mask(field, layer, lane)
            add_correlation(layer, row(targets, lane), row(canvases, lane))


@section
def _apply_mask(field: Field, layer: LayerData, lane: int) -> None:
    """To the residual on the lane's canvas."""
    if layer.masked:
        canvas = row(field.memory.canvases, lane)
        paint(layer.geometry, field.memory.overlay, field.inputs.mask, field.lanes.samples[lane])
        weigh(canvas, canvas, field.memory.overlay, layer.geometry.canvas_size)


@section
def _add_codes_times(
    layer: LayerData,
    scratch: Scratch,
    count: int,
    out: Matrix,
    codes: Matrix,
    matrix: Matrix,
    width: int,
    together: bool,
) -> None:
    """`out += codes @ matrix`, as one dense product, one sparse product, or lane by lane."""
    if together:
        product(out, codes, layer.every_column, matrix, count, layer.neurons, width)
    elif count >= LEAST_SHARING_LANES:
        sparse_product(out, codes, layer.every_column, matrix, count, layer.neurons, width)
    else:
        for lane in range(count):
            add_active_rows(scratch, row(out, lane), row(codes, lane), matrix, layer.neurons, width)
