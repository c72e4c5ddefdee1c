"""Following the ODE to rest under fixed conditions, which finds the steady state of any network that has one."""

from dataclasses import dataclass

import numpy as np

from slca_sim.analysis.dynamics.replay import Replay, chatter_cap, host_backend, is_hard
from slca_sim.backends import paths
from slca_sim.backends.protocol import RUNNING, Leg, State
from slca_sim.integrators.control import FIRST_STEP, Control
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.experiment import Segment

# Near rest an explicit method jitters at its tolerance, so that tightens as the state slows: (speed above, rtol).
STAGES = ((1e-2, 1e-8), (1e-5, 1e-11), (0.0, 2e-14))
HORIZON = 1e5  # in time constants
MOST_STEPS = 100_000
LOOKS = 16  # in each stretch


@dataclass(frozen=True, eq=False)
class Rest:
    u: np.ndarray  # flat
    t: np.ndarray  # since the start
    speed: np.ndarray  # ‖τ du/dt‖ over the larger of the drive and the starting state
    last_switch: float  # the first of `t` from which the active set is seen to stay the same
    failure: str  # empty if it came to rest


class Relaxation:
    """The noiseless network under the input and the conditions with which a replay's run ended."""

    def __init__(self, replay: Replay) -> None:
        segment = replay.exact().last_segment
        backend = host_backend(replay.run)
        self.network = segment.network
        self.x = segment.x
        self.origin = segment.origin
        cap = chatter_cap(self.network) + 3000 if is_hard(self.network) else MOST_STEPS
        controls = [Control(TABLEAUS["rk45"], 0.0, rtol, 1e-30, cap) for _, rtol in STAGES]
        path = paths.stepping_path(backend, self.network.features, controls[0], self.network, samples=1)
        self._steppers = [backend.stepper(path, control) for control in controls]

    def follow(self, index: int, u: np.ndarray, goal: float, neurons: slice = slice(None)) -> Rest:
        """From `u`, with the input of the replay's sample at `index`, until the speed of `neurons` is `goal`."""
        network = self.network
        x = self.x[index : index + 1]
        state = State.start(np.array(u[None], np.float64))
        tau = 1 / float(network.rates.max())
        drive = network.evaluate(np.zeros_like(state.u), x)[0] / network.rates
        scale = max(float(np.linalg.norm(drive)), float(np.linalg.norm(u))) or 1.0
        state.next_step[:] = FIRST_STEP * tau
        times = [0.0]
        speeds = []
        last_switch = 0.0
        failure = ""
        out = state.u[None].copy()
        before = None
        while True:
            slope, a = network.evaluate(out[:, 0], x)
            speeds += (np.linalg.norm((slope / network.rates)[:, neurons], axis=1) / scale).tolist()
            support = a[:, neurons] != 0
            changed = np.flatnonzero(
                (support != np.vstack([support[0] if before is None else before, support[:-1]])).any(1)
            )
            last_switch = times[changed[-1] - len(out)] if changed.size else last_switch
            before = support[-1]
            if speeds[-1] <= goal:
                break
            now = times[-1]
            end = times[-1] + max(2 * tau, times[-1] / 4)
            looks = np.linspace(now, end, LOOKS + 1)[1:]
            out = np.empty((LOOKS, *state.u.shape))
            stage = next(number for number, (above, _) in enumerate(STAGES) if min(speeds) > above)
            state.path_notes[:] = 0
            self._steppers[stage].advance(Segment(now, end, network, x, True), state, Leg(end, looks, out))
            if failure := self._failure(state, scale, HORIZON * tau):
                break
            times += looks.tolist()
        return Rest(state.u[0], np.array(times), np.array(speeds), last_switch, failure)

    def _failure(self, state: State, scale: float, horizon: float) -> str:
        if not np.abs(state.u).max() < 1e12 * scale:
            return "it grows without bound"
        if state.status[0] != RUNNING and is_hard(self.network):
            return "it chatters on the hard threshold"
        if state.status[0] != RUNNING or state.t[0] > horizon:
            return f"it is still moving after {state.steps[0]:,} more steps, which cover a time of {state.t[0]:.3g}"
        return ""
