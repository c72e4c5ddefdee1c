"""What a run consists of, in memory and in a file alike."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from slca_sim.model.arrays import length
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.variables import Recording
from slca_sim.results.lazy import Selection
from slca_sim.results.spikes import Spikes


@dataclass(frozen=True, eq=False)
class Header:
    """All that is known of a run before it starts."""

    recording: Recording
    settings: dict[str, Any]  # the config; that of a new run lacks the conditions
    labels: np.ndarray | None
    u0: np.ndarray | None  # (samples, neurons); None for zero

    @cached_property
    def config(self) -> dict[str, Any]:
        """Made on demand, since to spell out thousands of currents takes many times as long as to simulate them."""
        if "currents" in self.settings:
            return self.settings
        return self.settings | self.recording.experiment.conditions.as_json()

    @cached_property
    def circuit(self) -> Circuit | None:
        """None unless the run is on a clock."""
        experiment = self.recording.experiment
        conditions = experiment.conditions
        if not conditions.clocked:
            return None
        network = experiment.network_at(0.0)
        return Circuit(conditions.neuron, network, self.settings["dt"], conditions.delay, self.settings["stages"])


class Snapshot(NamedTuple):
    """All that a run on a clock needs in order to go on."""

    steps: int
    state: np.ndarray  # as `Circuit` lays it out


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
    snapshot: Snapshot | None = None  # of a run on a clock
    path_notes: np.ndarray | None = None  # (samples, notes): the stepper's own, on which its next steps may depend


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

    def last_snapshot(self) -> Snapshot | None:
        """Of a run on a clock: at its ending, or else at its last row."""

    def spike_count(self) -> int:
        """The entries that were recorded up to the ending, or else up to the last row."""

    def spikes(self, part: slice) -> Spikes: ...

    def save(self, path: str | PathLike[str], overwrite: bool) -> Path:
        """Write a whole run file."""
