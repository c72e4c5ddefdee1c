"""How one sample comes to rest along one path: its steady state, and when it stays near that."""

from dataclasses import dataclass

import numpy as np

from slca_sim.analysis.dynamics.crossings import crossings
from slca_sim.analysis.dynamics.relaxation import Relaxation
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.dynamics.steps import find_knots, polynomials
from slca_sim.model.thresholds.threshold import activation_of

# The steady state is taken where the speed, relative to the drive, is this share of `tol`, within these bounds.
REST_SPEED_OVER_TOL = 1e-5
REST_SPEEDS = (1e-12, 1e-10)
SILENT = 1e-7  # a layer with this share of the network's state has no size of its own
PEAK_LOOKS = 200
EUCLIDEAN = activation_of("soft")  # its strength is the plain length
CAPPED_EARLY = "it reached max_steps too early"
LOST = "it chatters on the threshold's jump, or is too stiff"


@dataclass(frozen=True, eq=False)
class Approach:
    """Where a sample does not come to rest, all is NaN and `failure` says why."""

    steady: np.ndarray  # the whole network's flat state
    scale: float = np.nan  # what the distance is relative to
    steady_error: float = np.nan  # relative to that
    settling_time: float = np.nan
    end: float = np.nan  # of the run, or earlier if nothing moves any more
    failure: str = ""


class Approaches:
    """One layer's approach to rest along a replay: the run's own path, or the exact one."""

    def __init__(self, path: Replay, layer: int, tol: float) -> None:
        self.path = path
        self.tol = tol
        self.relaxation = Relaxation(path) if path.faithful else Relaxation(path, path.method.rtol)
        network = self.relaxation.network
        self.neurons = network.slices[layer]
        self._acting = slice(network.slices[network.coupled(layer)[-1]].stop)  # all must rest before the layer does

    def of(self, index: int) -> Approach:
        """That of the replay's sample at `index`."""
        path = self.path.only(index)
        origin = self.relaxation.origin
        entering = path.state_at(origin)[0]
        unknown = np.full(self.relaxation.network.size, np.nan)
        if not np.isfinite(entering).all():
            return Approach(unknown, failure=CAPPED_EARLY if path.capped[0] else LOST)
        knots = None if path.run.status == "unstable" and path.faithful else find_knots(path)
        if knots and not knots.complete:
            return Approach(unknown, failure=LOST)
        final = knots.last_state if knots else path.final_states()[0]
        if not np.isfinite(final).all():
            return Approach(unknown, failure=CAPPED_EARLY)
        goal = float(np.clip(REST_SPEED_OVER_TOL * self.tol, *REST_SPEEDS))
        rest = self.relaxation.follow(index, final, goal, self._acting)
        if rest.failure:
            return Approach(unknown, failure=rest.failure)

        if not path.faithful and not path.capped[0] and path.ends[0] < path.reached:
            # The run had stopped at its `settle_tol`, but the ODE goes on.
            path = path.until(min(path.reached, path.ends[0] + rest.t[-1]))
            knots = find_knots(path)
        scale = self._scale(path, np.array([entering[: len(rest.u)], rest.u]))
        steady_error = float(np.linalg.norm(rest.remaining[self.neurons])) / scale
        if knots is None:
            return Approach(rest.u, scale, steady_error)
        settling_time = self._last_entry(path, knots.times, rest.u[self.neurons], self.tol * scale)
        return Approach(rest.u, scale, steady_error, settling_time, float(path.ends[0]))

    def _scale(self, path: Replay, extremes: np.ndarray) -> float:
        """The larger of the layer's states at the last change and at rest."""
        scale = np.linalg.norm(extremes[:, self.neurons], axis=1).max()
        if scale <= SILENT * np.linalg.norm(extremes) and path.run.status != "unstable":
            # An upper layer that is driven only for a while has no scale but its peak.
            times = np.linspace(self.relaxation.origin, path.ends[0], PEAK_LOOKS)
            scale = np.linalg.norm(path.states(times)[:, 0, self.neurons], axis=1).max()
        return float(scale) or 1.0

    def _last_entry(self, path: Replay, knots: np.ndarray, steady: np.ndarray, radius: float) -> float:
        """Into a ball around the steady state, if the path ends inside it."""
        entered = self.relaxation.origin
        last = path.u0[0, self.neurons] - steady
        for steps in polynomials(path, knots):
            offset = steps.control[:, :, None, self.neurons] - steady
            entered = crossings(steps.knots, offset, np.array([radius]), EUCLIDEAN).times.max(initial=entered)
            last = offset[-1, -1]
        return float(entered) if np.linalg.norm(last) <= radius else np.nan
