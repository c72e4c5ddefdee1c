"""What one thread is given for one leg."""

from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import Geometry, LinkData
from slca_sim.backends.numba.equation.series import Series
from slca_sim.backends.numba.regions.region import Desk
from slca_sim.backends.numba.regions.team import Team
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Reals, unpacker
from slca_sim.backends.numba.runtime.threads import Queue
from slca_sim.backends.numba.stepping.rule import Rule


class Itinerary(NamedTuple):
    """The segments of one leg. Its series and arrays begin at the first of them."""

    first_segment: int  # in the course
    segments: int
    sheets: Series
    jobs: Series
    input_length: int  # numbers in a row of a job's `x`
    # The logbook.
    first_step: float
    places: Ints
    steps_after: Ints  # (segments, samples)
    unstable_steps: Ints  # the same
    samples: int  # in the batch


class Board(NamedTuple):
    """Where a team's leader and its regions write to each other."""

    order: Ints  # the whole numbers of the order in force
    order_times: Doubles  # and its others
    reports: Doubles  # a row for each region
    first_regions: Ints  # of each layer, and then their count
    step_ends: Doubles  # in the block so far
    pause: Doubles  # where a block stands that reaches beyond the last leg


class Seat(NamedTuple):
    member: int  # of its team; the leader is 0
    team: Team
    board: Board
    desk: Desk
    weights: Doubles  # of the slopes, for interpolation
    rule: Rule
    itinerary: Itinerary
    queued_samples: Ints
    queue: Queue  # of places in `queued_samples`


class Stair(NamedTuple):
    """The way up from one layer to the next."""

    link: LinkData
    below: Geometry
    channels: int  # groups at each position below
    sigma: Reals
    kept: Reals  # scratch for what a projection is given
    linked: Reals


unpack_seat = unpacker(Seat)
unpack_stair = unpacker(Stair)
