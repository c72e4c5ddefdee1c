"""A region's canvas: the pixels that its windows cover. Painting on it, and the length of each window."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, round_up
from slca_sim.backends.numba.regions.partition import Partition
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import (
    at,
    fma,
    load,
    numbers_per_vector,
    splat,
    sqrt,
    store,
    total,
    vector_length,
    whole_vectors,
)
from slca_sim.backends.numba.runtime.structs import Ints, Reals

# The columns of a table of rectangles.
TARGET, SOURCE, SOURCE_LINE, LINES, LENGTH = range(5)
COLUMNS = LENGTH + 1


class Rectangles(NamedTuple):
    table: Ints
    length: int

    @classmethod
    def of(cls, table: np.ndarray) -> "Rectangles":
        return cls(table=table, length=len(table))


class Canvas(NamedTuple):
    """What the canvases of a layer's regions have in common."""

    size: int  # numbers, in whole vectors; the last vector stays zero, for a piece of an atom to overhang
    height: int
    width: int  # pixels
    channels: int
    window_height: int
    window_width: int
    stride_down: int
    stride_across: int
    tap_offsets: Ints

    @classmethod
    def of(cls, partition: Partition, dtype: DTypeLike) -> "Canvas":
        operator = partition.operator
        return cls(
            size=whole_vectors(partition.canvas_height * partition.line, dtype) + numbers_per_vector(dtype),
            height=partition.canvas_height,
            width=partition.canvas_width,
            channels=partition.channels,
            window_height=operator.window[0],
            window_width=operator.window[1],
            stride_down=operator.stride[0],
            stride_across=operator.stride[1],
            tap_offsets=partition.tap_offsets(),
        )


@routine
def add_rectangles(canvas: Canvas, out: Reals, factor: float, source: Reals, rectangles: Rectangles) -> None:
    for index in range(rectangles.length):
        rectangle = at(rectangles.table, index * COLUMNS)
        target = at(out, rectangle[TARGET])
        origin = at(source, rectangle[SOURCE])
        source_line = rectangle[SOURCE_LINE]
        length = rectangle[LENGTH]
        for _ in range(rectangle[LINES]):
            add_scaled(target, target, factor, origin, length)
            target = at(target, canvas.width * canvas.channels)
            origin = at(origin, source_line)


@routine
def window_lengths(canvas: Canvas, out: Reals, values: Reals, rows: int, cols: int, scratch: Reals) -> None:
    """The norm of `values` over the window at each position, padded with zeros. `scratch` holds two canvases."""
    squares = scratch
    columns = at(scratch, canvas.size)
    _square_pixels(canvas, squares, values)
    for down in range(rows):
        top = at(squares, down * canvas.stride_down * canvas.width)
        _sum_runs(at(columns, down * canvas.width), top, canvas.width, canvas.window_height, canvas.width)
    sums = squares
    _sum_runs(sums, columns, rows * canvas.width - canvas.window_width + 1, canvas.window_width, 1)

    padded = round_up(rows * cols, out)
    clear(at(out, padded - vector_length(out)), vector_length(out))
    for down in range(rows):
        for across in range(cols):
            out[down * cols + across] = sums[down * canvas.width + across * canvas.stride_across]
    for i in range(0, padded, vector_length(out)):
        store(out, i, sqrt(load(out, i)))


@inlined
def _square_pixels(canvas: Canvas, out: Reals, values: Reals) -> None:
    """Each pixel's sum of squares over its channels."""
    if canvas.channels == 1:
        for i in range(0, canvas.size, vector_length(out)):
            store(out, i, load(values, i) * load(values, i))
        return
    whole = canvas.channels & -vector_length(out)
    for pixel in range(canvas.height * canvas.width):
        channels = at(values, pixel * canvas.channels)
        squares = splat(out, 0.0)
        for i in range(0, whole, vector_length(out)):
            squares = fma(load(channels, i), load(channels, i), squares)
        square = total(squares) if whole else 0.0
        for i in range(whole, canvas.channels):
            square += channels[i] * channels[i]
        out[pixel] = square


@inlined
def _sum_runs(out: Reals, values: Reals, count: int, terms: int, spacing: int) -> None:
    """`out[i] = Σ_k values[i + k·spacing]`. It fills its last vector with whatever follows."""
    for i in range(0, count, vector_length(out)):
        summed = load(values, i)
        for k in range(1, terms):
            summed = summed + load(values, i + k * spacing)
        store(out, i, summed)
