"""Threads that share one sample. The leader calls a round, and everyone claims its pieces until none is left.

The leader waits only for pieces that are under way, never for a thread. So a helper that the system has put aside
costs nothing unless it holds a piece, and a leader alone does the whole round.
"""

import sys
from typing import NamedTuple

from llvmlite import ir
from numba.core import types

from slca_sim.backends.numba.runtime.jit import inlined, intrinsic, routine
from slca_sim.backends.numba.runtime.llvm import CACHE_LINE, I32, IS_X86, Definition, Typing, emit_call, emitting
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, integers
from slca_sim.backends.numba.runtime.threads import is_set

DISMISSED = -1  # in place of a round
SPINS = 8192  # about as long as a piece takes; after that, a waiting thread sleeps and leaves its core to others
SPACING = CACHE_LINE // 8  # between counters, so that each has a cache line to itself

# The C library's function that sleeps, and a short time in its unit.
_SLEEP, _NAP = ("Sleep", 1) if sys.platform == "win32" else ("usleep", 50)


class Team(NamedTuple):
    size: int  # threads
    pieces: int  # in each round
    called: Ints  # the number of the latest round
    finished: Ints  # pieces, over all rounds
    claims: Ints  # for each piece, the latest round in which it was claimed

    @classmethod
    def of(cls, size: int, pieces: int) -> "Team":
        return cls(
            size=size,
            pieces=pieces,
            called=integers(SPACING),
            finished=integers(SPACING),
            claims=integers(pieces * SPACING),
        )


@inlined
def call_round(team: Team) -> int:
    """The leader begins a round, and gets its number. Helpers then see all that it has written."""
    number = team.called[0] + 1
    _publish(team.called, number)
    return number


@inlined
def dismiss(team: Team) -> None:
    _publish(team.called, DISMISSED)


@inlined
def piece_in_turn(team: Team, member: int, turn: int) -> int:
    """Each member begins with its own share, which is in its cache, and then helps the others from their far end."""
    first = member * team.pieces // team.size
    share = (member + 1) * team.pieces // team.size - first
    return first + turn if turn < share else (first + share - 1 - turn) % team.pieces


@inlined
def claim(team: Team, piece: int, number: int) -> bool:
    """It fails for a round that is over, since each of its pieces was claimed."""
    mark = at(team.claims, piece * SPACING)
    return _read(mark) < number and _raise_to(mark, number) < number


@inlined
def finish_piece(team: Team) -> None:
    _add(team.finished, 1)


@routine
def await_finish(team: Team, number: int) -> None:
    """The leader then sees all that the round has written."""
    waits = 0
    while _read(team.finished) < number * team.pieces:
        waits = _wait(waits)


@routine
def await_round(team: Team, latest: int, stop: Ints) -> int:
    """The number of a round after `latest`, or DISMISSED. The flag `stop` ends the wait if no leader ever started."""
    waits = 0
    while not is_set(stop):
        number = _read(team.called)
        if number != latest:
            return number
        waits = _wait(waits)
    return DISMISSED


@inlined
def _wait(waits: int) -> int:
    if waits < SPINS:
        _pause()
    else:
        _sleep()
    return waits + 1


@intrinsic
def _pause(typing: Typing) -> Definition:
    def emit(builder: ir.IRBuilder) -> None:
        if IS_X86:
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), emitting(emit)


@intrinsic
def _sleep(typing: Typing) -> Definition:
    def emit(builder: ir.IRBuilder) -> None:
        emit_call(builder, _SLEEP, ir.VoidType(), I32(_NAP))

    return types.void(), emitting(emit)


@intrinsic
def _read(typing: Typing, counter: types.CPointer) -> Definition:
    return types.int64(counter), emitting(lambda builder, pointer: builder.load_atomic(pointer, "acquire", align=8))


@intrinsic
def _publish(typing: Typing, counter: types.CPointer, value: types.Integer) -> Definition:
    def emit(builder: ir.IRBuilder, pointer: ir.Value, number: ir.Value) -> None:
        builder.store_atomic(number, pointer, "release", align=8)

    return types.void(counter, types.int64), emitting(emit)


@intrinsic
def _raise_to(typing: Typing, counter: types.CPointer, value: types.Integer) -> Definition:
    """Returns what the counter was."""
    generate = emitting(lambda builder, pointer, number: builder.atomic_rmw("max", pointer, number, "acq_rel"))
    return types.int64(counter, types.int64), generate


@intrinsic
def _add(typing: Typing, counter: types.CPointer, value: types.Integer) -> Definition:
    generate = emitting(lambda builder, pointer, number: builder.atomic_rmw("add", pointer, number, "release"))
    return types.int64(counter, types.int64), generate
