"""How a run approaches its steady state."""

from dataclasses import dataclass

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import RunOrPath, open_run, own_layer, some_samples
from slca_sim.analysis.dynamics.crossings import crossings
from slca_sim.analysis.dynamics.relaxation import Relaxation
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.dynamics.steps import find_knots, polynomials
from slca_sim.checks import Indices
from slca_sim.model.threshold import THRESHOLDS
from slca_sim.model.variables import TOTALS, total_variable
from slca_sim.progress import progress_bar
from slca_sim.simulation.clock import SaveTimes

REST_SPEED = 1e-10  # relative to the drive
SILENT = 1e-7  # a layer with this share of the network's state has no size of its own
PEAK_LOOKS = 200
EUCLIDEAN = THRESHOLDS["soft"]  # its strength is the plain length


@dataclass(frozen=True, eq=False)
class Convergence:
    """Curves are (times, samples). The steady state is that of the last input and conditions, without noise."""

    t: np.ndarray
    samples: np.ndarray
    energy: np.ndarray
    gap: np.ndarray  # NaN under the hard threshold
    active: np.ndarray
    distance: np.ndarray  # ‖u − u*‖ over the larger of ‖u*‖ and ‖u‖ at `last_change`; NaN without a steady state
    settling_time: np.ndarray  # (samples,): from here on `distance ≤ tol`; NaN if the run ends before that
    steady_u: np.ndarray  # (samples, [rows, cols,] groups, members)
    steady_energy: np.ndarray  # (samples,)
    last_change: float  # of the input or the conditions; the run's start if there was none
    tol: float


@dataclass(frozen=True, eq=False)
class _Approach:
    """How one sample comes to rest. Where it does not, all is NaN and `failure` says why."""

    steady: np.ndarray  # the whole network's flat state
    scale: float = np.nan  # what the distance is relative to
    settling_time: float = np.nan
    failure: str = ""


def convergence(
    run: RunOrPath,
    *,
    tol: float = 0.01,
    samples: Indices | None = None,
    times: SaveTimes | None = None,
    progress: bool | None = None,
) -> Convergence:
    """Energy, gap and distance to the steady state over time, and when each sample settled to within `tol` of it.

    The steady state is found by following the ODE on from the run's end. The settling time is on the run's clock,
    and is located between the run's own steps. `times` and `samples` are by default those that were saved.
    """
    run = open_run(run)
    tol = checks.number("tol", tol, above=0)
    layer = own_layer(run)
    replay = Replay(run, some_samples(run, samples))
    times = replay.checked_times(times)
    relaxation = Relaxation(replay)
    network = relaxation.network
    own = network.slices[layer]

    approaches = []
    with progress_bar(progress, "finding steady states") as report:
        for index in range(len(replay.samples)):
            report(index / len(replay.samples))
            approaches.append(_approach(replay.only(index), relaxation, index, own, tol))
    _warn_of_failures(replay.samples, approaches)
    steady = np.array([one.steady for one in approaches])
    scale = np.array([one.scale for one in approaches])

    curves = {name: np.empty((len(times), len(steady))) for name in (*TOTALS, "distance")}
    for rows, u in replay.blocks(times):
        curves["distance"][rows] = np.linalg.norm(u[:, :, own] - steady[:, own], axis=2) / scale
        for name in TOTALS:
            curves[name][rows] = replay.totals(name, layer, times[rows], u)
    return Convergence(
        t=times,
        samples=replay.samples,
        **curves,
        settling_time=np.array([one.settling_time for one in approaches]),
        steady_u=steady[:, own].reshape(-1, *network.populations[layer].operator.state_shape),
        steady_energy=total_variable("energy", network, layer, steady, relaxation.x),
        last_change=relaxation.origin,
        tol=tol,
    )


def _approach(replay: Replay, relaxation: Relaxation, index: int, own: slice, tol: float) -> _Approach:
    entering = replay.state_at(relaxation.origin)[0]
    final = replay.final_states()[0]
    unknown = np.full(len(final), np.nan)
    if not np.isfinite([entering, final]).all():
        return _Approach(unknown, failure="it reached max_steps too early")
    rest = relaxation.follow(index, final, REST_SPEED, slice(own.stop))
    if rest.failure:
        return _Approach(unknown, failure=rest.failure)
    scale = _scale(replay, np.array([entering, rest.u]), own, relaxation.origin)
    if replay.run.status == "unstable":
        return _Approach(rest.u, scale)
    return _Approach(rest.u, scale, _settling_time(replay, own, rest.u[own], tol * scale, relaxation.origin))


def _scale(replay: Replay, extremes: np.ndarray, own: slice, origin: float) -> float:
    """The larger of the layer's states at the last change and at rest."""
    scale = np.linalg.norm(extremes[:, own], axis=1).max()
    if scale <= SILENT * np.linalg.norm(extremes) and replay.run.status != "unstable":
        # An upper layer that is driven only for a while has no scale but its peak.
        course = replay.states(np.linspace(origin, replay.ends[0], PEAK_LOOKS))[:, 0, own]
        scale = np.linalg.norm(course, axis=1).max()
    return float(scale) or 1.0


def _settling_time(replay: Replay, own: slice, steady: np.ndarray, radius: float, origin: float) -> float:
    """The last entry into a ball around the steady state, if the run ends inside it."""
    entered = origin
    last = replay.u0[0, own] - steady
    for steps in polynomials(replay, find_knots(replay).times):
        offset = steps.control[:, :, None, own] - steady
        entered = crossings(steps.knots, offset, np.array([radius]), EUCLIDEAN).times.max(initial=entered)
        last = offset[-1, -1]
    return float(entered) if np.linalg.norm(last) <= radius else np.nan


def _warn_of_failures(samples: np.ndarray, approaches: list[_Approach]) -> None:
    failed = [index for index, one in enumerate(approaches) if one.failure]
    if failed:
        checks.warn(
            f"run: {len(failed)} of {len(samples)} samples reach no steady state, so their distance and settling time "
            f"are NaN. The first is sample {samples[failed[0]]}: {approaches[failed[0]].failure}."
        )
