"""Finding the samples and times that a user names among those that a run holds."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.model.times import nearest, same_time
from slca_sim.results.run import Run, contents_of


def check_run(run: object) -> Run:
    """`run`, if it is a `Run` that has rows."""
    if not isinstance(run, Run):
        fix = " Read it with load_run first." if isinstance(run, str | Path) else ""
        raise ArgumentError(f"run must be a Run, not {type(run).__name__}.{fix}")
    if not len(run.t):
        raise ArgumentError(f"run is {run.status}, and has no saved times")
    return run


def sample_columns(run: Run, name: str, samples: Indices | None) -> np.ndarray:
    """Where the simulated samples with these indices lie on the sample axis of the run's variables."""
    if samples is None:
        return np.arange(len(run.samples))
    columns = np.full(contents_of(run).experiment.samples, -1)
    columns[run.samples] = np.arange(len(run.samples))
    wanted = checks.indices(name, samples, len(columns))
    if (columns[wanted] < 0).any():
        kept = ", ".join(map(str, run.samples[:12])) + ", ..." * (len(run.samples) > 12)
        raise ArgumentError(f"{name}: sample {wanted[columns[wanted] < 0][0]} was not recorded; the run has {kept}")
    return columns[wanted]


def time_rows(saved: np.ndarray, times: ArrayLike | slice | None) -> np.ndarray:
    """The rows that hold `times`, in increasing order. A time that was not saved is refused, never interpolated."""
    if times is None:
        return np.arange(len(saved))
    rows = _rows_within(saved, times) if isinstance(times, slice) else _rows_at(saved, times)
    if not rows.size:
        raise ArgumentError(f"times chooses nothing: the run is saved from {saved[0]:g} to {saved[-1]:g}")
    return np.unique(rows)


def _rows_within(saved: np.ndarray, span: slice) -> np.ndarray:
    if span.step is not None:
        raise ArgumentError("times, as a slice, is a span of time and takes no step; pass run.t[::step] instead")
    start = 0.0 if span.start is None else checks.number("times", span.start, at_least=0)
    stop = saved[-1] if span.stop is None else checks.number("times", span.stop, at_least=0)
    started = (saved >= start) | same_time(saved, start, typed=True)
    not_stopped = (saved <= stop) | same_time(saved, stop, typed=True)
    return np.flatnonzero(started & not_stopped)


def _rows_at(saved: np.ndarray, times: ArrayLike) -> np.ndarray:
    wanted = checks.frozen_array("times", times).reshape(-1)
    rows = nearest(wanted, saved)
    unsaved = np.flatnonzero(~same_time(wanted, saved[rows], typed=True))
    if unsaved.size:
        index = unsaved[0]
        raise ArgumentError(
            f"times has {wanted[index]:.10g}, which was not saved; the nearest is {saved[rows[index]]:.10g}"
        )
    return rows
