"""One point of a sweep, as a worker runs it."""

import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.dynamics.costs import imperfection_cost, is_imperfect
from slca_sim.analysis.dynamics.spikes import LEAST_ENERGY_GAP
from slca_sim.analysis.methods import optimisers
from slca_sim.analysis.methods.precision import reference_run, relative_error, timed_run
from slca_sim.analysis.scoring.truth import recovery
from slca_sim.analysis.studies.accuracy import Ending, accurate_ending
from slca_sim.analysis.studies.clocked import clocked_measures, neuron_of
from slca_sim.analysis.studies.inputs import Problem
from slca_sim.analysis.studies.study import MISMATCH_PARTS, SIMULATE_SETTINGS, SPREAD, among
from slca_sim.backends import limited_blas
from slca_sim.errors import ArgumentError, SlcaError, SlcaWarning
from slca_sim.machine import require_memory
from slca_sim.model.arrays import length, ratio
from slca_sim.model.conditions import Conditions
from slca_sim.model.layers import BaseLayer
from slca_sim.model.variables import TOTALS
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.brief_jobs import whatever_the_size
from slca_sim.simulation.encode import encode
from slca_sim.simulation.simulate import simulate
from slca_sim.storage.settings import Table

ERROR_TIMES = 11  # at which the error is measured
MOST_ITERATIONS = 10**8

# A Dask worker may have several threads, but warnings are caught for the whole process, and a point is timed.
_ONE_AT_A_TIME = threading.Lock()

Measures: TypeAlias = dict[str, ArrayLike]  # each broadcasts to (samples, layers)


@dataclass(frozen=True, eq=False)
class Task:
    key: str
    settings: Table
    problem: Problem
    measures_error: bool = False
    trajectory: Path | None = None  # where the worker is to write the run
    threads: int | None = None

    @property
    def t_end(self) -> float:
        return checks.number("t_end", self.settings["t_end"], at_least=0)

    @property
    def needs_gpu(self) -> bool:
        """Only by name, since in a sweep `auto` takes Numba."""
        return self.settings.get("backend") == "cupy"

    @property
    def options(self) -> dict[str, Any]:
        """For `simulate`."""
        options = among(self.settings, (name for name in SIMULATE_SETTINGS if name not in SPREAD["neuron"]))
        options["neuron"] = neuron_of(self.settings)
        del options["t_end"]
        mismatch = {part: options.pop(f"mismatch.{part}", 0.0) for part in MISMATCH_PARTS}
        return options | {"mismatch": mismatch, "mask": self.problem.mask, "threads": self.threads, "progress": False}


@dataclass(frozen=True, eq=False)
class Outcome:
    failure: str = ""
    note: str = ""  # what the point warned of
    status: list[str] = field(default_factory=list)  # one a sample
    measures: Measures = field(default_factory=dict)


class Descent(NamedTuple):
    """The settings of a point that runs an optimiser."""

    optimiser: str
    step: float
    iterations: int

    @classmethod
    def of(cls, settings: Table) -> "Descent":
        return cls(
            checks.choice("optimiser", settings["optimiser"], optimisers.OPTIMISERS),
            checks.number("step", settings["step"], above=0),
            checks.integer("iterations", settings["iterations"], at_most=MOST_ITERATIONS),
        )


Entry: TypeAlias = Task | SlcaError  # a point's task, or why its model or data can't be read
# Called with each point as it ends, in any order.
Collector: TypeAlias = Callable[[Task, Outcome], None]


def active_above(settings: Table) -> float:
    return checks.number("active_above", settings.get("active_above", 0.0), at_least=0)


