"""How kernels are compiled, cached and run on several threads."""

import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils

# Numba's own annotations know neither how intrinsics are called nor all of its options.
intrinsic: Any = numba.extending.intrinsic
overload: Any = numba.extending.overload
_njit: Any = numba.njit

# No fastmath, which would drop NaN checks. No reference counting, since Python allocates all the memory.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_FLUSH_BITS = 0x8040  # flush-to-zero and denormals-are-zero, in x86's MXCSR


def routine(function: Callable[..., Any], *, inline: bool = False) -> Any:
    """A function that only kernels call."""
    dispatcher = _njit(no_cpython_wrapper=True, forceinline=inline, **_OPTIONS)(function)
    # Left alone, Numba compiles a copy for every constant that a caller passes.
    if template := getattr(dispatcher, "get_call_template", None):
        dispatcher.get_call_template = lambda types, named: template(tuple(map(numba.types.unliteral, types)), named)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """A routine that is so short, or so hot, that a call would cost as much as its work."""
    return routine(function, inline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached on disk wherever a folder can be written."""
    folder, previous = _cache_folder(), numba.config.CACHE_DIR  # type: ignore[attr-defined]
    numba.config.CACHE_DIR = folder or previous  # type: ignore[attr-defined]
    try:
        return _njit(cache=folder is not None, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous  # type: ignore[attr-defined]


@cache
def _cache_folder() -> str | None:
    """A folder named after all the kernels' source: Numba alone notices a change only in a kernel's own file."""
    here = Path(__file__).parent
    package = here.parents[1]
    constants = [package / "integrators/control.py", package / "model/noise.py", package / "backends/protocol.py"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*sorted(here.rglob("*.py")), *constants]))
    user = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or "~/.cache"
    for root in (os.environ.get("NUMBA_CACHE_DIR"), here / "__pycache__", os.path.expanduser(f"{user}/slca_sim")):
        if not root or str(root).startswith("~"):
            continue
        folder = Path(root) / f"kernels-{digest.hexdigest()[:16]}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        return str(folder)
    return None


@intrinsic
def _set_flush_bits(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if not context.codegen().magic_tuple()[0].startswith("x86_64"):
            return
        word = cgutils.alloca_once(builder, ir.IntType(32))
        address = builder.bitcast(word, cgutils.voidptr_t)
        read, write = (
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), [address.type]), name)
            for name in ("llvm.x86.sse.stmxcsr", "llvm.x86.sse.ldmxcsr")
        )
        builder.call(read, [address])
        builder.store(builder.or_(builder.load(word), ir.IntType(32)(_FLUSH_BITS)), word)
        builder.call(write, [address])

    return numba.types.void(), emit


@kernel
def _flush_subnormals() -> None:
    """Make this thread take subnormal numbers for zero, for the rest of its life.

    Intel's cores are many times slower on them, and learned bases and decaying states are full of them.
    """
    _set_flush_bits()


def run_on_threads(
    function: Any, calls: Sequence[tuple[Any, ...]], stop: np.ndarray, tick: Callable[[], None] | None = None
) -> None:
    """Make each call of a kernel on a thread of its own, while this one stays free for `tick` and Ctrl-C.

    Kernels poll `stop`. The threads are made anew each time, which costs about 0.1 ms and, unlike a pool or Numba's
    `parallel=True`, is safe after a fork and when several threads call at once. Their floating-point mode
    ends with them.
    """
    for one, signature in ((function, tuple(map(numba.typeof, calls[0]))), (_flush_subnormals, ())):
        if signature not in one.overloads:
            one.compile(signature)
    errors: list[BaseException] = []
    finished = [threading.Event() for _ in calls]

    def work(arguments: tuple[Any, ...], done: threading.Event) -> None:
        try:
            _flush_subnormals()
            function(*arguments)
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    threads = [threading.Thread(target=work, args=pair) for pair in zip(calls, finished, strict=True)]
    try:
        for thread in threads:
            thread.start()
        for done in finished:
            while not done.wait(0.1):
                if tick:
                    tick()
    except BaseException:
        stop[0] = 1
        raise
    finally:
        for thread in threads:
            if thread.ident is not None:
                thread.join()
    if errors:
        raise errors[0]
