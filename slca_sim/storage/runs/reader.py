"""Reading a run file, whether it is whole, still being written, or killed."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np

from slca_sim.errors import FileContentError, FileError
from slca_sim.integrators.control import whole_steps
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from slca_sim.model.stimulus import Frames
from slca_sim.model.variables import Recording
from slca_sim.results.lazy import Selection
from slca_sim.results.record import Ending, Header, Snapshot
from slca_sim.results.run import Run
from slca_sim.results.spikes import Spikes, spike_fields
from slca_sim.storage import files, hdf5
from slca_sim.storage.claim import Claim
from slca_sim.storage.modelfile import read_model
from slca_sim.storage.runs.copying import write_whole
from slca_sim.storage.runs.layout import ENDING_DATASETS, PATH_NOTES_DATASET, Destination, partial_path, whole_path
from slca_sim.storage.runs.snapshots import read_snapshot
from slca_sim.storage.runs.spikes import count_spikes, read_spikes

RETRY_SECONDS = 0.05
SETUP_SECONDS = 5.0  # how long a reader waits for a live writer to lay its file out


class StoredRun:
    """A run file as it stood when it was loaded. It is opened anew for each read, so it never blocks a writer."""

    path: Path
    header: Header
    status: str
    rows: int

    def __init__(self, path: Path, written: tuple[Header, int] | None = None) -> None:
        """The writer passes its header and its count of rows as `written`, which spares reading them back."""
        self.path = path.absolute()
        if written is not None:
            self.header, self.rows = written
            self.status = "finished"
            self._config = json.dumps(self.header.config)
            return
        if not path.exists() and os.path.exists(partial_path(path)):
            self.path = partial_path(self.path)
        live = self._load_patiently()
        if self.status == "running" and not live:
            self.status = "killed"

    def _load_patiently(self) -> bool:
        """Wait for a live writer to lay its file out, and say whether there is one."""
        deadline = time.monotonic() + SETUP_SECONDS
        while True:
            # Asked first, so that a writer who finishes meanwhile is not taken for dead.
            live = self.path.suffix == ".partial" and Claim.held(whole_path(self.path))
            try:
                self._load()
                return live
            except FileError as error:
                if live and time.monotonic() < deadline:
                    time.sleep(RETRY_SECONDS)
                elif self.path.suffix == ".partial" and isinstance(error, FileContentError):
                    raise FileContentError(
                        f"{error}. If its run was killed as it started, it holds no rows."
                    ) from error
                else:
                    raise

    def _load(self) -> None:
        with self._reading() as file:
            hdf5.check_format(file, "run")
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
            if self.header.recording.spikes:
                self._check_spikes(file)

    def _check_spikes(self, file: h5py.File) -> None:
        count = count_spikes(file, self.header.recording, self._last_step(file) or 0, self.header.config["dt"])
        if self.path.suffix == ".partial" and count:
            for name in spike_fields(self.header.recording):
                _check_present(file[f"spike_{name}"], count - 1)

    def times(self, rows: slice = slice(None)) -> np.ndarray:
        with self._opened() as file:
            return file["time"][slice(*rows.indices(self.rows))]

    def read(self, layer: int, name: str, selection: Selection) -> np.ndarray:
        """Part of a variable: for each leading axis a slice, or for one of them an increasing index array."""
        with self._opened() as file:
            return self._dataset(file, layer, name)[selection]

    def ending(self) -> Ending | None:
        """None if the writer has not got that far."""
        if self.status in ("running", "killed"):
            return None
        with self._opened() as file:
            values = {field: file[dataset.name][()] for field, dataset in ENDING_DATASETS.items()}
            values["status"] = values["status"].astype(str)
            u = _read_state(file, "final_u", self.header.recording.experiment)
            if u is None or np.isnan(values["t"]).any():
                return None
            notes = file[PATH_NOTES_DATASET][()] if PATH_NOTES_DATASET in file else None
            return Ending(u, **values, snapshot=read_snapshot(file, int(values["steps"][0])), path_notes=notes)

    def last_snapshot(self) -> Snapshot | None:
        with self._opened() as file:
            steps = self._last_step(file)
            return None if steps is None else read_snapshot(file, steps)

    def spike_count(self) -> int:
        if not self.header.recording.spikes:
            return 0
        with self._opened() as file:
            return count_spikes(file, self.header.recording, self._last_step(file) or 0, self.header.config["dt"])

    def spikes(self, part: slice) -> Spikes:
        with self._opened() as file:
            return read_spikes(file, self.header.recording, part)

    def _last_step(self, file: h5py.File) -> int | None:
        """The ticks of a clock up to the ending, or else up to the last row. None if there is no such thing."""
        if not self.header.recording.experiment.conditions.clocked:
            return None
        steps = int(file["steps"][0])
        if self.status not in ("running", "killed") and steps >= 0:
            return steps
        return whole_steps(file["time"][self.rows - 1], self.header.config["dt"]) if self.rows else None

    def save(self, path: files.FilePath, overwrite: bool) -> Path:
        return write_whole(self, Destination.of(path, overwrite, "path"))

    @staticmethod
    def _dataset(file: h5py.File, layer: int, name: str) -> h5py.Dataset:
        return file.get(f"layer_{layer}", file)[name]

    @contextmanager
    def _reading(self) -> Iterator[h5py.File]:
        """Open the file, and follow it if it has got its final name, which may happen at any moment."""
        with ExitStack() as stack:
            try:
                file = stack.enter_context(hdf5.reading(self.path))
            except FileError:
                if self.path.exists() or not whole_path(self.path).exists():
                    raise
                self.path = whole_path(self.path)
                file = stack.enter_context(hdf5.reading(self.path))
            yield file

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        with self._reading() as file:
            if file.attrs.get("config") != self._config:
                raise FileError(f"{self.path} was replaced after this run was loaded; load it again")
            yield file


def _read_status(file: h5py.File) -> str:
    try:
        return hdf5.text(file.attrs["status"])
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
    given = hdf5.read_whole(file["input"])
    x = Frames(given, file["frame_time"][()], between=config.get("between", "hold")) if "frame_time" in file else given
    conditions = Conditions.from_options(config)
    mask = hdf5.read_whole(file["mask"]) if "mask" in file else None
    experiment = Experiment(read_model(file), x, config["dtype"], conditions, mask=mask, warn=False)
    labels = None
    if "label" in file:
        stored = file["label"]
        labels = stored.asstr()[()].astype(str) if h5py.check_string_dtype(stored.dtype) else stored[()]
    return Header(Recording.from_json(experiment, config), config, labels, _read_state(file, "initial_u", experiment))


def _read_state(file: h5py.File, name: str, experiment: Experiment) -> np.ndarray | None:
    places = [file.get(f"layer_{layer}", file) for layer in range(len(experiment.model.layers))]
    if name not in places[0]:
        return None
    return np.hstack([hdf5.read_whole(place[name]).reshape(experiment.samples, -1) for place in places])


def load_run(path: files.FilePath) -> Run:
    """A stored run, which reads from its file lazily. A file that is still being written gives its committed rows."""
    return Run(StoredRun(files.as_path("path", path)))
