"""A kernel's machine code. Each routine is optimised and translated once in a process, whoever calls it."""

import gc
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from slca_sim.backends.numba.runtime.helper import Helper
from slca_sim.backends.numba.runtime.inference import Arguments
from slca_sim.backends.numba.runtime.lowering import Specialised, watching_routines
from slca_sim.backends.numba.runtime.machine_code import Processor, Unit

PROCESSOR = Processor(*cpu_target.target_context.codegen().magic_tuple())
SHORT_ROUTINE = 150  # instructions before optimising; up to this many, LLVM may choose to inline it

_objects: dict[str, bytes] = {}  # by symbol


class Binary(NamedTuple):
    symbol: str  # of the kernel
    objects: list[bytes]


def build(function: Callable[..., None], arguments: Arguments, *, with_helper: bool) -> Binary:
    with global_compiler_lock, _collector_paused(), closing(Helper(PROCESSOR)) as helper:

        def offer(routine: Specialised) -> None:
            if with_helper and not _joins_its_callers(routine):
                helper.offer(_unit_of(routine)[0])

        with watching_routines(offer):
            kernel = Specialised(function, arguments, is_inlined=False)
        units = _units_from(kernel)
        _objects.update(helper.collect([unit for unit in units if unit.symbol not in _objects]))
        return Binary(kernel.symbol, [_objects[unit.symbol] for unit in units])


def _units_from(kernel: Specialised) -> list[Unit]:
    """Of the kernel, and of every routine that it leads to."""
    units = []
    needed = [kernel]
    for caller in needed:  # which grows
        unit, callees = _unit_of(caller)
        units.append(unit)
        needed += [callee for callee in callees if callee not in needed]
    return units


def _joins_its_callers(routine: Specialised) -> bool:
    return routine.is_inlined or routine.module.instructions <= SHORT_ROUTINE


def _unit_of(function: Specialised) -> tuple[Unit, list[Specialised]]:
    """The function with all that is inlined into it, and the routines that these call."""
    members = [function]
    callees: list[Specialised] = []
    for member in members:  # which grows
        for callee in member.module.callees:
            if callee in members or callee in callees:
                continue
            (members if _joins_its_callers(callee) else callees).append(callee)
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
