"""How a run approaches its steady state."""

from dataclasses import dataclass

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.approach import CAPPED_EARLY, Approach, Approaches
from slca_sim.analysis.dynamics.arguments import RunOrPath, open_run, own_layer, some_samples, wants_exact
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.dynamics.resolution import gap_resolution, measured_error, rounding_error, stated_error
from slca_sim.checks import Indices
from slca_sim.model.variables import TOTALS, total_variable
from slca_sim.progress import progress_bar
from slca_sim.simulation.clock import SaveTimes

# The ODE is followed at a tolerance well below both `tol` and the run's own.
RTOL_OVER_TOL = 1e-4
RTOL_OVER_RUNS = 0.01
TIGHTEST_RTOL = 1e-13
LOOSEST_RTOL = 1e-6
# A small network gets more, so that its curves reach further. In a large one, each of many switches would cost steps.
SMALL_NETWORK = 5000  # neurons
SMALL_NETWORKS_RTOL = 1e-8
CLEARANCE = 2  # `tol` must be so many times the resolution for a settling time to mean anything
CURVES = (*TOTALS, "distance")


@dataclass(frozen=True, eq=False)
class Convergence:
    """Curves are (times, samples). The steady state is that of the last input and conditions, without noise."""

    t: np.ndarray
    samples: np.ndarray
    energy: np.ndarray
    gap: np.ndarray  # NaN unless the energy is convex, and in a layer that is fed back to
    active: np.ndarray
    distance: np.ndarray  # ‖u − u*‖ over the larger of ‖u*‖ and ‖u‖ at `last_change`; NaN without a steady state
    settling_time: np.ndarray  # (samples,): from here on `distance ≤ tol`; NaN if the run ends before that
    steady_u: np.ndarray  # (samples, [rows, cols,] groups, members)
    steady_energy: np.ndarray  # (samples,)
    last_change: float  # of the input or the conditions; the run's start if there was none, its end on a ramp
    tol: float
    exact: bool  # of the ODE itself, rather than of the run's own steps
    resolution: np.ndarray  # (samples,): a smaller distance is integration error or rounding
    gap_resolution: np.ndarray  # (samples,): the same for the gap


def convergence(
    run: RunOrPath,
    *,
    tol: float = 0.01,
    samples: Indices | None = None,
    times: SaveTimes | None = None,
    exact: bool | None = None,
    progress: bool | None = None,
) -> Convergence:
    """Energy, gap and distance to the steady state over time, and when each sample settled to within `tol` of it.

    With `exact`, these are of the ODE itself, followed in float64 at a tolerance well below `tol`. Otherwise they are
    of the run's own steps, errors included. By default, an adaptive run stands for the ODE, unless that chatters,
    and a run with fixed steps stands for itself. A warning says if `tol` is finer than the path can resolve.

    The settling time is on the run's clock, and is located between steps. `times` and `samples` are by default those
    that were saved.
    """
    run = open_run(run)
    tol = checks.number("tol", tol, above=0)
    layer = own_layer(run)
    replay = Replay(run, some_samples(run, samples))
    times = replay.checked_times(times, numbers_a_row=len(CURVES) * len(replay.samples))

    if not wants_exact(run, exact, default=not replay.method.dt and run.status != "unstable"):
        study = _Study(replay, layer, tol, progress)
    else:
        if not replay.lacks_solver:  # the ODE needs none
            replay.verify(replay.driver())
        study = _Study(replay.exact(_exact_rtol(replay, tol)), layer, tol, progress)
        if exact is None and not replay.lacks_solver and (lost := study.failures(ignoring=CAPPED_EARLY)):
            study = _Study(replay, layer, tol, progress)
            if not study.failures(ignoring=CAPPED_EARLY):
                checks.warn(f"run: the ODE itself can't be followed in {lost[0]}. The results are of the run's steps.")
    if failures := study.failures():
        checks.warn(
            f"run: {len(failures)} of {len(replay.samples)} samples reach no steady state, so their distance and "
            f"settling time are NaN. The first is {failures[0]}."
        )
    return study.result(times)


