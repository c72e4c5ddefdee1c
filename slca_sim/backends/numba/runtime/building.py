"""A kernel's machine code. Each routine is optimised and translated once in a process, whoever calls it."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from slca_sim.backends.numba.runtime.inference import Arguments
from slca_sim.backends.numba.runtime.lowering import Specialised
from slca_sim.backends.numba.runtime.machine_code import Processor, Unit, generate

PROCESSOR = Processor(*cpu_target.target_context.codegen().magic_tuple())
SHORT_ROUTINE = 150  # instructions before optimising; up to this many, LLVM may choose to inline it

_objects: dict[Specialised, bytes] = {}


class Binary(NamedTuple):
    symbol: str  # of the kernel
    objects: list[bytes]


def build(function: Callable[..., None], arguments: Arguments) -> Binary:
    with global_compiler_lock, _collector_paused():
        kernel = Specialised(function, arguments, is_inlined=False)
        needed = [kernel]
        for caller in needed:  # which grows
            unit, callees = _unit_of(caller)
            needed.extend(callee for callee in callees if callee not in needed)
            if caller not in _objects:
                _objects[caller] = generate(unit, PROCESSOR)
        return Binary(kernel.symbol, [_objects[routine] for routine in needed])


def _unit_of(function: Specialised) -> tuple[Unit, list[Specialised]]:
    """The function with all that is inlined into it, and the routines that these call."""
    members = [function]
    callees: list[Specialised] = []
    for member in members:  # which grows
        for callee in member.module.callees:
            if callee in members or callee in callees:
                continue
            joins = callee.is_inlined or callee.module.instructions <= SHORT_ROUTINE
            (members if joins else callees).append(callee)
    borrowed = dict.fromkeys(text for member in members for text in member.module.borrowed)
    return Unit(function.symbol, [*(member.module.text for member in members), *borrowed]), callees


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects, which Python's collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
