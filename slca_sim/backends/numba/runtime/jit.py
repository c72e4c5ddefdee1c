"""The decorators that compile functions: `kernel` for Python to call, and the others for kernels to call."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numba.extending

from slca_sim.backends.numba.runtime.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., object])
Compiled: TypeAlias = Any  # Numba's own annotations know neither how its functions are called nor all of its options

intrinsic: Callable[[Callable[..., object]], Compiled] = numba.extending.intrinsic  # type: ignore[assignment]
_njit: Compiled = numba.njit

# No fastmath, which would drop NaN checks. No reference counting, since Python allocates all the memory.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., None]) -> Compiled:
    """A function that Python calls, through `threads.run_kernel`. It is cached on disk."""
    dispatcher = _njit(**_OPTIONS)(function)
    dispatcher._cache = KernelCache(dispatcher)  # noqa: SLF001 (Numba has no other way to give a function its cache)
    return dispatcher


def routine(function: Function) -> Function:
    """A function that only kernels call."""
    return _for_kernels(function)


def inlined(function: Function) -> Function:
    """A routine that is so short, or so hot, that a call would cost as much as its work."""
    return _for_kernels(function, forceinline=True)


def section(function: Function) -> Function:
    """A named part of its caller, which Numba pastes in before it compiles.

    Numba optimises a routine again inside each routine above it, so every level of calls above the matrix product
    costs seconds of compiling. A section adds no level.
    """
    return _for_kernels(function, inline="always")


def _for_kernels(function: Callable[..., object], **options: object) -> Compiled:
    dispatcher = _njit(no_cpython_wrapper=True, **_OPTIONS, **options)(function)
    if numba.extending.is_jitted(dispatcher):
        _ignore_literals(dispatcher)
    return dispatcher


def _ignore_literals(dispatcher: Compiled) -> None:
    """Left alone, Numba compiles a copy of a routine for every constant that a caller passes."""
    template = dispatcher.get_call_template
    plain = numba.types.unliteral

    def plain_template(positional: tuple[numba.types.Type, ...], named: dict[str, numba.types.Type]) -> object:
        return template(tuple(map(plain, positional)), {name: plain(kind) for name, kind in named.items()})

    dispatcher.get_call_template = plain_template
