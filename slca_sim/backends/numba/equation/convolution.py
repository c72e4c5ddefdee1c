"""`Φᵀa` and `Φr` for one sample, on a canvas: its input inside a border of zeros. Only active atoms are read."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import Geometry, LayerData
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.linalg.product import product, row_product
from slca_sim.backends.numba.linalg.vectors import clear, copy, list_nonzero
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at, load, store_first, vector_length
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, integers

POSITIONS_IN_BAND = 256  # whose patches and results stay in the cache


class Scratch(NamedTuple):
    """One thread's memory for the routines here."""

    active: Ints  # neurons
    active_rows: Ints  # their offsets in a matrix
    patch: Reals

    @classmethod
    def fitting(cls, layers: Sequence[LayerData], dtype: DTypeLike) -> "Scratch":
        neurons = max(layer.padded for layer in layers)
        taps = max(layer.geometry.padded_taps for layer in layers)
        return cls(active=integers(neurons), active_rows=integers(neurons), patch=aligned(taps, dtype))


@routine
def paint(geometry: Geometry, canvas: Reals, images: Reals, index: int) -> None:
    """Put one of some flat images on a canvas whose border is zero already."""
    image = at(images, index * geometry.image_height * geometry.image_line)
    for line in range(geometry.image_height):
        target = at(canvas, geometry.image_start + line * geometry.canvas_line)
        copy(target, at(image, line * geometry.image_line), geometry.image_line)


@routine
def clear_border(geometry: Geometry, canvas: Reals, first_line: int, last_line: int) -> None:
    """Zero the border again, from `first_line` of the canvas up to `last_line`."""
    top, side = divmod(geometry.image_start, geometry.canvas_line)
    for line in range(first_line, last_line):
        start = at(canvas, line * geometry.canvas_line)
        if top <= line < top + geometry.image_height:
            clear(start, side)
            clear(at(start, side + geometry.image_line), side)
        else:
            clear(start, geometry.canvas_line)


@inlined
def clear_border_under(geometry: Geometry, canvas: Reals, position: int) -> None:
    """Zero the border again, if the patch at this position overhangs the image."""
    top, left = divmod(geometry.patch_starts[position], geometry.canvas_line)
    image_top, image_left = divmod(geometry.image_start, geometry.canvas_line)
    bottom = top + geometry.atom_height
    fits_down = image_top <= top and bottom <= image_top + geometry.image_height
    fits_across = image_left <= left and left + geometry.atom_line <= image_left + geometry.image_line
    if not (fits_down and fits_across):
        clear_border(geometry, canvas, top, bottom)


@routine
def add_patch(geometry: Geometry, canvas: Reals, position: int, patch: Reals) -> None:
    for line in range(geometry.atom_height):
        target = at(canvas, geometry.patch_starts[position] + line * geometry.canvas_line)
        source = at(patch, line * geometry.atom_line)
        for i in range(0, geometry.atom_line, vector_length(canvas)):
            store_first(target, i, load(target, i) + load(source, i), geometry.atom_line - i)


@routine
def read_patch(geometry: Geometry, canvas: Reals, position: int, room: Reals) -> Reals:
    """The flat patch at a position: a copy in `room`, or for a dense layer the canvas itself."""
    if geometry.dense:
        return canvas
    for line in range(geometry.atom_height):
        target = at(room, line * geometry.atom_line)
        source = at(canvas, geometry.patch_starts[position] + line * geometry.canvas_line)
        for i in range(0, geometry.atom_line, vector_length(canvas)):
            store_first(target, i, load(source, i), geometry.atom_line - i)
    return room


@section
def add_active_rows(scratch: Scratch, out: Reals, a: Reals, matrix: Matrix, neurons: int, width: int) -> None:
    """`out += a @ matrix`, reading only the rows where `a` is not zero."""
    count = list_nonzero(scratch.active, a, neurons)
    for index in range(count):
        scratch.active_rows[index] = matrix.rows[scratch.active[index]]
    row_product(out, a, scratch.active, Matrix(matrix.values, scratch.active_rows), count, width)


@routine
def subtract_code(layer: LayerData, scratch: Scratch, canvas: Reals, a: Reals) -> None:
    """`canvas −= Φᵀa`. The active atoms at a position are summed in registers, so its patch is touched once."""
    geometry = layer.geometry
    count = list_nonzero(scratch.active, a, layer.neurons)
    index = 0
    while index < count:
        begin = index
        position = scratch.active[begin] // geometry.atoms
        first_neuron = position * geometry.atoms
        while index < count and scratch.active[index] < first_neuron + geometry.atoms:
            scratch.active_rows[index] = layer.minus_atoms.rows[scratch.active[index] - first_neuron]
            index += 1
        minus_atoms = Matrix(layer.minus_atoms.values, at(scratch.active_rows, begin))
        clear(scratch.patch, geometry.padded_taps)
        row_product(scratch.patch, a, at(scratch.active, begin), minus_atoms, index - begin, geometry.padded_taps)
        add_patch(geometry, canvas, position, scratch.patch)
    if geometry.image_start:
        border_height = geometry.image_start // geometry.canvas_line
        clear_border(geometry, canvas, 0, geometry.image_height + 2 * border_height)


@section
def add_correlation(layer: LayerData, out: Reals, canvas: Reals) -> None:
    """`out += Φ·canvas`. The product reads each patch where it lies, by its offsets."""
    geometry = layer.geometry
    positions = geometry.rows * geometry.cols
    for first in range(0, positions, POSITIONS_IN_BAND):
        results = Matrix(out, at(geometry.first_neurons, first))
        patches = Matrix(canvas, at(geometry.patch_starts, first))
        count = min(POSITIONS_IN_BAND, positions - first)
        product(results, patches, geometry.tap_offsets, layer.transposed_atoms, count, geometry.taps, geometry.atoms)
