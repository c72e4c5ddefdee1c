"""Test vectors for a chip: the integers that a `FixedPoint` run is given, and those that it computes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from slca_sim.errors import ArgumentError
from slca_sim.model.clocked.integers import IntegerNeurons
from slca_sim.results.contents import RunContents, Trajectory
from slca_sim.results.lazy import LazyArray, Selection

NEVER = 2**31 - 1  # the threshold of a lesioned group


class IntegerVectors:
    def __init__(self, contents: RunContents) -> None:
        circuit = contents.source.header.circuit
        if circuit is None or not isinstance(circuit.neurons, IntegerNeurons):
            raise ArgumentError("variables has 'integers', but only a run with neuron=FixedPoint(...) has any")
        if contents.experiment.conditions.noise:
            raise ArgumentError("variables has 'integers', but the run has noise, which test vectors would leave out")
        if contents.recording.groups[0] is not None:
            raise ArgumentError("variables has 'integers', which need every group; simulate without record_groups")
        self.contents = contents
        self.circuit = circuit
        self.neurons = circuit.neurons

    def constants(self, times: np.ndarray) -> dict[str, ArrayLike]:
        """A row of thresholds holds from its time on."""
        operator = self.circuit.network.populations[0].operator
        thresholds = np.empty((len(times), operator.groups), np.int32)
        for rows, network, _ in self.contents.experiment.stretches(times):
            thresholds[rows] = np.minimum(self.circuit.as_held(network.populations[0]).group_lam, NEVER)
        return {
            "integer_weights": self.circuit.wiring.matrix().astype(np.int32),
            "integer_thresholds": thresholds.reshape(len(times), *operator.state_shape[:-1]),
            "fraction_bits": self.neurons.fraction_bits,
            "weight_shift": self.neurons.weight_shift,
            "step_shift": self.neurons.step_shift,
            "delay_steps": self.circuit.delay_steps,
        }

    def traces(self) -> dict[str, Trajectory]:
        """Each is shaped like `u`. A row of the drive holds from its time on."""
        u = self.contents.variable("u")
        a = self.contents.variable("a")
        readers: dict[str, Callable[[Selection], np.ndarray]] = {
            "integer_u": lambda selection: self.neurons.held(u[selection].astype(np.float64)).astype(np.int64),
            "integer_a": lambda selection: self.neurons.held(a[selection].astype(np.float64)).astype(np.int64),
            "integer_drive": self._drive,
        }
        return {name: LazyArray(name, u.shape, np.dtype(np.int64), read) for name, read in readers.items()}

    def _drive(self, selection: Selection) -> np.ndarray:
        times = self.contents.times[selection[0]]
        samples = self.contents.samples[selection[1]]
        shape = (len(samples), *self.circuit.network.populations[0].operator.state_shape)
        drive = np.empty((len(times), *shape), np.int64)
        for rows, network, x in self.contents.experiment.stretches(times):
            population = network.populations[0].mapped(lambda array: array.astype(np.float64))
            drive[rows] = self.neurons.held(population.drive(x[samples].astype(np.float64))).reshape(shape)
        return drive[(slice(None), slice(None), *selection[2:])]
