"""Running a kernel on several threads, which share a queue of work and can be stopped."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numpy.typing import DTypeLike

from slca_sim.backends.numba.runtime.jit import Compiled, inlined, intrinsic, kernel
from slca_sim.backends.numba.runtime.llvm import I32, I64, IS_X86, Definition, Typing, emit_call, emitting
from slca_sim.backends.numba.runtime.structs import Ints, Packed, integers

NO_WORK = -1
TICK_SECONDS = 0.1
_FLUSH_BITS = 0x8040  # flush-to-zero and denormals-are-zero, in x86's MXCSR


class Queue(NamedTuple):
    """The numbers up to `length`, which threads take in order."""

    length: int
    taken: Ints  # one counter
    stop: Ints  # one flag, which Python sets

    @classmethod
    def of(cls, length: int) -> "Queue":
        return cls(length=length, taken=integers(1), stop=integers(1))


@intrinsic
def _fetch_and_add(typing: Typing, counter: types.CPointer, amount: types.Integer) -> Definition:
    generate = emitting(lambda builder, pointer, value: builder.atomic_rmw("add", pointer, value, "monotonic"))
    return types.int64(counter, types.int64), generate


@intrinsic
def is_set(typing: Typing, flag: types.CPointer) -> Definition:
    """Read a flag that another thread may set."""

    def emit(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
        return builder.icmp_signed("!=", builder.load_atomic(pointer, "monotonic", align=8), I64(0))

    return types.boolean(flag), emitting(emit)


@inlined
def take(queue: Queue, count: int) -> int:
    """Claim the next `count` numbers, or those that are left. Returns the first of them, or NO_WORK."""
    if is_set(queue.stop):
        return NO_WORK
    first = _fetch_and_add(queue.taken, count)
    return first if first < queue.length else NO_WORK


@intrinsic
def _set_flush_bits(typing: Typing) -> Definition:
    def emit(builder: ir.IRBuilder) -> None:
        if not IS_X86:
            return
        mode = cgutils.alloca_once(builder, I32)
        address = builder.bitcast(mode, cgutils.voidptr_t)
        emit_call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), address)
        builder.store(builder.or_(builder.load(mode), I32(_FLUSH_BITS)), mode)
        emit_call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), address)

    return types.void(), emitting(emit)


@kernel
def _flush_subnormals() -> None:
    """Make this thread take subnormal numbers for zero, for the rest of its life.

    Intel's cores are many times slower on them, and learned bases and decaying states are full of them.
    """
    _set_flush_bits()


class _Worker(threading.Thread):
    def __init__(self, function: Compiled, arguments: Sequence[np.ndarray]) -> None:
        super().__init__()
        self.function = function
        self.arguments = arguments
        self.error: BaseException | None = None
        self.finished = threading.Event()

    def run(self) -> None:
        try:
            _flush_subnormals()
            self.function(*self.arguments)
        except BaseException as error:
            self.error = error
        finally:
            self.finished.set()


def run_kernel(
    function: Compiled,
    dtype: DTypeLike,
    calls: Sequence[Sequence[Packed | np.ndarray]],
    queue: Queue,
    tick: Callable[[], None] = lambda: None,
) -> None:
    """Make each call on a thread of its own, while this one stays free for `tick` and Ctrl-C, which stop `queue`.

    The kernel gets the words of each `Packed`, and last a prototype of `dtype`. The threads are made anew each time,
    which costs about 0.1 ms and, unlike a pool or Numba's `parallel=True`, is safe after a fork and when several
    threads call at once. Their floating-point mode ends with them.
    """
    prototype = np.empty(0, dtype)
    workers = [_Worker(function, [*map(_as_array, call), prototype]) for call in calls]
    # Here, where Ctrl-C can end it.
    function.prepared(workers[0].arguments, len(workers))
    _flush_subnormals.prepared([])
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            while not worker.finished.wait(TICK_SECONDS):
                tick()
    except BaseException:
        queue.stop[0] = 1
        raise
    finally:
        for worker in workers:
            if worker.ident is not None:
                worker.join()
    for worker in workers:
        if worker.error is not None:
            raise worker.error


def _as_array(argument: Packed | np.ndarray) -> np.ndarray:
    return argument.words if isinstance(argument, Packed) else argument
