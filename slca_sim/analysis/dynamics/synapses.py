"""Some of a population's lateral weights, read off its own equation, since all of `W` may be too large to spell out."""

from dataclasses import replace

import numpy as np

from slca_sim.model.features import Equation
from slca_sim.model.population import Population


def in_double(population: Population) -> Population:
    return population.mapped(lambda array: array.astype(np.float64, copy=False))


def inhibition(population: Population, a: np.ndarray) -> np.ndarray:
    """`W a`, which is all that sets the target where nothing drives the layer."""
    no_input = np.zeros((1, population.operator.inputs))
    return -replace(population, current=None).target(a, no_input)


def outgoing(population: Population, neurons: np.ndarray) -> np.ndarray:
    """The weights (these neurons, all neurons) that leave these neurons."""
    units = np.zeros((len(neurons), population.operator.neurons))
    units[np.arange(len(neurons)), neurons] = 1
    return inhibition(population, units)


def incoming(population: Population, neurons: np.ndarray) -> np.ndarray:
    """The weights (these neurons, all neurons) that reach these neurons."""
    if Equation.OWN_WEIGHTS in population.features:
        return population.lateral[neurons]
    return outgoing(population, neurons)  # weights that follow from the basis are symmetric
