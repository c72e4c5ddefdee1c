"""`sweep`: runs the points of a study that are not done yet, and collects them all."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slca_sim import checks
from slca_sim.analysis.studies.inputs import Inputs, Problem
from slca_sim.analysis.studies.point import Outcome, Task
from slca_sim.analysis.studies.study import MEASURES, Study, describe, label, read_study
from slca_sim.analysis.studies.table import COLUMNS, Sweep, write_table
from slca_sim.errors import ArgumentError, ExistingFileError, SlcaError
from slca_sim.machine import thread_count
from slca_sim.progress import progress_bar
from slca_sim.storage import files
from slca_sim.version import __version__

POINT_VERSION = 1  # a point's file of any other version is computed again
OUTPUTS = ("results.h5", "results.csv", "figure.png")


def sweep(
    study: Any,
    *,
    out: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    trajectories: bool | None = None,
    redo: bool = False,
    progress: bool | None = None,
) -> Sweep:
    """Run the grid of a study file, and write `results.csv` and `results.h5`.

    Each point is kept as it finishes, under a hash of its settings, model and data. So a rerun does only the points
    that are new, changed or failed. A point that fails is recorded with its reason, and a warning counts them.

    Args:
        study: The path of a TOML file.
        out: The folder for the results; by default the study's path without its suffix.
        workers: How many local processes share the cores: one a core by default, and 0 for this process alone.
        scheduler: The address of a Dask scheduler, whose workers then run the points.
        trajectories: Keep each point's run file; by default the study decides.
        redo: Compute finished points again.
        progress: Show a progress bar; by default only on a terminal or in a notebook.
    """
    from slca_sim.analysis.studies import workers as sweep_workers

    plan = read_study(study)
    if workers is not None and scheduler is not None:
        raise ArgumentError("workers counts local processes, but with a scheduler the cluster has its own")
    workers = thread_count() if workers is None else checks.integer("workers", workers, at_least=0)
    folder = (plan.path.with_suffix("") if out is None else files.as_path("out", out)).absolute()
    keep = plan.trajectories if trajectories is None else bool(trajectories)
    entries = _resolve(plan, folder, keep)
    _check_folder(folder)
    with files.writing(folder):
        (folder / "points").mkdir(parents=True, exist_ok=True)
    with files.Claim(folder / "results.h5"):
        jobs = {entry[0].key: entry for entry in entries if isinstance(entry, tuple)}
        stored = {key: None if redo else _stored(folder, *job) for key, job in jobs.items()}
        outcomes = {key: outcome for key, outcome in stored.items() if outcome}
        reused = sum(isinstance(entry, tuple) and entry[0].key in outcomes for entry in entries)
        todo = [job for key, job in jobs.items() if key not in outcomes]
        if scheduler is not None and todo:
            results = sweep_workers.run_on_dask(todo, scheduler)
        else:
            results = sweep_workers.run_locally(todo, workers) if workers else sweep_workers.run_here(todo)
        try:
            with closing(results), progress_bar(progress, "sweeping") as report:
                for done, (task, outcome) in enumerate(results, 1):
                    outcomes[task.key] = _store(folder, task, outcome)
                    report(done / len(todo))
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"{len(outcomes)} of {len(jobs)} points are done. Run the sweep again to go on.")
            raise
        result = Sweep(plan.title, _table(plan, entries, outcomes), plan.axes, plan.chart, folder, plan.points, reused)
        write_table(result)
    if failures := result.failures:
        point, reason = next(iter(failures.items()))
        checks.warn(
            f"{plan.path}: {len(failures)} of {len(plan.points)} points failed. "
            f"The first is {describe(plan.points[point], plan.axes)}: {reason}"
        )
    return result


def _resolve(plan: Study, folder: Path, keep: bool) -> list[tuple[Task, Problem] | SlcaError]:
    """Each point's job, or why its model or data can't be read. If none can, the study itself is at fault."""
    inputs = Inputs(plan)
    entries = list[tuple[Task, Problem] | SlcaError]()
    for point in plan.points:
        try:
            problem, key = inputs.resolve(point)
        except SlcaError as error:
            entries.append(error)
            continue
        path = folder / "trajectories" / f"{key}.h5" if keep and "optimiser" not in point else None
        entries.append((Task(key, point, plan.error, path), problem))
    if isinstance(entries[0], SlcaError) and all(isinstance(entry, SlcaError) for entry in entries):
        raise entries[0]
    return entries


def _check_folder(folder: Path) -> None:
    """A rerun replaces a sweep's own results, but never anybody else's files."""
    table = folder / OUTPUTS[0]
    if table.is_file() and h5py.is_hdf5(table):
        with files.reading(table) as file:
            if files.kind_of(file) == "sweep":
                return
    for path in (folder / name for name in OUTPUTS):
        if path.exists():
            raise ExistingFileError(f"{path} exists and is not a sweep's. Remove it, or choose another folder (--out).")


def _stored(folder: Path, task: Task, problem: Problem) -> Outcome | None:
    """The point as an earlier sweep left it, unless that is missing, damaged or without its trajectory."""
    if task.trajectory and not task.trajectory.is_file():
        return None
    try:
        record = json.loads((folder / "points" / f"{task.key}.json").read_text("utf-8"))
        shape = len(record["status"]), len(problem.model.layers)
        measures = {name: np.broadcast_to(np.array(one, float), shape) for name, one in record["measures"].items()}
        outcome = Outcome("", str(record["note"]), list(record["status"]), measures)
        return outcome if record["format_version"] == POINT_VERSION else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _store(folder: Path, task: Task, outcome: Outcome) -> Outcome:
    record = folder / "points" / f"{task.key}.json"
    if outcome.failure:
        record.unlink(missing_ok=True)
        return outcome
    if outcome.trajectory:
        with files.atomic_path(task.trajectory, overwrite=True) as path:
            path.write_bytes(outcome.trajectory)
    measures = {name: np.asarray(values).tolist() for name, values in outcome.measures.items()}
    facts = {"format_version": POINT_VERSION, "slca_sim": __version__, "settings": task.settings, "note": outcome.note}
    with files.atomic_path(record, overwrite=True) as path:
        path.write_text(json.dumps(facts | {"status": outcome.status, "measures": measures}), "utf-8")
    return Outcome("", outcome.note, outcome.status, outcome.measures)


def _table(plan: Study, entries: list[Any], outcomes: dict[str, Outcome]) -> dict[str, np.ndarray]:
    blocks = []
    for index, entry in enumerate(entries):
        outcome = outcomes[entry[0].key] if isinstance(entry, tuple) else Outcome(str(entry))
        block: dict[str, Any] = {"point": index, "message": outcome.failure or outcome.note, "trajectory": ""}
        block |= {"sample": -1, "layer": -1, "status": "failed"} | dict.fromkeys(MEASURES, np.nan) | outcome.measures
        if not outcome.failure:
            task, problem = entry
            block |= {"sample": problem.samples[:, None], "layer": np.arange(len(problem.model.layers))}
            block["status"] = np.array(outcome.status, object)[:, None]
            block["trajectory"] = f"trajectories/{task.trajectory.name}" if task.trajectory else ""
        kinds = {name: object if name in ("status", "message", "trajectory") else None for name in COLUMNS}
        columns = np.broadcast_arrays(*(np.array(block[name], kind) for name, kind in kinds.items()))
        blocks.append([column.ravel() for column in columns])
    table = {name: np.concatenate(parts) for name, parts in zip(COLUMNS, zip(*blocks, strict=True), strict=True)}
    table |= {name: table[name].astype(float) for name in MEASURES}
    settings = {name: _axis([point.get(name) for point in plan.points])[table["point"]] for name in plan.axes}
    return {"point": table["point"]} | settings | table


def _axis(values: list[Any]) -> np.ndarray:
    """Numbers, with NaN where a point lacks the setting, or else text."""
    if all(type(value) is int and abs(value) < 2**63 for value in values):
        return np.array(values)
    if all(value is None or type(value) in (int, float) for value in values):
        return np.array(values, float)
    return np.array(["" if value is None else label(value) for value in values], object)
