"""Integrating a run again, so that an analysis depends neither on the save times nor on what was recorded."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.backends import get_backend
from slca_sim.backends.protocol import CAPPED, RUNNING, Backend
from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.arrays import batches
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment, Segment
from slca_sim.model.network import Network
from slca_sim.model.noise import sample_keys
from slca_sim.model.stimulus import Frames
from slca_sim.results.record import beginning
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.clock import save_clock, step_clock
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.method import Method, as_table
from slca_sim.storage.runfile import load_run

EXACT_RTOL = 1e-10
MOST_STEPS = 2**22


def as_run(run: Any) -> Run:
    """A `Run`, from itself or the path of its file."""
    if not isinstance(run, Run | str) and not hasattr(run, "__fspath__"):
        raise ArgumentError(f"run must be a Run or the path of a run file, not {type(run).__name__}")
    run = run if isinstance(run, Run) else load_run(run)
    if not len(run.t):
        raise ArgumentError(f"run is {run.status} and has no rows yet, so there is nothing to analyse")
    return run


def own_layer(run: Run) -> int:
    if contents_of(run).layer is None:
        raise ArgumentError("run is of a whole hierarchy, but this analysis is of one layer: pass run.layers[k]")
    return contents_of(run).layer


def one_sample(run: Run, sample: Any) -> np.ndarray:
    return np.array([checks.integer("sample", sample, at_least=0, at_most=contents_of(run).experiment.samples - 1)])


def some_samples(run: Run, samples: Any) -> np.ndarray:
    return run.samples if samples is None else checks.indices("samples", samples, contents_of(run).experiment.samples)


def host_backend(run: Run) -> Backend:
    """Analyses follow few samples at a time, which a GPU does not speed up."""
    return get_backend("numpy" if run.config["backend"] == "numpy" else "numba")


def is_hard(network: Network) -> bool:
    return not all(population.threshold.convex for population in network.populations)


def chatter_cap(network: Network) -> int:
    """Steps enough for every group to cross a hard threshold twice at a tight tolerance."""
    return 1000 + 100 * sum(population.operator.groups for population in network.populations)


@dataclass(frozen=True, eq=False)
class Steps:
    """Consecutive steps of one sample within one segment, each a polynomial in Bernstein form."""

    knots: np.ndarray  # (steps + 1,) times
    control: np.ndarray  # (steps, degree + 1, neurons)
    network: Network


class Replay:
    """Some samples of a run, set up to be integrated again: as they were, until a variant says otherwise."""

    def __init__(self, run: Run, samples: np.ndarray) -> None:
        config = run.config
        source = contents_of(run).source
        self.run = run
        self.samples = samples
        self.faithful = True
        self.experiment = _subset(
            contents_of(run).experiment,
            samples,
            contents_of(run).experiment.dtype,
            contents_of(run).experiment.conditions,
        )
        table = as_table(config["table"] or config["method"])
        tolerances = config["rtol"] or 0.0, config["atol"] or 0.0
        self.method = Method(
            config["method"], table, config["dt"], *tolerances, config["settle_tol"], config["max_steps"]
        )
        self.t_start = config["t_start"]
        self.t_end = config["t_end"]
        self.ending = source.ending() if run.status == "finished" else None
        self.reached = self.t_end if self.ending else float(run.t[-1])
        self.ends = np.full(len(samples), self.reached)  # where each sample stopped moving
        if self.ending:
            self.ends = np.fmin(self.ending.t, self.ending.settle_time)[samples]
        self.ends = np.maximum(self.ends, self.t_start)
        self.u0 = np.zeros((len(samples), self.experiment.ideal.size))
        if source.header.u0 is not None:
            self.u0 = source.header.u0[samples]
        if config.get("start_times"):
            # Resumed samples that had been capped start at times of their own, before the run's first row.
            start = replace(beginning(self.u0), t=np.array(config["start_times"])[samples])
            driver = Driver(self.experiment, self.method, host_backend(run), start, self.t_start)
            self.u0 = _advance(driver, np.array([self.t_start]))[0]
            if not np.isfinite(self.u0).all():
                raise ArgumentError("run has a resumed sample that reached max_steps again before the first row")

    @property
    def recorded(self) -> bool:
        """Whether the run kept the whole state of these samples."""
        recording = contents_of(self.run).recording
        whole = "u" in recording.variables and all(groups is None for groups in recording.groups)
        return whole and bool(np.isin(self.samples, self.run.samples).all())

    @property
    def last_segment(self) -> Segment:
        """The input and the conditions under which the run ended."""
        origin = max([self.t_start, *self.experiment.changes[self.experiment.changes < self.reached]])
        return replace(next(self.experiment.segments(origin, self.reached)), origin=float(origin))

    def checked_times(self, times: Any) -> np.ndarray:
        """A user's times within the run, or by default the save times."""
        try:
            return self.run.t if times is None else save_clock(times, self.t_start, self.reached).times(slice(None))
        except ArgumentError as error:
            raise ArgumentError(str(error).replace("save_at", "times").replace(" or 'steps'", "")) from None

    def variant(self, method: Method | None = None, dtype: Any = None, **conditions: Any) -> "Replay":
        """The same start and input under another method, dtype or conditions."""
        other = copy.copy(self)
        whole = contents_of(self.run).experiment
        changed = replace(whole.conditions, **conditions) if conditions else whole.conditions
        other.experiment = _subset(whole, self.samples, np.dtype(dtype or whole.dtype), changed)
        other.method = method or self.method
        other.faithful = False
        return other

    def exact(self) -> "Replay":
        """The ODE itself, without noise, in float64 at a tight tolerance, as far as the run went."""
        network = self.experiment.ideal
        span = self.reached - self.t_start
        extent = span * float(network.rates.max()) + len(self.experiment.changes)
        cap = min(MOST_STEPS, chatter_cap(network) + int(100 * extent)) if is_hard(network) else MOST_STEPS
        size = max(float(np.abs(self.experiment.seen).max()), float(np.abs(self.u0).max())) or 1.0
        method = Method("rk45", TABLEAUS["rk45"], None, EXACT_RTOL, 1e-3 * EXACT_RTOL * size, None, cap)
        return self.variant(method, np.float64, **({"noise": 0.0} if self.experiment.conditions.noise else {}))

    def blocks(self, times: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The flat states (times, samples, neurons) in float64, a few rows at a time."""
        parts = batches(len(times), len(self.samples) * self.experiment.ideal.footprint)
        rows = np.minimum(np.searchsorted(self.run.t, times), len(self.run.t) - 1)
        if self.faithful and self.recorded and (self.run.t[rows] == times).all() and (np.diff(rows) == 1).all():
            for part in parts:
                yield part, self._read(slice(rows[part][0], rows[part][-1] + 1))
            return
        driver = self._driver()
        for part in parts:
            yield part, _advance(driver, times[part])
        self._verify(driver)

    def states(self, times: Any) -> np.ndarray:
        return np.concatenate([u for _, u in self.blocks(np.asarray(times, float))])

    def final_states(self) -> np.ndarray:
        """Where the run left each sample."""
        return self.ending.u[self.samples].astype(np.float64) if self.ending else self.states([self.reached])[0]

    def knots(self) -> tuple[np.ndarray, bool]:
        """The times between the steps of a single sample, and whether they reach as far as the run did."""
        driver = self._driver(0 if self.method.dt else MOST_STEPS)
        end = float(self.ends[0])
        _advance(driver, np.array([end]))
        state = driver.state
        whole = self.faithful or state.status[0] != CAPPED
        end = end if state.status[0] == RUNNING else float(state.t[0])
        if self.method.dt:
            inner = step_clock(self.experiment, self.t_start, end, self.method.dt).times(slice(None))
        elif state.steps[0] > MOST_STEPS:
            raise ArgumentError(f"run takes {state.steps[0]:,} adaptive steps; the most to follow is {MOST_STEPS:,}")
        else:
            inner = state.step_times[0, : state.steps[0]].copy()
        self._verify(driver)
        return np.unique([self.t_start, *inner[inner < end], end]), whole

    def steps(self, knots: np.ndarray) -> Iterator[Steps]:
        """The method's own interpolant in each step, recovered from as many states as it has coefficients."""
        degree = self.method.table.dense.shape[1] if self.method.table else 7
        nodes = (1 - np.cos(np.linspace(0, np.pi, degree + 1))) / 2
        bernstein = [math.comb(degree, k) * nodes**k * (1 - nodes) ** (degree - k) for k in range(degree + 1)]
        to_control = np.linalg.inv(np.transpose(bernstein))
        size = self.experiment.ideal.size
        driver = self._driver()
        previous = self.u0[0].astype(self.experiment.dtype).astype(np.float64)
        for stretch, network, _ in self.experiment.stretches(knots[:-1]):
            for part in batches(stretch.stop - stretch.start, size * (degree + 1), 2**20):
                edges = knots[stretch.start + part.start : stretch.start + part.stop + 1]
                times = np.minimum(edges[:-1, None] + np.diff(edges)[:, None] * nodes[1:], edges[1:, None])
                times[:, -1] = edges[1:]
                u = _advance(driver, times.ravel()).reshape(len(times), degree, size)
                values = np.concatenate([np.vstack([previous, u[:-1, -1]])[:, None], u], axis=1)
                control = to_control @ values
                previous = u[-1, -1]
                control[:, [0, -1]] = values[:, [0, -1]]  # neighbours must agree exactly where they meet
                yield Steps(edges, control, network)

    def _driver(self, logged_steps: int = 0) -> Driver:
        if self.run.status == "unstable":
            raise ArgumentError("run went unstable, so it can't be followed again; simulate with a smaller dt")
        count = len(self.samples)
        whole = contents_of(self.run).experiment
        # Only noise, which comes with a fixed step, depends on the count of earlier steps.
        before = self.run.config["steps_before"] if self.method.dt else 0
        start = replace(beginning(self.u0), t=np.full(count, float(self.t_start)), steps=np.full(count, before))
        driver = Driver(self.experiment, self.method, host_backend(self.run), start, self.t_end, logged_steps)
        driver.state.noise_keys[:] = sample_keys(whole.conditions.seed, whole.samples)[self.samples]
        return driver

    def _read(self, rows: slice) -> np.ndarray:
        place = {sample: column for column, sample in enumerate(self.run.samples.tolist())}
        columns = [place[sample] for sample in self.samples.tolist()]
        layers = [np.asarray(layer.u[rows, columns], np.float64) for layer in Run(contents_of(self.run).source).layers]
        return np.concatenate([u.reshape(*u.shape[:2], -1) for u in layers], axis=2)

    def _verify(self, driver: Driver) -> None:
        """Refuse to speak for a run that does not come out the same again."""
        if not (self.faithful and self.ending):
            return
        if driver.reached < self.t_end:
            _advance(driver, np.array([self.t_end]))
        stored = self.ending.u[self.samples].astype(np.float64)
        size = np.linalg.norm(stored, axis=1) + np.linalg.norm(self.experiment.seen, axis=2).max(axis=0)
        allowed = max(2e-3, 100 * self.method.rtol, 100 * (self.method.settle_tol or 0)) * size + 100 * self.method.atol
        apart = np.linalg.norm(driver.state.u - stored, axis=1) > allowed
        for sample in self.samples[apart & (self.ending.status[self.samples] != "capped")]:
            raise ArgumentError(
                f"run does not come out the same when sample {sample} is integrated again, so its steps can't be "
                "followed. That happens where a hard threshold amplifies rounding, or if the file was altered."
            )


def _advance(driver: Driver, times: np.ndarray) -> np.ndarray:
    distinct, rows = np.unique(times, return_inverse=True)  # within a very short step, times can coincide
    out = np.empty((len(distinct), *driver.state.u.shape), driver.state.u.dtype)
    driver.advance(float(distinct[-1]), distinct, out)
    return out[rows].astype(np.float64, copy=False)


def _subset(whole: Experiment, samples: np.ndarray, dtype: np.dtype, conditions: Conditions) -> Experiment:
    """A shallow copy where that serves, since it shares the synapses, which can be slow to spell out."""
    if dtype != whole.dtype or conditions is not whole.conditions:
        frames = whole.frames[:, samples]
        x = frames[0] if whole.frame_times is None else Frames(frames, whole.frame_times)
        return Experiment(whole.model, x, dtype, conditions, warn=False)
    return whole.subset(samples)
