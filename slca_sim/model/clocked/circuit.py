"""A run's neuron model with its clock and its delay line, and where each lies in the run's state."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slca_sim.model.clocked.choices import FixedPoint, NeuronChoice
from slca_sim.model.clocked.integers import IntegerNeurons
from slca_sim.model.clocked.neurons import Neurons, Variables
from slca_sim.model.clocked.spiking import Count, Delta, Graded, Rate, SignedRate, SpikingNeurons
from slca_sim.model.clocked.wiring import ABSENT, Wiring
from slca_sim.model.network import Network
from slca_sim.model.population import Population

CODES: dict[str, type[SpikingNeurons]] = {"rate": Rate, "count": Count, "delta": Delta, "graded": Graded}


@dataclass(frozen=True, eq=False)
class Circuit:
    """The state is one array, (samples, planes, neurons) in float64: the variables, and then the delay line.

    The line is a ring, with a plane for each stage of each step that is under way. It starts empty.
    """

    choice: NeuronChoice | None  # None for ordinary neurons
    network: Network  # as it was built. Its weights and its time constants hold for the whole run.
    dt: float
    delay: float
    stages: int = 1

    @property
    def delay_steps(self) -> int:
        return math.floor(self.delay / self.dt + 0.5)

    @cached_property
    def neurons(self) -> Neurons | None:
        population = self.network.populations[0]
        if self.choice is None:
            return None
        if isinstance(self.choice, FixedPoint):
            return IntegerNeurons(self.dt, self.choice, population)
        return self._spiking_model(self.choice.code)(self.dt, self.choice.size, population)

    @property
    def variables(self) -> tuple[str, ...]:
        if self.choice is None:
            return ("u",)
        model = IntegerNeurons if isinstance(self.choice, FixedPoint) else self._spiking_model(self.choice.code)
        return model.variables

    @property
    def planes(self) -> int:
        return len(self.variables) + self.delay_steps * self.stages

    @cached_property
    def wiring(self) -> Wiring:
        neurons = self.neurons
        return neurons.wiring if isinstance(neurons, IntegerNeurons) else Wiring.of(self.network.populations[0])

    def fan_out(self) -> np.ndarray:
        """For each neuron, the synaptic operations that one message costs. A twin has as many synapses again."""
        if isinstance(self.neurons, IntegerNeurons):
            return self.wiring.fan_out(least=0)
        operator = self.network.populations[0].operator
        synapses = self.wiring.fan_out(ABSENT * operator.longest_atom**2)
        return 2 * synapses + 1 if isinstance(self.neurons, SignedRate) else synapses

    def named(self, state: np.ndarray) -> Variables:
        """Views of the variables."""
        return {name: state[:, plane] for plane, name in enumerate(self.variables)}

    def potential(self, state: np.ndarray) -> np.ndarray:
        """`u`, as a run reports it."""
        return state[:, 0] if self.neurons is None else self.neurons.potential(self.named(state))

    def line(self, state: np.ndarray) -> np.ndarray:
        """A view of the delay line: (samples, steps, stages, neurons). Step `k` uses the slot `k % steps`."""
        return state[:, len(self.variables) :].reshape(len(state), self.delay_steps, self.stages, state.shape[2])

    def as_held(self, population: Population) -> Population:
        """With its thresholds in the neurons' own numbers."""
        if self.neurons is None:
            return population
        return replace(population, group_lam=self.neurons.held(population.group_lam.astype(np.float64)))

    def _spiking_model(self, code: str) -> type[SpikingNeurons]:
        is_signed = code == "rate" and not self.network.populations[0].threshold.nonnegative
        return SignedRate if is_signed else CODES[code]
