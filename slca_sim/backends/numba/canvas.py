"""`Φᵀa` and `Φr` for one sample, on a canvas: its image inside a border of zeros. Only active atoms are read."""

from typing import Any, NamedTuple

from slca_sim.backends.numba.jit import routine
from slca_sim.backends.numba.layers import LayerData
from slca_sim.backends.numba.product import product, row_product
from slca_sim.backends.numba.simd import at, lanes, load, store_first
from slca_sim.backends.numba.structs import Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import clear, copy, nonzero


class Scratch(NamedTuple):
    found: Ints
    offsets: Ints
    patch: Reals

    @classmethod
    def fitting(cls, layers: list[LayerData], dtype: Any) -> "Scratch":
        neurons = max(layer.padded for layer in layers)
        taps = max(layer.taps_padded for layer in layers)
        return cls(integers(neurons), integers(neurons), aligned(taps, dtype))


unpack_scratch = unpacker(Scratch)


@routine
def paint(layer: LayerData, canvas: Reals, image: Reals) -> None:
    """Put a flat image on a canvas whose border is zero already."""
    for row in range(layer.height):
        copy(at(canvas, layer.corner + row * layer.pitch), at(image, row * layer.line), layer.line)


@routine
def crop(layer: LayerData, canvas: Reals, first: int, last: int) -> None:
    """Zero the border again, in rows `first` up to `last` of the canvas."""
    top, left = divmod(layer.corner, layer.pitch)
    for row in range(first, last):
        inside = top <= row < top + layer.height
        line = at(canvas, row * layer.pitch)
        clear(line, left if inside else layer.pitch)
        clear(at(line, left + layer.line), left if inside else 0)


@routine
def add_rows(layer: LayerData, scratch: Scratch, out: Reals, a: Reals, matrix: tuple[Reals, Ints], width: int) -> None:
    """`out += a @ matrix`, reading only the rows where `a` is not zero."""
    active = nonzero(scratch.found, a, layer.neurons)
    (values, rows) = matrix
    for index in range(active):
        scratch.offsets[index] = rows[scratch.found[index]]
    row_product(out, (a, scratch.found), (values, scratch.offsets), active, width)


@routine
def add_patch(layer: LayerData, canvas: Reals, position: int, patch: Reals) -> None:
    for row in range(layer.window):
        target = at(canvas, layer.corners[position] + row * layer.pitch)
        source = at(patch, row * layer.window_line)
        for i in range(0, layer.window_line, lanes(canvas)):
            store_first(target, i, load(target, i) + load(source, i), layer.window_line - i)


@routine
def take_patch(layer: LayerData, patch: Reals, canvas: Reals, position: int) -> None:
    for row in range(layer.window):
        target = at(patch, row * layer.window_line)
        source = at(canvas, layer.corners[position] + row * layer.pitch)
        for i in range(0, layer.window_line, lanes(canvas)):
            store_first(target, i, load(source, i), layer.window_line - i)


@routine
def subtract_code(layer: LayerData, scratch: Scratch, canvas: Reals, a: Reals) -> None:
    """`canvas −= Φᵀa`."""
    active = nonzero(scratch.found, a, layer.neurons)
    index = 0
    while index < active:
        position = scratch.found[index] // layer.atoms
        begin = index
        first = position * layer.atoms
        while index < active and scratch.found[index] < first + layer.atoms:
            scratch.offsets[index] = layer.atom_rows[scratch.found[index] - first]
            index += 1
        clear(scratch.patch, layer.taps_padded)
        columns = at(scratch.found, begin)
        rows = at(scratch.offsets, begin)
        row_product(scratch.patch, (a, columns), (layer.minus_atoms, rows), index - begin, layer.taps_padded)
        add_patch(layer, canvas, position, scratch.patch)
    if layer.corner:
        crop(layer, canvas, 0, layer.height + 2 * (layer.corner // layer.pitch))


@routine
def add_correlation(layer: LayerData, out: Reals, canvas: Reals) -> None:
    """`out += Φ·canvas`, in bands of positions that stay in the cache."""
    positions = layer.rows * layer.cols
    transposed = (layer.transposed, layer.transposed_rows)
    for first in range(0, positions, 256):
        firsts = at(layer.firsts, first)
        corners = at(layer.corners, first)
        count = min(256, positions - first)
        product((out, firsts), (canvas, corners, layer.tap_offsets), transposed, count, layer.taps, layer.atoms)
