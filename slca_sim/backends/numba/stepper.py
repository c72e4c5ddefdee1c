"""Hands each sample to the working set or the general kernel, whichever is less work for it."""

from collections.abc import Callable

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.numba import lockstep, working_set
from slca_sim.backends.numba.block import Work
from slca_sim.backends.numba.canvas import Scratch
from slca_sim.backends.numba.field import Lanes
from slca_sim.backends.numba.jit import run_on_threads
from slca_sim.backends.numba.layers import LayerData, PreparedLayer
from slca_sim.backends.numba.matrices import ABSENT
from slca_sim.backends.numba.stepping import CROWDED, Job, Rule
from slca_sim.backends.numba.structs import Packed, integers
from slca_sim.backends.protocol import RUNNING, Leg, Path, State
from slca_sim.integrators.control import Control
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network

MOST_LANES = 64
TILE_NUMBERS = 2**20  # in one state of all the lanes of a tile
LEAST_DENSE_COST = 2**15  # below this, either path is mostly overhead


class NumbaStepper:
    def __init__(self, path: Path, control: Control, threads: int) -> None:
        self.path = path
        self.control = control
        self.threads = threads
        self._segment: Segment | None = None
        self._prepared: list[PreparedLayer] = []
        self._work: list[Packed] = []
        self._tiles: list[tuple[Packed, Packed, Packed]] = []

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        until, times, out, tick = leg
        if segment is not self._segment:
            self._enter(segment)
        pending = np.flatnonzero(state.status == RUNNING)
        rows = np.searchsorted(times, state.t[pending])
        if len(times):
            starting = times[np.minimum(rows, len(times) - 1)] == state.t[pending]
            out[rows[starting], pending[starting]] = state.u[pending[starting]]
        fields = state._replace(noise_keys=state.noise_keys.view(np.int64))._asdict()
        job = Job(
            segment.origin,
            segment.end,
            until,
            times,
            len(times),
            out,
            len(state.u),
            state.u.shape[1],
            segment.x,
            *self._drive,
            self._dense_cost,
            queue=pending,
            queued=0,
            flags=None,
            logged=state.step_times.shape[1],
            **fields,
        )
        if not self._dense_cost:
            self._lockstep(job, pending, tick)
            return
        # A kernel gives a sample up by flipping its flag.
        while pending.size:
            self._working_set(job, pending[state.path_notes[pending, CROWDED] == 0], tick)
            crowded = pending[state.path_notes[pending, CROWDED] != 0]
            self._lockstep(job, crowded, tick)
            pending = crowded[state.path_notes[crowded, CROWDED] == 0]

    def _enter(self, segment: Segment) -> None:
        network = segment.network
        before = self._segment
        if before is None:
            self._dtype = network.dtype
            self._rule = Packed(self._dtype, Rule.of(self.control, self._dtype))
            self._prepared = [
                PreparedLayer(one.operator, self._dtype, self.threads, one.weights) for one in network.populations
            ]
            # Adaptive steps magnify rounding, so a small batch takes the same route as a modest one.
            if self._prepared[0].gram_pays(max(len(segment.x), 16 * self.control.table.adaptive)):
                self._prepared[0].add_gram()
        if before is None or network is not before.network:
            self._describe(network)
        needed = self._dense_cost or self._layers[0].has_weights
        self._drive = self._prepared[0].drive(segment.x) if needed else ABSENT
        self._segment = segment

    def _describe(self, network: Network) -> None:
        starts = np.cumsum([0, *(prepared.padded for prepared in self._prepared)]).tolist()
        triples = zip(self._prepared, network.populations, starts, strict=False)
        self._layers: list[LayerData] = [prepared.data(population, start) for prepared, population, start in triples]
        self._size = starts[-1]
        self._sparse_layers = Packed(self._dtype, *self._layers)
        lowest = network.populations[0]
        layer = self._layers[0]
        # With few inputs, two products through the input space are less work than one with W.
        factored = layer.dense and lowest.weights is None and 2 * layer.taps < layer.neurons
        plain = self.path is paths.WORKING_SET
        cost = layer.neurons * (2 * layer.taps if factored or not layer.has_weights else layer.neurons)
        self._dense_cost = float(max(cost, LEAST_DENSE_COST)) if plain else 0.0
        crowded = layer._replace(has_weights=False) if plain and factored else layer
        self._all_layers = Packed(self._dtype, crowded, *self._layers[1:])

    def _working_set(self, job: Job, samples: np.ndarray, tick: Callable[[], None]) -> None:
        threads = min(self.threads, len(samples))
        while len(self._work) < threads:
            self._work.append(
                Packed(self._dtype, Work.fitting(self._layers[0], self.control.table.stages, self._dtype))
            )
        self._run(
            working_set.advance, self._sparse_layers, job, samples, [(work,) for work in self._work[:threads]], tick
        )

    def _lockstep(self, job: Job, samples: np.ndarray, tick: Callable[[], None]) -> None:
        if not samples.size:
            return
        # Only a dense layer shares its weights between samples; a convolution shares them between positions.
        most = MOST_LANES if self._layers[0].dense else 8 if self._layers[-1].dense else 1
        most = min(most, max(8, TILE_NUMBERS // self._size))
        tiles = self.threads * -(-len(samples) // (most * self.threads))
        lanes = -(-len(samples) // tiles)
        threads = min(self.threads, -(-len(samples) // lanes))
        if len(self._tiles) < threads or self._tiles[0][0].bundles[0].capacity != lanes:
            self._tiles = [self._tile(lanes) for _ in range(threads)]
        self._run(lockstep.advance, self._all_layers, job, samples, self._tiles[:threads], tick)

    def _tile(self, lanes: int) -> tuple[Packed, Packed, Packed]:
        dtype = self._dtype
        tile = lockstep.Tile.fitting(lanes, self._size, self.control.table.stages, dtype)
        return (
            Packed(dtype, tile),
            Packed(dtype, Lanes.fitting(self._layers, lanes, dtype)),
            Packed(dtype, Scratch.fitting(self._layers, dtype)),
        )

    def _run(
        self,
        kernel: Callable[..., None],
        layers: Packed,
        job: Job,
        samples: np.ndarray,
        memories: list,
        tick: Callable[[], None],
    ) -> None:
        if not samples.size:
            return
        flags = integers(2)
        packed = Packed(self._dtype, job._replace(queue=samples, queued=len(samples), flags=flags))
        shared = (layers.words, self._rule.words, packed.words)
        like = np.empty(0, self._dtype)
        run_on_threads(kernel, [(*shared, *(part.words for part in memory), like) for memory in memories], flags, tick)
