"""What a run consists of, in memory and in a file alike."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from slca_sim.model.arrays import length
from slca_sim.model.variables import Recording
from slca_sim.results.lazy import Selection


@dataclass(frozen=True, eq=False)
class Header:
    """All that is known of a run before it starts."""

    recording: Recording
    config: dict[str, Any]
    labels: np.ndarray | None
    u0: np.ndarray | None  # (samples, neurons); None for zero


@dataclass(frozen=True, eq=False)
class Ending:
    """Where each sample stopped, and what it cost. A run also starts from one, so that resuming is no special case."""

    u: np.ndarray  # (samples, neurons)
    status: np.ndarray
    t: np.ndarray
    next_step: np.ndarray
    steps: np.ndarray
    rejected: np.ndarray
    evaluations: np.ndarray
    settle_time: np.ndarray
    u0_length: np.ndarray  # of the state at time 0, by which settling is judged


def beginning(u: np.ndarray) -> Ending:
    """Samples at `u` and time 0."""
    count = len(u)
    return Ending(
        u=u,
        status=np.full(count, "finished"),
        t=np.zeros(count),
        next_step=np.zeros(count),
        steps=np.zeros(count, np.int64),
        rejected=np.zeros(count, np.int64),
        evaluations=np.zeros(count, np.int64),
        settle_time=np.full(count, np.nan),
        u0_length=length(u).astype(np.float64),
    )


class Source(Protocol):
    """Where a run's rows are: in memory or in a file."""

    header: Header
    status: str
    rows: int

    @property
    def path(self) -> Path | None:
        """None for a run in memory."""

    def times(self) -> np.ndarray: ...

    def read(self, layer: int, name: str, selection: Selection) -> np.ndarray: ...

    def ending(self) -> Ending | None:
        """None if the run has not got that far."""

    def save(self, path: str | PathLike[str], overwrite: bool) -> Path:
        """Write a whole run file."""
