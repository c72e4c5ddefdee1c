"""A sweep's folder, in which each finished point is kept for reruns."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from slca_sim.analysis.studies.accuracy import is_accurate
from slca_sim.analysis.studies.point import Measures, Outcome, Task
from slca_sim.analysis.studies.study import POINTS_FOLDER
from slca_sim.errors import ExistingFileError
from slca_sim.interrupts import uninterrupted
from slca_sim.storage import files, hdf5
from slca_sim.storage.claim import Claim
from slca_sim.storage.versions import NEWEST
from slca_sim.version import __version__

HDF5_TABLE = "results.h5"
CSV_TABLE = "results.csv"
OUTPUTS = (HDF5_TABLE, CSV_TABLE, "figure.png")
TRAJECTORIES_FOLDER = "trajectories"
UNFINISHED_FOLDER = ".unfinished-trajectories"
FIRST_VERSION = 1  # its points have the measures of the timed run, with that run's error


def trajectory_name(task: Task) -> str:
    """Where the point's run is kept, within the folder."""
    return f"{TRAJECTORIES_FOLDER}/{task.key}.h5"


def _needs_one_run(task: Task) -> bool:
    """Whether version 1 measured the point as it would be measured now."""
    if "optimiser" in task.settings:
        return True
    return is_accurate(task.problem, task.options)


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, cleanup: ExitStack) -> None:
        """Make the folder, and keep other sweeps out of it until `cleanup` closes."""
        self._refuse_foreign_files()
        with uninterrupted():
            with files.writing(self.path):
                (self.path / POINTS_FOLDER).mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(Claim(self.path / HDF5_TABLE))
            cleanup.callback(shutil.rmtree, self.path / UNFINISHED_FOLDER, ignore_errors=True)

    def unfinished_trajectory(self, key: str) -> Path:
        """Where a worker is to write a point's run. One that is stopped may leave anything there."""
        return self.path / UNFINISHED_FOLDER / f"{key}.h5"

    def stored(self, task: Task) -> Outcome | None:
        """The point as an earlier sweep left it, unless that is missing, damaged or without its trajectory."""
        if task.trajectory and not (self.path / trajectory_name(task)).is_file():
            return None
        try:
            record = json.loads(self._record_path(task).read_text("utf-8"))
            version = record["format_version"]
            if version != NEWEST["sweep point"] and not (version == FIRST_VERSION and _needs_one_run(task)):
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
            self.forget(task)
            return
        if task.trajectory:
            kept = self.path / trajectory_name(task)
            files.check_target(kept, overwrite=True)
            with files.writing(kept):
                files.publish(task.trajectory, kept, overwrite=True)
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

    def forget(self, task: Task) -> None:
        with files.writing(self._record_path(task)):
            self._record_path(task).unlink(missing_ok=True)

    def _record_path(self, task: Task) -> Path:
        return self.path / POINTS_FOLDER / f"{task.key}.json"

    def _refuse_foreign_files(self) -> None:
        """A rerun replaces a sweep's own results, but never anybody else's files."""
        table = self.path / HDF5_TABLE
        if table.is_file() and h5py.is_hdf5(table):
            with hdf5.reading(table) as file:
                if hdf5.kind_of(file) == "sweep":
                    return
        for name in OUTPUTS:
            if (self.path / name).exists():
                raise ExistingFileError(
                    f"{self.path / name} exists and is not a sweep's. Remove it, or choose another folder (--out)."
                )
