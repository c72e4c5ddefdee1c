"""The events that a spiking network sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from slca_sim.model.variables import Recording

FIELDS = {
    "time": (np.float64, "end of the step in which the spike was sent"),
    "sample": (np.int32, "index of the sample"),
    "position": (np.int32, "index of the position, row by row"),
    "group": (np.int32, "index of the group"),
    "member": (np.int32, "index of the member within its group"),
    "size": (np.float64, "signed amount that was sent"),
}
SPIKE_BYTES = sum(np.dtype(dtype).itemsize for dtype, _ in FIELDS.values())
BLOCK_SPIKES = 2**20  # as many as are read or written at once


@dataclass(frozen=True, eq=False)
class Spikes:
    """Arrays of equal length, in order of time, and then of sample and neuron.

    A neuron that sends several spikes in one step has one entry, with their sum as its `size`. `spikes["time"]` is
    `spikes.time`, `spikes[spikes.sample == 0]` keeps some entries, and `pandas.DataFrame(dict(spikes))` is a table.
    """

    time: np.ndarray
    sample: np.ndarray
    group: np.ndarray
    member: np.ndarray
    size: np.ndarray
    position: np.ndarray | None = None  # in a convolution, `row · cols + col`

    def keys(self) -> list[str]:
        return [name for name in FIELDS if vars(self)[name] is not None]

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...

    @overload
    def __getitem__(self, key: slice | np.ndarray) -> "Spikes": ...

    def __getitem__(self, key: str | slice | np.ndarray) -> "np.ndarray | Spikes":
        arrays = {name: values for name, values in vars(self).items() if values is not None}
        return arrays[key] if isinstance(key, str) else Spikes(**{name: one[key] for name, one in arrays.items()})

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        return f"Spikes({len(self):,} entries of {', '.join(self.keys())})"


def spike_fields(recording: Recording) -> list[str]:
    is_dense = recording.experiment.ideal.populations[0].operator.dense
    return [name for name in FIELDS if not (is_dense and name == "position")]


def joined_spikes(recording: Recording, parts: Sequence[Spikes]) -> Spikes:
    arrays = {
        name: np.concatenate([np.empty(0, FIELDS[name][0]), *(part[name] for part in parts)])
        for name in spike_fields(recording)
    }
    return Spikes(**arrays)


def spikes_of(recording: Recording, time: np.ndarray, sender: np.ndarray, size: np.ndarray) -> Spikes:
    """Those that the run keeps. A sender is an index into the flat (samples, neurons)."""
    operator = recording.experiment.ideal.populations[0].operator
    shape = (recording.experiment.samples, operator.rows * operator.cols, operator.kernels, operator.members)
    indices = dict(zip(("sample", "position", "group", "member"), np.unravel_index(sender, shape), strict=True))
    arrays = indices | {"time": time, "size": size}
    spikes = Spikes(**{name: arrays[name].astype(FIELDS[name][0], copy=False) for name in spike_fields(recording)})
    if recording.samples is not None:
        spikes = spikes[np.isin(spikes.sample, recording.samples)]
    groups = recording.groups[0]
    return spikes if groups is None else spikes[np.isin(spikes.group, groups)]


def sending_neurons(recording: Recording, spikes: Spikes) -> np.ndarray:
    """For each entry, the index of its neuron in one sample's flat state."""
    operator = recording.experiment.ideal.populations[0].operator
    positions = 0 if spikes.position is None else spikes.position.astype(np.int64)
    return (positions * operator.kernels + spikes.group.astype(np.int64)) * operator.members + spikes.member
