"""A sweep's results as one tidy table, in memory, as CSV and as HDF5."""

import csv
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slca_sim.analysis.studies.study import MEASURES, Chart
from slca_sim.storage import files
from slca_sim.storage.export import csv_text
from slca_sim.storage.labelled import Labelled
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


def write_table(sweep: Sweep) -> None:
    table = sweep.table
    with files.atomic_path(sweep.folder / "results.h5", overwrite=True) as path, files.create_hdf5(path) as file:
        files.stamp(file, "sweep")
        facts = {"title": sweep.title, "axes": sweep.axes, "chart": asdict(sweep.chart), "reused": sweep.reused}
        file.attrs["config"] = json.dumps(facts | {"columns": list(table), "slca_sim": __version__})
        root = Labelled(file)
        for name, values in table.items():
            data = values.astype(h5py.string_dtype()) if values.dtype.kind in "UO" else values
            root.add(name, ["entry"], COLUMNS.get(name, f"the setting {name}"), data=data)
        settings = np.array([json.dumps(point) for point in sweep.points], h5py.string_dtype())
        root.add("settings", ["grid_point"], "all the settings of each point, as JSON", data=settings)
    with (
        files.atomic_path(sweep.folder / "results.csv", overwrite=True) as path,
        open(path, "w", newline="", encoding="utf-8") as text,
    ):
        writer = csv.writer(text)
        writer.writerow(table)
        writer.writerows(map(_cell, row) for row in zip(*(values.tolist() for values in table.values()), strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if np.isnan(value) else int(value) if value.is_integer() and abs(value) < 1e15 else value
    return csv_text(value) if isinstance(value, str) else value


def load_sweep(path: Any) -> Sweep:
    """The results of a sweep, from its folder or its `results.h5`."""
    path = files.as_path("path", path)
    path = path / "results.h5" if path.is_dir() else path
    with files.reading(path) as file:
        files.check_format(file, "sweep")
        config = json.loads(file.attrs["config"])
        table = {}
        for name in config["columns"]:
            words = h5py.check_string_dtype(file[name].dtype)
            table[name] = file[name].asstr()[()] if words else files.read_whole(file[name])
        if len({values.shape for values in table.values()}) != 1:
            raise ValueError("its columns differ in length")
        chart = Chart(config["chart"]["x"], *(tuple(config["chart"][key]) for key in ("y", "by", "log")))
        points = tuple(json.loads(one) for one in file["settings"][()])
        return Sweep(config["title"], table, tuple(config["axes"]), chart, path.parent, points, config["reused"])
