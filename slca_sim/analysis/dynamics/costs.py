"""What hardware pays: synaptic operations for accuracy, and energy for its imperfections."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.replay import MOST_STEPS, Replay, as_run, one_sample, own_layer, some_samples
from slca_sim.analysis.dynamics.settling import totals
from slca_sim.analysis.dynamics.spectra import outgoing
from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.arrays import batches
from slca_sim.model.conditions import Conditions
from slca_sim.model.interventions import Mismatch
from slca_sim.model.population import Population
from slca_sim.simulation.clock import step_clock
from slca_sim.simulation.method import Method, stable_dt

ABSENT = 1e-6  # relative to an atom's squared length: a smaller weight is rounding, not a synapse
MOST_ROWS = 400


@dataclass(frozen=True, eq=False)
class SynapticCost:
    """Operations spent by each time, and the accuracy that they bought. All arrays are (times,)."""

    t: np.ndarray
    operations: np.ndarray  # lateral + feedforward
    lateral: np.ndarray
    feedforward: np.ndarray
    energy: np.ndarray
    gap: np.ndarray  # NaN under the hard threshold
    dt: float
    sample: int


@dataclass(frozen=True, eq=False)
class ImperfectionCost:
    """A run's energy beside that of its twin without noise, quantisation and mismatch, both by the ideal standard."""

    t: np.ndarray
    samples: np.ndarray
    energy: np.ndarray  # (times, samples)
    ideal_energy: np.ndarray
    excess: np.ndarray  # (samples,) the mean difference over `window`
    relative_excess: np.ndarray  # over the mean ideal energy there; NaN where that is 0
    window: tuple[float, float]  # the last quarter of the time since the last change


def synaptic_cost(run: Any, *, sample: int = 0, dt: float | None = None) -> SynapticCost:
    """The synaptic operations that event-driven hardware would spend on one sample of a run.

    The hardware takes an Euler step every `dt`: by default the run's own if it used Euler, and otherwise a stable one.
    At each step, every neuron with a non-zero code costs one operation for each non-zero lateral weight that leaves it.
    Every non-zero input costs one for each non-zero weight too, but only at steps where the layer's input has changed.
    """
    run = as_run(run)
    layer = own_layer(run)
    replay = Replay(run, one_sample(run, sample))
    euler = TABLEAUS["euler"]
    experiment = replay.experiment
    end = float(replay.ends[0])
    network = experiment.network_at(replay.t_start)
    method = replay.method
    own_dt = method.dt if method.table and method.table.stages == 1 else None
    dt = (own_dt or stable_dt(network, euler)) if dt is None else checks.number("dt", dt, above=0)
    clock = step_clock(experiment, replay.t_start, end, dt)
    if clock.count > MOST_STEPS:
        raise ArgumentError(f"dt={dt:g} would take {clock.count:,} steps; the most to count is {MOST_STEPS:,}")
    times = clock.times(slice(None))
    population = network.populations[layer]
    early = np.geomspace(1, len(times), MOST_ROWS // 2) - 1
    even = np.linspace(0, len(times) - 1, MOST_ROWS // 2)
    kept = np.arange(len(times)) if len(times) <= MOST_ROWS else np.unique(np.rint([early, even]).astype(int))
    wired = population.operator.mapped(lambda atoms: (atoms != 0).astype(np.float64))
    input_fan = wired.synthesise(np.ones((1, wired.neurons)))[0]
    fan = np.full(wired.neurons, -1.0)
    spent = np.zeros((2, len(times)))
    scores = np.empty((2, len(times)))
    previous = np.zeros(wired.inputs)
    for block, states in replay.variant(Method("euler", euler, dt, 0.0, 0.0, None, None)).blocks(times):
        for rows, acting, x in experiment.stretches(times[block]):
            u = states[rows, 0]
            sending = acting.populations[layer].activate(u[:, acting.slices[layer]]) != 0
            _count_synapses(population, np.flatnonzero(sending.any(axis=0) & (fan < 0)), fan)
            seen = np.broadcast_to(acting.input_of(layer, u, x), (len(u), wired.inputs))
            changed = (seen != np.vstack([previous, seen[:-1]])).any(axis=1)
            previous = seen[-1]
            spent[:, block][:, rows] = sending @ fan, changed * ((seen != 0) @ input_fan)
        shown = kept[(kept >= block.start) & (kept < block.stop)]
        for score, name in zip(scores, ("energy", "gap"), strict=True):
            score[shown] = totals(name, experiment, layer, times[shown], states[shown - block.start])[:, 0]
    lateral, feedforward = np.rint(np.cumsum(spent, axis=1) - spent).astype(np.int64)[:, kept]
    energy, gap = scores[:, kept]
    return SynapticCost(times[kept], lateral + feedforward, lateral, feedforward, energy, gap, dt, int(sample))


def _count_synapses(population: Population, neurons: np.ndarray, fan: np.ndarray) -> None:
    least = ABSENT * float((population.operator.atoms**2).sum(axis=1).max())
    for part in batches(len(neurons), population.operator.footprint):
        fan[neurons[part]] = (np.abs(outgoing(population, neurons[part])) > least).sum(axis=1)


def is_imperfect(conditions: Conditions) -> bool:
    return bool(conditions.noise) or conditions.weight_bits is not None or conditions.mismatch != Mismatch()


def imperfection_cost(run: Any, *, samples: Any = None) -> ImperfectionCost:
    """The energy that a run's noise, quantisation and mismatch cost against the ideal network.

    The twin keeps everything else: the method, its step, the input, lesions, currents and the schedule of `lam`.
    """
    run = as_run(run)
    layer = own_layer(run)
    replay = Replay(run, some_samples(run, samples))
    if not is_imperfect(replay.experiment.conditions):
        raise ArgumentError("run has no noise, quantisation or mismatch, so it is the ideal network itself")
    origin = replay.last_segment.origin
    end = replay.reached
    window = end - (end - origin) / 4, end
    times = np.unique([*np.linspace(replay.t_start, end, 61)[:-1], *np.linspace(*window, 41)])
    energy, ideal = (
        np.vstack([totals("energy", one.experiment, layer, times[rows], u) for rows, u in one.blocks(times)])
        for one in (replay, replay.variant(noise=0.0, weight_bits=None, mismatch=Mismatch()))
    )
    # A change at the very end has not acted yet, so the last row is left out where there is one.
    late = np.isin(times, np.linspace(*window, 41)) & (
        (times < end) | (origin == end) | (end not in replay.experiment.changes)
    )
    excess = (energy - ideal)[late].mean(axis=0)
    base = ideal[late].mean(axis=0)
    return ImperfectionCost(times, replay.samples, energy, ideal, excess, excess / np.where(base, base, np.nan), window)
