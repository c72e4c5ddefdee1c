"""A network on the card, in the form that the kernels take: `τ du/dt = drive + inflow − u`.

As a path does, each wiring lists the features that it has, and `paths.choose` takes the first that has them all.
"""

from functools import cached_property
from typing import TypeAlias

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.dense import DenseWeights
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
    """One dense layer. Its drive is computed once, and its inflow is one product, or two where that is less work."""

    def __init__(self, card: Card, network: Network) -> None:
        self.card = card
        self.population = network.populations[0]
        operator = self.population.operator
        self.weights = DenseWeights(card, self.population, network.dtype)
        self.atoms = self.weights.atoms
        self.factored = self.population.weights is None and 2 * operator.inputs < operator.neurons

    @cached_property
    def _negated_atoms(self) -> DeviceArray:
        return -self.atoms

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
            (point.a @ self._negated_atoms).dot(self.atoms.T, out)
        else:
            point.a.dot(self.weights.coupling, out)


Wiring: TypeAlias = DenseWiring | GeneralWiring


def wire(backend: Backend, card: Card, path: Path, network: Network, previous: Wiring | None) -> Wiring:
    """The fastest wiring that supports the network on this path. It is the `previous` segment's, if that will do."""
    if paths.choose(backend, network.features, WIRINGS[path]) == GENERAL_WIRING:
        if isinstance(previous, GeneralWiring) and previous.network is network:
            return previous
        return GeneralWiring(card, network)
    if isinstance(previous, DenseWiring) and previous.adopt(network):
        return previous
    return DenseWiring(card, network)
