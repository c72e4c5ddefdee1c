"""SciPy's solvers behind the same contract as a back end's stepper."""

from collections.abc import Callable

import numpy as np

from slca_sim.backends.protocol import CAPPED, FAILED, RUNNING, SETTLED, State
from slca_sim.integrators.scipy_solvers import ActiveSystem, SampleSolver
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network


class ScipyStepper:
    """These solvers keep history and can't retake a step, so each lives, up to a step ahead, until its segment ends."""

    def __init__(self, method: str, rtol: float, atol: float, max_steps: int, samples: int) -> None:
        self.method, self.rtol, self.atol, self.max_steps = method, rtol, atol, max_steps
        self.evaluations = np.zeros(samples, np.int64)
        self._solvers: dict[int, SampleSolver] = {}
        self._latest: tuple[Network, Network | ActiveSystem] | None = None

    def _system(self, network: Network) -> Network | ActiveSystem:
        if self._latest is None or self._latest[0] is not network:
            double = network.mapped(lambda array: array.astype(np.float64, copy=False))
            self._latest = network, ActiveSystem(double) if ActiveSystem.suits(double) else double
        return self._latest[1]

    def advance(
        self, segment: Segment, state: State, until: float, times: np.ndarray, out: np.ndarray, tick: Callable[[], None]
    ) -> None:
        system = self._system(segment.network)
        for sample in np.flatnonzero(state.status == RUNNING).tolist():
            one = state.part(slice(sample, sample + 1))
            out[times == one.t[0], sample] = one.u[0]
            if one.t[0] >= segment.end and one.calm[0] < 0:
                continue
            # A network that is itself unstable overflows before it is reported as such.
            with np.errstate(over="ignore", invalid="ignore"):
                solver = self._solvers.pop(sample, None) or SampleSolver(
                    self.method, system, segment.x[sample], (one.t[0], segment.end), one.u[0], self.rtol, self.atol
                )
                self._follow(solver, segment, one, until, times, out[:, sample], tick)
            self.evaluations[sample] += solver.evaluations
            solver.evaluations = 0
            if one.status[0] == RUNNING and until < segment.end:
                self._solvers[sample] = solver

    def _follow(
        self,
        solver: SampleSolver,
        segment: Segment,
        one: State,
        until: float,
        times: np.ndarray,
        out: np.ndarray,
        tick: Callable[[], None],
    ) -> None:
        inner = solver.solver
        while True:
            tick()
            if inner.t == one.t[0]:
                if one.calm[0] >= 0 and np.linalg.norm(solver.slope(inner.y) / segment.network.rates) <= one.calm[0]:
                    one.status[0] = SETTLED
                elif one.steps[0] >= self.max_steps and inner.t < segment.end:
                    one.status[0] = CAPPED
                elif inner.t < until and not solver.step():
                    one.status[0] = FAILED
                if one.status[0] != RUNNING or inner.t == one.t[0]:
                    return
            first, last = np.searchsorted(times, [one.t[0], inner.t], side="right")
            if last > first:
                out[first:last] = solver.interpolate(times[first:last])
            if inner.t > until:
                return
            if one.steps[0] < one.log.shape[1]:
                one.log[0, one.steps[0]] = inner.t
            one.u[0], one.t[0], one.h[0] = inner.y, inner.t, inner.step_size
            one.steps[0] += 1
            one.rejected[0] += solver.rejected
