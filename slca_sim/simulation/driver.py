"""The one driver: it advances a stepper through the segments of an experiment, samples it, and stops it."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.backends import paths
from slca_sim.backends.protocol import (
    CAPPED,
    FAILED,
    RUNNING,
    SETTLED,
    Backend,
    CourseStepper,
    Leg,
    Logbook,
    PartStepper,
    Path,
    State,
    Stepper,
)
from slca_sim.backends.scipy_stepper import ScipyStepper
from slca_sim.integrators.control import FIRST_STEP, NO_CAP, SHORTEST_STEP, Control, least_share
from slca_sim.integrators.own_solvers import OWN_SOLVER, defined_solver
from slca_sim.integrators.scipy_solvers import SolverSettings
from slca_sim.model.arrays import batches, length
from slca_sim.model.course import Course
from slca_sim.model.experiment import EVERY_SAMPLE, Experiment, Segment
from slca_sim.model.magnitudes import tolerance_unit
from slca_sim.model.noise import sample_keys
from slca_sim.model.times import same_time
from slca_sim.results.record import Ending
from slca_sim.simulation import stability
from slca_sim.simulation.clocked.stepper import ClockedStepper
from slca_sim.simulation.method import Method

MANY_CHANGES = 16  # an experiment with fewer goes a segment at a time, which takes less to set up
COURSE_NUMBERS = 2**23  # in the tables of one course


class Piece(NamedTuple):
    """Some rows of some samples."""

    rows: slice
    samples: slice
    u: np.ndarray  # (rows, samples, neurons)


class Driver:
    """Takes samples from `start` to `t_end`. With `logged_steps`, it keeps the times of that many steps."""

    def __init__(
        self,
        experiment: Experiment,
        method: Method,
        backend: Backend,
        start: Ending,
        t_end: float,
        logged_steps: int = 0,
    ) -> None:
        self.experiment = experiment
        self.method = method
        self.backend = backend
        self.start = start
        self.t_start = float(start.t.min())
        self.t_end = t_end
        self.reached = self.t_start
        self.report: Callable[[float], None] = lambda fraction: None
        self.state = State.start(start.u.astype(experiment.dtype))._replace(
            t=start.t.copy(),
            next_step=start.next_step.copy(),
            steps=start.steps.copy(),
            rejected=start.rejected.copy(),
            atol_unit=self._atol_units(),
            noise_keys=sample_keys(experiment.conditions.seed, experiment.samples),
            step_times=np.zeros((experiment.samples, logged_steps)),
        )
        if start.path_notes is not None and start.path_notes.shape == self.state.path_notes.shape:
            self.state.path_notes[:] = np.where(start.path_notes > 0, start.path_notes, 0)  # a file may be damaged
        self.path, self.stepper = self._choose_stepper()
        self._segments_begun = np.zeros(experiment.samples, np.int64)
        self._logbook = Logbook.opened(self.state, 0.0, np.zeros(experiment.samples, np.int64), segments=0)
        self._warned_of_swings = False
        self._remaining = self._itinerary()
        self._next_segment()
        if method.table and method.dt:
            longest_segment = np.diff(np.clip([*experiment.changes, t_end], self.t_start, t_end)).max()
            stability.check_leak(self._current.network, method.table, min(method.dt, longest_segment))

    @property
    def segment(self) -> Segment:
        """The one under way, for a stepper that takes one at a time."""
        assert isinstance(self._current, Segment)
        return self._current

    def advance(self, until: float, times: np.ndarray, out: np.ndarray) -> None:
        """Go on to `until`, and fill `out` (times, samples, neurons)."""
        for rows, stop in self._legs(until, times):
            self._step(Leg(stop, times[rows], out[rows], self._tick))
        self._fill_stopped(times, out, EVERY_SAMPLE)

    @property
    def least_part(self) -> int:
        """The fewest samples that are worth stepping without the others."""
        samples = self.experiment.samples
        return min(samples, self.stepper.least_part) if isinstance(self.stepper, PartStepper) else samples

    def pieces(self, until: float, times: np.ndarray, room: np.ndarray) -> Iterator[Piece]:
        """Go on to `until`, and give the states at these times in pieces, each of which overwrites the last.

        `room` is flat, and holds all the rows of at least `least_part` samples. Cutting the batch, and not the time,
        lets a sample run on while its weights are in the cache, and spares the steps that each stop would forget.
        """
        samples, neurons = self.state.u.shape
        for rows, stop in self._legs(until, times):
            some = times[rows]
            for part in batches(samples, len(some) * neurons, room.size) if len(some) else [slice(0, samples)]:
                shape = (len(some), part.stop - part.start, neurons)
                out = room[: math.prod(shape)].reshape(shape)
                self._step(Leg(stop, some, out, self._tick, part))
                self._fill_stopped(some, out, part)
                if len(some):
                    yield Piece(rows, part, out)

    def finish(self) -> None:
        """Run on from the last save time to the end."""
        if self.reached < self.t_end:
            self.advance(self.t_end, np.empty(0), np.empty((0, *self.state.u.shape), self.state.u.dtype))
        self._check_swings(len(self._ends))

    def ending(self, *, is_last: bool = False) -> Ending:
        """A copy of where every sample stands. If no step is to follow, it has the state's own `u`, which is large."""
        state = self.state
        start = self.start
        settled = state.status == SETTLED
        # A sample that was resumed at rest settled when it first did.
        still_at_rest = (state.steps == start.steps) & (start.status == "settled")
        going = "finished" if self.reached == self.t_end else "interrupted"
        return Ending(
            u=state.u if is_last else state.u.copy(),
            status=np.array([going, "settled", "capped", "unknown"])[state.status],
            t=np.where(settled, np.maximum(self.reached, state.t), state.t),
            next_step=state.next_step.copy(),
            steps=state.steps.copy(),
            rejected=state.rejected.copy(),
            evaluations=start.evaluations + self._evaluations(),
            settle_time=np.where(settled, np.where(still_at_rest, start.settle_time, state.t), np.nan),
            u0_length=start.u0_length,
            path_notes=state.path_notes.copy(),
            snapshot=self.stepper.snapshot() if isinstance(self.stepper, ClockedStepper) else None,
        )

    def warn_if_capped(self) -> None:
        capped = np.flatnonzero(self.state.status == CAPPED)
        if not capped.size:
            return
        fix = "Raise max_steps, or resume the run."
        if self._can_chatter:
            fix += " " + stability.CHATTER
        checks.warn(
            f"max_steps: {capped.size} of {len(self.state.t)} samples reached the cap of "
            f"{self.method.max_steps} steps and are not converged (sample {capped[0]} at "
            f"t={self.state.t[capped[0]]:.4g}); their later rows are NaN. {fix}"
        )

    @property
    def _can_chatter(self) -> bool:
        """A fixed step strides over chatter, and only an adaptive one is caught in it."""
        return self.experiment.ideal.can_chatter and not self.method.dt

    def _atol_units(self) -> np.ndarray:
        """The default `atol` has heeded a low `lam` already, and shrinks further for a sample that is fainter."""
        experiment = self.experiment
        if not self.method.atol_follows_input:
            return np.ones(experiment.samples)
        units = tolerance_unit(np.maximum(experiment.drive_sizes, self.start.u0_length), experiment.dtype)
        return np.minimum(1.0, units / experiment.lam_unit)

    def _choose_stepper(self) -> tuple[Path, Stepper]:
        method = self.method
        experiment = self.experiment
        if experiment.conditions.clocked:
            clocked = ClockedStepper(experiment, method, self.backend, self.start)
            return clocked.path, clocked
        cap = NO_CAP if method.max_steps is None else method.max_steps + int(self.start.steps.max())
        if method.table is None:
            path = paths.scipy_path(self.backend, experiment.features, experiment.ideal)
            own_solver = method.own_solver
            if own_solver is None and method.name.startswith(OWN_SOLVER):
                own_solver = defined_solver(method.name)
            settings = SolverSettings(method.name, method.rtol, method.atol, cap, own_solver)
            return path, ScipyStepper(path, settings, experiment.samples)
        is_smooth = method.table.adaptive and not self._can_chatter
        control = Control(
            table=method.table,
            dt=method.dt or 0.0,
            rtol=method.rtol,
            atol=method.atol,
            max_steps=cap,
            noise=experiment.conditions.noise,
            least_share=least_share(method.rtol, experiment.dtype) if is_smooth else 1.0,
            steepest=experiment.ideal.steepest,
        )
        path = paths.stepping_path(self.backend, experiment.features, control, experiment.ideal, experiment.samples)
        return path, self.backend.stepper(path, control)

    @property
    def _has_many_changes(self) -> bool:
        return len(self.experiment.changes) >= MANY_CHANGES and self.t_end > self.t_start

    def _itinerary(self) -> Iterator[Segment | Course]:
        """The run's segments. If they are many, a stepper that can gets them as courses, all but the final one."""
        experiment = self.experiment
        if not (self._has_many_changes and isinstance(self.stepper, CourseStepper)):
            yield from experiment.segments(self.t_start, self.t_end)
            return
        origins, ends = experiment.segment_edges(self.t_start, self.t_end)
        followed = int(np.searchsorted(origins, experiment.changes[-1]))
        for part in batches(followed, experiment.numbers_per_segment(experiment.samples), COURSE_NUMBERS):
            yield experiment.course(origins[part], ends[part])
        if followed < len(origins):
            yield from experiment.segments(origins[-1], self.t_end)

    def _legs(self, until: float, times: np.ndarray) -> Iterator[tuple[slice, float]]:
        """The rows and the end of each leg up to `until`. The caller takes a leg before it asks for the next."""
        done = 0
        while True:
            stop = min(until, self._current.end)
            rows = slice(done, int(np.searchsorted(times, stop, side="right")))
            yield rows, stop
            self._check_swings(int(np.searchsorted(self._ends, until)))
            if self._current.end >= until:
                break
            self._next_segment()
            done = rows.stop
        self.reached = until

    def _step(self, leg: Leg) -> None:
        state = self.state
        if not (state.status[leg.samples] == RUNNING).any():
            return
        if isinstance(self._current, Course):
            assert isinstance(self.stepper, CourseStepper)
            self.stepper.follow(self._current, state, leg, self._logbook)
        else:
            self.stepper.advance(self._current, state, leg)
            self._logbook.steps[1] = state.steps
            self._logbook.unstable_steps[0] = state.unstable_steps
        self._tick()

    def _next_segment(self) -> None:
        """Enter the next segment, or the next course. In that, a resumed sample may stand anywhere."""
        self._current = segment = next(self._remaining)
        origins = segment.origins if isinstance(segment, Course) else np.array([segment.origin])
        self._ends = np.append(origins[1:], segment.end)
        state = self.state
        places = np.searchsorted(origins[1:], state.t, side="right")
        entering = (state.status == RUNNING) & (state.t < segment.end)
        at_origin = same_time(state.t, origins[places])
        # A resumed run may have ended on a sliver of a step, which says nothing about the next.
        has_a_guess = ~at_origin & (state.next_step > 100 * SHORTEST_STEP * state.t)
        first_step = self.method.dt or FIRST_STEP / float(segment.network.rates.max())
        state.next_step[entering & ~has_a_guess] = first_step
        state.path_notes[at_origin] = 0
        state.unstable_steps[:] = 0
        # The logbook's places count the segments that are begun within a course.
        self._segments_begun += self._logbook.places + entering - places
        self._logbook = Logbook.opened(state, first_step, places, len(origins))
        self._segments_checked = 0
        if isinstance(segment, Segment) and segment.final and self.method.settle_tol is not None:
            state.rest_speed[:] = self.method.settle_tol * self._settling_scale(segment)

    def _settling_scale(self, segment: Segment) -> np.ndarray:
        """`max(‖Φx‖, ‖u0‖)` over all frames, and the size of any current."""
        experiment = self.experiment
        operator = experiment.ideal.populations[0].operator
        inputs = experiment.seen.reshape(-1, operator.given_inputs)
        masks = None if experiment.masks is None else experiment.masks.reshape(inputs.shape)
        drives = np.empty(len(inputs))
        for part in batches(len(inputs), operator.footprint):
            weighted = inputs[part] if masks is None else inputs[part] * masks[part]
            drives[part] = length(operator.analyse(operator.extend(weighted)))
        longest_drives = drives.reshape(-1, experiment.samples).max(axis=0)
        return np.max([longest_drives, self.start.u0_length, self._current_lengths(segment)], axis=0)

    def _current_lengths(self, segment: Segment) -> np.ndarray:
        """For each sample, the length of the currents that last, or of the longest that has stopped."""
        network = segment.network
        lengths = [np.linalg.norm(one.current) for one in network.populations if one.current is not None]
        result = np.full(self.experiment.samples, max(lengths, default=0.0), np.float64)
        own = network.given(segment.x).current
        if own is not None:
            result = np.maximum(result, length(own))
        for current in self.experiment.conditions.currents:
            if current.stop is not None:
                shape = network.populations[current.layer].operator.state_shape
                patterns = np.broadcast_to(current.values, np.broadcast_shapes(current.values.shape, (1, *shape)))
                result = np.maximum(result, length(patterns.reshape(len(patterns), -1)))
        return result

    def _fill_stopped(self, times: np.ndarray, out: np.ndarray, samples: slice) -> None:
        """A settled sample holds its state, and a capped one has none."""
        state = self.state.part(samples)
        for sample in np.flatnonzero(state.status != RUNNING):
            after = int(np.searchsorted(times, state.t[sample], side="right"))
            out[after:, sample] = state.u[sample] if state.status[sample] == SETTLED else np.nan

    def _tick(self) -> None:
        """Stop an unstable run early, and move the progress bar."""
        state = self.state
        method = self.method
        for sample in np.flatnonzero(state.status == FAILED):
            # SciPy's solvers give up where a threshold that jumps chatters.
            if not (self._can_chatter and np.isfinite(state.u[sample]).all()):
                raise stability.overflow(self._current.network, method.table, method.dt, int(sample))
            state.status[sample] = CAPPED
        if method.table and method.dt:
            stability.check_oscillation(self._current.network, method.table, method.dt, state.unstable_steps)
        if self.t_end > self.t_start:
            now = np.where(state.status == RUNNING, state.t, self.t_end).mean()
            self.report((now - self.t_start) / (self.t_end - self.t_start))

    def _check_swings(self, finished: int) -> None:
        """Judge the fixed steps of the logbook's first segments, which are finished."""
        method = self.method
        logbook = self._logbook
        unchecked = slice(self._segments_checked, finished)
        self._segments_checked = finished
        if not (method.table and method.dt):
            return
        for index in unchecked.start + np.flatnonzero(logbook.unstable_steps[unchecked].any(axis=1)):
            steps = None if self._warned_of_swings else logbook.steps[index + 1] - logbook.steps[index]
            self._warned_of_swings |= stability.check_oscillation(
                self._current.network, method.table, method.dt, logbook.unstable_steps[index], steps
            )

    def _evaluations(self) -> np.ndarray:
        """Of `du/dt` since the start. A step's last slope starts the next, so only a segment's first is extra."""
        if isinstance(self.stepper, ScipyStepper):
            return self.stepper.evaluations
        table = self.method.table
        assert table is not None
        attempts = self.state.steps - self.start.steps + self.state.rejected - self.start.rejected
        return table.stages * attempts + table.adaptive * (self._segments_begun + self._logbook.places)
