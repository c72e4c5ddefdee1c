"""A network on the card, in the form that the kernels take: `τ du/dt = drive + inflow − u`."""

from typing import Any

from slca_sim.backends import paths
from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card
from slca_sim.backends.cupy.convolution import with_kernels
from slca_sim.model.arrays import Array
from slca_sim.model.network import Network


def is_dense(network: Network) -> bool:
    """Whether `DenseWiring`, on which the block path rests too, has all that the network needs."""
    return network.features <= paths.GPU_BLOCK.supports


class DenseWiring:
    """One dense layer. Its drive is computed once, and its inflow is one product, or two where that is less work."""

    def __init__(self, card: Card, network: Network, *, padded: bool) -> None:
        self.card = card
        self.population = network.populations[0]
        operator = self.population.operator
        weights = self.population.weights
        cupy = card.cupy
        self.atoms = card.upload(operator.atoms)
        self.factored = not padded and weights is None and 2 * operator.inputs < operator.neurons
        if self.factored:
            self.coupling = -self.atoms
            return
        if weights is None:
            double = self.atoms.astype("float64", copy=False)
            coupling = cupy.eye(operator.neurons) - double @ double.T
        else:
            coupling = -card.upload(weights.T)
        width = layout.pitch(operator.neurons, network.dtype) if padded else operator.neurons
        self.coupling = cupy.zeros((operator.neurons, width), network.dtype)  # −W, source first
        self.coupling[:, : operator.neurons] = coupling

    def adopt(self, network: Network) -> bool:
        """Go on with a network that differs only in its conditions, if it does."""
        old = self.population
        new = network.populations[0]
        if old.operator is not new.operator or old.weights is not new.weights:
            return False
        self.population = new
        return True

    def source(self, x: Any) -> Array:
        """What a batch keeps of its input: the drive."""
        drive = self.card.upload(x) @ self.atoms.T
        current = self.population.current
        return drive if current is None else drive + self.card.upload(current)

    def inflow(self, u: Array, code: Array, source: Array, out: Array) -> None:
        if self.factored:
            (code @ self.coupling).dot(self.atoms.T, out)
        else:
            code.dot(self.coupling, out)


class GeneralWiring:
    """Convolutions and hierarchies. The model's own equations give the inflow, which includes the drive."""

    factored = False

    def __init__(self, card: Card, network: Network) -> None:
        self.card = card
        self.network = Network(tuple(map(with_kernels, network.populations))).mapped(card.upload)

    def adopt(self, network: Network) -> bool:
        return False

    def source(self, x: Any) -> Array:
        """What a batch keeps of its input: all of it."""
        return self.card.upload(x)

    def inflow(self, u: Array, code: Array, source: Array, out: Array) -> None:
        network = self.network
        for index, (population, part) in enumerate(zip(network.populations, network.slices, strict=True)):
            out[:, part] = population.target(code[:, part], network.input_of(index, u, source))


Wiring = DenseWiring | GeneralWiring
