"""The residual times the mask, inside a border where the mask is 0, and how one group reads and changes it.

So what an atom draws beyond the image is dropped. A periodic window that wraps round is the sum of two or four such
cropped copies, each with a start of its own.
"""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.linalg.vectors import copy, weigh
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import (
    at,
    fma,
    if_greater,
    load,
    numbers_per_vector,
    splat,
    store,
    total,
    vector_length,
    whole_vectors,
)
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned
from slca_sim.model.operators import Operator


class Windows(NamedTuple):
    """Where each position's window lies on the canvas."""

    starts: Ints  # (positions,)
    wraps_down: Ints  # (positions,) how far before its start a window's copy from above begins; 0 if it has none
    wraps_across: Ints  # likewise, from the left
    overhangs: Ints  # (positions,) 1 if the window reaches into the border


class Frame(NamedTuple):
    """Where the image lies on the canvas."""

    image_start: int
    image_height: int
    image_line: int  # numbers in one row of the image
    line: int  # numbers in one row of the canvas, which ends with room for a vector to overshoot
    size: int
    wrapped_height: int  # the rows below a periodic image that windows reach into
    wrapped_line: int  # likewise, the numbers to its right

    @classmethod
    def with_windows(cls, operator: Operator) -> tuple["Frame", Windows]:
        height, width, channels = operator.image
        down = _Placement.of(operator, axis=0)
        across = _Placement.of(operator, axis=1)
        line = whole_vectors((across.before + width + across.after) * channels, float) + numbers_per_vector(float)
        frame = cls(
            image_start=down.before * line + across.before * channels,
            image_height=height,
            image_line=width * channels,
            line=line,
            size=(down.before + height + down.after) * line,
            wrapped_height=down.after if operator.periodic else 0,
            wrapped_line=across.after * channels if operator.periodic else 0,
        )
        windows = Windows(
            starts=frame.image_start + np.add.outer(down.starts * line, across.starts * channels).ravel(),
            wraps_down=np.repeat(down.wraps * line, operator.cols),
            wraps_across=np.tile(across.wraps * channels, operator.rows),
            overhangs=np.logical_or.outer(down.overhangs, across.overhangs).ravel().astype(np.int64),
        )
        return frame, windows


class _Placement(NamedTuple):
    """The windows along one axis, in pixels of the image."""

    starts: np.ndarray
    wraps: np.ndarray
    overhangs: np.ndarray
    before: int  # the border that they need
    after: int

    @classmethod
    def of(cls, operator: Operator, axis: int) -> "_Placement":
        size = operator.image[axis]
        starts = np.arange((operator.rows, operator.cols)[axis]) * operator.stride[axis] - operator.padding[axis]
        if operator.periodic:
            starts %= size
        ends = starts + operator.window[axis]
        wraps = size * ((ends > size) & operator.periodic)
        return cls(
            starts=starts,
            wraps=wraps,
            overhangs=(starts < 0) | (ends > size),
            before=max(0, (wraps - starts).max()),
            after=max(0, ends.max() - size),
        )


