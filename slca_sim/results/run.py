"""The result of `simulate`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import BackendError, NotRecordedError
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.stimulus import Frames
from slca_sim.model.variables import LONG_NAMES
from slca_sim.results.contents import RunContents, Trajectory
from slca_sim.results.record import Source
from slca_sim.results.spikes import Spikes

if TYPE_CHECKING:
    import xarray

NEURON_COUNTS = ("messages", "spikes", "saturations")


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


@dataclass(frozen=True, eq=False, repr=False)
class NeuronStats(Stats):
    """Those of a run with `neuron`. The counts are since time 0, and cover every neuron, recorded or not."""

    messages: np.ndarray  # a neuron sends at most one a step
    spikes: np.ndarray  # whatever their sign; a message may hold several. 0 for integer neurons.
    saturations: np.ndarray  # of an integer potential, each step counted


class Run:
    """Trajectories, time first and then sample. Made by `simulate` and `load_run`.

    What was not recorded is computed from `u` on demand. The variables of a stored run are read when they are
    indexed, and only that slice; `run.u[:]` reads all. A `ConvLayer` has (rows, cols) before the groups.
    A hierarchy's variables are in `run.layers`, one `Run` a layer.
    """

    def __init__(self, source: Source, layer: int | None = None) -> None:
        self._contents = RunContents(source, layer)

    @property
    def u(self) -> Trajectory:
        """The membrane potentials: (times, samples, groups, members)."""
        return self._contents.variable("u")

    @property
    def a(self) -> Trajectory:
        """The code: (times, samples, groups, members)."""
        return self._contents.variable("a")

    @property
    def theta(self) -> Trajectory:
        """The unit deformations: (times, samples, groups, members)."""
        return self._contents.variable("theta")

    @property
    def sigma(self) -> Trajectory:
        """The amplitudes: (times, samples, groups)."""
        return self._contents.variable("sigma")

    @property
    def energy(self) -> Trajectory:
        """Half the squared residual plus the sparsity penalty: (times, samples)."""
        return self._contents.variable("energy")

    @property
    def gap(self) -> Trajectory:
        """The duality gap over the energy: (times, samples)."""
        return self._contents.variable("gap")

    @property
    def active(self) -> Trajectory:
        """The number of active groups: (times, samples)."""
        return self._contents.variable("active")

    @property
    def residual(self) -> Trajectory:
        """`x − Φᵀa` for the preprocessed input, and 0 where a mask is 0: (times, samples, *input_shape)."""
        return self._contents.variable("residual")

    @cached_property
    def spikes(self) -> Spikes:
        """What spiking neurons sent, in time order: `time`, `sample`, `group`, `member`, `size` and any `position`."""
        return self._contents.spikes()

    @property
    def t(self) -> np.ndarray:
        """The save times."""
        return self._contents.times

    @cached_property
    def stats(self) -> Stats:
        """How each sample ended, and what it cost."""
        source = self._contents.source
        usual = self._usual_stats()
        circuit = source.header.circuit
        if circuit is None or circuit.choice is None:
            return usual
        snapshot = source.last_snapshot()
        counts = {name: np.full(len(usual.steps), -1 if snapshot is None else 0) for name in NEURON_COUNTS}
        for name, values in ({} if snapshot is None else circuit.named(snapshot.state)).items():
            if name in counts:
                counts[name] = values.sum(axis=1).astype(np.int64)
        return NeuronStats(**usual, **counts)

    def _usual_stats(self) -> Stats:
        ending = self._contents.source.ending()
        if ending is not None:
            return Stats(*(getattr(ending, field.name) for field in fields(Stats)))
        samples = self._contents.experiment.samples
        return Stats(
            status=np.full(samples, "unknown"),
            steps=np.full(samples, -1),
            rejected=np.full(samples, -1),
            evaluations=np.full(samples, -1),
            settle_time=np.full(samples, np.nan),
        )

    @property
    def config(self) -> dict[str, Any]:
        """The settings, seed, back end and its path, hardware and versions."""
        return self._contents.source.header.config

    @property
    def status(self) -> str:
        """Usually "finished"; or, for a file, "running", "killed", "recovered", "interrupted" or "unstable"."""
        return self._contents.source.status

    @property
    def path(self) -> Path | None:
        """The file that the run reads from, if any."""
        return self._contents.source.path

    @property
    def model(self) -> Model:
        """The model, or for one layer of a hierarchy's run, that layer."""
        model = self._contents.experiment.model
        return model if self._contents.layer is None else model.layers[self._contents.layer]

    @property
    def input(self) -> np.ndarray | Frames:
        """`x` as it was given, for all simulated samples: an array, or `Frames`."""
        return self._contents.experiment.input

    @property
    def mask(self) -> np.ndarray | None:
        """The weight of each input value, if there was a mask. Where it is 0, `input` holds 0."""
        return self._contents.experiment.mask

    @property
    def labels(self) -> np.ndarray | None:
        """The label of each simulated sample, if the data had labels."""
        return self._contents.source.header.labels

    @property
    def samples(self) -> np.ndarray:
        """Which of the simulated samples the variables hold."""
        return self._contents.samples

    @property
    def groups(self) -> np.ndarray:
        """Which groups the variables hold."""
        return self._contents.recording.axes(self._contents.own_layer("groups"), "sigma")["group"]

    @property
    def final_u(self) -> np.ndarray:
        """The last state of every neuron and sample, whatever was recorded."""
        layer = self._contents.own_layer("final_u")
        ending = self._contents.source.ending()
        network = self._contents.experiment.ideal
        if ending is None:
            raise NotRecordedError(f"final_u is not in a run that is {self.status}; the last committed state is u[-1]")
        return ending.u[:, network.slices[layer]].reshape(-1, *network.populations[layer].operator.state_shape)

    @cached_property
    def layers(self) -> tuple["Run", ...]:
        """One run a layer, lowest first."""
        if self._contents.layer is not None:
            return (self,)
        return tuple(Run(self._contents.source, layer) for layer in range(len(self._contents.experiment.model.layers)))

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the whole run, with all its layers, as a run file. `overwrite` replaces one that exists."""
        return self._contents.source.save(path, overwrite)

    def to_xarray(self, variables: str | Sequence[str] | None = None) -> "xarray.Dataset":
        """An `xarray.Dataset` in memory, of the recorded variables or of those named."""
        try:
            import xarray
        except ImportError:
            raise BackendError("to_xarray needs xarray: pip install xarray") from None
        layer = self._contents.own_layer("to_xarray()")
        if variables is None:
            variables = self._contents.recording.variables
        data = {}
        coords = {"time": self.t, "sample": self.samples}
        for name in [variables] if isinstance(variables, str) else variables:
            checks.choice("variables", name, LONG_NAMES)
            axes = self._contents.recording.axes(layer, name)
            data[name] = (("time", *axes), np.asarray(self._contents.variable(name)), {"long_name": LONG_NAMES[name]})
            coords |= axes
        labels = {} if self.labels is None else {"label": ("sample", self.labels[self.samples])}
        return xarray.Dataset(data, coords | labels, {"status": self.status, "method": self.config["method"]})

    def __repr__(self) -> str:
        config = self.config
        model = self.model
        part = (
            f"{len(self.layers)} layers"
            if isinstance(model, Hierarchy)
            else f"{model.groups} groups of {model.members}"
        )
        samples = len(self.samples)
        rows = self._contents.source.rows
        where = f", in {self.path.name}" if self.path else ""
        return (
            f"Run({self.status}: {rows} times to t={config['t_end']:g}, {samples} samples, {part}, "
            f"{config['method']} on {config['backend']}, "
            f"recorded {', '.join(self._contents.recording.names) or 'nothing'}{where})"
        )


def contents_of(run: Run) -> RunContents:
    """What lies behind a run. It is for the package's own use, so `Run` does not offer it."""
    return run._contents  # noqa: SLF001 (the one way in, beside the class)
