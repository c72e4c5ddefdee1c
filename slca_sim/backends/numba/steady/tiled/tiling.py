"""The grid of positions, cut into tiles of up to four colours. Tiles of one colour share no part of the image.

So they can be solved in any order, or at once, with the same result. The cuts depend on the geometry alone.
"""

import math
from typing import NamedTuple

from slca_sim.backends.numba.runtime.jit import inlined
from slca_sim.backends.numba.runtime.simd import whole_vectors
from slca_sim.model.operators import Operator

COLOURS = 4
SHIFTS = 3  # with only two, the spots where their seams cross would never lie inside a tile
TILE_POSITIONS = (
    1024  # at least about so many: smaller tiles have more seams, and larger ones wait for their worst spot
)


class Axis(NamedTuple):
    positions: int
    tiles: int  # 1, or an even number, since the last tile and the first are neighbours round the edge

    @classmethod
    def of(cls, positions: int, least_length: int) -> "Axis":
        return cls(positions=positions, tiles=max(1, 2 * (positions // (2 * least_length))))


class Tiling(NamedTuple):
    down: Axis
    across: Axis

    @classmethod
    def of(cls, operator: Operator) -> "Tiling":
        """A tile is at least as long as a window, whose lines are written in whole vectors."""
        channels = operator.image[2]
        reach_down = math.ceil(operator.window[0] / operator.stride[0])
        reach_across = math.ceil(whole_vectors(operator.window[1] * channels, float) / (operator.stride[1] * channels))
        side = math.isqrt(TILE_POSITIONS)
        height = max(side, TILE_POSITIONS // operator.cols, reach_down)
        width = max(side, TILE_POSITIONS // operator.rows, reach_across)
        return cls(down=Axis.of(operator.rows, height), across=Axis.of(operator.cols, width))

    @property
    def most_at_once(self) -> int:
        return math.ceil(self.down.tiles / 2) * math.ceil(self.across.tiles / 2)

    @property
    def most_positions(self) -> int:
        """In a tile."""
        return math.prod(math.ceil(axis.positions / axis.tiles) for axis in self)


class Span(NamedTuple):
    """Positions along an axis. Those past its end are counted from its start again."""

    first: int
    end: int


class Tile(NamedTuple):
    rows: Span
    cols: Span


@inlined
def has_seams(tiling: Tiling) -> bool:
    return tiling.down.tiles * tiling.across.tiles > 1


@inlined
def tiles_of(tiling: Tiling, colour: int) -> int:
    return _count(tiling.down, colour // 2) * _count(tiling.across, colour % 2)


@inlined
def tile_at(tiling: Tiling, colour: int, index: int, turn: int) -> Tile:
    """The seams move from one turn to the next."""
    down, across = divmod(index, _count(tiling.across, colour % 2))
    return Tile(
        rows=_span(tiling.down, 2 * down + colour // 2, turn),
        cols=_span(tiling.across, 2 * across + colour % 2, turn),
    )


@inlined
def position_at(tiling: Tiling, row: int, col: int) -> int:
    wrapped_row = row if row < tiling.down.positions else row - tiling.down.positions
    wrapped_col = col if col < tiling.across.positions else col - tiling.across.positions
    return wrapped_row * tiling.across.positions + wrapped_col


@inlined
def _count(axis: Axis, parity: int) -> int:
    return (axis.tiles + 1 - parity) // 2


@inlined
def _span(axis: Axis, tile: int, turn: int) -> Span:
    shift = turn % SHIFTS * axis.positions // (SHIFTS * axis.tiles) if axis.tiles > 1 else 0
    return Span(
        first=shift + tile * axis.positions // axis.tiles,
        end=shift + (tile + 1) * axis.positions // axis.tiles,
    )
