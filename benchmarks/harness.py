"""Timing and reporting for the CPU benchmarks."""

import os
import statistics
import time
from collections.abc import Callable

import numpy as np

from slca_sim import machine

PAUSE_SECONDS = 0.2  # lets the other side's worker threads stop spinning


def seconds(job: Callable[[], object], repeats: int) -> float:
    """The median of warm calls."""
    time.sleep(PAUSE_SECONDS)
    job()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def fastest(forms: dict[str, Callable[[], object]], repeats: int) -> tuple[str, float]:
    """A peer's best form, found with one call of each, and its time."""
    name = min(forms, key=lambda name: seconds(forms[name], 1))
    return name, seconds(forms[name], repeats)


def relative_difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.linalg.norm(np.ravel(ours) - np.ravel(theirs)) / np.linalg.norm(np.ravel(theirs)))


def require_agreement(what: str, ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    difference = relative_difference(ours, theirs)
    if not difference <= tolerance:
        raise SystemExit(f"{what} disagrees with slca_sim by {difference:.1e}, so it is not timed")


def print_hardware() -> None:
    forced = os.environ.get("OPENBLAS_CORETYPE")
    note = f"; OpenBLAS is held to its {forced} kernels" if forced else ""
    print(f"{machine.cpu_name()}, {machine.thread_count()} threads{note}\n")


def print_row(*cells: object, header: bool = False) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def milliseconds(duration: float) -> str:
    decimals = 1 if duration < 0.1 else 0
    return f"{duration * 1000:,.{decimals}f} ms"
