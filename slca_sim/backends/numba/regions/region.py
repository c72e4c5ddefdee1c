"""The memory of one region, and of one thread. Most has room for every neuron, of which only a set's is touched."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.regions.arena import Arena
from slca_sim.backends.numba.regions.atoms import BUNDLE, Slots
from slca_sim.backends.numba.regions.canvas import Rectangles
from slca_sim.backends.numba.regions.partition import Partition
from slca_sim.backends.numba.regions.sheet import Basis
from slca_sim.backends.numba.runtime.simd import numbers_per_vector, whole_vectors
from slca_sim.backends.numba.runtime.structs import STAGGER, Doubles, Ints, Reals, aligned, integers, unpacker

STATE_ROWS = 3  # the start of a step, and two that its stages take in turn

# What a region reports to the leader: its part of a sum over the network, or of a largest value in its layer.
SPEED_SQUARES = 0  # of `τ du/dt`; not finite if the region is not
SURPLUS = 1  # multiply-adds since the start of the block that a fresh start would have saved
RESTART = 2  # what one costs
EVIDENCE = 3  # the four fields of `stages.Evidence`
ERROR = 7
LONGEST = 8
LONGEST_MOVE = 9
REPORT_LENGTH = 16  # whole cache lines


class Place(NamedTuple):
    """Where a region lies. Its positions are numbered row by row."""

    layer: int
    rows: int
    cols: int
    positions: int
    in_layer: Ints  # the number that each position has there
    patch_starts: Ints
    inputs: Rectangles
    neighbours: Rectangles  # of `Shared.pictures`

    @classmethod
    def of(cls, layer: int, partition: Partition, basis: Basis, region: int) -> "Place":
        down, across = partition.regions[region]
        in_layer = partition.places(region)
        return cls(
            layer=layer,
            rows=len(down.positions),
            cols=len(across.positions),
            positions=len(in_layer),
            in_layer=in_layer,
            patch_starts=partition.patch_starts(region),
            inputs=Rectangles.of(partition.input_rectangles(region)),
            neighbours=Rectangles.of(partition.neighbour_rectangles(region, basis.canvas.size)),
        )


class Shared(NamedTuple):
    """What the regions of a layer have in common, and what they write for the layer above."""

    pictures: Reals  # a canvas for each region, with `Φᵀa` of its own set
    velocities: Reals  # a row for each region; it is all written, so one large array is the quickest to get
    feeds_link: bool
    sigma: Reals  # of each group, if the layer feeds a link
    linked: Reals  # the layer's input, unless it is the lowest


class Members(NamedTuple):
    """A region's set. Its groups lie end to end in the order in which they joined, each neuron in a slot."""

    used: Ints  # one count of slots
    idle_at_start: Ints  # one count of those that were silent at the start of the block
    slots: Slots
    lam: Reals  # of each slot
    current: Reals
    groups: Ints  # for each group of the set, its number in the layer
    cells: Ints  # and where it begins in an array (positions, width)


class Outside(NamedTuple):
    """The groups that are not in the set."""

    velocity: Reals  # (positions, width) f⁰, but NaN for the members of the set
    speeds: Reals  # for each position, the longest of those
    slack: Reals  # for each position, how much further they may move and surely be silent
    watched: Reals  # `g` and `e` when the slack was last reckoned


class Region(NamedTuple):
    """A state or a slope is a row: one vector of `g`, the canvas `e`, and then the slots."""

    place: Place
    shared: Shared
    members: Members
    outside: Outside
    first_slot: int  # in a row
    row_stride: int
    states: Reals
    slopes: Reals
    codes: Reals  # rows of slots alone, one for each row of `states`
    picture: Reals  # its own among `Shared.pictures`
    start_residual: Reals
    mask: Reals
    report: Doubles

    @classmethod
    def fitting(
        cls, place: Place, basis: Basis, shared: Shared, index: int, report: Doubles, stages: int, arena: Arena
    ) -> "Region":
        """`index` counts the regions of its layer."""
        dtype = shared.pictures.dtype
        capacity = _capacity(place.positions, basis, dtype)
        first_slot = numbers_per_vector(dtype) + basis.canvas.size
        row_stride = first_slot + capacity + STAGGER
        members = Members(
            used=arena.take(1, np.int64),
            idle_at_start=arena.take(1, np.int64),
            slots=Slots(starts=arena.take(capacity, np.int32), rows=arena.take(capacity, np.int32)),
            lam=arena.take(capacity, dtype),
            current=arena.take(capacity, dtype),
            groups=arena.take(capacity, np.int64),
            cells=arena.take(capacity, np.int64),
        )
        outside = Outside(
            velocity=shared.velocities[index],
            speeds=arena.take(place.positions, dtype),
            slack=arena.take(place.positions, dtype),
            watched=arena.take(first_slot, dtype),
        )
        return cls(
            place=place,
            shared=shared,
            members=members,
            outside=outside,
            first_slot=first_slot,
            row_stride=row_stride,
            states=arena.take(STATE_ROWS * row_stride, dtype),
            slopes=arena.take((stages + 1) * row_stride, dtype),
            codes=arena.take(STATE_ROWS * row_stride, dtype),
            picture=shared.pictures[index],
            start_residual=arena.take(basis.canvas.size, dtype),
            mask=arena.take(basis.canvas.size, dtype),
            report=report,
        )


unpack_region = unpacker(Region)


class Desk(NamedTuple):
    """One thread's scratch, which suits any region. Nothing in it outlasts a task."""

    table: Reals  # (positions, width)
    combined: Reals  # a row
    scratch: Reals
    residual: Reals  # a canvas
    drifts: Reals  # one for each position
    counting: Ints  # 0, 1, 2, ...
    due: Ints  # positions
    patch_starts: Ints
    active: Ints  # slots
    start_u: Reals  # u⁰ of the slots that have just joined
    start_velocity: Reals  # and their f⁰

    @classmethod
    def fitting(cls, bases: Sequence[Basis], dtype: np.dtype) -> "Desk":
        positions = max(len(basis.position_rows) for basis in bases)
        capacity = max(_capacity(len(basis.position_rows), basis, dtype) for basis in bases)
        canvas = max(basis.canvas.size for basis in bases)
        return cls(
            table=aligned(capacity, dtype),
            combined=aligned(numbers_per_vector(dtype) + canvas + capacity, dtype),
            scratch=aligned(max(2 * canvas, capacity), dtype),
            residual=aligned(canvas, dtype),
            drifts=aligned(positions, dtype),
            counting=np.arange(positions),
            due=integers(positions),
            patch_starts=integers(positions),
            active=np.empty(capacity, np.int64),
            start_u=aligned(capacity, dtype, zeroed=False),
            start_velocity=aligned(capacity, dtype, zeroed=False),
        )


def _capacity(positions: int, basis: Basis, dtype: np.dtype) -> int:
    """Slots, with the padding that follows the last."""
    return positions * basis.width + whole_vectors(BUNDLE, dtype)
