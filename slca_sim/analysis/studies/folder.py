"""A sweep's folder, in which each finished point is kept for reruns."""

import json
from pathlib import Path

import h5py
import numpy as np

from slca_sim.analysis.studies.point import Measures, Outcome, Task
from slca_sim.analysis.studies.study import POINTS_FOLDER
from slca_sim.errors import ExistingFileError
from slca_sim.storage import files
from slca_sim.storage.versions import NEWEST
from slca_sim.version import __version__

HDF5_TABLE = "results.h5"
CSV_TABLE = "results.csv"
OUTPUTS = (HDF5_TABLE, CSV_TABLE, "figure.png")
TRAJECTORIES_FOLDER = "trajectories"


def trajectory_name(task: Task) -> str:
    """Where the point's run is kept, within the folder."""
    return f"{TRAJECTORIES_FOLDER}/{task.key}.h5"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self) -> files.Claim:
        """Make the folder, and keep other sweeps out of it."""
        self._refuse_foreign_files()
        with files.writing(self.path):
            (self.path / POINTS_FOLDER).mkdir(parents=True, exist_ok=True)
        return files.Claim(self.path / HDF5_TABLE)

    def trajectory_path(self, key: str) -> Path:
        """Where a worker is to write a point's run."""
        return self.path / TRAJECTORIES_FOLDER / f"{key}.h5"

    def stored(self, task: Task) -> Outcome | None:
        """The point as an earlier sweep left it, unless that is missing, damaged or without its trajectory."""
        if task.trajectory and not (self.path / trajectory_name(task)).is_file():
            return None
        try:
            record = json.loads(self._record_path(task).read_text("utf-8"))
            if record["format_version"] != NEWEST["sweep point"]:
                return None
            shape = len(record["status"]), len(task.problem.model.layers)
            measures: Measures = {
                name: np.broadcast_to(np.array(values, float), shape) for name, values in record["measures"].items()
            }
            return Outcome(note=str(record["note"]), status=list(record["status"]), measures=measures)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def store(self, task: Task, outcome: Outcome) -> None:
        """A point that failed leaves no record, so that it is tried again."""
        if outcome.failure:
            self._record_path(task).unlink(missing_ok=True)
            return
        record = {
            "format_version": NEWEST["sweep point"],
            "slca_sim": __version__,
            "settings": task.settings,
            "note": outcome.note,
            "status": outcome.status,
            # Not `plain`, which would make a diverged optimiser's infinite energy a missing one.
            "measures": {name: np.asarray(values).tolist() for name, values in outcome.measures.items()},
        }
        with files.atomic_path(self._record_path(task), overwrite=True) as path:
            path.write_text(json.dumps(record), "utf-8")

    def _record_path(self, task: Task) -> Path:
        return self.path / POINTS_FOLDER / f"{task.key}.json"

    def _refuse_foreign_files(self) -> None:
        """A rerun replaces a sweep's own results, but never anybody else's files."""
        table = self.path / HDF5_TABLE
        if table.is_file() and h5py.is_hdf5(table):
            with files.reading(table) as file:
                if files.kind_of(file) == "sweep":
                    return
        for name in OUTPUTS:
            if (self.path / name).exists():
                raise ExistingFileError(
                    f"{self.path / name} exists and is not a sweep's. Remove it, or choose another folder (--out)."
                )
