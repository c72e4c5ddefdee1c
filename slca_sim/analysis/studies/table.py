"""A sweep's results as one tidy table, in memory, as CSV and as HDF5."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from slca_sim.analysis.studies.folder import CSV_TABLE, HDF5_TABLE, trajectory_name
from slca_sim.analysis.studies.point import Outcome, Task
from slca_sim.analysis.studies.study import (
    MEASURES,
    NEURON_MEASURES,
    RECOVERY_MEASURES,
    Chart,
    Study,
    has_neuron,
    has_truth,
    label,
)
from slca_sim.storage import files, hdf5
from slca_sim.storage.files import FilePath
from slca_sim.storage.labelled import Labelled
from slca_sim.storage.plain import plain
from slca_sim.storage.spreadsheets import csv_text
from slca_sim.version import __version__

COLUMNS = {
    "point": "index of the point in the grid",
    "sample": "index of the sample in the data; -1 for a point that failed",
    "layer": "index of the layer; -1 for a point that failed",
    "status": "finished, settled, capped, diverged or failed",
    **MEASURES,
    "message": "why the point failed, or what it warned of",
    "trajectory": "the point's run file, relative to this table",
}
TEXT_COLUMNS = ("status", "message", "trajectory")
QUARTILES = (0.25, 0.75)
LARGEST_SPELT_OUT = 1e15  # in CSV, a larger whole number keeps its exponent


class PointResult(NamedTuple):
    task: Task | None  # None if the point's model or data could not be read
    outcome: Outcome


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """`table` has a row for each point, sample and layer, and one for each point that failed.

    It maps a column's name to an array, so `pandas.DataFrame(sweep.table)` takes it as it is.
    """

    title: str
    table: dict[str, np.ndarray]
    axes: tuple[str, ...]  # the columns that hold the grid's settings
    chart: Chart
    folder: Path
    points: tuple[dict[str, Any], ...]  # all the settings of each
    reused: int  # points that an earlier sweep had finished

    @property
    def failures(self) -> dict[int, str]:
        """The reason for each point that failed."""
        failed = self.table["status"] == "failed"
        return dict(zip(self.table["point"][failed].tolist(), self.table["message"][failed].tolist(), strict=True))

    def __repr__(self) -> str:
        counts = f"{len(self.points)} points, {self.reused} reused, {len(self.failures)} failed"
        return f"Sweep({self.title!r} over {', '.join(self.axes)}: {counts})"


def median(values: np.ndarray) -> float:
    """A missing value counts as the largest: leaving out samples that never settled would flatter a point."""
    middle = float(np.median(np.where(np.isnan(values), np.inf, values)))
    return middle if np.isfinite(middle) else np.nan


def quartiles(values: np.ndarray) -> np.ndarray:
    """The lower and the upper. As in `median`, a missing value counts as the largest, so either may be infinite."""
    known = np.isfinite(values)
    if not known.any():
        return np.full(2, np.inf)
    reaches_missing = np.quantile((~known).astype(float), QUARTILES) > 0
    ends = np.quantile(np.where(known, values, values[known].max()), QUARTILES)
    return np.where(reaches_missing, np.inf, ends)


def build_table(study: Study, results: Sequence[PointResult]) -> dict[str, np.ndarray]:
    """The columns of a `Sweep`, from one result for each of the study's points."""
    blocks = [_rows(point, result) for point, result in enumerate(results)]
    table = {name: np.concatenate([block[name] for block in blocks]) for name in COLUMNS}
    table |= {name: table[name].astype(float) for name in MEASURES}
    if not any(map(has_truth, study.points)):
        table = {name: values for name, values in table.items() if name not in RECOVERY_MEASURES}
    if not any(map(has_neuron, study.points)):
        table = {name: values for name, values in table.items() if name not in NEURON_MEASURES}
    point = table.pop("point")
    settings = {name: _axis([settings.get(name) for settings in study.points])[point] for name in study.axes}
    return {"point": point} | settings | table


