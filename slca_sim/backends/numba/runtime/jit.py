"""The decorators that compile functions: `kernel` for Python to call, and the others for kernels to call.

Numba types each function and writes it as LLVM code. The rest is done here, in `building`, since Numba would optimise
a routine and generate its machine code again within each routine above it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba.extending

from slca_sim.backends.numba.runtime.kernels import Kernel
from slca_sim.backends.numba.runtime.lowering import RoutineType

Function = TypeVar("Function", bound=Callable[..., object])
Compiled: TypeAlias = Any  # Numba's own annotations don't know how its functions are called

intrinsic: Callable[[Callable[..., object]], Compiled] = numba.extending.intrinsic  # type: ignore[assignment]


def kernel(function: Callable[..., None]) -> Compiled:
    """A function of arrays that Python calls, through `threads.run_kernel`. It is cached on disk."""
    return Kernel(function)


def routine(function: Function) -> Function:
    """A function that only kernels call. Unless it is short, it is compiled once for all of them."""
    return cast(Function, _Routine(function, is_inlined=False))


def inlined(function: Function) -> Function:
    """A routine that is so short, or so hot, that a call would cost as much as its work. Each call is a copy."""
    return cast(Function, _Routine(function, is_inlined=True))


def section(function: Function) -> Function:
    """A named part of its caller. It is inlined, so it gains from what the caller knows."""
    return cast(Function, _Routine(function, is_inlined=True))


class _Routine:
    def __init__(self, function: Callable[..., object], *, is_inlined: bool) -> None:
        self.__wrapped__ = function
        self.is_inlined = is_inlined
        self._numba_type_ = RoutineType(function, is_inlined=is_inlined)  # where `numba.typeof` looks
