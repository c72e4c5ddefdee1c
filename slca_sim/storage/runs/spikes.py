"""The spikes in a run file: one growing dataset a field, and a count that vouches for them."""

from bisect import bisect_right

import h5py
import numpy as np

from slca_sim.errors import FileContentError
from slca_sim.model.variables import Recording
from slca_sim.results.spikes import FIELDS, Spikes, spike_fields
from slca_sim.storage.labelled import Labelled

CHUNK_SPIKES = 2**12
FEWER_SPIKES = "larger spikes, only some samples or groups (record_samples, record_groups), or a record without spikes"


class SpikeDatasets:
    """Spikes reach the file ahead of the rows, and are committed with the row or the ending that follows them."""

    def __init__(self, root: Labelled, recording: Recording, dt: float) -> None:
        growing = {"maxshape": (None,), "chunks": (CHUNK_SPIKES,)}
        self._dt = dt
        self._datasets = {"time": root.axis("spike_time", np.empty(0), FIELDS["time"][1], fillvalue=np.nan, **growing)}
        for name in spike_fields(recording)[1:]:
            dtype, long_name = FIELDS[name]
            self._datasets[name] = root.add(
                f"spike_{name}", ["spike_time"], long_name, data=np.empty(0, dtype), **growing
            )
        self._committed = root.add("n_spikes", (), "spikes that are committed", data=np.int64(0))
        self._written = 0

    def append(self, spikes: Spikes) -> None:
        end = self._written + len(spikes)
        for name, dataset in self._datasets.items():
            dataset.resize(end, axis=0)
            dataset[self._written : end] = spikes[name]
        self._written = end

    def commit(self, steps: int) -> None:
        """Those of so many steps. They must have been flushed."""
        self._committed[()] = _sent_within(self._datasets["time"], self._written, steps, self._dt)


def count_spikes(file: h5py.File, recording: Recording, steps: int, dt: float) -> int:
    """Those of so many steps. The count in a live or a killed file may be ahead of its rows."""
    committed = int(file["n_spikes"][()])
    lengths = [len(file[f"spike_{name}"]) for name in spike_fields(recording)]
    if not 0 <= committed <= min(lengths):
        raise FileContentError(f"{file.filename} is damaged: it claims {committed} spikes, but holds {min(lengths)}")
    return _sent_within(file["spike_time"], committed, steps, dt)


def read_spikes(file: h5py.File, recording: Recording, part: slice) -> Spikes:
    return Spikes(**{name: file[f"spike_{name}"][part] for name in spike_fields(recording)})


def _sent_within(times: h5py.Dataset, count: int, steps: int, dt: float) -> int:
    latest = (steps + 0.5) * dt
    return count if count and times[count - 1] <= latest else bisect_right(times, latest, hi=count)