def _rows(point: int, result: PointResult) -> dict[str, np.ndarray]:
    """Each column of one point's rows."""
    task, outcome = result
    cells: dict[str, object] = {"point": point, "message": outcome.failure or outcome.note, "trajectory": ""}
    cells |= dict.fromkeys(MEASURES, np.nan) | outcome.measures
    if task is None or outcome.failure:
        cells |= {"sample": -1, "layer": -1, "status": "failed"}
    else:
        cells["sample"] = task.problem.samples[:, None]
        cells["layer"] = np.arange(len(task.problem.model.layers))
        cells["status"] = np.array(outcome.status, object)[:, None]
        if task.trajectory:
            cells["trajectory"] = trajectory_name(task)
    arrays = [np.array(cells[name], object if name in TEXT_COLUMNS else None) for name in COLUMNS]
    return {name: array.ravel() for name, array in zip(COLUMNS, np.broadcast_arrays(*arrays), strict=True)}


def _axis(values: list[object]) -> np.ndarray:
    """Numbers, with NaN where a point lacks the setting, or else text."""
    if all(type(value) is int and abs(value) <= np.iinfo(np.int64).max for value in values):
        return np.array(values)
    if all(value is None or type(value) in (int, float) for value in values):
        return np.array(values, float)
    return np.array(["" if value is None else label(value) for value in values], object)


def write_table(sweep: Sweep) -> None:
    # The HDF5 file comes first, since it is what marks the folder's files as a sweep's own.
    with files.atomic_path(sweep.folder / HDF5_TABLE, overwrite=True) as path:
        _write_hdf5(sweep, path)
    with files.atomic_path(sweep.folder / CSV_TABLE, overwrite=True) as path:
        _write_csv(sweep.table, path)


def _write_hdf5(sweep: Sweep, path: Path) -> None:
    config = {
        "title": sweep.title,
        "axes": sweep.axes,
        "chart": sweep.chart,
        "reused": sweep.reused,
        "columns": list(sweep.table),
        "slca_sim": __version__,
    }
    with hdf5.create_hdf5(path) as file:
        hdf5.stamp(file, "sweep", _version(sweep))
        file.attrs["config"] = json.dumps(plain(config))
        root = Labelled(file)
        for name, values in sweep.table.items():
            data = values.astype(h5py.string_dtype()) if values.dtype.kind in "UO" else values
            root.add(name, ["entry"], COLUMNS.get(name, f"the setting {name}"), data=data)
        settings = np.array([json.dumps(point) for point in sweep.points], h5py.string_dtype())
        root.add("settings", ["grid_point"], "all the settings of each point, as JSON", data=settings)


def _version(sweep: Sweep) -> int:
    """The oldest that can hold it: version 2 has the measures of recovery and of spikes."""
    return 2 if any(name in sweep.table for name in RECOVERY_MEASURES | NEURON_MEASURES) else 1


def _write_csv(table: dict[str, np.ndarray], path: Path) -> None:
    columns = [values.tolist() for values in table.values()]
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        for row in zip(*columns, strict=True):
            writer.writerow(map(_cell, row))


def _cell(value: object) -> object:
    if isinstance(value, str):
        return csv_text(value)
    if not isinstance(value, float):
        return value
    if np.isnan(value):
        return ""
    return int(value) if value.is_integer() and abs(value) < LARGEST_SPELT_OUT else value


def load_sweep(path: FilePath) -> Sweep:
    """The results of a sweep, from its folder or its `results.h5`."""
    path = files.as_path("path", path)
    path = path / HDF5_TABLE if path.is_dir() else path
    with hdf5.reading(path) as file:
        hdf5.check_format(file, "sweep")
        config = json.loads(file.attrs["config"])
        table = {name: _read_column(file[name]) for name in config["columns"]}
        if len({values.shape for values in table.values()}) != 1:
            raise ValueError("its columns differ in length")
        chart = config["chart"]
        return Sweep(
            title=config["title"],
            table=table,
            axes=tuple(config["axes"]),
            chart=Chart(chart["x"], tuple(chart["y"]), tuple(chart["by"]), tuple(chart["log"])),
            folder=path.parent,
            points=tuple(json.loads(text) for text in file["settings"][()]),
            reused=config["reused"],
        )


def _read_column(dataset: h5py.Dataset) -> np.ndarray:
    return dataset.asstr()[()] if h5py.check_string_dtype(dataset.dtype) else hdf5.read_whole(dataset)
