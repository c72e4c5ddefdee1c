"""Warnings at the end of a run on a clock: saturation, and a network that is unstable but stays finite."""

import numpy as np

from slca_sim import checks
from slca_sim.model.arrays import batches, length
from slca_sim.model.clocked.integers import IntegerNeurons
from slca_sim.model.clocked.spiking import Averaging
from slca_sim.model.experiment import Segment
from slca_sim.simulation.clocked.stepper import ClockedStepper, remedies

CALM_TIME_CONSTANTS = 5.0  # after so many, and as many delays, a stable network is near rest
TRIAL_STEPS = 8
RESTLESS = 0.25  # of `‖τ du/dt‖` over the drive: at the start it is 1
RUNAWAY_ENERGY = 2.0  # over that of silence


def warn_of_trouble(stepper: ClockedStepper, segment: Segment) -> None:
    """`segment` is the last, and the stepper stands at its end."""
    circuit = stepper.circuit
    saturation = _saturation(stepper) if isinstance(circuit.neurons, IntegerNeurons) else ""
    instability = _has_had_time(stepper, segment) and (_runaway(stepper, segment) or _oscillation(stepper, segment))
    if instability:
        checks.warn(" ".join(filter(None, [instability, saturation, remedies(circuit)])))
    elif saturation:
        checks.warn(f"{saturation} Scale x and lam down, or if the weights are coarse, use more weight_bits.")


def _saturation(stepper: ClockedStepper) -> str:
    counts = stepper.circuit.named(stepper.state)["saturations"].sum(axis=1)
    if not counts.any():
        return ""
    return (
        f"A potential saturated at ±16 in {np.count_nonzero(counts)} of {len(counts)} samples, "
        f"{counts.sum():,.0f} times in all (run.stats.saturations)."
    )


def _has_had_time(stepper: ClockedStepper, segment: Segment) -> bool:
    """And whether the input alone sets the scale by which the network is judged."""
    conditions = stepper.experiment.conditions
    slowest = 1 / float(segment.network.rates.min())
    calm = segment.end - segment.origin >= CALM_TIME_CONSTANTS * (slowest + conditions.delay)
    return calm and segment.ramp is None and not (conditions.noise or conditions.currents)


def _runaway(stepper: ClockedStepper, segment: Segment) -> str:
    if stepper.circuit.neurons is None:
        return ""
    population = segment.network.populations[0]
    a = stepper.code(segment, segment.end)
    parts = batches(len(a), population.operator.footprint)
    energy = np.concatenate([population.energy(a[part], segment.x[part]) for part in parts])
    given = population.given(segment.x)
    silence = 0.5 * (given.weighted(given.x) * given.x).sum(axis=1, dtype=np.float64)
    lost = np.flatnonzero((energy > RUNAWAY_ENERGY * silence) & (silence > 0))
    if not lost.size:
        return ""
    return (
        f"The network ran away in {lost.size} of {len(a)} samples: the code of sample {lost[0]} has "
        f"{energy[lost[0]] / silence[lost[0]]:.3g} times the energy of no code at all."
    )


def _oscillation(stepper: ClockedStepper, segment: Segment) -> str:
    """A firing rate's current jumps at every spike, so its speed tells nothing."""
    neurons = stepper.circuit.neurons
    if isinstance(neurons, Averaging):
        return ""
    network = segment.network
    lowest = network.slices[0]
    potentials = stepper.coming_potentials(segment, TRIAL_STEPS)[:, :, lowest]
    dither = 2.0**-neurons.fraction_bits if isinstance(neurons, IntegerNeurons) else 0.0  # of the last bit, at rest
    moves = np.maximum(np.abs(np.diff(potentials, axis=0)) - dither, 0)
    speed = length(moves / network.rates[lowest]).mean(axis=0) / stepper.dt
    rows = network.input_of(0, segment.x, segment.x)
    parts = batches(len(rows), network.footprint)
    drive = np.concatenate([length(network.populations[0].drive(rows[part])) for part in parts])
    restless = np.flatnonzero((speed > RESTLESS * drive) & (drive > 0))
    if not restless.size:
        return ""
    return (
        f"The network is unstable: {restless.size} of {len(speed)} samples still oscillate or grow at "
        f"t={segment.end:g}, sample {restless[0]} for one."
    )
