"""How a run approaches its steady state."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.crossings import crossings
from slca_sim.analysis.dynamics.relaxation import Relaxation
from slca_sim.analysis.dynamics.replay import Replay, as_run, own_layer, some_samples
from slca_sim.model.experiment import Experiment
from slca_sim.model.threshold import THRESHOLDS
from slca_sim.model.variables import TOTALS, total_variable
from slca_sim.progress import progress_bar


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


def convergence(
    run: Any, *, tol: float = 0.01, samples: Any = None, times: Any = None, progress: bool | None = None
) -> Convergence:
    """Energy, gap and distance to the steady state over time, and when each sample settled to within `tol` of it.

    The steady state is found by following the ODE on from the run's end. The settling time is on the run's clock,
    and is located between the run's own steps. `times` and `samples` are by default those that were saved.
    """
    run = as_run(run)
    tol = checks.number("tol", tol, above=0)
    layer = own_layer(run)
    replay = Replay(run, some_samples(run, samples))
    times = replay.checked_times(times)
    relaxation = Relaxation(replay)
    network = relaxation.network
    count = len(replay.samples)
    own = network.slices[layer]
    steady = np.full((count, network.size), np.nan)
    # A sample that was capped before the last change has no state there.
    entering = replay.u0 if relaxation.origin == replay.t_start else replay.states([relaxation.origin])[0]
    scale = np.full(count, np.nan)
    settled = np.full(count, np.nan)
    failures = []
    with progress_bar(progress, "finding steady states") as report:
        for index, (sample, u) in enumerate(zip(replay.samples, replay.final_states(), strict=True)):
            report(index / count)
            if not (np.isfinite(entering[index]).all() and np.isfinite(u).all()):
                failures.append((sample, "it reached max_steps too early"))
                continue
            rest = relaxation.follow(index, u, 1e-10, slice(own.stop))
            if rest.failure:
                failures.append((sample, rest.failure))
                continue
            steady[index] = rest.u
            one = Replay(run, np.array([sample]))
            ends = np.array([rest.u, entering[index]])
            scale[index] = np.linalg.norm(ends[:, own], axis=1).max()
            if scale[index] <= 1e-7 * np.linalg.norm(ends) and run.status != "unstable":
                # An upper layer that is driven only for a while has no scale but its peak.
                course = one.states(np.linspace(relaxation.origin, one.ends[0], 200))[:, 0, own]
                scale[index] = np.linalg.norm(course, axis=1).max()
            scale[index] = scale[index] or 1.0
            if run.status != "unstable":
                settled[index] = _settling_time(one, own, rest.u[own], tol * scale[index], relaxation.origin)
    if failures:
        checks.warn(
            f"run: {len(failures)} of {count} samples reach no steady state, so their distance and settling time are "
            f"NaN. The first is sample {failures[0][0]}: {failures[0][1]}."
        )
    curves = {name: np.empty((len(times), count)) for name in (*TOTALS, "distance")}
    for rows, u in replay.blocks(times):
        curves["distance"][rows] = np.linalg.norm(u[:, :, own] - steady[:, own], axis=2) / scale
        for name in TOTALS:
            curves[name][rows] = totals(name, replay.experiment, layer, times[rows], u)
    return Convergence(
        t=times,
        samples=replay.samples,
        **curves,
        settling_time=settled,
        steady_u=steady[:, own].reshape(count, *network.populations[layer].operator.state_shape),
        steady_energy=total_variable("energy", network, layer, steady, relaxation.x),
        last_change=relaxation.origin,
        tol=tol,
    )


def totals(name: str, experiment: Experiment, layer: int, times: np.ndarray, u: np.ndarray) -> np.ndarray:
    """`energy`, `gap` or `active` of flat states (times, samples, neurons)."""
    result = np.empty(u.shape[:2])
    for rows, network, x in experiment.stretches(times):
        flat = u[rows].reshape(-1, u.shape[2])
        inputs = np.tile(x, (rows.stop - rows.start, 1))
        result[rows] = total_variable(name, network, layer, flat, inputs).reshape(-1, u.shape[1])
    return np.where(np.isnan(u).any(axis=2), np.nan, result)


def _settling_time(replay: Replay, own: slice, steady: np.ndarray, radius: float, origin: float) -> float:
    """The last entry into a ball around the steady state, if the run ends inside it."""
    entered = origin
    last = replay.u0[0, own] - steady
    for steps in replay.steps(replay.knots()[0]):
        error = steps.control[:, :, None, own] - steady
        times = crossings(steps.knots, error, np.array([radius]), THRESHOLDS["soft"])[0]
        entered = max([entered, *times[-1:]])
        last = error[-1, -1]
    return float(entered) if np.linalg.norm(last) <= radius else np.nan
