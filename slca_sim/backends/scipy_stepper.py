"""SciPy's solvers behind the same contract as a back end's stepper."""

from dataclasses import replace

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.protocol import CAPPED, FAILED, RUNNING, SETTLED, Leg, Path, State
from slca_sim.integrators.scipy_solvers import SampleSolver, SolverSettings
from slca_sim.integrators.scipy_systems import ActiveSystem, System, WholeSystem
from slca_sim.interrupts import uninterrupted
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network


class ScipyStepper:
    """These solvers keep history and can't retake a step, so each lives, up to a step ahead, until its segment ends."""

    def __init__(self, path: Path, settings: SolverSettings, samples: int) -> None:
        self.path = path
        self.settings = settings
        self.evaluations = np.zeros(samples, np.int64)
        self._solvers: dict[int, SampleSolver] = {}
        self._latest: tuple[Network, System] | None = None

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        system = self._system(segment.network)
        for sample in np.flatnonzero(state.status == RUNNING).tolist():
            alone = slice(sample, sample + 1)
            one = state.part(alone)
            leg.out[leg.times == one.t[0], sample] = one.u[0]
            if one.t[0] >= segment.end and one.rest_speed[0] < 0:
                continue
            # A network that is itself unstable overflows before it is reported as such.
            with np.errstate(over="ignore", invalid="ignore"):
                solver = self._solvers.pop(sample, None)
                if solver is None:
                    settings = replace(self.settings, atol=self.settings.atol * one.atol_unit[0])
                    solver = SampleSolver(settings, system, segment.part(alone), one.t[0], one.u[0])
                self._follow(solver, segment, one, leg.part(alone))
            self.evaluations[sample] += solver.evaluations
            solver.evaluations = 0
            if one.status[0] == RUNNING and leg.until < segment.end:
                self._solvers[sample] = solver

    def _system(self, network: Network) -> System:
        if self._latest is None or self._latest[0] is not network:
            double = network.mapped(lambda array: array.astype(np.float64, copy=False))
            system = ActiveSystem(double) if self.path is paths.SCIPY_ACTIVE_COLUMNS else WholeSystem(double)
            self._latest = (network, system)
        return self._latest[1]

    def _follow(self, solver: SampleSolver, segment: Segment, one: State, leg: Leg) -> None:
        """Advance one sample. The solver may already be a step ahead of it, from the leg before."""
        ode = solver.ode
        while True:
            leg.tick()
            if ode.t == one.t[0]:
                one.status[0] = self._status(solver, segment, one)
                if one.status[0] == RUNNING and ode.t < leg.until and not solver.step():
                    one.status[0] = FAILED
                if one.status[0] != RUNNING or ode.t == one.t[0]:
                    return
            first, last = np.searchsorted(leg.times, [one.t[0], ode.t], side="right")
            if last > first:
                leg.out[first:last, 0] = solver.interpolate(leg.times[first:last])
            if ode.t > leg.until:
                return
            with uninterrupted():
                _commit(solver, one)

    def _status(self, solver: SampleSolver, segment: Segment, one: State) -> int:
        rest_speed = one.rest_speed[0]
        if rest_speed >= 0:
            slope = solver.slope(solver.ode.t, solver.ode.y)
            if np.linalg.norm(slope / segment.network.rates) <= rest_speed:
                return SETTLED
        if one.steps[0] >= self.settings.max_steps and solver.ode.t < segment.end:
            return CAPPED
        return RUNNING


def _commit(solver: SampleSolver, one: State) -> None:
    if one.steps[0] < one.step_times.shape[1]:
        one.step_times[0, one.steps[0]] = solver.ode.t
    one.u[0] = solver.ode.y
    one.t[0] = solver.ode.t
    one.next_step[0] = solver.ode.step_size
    one.steps[0] += 1
    one.rejected[0] += solver.rejected
