"""What every neuron model has: named variables, and a step in two halves, with the lateral connections between them."""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypeAlias

from slca_sim.model.arrays import Array, namespace
from slca_sim.model.population import Population

Variables: TypeAlias = dict[str, Array]  # each is (samples, neurons), in float64


class Tick(NamedTuple):
    """What one step is given, in the neurons' own numbers."""

    population: Population
    drive: Array  # `b`: `Φx` and any current
    noise: Array | float  # what the step adds to `u`
    steps: int  # that came before
    calm_since: float  # the time of the last change


class Arrival(NamedTuple):
    """What reaches the neurons in one step."""

    amounts: Array  # as they were sent, by the sender
    inhibition: Array  # `W` times that, by the receiver


class Neurons(ABC):
    """A step is `send` and then `receive`. Both replace entries of the state, and change no array in place.

    Every model has the variables `u`, `sent`, which is the sum of all that a neuron has sent, and `messages`, which
    counts the steps at which it sent anything.
    """

    variables: tuple[str, ...]

    def __init__(self, dt: float) -> None:
        self.dt = dt

    def held(self, values: Array) -> Array:
        """Potentials, drives or thresholds as the neurons hold them."""
        return values

    def start(self, u: Array, drive: Array) -> Variables:
        """The variables that do not start at 0."""
        return {"u": u}

    @abstractmethod
    def send(self, state: Variables, tick: Tick) -> Array:
        """What each neuron sends in this step."""

    @abstractmethod
    def receive(self, state: Variables, tick: Tick, arrival: Arrival) -> None: ...

    def potential(self, state: Variables) -> Array:
        """`u`, as a run reports it."""
        return state["u"]

    @abstractmethod
    def code(self, state: Variables, population: Population, steps: int) -> Array:
        """`a`, as the network reports it after so many steps."""


def nearest_integer(values: Array) -> Array:
    """Ties go away from zero, so that the result of `−x` is minus that of `x`."""
    xp = namespace(values)
    return xp.sign(values) * xp.floor(xp.abs(values) + 0.5)
