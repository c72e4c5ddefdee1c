"""A run whose rows are held in memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slca_sim.model.variables import Key
from slca_sim.results.lazy import Selection
from slca_sim.results.record import Ending, Header, Snapshot
from slca_sim.results.spikes import Spikes
from slca_sim.storage.files import FilePath
from slca_sim.storage.runs.copying import write_whole
from slca_sim.storage.runs.layout import Destination


@dataclass(eq=False)
class HeldRun:
    """A `Source` in memory."""

    header: Header
    t: np.ndarray
    arrays: dict[Key, np.ndarray]
    end: Ending | None
    rows: int
    status: str = "finished"
    path: None = None
    all_spikes: Spikes | None = None

    def times(self) -> np.ndarray:
        return self.t

    def read(self, layer: int, name: str, selection: Selection) -> np.ndarray:
        values = self.arrays[layer, name]
        return values[selection] if selection else values

    def ending(self) -> Ending | None:
        return self.end

    def last_snapshot(self) -> Snapshot | None:
        return None if self.end is None else self.end.snapshot

    def spike_count(self) -> int:
        return 0 if self.all_spikes is None else len(self.all_spikes)

    def spikes(self, part: slice) -> Spikes:
        assert self.all_spikes is not None
        return self.all_spikes[part]

    def save(self, path: FilePath, overwrite: bool) -> Path:
        return write_whole(self, Destination.of(path, overwrite, "path"))
