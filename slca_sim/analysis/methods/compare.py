"""`compare`: one problem over back ends, dtypes, methods and batch sizes, for time, memory and deviation."""

import math
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from slca_sim import checks, machine
from slca_sim.backends import BACKENDS, get_backend
from slca_sim.errors import ArgumentError, BackendError, DivergenceError, ResourceError, SlcaWarning
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Model
from slca_sim.model.stimulus import Frames
from slca_sim.progress import progress_bar
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.clock import save_clock
from slca_sim.simulation.method import MethodOptions, as_table, resolve_method
from slca_sim.simulation.simulate import simulate

CHECKED = 8  # samples of each batch, evenly spread, that are held against the references
EXACT = {"method": "rk45", "rtol": 1e-9}
REFUSALS = (BackendError, DivergenceError, ResourceError)


@dataclass(frozen=True, eq=False)
class Trial:
    """One row of a `Comparison`. Where it could not run, `reason` says why and the measurements are None.

    A deviation is, at each save time, the largest `‖u − u_ref‖ / max_t ‖u_ref‖` of the checked samples.
    """

    backend: str
    dtype: str
    method: str
    samples: int
    reason: str | None = None
    hardware: dict[str, Any] = field(default_factory=dict)
    first_seconds: float | None = None  # includes importing and compiling, unless this process has done so before
    warm_seconds: float | None = None  # the shortest of the repeats
    samples_per_second: float | None = None
    host_bytes: int | None = None  # the peak of what the call allocated, its result included
    gpu_bytes: int | None = None
    deviation: np.ndarray | None = None  # (times,) from a tight float64 solution of the ODE
    backend_deviation: np.ndarray | None = None  # (times,) from the same method on numpy in float64
    active_differences: np.ndarray | None = None  # (times,) groups active in only one of this run and that one
    notes: tuple[str, ...] = ()  # the run's warnings

    @property
    def label(self) -> str:
        return f"{self.backend} {self.dtype} {self.method} x{self.samples}"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a table, and `slca_sim.plots.comparison` draws it."""

    t: np.ndarray
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]  # warnings of the reference runs

    @property
    def hardware(self) -> str:
        """The processors that took part, by name."""
        facts = {"cpu": machine.cpu_name()} | {key: value for one in self.trials for key, value in one.hardware.items()}
        threads = f" (numba: {facts['threads']} thread{'s' * (facts['threads'] != 1)})" if "threads" in facts else ""
        return f"CPU: {facts['cpu']}{threads}" + (f"; GPU: {facts['gpu']}" if "gpu" in facts else "")

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text, for JSON. What is not finite becomes None."""
        trials = [{name: _plain(value) for name, value in asdict(trial).items()} for trial in self.trials]
        return {"hardware": self.hardware, "t": self.t.tolist(), "trials": trials, "notes": list(self.notes)}

    def __repr__(self) -> str:
        header = "backend|dtype|method|samples|first s|warm s|samples/s|host MB|GPU MB|deviation|from numpy|active sets"
        rows = [header.split("|"), *map(_cells, self.trials)]
        widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
        aligned = [str.ljust] * 3 + [str.rjust] * (len(widths) - 3)
        lines = ["  ".join(map(lambda pad, text, width: pad(text, width), aligned, row, widths)) for row in rows]
        notes = list(self.notes)
        for index, trial in enumerate(self.trials, 1):
            cause, _, remedy = (trial.reason or "").partition(". ")
            lines[index] += f"  {cause}" if cause else ""
            notes += [f"{trial.backend}: {trial.reason}"] * bool(remedy)
            notes += [f"{trial.label}: {note}" for note in trial.notes]
        key = (
            f"Largest over {len(self.t)} times to t={self.t[-1]:g} and up to {CHECKED} samples.\n"
            "deviation: from a tight float64 solution.\n"
            "from numpy, active sets: against the same method on numpy in float64."
        )
        return "\n".join([self.hardware, "", *lines, "", key, *dict.fromkeys(notes)])


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [number if math.isfinite(number) else None for number in value.tolist()]
    return list(value) if isinstance(value, tuple) else value


