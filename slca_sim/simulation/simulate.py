"""`simulate`: checks the options, and hands them to the driver and a recorder."""

import platform
import sys
import uuid
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.backends import get_backend, limited_blas
from slca_sim.backends.protocol import Backend
from slca_sim.errors import ArgumentError
from slca_sim.io.files import as_path
from slca_sim.io.runfile import Ending, Header, whole_path
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Model
from slca_sim.model.variables import Recording
from slca_sim.progress import progress_bar
from slca_sim.simulation.clock import Clock, listed_clock, save_clock, step_clock
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.method import Method, resolve_method
from slca_sim.simulation.recorder import record_in_memory, record_to_file
from slca_sim.simulation.run import Run, Source, load_run
from slca_sim.simulation.start import inherited, initial_state, resumed_state
from slca_sim.version import __version__

METHOD_OPTIONS = ("dt", "rtol", "atol", "settle_tol")
CONDITION_OPTIONS = tuple(field.name for field in fields(Conditions))


def simulate(
    model: Model,
    x: Any,
    t_end: float,
    *,
    method: Any = None,
    dt: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save_at: Any = 101,
    record: Any = ("u", "energy"),
    record_samples: Any = None,
    record_groups: Any = None,
    u0: Any = None,
    resume: Any = None,
    settle_tol: float | None = None,
    max_steps: int | None = None,
    lam_schedule: Any = None,
    lesions: Any = None,
    currents: Any = None,
    noise: float | None = None,
    weight_bits: int | None = None,
    mismatch: Any = None,
    seed: int | None = None,
    backend: str = "auto",
    dtype: Any = None,
    threads: int | None = None,
    labels: Any = None,
    out: Any = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Run:
    """Integrate `τ du/dt = Φx − W a − u` to `t_end`, and return the trajectories.

    Args:
        model: A `Layer`, `ConvLayer` or `Hierarchy`.
        x: (samples, *input_shape), the same with each sample flattened, one sample, or `Frames`.
        t_end: When to stop, in the unit of `tau`.
        method: "rk23" (the default) or "rk45", with a step size for each sample; "euler", "heun", "rk4" or a
            `ButcherTable`, with a fixed step; or "scipy:" and one of RK23, RK45, DOP853, Radau, BDF and LSODA.
        dt: The fixed step; left out, a stable one is chosen. The last step is shortened to end on `t_end`.
        rtol, atol: Tolerances of the adaptive methods: 1e-4 and 1e-6, or tighter for `settle_tol` or faint inputs.
        save_at: A count of evenly spaced times, a list of times, or "steps" (fixed steps, or one sample).
            Save times never change the steps taken.
        record: Which of u, a, theta, sigma, energy, gap and active to keep. The final state is always kept.
        record_samples, record_groups: Keep only these. For a hierarchy, the groups are `{layer: groups}`.
        u0: The starting state, zero by default. For a hierarchy, a list with one a layer.
        resume: A `Run` or a run file to go on from. The new run starts where that one stopped, `t_end` is on the same
            clock, and the method, its settings, the dtype and the conditions are inherited unless they are given.
        settle_tol: Stop each sample once `tau·‖du/dt‖ ≤ settle_tol·max(‖Φx‖, ‖u0‖)` after the last change.
            It then holds its state.
        max_steps: A cap for each sample. Rows past it are NaN, and a warning says so.
        lam_schedule: (time, lam) pairs; each `lam` holds from its time on. For a hierarchy, one `lam` a layer.
        lesions, currents: `Lesion` and `Current` objects, singly or in lists.
        noise: The strength `s` of membrane noise, `τ du = (…) dt + s √τ dB`. It needs method="euler".
        weight_bits: Round the lateral weights to signed integers of this many bits, times one scale a layer.
        mismatch: A `Mismatch` in weights, thresholds and time constants.
        seed: Keys the noise and the mismatch; 0 by default.
        backend: "numpy", "numba" or "cupy", which never fall back. "auto" takes a working GPU, else Numba.
        dtype: float32 or float64; the basis's by default.
        threads: The most CPU threads to use; by default SLCA_NUM_THREADS, or every core.
        labels: One number or text a sample, kept with the run.
        out: Stream to this HDF5 file, from which the `Run` then reads lazily.
        overwrite: Replace `out` if it exists, once the new file is whole.
        progress: Show a progress bar; by default only on a terminal or in a notebook, for long work.

    Raises:
        SlcaError: For a bad argument (also a `ValueError`), an unstable step, a run that would not fit, a file that
            can't be written, or a back end that is not available.
    """
    arguments = locals()
    names = ("method", "dtype", *METHOD_OPTIONS, *CONDITION_OPTIONS)
    options = {name: arguments[name] for name in names if arguments[name] is not None}
    t_end = checks.number("t_end", t_end, at_least=0)
    path = None if out is None else as_path("out", out)
    if path is not None and path.suffix == ".partial":
        raise ArgumentError(f"out ends in .partial, which marks a run that did not finish; use {whole_path(path)}")
    if resume is not None:
        resume = _to_resume(resume, u0, path)
        options, labels = inherited(resume, options), resume.labels if labels is None else labels

    conditions = Conditions(**{name: options[name] for name in CONDITION_OPTIONS if name in options})
    experiment = Experiment(model, x, options.get("dtype"), conditions)
    recording = Recording.of(experiment, record, record_samples, record_groups)
    start = initial_state(experiment, u0) if resume is None else resumed_state(experiment, resume)
    t_start = float(start.t.max())
    if t_end < t_start:
        raise ArgumentError(f"t_end is {t_end:g}, but the run to resume has reached {t_start:g}")
    engine = get_backend(backend, threads)

    with limited_blas(threads):
        settings = {name: options.get(name) for name in METHOD_OPTIONS}
        chosen = resolve_method(
            experiment, t_end - t_start, method=options.get("method", "rk23"), max_steps=max_steps, **settings
        )
        every_step = isinstance(save_at, str) and save_at == "steps"
        clock = (
            _every_step(experiment, chosen, engine, start, t_end) if every_step else save_clock(save_at, t_start, t_end)
        )
        config = {
            "t_start": t_start,
            "start_times": start.t.tolist() if start.t.min() < t_start else None,
            "t_end": t_end,
            "steps_before": int(start.steps.max()),
            "save_at": "steps" if every_step else "times" if np.ndim(save_at) else int(save_at),
            "dtype": experiment.dtype.name,
            **chosen.as_json(),
            **recording.as_json(),
            **conditions.as_json(),
            **_provenance(engine),
        }
        given_start = u0 is not None or resume is not None
        header = Header(recording, config, _labels(labels, experiment.samples), start.u if given_start else None)
        driver = Driver(experiment, chosen, engine, start, t_end)
        with progress_bar(progress, "simulating") as driver.report:
            source: Source
            if path is None:
                source = record_in_memory(driver, engine, header, clock)
            else:
                source = record_to_file(driver, engine, header, clock, path, overwrite)
    driver.warn_if_capped()
    return Run(source)


def _to_resume(resume: Any, u0: Any, path: Any) -> Run:
    if u0 is not None:
        raise ArgumentError("u0 and resume both give a starting state; pass one")
    run = resume if isinstance(resume, Run) else load_run(as_path("resume", resume))
    if path and run.path and whole_path(run.path).resolve() == path.resolve():
        raise ArgumentError("out is the run to resume, whose rows would be lost; write the continuation to a new file")
    return run


def _every_step(experiment: Experiment, method: Method, backend: Backend, start: Ending, t_end: float) -> Clock:
    t_start = float(start.t.max())
    if method.dt:
        return step_clock(experiment, t_start, t_end, method.dt)
    if experiment.samples > 1:
        raise ArgumentError(
            f"save_at='steps' needs a fixed step or one sample: with {method.name!r}, each of the "
            f"{experiment.samples} samples takes steps of its own"
        )
    # A first pass finds the steps, which saving at them then leaves as they are.
    assert method.max_steps is not None
    before = int(start.steps[0])
    driver = Driver(experiment, method, backend, start, t_end, logged_steps=before + min(method.max_steps, 2**24))
    driver.finish()
    if driver.state.steps[0] > driver.state.log.shape[1]:
        raise ArgumentError(
            f"save_at='steps' would save {driver.state.steps[0]:,} adaptive steps; the most is {2**24:,}"
        )
    return listed_clock(np.append(t_start, driver.state.log[0, before : driver.state.steps[0]]))


def _labels(labels: Any, samples: int) -> np.ndarray | None:
    if labels is None:
        return None
    array = np.array(labels, ndmin=1)
    if array.shape != (samples,):
        raise ArgumentError(f"labels has shape {array.shape}, but x has {samples} samples")
    return array if array.dtype.kind in "iuf" else array.astype(np.int8 if array.dtype == bool else str)


def _provenance(backend: Backend) -> dict[str, Any]:
    names = ("numpy", "scipy", "numba", "cupy", "h5py")
    versions = {name: str(found) for name in names if (found := getattr(sys.modules.get(name), "__version__", None))}
    return {
        "backend": backend.name,
        "hardware": backend.hardware(),
        "versions": {"slca_sim": __version__, "python": platform.python_version(), **versions},
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "id": uuid.uuid4().hex,
    }
