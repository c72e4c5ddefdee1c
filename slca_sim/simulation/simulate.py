"""`simulate`: turns its options into a few named objects, and hands those to the driver and a recorder."""

import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.backends import check_backend, limited_blas
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.model.clocked.choices import FixedPoint, Spiking
from slca_sim.model.conditions import Conditions, Schedule
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Model
from slca_sim.model.interventions import Current, Lesion, Mismatch
from slca_sim.model.magnitudes import check_resolution
from slca_sim.model.stimulus import Input
from slca_sim.model.variables import GroupChoice, Recording
from slca_sim.progress import progress_bar
from slca_sim.results.record import Header, Source
from slca_sim.results.run import Run
from slca_sim.simulation.brief_jobs import simulating_backend
from slca_sim.simulation.clock import SaveTimes
from slca_sim.simulation.clocked.options import check_start, clocked_options
from slca_sim.simulation.clocked_recorder import ClockedRecorder
from slca_sim.simulation.config import describe_run
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.method import MethodChoice, MethodOptions, resolve_method
from slca_sim.simulation.recorder import Recorder
from slca_sim.simulation.resuming import checked_end, inherited_mask, inherited_method, resumed_state, run_to_resume
from slca_sim.simulation.save_times import clock_for
from slca_sim.simulation.start import StartingState, initial_state
from slca_sim.storage.files import FilePath
from slca_sim.storage.runs.layout import Destination

DEFAULT_RECORD = ("u", "energy")