def _exact_rtol(replay: Replay, tol: float) -> float:
    limits = [LOOSEST_RTOL, RTOL_OVER_TOL * tol]
    if replay.method.rtol:
        limits.append(RTOL_OVER_RUNS * replay.method.rtol)
    if replay.experiment.ideal.size <= SMALL_NETWORK:
        limits.append(SMALL_NETWORKS_RTOL)
    return max(min(limits), TIGHTEST_RTOL)


class _Study:
    """The samples' approaches to rest along one path."""

    def __init__(self, path: Replay, layer: int, tol: float, progress: bool | None) -> None:
        self.path = path
        self.layer = layer
        self.tol = tol
        self.exact = not path.faithful
        approaches = Approaches(path, layer, tol)
        self.relaxation = approaches.relaxation
        self.neurons = approaches.neurons
        self.approaches: list[Approach] = []
        with progress_bar(progress, "finding steady states") as report:
            for index in range(len(path.samples)):
                report(index / len(path.samples))
                self.approaches.append(approaches.of(index))
        self.steady = np.array([one.steady for one in self.approaches])
        self.scale = np.array([one.scale for one in self.approaches])

    def failures(self, ignoring: str = "") -> list[str]:
        pairs = zip(self.path.samples, self.approaches, strict=True)
        return [f"sample {sample}: {one.failure}" for sample, one in pairs if one.failure not in ("", ignoring)]

    def result(self, times: np.ndarray) -> Convergence:
        network = self.relaxation.network
        x = self.relaxation.x
        resolution = np.maximum(self._path_error(), [one.steady_error for one in self.approaches])
        return Convergence(
            t=times,
            samples=self.path.samples,
            **self._curves(times),
            settling_time=self._settling_times(resolution),
            steady_u=self.steady[:, self.neurons].reshape(-1, *network.populations[self.layer].operator.state_shape),
            steady_energy=total_variable("energy", network, self.layer, self.steady, x),
            last_change=self.relaxation.origin,
            tol=self.tol,
            exact=self.exact,
            resolution=resolution,
            gap_resolution=gap_resolution(network, self.layer, self.steady, x, resolution),
        )

    def _path_error(self) -> np.ndarray:
        """Relative, like the distance."""
        stated = np.full(len(self.scale), stated_error(self.path))
        if self.exact or self.path.run.status == "unstable":
            return stated
        alone = map(self.path.only, range(len(self.scale)))
        measured = np.concatenate([measured_error(one, self.neurons, self.relaxation.origin) for one in alone])
        measured /= self.scale
        return np.where(np.isnan(measured), stated, np.maximum(measured, rounding_error(self.path.experiment.dtype)))

    def _settling_times(self, resolution: np.ndarray) -> np.ndarray:
        times = np.array([one.settling_time for one in self.approaches])
        unresolved = self.tol < CLEARANCE * resolution
        if not unresolved.any():
            return times
        count = f"{unresolved.sum()} of {len(times)} samples"
        limit = f"tol={self.tol:g} is too close to {resolution[unresolved].max():.1e}, the accuracy of"
        if self.exact:
            checks.warn(f"{limit} the ODE as float64 can follow it, so the settling time of {count} is NaN.")
            return np.where(unresolved, np.nan, times)
        fix = "Simulate with dtype='float64'" if self.path.method.dt else "Use exact=True, or a tighter rtol"
        checks.warn(
            f"{limit} the run's own path, so the settling time of {count} reflects its error and not the network. "
            f"{fix}, or use a larger tol."
        )
        return times

    def _curves(self, times: np.ndarray) -> dict[str, np.ndarray]:
        curves = {name: np.empty((len(times), len(self.scale))) for name in CURVES}
        for rows, u in self.path.blocks(np.minimum(times, self._all_at_rest())):
            offset = u[:, :, self.neurons] - self.steady[:, self.neurons]
            curves["distance"][rows] = np.linalg.norm(offset, axis=2) / self.scale
            for name in TOTALS:
                curves[name][rows] = self.path.totals(name, self.layer, times[rows], u)
        return curves

    def _all_at_rest(self) -> float:
        """A run may last far longer than anything moves, and the ODE need not be followed so far."""
        if not self.exact or self.failures() or self.path.capped.any():
            return np.inf
        return max(one.end for one in self.approaches)
