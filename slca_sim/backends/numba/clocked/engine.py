"""Lays a circuit out for the event-driven kernel, and shares its samples among threads."""

from itertools import pairwise

import numpy as np

from slca_sim.backends.numba.clocked import job
from slca_sim.backends.numba.clocked.job import Integers, Job, Links, Model, Offsets, Share, Steps
from slca_sim.backends.numba.clocked.kernel import take_steps
from slca_sim.backends.numba.equation.threshold import ThresholdData
from slca_sim.backends.numba.runtime.simd import whole_vectors
from slca_sim.backends.numba.runtime.structs import STAGGER, Packed, aligned, integers
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.backends.protocol import Events, Stretch
from slca_sim.model.clocked import spiking
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.clocked.integers import IntegerNeurons
from slca_sim.model.features import Equation
from slca_sim.model.population import Population

KINDS: dict[type, int] = {
    type(None): job.ORDINARY,
    spiking.Rate: job.RATE,
    spiking.SignedRate: job.SIGNED_RATE,
    spiking.Count: job.COUNT,
    spiking.Delta: job.DELTA,
    spiking.Graded: job.GRADED,
    IntegerNeurons: job.INTEGER,
}
NUMBERS_PER_THREAD = 2**17  # neuron updates, which take about as long as starting one


class EventEngine:
    def __init__(self, circuit: Circuit, threads: int) -> None:
        self.circuit = circuit
        self.threads = threads
        wiring = circuit.wiring
        self._links = Links(wiring.width, wiring.blocks, wiring.first_links, wiring.targets, wiring.kinds)
        self._padded = whole_vectors(circuit.network.size, np.float64)
        self._stride = self._padded + STAGGER
        self._laid_out: tuple[Population, Model] | None = None

    def advance(self, state: np.ndarray, stretch: Stretch) -> Events:
        model = self._model(stretch.segment.network.populations[0])
        steps = Steps(
            first=stretch.steps.start,
            length=len(stretch.steps),
            samples=len(state),
            sample_size=state[0].size,
            noisy=stretch.noise is not None,
            listed=stretch.listed,
            state=state,
            drive=stretch.drive,
            noise_keys=None if stretch.noise is None else stretch.noise.keys.view(np.int64),
            noise_spread=None if stretch.noise is None else self._padded_row(stretch.noise.spread, 0),
            integer_noise=self._integer_noise(stretch),
            bars=self._bars(stretch),
        )
        threads = np.clip(steps.length * state[:, 0].size // NUMBERS_PER_THREAD, 1, min(self.threads, len(state)))
        edges = np.arange(threads + 1) * len(state) // threads
        shares = [self._share(first, end, steps) for first, end in pairwise(edges.tolist())]
        calls = [[Packed(np.float64, Job(model, self._links, steps, share))] for share in shares]
        run_kernel(take_steps, np.float64, calls, Queue.of(0))
        return Events.joined([Events(one.keys[: one.events[0]], one.sizes[: one.events[0]]) for one in shares])

    def _integer_noise(self, stretch: Stretch) -> np.ndarray | None:
        neurons = self.circuit.neurons
        if stretch.noise is None or not isinstance(neurons, IntegerNeurons):
            return None
        noise = np.empty((len(stretch.drive), len(stretch.steps), self.circuit.network.size))
        for step, index in enumerate(stretch.steps):
            noise[:, step] = neurons.held(stretch.noise.at(index, slice(None)))
        return noise

    def _padded_row(self, values: np.ndarray, padding: float) -> np.ndarray:
        row = aligned(self._padded, np.float64)
        row[:] = padding
        row[: len(values)] = values
        return row

    def _bars(self, stretch: Stretch) -> np.ndarray:
        neurons = self.circuit.neurons
        if isinstance(neurons, spiking.Graded):
            return np.array([neurons.bar(index, stretch.segment.origin) for index in stretch.steps], np.float64)
        return np.zeros(len(stretch.steps))

    def _share(self, first_sample: int, end_sample: int, steps: Steps) -> Share:
        """Its list has room for every neuron to send at every step. Only the pages that are written take memory."""
        room = (end_sample - first_sample) * steps.length * self.circuit.network.size if steps.listed else 0
        lam, code, marks, amounts, lateral = aligned((5, self._stride), np.float64)
        lam[:] = np.inf
        return Share(
            first_sample=first_sample,
            end_sample=end_sample,
            state=aligned((len(self.circuit.variables) + 1, self._stride), np.float64),
            lam=lam,
            code=code,
            marks=marks,
            amounts=amounts,
            lateral=lateral,
            listed=integers(self._padded),
            events=integers(1),
            keys=np.empty(room, np.int64),
            sizes=np.empty(room),
        )

    def _model(self, population: Population) -> Model:
        """The last one is kept, since a segment takes many calls."""
        if self._laid_out is None or self._laid_out[0] is not population:
            self._laid_out = (population, self._new_model(self.circuit.as_held(population)))
        return self._laid_out[1]

    def _new_model(self, population: Population) -> Model:
        circuit = self.circuit
        neurons = circuit.neurons
        operator = population.operator
        planes = enumerate((*circuit.variables, "drive"))
        return Model(
            kind=KINDS[type(neurons)],
            neurons=operator.neurons,
            padded=self._padded,
            stride=self._stride,
            variables=len(circuit.variables),
            members=operator.members,
            delay=circuit.delay_steps,
            dt=circuit.dt,
            tau=neurons.tau if isinstance(neurons, spiking.SpikingNeurons) else 1.0,
            size=neurons.size if isinstance(neurons, spiking.SpikingNeurons) else 1.0,
            is_uniform=len(set(population.group_lam.tolist())) == len(set(population.rates.tolist())) == 1,
            offsets=Offsets(**{name: plane * self._stride for plane, name in planes}),
            integers=_integers(neurons, population) if isinstance(neurons, IntegerNeurons) else Integers(),
            threshold=ThresholdData.of(population),
            lam=self._padded_row(np.repeat(population.group_lam, operator.members), np.inf),
            rates=self._padded_row(population.rates, 0),
        )


def _integers(neurons: IntegerNeurons, population: Population) -> Integers:
    return Integers(
        hard=Equation.HARD in population.features,
        nonnegative=Equation.NONNEGATIVE in population.features,
        most=neurons.most,
        weight_scale=2.0**-neurons.weight_shift,
        step_scale=2.0**-neurons.step_shift,
    )