def simulate(
    model: Model,
    x: Input,
    t_end: float,
    *,
    mask: ArrayLike | None = None,
    method: MethodChoice | None = None,
    dt: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    save_at: SaveTimes = 101,
    record: str | Collection[str] = DEFAULT_RECORD,
    record_samples: Indices | None = None,
    record_groups: GroupChoice = None,
    u0: StartingState = None,
    resume: Run | FilePath | None = None,
    settle_tol: float | None = None,
    max_steps: int | None = None,
    lam_schedule: Schedule | None = None,
    lesions: Lesion | Sequence[Lesion] | None = None,
    currents: Current | Sequence[Current] | None = None,
    noise: float | None = None,
    weight_bits: int | None = None,
    mismatch: Mismatch | None = None,
    seed: int | None = None,
    neuron: Spiking | FixedPoint | None = None,
    delay: float | None = None,
    backend: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    labels: ArrayLike | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Run:
    """Integrate `τ du/dt = Φx − W a − u` to `t_end`, and return the trajectories.

    Args:
        model: A `Layer`, `ConvLayer` or `Hierarchy`.
        x: (samples, *input_shape), the same with each sample flattened, one sample, or `Frames`.
        t_end: When to stop, in the unit of `tau`.
        mask: A weight from 0 to 1 for each input value, broadcast to `x`. Where it is 0, `x` is never read and may be
            NaN. A masked array brings its own.
        method: "rk23" (the default) or "rk45", with a step size for each sample; "euler", "heun", "rk4" or a
            `ButcherTable`, with a fixed step; "scipy:" and one of RK23, RK45, DOP853, Radau, BDF and LSODA; or
            your own subclass of `scipy.integrate.OdeSolver`.
        dt: The fixed step; left out, a stable one is chosen. The last step is shortened to end on `t_end`.
        rtol, atol: Tolerances of the adaptive methods: 1e-4 and 1e-6, or tighter for `settle_tol` or faint inputs.
        save_at: A count of evenly spaced times, a list of times, or "steps" (fixed steps, or one sample).
            Save times never change the steps taken.
        record: Which of u, a, theta, sigma, energy, gap, active and residual to keep. The final state always is.
            Spiking neurons also keep "spikes" by default. With `neuron`, u brings a with it.
        record_samples, record_groups: Keep only these. For a hierarchy, the groups are `{layer: groups}`.
        u0: The starting state, zero by default. For a hierarchy, a list with one a layer.
        resume: A `Run` or a run file to go on from. The new run starts where that one stopped, `t_end` is on the same
            clock, and the method, its settings, the dtype and the conditions are inherited unless they are given.
        settle_tol: Stop each sample once `tau·‖du/dt‖ ≤ settle_tol·max(‖Φx‖, ‖u0‖)` after the last change.
            It then holds its state.
        max_steps: A cap for each sample. Rows past it are NaN, and a warning says so.
        lam_schedule: (time, lam) pairs; each `lam` holds from its time on. It is a number or one a group, and for a
            hierarchy a list with one of those a layer.
        lesions, currents: `Lesion` and `Current` objects, singly or in lists.
        noise: The strength `s` of membrane noise, `τ du = (…) dt + s √τ dB`. It needs method="euler".
        weight_bits: Round the lateral weights to signed integers of this many bits, times one scale a layer.
        mismatch: A `Mismatch` in weights, thresholds and time constants.
        seed: Keys the noise and the mismatch; 0 by default.
        neuron: `Spiking(...)` or `FixedPoint(...)`, in place of neurons that exchange real numbers. The method is then
            Euler's, `a` is the code that the network reports, and energy and gap score that.
        delay: The time that lateral input takes to arrive, rounded to whole steps. It needs a fixed step, and makes
            "euler" the default.
        backend: "numpy", "numba" or "cupy", which never fall back. "auto" takes NumPy for a brief job of a tiny
            network, a working GPU for a job so large that it should win there, and else Numba.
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
    t_end = checks.number("t_end", t_end, at_least=0)
    destination = None if out is None else Destination.of(out, overwrite)
    stepping = MethodOptions(method, dt, rtol, atol, settle_tol, max_steps)
    conditions = checks.given(
        lam_schedule=lam_schedule,
        lesions=lesions,
        currents=currents,
        noise=noise,
        weight_bits=weight_bits,
        mismatch=mismatch,
        seed=seed,
        neuron=neuron,
        delay=delay,
    )
    earlier = None if resume is None else run_to_resume(resume, u0, destination)
    if earlier is not None:
        dtype = earlier.config["dtype"] if dtype is None else dtype
        labels = earlier.labels if labels is None else labels
        mask = inherited_mask(earlier, x) if mask is None else mask
        stepping = inherited_method(earlier, stepping, dtype)
        conditions = earlier.config | conditions

    experiment = Experiment(model, x, dtype, Conditions.from_options(conditions), mask=mask)
    if isinstance(experiment.conditions.neuron, Spiking) and record is DEFAULT_RECORD:
        record = (*record, "spikes")
    check_start(experiment, u0)
    recording = Recording.of(experiment, record, record_samples, record_groups)
    start = initial_state(experiment, u0) if earlier is None else resumed_state(experiment, earlier)
    t_end = checked_end(start, t_end)
    check_resolution(experiment.seen, experiment.ideal.populations[0])
    clocked = experiment.conditions.clocked
    check_backend(backend, threads)

    with limited_blas(threads):
        span = t_end - float(start.t.max())
        integrator = resolve_method(experiment, span, clocked_options(experiment, span, stepping))
        engine = simulating_backend(backend, threads, experiment, integrator, t_end, save_at)
        driver = Driver(experiment, integrator, engine, start, t_end)
        clock = clock_for(save_at, driver)
        header = Header(
            recording=recording,
            settings=describe_run(driver, recording, save_at),
            labels=_checked_labels(labels, experiment.samples),
            u0=None if u0 is None and earlier is None else start.u,
        )
        recorder = (ClockedRecorder if clocked else Recorder)(driver, header, clock)
        with progress_bar(progress, "simulating") as driver.report:
            source: Source = recorder.in_memory() if destination is None else recorder.to_file(destination)
    driver.warn_if_capped()
    return Run(source)


def _checked_labels(labels: ArrayLike | None, samples: int) -> np.ndarray | None:
    if labels is None:
        return None
    array = np.array(checks.unmasked_array("labels", labels), ndmin=1)
    if array.shape != (samples,):
        raise ArgumentError(f"labels has shape {array.shape}, but x has {samples} samples")
    if array.dtype.kind in "iuf":
        return array
    if array.dtype == bool:
        return array.astype(np.int8)
    words = array.astype(str)
    for word in words.tolist():
        if re.search("[\0\ud800-\udfff]", word):
            raise ArgumentError(f"labels has {word!r}, with a NUL or a byte that is not text, which no file can store")
    return words
