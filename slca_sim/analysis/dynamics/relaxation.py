"""Following the ODE to rest under fixed conditions, which finds the steady state of any network that has one."""

from dataclasses import dataclass

import numpy as np

from slca_sim.analysis.dynamics.replay import ATOL_OVER_RTOL, Replay, switching_steps
from slca_sim.backends import paths
from slca_sim.backends.protocol import RUNNING, Leg, State, Stepper
from slca_sim.integrators.control import FIRST_STEP, Control
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.experiment import Segment

# The integrator's error must stay well below the motion, so `rtol` tightens as the state slows.
RTOL_ABOVE_SPEED = {1e-2: 1e-8, 1e-5: 1e-11, 0.0: 2e-14}
HORIZON = 1e5  # in time constants
MOST_STEPS = 100_000
DECAY_STEPS = 3000  # ample for what follows the last switch
UNBOUNDED = 1e12  # relative to the drive
# The state is looked at in stretches, which grow with the time so far.
SHORTEST_STRETCH = 2.0  # in time constants
STRETCH_SHARE = 0.25
LOOKS = 16  # in each stretch
LEAST_SLOWING = 0.01  # of the speed in one stretch; less can't be told from rounding
# A state is circling if, in the later half of its time, it goes this many times its own size and keeps its speed.
CIRCLING_WAY = 50
CIRCLING_SPEED_KEPT = 0.9


@dataclass(frozen=True, eq=False)
class Rest:
    u: np.ndarray  # flat
    t: np.ndarray  # since the start
    speed: np.ndarray  # ‖τ du/dt‖ over the larger of the drive and the starting state
    last_switch: float  # the first of `t` from which the active set is seen to stay the same
    remaining: np.ndarray  # the size of each neuron's way from `u` to rest, extrapolated from the last stretch
    failure: str  # empty if it came to rest


class Relaxation:
    """The noiseless network under the input and the conditions with which a replay's run ended."""

    def __init__(self, replay: Replay, loosest_rtol: float = np.inf) -> None:
        segment = replay.exact().last_segment
        self.network = segment.network
        self.x = segment.x
        self.origin = segment.origin
        self._tau = 1 / float(self.network.rates.max())
        self._steppers = {
            speed: self._stepper(replay, min(rtol, loosest_rtol)) for speed, rtol in RTOL_ABOVE_SPEED.items()
        }

    def follow(self, index: int, u: np.ndarray, goal: float, neurons: slice) -> Rest:
        """From `u`, with the input of the replay's sample at `index`, until the speed of `neurons` is `goal`."""
        x = self.x[index : index + 1]
        u = u[: self.network.size]  # without any upper layers that the exact replay has left out
        state = State.start(np.array(u[None], np.float64))
        state.next_step[:] = FIRST_STEP * self._tau
        drive, _ = self._motion(np.zeros_like(state.u), x)
        scale = max(float(np.linalg.norm(drive)), float(np.linalg.norm(u))) or 1.0

        motion, a = self._motion(state.u, x)
        t = np.zeros(1)
        speed = np.linalg.norm(motion[:, neurons], axis=1) / scale
        support = a[:, neurons] != 0
        last_switch = 0.0
        failure = ""
        remaining = np.full(len(u), np.nan)
        while len(t) == 1 or speed[-1] > goal:
            looks, states = self._stretch(state, x, float(t[-1]), float(speed.min()))
            if failure := self._failure(state, scale) or self._circling(t, speed):
                break
            motion, a = self._motion(states, x)
            t = np.append(t, looks)
            speed = np.append(speed, np.linalg.norm(motion[:, neurons], axis=1) / scale)
            support = np.vstack([support[-1], a[:, neurons] != 0])
            switched = (support[1:] != support[:-1]).any(axis=1)
            last_switch = float(looks[switched].max(initial=last_switch))
            remaining = np.abs(states[-1] - states[0]) * _way_left(speed[-LOOKS], speed[-1])
        return Rest(state.u[0], t, speed, last_switch, remaining, failure)

    def _stepper(self, replay: Replay, rtol: float) -> Stepper:
        network = self.network
        cap = switching_steps(network) + DECAY_STEPS if network.can_chatter else MOST_STEPS
        atol = ATOL_OVER_RTOL * rtol * replay.faintest
        control = Control(TABLEAUS["rk45"], rtol=rtol, atol=atol, max_steps=cap, steepest=network.steepest)
        path = paths.stepping_path(replay.backend, network.features, control, network, samples=1)
        return replay.backend.stepper(path, control)

    def _motion(self, u: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`τ du/dt` and the code."""
        slope, a = self.network.evaluate(u, x)
        return slope / self.network.rates, a

    def _stretch(self, state: State, x: np.ndarray, now: float, slowest: float) -> tuple[np.ndarray, np.ndarray]:
        """Move `state` on, and give the times of the looks with the states there."""
        end = now + max(SHORTEST_STRETCH * self._tau, STRETCH_SHARE * now)
        looks = np.linspace(now, end, LOOKS + 1)[1:]
        out = np.empty((LOOKS, *state.u.shape))
        stepper = next(stepper for speed, stepper in self._steppers.items() if slowest >= speed)
        state.path_notes[:] = 0
        stepper.advance(Segment(now, end, self.network, x, final=True), state, Leg(end, looks, out))
        return looks, out[:, 0]

    def _failure(self, state: State, scale: float) -> str:
        stopped = state.status[0] != RUNNING
        if not np.abs(state.u).max() < UNBOUNDED * scale:
            return "it grows without bound"
        if stopped and self.network.can_chatter:
            return "it chatters on the threshold's jump"
        if stopped or state.t[0] > HORIZON * self._tau:
            return f"it is still moving after {state.steps[0]:,} more steps, which cover a time of {state.t[0]:.3g}"
        return ""

    def _circling(self, t: np.ndarray, speed: np.ndarray) -> str:
        """Without an energy to descend, a network may go round for ever, which would use up every step."""
        half = t[-1] / 2
        later = speed[t >= half].mean()
        if later * half * self.network.rates.min() < CIRCLING_WAY:
            return ""
        earlier = speed[(t >= half / 2) & (t < half)]
        if not earlier.size or later < CIRCLING_SPEED_KEPT * earlier.mean() or later > earlier.max():
            return ""
        return f"it keeps its speed for a time of {t[-1]:.3g}, as on a limit cycle"


def _way_left(earlier_speed: float, speed: float) -> float:
    """What is left of an exponential decay, over the way that it has covered between these speeds."""
    if speed == 0:
        return 0.0
    return speed / max(earlier_speed - speed, LEAST_SLOWING * speed)
