"""The one driver: it advances a stepper through the segments of an experiment, samples it, and stops it."""

from collections.abc import Callable

import numpy as np

from slca_sim import checks
from slca_sim.backends.protocol import CAPPED, FAILED, RUNNING, SETTLED, Backend, State, Stepper, batches
from slca_sim.backends.scipy_stepper import ScipyStepper
from slca_sim.integrators.control import FIRST_STEP, SHORTEST_STEP, Control
from slca_sim.io.runfile import Ending
from slca_sim.model.arrays import length
from slca_sim.model.experiment import Experiment
from slca_sim.model.noise import sample_keys
from slca_sim.simulation import stability
from slca_sim.simulation.method import Method


def beginning(u: np.ndarray) -> Ending:
    """Samples at time 0, in the form in which a run ends, so that starting and resuming are one thing."""
    steps, rejected, evaluations = np.zeros((3, len(u)), np.int64)
    t, h = np.zeros((2, len(u)))
    status, never = np.full(len(u), "finished"), np.full(len(u), np.nan)
    return Ending(u, status, t, h, steps, rejected, evaluations, never, length(u).astype(np.float64))


class Driver:
    def __init__(
        self,
        experiment: Experiment,
        method: Method,
        backend: Backend,
        start: Ending,
        t_end: float,
        logged_steps: int = 0,
    ) -> None:
        self.experiment, self.method, self.start, self.t_end = experiment, method, start, t_end
        self.t_start = self.reached = float(start.t.min())
        self.report: Callable[[float], None] = lambda fraction: None
        self.state = State.start(start.u.astype(experiment.dtype))._replace(
            t=start.t.copy(),
            h=start.h.copy(),
            steps=start.steps.copy(),
            rejected=start.rejected.copy(),
            keys=sample_keys(experiment.conditions.seed, experiment.samples),
            log=np.zeros((experiment.samples, logged_steps)),
        )
        self.stepper = self._stepper(backend)
        self._segments_begun = np.zeros(experiment.samples, np.int64)
        self._warned = False
        self._segments = experiment.segments(self.t_start, t_end)
        self._next_segment()
        if method.table and method.dt:
            longest = np.diff(np.clip([*experiment.changes, t_end], self.t_start, t_end)).max()
            stability.check_leak(self.segment.network, method.table, min(method.dt, longest))

    def _stepper(self, backend: Backend) -> Stepper:
        method = self.method
        cap = 2**62 if method.max_steps is None else method.max_steps + int(self.start.steps.max())
        if method.table is None:
            return ScipyStepper(method.name, method.rtol, method.atol, cap, self.experiment.samples)
        noise = self.experiment.conditions.noise
        return backend.stepper(Control(method.table, method.dt or 0.0, method.rtol, method.atol, cap, noise))

    def _next_segment(self) -> None:
        self.segment = segment = next(self._segments)
        state = self.state
        entering = (state.status == RUNNING) & (state.t < segment.end)
        # A resumed run may have ended on a sliver of a step, which says nothing about the next.
        fresh = entering & ((state.t == segment.origin) | ~(state.h > 100 * SHORTEST_STEP * state.t))
        state.h[fresh] = self.method.dt or FIRST_STEP / float(segment.network.rates.max())
        state.hints[:], state.strikes[:] = 0, 0
        self._segments_begun += entering
        self._steps_before = state.steps.copy()
        if segment.final and self.method.settle_tol is not None:
            state.calm[:] = self.method.settle_tol * self._scale()

    def _scale(self) -> np.ndarray:
        """`max(‖Φx‖, ‖u0‖)` over all frames, and the size of any current."""
        populations, seen = self.segment.network.populations, self.experiment.seen
        currents = [np.linalg.norm(one.current) for one in populations if one.current is not None]
        scale, operator = np.maximum(self.start.u0_length, max(currents, default=0.0)), populations[0].operator
        for frame in seen:
            for part in batches(len(frame), operator.footprint):
                scale[part] = np.maximum(scale[part], length(operator.analyse(frame[part])))
        return scale

    def advance(self, until: float, times: np.ndarray, out: np.ndarray) -> None:
        """Go on to `until`, and fill `out` (times, samples, neurons)."""
        state, done = self.state, 0
        while True:
            stop = min(until, self.segment.end)
            rows = slice(done, int(np.searchsorted(times, stop, side="right")))
            if (state.status == RUNNING).any():
                self.stepper.advance(self.segment, state, stop, times[rows], out[rows], self._tick)
                self._tick()
            if self.segment.end >= until:
                break
            self._check_segment()
            self._next_segment()
            done = rows.stop
        self.reached = until
        for sample in np.flatnonzero(state.status != RUNNING):
            after = int(np.searchsorted(times, state.t[sample], side="right"))
            out[after:, sample] = state.u[sample] if state.status[sample] == SETTLED else np.nan

    def finish(self) -> None:
        """Run on from the last save time to the end."""
        if self.reached < self.t_end:
            self.advance(self.t_end, np.empty(0), np.empty((0, *self.state.u.shape), self.state.u.dtype))
        self._check_segment()

    def _tick(self) -> None:
        state, method, network = self.state, self.method, self.segment.network
        for sample in np.flatnonzero(state.status == FAILED):
            # SciPy's solvers give up where the hard threshold chatters.
            if method.dt or not self._hard or not np.isfinite(state.u[sample]).all():
                raise stability.overflow(network, method.table, method.dt, int(sample))
            state.status[sample] = CAPPED
        if method.table and method.dt:
            stability.check_strikes(network, method.table, method.dt, state.strikes)
        if self.t_end > self.t_start:
            now = np.where(state.status == RUNNING, state.t, self.t_end).mean()
            self.report((now - self.t_start) / (self.t_end - self.t_start))

    def _check_segment(self) -> None:
        table, dt, state = self.method.table, self.method.dt, self.state
        if table and dt and not self._warned:
            steps = state.steps - self._steps_before
            self._warned = stability.check_strikes(self.segment.network, table, dt, state.strikes, steps)

    @property
    def _hard(self) -> bool:
        return any(layer.threshold == "hard" for layer in self.experiment.model.layers)

    def ending(self) -> Ending:
        """A copy of where every sample stands."""
        state, start, table = self.state, self.start, self.method.table
        settled = state.status == SETTLED
        if isinstance(self.stepper, ScipyStepper):
            evaluations = self.stepper.evaluations
        else:
            assert table is not None
            attempts = state.steps - start.steps + state.rejected - start.rejected
            evaluations = table.stages * attempts + table.adaptive * self._segments_begun
        # A sample that was resumed at rest settled when it first did.
        rested = (state.steps == start.steps) & (start.status == "settled")
        going = "finished" if self.reached == self.t_end else "interrupted"
        return Ending(
            u=state.u.copy(),
            status=np.array([going, "settled", "capped", "unknown"])[state.status],
            t=np.where(settled, self.reached, state.t),
            h=state.h.copy(),
            steps=state.steps.copy(),
            rejected=state.rejected.copy(),
            evaluations=start.evaluations + evaluations,
            settle_time=np.where(settled, np.where(rested, start.settle_time, state.t), np.nan),
            u0_length=start.u0_length,
        )

    def warn_if_capped(self) -> None:
        capped = np.flatnonzero(self.state.status == CAPPED)
        if capped.size:
            fix = "Raise max_steps, or resume the run."
            if self._hard and not self.method.dt:
                fix += " " + stability.CHATTER
            checks.warn(
                f"max_steps: {capped.size} of {len(self.state.t)} samples reached the cap of "
                f"{self.method.max_steps} steps and are not converged (sample {capped[0]} at "
                f"t={self.state.t[capped[0]]:.4g}); their later rows are NaN. {fix}"
            )
