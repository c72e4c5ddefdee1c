"""The recorder of a run on a clock. Its rows follow from the reported code, and it keeps spikes and hidden state."""

from dataclasses import replace

import numpy as np

from slca_sim.backends.protocol import Backend
from slca_sim.machine import require_memory
from slca_sim.model.arrays import batches
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import Soft
from slca_sim.model.variables import OF_WHOLE_LAYER, Key, local_of_code, total_of_code
from slca_sim.results.record import Header
from slca_sim.results.spikes import BLOCK_SPIKES, SPIKE_BYTES, Spikes, joined_spikes, spikes_of
from slca_sim.simulation.clock import Clock
from slca_sim.simulation.clocked.stepper import ClockedStepper
from slca_sim.simulation.clocked.verdict import warn_of_trouble
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.recorder import Recorder
from slca_sim.storage.runs.layout import Destination
from slca_sim.storage.runs.memory import HeldRun
from slca_sim.storage.runs.reader import StoredRun
from slca_sim.storage.runs.spikes import FEWER_SPIKES
from slca_sim.storage.runs.writer import RunWriter


class ClockedRecorder(Recorder):
    def __init__(self, driver: Driver, header: Header, clock: Clock) -> None:
        super().__init__(driver, header, clock)
        assert isinstance(driver.stepper, ClockedStepper)
        self.stepper = driver.stepper
        self._spikes: list[Spikes] = []
        self._spike_count = 0
        self._checked_count = 0

    def in_memory(self) -> HeldRun:
        self.stepper.listener = self._hold if self.recording.spikes else None
        held = super().in_memory()
        warn_of_trouble(self.stepper, self.driver.segment)
        return replace(held, all_spikes=joined_spikes(self.recording, self._spikes))

    def to_file(self, destination: Destination) -> StoredRun:
        stored = super().to_file(destination)
        warn_of_trouble(self.stepper, self.driver.segment)
        return stored

    def stream(self, writer: RunWriter) -> None:
        def write(time: np.ndarray, sender: np.ndarray, size: np.ndarray) -> None:
            writer.add_spikes(spikes_of(self.recording, time, sender, size))

        self.stepper.listener = write if self.recording.spikes else None
        super().stream(writer)

    def rows(self, times: np.ndarray, until: float, states: np.ndarray) -> dict[Key, np.ndarray]:
        if self.stepper.circuit.neurons is None:
            return super().rows(times, until, states)
        self.driver.advance(until, times, states)
        samples = slice(None) if self.recording.samples is None else self.recording.samples
        codes = self.stepper.take_codes()[:, samples]
        measured = {}
        for name in self.recording.variables:
            if name in OF_WHOLE_LAYER:
                measured[0, name] = self._total(name, times, codes, samples)
            else:
                measured[0, name] = self._local(name, states[:, samples] if name == "u" else codes)
        return measured

    def _local(self, name: str, flat: np.ndarray) -> np.ndarray:
        values = flat.reshape(*flat.shape[:2], *self.recording.experiment.ideal.populations[0].operator.state_shape)
        groups = self.recording.groups[0]
        values = values if groups is None else values[..., groups, :]
        return values if name == "u" else local_of_code(name, values)

    def _total(self, name: str, times: np.ndarray, codes: np.ndarray, samples: slice | np.ndarray) -> np.ndarray:
        values = np.empty((len(times), *self.recording.shape(0, name)), self.recording.dtype(name))
        for rows, network, x in self.recording.experiment.stretches(times):
            population = network.populations[0]
            for part in batches(rows.stop - rows.start, codes.shape[1] * network.footprint):
                some = codes[rows][part]
                a = some.reshape(-1, network.size)
                if name == "energy":
                    flat = _energy(self.driver.backend, population, a, x[samples])
                else:
                    flat = total_of_code(name, population, a, np.tile(x[samples], (len(some), 1)))
                values[rows][part] = flat.reshape(len(some), *values.shape[1:])
        return values

    def _hold(self, time: np.ndarray, sender: np.ndarray, size: np.ndarray) -> None:
        self._spikes.append(spikes_of(self.recording, time, sender, size))
        self._spike_count += len(self._spikes[-1])
        if self._spike_count >= self._checked_count + BLOCK_SPIKES:
            self._checked_count = self._spike_count
            require_memory(
                self._spike_count * SPIKE_BYTES,  # once more, to join them
                f"record: keeping the {self._spike_count:,} spikes that were sent by t={time[-1]:g}",
                f"The run was stopped. Stream them to a file (out='run.h5'), or use {FEWER_SPIKES}.",
            )


def _energy(backend: Backend, population: Population, a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A back end scores states. Under a soft threshold of 0, a state is its own code and pays no penalty."""
    unthresholded = replace(population, threshold=Soft(), lam=0.0, group_lam=np.zeros_like(population.group_lam))
    penalty = population.threshold.penalty(population.grouped(a.astype(np.float64)), population.lam)
    return backend.energy(unthresholded, np.ascontiguousarray(a), x) + penalty
