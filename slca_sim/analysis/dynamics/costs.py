"""What hardware pays: synaptic operations for accuracy, and energy for its imperfections."""

from dataclasses import dataclass, replace

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import RunOrPath, one_sample, open_run, own_layer, some_samples
from slca_sim.analysis.dynamics.replay import MOST_STEPS, Replay
from slca_sim.analysis.dynamics.synapses import Synapses
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.arrays import batches
from slca_sim.model.clocked.wiring import ABSENT
from slca_sim.model.conditions import Conditions
from slca_sim.model.interventions import Mismatch
from slca_sim.model.network import Network
from slca_sim.simulation.clock import step_clock
from slca_sim.simulation.method import Method, stable_dt

MOST_ROWS = 400
WINDOW_SHARE = 0.25  # of the time since the last change
WINDOW_ROWS = 41
WHOLE_RUN_ROWS = 60
ROUNDED_ENERGY = 1e-13  # relative, in float64
REST_SPEED = 1e-8  # as `settle_tol`; it spares the rest of a long run


@dataclass(frozen=True, eq=False)
class SynapticCost:
    """Operations spent by each time, and the accuracy that they bought. All arrays are (times,)."""

    t: np.ndarray
    operations: np.ndarray  # lateral + feedforward
    lateral: np.ndarray
    feedforward: np.ndarray
    energy: np.ndarray
    gap: np.ndarray  # NaN unless the energy is convex
    dt: float
    sample: int
    gap_resolution: float  # a smaller gap is rounding


@dataclass(frozen=True, eq=False)
class ImperfectionCost:
    """A run's energy beside that of its twin without noise, quantisation and mismatch, both by the ideal standard."""

    t: np.ndarray
    samples: np.ndarray
    energy: np.ndarray  # (times, samples)
    ideal_energy: np.ndarray
    excess: np.ndarray  # (samples,) the mean difference over `window`; 0 where it is too small to resolve
    relative_excess: np.ndarray  # over the mean ideal energy there; NaN where that is 0
    window: tuple[float, float]  # the last quarter of the time since the last change


def synaptic_cost(run: RunOrPath, *, sample: int = 0, dt: float | None = None) -> SynapticCost:
    """The synaptic operations that event-driven hardware would spend on one sample of a run.

    The hardware takes an Euler step every `dt`: by default the run's own if it used Euler, and otherwise a stable one.
    At each step, every neuron with a non-zero code costs one operation for each non-zero lateral weight that leaves it.
    Every non-zero input costs one for each non-zero weight too, but only at steps where the layer's input has changed,
    as an upper layer's or a ramp does at every step. Under a mask, the weights and the input are the sample's own.
    """
    run = open_run(run)
    layer = own_layer(run)
    replay = Replay(run, one_sample(run, sample))
    if len(replay.experiment.ideal.coupled(layer)) > 1:
        raise ArgumentError("run has feedback to or from this layer, and the operations of feedback are not counted")
    dt = _hardware_step(replay) if dt is None else checks.number("dt", dt, above=0)
    end = float(replay.ends[0])
    steps = (end - replay.t_start) / dt
    if steps > MOST_STEPS:
        raise ArgumentError(f"dt={dt:g} would take {steps:.3g} steps; the most to count is {MOST_STEPS:,}")
    times = step_clock(replay.experiment, replay.t_start, end, dt).times(slice(None))
    kept = _thinned(len(times))

    hardware = replay.variant(Method("euler", TABLEAUS["euler"], dt), np.float64)
    meter = _Meter(hardware.experiment.network_at(replay.t_start), layer, hardware.experiment.x_at(replay.t_start))
    energy = []
    gap = []
    for block, states in hardware.blocks(times):
        for rows, network, x in hardware.experiment.stretches(times[block]):
            meter.count(network, states[rows, 0], x)
        shown = kept[(kept >= block.start) & (kept < block.stop)]
        energy.append(hardware.totals("energy", layer, times[shown], states[shown - block.start])[:, 0])
        gap.append(hardware.totals("gap", layer, times[shown], states[shown - block.start])[:, 0])
    lateral = _spent_before(meter.lateral)[kept]
    feedforward = _spent_before(meter.feedforward)[kept]
    return SynapticCost(
        t=times[kept],
        operations=lateral + feedforward,
        lateral=lateral,
        feedforward=feedforward,
        energy=np.concatenate(energy),
        gap=np.concatenate(gap),
        dt=dt,
        sample=int(sample),
        gap_resolution=ROUNDED_ENERGY,
    )


