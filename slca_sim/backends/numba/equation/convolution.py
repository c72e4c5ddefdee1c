"""`Φᵀa` and `Φr` for one sample, on a canvas: its input inside a border of zeros. Only active atoms are read.

The border is zero between calls under every boundary. A periodic patch that overhangs is added and read where it wraps
to, and only `add_correlation` fills the border for a moment.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import Geometry, LayerData
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.linalg.product import product, row_product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, list_nonzero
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
def paint_from_below(geometry: Geometry, canvas: Reals, linked: Reals) -> None:
    """Put a link's output, which has no margin, on a canvas that is zero around it already."""
    for line in range(geometry.given_height):
        target = at(canvas, geometry.given_start + line * geometry.canvas_line)
        copy(target, at(linked, line * geometry.given_line), geometry.given_line)


@routine
def read_for_below(geometry: Geometry, canvas: Reals, out: Reals) -> None:
    """The transpose of `paint_from_below`."""
    for line in range(geometry.given_height):
        source = at(canvas, geometry.given_start + line * geometry.canvas_line)
        copy(at(out, line * geometry.given_line), source, geometry.given_line)


@routine
def clear_border(geometry: Geometry, canvas: Reals, first_line: int, last_line: int) -> None:
    """Zero the border again, from `first_line` of the canvas up to `last_line`."""
    top, left = divmod(geometry.image_start, geometry.canvas_line)
    right = left + geometry.image_line
    for line in range(first_line, last_line):
        start = at(canvas, line * geometry.canvas_line)
        if top <= line < top + geometry.image_height:
            clear(start, left)
            clear(at(start, right), geometry.canvas_line - right)
        else:
            clear(start, geometry.canvas_line)


@routine
def wrap_border(geometry: Geometry, canvas: Reals) -> None:
    """Fill a periodic border from the image's other side, so that each patch lies in one piece."""
    top, left = divmod(geometry.image_start, geometry.canvas_line)
    right = left + geometry.image_line
    bottom = top + geometry.image_height
    for line in range(top, bottom):
        start = at(canvas, line * geometry.canvas_line)
        copy(start, at(start, geometry.image_line), left)
        copy(at(start, right), at(start, left), geometry.canvas_line - right)
    period = geometry.image_height * geometry.canvas_line
    copy(canvas, at(canvas, period), top * geometry.canvas_line)
    below = (geometry.canvas_height - bottom) * geometry.canvas_line
    copy(at(canvas, bottom * geometry.canvas_line), at(canvas, top * geometry.canvas_line), below)


@inlined
def overhangs(geometry: Geometry, position: int) -> bool:
    """Whether the patch at this position reaches into the border."""
    top, left = divmod(geometry.patch_starts[position], geometry.canvas_line)
    image_top, image_left = divmod(geometry.image_start, geometry.canvas_line)
    fits_down = image_top <= top and top + geometry.atom_height <= image_top + geometry.image_height
    fits_across = image_left <= left and left + geometry.atom_line <= image_left + geometry.image_line
    return not (fits_down and fits_across)


@inlined
def clear_border_under(geometry: Geometry, canvas: Reals, position: int) -> None:
    """Zero the border again, if `add_patch` has drawn on it at this position."""
    if not geometry.periodic and overhangs(geometry, position):
        top = geometry.patch_starts[position] // geometry.canvas_line
        clear_border(geometry, canvas, top, top + geometry.atom_height)


@routine
def _move_wrapped(geometry: Geometry, canvas: Reals, position: int, patch: Reals, adding: bool) -> None:
    """Add a periodic patch to the image, or read it. Each line has a head up to the right edge, and then a tail."""
    top, left = divmod(geometry.patch_starts[position], geometry.canvas_line)
    image_top, image_left = divmod(geometry.image_start, geometry.canvas_line)
    first = (left - image_left) % geometry.image_line
    head = min(geometry.atom_line, geometry.image_line - first)
    tail = geometry.atom_line - head
    for line in range(geometry.atom_height):
        image_row = (top + line - image_top) % geometry.image_height
        pixels = at(canvas, geometry.image_start + image_row * geometry.canvas_line)
        taps = at(patch, line * geometry.atom_line)
        if adding:
            add_scaled(at(pixels, first), at(pixels, first), 1.0, taps, head)
            add_scaled(pixels, pixels, 1.0, at(taps, head), tail)
        else:
            copy(taps, at(pixels, first), head)
            copy(at(taps, head), pixels, tail)


@routine
def add_patch(geometry: Geometry, canvas: Reals, position: int, patch: Reals) -> None:
    if geometry.periodic and overhangs(geometry, position):
        _move_wrapped(geometry, canvas, position, patch, adding=True)
        return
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
    if geometry.periodic and overhangs(geometry, position):
        _move_wrapped(geometry, canvas, position, room, adding=False)
        return room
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
    if geometry.has_border and not geometry.periodic:
        clear_border(geometry, canvas, 0, geometry.canvas_height)


@section
def add_correlation(layer: LayerData, out: Reals, canvas: Reals) -> None:
    """`out += Φ·canvas`. The product reads each patch where it lies, by its offsets."""
    geometry = layer.geometry
    positions = geometry.rows * geometry.cols
    if geometry.periodic:
        wrap_border(geometry, canvas)
    for first in range(0, positions, POSITIONS_IN_BAND):
        results = Matrix(out, at(geometry.first_neurons, first))
        patches = Matrix(canvas, at(geometry.patch_starts, first))
        count = min(POSITIONS_IN_BAND, positions - first)
        product(results, patches, geometry.tap_offsets, layer.transposed_atoms, count, geometry.taps, geometry.atoms)
    if geometry.periodic:
        clear_border(geometry, canvas, 0, geometry.canvas_height)
