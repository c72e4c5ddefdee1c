"""The layout of a run file, and reading one whether it is whole, still being written, or killed."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slca_sim.errors import FileContentError, FileError
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from slca_sim.model.stimulus import Frames
from slca_sim.model.variables import LONG_NAMES, Key, Recording
from slca_sim.results.record import Ending, Header
from slca_sim.results.run import Run
from slca_sim.storage import files
from slca_sim.storage.labelled import Labelled, image_axes
from slca_sim.storage.modelfile import read_model, write_model

CHUNK_BYTES = 2**19
SETUP_SECONDS = 5.0  # how long a reader waits for a live writer to lay its file out

# One entry a sample. Field of `Ending`: (dataset, long name, value until it is written).
ENDING_DATASETS = {
    "status": ("sample_status", "how the sample ended", np.array(b"unknown", "S11")),
    "t": ("final_time", "time of the final state", np.float64("nan")),
    "next_step": ("final_dt", "next step size", np.float64("nan")),
    "steps": ("steps", "accepted steps, which are also the noise counter", np.int64(-1)),
    "rejected": ("rejected", "rejected steps", np.int64(-1)),
    "evaluations": ("evaluations", "evaluations of du/dt", np.int64(-1)),
    "settle_time": ("settle_time", "time at which the sample settled", np.float64("nan")),
    "u0_length": ("u0_length", "length of the state at time 0, by which settling is judged", np.float64("nan")),
}


def partial_path(path: Path) -> Path:
    return path.parent / f"{path.name}.partial"


def whole_path(path: Path) -> Path:
    return path.with_suffix("") if path.suffix == ".partial" else path


class Layout:
    """Creates every dataset and attribute of a run file up front, since SWMR allows no new ones, then fills them."""

    def __init__(self, file: h5py.File, header: Header, rows: int) -> None:
        recording = header.recording
        experiment = header.recording.experiment
        self.file = file
        self.slices = experiment.ideal.slices
        self.saved = 0
        files.stamp(file, "run")
        file.attrs["status"] = "running"
        file.attrs["config"] = json.dumps(header.config)
        root = Labelled(file)
        self.time = root.axis("time", np.empty(0), "time, in the unit of tau", **_growing((), np.float64, rows))
        root.axis("sample", recording.axes(0, "energy")["sample"])
        self.n_saved = root.add("n_saved", (), "rows that are committed", data=np.int64(0))
        # Inputs and final states cover everything, so they need axes of their own when rows keep only a part.
        batch = "sample" if recording.samples is None else "batch"
        group_axes = ["group" if groups is None else "basis_group" for groups in recording.groups]
        self.ending = {
            field: root.add(name, [batch], long_name, data=np.full(experiment.samples, empty))
            for field, (name, long_name, empty) in ENDING_DATASETS.items()
        }
        self.rows: dict[Key, h5py.Dataset] = {}
        self.final = []
        for layer, place in enumerate(write_model(root, experiment.model, group_axes)):
            operator = experiment.ideal.populations[layer].operator
            axes = (batch, *("row", "col")[: len(operator.grid)], group_axes[layer], "member")
            shape = (experiment.samples, *operator.state_shape)
            self.final.append(place.add("final_u", axes, "final state", data=np.full(shape, np.nan, experiment.dtype)))
            if header.u0 is not None:
                place.add("initial_u", axes, "starting state", data=header.u0[:, self.slices[layer]].reshape(shape))
            for name in recording.variables:
                kept = recording.axes(layer, name)
                for axis, indices in kept.items():
                    place.axis(axis, indices)
                options = _growing(recording.shape(layer, name), recording.dtype(name), rows)
                self.rows[layer, name] = place.add(name, ("time", *kept), LONG_NAMES[name], **options)
        _write_input(root, header, batch)

    def append(self, times: np.ndarray, block: dict[Key, np.ndarray]) -> None:
        """Commit rows: the data reaches the file before the count that vouches for it."""
        end = self.saved + len(times)
        for dataset, values in ((self.time, times), *((self.rows[key], block[key]) for key in self.rows)):
            dataset.resize(end, axis=0)
            dataset[self.saved : end] = values
        self.file.flush()
        self.n_saved[()] = self.saved = end
        self.file.flush()

    def finish(self, status: str, ending: Ending | None) -> None:
        if ending is not None:
            for dataset, part in zip(self.final, self.slices, strict=True):
                dataset[...] = ending.u[:, part].reshape(dataset.shape)
            for field, dataset in self.ending.items():
                dataset[...] = getattr(ending, field).astype(dataset.dtype)
            self.file.flush()
        # In place: a file reopened without SWMR, and killed then, would not open again.
        self.file.attrs.modify("status", status)


def _growing(row: tuple[int, ...], dtype: Any, rows: int) -> dict[str, Any]:
    """Options for a dataset that grows in time. A chunk holds whole samples, and several rows if they are small."""
    room = max(1, CHUNK_BYTES // (np.dtype(dtype).itemsize * math.prod(row[1:])))
    chunks: list[int] = []
    for size in (*row[:1], max(1, rows)):
        pieces = -(-size // room)
        chunks.insert(0, -(-size // pieces))
        room = max(1, room // size)
    shape = {"shape": (0, *row), "maxshape": (None, *row), "chunks": (*chunks, *row[1:])}
    return shape | {"dtype": dtype, "fillvalue": np.nan}


def _write_input(root: Labelled, header: Header, batch: str) -> None:
    experiment = header.recording.experiment
    axes = (batch, *image_axes(len(experiment.input_shape)))
    which = 0
    if experiment.frame_times is not None:
        root.add("frame_time", ["frame"], "time from which the frame holds", data=experiment.frame_times)
        axes, which = ("frame", *axes), slice(None)  # type: ignore[assignment]
    root.add("input", axes, "input, as given", data=experiment.frames[which])
    if experiment.model.layers[0].preprocessing:
        seen = experiment.seen.reshape(experiment.frames.shape)[which]
        root.add("preprocessed_input", axes, "input, as the neurons saw it", data=seen)
    if header.labels is not None:
        words = header.labels.dtype.kind == "U"
        values = header.labels.astype(h5py.string_dtype()) if words else header.labels
        root.add("label", [batch], "label of the sample", data=values)


class StoredRun:
    """A run file as it stood when it was loaded. It is opened anew for each read, so it never blocks a writer."""

    header: Header
    status: str
    rows: int

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        if not path.exists() and partial_path(path).exists():
            self.path = partial_path(self.path)
        patience = time.monotonic() + SETUP_SECONDS
        while True:
            # Asked first, so that a writer who finishes meanwhile is not taken for dead.
            live = self.path.suffix == ".partial" and files.Claim.held(whole_path(self.path))
            try:
                self._load()
                break
            except FileError as error:
                if live and time.monotonic() < patience:
                    time.sleep(0.05)
                elif self.path.suffix == ".partial" and isinstance(error, FileContentError):
                    raise FileContentError(
                        f"{error}. If its run was killed as it started, it holds no rows."
                    ) from error
                else:
                    raise
        if self.status == "running" and not live:
            self.status = "killed"

    def _load(self) -> None:
        with self._reading() as file:
            files.check_format(file, "run")
            self.status = _read_status(file)
            self.rows = int(file["n_saved"][()])
            self._config = file.attrs["config"]
            self.header = _read_header(file)
            for key in self.header.recording.keys:
                found = self._dataset(file, *key).shape
                expected = self.header.recording.shape(*key)
                if found[1:] != expected or not 0 <= self.rows <= min(found[0], len(file["time"])):
                    raise FileContentError(
                        f"{self.path} is damaged: it claims {self.rows} rows of {expected}, but {key[1]} is {found}"
                    )
            if self.rows and self.path.suffix == ".partial":
                for dataset in (file["time"], *(self._dataset(file, *key) for key in self.header.recording.keys)):
                    _check_present(dataset, self.rows - 1)

    @classmethod
    def just_written(cls, path: Path, header: Header, rows: int) -> "StoredRun":
        """Skips reading back what the caller has at hand."""
        stored = cls.__new__(cls)
        stored.path = path.absolute()
        stored.header = header
        stored.rows = rows
        stored.status = "finished"
        stored._config = json.dumps(header.config)
        return stored

    def times(self, rows: slice = slice(None)) -> np.ndarray:
        with self._opened() as file:
            return file["time"][slice(*rows.indices(self.rows))]

    def read(self, layer: int, name: str, selection: tuple[Any, ...]) -> np.ndarray:
        """Part of a variable: for each leading axis a slice, or for one of them an increasing index array."""
        with self._opened() as file:
            return self._dataset(file, layer, name)[selection]

    def ending(self) -> Ending | None:
        """None if the writer has not got that far."""
        if self.status in ("running", "killed"):
            return None
        with self._opened() as file:
            values = {field: file[name][()] for field, (name, _, _) in ENDING_DATASETS.items()}
            values["status"] = values["status"].astype(str)
            u = _read_state(file, "final_u", self.header.recording.experiment)
        return None if u is None or np.isnan(values["t"]).any() else Ending(u, **values)

    @staticmethod
    def _dataset(file: h5py.File, layer: int, name: str) -> h5py.Dataset:
        return file.get(f"layer_{layer}", file)[name]

    @contextmanager
    def _reading(self) -> Iterator[h5py.File]:
        """Open the file, and follow it if it has got its final name, which may happen at any moment."""
        with ExitStack() as stack:
            try:
                file = stack.enter_context(files.reading(self.path))
            except FileError:
                if self.path.exists() or not whole_path(self.path).exists():
                    raise
                self.path = whole_path(self.path)
                file = stack.enter_context(files.reading(self.path))
            yield file

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        with self._reading() as file:
            if file.attrs.get("config") != self._config:
                raise FileError(f"{self.path} was replaced after this run was loaded; load it again")
            yield file


def _read_status(file: h5py.File) -> str:
    try:
        return files.text(file.attrs["status"])
    except OSError:
        # Changing the text takes two writes, and the writer has made only one.
        if not file.filename.endswith(".partial"):
            raise
        return "running"


def _check_present(dataset: h5py.Dataset, row: int) -> None:
    """Refuse a stream that lost its end in copying, where HDF5 would quietly read zeros."""
    last = (row, *(size - 1 for size in dataset.shape[1:]))
    corner = tuple(index - index % size for index, size in zip(last, dataset.chunks, strict=True))
    chunk = dataset.id.get_chunk_info_by_coord(corner)
    path = Path(dataset.file.filename)
    if chunk.byte_offset is None or chunk.byte_offset + chunk.size > path.stat().st_size:
        raise FileContentError(f"{path} is damaged: it is truncated")


def _read_header(file: h5py.File) -> Header:
    config = json.loads(file.attrs["config"])
    x = files.read_whole(file["input"])
    if "frame_time" in file:
        x = Frames(x, file["frame_time"][()])
    conditions = Conditions.from_options(config)
    experiment = Experiment(read_model(file), x, config["dtype"], conditions, warn=False)
    labels = None
    if "label" in file:
        stored = file["label"]
        labels = stored.asstr()[()].astype(str) if h5py.check_string_dtype(stored.dtype) else stored[()]
    return Header(Recording.from_json(experiment, config), config, labels, _read_state(file, "initial_u", experiment))


def _read_state(file: h5py.File, name: str, experiment: Experiment) -> np.ndarray | None:
    places = [file.get(f"layer_{layer}", file) for layer in range(len(experiment.model.layers))]
    if name not in places[0]:
        return None
    return np.hstack([files.read_whole(place[name]).reshape(experiment.samples, -1) for place in places])


def load_run(path: files.FilePath) -> Run:
    """A stored run, which reads from its file lazily. A file that is still being written gives its committed rows."""
    return Run(StoredRun(files.as_path("path", path)))
