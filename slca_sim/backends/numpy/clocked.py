"""The reference for networks on a clock: the neuron models' own array code, on NumPy or on CuPy."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from slca_sim.backends.numpy.stages import Point, runge_kutta_step
from slca_sim.backends.protocol import Events, Stretch
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.arrays import Array, batches
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.clocked.integers import IntegerNeurons
from slca_sim.model.clocked.neurons import Arrival, Neurons, Tick
from slca_sim.model.network import Network
from slca_sim.model.population import Population


class Device(Protocol):
    """Where the arithmetic runs."""

    def upload(self, array: np.ndarray) -> Array:
        """A copy."""

    def download(self, array: Array) -> np.ndarray: ...

    def memory_guard(self) -> AbstractContextManager[None]: ...


class Host:
    def upload(self, array: np.ndarray) -> Array:
        return array.copy()

    def download(self, array: Array) -> np.ndarray:
        return array

    def memory_guard(self) -> AbstractContextManager[None]:
        return nullcontext()


def reference_engine(circuit: Circuit, table: ButcherTable) -> "ArrayEngine | DelayedEngine":
    return DelayedEngine(circuit, table) if circuit.neurons is None else ArrayEngine(circuit, circuit.neurons, Host())


class ArrayEngine:
    """Spiking or integer neurons."""

    def __init__(self, circuit: Circuit, neurons: Neurons, device: Device) -> None:
        self.circuit = circuit
        self.neurons = neurons
        self.device = device
        self._integer_weights: Array | None = None
        if isinstance(neurons, IntegerNeurons):
            with device.memory_guard():
                self._integer_weights = device.upload(neurons.wiring.matrix())

    def advance(self, state: np.ndarray, stretch: Stretch) -> Events:
        population = self.circuit.as_held(stretch.segment.network.populations[0])
        events: list[Events] = []
        with self.device.memory_guard():
            if self._integer_weights is not None:
                group_lam = self.device.upload(population.group_lam)
                population = replace(population, group_lam=group_lam, own_weights=self._integer_weights)
            for part in batches(len(state), population.operator.footprint):
                events += self._advance(state, stretch, population, part)
        return Events.joined(events)

    def _advance(self, state: np.ndarray, stretch: Stretch, population: Population, part: slice) -> list[Events]:
        upload = self.device.upload
        stored = self.circuit.named(state[part])
        line = self.circuit.line(state[part])[:, :, 0]
        variables = {name: upload(values) for name, values in stored.items()}
        drive = upload(stretch.drive[part])
        events = []
        for step, index in enumerate(stretch.steps):
            noise = 0.0 if stretch.noise is None else upload(self.neurons.held(stretch.noise.at(index, part)))
            tick = Tick(population, drive, noise, index, stretch.segment.origin)
            amounts = self.neurons.send(variables, tick)
            if stretch.listed:
                events.append(_events(amounts, step * state[:, 0].size + part.start * state.shape[2]))
            if self.circuit.delay_steps:
                slot = line[:, index % self.circuit.delay_steps]
                leaving = self.device.download(amounts)
                amounts = upload(slot)
                slot[:] = leaving
            arrival = Arrival(amounts, population.inhibition(amounts, stretch.segment.x[part]))
            self.neurons.receive(variables, tick, arrival)
        for name, values in variables.items():
            stored[name][:] = self.device.download(values)
        return events


def _events(amounts: np.ndarray, first_key: int) -> Events:
    senders = np.flatnonzero(amounts)
    return Events(first_key + senders, amounts.ravel()[senders])


@dataclass(frozen=True, eq=False, kw_only=True)
class _DelayedNetwork(Network):
    """For one step: each evaluation takes its lateral input from the next of the `arriving` codes."""

    arriving: Iterator[np.ndarray]

    def evaluate(self, u: Array, x: Array) -> tuple[Array, Array]:
        slope, a = super().evaluate(u, x)
        not_arrived = a - next(self.arriving)
        for layer, (population, part) in enumerate(zip(self.populations, self.slices, strict=True)):
            slope[:, part] += population.rates * population.inhibition(not_arrived[:, part], self.input_of(layer, u, x))
        return slope, a


class DelayedEngine:
    """Ordinary neurons. A stage sees the code of the same stage of an earlier step, which keeps the method's order."""

    def __init__(self, circuit: Circuit, table: ButcherTable) -> None:
        self.circuit = circuit
        self.table = table

    def advance(self, state: np.ndarray, stretch: Stretch) -> Events:
        for part in batches(len(state), stretch.segment.network.footprint):
            for step in range(len(stretch.steps)):
                points, _ = self._step(state, stretch, part, step)
                state[part, 0] = points[-1].u
        return Events.joined([])

    def between(self, state: np.ndarray, stretch: Stretch, fraction: float) -> np.ndarray:
        """`u` at a fraction of the stretch's first step, which is not taken."""
        state = state.copy()
        powers = np.arange(1, self.table.dense.shape[1] + 1)
        weights = self.circuit.dt * self.table.dense @ fraction**powers
        for part in batches(len(state), stretch.segment.network.footprint):
            _, slopes = self._step(state, stretch, part, 0)
            state[part, 0] += np.tensordot(weights, slopes, 1)
        return state[:, 0]

    def _step(self, state: np.ndarray, stretch: Stretch, part: slice, step: int) -> tuple[list[Point], np.ndarray]:
        """The stages and their slopes, with any noise. The delay line moves on, but `u` does not."""
        dt = self.circuit.dt
        delay = self.circuit.delay_steps
        index = stretch.steps[step]
        segment = stretch.segment.part(part)
        inputs = [segment.x_at(max((index + node) * dt, segment.origin)) for node in (*self.table.c, 1.0)]
        line = self.circuit.line(state[part])
        network = segment.network
        if delay:
            # The step's end is the first stage of the next. With a delay of one step, it sees this step's first code.
            arriving = [*line[:, index % delay].swapaxes(0, 1), line[:, (index + 1) % delay, 0]]
            network = _DelayedNetwork(network.populations, arriving=iter(arriving))
        start = Point.at(network, state[part, 0], inputs[0])
        if delay:
            line[:, index % delay, 0] = start.a
        noise = None if stretch.noise is None else stretch.noise.at(index, part) / dt
        points = runge_kutta_step(network, inputs[1:], self.table, start, dt, noise)
        for stage in range(1, self.table.stages if delay else 0):
            line[:, index % delay, stage] = points[stage].a
        slopes = np.array([point.slope for point in points])
        if noise is not None:
            slopes[0] += noise
        return points, slopes
