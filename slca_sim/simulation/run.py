"""The result of `simulate`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from slca_sim import checks
from slca_sim.backends.protocol import batches
from slca_sim.errors import BackendError, NotRecordedError
from slca_sim.io.files import as_path
from slca_sim.io.runfile import ENDING_DATASETS, Ending, Header, Key, StoredRun
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.variables import LONG_NAMES, TOTALS, local_variable, total_variable
from slca_sim.simulation.lazy import LazyArray, Selection


@dataclass(frozen=True, eq=False)
class Stats(Mapping[str, np.ndarray]):
    """One entry for each simulated sample, as attributes or by key. Counts are -1 while a file has none."""

    status: np.ndarray  # "finished", "settled" or "capped"; "interrupted" or "unknown" if the run did not end
    steps: np.ndarray
    rejected: np.ndarray
    evaluations: np.ndarray
    settle_time: np.ndarray  # NaN unless the sample settled

    def __getitem__(self, name: str) -> np.ndarray:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{count} {name}" for name, count in zip(*np.unique(self.status, return_counts=True), strict=True)
        )
        means = ", ".join(f"{self[name].mean():,.0f} {name}" for name in ("steps", "rejected", "evaluations"))
        return f"Stats({counts}; on average {means})"


class Source(Protocol):
    """Where a run's rows are: in memory or in a file."""

    header: Header
    status: str
    rows: int

    def times(self) -> np.ndarray: ...

    def read(self, layer: int, name: str, selection: Selection) -> np.ndarray: ...

    def ending(self) -> Ending | None: ...


@dataclass(eq=False)
class HeldRun:
    """A `Source` in memory."""

    header: Header
    t: np.ndarray
    arrays: dict[Key, np.ndarray]
    end: Ending | None
    rows: int
    status: str = "finished"

    def times(self) -> np.ndarray:
        return self.t

    def read(self, layer: int, name: str, selection: Selection) -> np.ndarray:
        return self.arrays[layer, name][selection]

    def ending(self) -> Ending | None:
        return self.end


def _variable(name: str, shape: str) -> Any:
    return property(lambda run: run._get(name), doc=f"The {LONG_NAMES[name]}: {shape}.")