class Canvas(NamedTuple):
    residual: Reals  # times the mask
    mask: Reals
    atoms: Reals  # each line is padded with zeros to whole vectors
    vectors: int  # in an atom
    offsets: Ints  # (vectors,) on the canvas, from the start of a window

    @classmethod
    def blank(cls, operator: Operator, frame: Frame) -> "Canvas":
        """The mask is 1 on the image."""
        height = operator.window[0]
        lines = operator.atoms.reshape(len(operator.atoms), height, -1)
        atoms = aligned((len(lines), height, whole_vectors(lines.shape[2], float)), float)
        atoms[:, :, : lines.shape[2]] = lines
        offsets = np.add.outer(np.arange(height) * frame.line, np.arange(0, atoms.shape[2], numbers_per_vector(float)))

        top, left = divmod(frame.image_start, frame.line)
        mask = aligned((frame.size // frame.line, frame.line), float)
        mask[top : top + frame.image_height, left : left + frame.image_line] = 1
        return cls(aligned(frame.size, float), mask, atoms, offsets.size, offsets.ravel())


# The whole image.


@routine
def paint(frame: Frame, out: Reals, image: Reals) -> None:
    for line in range(frame.image_height):
        copy(at(out, frame.image_start + line * frame.line), at(image, line * frame.image_line), frame.image_line)


@inlined
def show_input(frame: Frame, canvas: Canvas, x: Reals) -> None:
    """The residual of no code."""
    paint(frame, canvas.residual, x)
    weigh(canvas.residual, canvas.residual, canvas.mask, frame.size)


@routine
def squared_residual(frame: Frame, canvas: Canvas) -> float:
    """`Σ m r²`."""
    zero = splat(canvas.mask, 0.0)
    summed = zero
    for i in range(0, frame.size, vector_length(canvas.mask)):
        weighted = load(canvas.residual, i)
        mask = load(canvas.mask, i)
        summed = fma(weighted, if_greater(mask, zero, weighted / mask, zero), summed)
    return total(summed)


@routine
def fill_wrapped_border(frame: Frame, canvas: Canvas) -> None:
    """Repeat a periodic image's first rows and columns after it, so that every window lies there in one piece."""
    image = at(canvas.residual, frame.image_start)
    for line in range(frame.image_height):
        copy(at(image, line * frame.line + frame.image_line), at(image, line * frame.line), frame.wrapped_line)
    for line in range(frame.wrapped_height):
        below = at(image, (frame.image_height + line) * frame.line)
        copy(below, at(image, line * frame.line), frame.image_line + frame.wrapped_line)


@routine
def clear_border(frame: Frame, canvas: Canvas) -> None:
    zero = splat(canvas.mask, 0.0)
    for i in range(0, frame.size, vector_length(canvas.mask)):
        store(canvas.residual, i, if_greater(load(canvas.mask, i), zero, load(canvas.residual, i), zero))


@inlined
def squared_window(canvas: Canvas, start: int) -> float:
    """At least the squared length of the window: the last vector of each line may reach beyond it."""
    summed = splat(canvas.residual, 0.0)
    for k in range(canvas.vectors):
        values = load(canvas.residual, start + canvas.offsets[k])
        summed = fma(values, values, summed)
    return total(summed)


# One group. Its members go two at a time, which share their loads and stores.


class Site(NamedTuple):
    """A group at a position."""

    atoms: Reals
    start: int
    wrap_down: int
    wrap_across: int
    is_masked: bool  # the mask may differ from 1 in its window


@inlined
def site_of(canvas: Canvas, windows: Windows, position: int, first_atom: int, masked: bool) -> Site:
    return Site(
        atoms=at(canvas.atoms, first_atom * _atom_length(canvas)),
        start=windows.starts[position],
        wrap_down=windows.wraps_down[position],
        wrap_across=windows.wraps_across[position],
        is_masked=masked or windows.overhangs[position] != 0,
    )


@inlined
def _atom_length(canvas: Canvas) -> int:
    return canvas.vectors * vector_length(canvas.atoms)


@inlined
def _copies(site: Site) -> int:
    return (2 if site.wrap_down else 1) * (2 if site.wrap_across else 1)


@inlined
def _start_of(site: Site, which: int) -> int:
    """With two copies, one of the wraps is 0."""
    if which == 0:
        return site.start
    if which == 1:
        return site.start - site.wrap_down - site.wrap_across
    return site.start - (site.wrap_down if which == 2 else site.wrap_across)


@inlined
def correlate(canvas: Canvas, site: Site, members: int, out: Reals) -> None:
    """`Φ_i r`, through the mask."""
    length = vector_length(out)
    for member in range(0, members, 2):
        paired = member + 1 < members
        first_atom = at(site.atoms, member * _atom_length(canvas))
        second_atom = at(first_atom, _atom_length(canvas))
        first = splat(out, 0.0)
        second = first
        for which in range(_copies(site)):
            window = at(canvas.residual, _start_of(site, which))
            if paired:
                for k in range(canvas.vectors):
                    values = load(window, canvas.offsets[k])
                    first = fma(values, load(first_atom, k * length), first)
                    second = fma(values, load(second_atom, k * length), second)
            else:
                # The two sums take turns, so that a multiply-add need not wait for the one before.
                for k in range(canvas.vectors):
                    summed = fma(load(window, canvas.offsets[k]), load(first_atom, k * length), first)
                    first = second
                    second = summed
        if paired:
            out[member] = total(first)
            out[member + 1] = total(second)
        else:
            out[member] = total(first + second)


@inlined
def subtract(canvas: Canvas, site: Site, members: int, change: Reals) -> float:
    """Take a change of the group's code out of the residual, and return by how much `½ Σ m r²` falls."""
    length = vector_length(change)
    twice_the_fall = splat(change, 0.0)
    for member in range(0, members, 2):
        paired = member + 1 < members
        first_atom = at(site.atoms, member * _atom_length(canvas))
        second_atom = at(first_atom, _atom_length(canvas))
        first = splat(change, change[member])
        second = splat(change, change[member + 1] if paired else 0.0)
        for which in range(_copies(site)):
            window = at(canvas.residual, _start_of(site, which))
            mask = at(canvas.mask, _start_of(site, which))
            for k in range(canvas.vectors):
                offset = canvas.offsets[k]
                drawn = first * load(first_atom, k * length)
                if paired:
                    drawn = fma(second, load(second_atom, k * length), drawn)
                before = load(window, offset)
                after = before - (drawn * load(mask, offset) if site.is_masked else drawn)
                store(window, offset, after)
                twice_the_fall = fma(drawn, before + after, twice_the_fall)
    return total(twice_the_fall) / 2


@routine
def masked_curvature(canvas: Canvas, site: Site, members: int) -> float:
    """Gershgorin's bound on `‖Φ_i diag(m) Φ_iᵀ‖₂`. A group that is mostly hidden may take much longer steps."""
    length = vector_length(canvas.mask)
    largest_sum = 0.0
    for member in range(members):
        own_atom = at(site.atoms, member * _atom_length(canvas))
        overlaps = 0.0
        for other in range(members):
            other_atom = at(site.atoms, other * _atom_length(canvas))
            overlap = splat(canvas.mask, 0.0)
            for which in range(_copies(site)):
                mask = at(canvas.mask, _start_of(site, which))
                for k in range(canvas.vectors):
                    products = load(own_atom, k * length) * load(other_atom, k * length)
                    overlap = fma(products, load(mask, canvas.offsets[k]), overlap)
            overlaps += abs(total(overlap))
        largest_sum = max(largest_sum, overlaps)
    return largest_sum
