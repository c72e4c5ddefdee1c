"""What a run file is called while it is written, and what it holds. docs/files.md describes the format."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim.errors import ArgumentError
from slca_sim.integrators.control import PATH_NOTES
from slca_sim.integrators.own_solvers import OWN_SOLVER
from slca_sim.model.arrays import Shape, grid_axes, image_axes
from slca_sim.model.features import Equation
from slca_sim.model.variables import LONG_NAMES, Key
from slca_sim.results.record import Ending, Header, Snapshot
from slca_sim.results.spikes import Spikes
from slca_sim.storage import files, hdf5
from slca_sim.storage.labelled import Labelled
from slca_sim.storage.modelfile import model_version, write_model
from slca_sim.storage.runs.snapshots import SnapshotSlots
from slca_sim.storage.runs.spikes import SpikeDatasets

CHUNK_BYTES = 2**19
PATH_NOTES_DATASET = "path_notes"  # a reader may do without it


class EndingDataset(NamedTuple):
    """It has one entry a sample."""

    name: str
    long_name: str
    unwritten: ArrayLike  # the value until the run ends


# By the field of `Ending`.
ENDING_DATASETS = {
    "status": EndingDataset("sample_status", "how the sample ended", np.array(b"unknown", "S11")),
    "t": EndingDataset("final_time", "time of the final state", np.nan),
    "next_step": EndingDataset("final_dt", "next step size", np.nan),
    "steps": EndingDataset("steps", "accepted steps, which are also the noise counter", np.int64(-1)),
    "rejected": EndingDataset("rejected", "rejected steps", np.int64(-1)),
    "evaluations": EndingDataset("evaluations", "evaluations of du/dt", np.int64(-1)),
    "settle_time": EndingDataset("settle_time", "time at which the sample settled", np.nan),
    "u0_length": EndingDataset("u0_length", "length of the state at time 0, by which settling is judged", np.nan),
}


def partial_path(path: Path) -> Path:
    return path.parent / f"{path.name}.partial"


def whole_path(path: Path) -> Path:
    return path.with_suffix("") if path.suffix == ".partial" else path


@dataclass(frozen=True)
class Destination:
    """Where a run is to be written."""

    path: Path
    overwrite: bool

    @classmethod
    def of(cls, out: files.FilePath, overwrite: bool, name: str = "out") -> "Destination":
        path = files.as_path(name, out)
        if path.suffix == ".partial":
            raise ArgumentError(
                f"{name} ends in .partial, which marks a run that did not finish; use {whole_path(path)}"
            )
        files.check_name(path, partial_path(path))
        return cls(path, overwrite)


def run_version(header: Header) -> int:
    """The oldest version that can hold the run, so that an older release opens all that it can read right."""
    experiment = header.recording.experiment
    new_features = {Equation.MASK, Equation.SAMPLE_CURRENT, Equation.LAM_BY_GROUP}
    is_new = (
        bool(new_features & experiment.features)
        or experiment.conditions.clocked
        or experiment.between != "hold"
        or any(event.stop is not None for event in experiment.conditions.events)
        or "residual" in header.recording.variables
        or header.config["method"].startswith(OWN_SOLVER)
    )
    return max(model_version(experiment.model), 2 if is_new else 1)


class Layout:
    """Creates every dataset and attribute of a run file up front, since SWMR allows no new ones, then fills them."""

    def __init__(self, file: h5py.File, header: Header, rows: int) -> None:
        self.file = file
        self.saved = 0
        self.is_empty = True
        self._header = header
        self._planned_rows = rows
        self._experiment = header.recording.experiment
        recording = header.recording
        # Inputs and final states cover everything, so they need axes of their own when rows keep only a part.
        self._batch_axis = "sample" if recording.samples is None else "batch"
        self._group_axes = ["group" if groups is None else "basis_group" for groups in recording.groups]

        hdf5.stamp(file, "run", run_version(header))
        file.attrs["status"] = "running"
        file.attrs["config"] = json.dumps(header.config)
        root = Labelled(file)
        self._time = root.axis("time", np.empty(0), "time, in the unit of tau", **_growing((), np.float64, rows))
        root.axis("sample", recording.axes(0, "energy")["sample"])
        self._committed = root.add("n_saved", (), "rows that are committed", data=np.int64(0))
        self._ending = {
            field: root.add(name, [self._batch_axis], long_name, data=np.full(self._experiment.samples, unwritten))
            for field, (name, long_name, unwritten) in ENDING_DATASETS.items()
        }
        self._path_notes = self._add_path_notes(root)
        self._final_states: list[h5py.Dataset] = []
        self._variables: dict[Key, h5py.Dataset] = {}
        for layer, place in enumerate(write_model(root, self._experiment.model, self._group_axes)):
            self._add_states(place, layer)
            self._add_variables(place, layer)
        self._add_input(root)
        self._snapshots: SnapshotSlots | None = None
        if header.circuit is not None:
            self._snapshots = SnapshotSlots(root, header.circuit, self._batch_axis, self._experiment.samples)
        self._spikes = SpikeDatasets(root, recording, header.config["dt"]) if recording.spikes else None

    def add_spikes(self, spikes: Spikes) -> None:
        """They count once a row or the ending follows them."""
        assert self._spikes is not None
        self._spikes.append(spikes)

    def append(self, times: np.ndarray, block: dict[Key, np.ndarray], snapshot: Snapshot | None = None) -> None:
        """Commit rows: the data reaches the file before the count that vouches for it."""
        end = self.saved + len(times)
        filling = [(self._time, times), *((dataset, block[key]) for key, dataset in self._variables.items())]
        for dataset, values in filling:
            dataset.resize(end, axis=0)
            dataset[self.saved : end] = values
        self.file.flush()
        self.commit_clock(snapshot)
        self._committed[()] = end
        self.saved = end
        self.is_empty = False
        self.file.flush()

    def commit_clock(self, snapshot: Snapshot | None) -> None:
        """Keep the state of a run on a clock, and vouch for the spikes that led to it."""
        if snapshot is None or self._snapshots is None:
            return
        self._snapshots.write(snapshot)
        self.file.flush()
        if self._spikes is not None:
            self._spikes.commit(snapshot.steps)
            self.file.flush()

    def finish(self, status: str, ending: Ending | None) -> None:
        if ending is not None:
            self.commit_clock(ending.snapshot)
            for dataset, part in zip(self._final_states, self._experiment.ideal.slices, strict=True):
                dataset[...] = ending.u[:, part].reshape(dataset.shape)
            for field, dataset in self._ending.items():
                dataset[...] = getattr(ending, field).astype(dataset.dtype)
            if self._path_notes is not None and ending.path_notes is not None:
                self._path_notes[...] = ending.path_notes
            self.is_empty = False
            self.file.flush()
        # In place: a file reopened without SWMR, and killed then, would not open again.
        self.file.attrs.modify("status", status)

    def _add_path_notes(self, root: Labelled) -> h5py.Dataset | None:
        """Only adaptive steps depend on them by more than rounding."""
        if self._header.config["dt"]:
            return None
        notes = np.zeros((self._experiment.samples, PATH_NOTES))
        return root.add(PATH_NOTES_DATASET, [self._batch_axis, "note"], "the back end's own, for resuming", data=notes)

    def _add_states(self, place: Labelled, layer: int) -> None:
        network = self._experiment.ideal
        operator = network.populations[layer].operator
        axes = (self._batch_axis, *grid_axes(operator.dims), self._group_axes[layer], "member")
        shape = (self._experiment.samples, *operator.state_shape)
        self._final_states.append(place.add("final_u", axes, "final state", data=np.full(shape, np.nan, network.dtype)))
        if self._header.u0 is not None:
            start = self._header.u0[:, network.slices[layer]]
            place.add("initial_u", axes, "starting state", data=start.reshape(shape))

    def _add_variables(self, place: Labelled, layer: int) -> None:
        recording = self._header.recording
        for name in recording.variables:
            axes = recording.axes(layer, name)
            for axis, indices in axes.items():
                place.axis(axis, indices)
            options = _growing(recording.shape(layer, name), recording.dtype(name), self._planned_rows)
            self._variables[layer, name] = place.add(name, ("time", *axes), LONG_NAMES[name], **options)

    def _add_input(self, root: Labelled) -> None:
        experiment = self._experiment
        arrays = {"input": ("input, as given", experiment.frames)}
        if experiment.model.layers[0].preprocessing:
            arrays["preprocessed_input"] = ("input, as the neurons saw it", experiment.seen)
        if experiment.masks is not None:
            arrays["mask"] = ("weight of each input value; where it is 0, the input is stored as 0", experiment.masks)
        axes = [
            self._batch_axis,
            *image_axes(len(experiment.input_shape), dims=experiment.model.layers[0].geometry.dims),
        ]
        shape = experiment.frames.shape[1:]
        if experiment.frame_times is not None:
            root.add("frame_time", ["frame"], "time from which the frame holds", data=experiment.frame_times)
            axes = ["frame", *axes]
            shape = experiment.frames.shape
        for name, (long_name, values) in arrays.items():
            root.add(name, axes, long_name, data=values.reshape(shape))
        labels = self._header.labels
        if labels is not None:
            stored = labels.astype(h5py.string_dtype()) if labels.dtype.kind == "U" else labels
            root.add("label", [self._batch_axis], "label of the sample", data=stored)


def _growing(row: Shape, dtype: DTypeLike, rows: int) -> dict[str, object]:
    """Options for a dataset that grows in time. A chunk holds whole samples, and several rows if they are small."""
    samples = row[:1]  # the times themselves have no such axis
    one_sample = row[1:]
    room = max(1, CHUNK_BYTES // (np.dtype(dtype).itemsize * math.prod(one_sample)))
    chunk_samples = [_even_share(count, room) for count in samples]
    chunk_rows = _even_share(max(1, rows), max(1, room // math.prod(samples)))
    return {
        "shape": (0, *row),
        "maxshape": (None, *row),
        "chunks": (chunk_rows, *chunk_samples, *one_sample),
        "dtype": dtype,
        "fillvalue": np.nan,
    }


def _even_share(count: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most` that cover `count`."""
    return math.ceil(count / math.ceil(count / most))
