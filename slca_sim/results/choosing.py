"""Finding the samples and times that a user names among those that a run holds."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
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
    slack = 1e-7 * saved[-1]
    if isinstance(times, slice):
        if times.step is not None:
            raise ArgumentError("times, as a slice, is a span of time and takes no step; pass run.t[::step] instead")
        start = 0.0 if times.start is None else checks.number("times", times.start, at_least=0)
        stop = saved[-1] if times.stop is None else checks.number("times", times.stop, at_least=0)
        rows = np.flatnonzero((saved >= start - slack) & (saved <= stop + slack))
    else:
        wanted = checks.frozen_array("times", times).reshape(-1)
        rows = np.searchsorted((saved[1:] + saved[:-1]) / 2, wanted)
        for time, nearest in zip(wanted, saved[rows], strict=True):
            if abs(time - nearest) > slack:
                raise ArgumentError(f"times has {time:g}, which was not saved; the nearest is {nearest:.10g}")
    if not rows.size:
        raise ArgumentError(f"times chooses nothing: the run is saved from {saved[0]:g} to {saved[-1]:g}")
    return np.unique(rows)
