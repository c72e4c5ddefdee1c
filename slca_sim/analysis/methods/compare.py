"""`compare`: one problem over back ends, dtypes, methods and batch sizes, for time, memory and deviation."""

import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks, machine
from slca_sim.analysis.methods.comparison import CHECKED, Comparison, Trial
from slca_sim.analysis.methods.deviation import MOST_REPEATS, deviations, flat_states, unresolved
from slca_sim.analysis.noting import noted_warnings
from slca_sim.backends import BACKENDS, get_backend
from slca_sim.errors import ArgumentError, BackendError, DivergenceError, ResourceError
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Model
from slca_sim.model.inputs import Samples
from slca_sim.model.stimulus import Frames
from slca_sim.progress import progress_bar
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.clock import SaveTimes, save_clock
from slca_sim.simulation.method import MethodChoice, MethodOptions, as_table, resolve_method
from slca_sim.simulation.simulate import simulate

# The tight solution's tolerance is this share of the user's, within these bounds.
TIGHTER = 1e-3
TIGHT_RTOLS = (1e-13, 1e-9)
ATOL_OVER_RTOL = 0.01
LARGEST_BATCH = 2**40
MOST_ENTRIES = 10_000  # in a list of options
REFUSALS = (BackendError, DivergenceError, ResourceError)


def compare(
    model: Model,
    x: ArrayLike,
    t_end: float = 10.0,
    *,
    mask: ArrayLike | None = None,
    backends: str | Sequence[str] = BACKENDS,
    dtypes: DTypeLike | Sequence[DTypeLike] = ("float32", "float64"),
    methods: MethodChoice | Sequence[MethodChoice] = "rk23",
    batch_sizes: int | Sequence[int] | None = None,
    dt: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save_at: SaveTimes = 21,
    repeats: int = 3,
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Time `simulate` for every combination, and measure how far each result lies from float64 references.

    Args:
        mask: As in `simulate`.
        backends, dtypes, methods: One or a list of each, as `simulate` takes them.
        batch_sizes: One or a list; by default, all of `x`. A larger batch than `x` repeats its samples.
        dt: For the fixed-step methods.
        rtol, atol: For the adaptive ones.
        save_at: A count or a list of times.
        repeats: How many warm calls to time. One more, untimed, measures the memory.

    A combination that is unavailable, unstable or too large keeps its row, with the reason.
    """
    if isinstance(x, Frames):
        raise ArgumentError("x must be constant for a comparison; pass one frame")
    if isinstance(save_at, str):
        raise ArgumentError(f"save_at must be a count or a list of times, which all runs share, not {save_at!r}")
    t_end = checks.number("t_end", t_end, above=0)
    repeats = checks.integer("repeats", repeats, at_most=MOST_REPEATS)
    experiment = Experiment(model, x, np.float64, mask=mask)
    clock = save_clock(save_at, 0.0, t_end)
    needed = clock.count * experiment.ideal.size * experiment.dtype.itemsize
    machine.require_memory(needed, f"save_at: one sample at {clock.count:,} times", "Save fewer.")
    times = clock.times(slice(None))
    backend_names = [checks.choice("backends", backend, BACKENDS) for backend in _listed("backends", backends)]
    dtype_names = [checks.float_dtype(dtype).name for dtype in _listed("dtypes", dtypes)]
    if batch_sizes is None:
        batch_sizes = experiment.samples
    sizes = [checks.integer("batch_sizes", size, at_most=LARGEST_BATCH) for size in _listed("batch_sizes", batch_sizes)]
    shared = MethodOptions(dt=dt, rtol=rtol, atol=atol)
    settings = _settings(experiment, t_end, _listed("methods", methods), shared)

    tight_rtol = float(np.clip(TIGHTER * (rtol or 1), *TIGHT_RTOLS))
    bench = _Bench(experiment, t_end, times, tight_rtol, repeats, threads)
    platforms = list(product(backend_names, dtype_names))
    trials: list[Trial] = []
    with progress_bar(progress, "comparing") as report:
        for size in sizes:
            for trial in bench.trials(size, settings, platforms):
                trials.append(trial)
                report(len(trials) / (len(sizes) * len(settings) * len(platforms)))
    return Comparison(times, tuple(trials), tuple(dict.fromkeys(bench.notes)))


class _Setting(NamedTuple):
    name: str
    options: MethodOptions


class _States(NamedTuple):
    """Of the checked samples, over all layers."""

    u: np.ndarray  # (times, samples, neurons), float64
    active: np.ndarray  # (times, samples, groups), bool


class _References(NamedTuple):
    """Each is None if it could not be run."""

    exact: _States | None
    same_method: _States | None  # on numpy in float64


class _Peaks(NamedTuple):
    run: Run
    host_bytes: int
    gpu_bytes: int | None


@dataclass(eq=False)
class _Bench:
    """What all the trials share."""

    experiment: Experiment
    t_end: float
    times: np.ndarray
    tight_rtol: float
    repeats: int
    threads: int | None
    notes: list[str] = field(default_factory=list)  # what the reference runs warned of

    def trials(self, size: int, settings: list[_Setting], platforms: list[tuple[str, str]]) -> Iterator[Trial]:
        """Those of one batch size. A platform is a back end and a dtype."""
        tight = MethodOptions(
            "rk45", rtol=self.tight_rtol, atol=ATOL_OVER_RTOL * self.tight_rtol * self.experiment.unit
        )
        exact = self._reference(size, tight, "The tight solution")
        for name, options in settings:
            references = _References(exact, self._reference(size, options, "The run on numpy in float64"))
            for backend, dtype in platforms:
                trial = Trial(backend, dtype, name, size)
                try:
                    trial = self._measured(trial, options, references)
                except REFUSALS as error:
                    trial = replace(trial, reason=str(error).removeprefix(f"backend {backend!r} is "))
                yield trial

    def _simulate(self, batch: Samples, options: MethodOptions, backend: str) -> Run:
        return simulate(
            self.experiment.model,
            batch.values,
            t_end=self.t_end,
            mask=batch.mask,
            method=options.method,
            dt=options.dt,
            rtol=options.rtol,
            atol=options.atol,
            save_at=self.times,
            record="u",
            backend=backend,
            dtype=batch.values.dtype,
            threads=self.threads,
            progress=False,
        )

    def _reference(self, size: int, options: MethodOptions, title: str) -> _States | None:
        batch = self._repeated(_checked_samples(size), "float64")
        try:
            with noted_warnings() as notes:
                return _states(self._simulate(batch, options, "numpy"), slice(None))
        except REFUSALS as error:
            notes.append(str(error))
            return None
        finally:
            self.notes += [f"{title}: {note}" for note in notes]

    def _batch(self, size: int, dtype: str) -> Samples:
        arrays = 1 if self.experiment.mask is None else 2
        needed = 2 * arrays * size * self.experiment.frames[0, 0].nbytes
        machine.require_memory(needed, f"batch_sizes: a batch of {size:,}", "Use a smaller one.")
        return self._repeated(np.arange(size), dtype)

    def _repeated(self, places: np.ndarray, dtype: str) -> Samples:
        """The samples at these places of a batch in which they come round again."""
        samples = places % self.experiment.samples
        x = checks.finite_copy("x", self.experiment.frames[0], dtype, item="sample")
        mask = self.experiment.mask
        return Samples(x[samples], None if mask is None else mask[samples])

    def _measured(self, trial: Trial, options: MethodOptions, references: _References) -> Trial:
        call = partial(self._simulate, self._batch(trial.samples, trial.dtype), options, trial.backend)
        with noted_warnings() as notes:
            first_seconds = _seconds(call)
            warm_seconds = min(_seconds(call) for _ in range(self.repeats))
            peaks = _with_peaks(call, trial.backend)
        states = _states(peaks.run, _checked_samples(trial.samples))
        deviation = _deviation(states, references.exact)
        return replace(
            trial,
            hardware=peaks.run.config["hardware"],
            first_seconds=first_seconds,
            warm_seconds=warm_seconds,
            samples_per_second=trial.samples / warm_seconds,
            host_bytes=peaks.host_bytes,
            gpu_bytes=peaks.gpu_bytes,
            deviation=deviation,
            backend_deviation=_deviation(states, references.same_method),
            active_differences=_active_differences(states, references.same_method),
            notes=(*notes, *unresolved(deviation.max(), self.tight_rtol)),
        )


def _listed(name: str, value: object) -> list[Any]:
    """One value or several, as a list."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    values = list(value[: MOST_ENTRIES + 1]) if isinstance(value, list | tuple | range) else [value]
    if len(values) > MOST_ENTRIES:
        raise ArgumentError(f"{name} has more than {MOST_ENTRIES:,} entries, which is the most")
    if not values:
        raise ArgumentError(f"{name} is empty")
    return values


def _settings(
    experiment: Experiment, t_end: float, methods: list[MethodChoice], shared: MethodOptions
) -> list[_Setting]:
    """Each method's options, checked before anything runs. A step is chosen once, for all dtypes."""
    settings = []
    for method in methods:
        table = as_table(method)
        is_fixed = table is not None and not table.adaptive
        options = replace(shared, method=method, dt=shared.dt if is_fixed else None)
        chosen = resolve_method(experiment, t_end, options)
        settings.append(_Setting(chosen.name, replace(options, dt=chosen.dt)))
    if shared.dt is not None and not any(setting.options.dt for setting in settings):
        raise ArgumentError("dt is for fixed-step methods, but methods has none; add 'euler', or set rtol")
    return settings


def _checked_samples(size: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, CHECKED).round().astype(int))