class Run:
    """Trajectories, time first and then sample. Made by `simulate` and `load_run`.

    What was not recorded is computed from `u` on demand. The variables of a stored run are read when they are
    indexed, and only that slice; `run.u[:]` reads all. A `ConvLayer` has (rows, cols) before the groups.
    A hierarchy's variables are in `run.layers`, one `Run` a layer.
    """

    u = _variable("u", "(times, samples, groups, members)")
    a = _variable("a", "(times, samples, groups, members)")
    theta = _variable("theta", "(times, samples, groups, members)")
    sigma = _variable("sigma", "(times, samples, groups)")
    energy = _variable("energy", "(times, samples)")
    gap = _variable("gap", "(times, samples)")
    active = _variable("active", "(times, samples)")

    def __init__(self, source: Source, layer: int | None = None) -> None:
        self._source, self._recording = source, source.header.recording
        self._experiment = self._recording.experiment
        self._layer = layer if isinstance(self._experiment.model, Hierarchy) else 0
        self._derived: dict[str, np.ndarray] = {}

    @cached_property
    def t(self) -> np.ndarray:
        """The save times."""
        return self._source.times()

    @cached_property
    def stats(self) -> Stats:
        """How each sample ended, and what it cost."""
        ending, names = self._source.ending(), [field.name for field in fields(Stats)]
        if ending is not None:
            return Stats(*(getattr(ending, name) for name in names))
        status, *rest = (np.full(self._experiment.samples, ENDING_DATASETS[name][2]) for name in names)
        return Stats(status.astype(str), *rest)

    @property
    def config(self) -> dict[str, Any]:
        """The settings, seed, back end, hardware and versions."""
        return self._source.header.config

    @property
    def status(self) -> str:
        """ "finished"; or, for a file, "running", "killed", "recovered", "interrupted" or "unstable"."""
        return self._source.status

    @property
    def path(self) -> Path | None:
        """The file that the run reads from, if any."""
        return getattr(self._source, "path", None)

    @property
    def model(self) -> Any:
        """The model, or for one layer of a hierarchy's run, that layer."""
        model = self._experiment.model
        return model if self._layer is None else model.layers[self._layer]

    @property
    def input(self) -> Any:
        """`x` as it was given, for all simulated samples: an array, or `Frames`."""
        return self._experiment.input

    @property
    def labels(self) -> np.ndarray | None:
        """The label of each simulated sample, if the data had labels."""
        return self._source.header.labels

    @property
    def samples(self) -> np.ndarray:
        """Which of the simulated samples the variables hold."""
        return self._recording.axes(0, "energy")["sample"]

    @property
    def groups(self) -> np.ndarray:
        """Which groups the variables hold."""
        return self._recording.axes(self._own_layer("groups"), "sigma")["group"]

    @property
    def final_u(self) -> np.ndarray:
        """The last state of every neuron and sample, whatever was recorded."""
        layer, ending, network = self._own_layer("final_u"), self._source.ending(), self._experiment.ideal
        if ending is None:
            raise NotRecordedError(f"final_u is not in a run that is {self.status}; the last committed state is u[-1]")
        return ending.u[:, network.slices[layer]].reshape(-1, *network.populations[layer].operator.state_shape)

    @cached_property
    def layers(self) -> tuple["Run", ...]:
        """One run a layer, lowest first."""
        if self._layer is not None:
            return (self,)
        return tuple(Run(self._source, layer) for layer in range(len(self._experiment.model.layers)))

    def to_xarray(self, variables: Any = None) -> Any:
        """An `xarray.Dataset` in memory, of the recorded variables or of those named."""
        try:
            import xarray
        except ImportError:
            raise BackendError("to_xarray needs xarray: pip install xarray") from None
        layer = self._own_layer("to_xarray()")
        names = (
            self._recording.variables if variables is None else [variables] if isinstance(variables, str) else variables
        )
        data, coords = {}, {"time": self.t, "sample": self.samples}
        for name in names:
            checks.choice("variables", name, LONG_NAMES)
            values, axes = np.asarray(self._get(name)), self._recording.axes(layer, name)
            data[name], coords = (("time", *axes), values, {"long_name": LONG_NAMES[name]}), coords | axes
        labels = {} if self.labels is None else {"label": ("sample", self.labels[self.samples])}
        return xarray.Dataset(data, coords | labels, {"status": self.status, "method": self.config["method"]})

    def __repr__(self) -> str:
        count, config = self._source.rows, self.config
        part = (
            f"{len(self.layers)} layers"
            if self._layer is None
            else f"{self.model.groups} groups of {self.model.members}"
        )
        where = f", in {self.path.name}" if self.path else ""
        return (
            f"Run({self.status}: {count} times to t={config['t_end']:g}, {len(self.samples)} samples, {part}, "
            f"{config['method']} on {config['backend']}, "
            f"recorded {', '.join(self._recording.variables) or 'nothing'}{where})"
        )

    def _own_layer(self, name: str) -> int:
        if self._layer is None:
            raise NotRecordedError(f"{name} belongs to one layer of a hierarchy: use run.layers[k].{name}")
        return self._layer

    def _has(self, name: str) -> bool:
        """Whether a variable was recorded or follows from what was."""
        layer, recording = self._own_layer(name), self._recording
        if name in recording.variables:
            return True
        complete = all(groups is None for groups in recording.groups[: layer + 1])
        return name in LONG_NAMES and "u" in recording.variables and (name not in TOTALS or complete)

    def _get(self, name: str) -> Any:
        layer, recording = self._own_layer(name), self._recording
        if not self._has(name):
            kept = ", ".join(recording.variables) or "nothing"
            cause = "it needs u of every group" if "u" in recording.variables else "nor was u, from which it follows"
            raise NotRecordedError(
                f"{name} was not recorded, and {cause}. The run has {kept}; add {name!r} to record=."
            )
        recorded = name in recording.variables
        read = partial(self._source.read if recorded else self._derive, layer, name)
        lazy = LazyArray(name, (self._source.rows, *recording.shape(layer, name)), recording.dtype(name), read)
        if not isinstance(self._source, HeldRun):
            return lazy
        if recorded:
            return self._source.arrays[layer, name]
        if name not in self._derived:
            self._derived[name] = lazy[:]
        return self._derived[name]

    def _derive(self, layer: int, name: str, selection: Selection) -> np.ndarray:
        """Compute a slice from `u`, a few rows at a time."""
        rows, columns = np.arange(self._source.rows)[selection[0]], selection[1]
        samples, rest = self.samples[columns], (slice(None), slice(None), *selection[2:])
        trailing = np.broadcast_to(0, (1, 1, *self._recording.shape(layer, name)[1:]))[rest].shape[2:]
        result = np.empty((len(rows), len(samples), *trailing), self._recording.dtype(name))
        for stretch, network, x in self._experiment.stretches(self.t[rows]):
            for part in batches(stretch.stop - stretch.start, len(samples) * network.footprint):
                key = (_as_slice(rows[stretch][part]), columns)
                if name in TOTALS:
                    states = [self._source.read(below, "u", key) for below in range(layer + 1)]
                    u = np.hstack([state.reshape(state.shape[0] * len(samples), -1) for state in states])
                    inputs = np.tile(x[samples], (len(states[0]), 1))
                    result[stretch][part] = total_variable(name, network, layer, u, inputs).reshape(-1, len(samples))
                else:
                    u, groups = self._source.read(layer, "u", key), self._recording.groups[layer]
                    result[stretch][part] = local_variable(name, network.populations[layer], u, groups)[rest]
        return result


def _as_slice(rows: np.ndarray) -> Any:
    """Evenly spaced rows as a slice, since HDF5 takes a list on one axis only."""
    step = int(rows[1] - rows[0]) if len(rows) > 1 else 1
    return slice(int(rows[0]), int(rows[-1]) + 1, step) if (np.diff(rows) == step).all() else rows


def load_run(path: Any) -> Run:
    """A stored run, which reads from its file lazily. A file that is still being written gives its committed rows."""
    return Run(StoredRun(as_path("path", path)))
