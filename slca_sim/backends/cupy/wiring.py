"""A network on the card, in the form that the kernels take: `τ du/dt = drive + inflow − u`.

As a path does, each wiring lists the features that it has, and `paths.choose` takes the first that has them all.
"""

from typing import TypeAlias

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.general import GeneralWiring, Point
from slca_sim.backends.protocol import Backend, Path
from slca_sim.model.features import Equation
from slca_sim.model.network import Network

DENSE_WIRING = Path(
    "dense wiring",
    frozenset(
        {
            Equation.SOFT,
            Equation.NONNEGATIVE,
            Equation.HARD,
            Equation.CONVEX_TABLE,
            Equation.OTHER_TABLE,
            Equation.NEVER_SILENT,
            Equation.LAM_BY_GROUP,
            Equation.FREE_GROUPS,
            Equation.UNEQUAL_LAM,
            Equation.UNEQUAL_SIZES,
            Equation.UNEQUAL_TAU,
            Equation.LESION,
            Equation.CURRENT,
            Equation.SAMPLE_CURRENT,
            Equation.OWN_WEIGHTS,
        }
    ),
)
GENERAL_WIRING = Path("general wiring", frozenset(Equation))

# What each path's kernel can work with, fastest first.
WIRINGS = {
    paths.GPU_BLOCK: (DENSE_WIRING,),
    paths.GPU_ARRAY: (DENSE_WIRING, GENERAL_WIRING),
}


class DenseWiring:
    """One dense layer. Its drive is computed once, and its inflow is one product, or two where that is less work.

    `padded` is for the block path, which reads the rows of `coupling` itself, in whole packs.
    """

    def __init__(self, card: Card, network: Network, *, padded: bool) -> None:
        self.card = card
        self.population = network.populations[0]
        operator = self.population.operator
        self.atoms = card.upload(operator.atoms)
        self.factored = not padded and self.population.weights is None and 2 * operator.inputs < operator.neurons
        if self.factored:
            self.coupling = -self.atoms
            return
        negated_weights = self._negated_weights()
        width = layout.padded_length(operator.neurons, network.dtype) if padded else operator.neurons
        self.coupling = card.cupy.zeros((operator.neurons, width), network.dtype)
        self.coupling[:, : operator.neurons] = negated_weights

    def _negated_weights(self) -> DeviceArray:
        """`−W`, source first."""
        if self.population.weights is not None:
            return -self.card.upload(self.population.weights.T)
        atoms = self.atoms.astype("float64", copy=False)
        return self.card.cupy.eye(len(atoms)) - atoms @ atoms.T

    def adopt(self, network: Network) -> bool:
        """Go on with a network that differs only in its conditions, if it does."""
        old = self.population
        new = network.populations[0]
        if old.operator is not new.operator or old.weights is not new.weights:
            return False
        self.population = new
        return True

    def source(self, x: np.ndarray) -> DeviceArray:
        """What a batch keeps of its input: the drive."""
        given = self.population.given(x)
        drive = self.card.upload(given.x) @ self.atoms.T
        for current in (self.population.current, given.current):
            if current is not None:
                drive += self.card.upload(current)
        return drive

    def drive(self, source: DeviceArray) -> DeviceArray:
        return source

    def drive_ramp(self, source: DeviceArray, ramp: np.ndarray) -> DeviceArray:
        return self.card.upload(self.population.given(ramp).x) @ self.atoms.T

    def inflow(self, point: Point, source: DeviceArray, out: DeviceArray) -> None:
        if self.factored:
            (point.a @ self.coupling).dot(self.atoms.T, out)
        else:
            point.a.dot(self.coupling, out)


Wiring: TypeAlias = DenseWiring | GeneralWiring


def wire(backend: Backend, card: Card, path: Path, network: Network, previous: Wiring | None) -> Wiring:
    """The fastest wiring that supports the network on this path. It is the `previous` segment's, if that will do."""
    if paths.choose(backend, network.features, WIRINGS[path]) == GENERAL_WIRING:
        unchanged = isinstance(previous, GeneralWiring) and previous.network is network
        return previous if unchanged else GeneralWiring(card, network)
    if isinstance(previous, DenseWiring) and previous.adopt(network):
        return previous
    return DenseWiring(card, network, padded=path == paths.GPU_BLOCK)