def _cells(trial: Trial) -> list[str]:
    cells = [trial.backend, trial.dtype, trial.method, f"{trial.samples:,}"]
    if trial.deviation is None or trial.backend_deviation is None or trial.active_differences is None:
        return cells
    sizes = [None if size is None else size / 1e6 for size in (trial.host_bytes, trial.gpu_bytes)]
    for number in (trial.first_seconds, trial.warm_seconds, trial.samples_per_second, *sizes):
        cells.append("-" if number is None else f"{number:,.0f}" if number >= 100 else f"{number:.3g}")
    cells += ["-" if np.isnan(one).any() else f"{one.max():.1e}" for one in (trial.deviation, trial.backend_deviation)]
    differing = trial.active_differences.max()
    return [*cells, "-" if np.isnan(differing) else f"{differing:.0f} differ" if differing else "agree"]


def compare(
    model: Model,
    x: Any,
    t_end: float = 10.0,
    *,
    backends: Any = BACKENDS,
    dtypes: Any = ("float32", "float64"),
    methods: Any = "rk23",
    batch_sizes: Any = None,
    dt: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save_at: Any = 21,
    repeats: int = 3,
    threads: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Time `simulate` for every combination, and measure how far each result lies from float64 references.

    Args:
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
    repeats = checks.integer("repeats", repeats)
    experiment = Experiment(model, x, np.float64)
    times = save_clock(save_at, 0.0, t_end).times(slice(None))
    x = experiment.frames[0]
    backends = _listed("backends", backends, partial(checks.choice, "backends", options=BACKENDS))
    dtypes = _listed("dtypes", dtypes, lambda dtype: checks.float_dtype(dtype).name)
    sizes = _listed(
        "batch_sizes", len(x) if batch_sizes is None else batch_sizes, partial(checks.integer, "batch_sizes")
    )
    settings = _settings(experiment, t_end, _listed("methods", methods, lambda method: method), dt, rtol, atol)
    run = partial(simulate, model, t_end=t_end, save_at=times, record="u", threads=threads, progress=False)

    trials: list[Trial] = []
    notes: list[str] = []
    with progress_bar(progress, "comparing") as report:
        for size in sizes:
            checked = np.unique(np.linspace(0, size - 1, CHECKED).round().astype(int))
            reference = partial(_reference, partial(run, x[checked % len(x)]), notes)
            exact = reference(EXACT | {"atol": 1e-11 * experiment.unit}, "The tight solution: ")
            for name, options in settings:
                same = reference(options, "The run on numpy in float64: ")
                for backend, dtype in product(backends, dtypes):
                    trial = Trial(backend, dtype, name, size)
                    try:
                        batch = _batch(x, size, dtype)
                        call = partial(run, batch, backend=backend, dtype=dtype, **options)
                        trials.append(_measured(trial, call, repeats, checked, exact, same))
                    except REFUSALS as error:
                        trials.append(replace(trial, reason=str(error).removeprefix(f"backend {backend!r} is ")))
                    report(len(trials) / math.prod(map(len, (sizes, settings, backends, dtypes))))
    return Comparison(times, tuple(trials), tuple(dict.fromkeys(notes)))


def _listed(name: str, value: Any, check: Callable[[Any], Any]) -> list[Any]:
    several = isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)
    values = [check(one) for one in (value if several else [value])]
    if not values:
        raise ArgumentError(f"{name} is empty")
    return values


def _settings(
    experiment: Experiment, t_end: float, methods: list[Any], dt: Any, rtol: Any, atol: Any
) -> list[tuple[str, dict[str, Any]]]:
    """Each method's name and options, checked before anything runs. A step is chosen once, for all dtypes."""
    result = []
    for method in methods:
        table = as_table(method)
        fixed = table is not None and not table.adaptive
        options = {"method": method, "dt": dt if fixed else None, "rtol": rtol, "atol": atol}
        chosen = resolve_method(experiment, t_end, MethodOptions(**options))
        result.append((chosen.name, options | {"dt": chosen.dt}))
    if dt is not None and not any(options["dt"] for _, options in result):
        raise ArgumentError("dt is for fixed-step methods, but methods has none; add 'euler', or set rtol")
    return result


