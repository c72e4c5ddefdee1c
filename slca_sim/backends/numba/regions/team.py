"""Threads that share one sample. The leader calls a round, and everyone claims its pieces until none is left.

The leader waits only for pieces that are under way, never for a thread. So a helper that the system has put aside
costs nothing unless it holds a piece, and a leader alone does the whole round.
"""

from typing import NamedTuple

from slca_sim.backends.numba.runtime.counters import SPINS, add_to, publish, raise_to, read_counter, wait
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.llvm import CACHE_LINE
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, integers
from slca_sim.backends.numba.runtime.threads import is_set

DISMISSED = -1  # in place of a round
PATIENT_SPINS = 2**15  # longer than a piece takes, since a thread that has slept is late for the next round
BRIEF_SPINS = 2**6  # with more threads than cores, the one that is waited for may need this core
SPACING = CACHE_LINE // 8  # between counters, so that each has a cache line to itself


class Team(NamedTuple):
    size: int  # threads
    pieces: int  # in each round
    spins: int  # of a waiting thread, before it sleeps
    called: Ints  # the number of the latest round
    finished: Ints  # pieces, over all rounds
    claims: Ints  # for each piece, the latest round in which it was claimed

    @classmethod
    def of(cls, size: int, pieces: int, has_own_cores: bool) -> "Team":
        return cls(
            size=size,
            pieces=pieces,
            spins=PATIENT_SPINS if has_own_cores else BRIEF_SPINS,
            called=integers(SPACING),
            finished=integers(SPACING),
            claims=integers(pieces * SPACING),
        )


@inlined
def call_round(team: Team) -> int:
    """The leader begins a round, and gets its number. Helpers then see all that it has written."""
    number = team.called[0] + 1
    publish(team.called, number)
    return number


@inlined
def dismiss(team: Team) -> None:
    publish(team.called, DISMISSED)


@inlined
def piece_in_turn(team: Team, member: int, number: int, turn: int) -> int:
    """Each member takes its own share to and fro, so that it begins with what is in its cache.

    It then helps the others, from the ends that they come to last.
    """
    first = member * team.pieces // team.size
    end = (member + 1) * team.pieces // team.size
    is_own = turn < end - first
    if number % 2:
        return first + turn if is_own else (end - 1 - turn) % team.pieces
    return end - 1 - turn if is_own else (first + turn) % team.pieces


@inlined
def claim(team: Team, piece: int, number: int) -> bool:
    """It fails for a round that is over, since each of its pieces was claimed."""
    mark = at(team.claims, piece * SPACING)
    return read_counter(mark) < number and raise_to(mark, number) < number


@inlined
def finish_piece(team: Team) -> None:
    add_to(team.finished, 1)


@routine
def await_finish(team: Team, number: int) -> None:
    """The leader then sees all that the round has written."""
    waits = SPINS - team.spins
    while read_counter(team.finished) < number * team.pieces:
        waits = wait(waits)


@routine
def await_round(team: Team, latest: int, stop: Ints) -> int:
    """The number of a round after `latest`, or DISMISSED. The flag `stop` ends the wait if no leader ever started."""
    waits = SPINS - team.spins
    while not is_set(stop):
        number = read_counter(team.called)
        if number != latest:
            return number
        waits = wait(waits)
    return DISMISSED
