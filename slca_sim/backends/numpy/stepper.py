"""The reference stepper: the whole contract of `Stepper`, in plain NumPy."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.numpy.stages import Point, looks_unstable, runge_kutta_step
from slca_sim.backends.protocol import CAPPED, FAILED, RUNNING, SETTLED, Leg, State
from slca_sim.integrators import control as rules
from slca_sim.integrators.control import Control
from slca_sim.interrupts import uninterrupted
from slca_sim.model.arrays import batches, length
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network
from slca_sim.model.noise import gaussian

BATCH_NUMBERS = 2**20


class Attempt(NamedTuple):
    """One step of some samples, which may yet be rejected."""

    samples: np.ndarray
    start: np.ndarray  # the time
    length: np.ndarray
    end: np.ndarray
    points: list[Point]  # from the start to the end
    slopes: np.ndarray  # (points, samples, neurons), with any noise


class NumpyStepper:
    """Steps the samples of a batch together, each with its own time and step size."""

    def __init__(self, control: Control) -> None:
        self.control = control

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        # An unstable run overflows before it is reported as such.
        with np.errstate(over="ignore", invalid="ignore"):
            for part in batches(len(state.t), segment.network.footprint, BATCH_NUMBERS):
                self._advance(segment.part(part), state.part(part), leg.part(part))

    def _advance(self, segment: Segment, state: State, leg: Leg) -> None:
        table = self.control.table
        live = np.flatnonzero(state.status == RUNNING)
        for sample in live:
            leg.out[leg.times == state.t[sample], sample] = state.u[sample]
        here = Point.at(segment.network, state.u.copy(), segment.x_at(state.t))
        while True:
            leg.tick()
            state.status[live] = self._status(segment, state, live, here.slope[live])
            live = live[(state.status[live] == RUNNING) & (state.t[live] < leg.until)]
            if not live.size:
                return
            attempt = self._attempt(segment, state, live, here)
            error = self._error(segment.network, attempt, state.atol_unit[live])
            accepted = error <= 1
            self._save(attempt, accepted, leg)

            kept = accepted & (attempt.end <= leg.until)
            forgotten = accepted & ~kept
            with uninterrupted():
                _commit(attempt, kept, state, here)
                state.rejected[live[~accepted]] += 1
                if table.adaptive:
                    proposed = attempt.length * rules.step_factor(error, table.order)
                    state.next_step[live[~forgotten]] = proposed[~forgotten]
                else:
                    unstable = looks_unstable(attempt.points, attempt.length, table, self.control.steepest)
                    state.unstable_steps[live[kept]] += unstable[kept]
            live = live[~forgotten]

    def _status(self, segment: Segment, state: State, live: np.ndarray, slope: np.ndarray) -> np.ndarray:
        t = state.t[live]
        unfinished = t < segment.end
        speed = length(slope / segment.network.rates)
        vanished = (state.next_step[live] < rules.SHORTEST_STEP * t) | (state.next_step[live] == 0)
        failed = ~np.isfinite(speed) | (self.control.table.adaptive & vanished & unfinished)
        settled = speed <= state.rest_speed[live]
        capped = (state.steps[live] >= self.control.max_steps) & unfinished
        return np.select([failed, settled, capped], [FAILED, SETTLED, CAPPED], RUNNING)

    def _attempt(self, segment: Segment, state: State, live: np.ndarray, here: Point) -> Attempt:
        network = segment.network
        start = state.t[live]
        if self.control.table.adaptive:
            step, end = rules.free_step(start, state.next_step[live], segment.end)
        else:
            step, end = rules.grid_step(start, segment.origin, self.control.dt, segment.end)
        noise = self._noise(network, state, live, step) if self.control.noise else None
        own = segment.part(live)
        inputs = [own.x_at(start + node * step) for node in (*self.control.table.c[1:], 1.0)]
        first = Point(*(array[live] for array in here))
        points = runge_kutta_step(
            network, inputs, self.control.table, first, step[:, None].astype(network.dtype), noise
        )
        slopes = np.array([point.slope for point in points])
        if noise is not None:
            slopes[0] += noise
        return Attempt(live, start, step, end, points, slopes)

    def _noise(self, network: Network, state: State, live: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Euler-Maruyama's noise as an addition to the slope, so that interpolation includes it."""
        draws = gaussian(state.noise_keys[live], state.steps[live], network.size)
        return (self.control.noise * np.sqrt(network.rates / step[:, None]) * draws * network.real).astype(
            network.dtype
        )

    def _error(self, network: Network, attempt: Attempt, atol_unit: np.ndarray) -> np.ndarray:
        """The norm of `integrators.control`, by which a step passes at 1 or less. A fixed step always passes."""
        control = self.control
        worst = np.zeros(len(attempt.samples))
        if control.table.error is None:
            return worst
        weighted = np.tensordot(control.table.error.astype(network.dtype), attempt.slopes, 1)
        estimate = attempt.length[:, None].astype(network.dtype) * weighted
        first = attempt.points[0].u
        last = attempt.points[-1].u
        for population, part in zip(network.populations, network.slices, strict=True):
            error, before, after, motion = (
                length(population.grouped(array[:, part])).max(axis=1)
                for array in (estimate, first, last, last - first)
            )
            size = np.maximum(before, after).astype(np.float64)
            worst = np.maximum(worst, error / rules.allowed_error(control, atol_unit, size, motion))
        return worst

    def _save(self, attempt: Attempt, accepted: np.ndarray, leg: Leg) -> None:
        """Interpolate at the save times that accepted steps cover."""
        dense = self.control.table.dense
        powers = np.arange(1, dense.shape[1] + 1)
        first, last = np.searchsorted(leg.times, [attempt.start, attempt.end], side="right")
        for index in np.flatnonzero(accepted & (last > first)):
            rows = slice(first[index], last[index])
            fraction = (leg.times[rows, None] - attempt.start[index]) / (attempt.end[index] - attempt.start[index])
            weights = attempt.length[index] * fraction**powers @ dense.T
            between = attempt.points[0].u[index] + weights @ attempt.slopes[:, index]
            leg.out[rows, attempt.samples[index]] = np.where(fraction == 1, attempt.points[-1].u[index], between)


def _commit(attempt: Attempt, kept: np.ndarray, state: State, here: Point) -> None:
    moved = attempt.samples[kept]
    for array, new in zip(here, attempt.points[-1], strict=True):
        array[moved] = new[kept]
    state.u[moved] = here.u[moved]
    state.t[moved] = attempt.end[kept]
    logged = moved[state.steps[moved] < state.step_times.shape[1]]
    state.step_times[logged, state.steps[logged]] = state.t[logged]
    state.steps[moved] += 1