class _Meter:
    """Counts the operations of each step. A neuron's synapses are counted when it first sends."""

    def __init__(self, network: Network, layer: int, x: np.ndarray) -> None:
        self.lateral: list[np.ndarray] = []
        self.feedforward: list[np.ndarray] = []
        self._layer = layer
        self._synapses = Synapses(network, layer, x)
        operator = self._synapses.population.operator
        wiring = operator.mapped(lambda atoms: (atoms != 0).astype(np.float64))
        self._input_synapses = wiring.synthesise(np.ones((1, operator.neurons)))[0]
        self._lateral_synapses = np.zeros(operator.neurons)
        self._counted = np.zeros(operator.neurons, bool)
        self._last_input = np.zeros(operator.inputs)
        self._least_weight = ABSENT * float((operator.atoms**2).sum(axis=1).max())

    def count(self, network: Network, u: np.ndarray, x: np.ndarray) -> None:
        """The next steps, from their states (steps, neurons) and the sample's row, which is one for all."""
        population = network.populations[self._layer]
        given = population.given(network.input_of(self._layer, u, x))
        if given.mask is not None and not np.array_equal(given.mask, self._synapses.mask):  # type: ignore[arg-type]
            self._synapses = Synapses(network, self._layer, x)
            self._counted[:] = False
        sending = population.activate(u[:, network.slices[self._layer]]) != 0
        self._count_synapses(np.flatnonzero(sending.any(axis=0) & ~self._counted))
        self.lateral.append(sending @ self._lateral_synapses)

        seen = np.broadcast_to(given.weighted(given.x), (len(u), len(self._last_input)))
        changed = (seen != np.vstack([self._last_input, seen[:-1]])).any(axis=1)
        if population.link is not None:
            changed[:] = True  # the layer below never quite stops, although rounding would freeze it
        self.feedforward.append(changed * ((seen != 0) @ self._input_synapses))
        self._last_input = seen[-1]

    def _count_synapses(self, neurons: np.ndarray) -> None:
        for part in batches(len(neurons), self._synapses.population.operator.footprint):
            weights = self._synapses.outgoing(neurons[part])
            self._lateral_synapses[neurons[part]] = (np.abs(weights) > self._least_weight).sum(axis=1)
        self._counted[neurons] = True


def _hardware_step(replay: Replay) -> float:
    method = replay.method
    if method.dt and method.table and method.table.stages == 1:
        return method.dt
    return stable_dt(replay.experiment.network_at(replay.t_start), TABLEAUS["euler"])


def _thinned(count: int) -> np.ndarray:
    """At most `MOST_ROWS` of so many rows, which serve a logarithmic axis and a linear one."""
    if count <= MOST_ROWS:
        return np.arange(count)
    early = np.geomspace(1, count, MOST_ROWS // 2) - 1
    even = np.linspace(0, count - 1, MOST_ROWS // 2)
    return np.unique(np.rint([early, even]).astype(int))


def _spent_before(blocks: list[np.ndarray]) -> np.ndarray:
    """The operations of all the steps that lead up to each time."""
    each_step = np.concatenate(blocks)
    return np.rint(np.cumsum(each_step) - each_step).astype(np.int64)


def is_imperfect(conditions: Conditions) -> bool:
    return bool(conditions.noise) or conditions.alters_synapses or conditions.mismatch != Mismatch()


def imperfection_cost(run: RunOrPath, *, samples: Indices | None = None) -> ImperfectionCost:
    """The energy that a run's noise, quantisation and mismatch cost against the ideal network.

    The twin keeps everything else: any fixed step, the input, lesions, currents and the schedule of `lam`. Both are
    integrated again in float64, and an adaptive run at a tight tolerance, so that the difference is not their error.
    """
    run = open_run(run)
    layer = own_layer(run)
    replay = Replay(run, some_samples(run, samples))
    if not is_imperfect(replay.experiment.conditions):
        raise ArgumentError("run has no noise, quantisation or mismatch, so it is the ideal network itself")
    replay, resolution = _accurate(replay)
    conditions = replay.experiment.conditions
    twin = replay.variant(conditions=replace(conditions, noise=0.0, weight_bits=None, mismatch=Mismatch()))

    origin = replay.last_change
    end = replay.reached
    window = (end - WINDOW_SHARE * (end - origin), end)
    averaged = np.linspace(*window, WINDOW_ROWS)
    times = np.union1d(np.linspace(replay.t_start, end, WHOLE_RUN_ROWS, endpoint=False), averaged)
    if origin < end and end in replay.experiment.changes:
        averaged = averaged[:-1]  # a change at the very end has not acted yet
    late = np.isin(times, averaged)

    energy = _energies(replay, layer, times)
    ideal_energy = _energies(twin, layer, times)
    excess = (energy - ideal_energy)[late].mean(axis=0)
    ideal_mean = ideal_energy[late].mean(axis=0)
    excess[np.abs(excess) < resolution * ideal_mean] = 0
    return ImperfectionCost(
        t=times,
        samples=replay.samples,
        energy=energy,
        ideal_energy=ideal_energy,
        excess=excess,
        relative_excess=excess / np.where(ideal_mean, ideal_mean, np.nan),
        window=window,
    )


def _accurate(replay: Replay) -> tuple[Replay, float]:
    """A variant whose energy shows small differences, and the least that it shows, relative to the energy."""
    method = replay.method
    if method.dt or replay.experiment.ideal.can_chatter:
        # Chatter would stop a tight tolerance, so the run's own must do.
        return replay.variant(dtype=np.float64), max(method.rtol, ROUNDED_ENERGY)
    exact = replay.exact()
    return exact.variant(replace(exact.method, settle_tol=REST_SPEED)), exact.method.rtol


def _energies(replay: Replay, layer: int, times: np.ndarray) -> np.ndarray:
    return np.vstack([replay.totals("energy", layer, times[rows], u) for rows, u in replay.blocks(times)])