def _states(run: Run, columns: np.ndarray | slice) -> _States:
    u = flat_states(run, columns)
    network = contents_of(run).experiment.ideal
    rows = u.reshape(-1, network.size)
    sigmas = [one.sigma(rows[:, part]) for one, part in zip(network.populations, network.slices, strict=True)]
    active = np.dstack([sigma.reshape(*u.shape[:2], -1) > 0 for sigma in sigmas])
    return _States(u.astype(np.float64), active)


def _deviation(states: _States, reference: _States | None) -> np.ndarray:
    if reference is None:
        return np.full(len(states.u), np.nan)
    return deviations(states.u, reference.u).max(axis=1)


def _active_differences(states: _States, reference: _States | None) -> np.ndarray:
    if reference is None:
        return np.full(len(states.u), np.nan)
    # After a cap, `u` is NaN, and nothing is known of the active set.
    unknown = np.isnan(states.u + reference.u).any(axis=(1, 2))
    return np.where(unknown, np.nan, (states.active != reference.active).sum(axis=(1, 2)))


def _seconds(call: Callable[[], Run]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _with_peaks(call: Callable[[], Run], backend: str) -> _Peaks:
    """The run, and the most that it held on the host and on the GPU. Tracing is slow, so this call is not timed."""
    own_pool = getattr(get_backend(backend), "own_pool", nullcontext)  # only a GPU's back end has one
    was_tracing = tracemalloc.is_tracing()
    with own_pool() as pool:
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            before, _ = tracemalloc.get_traced_memory()
            run = call()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            if not was_tracing:
                tracemalloc.stop()
        return _Peaks(run, peak - before, None if pool is None else pool.total_bytes())
