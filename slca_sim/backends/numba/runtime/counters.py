"""Counters by which threads wait for each other. A thread that sees a count also sees all that was written before."""

import sys

from llvmlite import ir
from numba.core import types

from slca_sim.backends.numba.runtime.jit import inlined, intrinsic
from slca_sim.backends.numba.runtime.llvm import I32, IS_X86, Definition, Typing, emit_call, emitting

SPINS = 8192  # about as long as a short task takes; after that, a waiting thread sleeps and leaves its core to others

# The C library's function that sleeps, and a short time in its unit.
_SLEEP, _NAP = ("Sleep", 1) if sys.platform == "win32" else ("usleep", 50)


@inlined
def wait(waits: int) -> int:
    """Let a moment pass, after so many `waits` in a row. Returns one more."""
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
def read_counter(typing: Typing, counter: types.CPointer) -> Definition:
    return types.int64(counter), emitting(lambda builder, pointer: builder.load_atomic(pointer, "acquire", align=8))


@intrinsic
def publish(typing: Typing, counter: types.CPointer, value: types.Integer) -> Definition:
    def emit(builder: ir.IRBuilder, pointer: ir.Value, number: ir.Value) -> None:
        builder.store_atomic(number, pointer, "release", align=8)

    return types.void(counter, types.int64), emitting(emit)


@intrinsic
def raise_to(typing: Typing, counter: types.CPointer, value: types.Integer) -> Definition:
    """Returns what the counter was."""
    generate = emitting(lambda builder, pointer, number: builder.atomic_rmw("max", pointer, number, "acq_rel"))
    return types.int64(counter, types.int64), generate


@intrinsic
def add_to(typing: Typing, counter: types.CPointer, value: types.Integer) -> Definition:
    """Returns what the counter was."""
    generate = emitting(lambda builder, pointer, number: builder.atomic_rmw("add", pointer, number, "acq_rel"))
    return types.int64(counter, types.int64), generate
