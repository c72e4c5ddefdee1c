"""Integrating a run again, so that an analysis depends neither on the save times nor on what was recorded."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import machine
from slca_sim.backends import get_backend
from slca_sim.backends.protocol import Backend
from slca_sim.errors import ArgumentError
from slca_sim.integrators.own_solvers import OWN_SOLVER, defined_solver
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.arrays import batches
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment, Segment
from slca_sim.model.hierarchy import Hierarchy, highest_acting_on
from slca_sim.model.network import Network
from slca_sim.model.noise import sample_keys
from slca_sim.model.variables import total_variable
from slca_sim.results.record import beginning
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.clock import SaveTimes, save_clock
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.method import Method

EXACT_RTOL = 1e-10
ATOL_OVER_RTOL = 1e-3  # in units of the faintest sample's size
MOST_STEPS = 2**22
STEPS_A_TIME_CONSTANT = 100  # ample for a tight tolerance, away from any switch
# A repeat on another back end may end this far from the run: a share of the state, or a multiple of the tolerances.
REPEAT_SHARE = 2e-3
REPEAT_TOLERANCES = 100


class Replay:
    """Some samples of a run, set up to be integrated again: as they were, until a variant says otherwise."""

    def __init__(self, run: Run, samples: np.ndarray) -> None:
        if contents_of(run).experiment.conditions.clocked:
            raise ArgumentError(
                "run has spiking or integer neurons, or a delay, so it does not follow the ODE that this analysis "
                "is of. analysis.spike_cost is for such runs."
            )
        self.run = run
        self.samples = samples
        self.faithful = True  # it repeats the run, and is no variant
        self.experiment = contents_of(run).experiment.subset(samples)
        self.method = Method.from_json(run.config)
        self.t_start: float = run.config["t_start"]
        self.t_end: float = run.config["t_end"]
        self.ending = contents_of(run).source.ending() if run.status == "finished" else None
        self.reached = self.t_end if self.ending else float(run.t[-1])
        self.ends = self._stopping_times()
        self.u0 = self._starting_states()

    @property
    def backend(self) -> Backend:
        """Analyses follow few samples at a time, which a GPU does not speed up."""
        return get_backend("numpy" if self.run.config["backend"] == "numpy" else "numba")

    @property
    def last_change(self) -> float:
        """When the last frame or condition began, or else the run."""
        changes = self.experiment.changes
        return float(max([self.t_start, *changes[changes < self.reached]]))

    @property
    def ends_on_a_ramp(self) -> bool:
        """Whether the input of any sample moves until the run's end."""
        ramp = next(self.experiment.segments(self.last_change, self.reached)).ramp
        return ramp is not None and bool(ramp.any())

    @property
    def last_segment(self) -> Segment:
        """The input and the conditions under which the run ended, from when they stood still."""
        segment = next(self.experiment.segments(self.last_change, self.reached))
        origin = self.reached if self.ends_on_a_ramp else self.last_change
        return replace(segment, origin=origin, x=segment.x_at(origin), ramp=None)

    @property
    def lacks_solver(self) -> bool:
        """Whether the method is a user's own solver that this process has not defined."""
        if self.method.table or not self.method.name.startswith(OWN_SOLVER):
            return False
        try:
            defined_solver(self.method.name)
        except ArgumentError:
            return True
        return False

    @property
    def capped(self) -> np.ndarray:
        """Which samples reached `max_steps` in the run."""
        if self.ending is None:
            return np.zeros(len(self.samples), bool)
        return self.ending.status[self.samples] == "capped"

    @property
    def faintest(self) -> float:
        """The least size of `u` that matters in any sample, in whatever units the user has chosen."""
        populations = self.experiment.ideal.populations
        frames = self.experiment.seen
        if self.experiment.masks is not None:
            frames = frames * self.experiment.masks.reshape(frames.shape)
        operator = populations[0].operator
        drives = [np.abs(operator.analyse(operator.extend(frame))).max(axis=1) for frame in frames]
        peaks = np.max([*drives, np.abs(self.u0).max(axis=1)], axis=0)
        sizes = np.concatenate([peaks, *(population.group_lam for population in populations)])
        sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
        return float(sizes.min()) if sizes.size else 1.0

    def checked_times(self, times: SaveTimes | None, numbers_a_row: int) -> np.ndarray:
        """A user's times within the run, or by default the save times. The result holds so many numbers for each."""
        if times is None:
            return self.run.t
        try:
            clock = save_clock(times, self.t_start, self.reached)
        except ArgumentError as error:
            raise ArgumentError(str(error).replace("save_at", "times").replace(" or 'steps'", "")) from None
        needed = clock.count * (numbers_a_row + 1) * np.dtype(np.float64).itemsize
        machine.require_memory(needed, f"times: a result at {clock.count:,} times", "Ask for fewer.")
        return clock.times(slice(None))

    def until(self, end: float) -> "Replay":
        """A variant that stops moving at `end`, even if the run had settled before."""
        other = self.variant()
        other.ends = np.full(len(self.samples), end)
        return other

    def only(self, index: int) -> "Replay":
        """The sample at this position among `samples`, alone."""
        other = copy.copy(self)
        other.samples = self.samples[[index]]
        other.experiment = self.experiment.subset(np.array([index]))
        other.ends = self.ends[[index]]
        other.u0 = self.u0[[index]]
        return other

    def variant(
        self, method: Method | None = None, dtype: DTypeLike | None = None, conditions: Conditions | None = None
    ) -> "Replay":
        """The same start and input under another method, dtype or conditions."""
        other = copy.copy(self)
        other.faithful = False
        other.method = method or self.method
        experiment = self.experiment
        dtype = experiment.dtype if dtype is None else np.dtype(dtype)
        conditions = conditions or experiment.conditions
        # Where it can, a variant shares the synapses, which can be slow to spell out.
        if dtype != experiment.dtype or conditions is not experiment.conditions:
            other.experiment = experiment.variant(dtype, conditions)
        return other

    def exact(self, rtol: float = EXACT_RTOL) -> "Replay":
        """The ODE itself, without noise, in float64 at a tight tolerance, as far as the run went.

        Its states may end with the run's own layer, or with the highest that feeds back to it.
        """
        atol = ATOL_OVER_RTOL * rtol * self.faintest
        method = Method("rk45", TABLEAUS["rk45"], rtol=rtol, atol=atol, max_steps=self._exact_cap())
        lower = self._without_upper_layers()
        conditions = lower.experiment.conditions
        return lower.variant(method, np.float64, replace(conditions, noise=0.0) if conditions.noise else None)

    def blocks(self, times: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The flat states (times, samples, neurons) in float64, a few rows at a time."""
        parts = batches(len(times), len(self.samples) * self.experiment.ideal.footprint)
        first_row = self._first_saved_row(times)
        if first_row is not None:
            for part in parts:
                yield part, self._read(slice(first_row + part.start, first_row + part.stop))
            return
        driver = self.driver()
        for part in parts:
            u = advance(driver, times[part])
            u[self.capped & (times[part, None] > self.ends)] = np.nan  # a variant, too, ends where the run did
            yield part, u
        self.verify(driver)

    def states(self, times: ArrayLike) -> np.ndarray:
        return np.concatenate([u for _, u in self.blocks(np.asarray(times, float))])

    def state_at(self, time: float) -> np.ndarray:
        """(samples, neurons), with NaN for a sample that had reached `max_steps`."""
        return self.u0 if time == self.t_start else self.states([time])[0]

    def final_states(self) -> np.ndarray:
        """Where the run left each sample."""
        if self.ending:
            return self.ending.u[self.samples].astype(np.float64)
        return self.states([self.reached])[0]

    def totals(self, name: str, layer: int, times: np.ndarray, u: np.ndarray) -> np.ndarray:
        """`energy`, `gap` or `active` of flat states (times, samples, neurons)."""
        _, samples, neurons = u.shape
        result = np.empty(u.shape[:2])
        for rows, network, x in self.experiment.stretches(times):
            states = u[rows].reshape(-1, neurons)
            inputs = np.tile(x, (rows.stop - rows.start, 1))
            result[rows] = total_variable(name, network, layer, states, inputs).reshape(-1, samples)
        return np.where(np.isnan(u).any(axis=2), np.nan, result)

    def driver(self, logged_steps: int = 0) -> Driver:
        """A driver that stands at the run's start."""
        if self.run.status == "unstable":
            raise ArgumentError("run went unstable, so it can't be followed again; simulate with a smaller dt")
        if self.lacks_solver:
            raise ArgumentError(
                f"run was made with {self.method.name.removeprefix(OWN_SOLVER)}, which a file does not hold. "
                "To follow its steps again, import that solver first."
            )
        count = len(self.samples)
        # Only noise, which comes with a fixed step, depends on the count of earlier steps.
        steps_before = self.run.config["steps_before"] if self.method.dt else 0
        start = replace(beginning(self.u0), t=np.full(count, float(self.t_start)), steps=np.full(count, steps_before))
        driver = Driver(self.experiment, self.method, self.backend, start, self.t_end, logged_steps)
        driver.state.noise_keys[:] = self._noise_keys()
        return driver

    def _noise_keys(self) -> np.ndarray:
        """Those that these samples had in the whole batch."""
        whole = contents_of(self.run).experiment
        return sample_keys(whole.conditions.seed, whole.samples)[self.samples]

    def verify(self, driver: Driver) -> None:
        """Refuse to speak for a run that does not come out the same again."""
        if not (self.faithful and self.ending):
            return
        if driver.reached < self.t_end:
            advance(driver, np.array([self.t_end]))
        stored = self.final_states()
        size = np.linalg.norm(stored, axis=1) + np.linalg.norm(self.experiment.seen, axis=2).max(axis=0)
        loosest = max(self.method.rtol, self.method.settle_tol or 0)
        allowed = max(REPEAT_SHARE, REPEAT_TOLERANCES * loosest) * size + REPEAT_TOLERANCES * self.method.atol
        apart = np.linalg.norm(driver.state.u - stored, axis=1) > allowed
        differing = self.samples[apart & ~self.capped]
        if differing.size:
            raise ArgumentError(
                f"run does not come out the same when sample {differing[0]} is integrated again, so its steps can't "
                "be followed. That happens where a threshold's jump amplifies rounding, or if the file was altered."
            )

    def _stopping_times(self) -> np.ndarray:
        """Where each sample stopped moving."""
        if self.ending is None:
            return np.full(len(self.samples), max(self.reached, self.t_start))
        return np.maximum(np.fmin(self.ending.t, self.ending.settle_time)[self.samples], self.t_start)

    def _starting_states(self) -> np.ndarray:
        stored = contents_of(self.run).source.header.u0
        u0 = np.zeros((len(self.samples), self.experiment.ideal.size)) if stored is None else stored[self.samples]
        start_times = self.run.config.get("start_times")
        if not start_times:
            return u0
        # Resumed samples that had been capped or interrupted start at times of their own, before the run's first row.
        start = replace(beginning(u0), t=np.array(start_times)[self.samples])
        if self.method.dt and self.run.config.get("start_steps"):
            start = replace(start, steps=np.array(self.run.config["start_steps"])[self.samples])
        driver = Driver(self.experiment, self.method, self.backend, start, self.t_start)
        driver.state.noise_keys[:] = self._noise_keys()
        u0 = advance(driver, np.array([self.t_start]))[0]
        if not np.isfinite(u0).all():
            raise ArgumentError("run has a resumed sample that reached max_steps again before the first row")
        return u0

    def _without_upper_layers(self) -> "Replay":
        """They are kept if one has a lesion or a current, whose time counts as a change for all."""
        experiment = self.experiment
        model = experiment.model
        conditions = experiment.conditions
        layer = contents_of(self.run).layer
        if not isinstance(model, Hierarchy) or layer is None:
            return self
        top = highest_acting_on(model, layer)
        if top == len(model.layers) - 1 or any(event.layer > top for event in conditions.events):
            return self
        lower = Hierarchy(model.layers[: top + 1], links=model.links[:top])
        schedule = tuple((time, lams[: top + 1]) for time, lams in conditions.lam_schedule)
        other = self.variant()
        conditions = replace(conditions, lam_schedule=schedule)
        other.experiment = Experiment(
            lower, experiment.input, experiment.dtype, conditions, mask=experiment.mask, warn=False
        )
        other.u0 = self.u0[:, : other.experiment.ideal.size]
        return other

    def _exact_cap(self) -> int:
        """Chatter would use up any number of steps, so it gets no more than a healthy run needs."""
        network = self.experiment.ideal
        if not network.can_chatter:
            return MOST_STEPS
        extent = (self.reached - self.t_start) * float(network.rates.max()) + len(self.experiment.changes)
        return min(MOST_STEPS, switching_steps(network) + int(STEPS_A_TIME_CONSTANT * extent))

    def _first_saved_row(self, times: np.ndarray) -> int | None:
        """Where `times` begin, if they are consecutive rows at which the run kept these samples' whole state."""
        recording = contents_of(self.run).recording
        has_state = "u" in recording.variables and all(groups is None for groups in recording.groups)
        if not (self.faithful and has_state and np.isin(self.samples, self.run.samples).all()):
            return None
        first = int(np.searchsorted(self.run.t, times[0]))
        return first if np.array_equal(self.run.t[first : first + len(times)], times) else None

    def _read(self, rows: slice) -> np.ndarray:
        column_of = {sample: column for column, sample in enumerate(self.run.samples.tolist())}
        columns = [column_of[sample] for sample in self.samples.tolist()]
        whole_run = Run(contents_of(self.run).source)
        layers = [np.asarray(layer.u[rows, columns], np.float64) for layer in whole_run.layers]
        return np.concatenate([u.reshape(*u.shape[:2], -1) for u in layers], axis=2)


def advance(driver: Driver, times: np.ndarray) -> np.ndarray:
    """Go on to the last of `times`, and give the states (times, samples, neurons) in float64."""
    distinct, rows = np.unique(times, return_inverse=True)  # within a very short step, times can coincide
    out = np.empty((len(distinct), *driver.state.u.shape), driver.state.u.dtype)
    driver.advance(float(distinct[-1]), distinct, out)
    return out[rows].astype(np.float64, copy=False)


def switching_steps(network: Network) -> int:
    """Steps enough for every group to cross a threshold's jump twice at a tight tolerance."""
    return 1000 + 100 * sum(population.operator.groups for population in network.populations)
