"""Work against precision, for every integrator."""

import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError, DivergenceError, SlcaWarning
from slca_sim.model.arrays import ratio
from slca_sim.model.experiment import Experiment
from slca_sim.progress import progress_bar
from slca_sim.results.run import Run
from slca_sim.simulation.method import METHODS, as_table, stable_dt
from slca_sim.simulation.simulate import simulate

REFERENCE: dict[str, Any] = {"method": "rk45", "rtol": 1e-12, "dtype": "float64"}
CHOSEN_HERE = ("method", "dt", "rtol", "atol", "save_at", "record", "record_samples", "record_groups", "out", "resume")


@dataclass(frozen=True, eq=False)
class WorkPrecision:
    """One entry for each method at each of its settings."""

    method: np.ndarray  # str
    dt: np.ndarray  # NaN for an adaptive method
    rtol: np.ndarray  # NaN for a fixed step
    error: np.ndarray  # the largest over samples of `max_t ‖u − u_ref‖ / max_t ‖u_ref‖`; NaN if the run failed
    seconds: np.ndarray  # the best of the repeats, for the whole batch
    evaluations: np.ndarray  # of du/dt, as a mean over samples
    note: np.ndarray  # str: what the run warned of, or why it failed


def work_precision(
    model: Any,
    x: Any,
    t_end: float,
    *,
    methods: Any = METHODS,
    dts: Any = None,
    rtols: Any = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7),
    repeats: int = 3,
    progress: bool | None = None,
    **options: Any,
) -> WorkPrecision:
    """Time every method at several settings, and measure its error at 11 times against `rk45` at `rtol=1e-12`.

    Fixed-step methods take each of `dts`, by default a stable step and five halvings of it. Adaptive ones take each
    of `rtols`, with `atol = rtol / 100`, or less for faint inputs. Other `options` go to `simulate`; the dtype is
    float64 unless it is given.
    """
    for name in options:
        if name in (*CHOSEN_HERE, "settle_tol"):
            raise ArgumentError(f"{name} can't be given to work_precision, which chooses it for each run")
    repeats = checks.integer("repeats", repeats)
    experiment = Experiment(model, x, np.float64, warn=False)
    trials = []
    for method in methods if isinstance(methods, list | tuple) else [methods]:
        table = as_table(method)
        if table and not table.adaptive:
            steps = stable_dt(experiment.ideal, table) / 2 ** np.arange(6) if dts is None else np.ravel(dts)
            trials += [(table.name, {"method": table, "dt": checks.number("dts", dt, above=0)}) for dt in steps]
        else:
            tolerances = [checks.number("rtols", rtol, above=0) for rtol in np.ravel(rtols)]
            name = table.name if table else method
            trials += [
                (name, {"method": method, "rtol": rtol, "atol": rtol / 100 * experiment.unit}) for rtol in tolerances
            ]
    if not trials:
        raise ArgumentError("methods, dts and rtols leave nothing to run")
    options = {"dtype": "float64"} | options | {"save_at": 11, "record": ("u",), "progress": False}
    reference = reference_run(model, x, t_end, options)
    rows = []
    with progress_bar(progress, "timing") as report:
        for name, trial in trials:
            measured = _measure(model, x, t_end, options | trial, repeats, reference)
            rows.append((name, trial.get("dt", np.nan), trial.get("rtol", np.nan), *measured))
            report(len(rows) / len(trials))
    return WorkPrecision(*(np.array(column) for column in zip(*rows, strict=True)))


def reference_run(model: Any, x: Any, t_end: float, options: dict[str, Any]) -> Run:
    """The same problem, integrated far more accurately than anything that is measured against it."""
    if options.get("noise"):
        raise ArgumentError("noise leaves no exact trajectory to measure an error against")
    kept = {name: value for name, value in options.items() if name not in ("dt", "settle_tol", "max_steps", "backend")}
    kept["atol"] = 1e-14 * Experiment(model, x, np.float64, warn=False).unit
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SlcaWarning)
        run = simulate(model, x, t_end, **kept | REFERENCE)
    if (run.stats.status == "capped").any():
        raise ArgumentError(
            "model can't be integrated accurately enough to measure errors: it chatters, or is too stiff"
        )
    return run


def timed_run(model: Any, x: Any, t_end: float, options: dict[str, Any], repeats: int = 1) -> tuple[Run, float]:
    """A run and its best time, without that of importing and compiling."""
    from numba.core.event import install_recorder

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SlcaWarning)
        simulate(model, x, min(t_end, 1e-6 * model.layers[0].tau), **options)
    seconds: list[float] = []
    while len(seconds) < repeats:
        with install_recorder("numba:compiler_lock") as compilations:
            began = time.perf_counter()
            run = simulate(model, x, t_end, **options)
            seconds.append(time.perf_counter() - began)
        # Some kernels are needed only once many groups are active, which the short run does not reach.
        if compilations.buffer and len(seconds) == 1:
            repeats += 1
    return run, min(seconds)


def flat_states(run: Run) -> np.ndarray:
    return np.concatenate([np.reshape(layer.u[:], (len(run.t), len(run.samples), -1)) for layer in run.layers], axis=2)


def relative_error(run: Run, reference: Run) -> np.ndarray:
    """For each sample, the largest error over the save times, relative to the largest state."""
    u = flat_states(run)
    exact = flat_states(reference)
    return ratio(np.linalg.norm(u - exact, axis=2).max(axis=0), np.linalg.norm(exact, axis=2).max(axis=0))


def _measure(
    model: Any, x: Any, t_end: float, options: dict[str, Any], repeats: int, reference: Run
) -> tuple[float, float, float, str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SlcaWarning)
        try:
            run, seconds = timed_run(model, x, t_end, options, repeats)
        except DivergenceError as error:
            return np.nan, np.nan, np.nan, str(error)
    note = next((str(one.message) for one in reversed(caught) if one.category is SlcaWarning), "")
    return float(relative_error(run, reference).max()), seconds, float(run.stats.evaluations.mean()), note
