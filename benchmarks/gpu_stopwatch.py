"""Where one call's time goes: to kernels, to copies, or to the host.

The card is waited for round every launch and copy, so nothing overlaps, and the three add up to a little more than the
plain call takes. A kernel's time includes its launch.
"""

import time
from collections import Counter
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

COPIES = ("upload", "download")
UNNAMED = "array code"  # what was still running when something with a name began

Result = TypeVar("Result")


class Stopwatch:
    def __init__(self, wait: Callable[[], object]) -> None:
        self._wait = wait
        self._seconds: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._is_watching = False

    def timed(self, name: str, function: Callable[..., Result]) -> Callable[..., Result]:
        """The same function, which counts under this name during `split`."""

        def watched(*arguments: object, **options: object) -> Result:
            if not self._is_watching:
                return function(*arguments, **options)
            self._finish_unnamed()
            self._is_watching = False  # what it calls in turn is part of it
            began = time.perf_counter()
            result = function(*arguments, **options)
            self._wait()
            self._seconds[name] += time.perf_counter() - began
            self._counts[name] += 1
            self._is_watching = True
            return result

        return watched

    def split(self, call: Callable[[], object]) -> dict[str, Any]:
        self._seconds.clear()
        self._counts.clear()
        self._is_watching = True
        began = time.perf_counter()
        try:
            call()
        finally:
            self._is_watching = False
        whole = time.perf_counter() - began
        copies = sum(self._seconds[name] for name in COPIES)
        return {
            "kernel_seconds": self._seconds.total() - copies,
            "copy_seconds": copies,
            "host_seconds": whole - self._seconds.total(),
            "parts": {
                name: {"calls": self._counts[name], "seconds": seconds} for name, seconds in self._seconds.most_common()
            },
        }

    def _finish_unnamed(self) -> None:
        began = time.perf_counter()
        self._wait()
        self._seconds[UNNAMED] += time.perf_counter() - began


class _TimedKernel:
    def __init__(self, kernel: Callable[..., None], launch: Callable[..., None]) -> None:
        vars(self).update(_kernel=kernel, _launch=launch)

    def __call__(self, *arguments: object, **options: object) -> None:
        self._launch(*arguments, **options)

    def __getattr__(self, name: str) -> object:
        return getattr(self._kernel, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._kernel, name, value)


def watch_cupy(cupy: ModuleType) -> Stopwatch:
    """From now on, for its copies, its products and every kernel that is compiled."""
    stopwatch = Stopwatch(cupy.cuda.runtime.deviceSynchronize)
    compile_module = cupy.RawModule

    def watched_module(**options: object) -> SimpleNamespace:
        module = compile_module(**options)

        def get_function(name: str) -> _TimedKernel:
            kernel = module.get_function(name)
            return _TimedKernel(kernel, stopwatch.timed(name, kernel))

        return SimpleNamespace(get_function=get_function)

    cupy.RawModule = watched_module
    cupy.array = stopwatch.timed("upload", cupy.array)
    for method, name in (("get", "download"), ("dot", "cuBLAS"), ("__matmul__", "cuBLAS")):
        setattr(cupy.ndarray, method, stopwatch.timed(name, getattr(cupy.ndarray, method)))
    return stopwatch
