"""`sweep`: runs the points of a study that are not done yet, and collects them all."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TypeAlias

from slca_sim import checks
from slca_sim.analysis.studies.cluster import run_on_cluster
from slca_sim.analysis.studies.folder import Folder
from slca_sim.analysis.studies.inputs import Inputs
from slca_sim.analysis.studies.point import Collector, Entry, Outcome, Task
from slca_sim.analysis.studies.study import Study, describe, read_study
from slca_sim.analysis.studies.table import PointResult, Sweep, build_table, write_table
from slca_sim.analysis.studies.vetting import vet
from slca_sim.analysis.studies.workers import run_here, run_in_workers
from slca_sim.errors import ArgumentError, SlcaError
from slca_sim.interrupts import stoppable, uninterrupted
from slca_sim.machine import thread_count
from slca_sim.progress import progress_bar
from slca_sim.storage import files
from slca_sim.storage.files import FilePath

MOST_WORKERS = 4096

Runner: TypeAlias = Callable[[Sequence[Task], Collector], None]


def sweep(
    study: FilePath,
    *,
    out: FilePath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    trajectories: bool | None = None,
    redo: bool = False,
    progress: bool | None = None,
) -> Sweep:
    """Run the grid of a study file, and write `results.csv` and `results.h5`.

    Each point is kept as it finishes, under a hash of its settings, model and data. So a rerun does only the points
    that are new, changed or failed. A point that fails is recorded with its reason, and a warning counts them.
    A value with which no point could run is refused before any does.

    Args:
        study: The path of a TOML file.
        out: The folder for the results; by default the study's path without its suffix.
        workers: How many local processes share the cores: one a core by default, and 0 for this process alone.
        scheduler: The address of a Dask scheduler, whose workers then run the points.
        trajectories: Keep each point's run file; by default the study decides.
        redo: Compute finished points again.
        progress: Show a progress bar; by default only on a terminal or in a notebook.
    """
    plan = read_study(study)
    runner = _runner(workers, scheduler)
    path = plan.path.with_suffix("") if out is None else files.as_path("out", out)
    folder = Folder(path.absolute())
    entries = _entries(plan, folder, plan.trajectories if trajectories is None else bool(trajectories))
    vet(plan, entries)
    tasks = {entry.key: entry for entry in entries if isinstance(entry, Task)}  # points may be equal in effect

    with stoppable(), ExitStack() as cleanup:
        folder.claim(cleanup)
        outcomes = _earlier_outcomes(tasks, folder, redo)
        reused = sum(isinstance(entry, Task) and entry.key in outcomes for entry in entries)
        try:
            _run_missing(tasks, outcomes, runner, folder, progress)
            table = build_table(plan, [_result(entry, outcomes) for entry in entries])
        except KeyboardInterrupt as interrupt:
            again = "again, without redo," if redo else "again"
            # This replaces any note of `simulate`, whose unfinished file is not kept.
            interrupt.__notes__ = [f"{len(outcomes)} of {len(tasks)} points are done. Run the sweep {again} to go on."]
            raise
        result = Sweep(plan.title, table, plan.axes, plan.chart, folder.path, plan.points, reused)
        with uninterrupted():
            write_table(result)
            cleanup.close()
    _warn_of_failures(plan, result)
    return result


def _runner(workers: int | None, scheduler: str | None) -> Runner:
    if scheduler is not None:
        if workers is not None:
            raise ArgumentError("workers counts local processes, but with a scheduler the cluster has its own")
        return partial(run_on_cluster, scheduler=scheduler)
    workers = (
        thread_count() if workers is None else checks.integer("workers", workers, at_least=0, at_most=MOST_WORKERS)
    )
    return partial(run_in_workers, workers=workers) if workers else run_here


def _entries(plan: Study, folder: Folder, trajectories: bool) -> list[Entry]:
    """One for each point. If no point's model and data can be read, the study itself is at fault."""
    inputs = Inputs(plan)
    entries: list[Entry] = []
    for point in plan.points:
        try:
            key = inputs.key(point)
            trajectory = folder.unfinished_trajectory(key) if trajectories and "optimiser" not in point else None
            entries.append(Task(key, point, inputs.problem(point), plan.error, trajectory))
        except SlcaError as error:
            entries.append(error)
    errors = [entry for entry in entries if isinstance(entry, SlcaError)]
    if len(errors) == len(entries):
        raise errors[0]
    return entries


def _earlier_outcomes(tasks: dict[str, Task], folder: Folder, redo: bool) -> dict[str, Outcome]:
    if not redo:
        return {key: outcome for key, task in tasks.items() if (outcome := folder.stored(task))}
    # Or a sweep that goes on after an interruption would take the points that were not yet redone for done.
    with uninterrupted():
        for task in tasks.values():
            folder.forget(task)
    return {}


def _run_missing(
    tasks: dict[str, Task], outcomes: dict[str, Outcome], runner: Runner, folder: Folder, progress: bool | None
) -> None:
    """Run the tasks that have no outcome yet, and add each outcome to `outcomes` and to the folder as it comes."""
    missing = [task for key, task in tasks.items() if key not in outcomes]
    if not missing:
        return
    done_before = len(outcomes)
    with progress_bar(progress, "sweeping") as show_progress:

        def collect(task: Task, outcome: Outcome) -> None:
            with uninterrupted():
                folder.store(task, outcome)
                outcomes[task.key] = outcome
            show_progress((len(outcomes) - done_before) / len(missing))

        runner(missing, collect)


def _result(entry: Entry, outcomes: dict[str, Outcome]) -> PointResult:
    if isinstance(entry, SlcaError):
        return PointResult(None, Outcome(failure=str(entry)))
    return PointResult(entry, outcomes[entry.key])


def _warn_of_failures(plan: Study, result: Sweep) -> None:
    failures = result.failures
    if not failures:
        return
    first = min(failures)
    checks.warn(
        f"{plan.path}: {len(failures)} of {len(plan.points)} points failed. "
        f"The first is {describe(plan.points[first], plan.axes)}: {failures[first]}"
    )
