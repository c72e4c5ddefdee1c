"""Refusing, before any point runs, a study with a value that could never run.

A value is at fault if every point that has it is refused. Two values that merely don't go together, such as `dt` and
an adaptive method, fail only their own points. So does a file that is missing, since it may yet be written.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from slca_sim import checks
from slca_sim.analysis.methods import optimisers
from slca_sim.analysis.noting import noted_warnings
from slca_sim.analysis.studies.point import Descent, Entry, Task, active_above
from slca_sim.analysis.studies.study import METHOD_SETTINGS, Study, among, canonical, describe
from slca_sim.backends import BACKENDS
from slca_sim.errors import ArgumentError, FileContentError, SlcaError
from slca_sim.machine import require_memory
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from slca_sim.model.variables import Recording
from slca_sim.simulation.clock import save_clock
from slca_sim.simulation.clocked.options import clocked_options
from slca_sim.simulation.method import MethodOptions, resolve_method

ROW_BYTES = 500  # of the table, while it is built and written


def vet(study: Study, entries: Sequence[Entry]) -> None:
    """`entries` has one for each of the study's points."""
    tasks = [entry for entry in entries if isinstance(entry, Task)]
    rows = sum(len(task.problem.samples) * len(task.problem.model.layers) for task in tasks)
    require_memory(rows * ROW_BYTES, f"{study.path}: a table of {rows:,} rows", "Use fewer points or samples.")
    vetted: set[str] = set()

    @cache
    def fault(point: int) -> SlcaError | None:
        entry = entries[point]
        return entry if isinstance(entry, SlcaError) else _refusal(entry, vetted)

    for points in _points_by_value(study):
        # In a sound study the first point settles it, so few are ever tried.
        if all(map(fault, points)):
            refused = [point for point in points if isinstance(fault(point), ArgumentError)]
            if refused:
                where = describe(study.points[refused[0]], study.axes)
                raise FileContentError(f"{study.path}, at {where}: {fault(refused[0])}")


def _points_by_value(study: Study) -> list[list[int]]:
    """For each value of each of the grid's settings, the points that have it."""
    points = defaultdict(list)
    for index, point in enumerate(study.points):
        for name, value in among(point, study.axes).items():
            points[name, canonical(value)].append(index)
    return list(points.values())


def _refusal(task: Task, vetted: set[str]) -> ArgumentError | None:
    try:
        with noted_warnings():  # the point will warn when it runs
            active_above(task.settings)
            if "optimiser" in task.settings:
                Descent.of(task.settings)
                optimisers.problem(task.problem.model, task.problem.x, task.problem.mask)
            else:
                _vet_simulation(task, vetted)
    except ArgumentError as error:
        return error
    return None


def _vet_simulation(task: Task, vetted: set[str]) -> None:
    """What `simulate` checks at its door. Whether a back end works is for the worker's machine to say."""
    options = task.options
    t_end = task.t_end
    checks.choice("backend", options.get("backend", "auto"), ("auto", *BACKENDS))
    conditions = Conditions.from_options(options)
    # The rest builds the network, which is too slow to do for each of thousands of seeds.
    for_any_seed = canonical(task.settings | {"seed": None})
    if for_any_seed in vetted:
        return
    experiment = Experiment(
        task.problem.model, task.problem.x, options.get("dtype"), conditions, mask=task.problem.mask
    )
    stepping = MethodOptions(**among(options, METHOD_SETTINGS))
    resolve_method(experiment, t_end, clocked_options(experiment, t_end, stepping))
    if task.trajectory:
        Recording.of(experiment, options.get("record", ()), options.get("record_samples"), options.get("record_groups"))
        if options.get("save_at", "steps") != "steps":
            save_clock(options["save_at"], 0.0, t_end)
    vetted.add(for_any_seed)