def _batch(x: np.ndarray, size: int, dtype: str) -> np.ndarray:
    if 2 * size * x[0].nbytes > machine.free_memory():
        raise ResourceError(f"batch_sizes: {size:,} samples don't fit in the free memory")
    return checks.finite_copy("x", x, dtype, item="sample")[np.arange(size) % len(x)]


@contextmanager
def _noting(notes: list[str], prefix: str = "") -> Iterator[None]:
    """Keep the package's warnings for the report, where they stand beside the run that they concern."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", SlcaWarning)
        warnings.showwarning = lambda message, *args, **options: notes.append(f"{prefix}{message}")
        yield


def _states(run: Run, samples: Any) -> tuple[np.ndarray, np.ndarray]:
    """`u` in float64 and which groups are active, over all layers, each as (times, samples, ...)."""
    u = np.dstack([layer.u[:, samples].reshape(len(run.t), len(run.samples[samples]), -1) for layer in run.layers])
    network = contents_of(run).experiment.ideal
    flat = u.reshape(-1, u.shape[2])
    sigma = [one.sigma(flat[:, part]) for one, part in zip(network.populations, network.slices, strict=True)]
    return u.astype(np.float64), np.dstack([one.reshape(*u.shape[:2], -1) > 0 for one in sigma])


def _reference(run: Callable[..., Run], notes: list[str], options: dict[str, Any], prefix: str) -> Any:
    try:
        with _noting(notes, prefix):
            return _states(run(backend="numpy", dtype="float64", **options), slice(None))
    except REFUSALS as error:
        notes.append(f"{prefix}{error}")
        return None


def _measured(trial: Trial, call: Callable[[], Run], repeats: int, checked: np.ndarray, exact: Any, same: Any) -> Trial:
    notes: list[str] = []
    seconds = []
    with _noting(notes):
        for _ in range(1 + repeats):
            began = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - began)
        run, host_bytes, gpu_bytes = _with_peaks(call, trial.backend)
    u, active = _states(run, checked)
    unknown = np.full(len(u), np.nan)
    # After a cap, `u` is NaN, and nothing is known of the active set.
    differences = unknown if same is None else (active != same[1]).sum(axis=(1, 2)) + 0 * (u + same[0]).sum(axis=(1, 2))
    return replace(
        trial,
        hardware=run.config["hardware"],
        first_seconds=seconds[0],
        warm_seconds=min(seconds[1:]),
        samples_per_second=trial.samples / min(seconds[1:]),
        host_bytes=host_bytes,
        gpu_bytes=gpu_bytes,
        deviation=unknown if exact is None else _deviation(u, exact[0]),
        backend_deviation=unknown if same is None else _deviation(u, same[0]),
        active_differences=differences,
        notes=tuple(dict.fromkeys(notes)),
    )


def _deviation(u: np.ndarray, reference: np.ndarray) -> np.ndarray:
    scale = np.fmax.reduce(np.linalg.norm(reference, axis=2))
    return (np.linalg.norm(u - reference, axis=2) / np.where(scale > 0, scale, 1)).max(axis=1)


def _with_peaks(call: Callable[[], Run], backend: str) -> tuple[Run, int, int | None]:
    """The run, and the most that it held on the host and on the GPU. Tracing is slow, so this call is not timed."""
    engine: Any = get_backend(backend)
    traced = tracemalloc.is_tracing()
    with engine.own_pool() if backend == "cupy" else nullcontext() as pool:
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            run = call()
            peak = tracemalloc.get_traced_memory()[1] - before
        finally:
            if not traced:
                tracemalloc.stop()
        return run, peak, None if pool is None else pool.total_bytes()
