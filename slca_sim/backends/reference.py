"""The `numpy` back end: the short, dense reference that the others are tested against."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slca_sim.backends import adjoint, descent, machine
from slca_sim.backends.protocol import CAPPED, FAILED, RUNNING, SETTLED, Gradient, Solution, State, Unrolling, batches
from slca_sim.backends.stages import Point, runge_kutta_step, strike
from slca_sim.integrators import control as rules
from slca_sim.integrators.control import Control
from slca_sim.model.arrays import length
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network, Population
from slca_sim.model.noise import gaussian


class NumpyBackend:
    name = "numpy"

    def hardware(self) -> dict[str, Any]:
        return {"cpu": machine.cpu_name()}

    def stepper(self, control: Control) -> "NumpyStepper":
        return NumpyStepper(control)

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        result, rows = np.empty(len(u)), np.arange(len(u))
        for part in batches(len(u), population.operator.footprint):
            result[part] = population.energy(population.activate(u[part]), x[rows[part] % len(x)])
        return result

    def solve(self, population: Population, x: np.ndarray, tol: float) -> Solution:
        return descent.solve(population, x, tol)

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
        return adjoint.gradient(population, x, unrolling)


class NumpyStepper:
    """Steps the samples of a batch together, each with its own time and step size."""

    def __init__(self, control: Control) -> None:
        self.control = control

    def advance(
        self, segment: Segment, state: State, until: float, times: np.ndarray, out: np.ndarray, tick: Callable[[], None]
    ) -> None:
        # An unstable run overflows before it is reported as such.
        with np.errstate(over="ignore", invalid="ignore"):
            for part in batches(len(state.t), segment.network.footprint, 2**20):
                self._advance(segment, segment.x[part], state.part(part), until, times, out[:, part], tick)

    def _advance(
        self,
        segment: Segment,
        x: np.ndarray,
        state: State,
        until: float,
        times: np.ndarray,
        out: np.ndarray,
        tick: Callable[[], None],
    ) -> None:
        control, table, network = self.control, self.control.table, segment.network
        live = np.flatnonzero(state.status == RUNNING)
        for sample in live:
            out[times == state.t[sample], sample] = state.u[sample]
        here = Point(state.u.copy(), *network.evaluate(state.u, x))
        while True:
            tick()
            state.status[live] = self._status(network, state, live, here.slope[live], segment.end)
            live = live[(state.status[live] == RUNNING) & (state.t[live] < until)]
            if not live.size:
                return
            t, start = state.t[live], Point(*(array[live] for array in here))
            if table.adaptive:
                h, following = rules.free_step(t, state.h[live], segment.end)
            else:
                h, following = rules.grid_step(t, segment.origin, control.dt, segment.end)
            step = h[:, None].astype(network.dtype)
            kick = self._kick(network, state, live, h) if control.noise else None
            points = runge_kutta_step(network, x[live], table, start, step, kick)
            slopes = np.array([point.slope for point in points])
            if kick is not None:
                slopes[0] += kick

            error = self._error(network, points, slopes, step) if table.adaptive else np.zeros(len(live))
            accepted = error <= 1
            first, last = np.searchsorted(times, [t, following], side="right")
            for index in np.flatnonzero(accepted & (last > first)):
                rows = slice(first[index], last[index])
                fraction = (times[rows, None] - t[index]) / (following[index] - t[index])
                weights = h[index] * fraction ** np.arange(1, table.dense.shape[1] + 1) @ table.dense.T
                between = start.u[index] + weights @ slopes[:, index]
                out[rows, live[index]] = np.where(fraction == 1, points[-1].u[index], between)

            kept, forgotten = accepted & (following <= until), accepted & (following > until)
            moved = live[kept]
            for array, new in zip(here, points[-1], strict=True):
                array[moved] = new[kept]
            logged = moved[state.steps[moved] < state.log.shape[1]]
            state.u[moved], state.t[moved] = here.u[moved], following[kept]
            state.log[logged, state.steps[logged]] = state.t[logged]
            state.steps[moved] += 1
            state.rejected[live[~accepted]] += 1
            if table.adaptive:
                state.h[live[~forgotten]] = (h * rules.step_factor(error, table.order))[~forgotten]
            else:
                state.strikes[moved] += strike(points, h, table)[kept]
            live = live[~forgotten]

    def _status(self, network: Network, state: State, live: np.ndarray, slope: np.ndarray, end: float) -> np.ndarray:
        t, speed = state.t[live], length(slope / network.rates)
        vanished = (state.h[live] < rules.SHORTEST_STEP * t) | (state.h[live] == 0)
        failed = ~np.isfinite(speed) | (self.control.table.adaptive & vanished & (t < end))
        capped = (state.steps[live] >= self.control.max_steps) & (t < end)
        return np.select([failed, speed <= state.calm[live], capped], [FAILED, SETTLED, CAPPED], RUNNING)

    def _kick(self, network: Network, state: State, live: np.ndarray, h: np.ndarray) -> np.ndarray:
        """Euler-Maruyama's noise as an addition to the slope, so that interpolation includes it."""
        draws = gaussian(state.keys[live], state.steps[live], network.size)
        return (self.control.noise * np.sqrt(network.rates / h[:, None]) * draws).astype(network.dtype)

    def _error(self, network: Network, points: list[Point], slopes: np.ndarray, step: np.ndarray) -> np.ndarray:
        estimate = step * np.tensordot(self.control.table.error.astype(network.dtype), slopes, 1)
        worst = np.zeros(len(step))
        for population, part in zip(network.populations, network.slices, strict=True):
            error, before, after = (
                length(population.grouped(array[:, part])).max(axis=1)
                for array in (estimate, points[0].u, points[-1].u)
            )
            worst = np.maximum(worst, error / (self.control.atol + self.control.rtol * np.maximum(before, after)))
        return worst
