"""One point of a sweep, as a worker runs it."""

import tempfile
import threading
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.costs import imperfection_cost, is_imperfect
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.methods import optimisers
from slca_sim.analysis.methods.precision import reference_run, relative_error, timed_run
from slca_sim.analysis.studies.inputs import Problem
from slca_sim.analysis.studies.study import SIMULATE_SETTINGS
from slca_sim.backends import limited_blas
from slca_sim.errors import ArgumentError, SlcaError, SlcaWarning
from slca_sim.model.arrays import length, ratio
from slca_sim.model.variables import TOTALS, total_variable
from slca_sim.simulation.encode import encode
from slca_sim.simulation.simulate import simulate

# A Dask worker may have several threads, but warnings are caught for the whole process, and a point is timed.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Task:
    key: str
    settings: Mapping[str, Any]
    error: bool  # measure it
    trajectory: Path | None  # where the run is to be kept
    remote: bool = False  # the worker may not see that path, so it sends the file back
    threads: int | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    failure: str = ""
    note: str = ""  # what the point warned of
    status: list[str] = field(default_factory=list)  # one a sample
    measures: dict[str, Any] = field(default_factory=dict)  # each broadcasts to (samples, layers)
    trajectory: bytes | None = None


def run_point(task: Task, problem: Problem) -> Outcome:
    """Never raises: a point's failure is its result."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SlcaWarning)
        try:
            if "optimiser" in task.settings:
                outcome = _optimise(task, problem)
            elif task.trajectory and task.remote:
                with tempfile.TemporaryDirectory() as folder:
                    path = Path(folder, "run.h5")
                    outcome = replace(_simulate(task, problem, path), trajectory=path.read_bytes())
            else:
                outcome = _simulate(task, problem, task.trajectory)
        except Exception as error:
            return Outcome(str(error) if isinstance(error, SlcaError) else f"{type(error).__name__}: {error}")
    notes = dict.fromkeys(str(one.message) for one in caught if one.category is SlcaWarning)
    return replace(outcome, note=" ".join(notes))


def _simulate(task: Task, problem: Problem, out: Path | None) -> Outcome:
    options = {name: task.settings[name] for name in SIMULATE_SETTINGS if name in task.settings}
    mismatch = {name.partition(".")[2]: options.pop(name) for name in list(options) if name.startswith("mismatch.")}
    t_end = checks.number("t_end", options.pop("t_end"), at_least=0)
    options |= {"mismatch": mismatch, "threads": task.threads, "progress": False}
    model = problem.model
    x = problem.x
    # What is timed and measured must not depend on what is kept.
    lean: dict[str, Any] = options | {
        "save_at": 11,
        "record": ("u",) if task.error else (),
        "record_samples": None,
        "record_groups": None,
    }
    run, seconds = timed_run(model, x, t_end, lean)
    measures: dict[str, Any] = {"seconds": seconds}
    measures |= {name: run.stats[name][:, None] for name in ("settle_time", "steps", "evaluations")}
    replay = Replay(run, run.samples)
    layers = range(len(run.layers))
    u = replay.final_states()
    segment = replay.last_segment
    capped = (run.stats.status == "capped")[:, None]
    for name in TOTALS:
        values = np.stack([total_variable(name, segment.network, layer, u, segment.x) for layer in layers], axis=1)
        measures[name] = np.where(capped, np.nan, values)
    measures["excess_energy"] = np.where(capped, np.nan, 0.0)
    if is_imperfect(replay.experiment.conditions):
        measures["excess_energy"] = np.stack([imperfection_cost(one).relative_excess for one in run.layers], axis=1)
    if task.error:
        try:
            measures["error"] = relative_error(run, reference_run(model, x, t_end, lean))[:, None]
        except ArgumentError as error:
            checks.warn(str(error))
    if out:
        simulate(model, x, t_end, **options, labels=problem.labels, out=out, overwrite=True)
    return Outcome(status=run.stats.status.tolist(), measures=measures)


def _optimise(task: Task, problem: Problem) -> Outcome:
    name = checks.choice("optimiser", task.settings["optimiser"], optimisers.OPTIMISERS)
    step = checks.number("step", task.settings["step"], above=0)
    iterations = checks.integer("iterations", task.settings["iterations"])
    population, x = optimisers.problem(problem.model, problem.x)
    least = encode(problem.model, problem.x, tol=1e-9, dtype="float64", threads=task.threads, progress=False).energy
    with limited_blas(task.threads), np.errstate(over="ignore", invalid="ignore"):
        began = time.perf_counter()
        energy, a = optimisers.descend(name, population, x, step, iterations)
        seconds = time.perf_counter() - began
        whole = np.isfinite(energy[-1])
        columns = {
            "energy": energy[-1],
            "excess_energy": ratio(energy[-1] - least, least),
            "gap": np.where(whole, population.certificate(a, x)[1], np.nan),
            "active": np.where(whole, np.count_nonzero(length(population.grouped(a)), axis=1), np.nan),
        }
    measures = {"seconds": seconds, "steps": iterations, "evaluations": iterations}
    status = np.where(optimisers.diverged(energy), "diverged", "finished").tolist()
    return Outcome(status=status, measures=measures | {name: values[:, None] for name, values in columns.items()})
