"""Below which size a distance or a gap is integration error or rounding, and says nothing of the network."""

from typing import NamedTuple

import numpy as np

from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.model.network import Network
from slca_sim.model.variables import total_variable
from slca_sim.results.run import Run, contents_of

ERROR_OVER_RTOL = 100  # errors of single steps add up, and a switch within a step is underestimated
ROUNDING_ERRORS = 10  # that gather in a state near rest
ERROR_LOOKS = 50
LOOK_MARGIN = 2  # the error may peak between the looks
JITTER_OVER_RTOL = 10  # the most by which an adaptive step can swing about a state at rest, as SciPy's do


class GapFloors(NamedTuple):
    """For each sample of a run as it was recorded."""

    rounding: np.ndarray  # a smaller gap means nothing
    tolerance: np.ndarray  # a smaller gap may be the integrator's jitter


def stated_error(replay: Replay) -> float:
    """What the replay's tolerance and dtype let one expect of its states, relative to their size."""
    return max(ERROR_OVER_RTOL * replay.method.rtol, rounding_error(replay.experiment.dtype))


def rounding_error(dtype: np.dtype) -> float:
    return ROUNDING_ERRORS * float(np.finfo(dtype).eps)


def without_error(replay: Replay) -> Replay:
    """The path that a run stands for: the ODE's, or for fixed steps, those same steps in float64."""
    return replay.variant(dtype=np.float64) if replay.method.dt else replay.exact()


def measured_error(replay: Replay, neurons: slice, start: float) -> np.ndarray:
    """A bound on each sample's `‖u − u_ref‖` from `start` on, against `without_error`; NaN if that is lost."""
    times = np.unique(np.linspace(start, max(start, replay.ends.max()), ERROR_LOOKS))
    u = replay.states(times)[:, :, neurons]
    reference = without_error(replay).states(times)[:, :, neurons]
    errors = np.linalg.norm(u - reference, axis=2)
    moving = times[:, None] <= replay.ends
    return LOOK_MARGIN * np.where(moving, errors, 0).max(axis=0)


def telling(gap: np.ndarray) -> np.ndarray:
    """With NaN for a gap of exactly 1, which says only that no energy is negative. Where a `lam` is 0, all are."""
    return np.where(gap == 1, np.nan, gap)


def gap_resolution(network: Network, layer: int, u: np.ndarray, x: np.ndarray, error: np.ndarray | float) -> np.ndarray:
    """How far each sample's gap moves if its state (samples, neurons) is off by this relative error."""
    change = u * np.reshape(error, (-1, 1))
    gap = total_variable("gap", network, layer, u, x)
    shifts = [np.abs(total_variable("gap", network, layer, moved, x) - gap) for moved in (u + change, u - change)]
    return np.maximum(np.max(shifts, axis=0), rounding_error(np.dtype(np.float64)))


def gap_floors(run: Run, layer: int, samples: np.ndarray) -> GapFloors:
    """From the run's last states and its settings, with no integration."""
    contents = contents_of(run)
    ending = contents.source.ending()
    experiment = contents.experiment
    rounding = rounding_error(experiment.dtype)
    jitter = max(JITTER_OVER_RTOL * (run.config["rtol"] or 0), rounding)
    if ending is None or contents.recording.primary != "u" or not np.isfinite(ending.u[samples]).all():
        return GapFloors(np.full(len(samples), rounding), np.full(len(samples), jitter))
    end = float(run.t[-1])
    network = experiment.network_at(end)
    u = ending.u[samples].astype(np.float64)
    x = experiment.x_at(end)[samples]
    return GapFloors(gap_resolution(network, layer, u, x, rounding), gap_resolution(network, layer, u, x, jitter))
