"""What one thread is given for one call of `advance`."""

from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import Geometry, LinkData
from slca_sim.backends.numba.regions.region import Desk
from slca_sim.backends.numba.regions.team import Team
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Reals, unpacker
from slca_sim.backends.numba.runtime.threads import Queue
from slca_sim.backends.numba.stepping.job import Progress, Saves
from slca_sim.backends.numba.stepping.rule import Rule


class Supply(NamedTuple):
    """What the samples bring, a row each."""

    inputs: int  # numbers in a row of `x`
    x: Reals
    has_ramp: bool
    ramp: Reals  # dx/dt
    mask: Reals
    has_current: bool
    current: Reals  # over the whole network


class Call(NamedTuple):
    """What all threads have in common."""

    origin: float  # of the grid of fixed steps
    end: float  # of the segment
    until: float
    neurons: int
    supply: Supply
    state: Progress
    saves: Saves
    queued_samples: Ints
    queue: Queue  # of places in `queued_samples`


class Board(NamedTuple):
    """Where a team's leader and its regions write to each other."""

    order: Ints  # the whole numbers of the order in force
    order_times: Doubles  # and its others
    reports: Doubles  # a row for each region
    first_regions: Ints  # of each layer, and then their count
    step_ends: Doubles  # in the block so far


class Seat(NamedTuple):
    member: int  # of its team; the leader is 0
    team: Team
    board: Board
    desk: Desk
    weights: Doubles  # of the slopes, for interpolation
    rule: Rule
    call: Call


class Stair(NamedTuple):
    """The way up from one layer to the next."""

    link: LinkData
    below: Geometry
    channels: int  # groups at each position below
    sigma: Reals
    linked: Reals


unpack_seat = unpacker(Seat)
unpack_stair = unpacker(Stair)