@whatever_the_size()
def run_point(task: Task) -> Outcome:
    """A point's failure is not raised: it is its outcome."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SlcaWarning)
        try:
            outcome = _optimise(task) if "optimiser" in task.settings else _simulate(task)
        except SlcaError as error:
            return Outcome(failure=str(error))
        except Exception as error:
            return Outcome(failure=f"{type(error).__name__}: {error}")
    notes = dict.fromkeys(str(warning.message) for warning in caught if warning.category is SlcaWarning)
    return replace(outcome, note=" ".join(notes))


def _simulate(task: Task) -> Outcome:
    problem = task.problem
    # What is timed and measured must not depend on what is kept.
    lean = task.options | {
        "save_at": ERROR_TIMES,
        "record": ("u",) if task.measures_error else (),
        "record_samples": None,
        "record_groups": None,
    }
    is_clocked = Conditions.from_options(checks.given(**lean)).clocked
    if is_clocked:
        lean |= {"save_at": 1, "record": ("a", *TOTALS)}
    run, seconds = timed_run(problem.model, problem.x, task.t_end, lean)
    if is_clocked:
        a = run.layers[0].a[-1]
        ending = Ending(run.stats.status, clocked_measures(run), a.reshape(len(a), -1))
    else:
        ending = accurate_ending(problem, run, lean)
        ending.measures["excess_energy"] = _excess_energy(run)
    measures: Measures = {"seconds": seconds, **ending.measures}
    measures |= _recovery(task, ending.a, known=ending.status != "capped")
    measures |= {name: run.stats[name][:, None] for name in ("steps", "evaluations")}
    if task.measures_error:
        try:
            reference = reference_run(problem.model, problem.x, task.t_end, lean)
            measures["error"] = relative_error(run, reference)[:, None]
        except ArgumentError as error:
            checks.warn(str(error))
    if task.trajectory:
        simulate(
            problem.model,
            problem.x,
            task.t_end,
            **task.options,
            labels=problem.labels,
            out=task.trajectory,
            overwrite=True,
        )
    return Outcome(status=ending.status.tolist(), measures=measures)


def _recovery(task: Task, a: np.ndarray, known: np.ndarray) -> Measures:
    """From the lowest layer's flat code. A sample that is not `known` has no measures."""
    truth = task.problem.truth
    if truth is None:
        return {}
    code = np.where(known[:, None], a, 0).reshape(truth.shape)
    found = recovery(code, truth, active_above=active_above(task.settings))
    by_sample = {"code_error": found.error, "precision": found.precision, "recall": found.recall, "exact": found.exact}
    return {name: np.where(known, values, np.nan)[:, None] for name, values in by_sample.items()}


def _excess_energy(run: Run) -> np.ndarray:
    if is_imperfect(contents_of(run).experiment.conditions):
        return np.stack([imperfection_cost(layer).relative_excess for layer in run.layers], axis=1)
    if any(layer.lateral is not None for layer in run.model.layers):
        return np.array(np.nan)  # it is not the ideal network, and has no twin that is
    return np.where(run.stats.status == "capped", np.nan, 0.0)[:, None]


def _optimise(task: Task) -> Outcome:
    problem = task.problem
    name, step, iterations = Descent.of(task.settings)
    population, x = optimisers.problem(problem.model, problem.x, problem.mask)
    assert isinstance(problem.model, BaseLayer) and isinstance(problem.x, np.ndarray)  # or that would have raised
    best = encode(
        problem.model,
        problem.x,
        mask=problem.mask,
        tol=LEAST_ENERGY_GAP,
        dtype="float64",
        threads=task.threads,
        progress=False,
    )
    require_memory(iterations * len(x) * x.itemsize, f"iterations: the energy of {iterations:,}", "Use fewer.")
    with limited_blas(task.threads), np.errstate(over="ignore", invalid="ignore"):
        began = time.perf_counter()
        energy, a = optimisers.descend(name, population, x, step, iterations)
        seconds = time.perf_counter() - began
        finite = np.isfinite(energy[-1])
        by_sample = {
            "energy": energy[-1],
            "excess_energy": ratio(energy[-1] - best.energy, best.energy),
            "gap": np.where(finite, population.certificate(a, x).gap, np.nan),
            "active": np.where(finite, np.count_nonzero(length(population.grouped(a)), axis=1), np.nan),
        }
    measures: Measures = {"seconds": seconds, "steps": iterations, "evaluations": iterations}
    measures |= {measure: values[:, None] for measure, values in by_sample.items()}
    measures |= _recovery(task, a, known=finite)
    status = np.where(optimisers.diverged(energy), "diverged", "finished")
    return Outcome(status=status.tolist(), measures=measures)
