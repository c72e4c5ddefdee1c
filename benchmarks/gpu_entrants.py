"""Who takes part in each job of gpu.py, and how one row is measured."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias
from unittest import mock

import numpy as np
from gpu_jobs import Adaptive, Answer, Euler, Job, Setting
from gpu_libraries import Jax, Library, Torch
from gpu_peers import diffrax_solver, solver_of
from gpu_stopwatch import Stopwatch, watch_cupy

import slca_sim as slca
from slca_sim import backends
from slca_sim.backends import cupy as gpu
from slca_sim.backends import paths

PEERS = ("jax", "diffrax", "torch")
MOST_WARM_CALLS = 7
WARM_SECONDS = 0.5  # no further call starts after this long

Row: TypeAlias = dict[str, Any]  # as it appears in the JSON


class Entry(NamedTuple):
    """A row to be measured."""

    job: Job
    samples: int
    library: str
    form: str  # words, such as "factored tf32"
    reference: Answer

    @property
    def heading(self) -> Row:
        return {"job": self.job.name, "samples": self.samples, "library": self.library, "form": self.form}


class Solver(NamedTuple):
    solve: Callable[[np.ndarray, Setting], Answer]  # from the host to the host
    settings: Sequence[Setting]
    stopwatch: Stopwatch


def forms(library: str, job: Job, on_gpu: bool) -> list[str]:
    """Each that might be the library's fastest. Ours is held to the one without a name."""
    is_dense = isinstance(job.model, slca.Layer)
    if library == "cupy":
        return ["", "array"] if is_dense and isinstance(job, Euler | Adaptive) else [""]
    if library == "numba":
        return [""]
    if (library == "diffrax") != isinstance(job, Adaptive):
        return []
    if library == "diffrax":
        return ["Heun", "Bosh3", "Tsit5"]
    plain = ["W", "factored"] if is_dense else ["factored"]
    if not on_gpu:
        return plain
    both_precisions = [*plain, *(f"{form} tf32" for form in plain)]
    return both_precisions if library == "jax" else [plain[0], *(f"{form} graph" for form in both_precisions)]


def measure(entry: Entry, on_gpu: bool) -> Row:
    job = entry.job
    x = job.batch(entry.samples)
    solver = _solver(entry, on_gpu)
    first_seconds = None
    for setting in solver.settings:
        call = partial(solver.solve, x, setting)
        seconds, answer = _timed(call)
        first_seconds = first_seconds or seconds
        error = job.error(answer, entry.reference)
        if error <= job.most_error or not math.isfinite(error):
            break
    warm: list[float] = []
    while len(warm) < MOST_WARM_CALLS and sum(warm) < WARM_SECONDS:
        seconds, answer = _timed(call)
        warm.append(seconds)
    # A warm call reuses what the first one built, so it may be wrong where that was right.
    error = float(np.maximum(error, job.error(answer, entry.reference)))
    row = {"setting": setting, "first_seconds": first_seconds, "seconds": min(warm), "error": error}
    if not error <= job.most_error:
        row["reason"] = f"its error is above {job.most_error:g}"
    if entry.library == "numba":
        return row | {"kernel_seconds": 0.0, "copy_seconds": 0.0, "host_seconds": min(warm)}
    if entry.library == "cupy" and not entry.form:
        row["auto"] = _what_auto_takes(job, x, setting)
    return row | solver.stopwatch.split(call)


def _timed(call: Callable[[], Answer]) -> tuple[float, Answer]:
    began = time.perf_counter()
    answer = call()
    return time.perf_counter() - began, answer


def _solver(entry: Entry, on_gpu: bool) -> Solver:
    job = entry.job
    words = entry.form.split()
    if entry.library == "numba":
        return Solver(partial(job.solve, backend="numba"), job.our_settings, Stopwatch(lambda: None))
    if entry.library == "cupy":
        return Solver(partial(_on_the_card, job, "array" in words), job.our_settings, _prepared_cupy())
    library: Library
    if entry.library == "torch":
        library = Torch(on_gpu, tf32="tf32" in words, graph="graph" in words)
    else:
        library = Jax(on_gpu, tf32="tf32" in words)
    if entry.library == "diffrax":
        return _peer_solver(job, library, diffrax_solver(job, library, entry.form))
    return _peer_solver(job, library, solver_of(job, library, factored="factored" in words))


def _peer_solver(job: Job, library: Library, function: Callable[..., list]) -> Solver:
    """Its kernels are all that lies between the two copies."""
    stopwatch = Stopwatch(lambda: None)
    compiled = library.compiled(function)
    upload = stopwatch.timed("upload", lambda x: library.wait(library.upload(x)))
    run = stopwatch.timed("run", lambda x, setting: library.wait(compiled(x, setting)))
    download = stopwatch.timed("download", library.download)
    return Solver(lambda x, setting: list(map(download, run(upload(x), setting))), job.peer_settings, stopwatch)


@cache
def _prepared_cupy() -> Stopwatch:
    """Every row is checked by itself, so the test before first use is left out: its failure would lose them all."""
    import cupy

    gpu.obstacle = lambda: None
    return watch_cupy(cupy)


def _on_the_card(job: Job, by_array_path: bool, x: np.ndarray, setting: Setting) -> Answer:
    forced = mock.patch.object(gpu.CupyBackend, "stepping_paths", lambda *_: (paths.GPU_ARRAY,))
    with forced if by_array_path else nullcontext():
        return job.solve(x, setting, backend="cupy")


class _Chosen(Exception):
    """Ends a job once its back end is known."""


def _what_auto_takes(job: Job, x: np.ndarray, setting: Setting) -> str:
    choose = backends._automatic  # noqa: SLF001

    def choose_and_stop(*arguments: object) -> None:
        raise _Chosen(choose(*arguments))

    try:
        with mock.patch.object(backends, "_automatic", choose_and_stop):
            job.solve(x, setting)
    except _Chosen as chosen:
        return str(chosen)
    return "numpy"  # a brief job, which never comes to that choice
