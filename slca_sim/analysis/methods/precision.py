"""Work against precision, for every integrator."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.methods.deviation import MOST_REPEATS, deviations, flat_states, unresolved
from slca_sim.analysis.noting import noted_warnings
from slca_sim.errors import ArgumentError, DivergenceError
from slca_sim.integrators.own_solvers import solver_name
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Model
from slca_sim.model.stimulus import Input
from slca_sim.progress import progress_bar
from slca_sim.results.run import Run
from slca_sim.simulation.brief_jobs import whatever_the_size
from slca_sim.simulation.method import METHODS, MethodChoice, MethodOptions, as_table, resolve_method, stable_dt
from slca_sim.simulation.simulate import simulate

REFERENCE_RTOL = 1e-12
ATOL_OVER_RTOL = 0.01
DEFAULT_STEP_SIZES = 6  # a stable one, and its halvings
SAVED_TIMES = 11
WARM_UP = 1e-6  # in time constants
STEPPING_OPTIONS = ("method", "dt", "rtol", "atol", "settle_tol")
RECORDING_OPTIONS = ("save_at", "record", "record_samples", "record_groups", "out", "resume")

Options: TypeAlias = Mapping[str, Any]  # of `simulate`


@dataclass(frozen=True, eq=False)
class WorkPrecision:
    """One entry for each method at each of its settings."""

    method: np.ndarray  # str
    dt: np.ndarray  # NaN for an adaptive method
    rtol: np.ndarray  # NaN for a fixed step
    error: np.ndarray  # the largest over samples of `max_t ‖u − u_ref‖ / max_t ‖u_ref‖`; NaN if the run failed
    seconds: np.ndarray  # the best of the repeats, for the whole batch
    evaluations: np.ndarray  # of du/dt, as a mean over samples
    note: np.ndarray  # str: what the run warned of, why it failed, or that the error is too small to tell


class _Trial(NamedTuple):
    name: str
    options: Options


class _Measurement(NamedTuple):
    error: float = np.nan
    seconds: float = np.nan
    evaluations: float = np.nan
    note: str = ""


def work_precision(
    model: Model,
    x: Input,
    t_end: float,
    *,
    methods: MethodChoice | Sequence[MethodChoice] = METHODS,
    dts: ArrayLike | None = None,
    rtols: ArrayLike = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7),
    repeats: int = 3,
    progress: bool | None = None,
    **options: object,
) -> WorkPrecision:
    """Time every method at several settings, and measure its error at 11 times against `rk45` at `rtol=1e-12`.

    Fixed-step methods take each of `dts`, by default a stable step and five halvings of it. Adaptive ones take each
    of `rtols`, with `atol = rtol / 100`, or less for faint inputs. Other `options` go to `simulate`; the dtype is
    float64 unless it is given.
    """
    for name in options:
        if name in STEPPING_OPTIONS + RECORDING_OPTIONS:
            raise ArgumentError(f"{name} can't be given to work_precision, which chooses it for each run")
    repeats = checks.integer("repeats", repeats, at_most=MOST_REPEATS)
    experiment = _experiment(model, x, options)
    listed: Sequence[Any] = methods if isinstance(methods, list | tuple) else [methods]
    trials = [trial for method in listed for trial in _trials(experiment, method, dts, rtols)]
    if not trials:
        raise ArgumentError("methods, dts and rtols leave nothing to run")

    span = checks.number("t_end", t_end, at_least=0)
    for trial in trials:
        resolve_method(experiment, span, MethodOptions(trial.options["method"], trial.options.get("dt")))  # may refuse

    shared = {"dtype": "float64", **options, "save_at": SAVED_TIMES, "record": ("u",), "progress": False}
    reference = reference_run(model, x, t_end, shared)
    measured = []
    with progress_bar(progress, "timing") as report:
        for trial in trials:
            measured.append(_measure(model, x, t_end, {**shared, **trial.options}, repeats, reference))
            report(len(measured) / len(trials))
    return WorkPrecision(
        method=np.array([trial.name for trial in trials]),
        dt=np.array([trial.options.get("dt", np.nan) for trial in trials]),
        rtol=np.array([trial.options.get("rtol", np.nan) for trial in trials]),
        error=np.array([one.error for one in measured]),
        seconds=np.array([one.seconds for one in measured]),
        evaluations=np.array([one.evaluations for one in measured]),
        note=np.array([one.note for one in measured]),
    )


def reference_run(model: Model, x: Input, t_end: float, options: Options) -> Run:
    """The same problem, integrated far more accurately than anything that is measured against it."""
    if options.get("noise"):
        raise ArgumentError("noise leaves no exact trajectory to measure an error against")
    if options.get("neuron") is not None or options.get("delay"):
        raise ArgumentError("neuron and delay rest on the step itself, so there is no finer run to measure against")
    dropped = (*STEPPING_OPTIONS, "max_steps", "backend", "dtype")
    kept = {name: value for name, value in options.items() if name not in dropped}
    atol = ATOL_OVER_RTOL * REFERENCE_RTOL * _experiment(model, x, options).unit
    with noted_warnings():
        run = simulate(model, x, t_end, method="rk45", rtol=REFERENCE_RTOL, atol=atol, dtype="float64", **kept)
    if (run.stats.status == "capped").any():
        raise ArgumentError(
            "model can't be integrated accurately enough to measure errors: it chatters, or is too stiff"
        )
    return run


@whatever_the_size()
def timed_run(model: Model, x: Input, t_end: float, options: Options, repeats: int = 1) -> tuple[Run, float]:
    """A run and its best time, without that of importing and compiling."""
    from numba.core.event import install_recorder

    with noted_warnings():
        simulate(model, x, min(t_end, WARM_UP * float(np.min(model.layers[0].tau))), **options)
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


def relative_error(run: Run, reference: Run) -> np.ndarray:
    """For each sample, the largest error over the save times, relative to the largest state."""
    return deviations(flat_states(run), flat_states(reference)).max(axis=0)


def _experiment(model: Model, x: Input, options: Options) -> Experiment:
    return Experiment(model, x, np.float64, mask=options.get("mask"), warn=False)


def _trials(experiment: Experiment, method: MethodChoice, dts: ArrayLike | None, rtols: ArrayLike) -> Iterator[_Trial]:
    """One method at each of its settings."""
    table = as_table(method)
    name = table.name if table else str(method)
    if isinstance(method, type):
        name = solver_name(method)
    if table and not table.adaptive:
        if dts is None:
            dts = stable_dt(experiment.ideal, table) / 2 ** np.arange(DEFAULT_STEP_SIZES)
        for dt in np.ravel(dts):
            yield _Trial(name, {"method": table, "dt": checks.number("dts", dt, above=0)})
        return
    for given in np.ravel(rtols):
        rtol = checks.number("rtols", given, above=0)
        yield _Trial(name, {"method": method, "rtol": rtol, "atol": ATOL_OVER_RTOL * rtol * experiment.unit})


def _measure(model: Model, x: Input, t_end: float, options: Options, repeats: int, reference: Run) -> _Measurement:
    try:
        with noted_warnings() as notes:
            run, seconds = timed_run(model, x, t_end, options, repeats)
    except DivergenceError as failure:
        return _Measurement(note=str(failure))
    error = float(relative_error(run, reference).max())
    return _Measurement(
        error=error,
        seconds=seconds,
        evaluations=float(run.stats.evaluations.mean()),
        note=" ".join(notes[-1:] + unresolved(error, REFERENCE_RTOL)),
    )
