"""Cutting a layer's grid into regions, and where each region's canvas overlaps the input and the other canvases.

The cut follows from the layer alone, so that no result depends on the number of threads.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from slca_sim.model.operators import Operator

REGION_WORK = 2**22  # multiply-adds of one correlation with all of a region's atoms
MOST_POSITIONS = 4096  # in a region


class Overlap(NamedTuple):
    """Along one axis, the pixels that a region's canvas shares with something else."""

    other: int  # which region along that axis, or 0 for the input
    own_start: int
    other_start: int
    length: int


class Strip(NamedTuple):
    """A region's extent along one axis."""

    positions: range
    inputs: list[Overlap]
    neighbours: list[Overlap]  # the region itself is one of them


class _Axis(NamedTuple):
    """One axis of a layer. Pixels count from the start of the first window."""

    positions: int
    stride: int
    window: int
    image: range  # where there is a residual
    given: range  # where the input lies
    periodic: bool

    @classmethod
    def of(cls, operator: Operator, axis: int, is_linked: bool) -> "_Axis":
        """The lowest layer's input comes with any margin, and a linked one without."""
        image = range(operator.padding[axis], operator.padding[axis] + operator.image[axis])
        bare = range(operator.overhang[axis], operator.overhang[axis] + operator.given_image[axis])
        return cls(
            positions=(operator.rows, operator.cols)[axis],
            stride=operator.stride[axis],
            window=operator.window[axis],
            image=image,
            given=bare if is_linked else image,
            periodic=operator.periodic,
        )

    def share(self, wanted: float) -> int:
        """Positions in each of the fewest equal strips of about that many. A strip is no narrower than its halo."""
        most = max(int(wanted), math.ceil(self.window / self.stride))
        return math.ceil(self.positions / math.ceil(self.positions / most))

    def pixels(self, positions: range) -> range:
        return range(positions.start * self.stride, (positions.stop - 1) * self.stride + self.window)

    def strips(self, share: int) -> list[Strip]:
        parts = [range(first, min(first + share, self.positions)) for first in range(0, self.positions, share)]
        canvases = [self.pixels(part) for part in parts]
        return [
            Strip(part, inputs=self._overlaps(canvas, [self.given]), neighbours=self._overlaps(canvas, canvases))
            for part, canvas in zip(parts, canvases, strict=True)
        ]

    def _overlaps(self, own: range, others: list[range]) -> list[Overlap]:
        if self.periodic:
            seen = own
            period = len(self.image)
            turns = math.ceil(max(self.image.stop, self.pixels(range(self.positions)).stop) / period)
            shifts = np.arange(-turns, turns + 1) * period
        else:
            seen = range(max(own.start, self.image.start), min(own.stop, self.image.stop))
            shifts = np.zeros(1, int)
        origins = np.add.outer([other.start for other in others], shifts)
        starts = np.maximum(origins, seen.start)
        stops = np.minimum(np.add.outer([other.stop for other in others], shifts), seen.stop)
        return [
            Overlap(
                other=int(other),
                own_start=int(starts[other, turn] - own.start),
                other_start=int(starts[other, turn] - origins[other, turn]),
                length=int(stops[other, turn] - starts[other, turn]),
            )
            for other, turn in np.argwhere(starts < stops)
        ]


class Partition:
    """A layer's regions, row by row. All their canvases have one shape, which those at the far edges don't fill."""

    def __init__(self, operator: Operator, is_linked: bool) -> None:
        down = _Axis.of(operator, 0, is_linked)
        across = _Axis.of(operator, 1, is_linked)
        wanted = min(MOST_POSITIONS, REGION_WORK / operator.atoms.size)
        # Wider than tall, since vectors run along the lines.
        self.cols = across.share(max(math.sqrt(2 * wanted), wanted / operator.rows))
        self.rows = down.share(wanted / self.cols)
        self.operator = operator
        self.channels = operator.image[2]
        self.canvas_height = len(down.pixels(range(self.rows)))
        self.canvas_width = len(across.pixels(range(self.cols)))
        self.line = self.canvas_width * self.channels
        self._input_line = len(across.given) * self.channels
        strips_across = across.strips(self.cols)
        self._regions_across = len(strips_across)
        self.regions: list[tuple[Strip, Strip]] = list(product(down.strips(self.rows), strips_across))

    def places(self, region: int) -> np.ndarray:
        """Which of the layer's positions are the region's."""
        down, across = self.regions[region]
        return _outer_offsets(down.positions, self.operator.cols, across.positions, 1)

    def patch_starts(self, region: int) -> np.ndarray:
        """Where the window of each of those begins on the region's canvas."""
        rows, cols = (range(len(strip.positions)) for strip in self.regions[region])
        down, across = self.operator.stride
        return _outer_offsets(rows, down * self.line, cols, across * self.channels)

    def tap_offsets(self) -> np.ndarray:
        """Where each number of an atom lies on a canvas, from the start of its window."""
        height, width = self.operator.window
        return _outer_offsets(range(height), self.line, range(width * self.channels), 1)

    def input_rectangles(self, region: int) -> np.ndarray:
        """The parts of a flat input that the canvas shows, as rows of `canvas.Rectangles`."""
        down, across = self.regions[region]
        pairs = product(down.inputs, across.inputs)
        return np.array([self._rectangle(*pair, origin=0, line=self._input_line) for pair in pairs], np.int64)

    def neighbour_rectangles(self, region: int, spacing: int) -> np.ndarray:
        """Likewise the parts of all the regions' canvases, if those lie `spacing` numbers apart."""
        down, across = self.regions[region]
        rectangles = []
        for lines, columns in product(down.neighbours, across.neighbours):
            neighbour = lines.other * self._regions_across + columns.other
            rectangles.append(self._rectangle(lines, columns, origin=neighbour * spacing, line=self.line))
        return np.array(rectangles, np.int64)

    def _rectangle(self, lines: Overlap, columns: Overlap, origin: int, line: int) -> list[int]:
        target = lines.own_start * self.line + columns.own_start * self.channels
        source = origin + lines.other_start * line + columns.other_start * self.channels
        length = columns.length * self.channels
        if length == line == self.line:
            return [target, source, line, 1, lines.length * length]
        return [target, source, line, lines.length, length]


def _outer_offsets(rows: range, row_stride: int, cols: range, col_stride: int) -> np.ndarray:
    down = np.arange(rows.start, rows.stop) * row_stride
    return np.add.outer(down, np.arange(cols.start, cols.stop) * col_stride).ravel()
