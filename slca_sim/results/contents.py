"""What lies behind a `Run`: its source and its experiment, and each variable, whether recorded or derived."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from slca_sim.errors import NotRecordedError
from slca_sim.machine import require_memory
from slca_sim.model.arrays import batches
from slca_sim.model.clocked.choices import Spiking
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.network import Network
from slca_sim.model.variables import (
    LONG_NAMES,
    OF_WHOLE_LAYER,
    local_of_code,
    local_variable,
    total_of_code,
    total_variable,
)
from slca_sim.results.lazy import LazyArray, Selection
from slca_sim.results.record import Source
from slca_sim.results.spikes import BLOCK_SPIKES, SPIKE_BYTES, Spikes

Trajectory: TypeAlias = np.ndarray | LazyArray  # time first; lazy if the run is in a file


class RunContents:
    """One layer of a run, or with `layer=None` a whole hierarchy's."""

    def __init__(self, source: Source, layer: int | None) -> None:
        self.source = source
        self.recording = source.header.recording
        self.experiment = self.recording.experiment
        self.layer = layer if isinstance(self.experiment.model, Hierarchy) else 0
        self._derived: dict[str, np.ndarray] = {}

    @cached_property
    def times(self) -> np.ndarray:
        return self.source.times()

    @property
    def samples(self) -> np.ndarray:
        """Which of the simulated samples the variables hold."""
        return self.recording.axes(0, "energy")["sample"]

    def own_layer(self, name: str) -> int:
        """The layer's index. The error for a whole hierarchy says that `name` belongs to one layer."""
        if self.layer is None:
            raise NotRecordedError(f"{name} belongs to one layer of a hierarchy: use run.layers[k].{name}")
        return self.layer

    def has(self, name: str) -> bool:
        """Whether a variable was recorded or follows from what was."""
        layer = self.own_layer(name)
        recorded = self.recording.variables
        if name in recorded:
            return True
        has_every_group = all(groups is None for groups in self.recording.groups[: layer + 1])
        follows = name in LONG_NAMES and name != "u" and self.recording.primary in recorded
        return follows and (name not in OF_WHOLE_LAYER or has_every_group)

    def variable(self, name: str) -> Trajectory:
        layer = self.own_layer(name)
        recorded = self.recording.variables
        if not self.has(name):
            primary = self.recording.primary
            cause = f"it needs {primary} of every group"
            if primary not in recorded:
                cause = f"nor was {primary}, from which it follows"
            if name == "u":
                cause = "it follows from nothing else"
            raise NotRecordedError(
                f"{name} was not recorded, and {cause}. "
                f"The run has {', '.join(recorded) or 'nothing'}; add {name!r} to record=."
            )
        read = partial(self.source.read if name in recorded else self._derive, layer, name)
        shape = (self.source.rows, *self.recording.shape(layer, name))
        lazy = LazyArray(name, shape, self.recording.dtype(name), read)
        if self.source.path is not None:
            return lazy
        if name in recorded:
            return self.source.read(layer, name, ())
        if name not in self._derived:
            self._derived[name] = lazy[:]
        return self._derived[name]

    def spikes(self) -> Spikes:
        self.require_spikes()
        count = self.source.spike_count()
        if self.source.path is not None:
            advice = "Export some samples or times, or read a part of the file's spike_* datasets."
            require_memory(count * SPIKE_BYTES, f"spikes: a table of {count:,}", advice)
        return self.source.spikes(slice(0, count))

    def spike_blocks(self) -> Iterator[Spikes]:
        """In order, and each of a bounded size."""
        self.require_spikes()
        return map(self.source.spikes, batches(self.source.spike_count(), 1, BLOCK_SPIKES))

    def require_spikes(self) -> None:
        if not isinstance(self.experiment.conditions.neuron, Spiking):
            raise NotRecordedError("spikes: this run's neurons send none; simulate it with neuron=Spiking(...)")
        if not self.recording.spikes:
            raise NotRecordedError("spikes were not recorded; add 'spikes' to record=")

    def _derive(self, layer: int, name: str, selection: Selection) -> np.ndarray:
        """Compute a slice from the primary variable, a few rows at a time."""
        rows = np.arange(self.source.rows)[selection[0]]
        columns = selection[1]
        samples = self.samples[columns]
        within_sample = (slice(None), slice(None), *selection[2:])
        trailing = np.broadcast_to(0, (1, 1, *self.recording.shape(layer, name)[1:]))[within_sample].shape[2:]
        result = np.empty((len(rows), len(samples), *trailing), self.recording.dtype(name))
        for stretch, network, x in self.experiment.stretches(self.times[rows]):
            for part in batches(stretch.stop - stretch.start, len(samples) * network.footprint):
                block = (_as_slice(rows[stretch][part]), columns)
                if self.recording.primary == "a":
                    values = self._of_code(name, network, block, x[samples])
                elif name in OF_WHOLE_LAYER:
                    values = self._total(name, network, layer, block, x[samples])
                else:
                    u = self.source.read(layer, "u", block)
                    values = local_variable(name, network.populations[layer], u, self.recording.groups[layer])
                result[stretch][part] = values[within_sample]
        return result

    def _of_code(self, name: str, network: Network, block: Selection, x: np.ndarray) -> np.ndarray:
        a = self.source.read(0, "a", block)
        if name not in OF_WHOLE_LAYER:
            return local_of_code(name, a)
        flat = total_of_code(name, network.populations[0], a.reshape(-1, network.size), np.tile(x, (len(a), 1)))
        return flat.reshape(len(a), len(x), *self.recording.shape(0, name)[1:])

    def _total(self, name: str, network: Network, layer: int, block: Selection, x: np.ndarray) -> np.ndarray:
        """A layer's input comes from the layers below it, so their states are read too."""
        states = [self.source.read(below, "u", block) for below in range(layer + 1)]
        times = len(states[0])
        u = np.hstack([state.reshape(times * len(x), -1) for state in states])
        return total_variable(name, network, layer, u, np.tile(x, (times, 1))).reshape(
            times, len(x), *self.recording.shape(layer, name)[1:]
        )


def _as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Evenly spaced rows as a slice, since HDF5 takes a list on one axis only."""
    step = int(rows[1] - rows[0]) if len(rows) > 1 else 1
    return slice(int(rows[0]), int(rows[-1]) + 1, step) if (np.diff(rows) == step).all() else rows
