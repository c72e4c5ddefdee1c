"""The energy that a run is heading for, against which its own is measured."""

from typing import NamedTuple

import numpy as np

from slca_sim.analysis.dynamics.approach import REST_SPEEDS
from slca_sim.analysis.dynamics.relaxation import Relaxation
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.dynamics.resolution import JITTER_OVER_RTOL, rounding_error
from slca_sim.analysis.dynamics.spikes import LEAST_ENERGY_GAP, least_energy
from slca_sim.errors import ArgumentError
from slca_sim.model.variables import total_variable
from slca_sim.results.run import Run, contents_of


class SteadyEnergy(NamedTuple):
    """The arrays have one entry a sample."""

    energy: np.ndarray  # NaN without a steady state
    since: float  # when the input and the conditions last changed; before that, the run was heading elsewhere
    rounding: np.ndarray  # a smaller difference from `energy` means nothing
    tolerance: np.ndarray  # a smaller one may be the integrator's jitter


def steady_energy(run: Run, layer: int, samples: np.ndarray) -> SteadyEnergy:
    """`E*`: the energy where the network comes to rest under its last input and conditions, without noise.

    Spiking and integer neurons never rest, so theirs is the least energy of the ideal network.
    """
    experiment = contents_of(run).experiment
    energy, since = _least(run, samples) if experiment.conditions.clocked else _at_rest(run, layer, samples)
    rounding = max(rounding_error(experiment.dtype), LEAST_ENERGY_GAP)
    jitter = max(JITTER_OVER_RTOL * (run.config["rtol"] or 0), rounding)
    return SteadyEnergy(energy, since, rounding * np.abs(energy), jitter * np.abs(energy))


def _least(run: Run, samples: np.ndarray) -> tuple[np.ndarray, float]:
    experiment = contents_of(run).experiment
    if len(experiment.model.layers) > 1 or not experiment.ideal.populations[0].threshold.convex:
        raise ArgumentError(
            "excess needs a least energy for spiking or integer neurons, or a delay, "
            "and only a single layer with a convex threshold has one"
        )
    end = float(run.t[-1])
    since = experiment.changes[experiment.changes <= end].max(initial=0)
    return least_energy(experiment.subset(samples), end), float(since)


def _at_rest(run: Run, layer: int, samples: np.ndarray) -> tuple[np.ndarray, float]:
    replay = Replay(run, samples)
    relaxation = Relaxation(replay)
    network = relaxation.network
    acting = slice(network.slices[network.coupled(layer)[-1]].stop)
    energy = np.full(len(samples), np.nan)
    for index, final in enumerate(replay.final_states()):
        if not np.isfinite(final).all():
            continue
        rest = relaxation.follow(index, final, max(REST_SPEEDS), acting)
        if not rest.failure:
            energy[index] = total_variable("energy", network, layer, rest.u[None], relaxation.x[[index]])[0]
    return energy, relaxation.origin
