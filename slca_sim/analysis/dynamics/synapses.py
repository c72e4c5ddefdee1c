"""Some of a population's lateral weights, read off its own equation, since all of `W` may be too large to spell out."""

from dataclasses import replace

import numpy as np

from slca_sim.model.network import Network
from slca_sim.model.population import Population


class Synapses:
    """The weights that act on one sample in one layer, in float64. Under a mask, each sample has its own."""

    def __init__(self, network: Network, layer: int, x: np.ndarray) -> None:
        """`x` is the sample's row of the network's input, as (1, ...)."""
        self.population = in_double(network.populations[layer])
        self.mask = network.given(x).mask if self.population.masked else None
        self._undriven = replace(self.population, current=None, has_sample_current=False)
        operator = self.population.operator
        no_input = np.zeros((1, operator.given_inputs))
        self._no_input = no_input if self.mask is None else np.hstack([no_input, operator.trim(self.mask)])

    def inhibition(self, a: np.ndarray) -> np.ndarray:
        """`W a`, which is all that sets the target where nothing drives the layer."""
        return -self._undriven.target(a, self._no_input)

    def outgoing(self, neurons: np.ndarray) -> np.ndarray:
        """The weights (these neurons, all neurons) that leave these neurons. Padding has none."""
        units = np.zeros((len(neurons), self.population.operator.neurons))
        units[np.arange(len(neurons)), neurons] = real_neurons(self.population)[neurons]
        return self.inhibition(units)

    def incoming(self, neurons: np.ndarray) -> np.ndarray:
        """The weights (these neurons, all neurons) that reach these neurons."""
        if self.population.weights is not None:
            return self.population.weights[neurons]
        return self.outgoing(neurons)  # weights that follow from the basis are symmetric


def in_double(population: Population) -> Population:
    return population.mapped(lambda array: array.astype(np.float64, copy=False))


def real_neurons(population: Population) -> np.ndarray:
    """False for the padding of smaller groups."""
    return np.ones(population.operator.neurons, bool) if population.real is None else population.real > 0
