"""What training writes: a model file with one more group for its history, and in a checkpoint one for its state."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slca_sim.errors import FileContentError
from slca_sim.model.arrays import image_axes
from slca_sim.model.hierarchy import Model
from slca_sim.storage import files, hdf5, modelfile
from slca_sim.storage.files import FilePath
from slca_sim.storage.labelled import Labelled


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class History:
    """How one layer learned. `COLUMNS` gives each array's axes and meaning."""

    phase: np.ndarray
    loss: np.ndarray
    learning_rate: np.ndarray
    lipschitz: np.ndarray
    dt: np.ndarray
    reported_at: np.ndarray
    error: np.ndarray
    energy: np.ndarray
    active: np.ndarray
    snapshots: np.ndarray
    redrawn_at: np.ndarray
    redrawn: np.ndarray
    usage: np.ndarray
    targets: np.ndarray
    reconstructions: np.ndarray
    held_out: int  # how many samples the reports use; 0 if there were too few, so that they use training samples
    of_signals: bool = False  # the snapshots and the examples are (..., length[, channels])

    def __repr__(self) -> str:
        return (
            f"History({len(self.loss)} updates, error {self.error[0]:.3g} to {self.error[-1]:.3g}, "
            f"{self.active[-1]:.1%} active, {len(self.redrawn)} groups redrawn)"
        )


COLUMNS = {
    "phase": (("update",), "index of the phase"),
    "loss": (("update",), "mean loss of the batch"),
    "learning_rate": (("update",), "learning rate"),
    "lipschitz": (("update",), "L, the squared norm of the basis, as last measured"),
    "dt": (("update",), "time step taken; NaN at the steady state"),
    "reported_at": (("report",), "updates made before the report"),
    "error": (("report",), "held-out squared residual over squared input"),
    "energy": (("report",), "held-out mean energy"),
    "active": (("report",), "held-out fraction of groups that are active"),
    "snapshots": (("report", "snapshot_group", "snapshot_member"), "the first groups of the basis"),
    "redrawn_at": (("redraw",), "updates made before a dead group was redrawn"),
    "redrawn": (("redraw",), "index of the redrawn group"),
    "usage": (("usage_group",), "times that each group is active in a held-out sample, at the last report"),
    "targets": (("example",), "held-out inputs"),
    "reconstructions": (("example",), "their reconstructions at the last report"),
}


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """What an unfinished run needs beside its model and history. Its last layer is the one in training."""

    counters: Mapping[str, Any]  # stored as JSON
    arrays: Mapping[str, np.ndarray]
    overwrite: bool = False  # the run had leave to replace its model's file


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """All that a file holds."""

    model: Model
    histories: tuple[History, ...]  # one a layer
    checkpoint: Checkpoint | None = None  # None once the model is finished


def checkpoint_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}.checkpoint{out.suffix}")


def write_training(path: Path, record: TrainingRecord, *, overwrite: bool) -> None:
    with (
        files.atomic_path(path, overwrite=overwrite) as temporary,
        hdf5.create_hdf5(temporary) as file,
    ):
        hdf5.stamp(file, "model", modelfile.model_version(record.model))
        modelfile.write_model(Labelled(file), record.model)
        root = file.create_group("training")
        root.attrs["format_version"] = _history_version(record.model)
        for index, history in enumerate(record.histories):
            _write_history(root.create_group(f"layer_{index}"), history)
        if record.checkpoint is not None:
            _write_checkpoint(root.create_group("checkpoint"), record.checkpoint)


def _history_version(model: Model) -> int:
    """Version 2 is for data with a mask: the scores are of the known values, and only they are in `targets`."""
    return 2 if model.layers[0].info.get("trained_on", {}).get("masked") else 1


def read_training(path: Path) -> TrainingRecord:
    with hdf5.reading(path) as file:
        hdf5.check_format(file, "model")
        if "training" not in file:
            raise FileContentError(f"{path} has no training history: it is a model that train did not write")
        root = file["training"]
        model = modelfile.read_model(file)
        hdf5.stored_version(root, "history")
        histories = tuple(_read_history(root[f"layer_{index}"]) for index in range(len(model.layers)))
        checkpoint = _read_checkpoint(root["checkpoint"]) if "checkpoint" in root else None
        return TrainingRecord(model, histories, checkpoint)


def _write_history(group: h5py.Group, history: History) -> None:
    place = Labelled(group)
    group.attrs["held_out"] = history.held_out
    if history.of_signals:
        group.attrs["of_signals"] = True
    for name, (axes, long_name) in COLUMNS.items():
        values = getattr(history, name)
        prefix = "snapshot_" if name == "snapshots" else "example_"
        own_axes = image_axes(values.ndim - len(axes), prefix, dims=1 if history.of_signals else 0)
        place.add(name, (*axes, *own_axes), long_name, data=values)


def _read_history(group: h5py.Group) -> History:
    arrays = {name: hdf5.read_whole(group[name]) for name in COLUMNS}
    return History(**arrays, held_out=int(group.attrs["held_out"]), of_signals="of_signals" in group.attrs)


def _write_checkpoint(group: h5py.Group, checkpoint: Checkpoint) -> None:
    group.attrs["counters"] = json.dumps({**checkpoint.counters, "overwrite": checkpoint.overwrite})
    for name, values in checkpoint.arrays.items():
        group.create_dataset(name, data=values, fletcher32=True)


def _read_checkpoint(group: h5py.Group) -> Checkpoint:
    arrays = {name: hdf5.read_whole(dataset) for name, dataset in group.items()}
    counters = json.loads(group.attrs["counters"])
    overwrite = bool(counters.pop("overwrite", False))
    return Checkpoint(counters, arrays, overwrite)


def has_history(path: Path) -> bool:
    """Whether a model file was written by training."""
    with hdf5.reading(path) as file:
        return "training" in file


def load_history(name_or_path: FilePath) -> tuple[History, ...]:
    """One `History` a layer, lowest first, from a shipped name, a trained model's file or a checkpoint."""
    path = files.as_path("name_or_path", name_or_path)
    if not path.is_file():
        path = modelfile.shipped_models().get(str(path), path)
    return read_training(path).histories
