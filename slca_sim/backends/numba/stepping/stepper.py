"""Runs the kernel of the path that it is given. On the working set, crowded samples visit the dense kernel."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.numba.equation.inputs import Inputs, Ramp
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.runtime.jit import Compiled
from slca_sim.backends.numba.runtime.structs import Packed
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.backends.numba.stepping import dense, working_set
from slca_sim.backends.numba.stepping.job import CROWDED, Job, Progress, Saves
from slca_sim.backends.numba.stepping.masking import MOST_MASKED_BYTES
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.workspace import Workspace
from slca_sim.backends.protocol import RUNNING, Leg, Path, State
from slca_sim.integrators.control import Control
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network

MOST_LANES = 64
FEW_LANES = 8
TILE_NUMBERS = 2**20  # in one state of all the lanes of a tile, if there are more than a few
LEAST_DENSE_COST = 2**15  # below this, either path is mostly overhead
MODEST_BATCH = 16  # samples


class _Share(NamedTuple):
    """What one thread works with."""

    layers: Packed
    memory: Packed


@dataclass(frozen=True)
class _Layout:
    """A network as the two kernels read it."""

    layers: list[LayerData]
    for_working_set: LayerData
    for_dense_path: Packed
    dense_cost: float  # multiply-adds of one dense evaluation of the lowest layer

    @classmethod
    def of(cls, network: Network, prepared: list[PreparedLayer], has_working_set: bool) -> "_Layout":
        layers = []
        start = 0
        for matrices, population in zip(prepared, network.populations, strict=True):
            layers.append(matrices.data(population, start))
            start += matrices.padded
        lowest = layers[0]
        for_working_set = lowest
        if lowest.masked:
            for_working_set = lowest._replace(
                has_weights=lowest.neurons**2 * network.dtype.itemsize <= MOST_MASKED_BYTES
            )
        # Only crowded samples leave the working set, and they gain nothing from the sparse rows of `W`.
        if has_working_set and prepared[0].factors_pay():
            lowest = lowest._replace(has_weights=False)
        cost = lowest.neurons * (lowest.neurons if lowest.has_weights else 2 * lowest.geometry.taps)
        return cls(
            layers=layers,
            for_working_set=for_working_set,
            for_dense_path=Packed(network.dtype, lowest, *layers[1:]),
            dense_cost=max(cost, LEAST_DENSE_COST),
        )

    @property
    def most_lanes(self) -> int:
        """Only a dense layer shares its weights between samples; a convolution shares them between positions."""
        if self.layers[0].geometry.dense:
            fitting = TILE_NUMBERS // sum(layer.padded for layer in self.layers)
            return min(MOST_LANES, max(FEW_LANES, fitting))
        return FEW_LANES if self.layers[-1].geometry.dense else 1


class NumbaStepper:
    def __init__(self, path: Path, control: Control, threads: int) -> None:
        self.path = path
        self.control = control
        self.threads = threads
        self._has_working_set = path is paths.WORKING_SET
        self._segment: Segment | None = None
        self._workspaces: list[Workspace] = []
        self._tiles: list[Packed] = []
        self._tile_lanes = 0

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        if segment is not self._segment:
            self._enter(segment)
        pending = np.flatnonzero(state.status == RUNNING)
        _save_starts(state, leg, pending)
        job = self._job(segment, state, leg)
        if not self._has_working_set:
            self._run_dense(job, pending, leg.tick)
            return
        # A kernel hands a sample to the other by changing this note.
        crowded = state.path_notes[:, CROWDED]
        while pending.size:
            self._run_working_set(job, pending[crowded[pending] == 0], leg.tick)
            visitors = pending[crowded[pending] != 0]
            self._run_dense(job, visitors, leg.tick)
            pending = visitors[crowded[visitors] == 0]

    def _enter(self, segment: Segment) -> None:
        network = segment.network
        if self._segment is None:
            self._prepare(network, len(segment.x))
        if self._segment is None or network is not self._segment.network:
            self._layout = _Layout.of(network, self._prepared, self._has_working_set)
        self._inputs = self._inputs_of(segment)
        self._segment = segment

    def _inputs_of(self, segment: Segment) -> Inputs:
        network = segment.network
        layers = self._layout.layers
        needs_drive = self._has_working_set or layers[0].has_weights
        given = network.given(segment.x)
        inputs = Inputs.of(self._prepared[0], given, needs_drive)
        if given.current is not None:
            current = Matrix.empty(len(given.x), sum(layer.padded for layer in layers), self._dtype)
            current.values[:] = 0
            for layer, part in zip(layers, network.slices, strict=True):
                current.values[:, layer.start : layer.start + layer.neurons] = given.current[:, part]
            inputs = inputs._replace(has_current=True, current=current)
        if segment.ramp is not None:
            change = Inputs.of(self._prepared[0], given._replace(x=network.given(segment.ramp).x), needs_drive)
            inputs = inputs._replace(ramp=Ramp(present=True, origin=segment.origin, x=change.x, drive=change.drive))
        return inputs

    def _prepare(self, network: Network, samples: int) -> None:
        """What lasts for the whole run."""
        self._dtype = network.dtype
        self._rule = Packed(self._dtype, Rule.of(self.control, self._dtype))
        self._prepared = [
            PreparedLayer(population.operator, self._dtype, self.threads, population.weights)
            for population in network.populations
        ]
        if self.control.table.adaptive:
            # Adaptive steps magnify rounding, so a small batch takes the same route as a modest one.
            samples = max(samples, MODEST_BATCH)
        if self._prepared[0].gram_pays(samples) and not network.populations[0].masked:
            self._prepared[0].add_gram()

    def _job(self, segment: Segment, state: State, leg: Leg) -> Job:
        """With nothing queued yet."""
        samples, neurons = state.u.shape
        return Job(
            origin=segment.origin,
            end=segment.end,
            until=leg.until,
            neurons=neurons,
            inputs=self._inputs,
            state=Progress.of(state),
            saves=Saves(times=leg.times, length=len(leg.times), out=leg.out, samples=samples, neurons=neurons),
            has_working_set=self._has_working_set,
            dense_cost=self._layout.dense_cost,
            queued_samples=None,
            queue=Queue.of(0),
        )

    def _run_working_set(self, job: Job, samples: np.ndarray, tick: Callable[[], None]) -> None:
        if not samples.size:
            return
        threads = min(self.threads, len(samples))
        while len(self._workspaces) < threads:
            self._workspaces.append(
                Workspace.fitting(self._layout.for_working_set, self.control.table.stages, self._dtype)
            )
        shares = [self._share_for(workspace) for workspace in self._workspaces[:threads]]
        self._run(working_set.advance, job, samples, shares, tick)

    def _share_for(self, workspace: Workspace) -> _Share:
        layer = self._layout.for_working_set
        if layer.masked:
            layer = layer._replace(minus_weights=workspace.masking.minus_weights)
        return _Share(layers=Packed(self._dtype, layer), memory=Packed(self._dtype, workspace))

    def _run_dense(self, job: Job, samples: np.ndarray, tick: Callable[[], None]) -> None:
        if not samples.size:
            return
        # Equal tiles, and equally many for each thread.
        tiles_per_thread = math.ceil(len(samples) / (self._layout.most_lanes * self.threads))
        lanes = math.ceil(len(samples) / (tiles_per_thread * self.threads))
        threads = min(self.threads, math.ceil(len(samples) / lanes))
        if lanes != self._tile_lanes:
            self._tiles = []
            self._tile_lanes = lanes
        while len(self._tiles) < threads:
            tile = dense.Tile.fitting(self._layout.layers, lanes, self.control, self._dtype)
            self._tiles.append(Packed(self._dtype, tile))
        shares = [_Share(layers=self._layout.for_dense_path, memory=tile) for tile in self._tiles[:threads]]
        self._run(dense.advance, job, samples, shares, tick)

    def _run(
        self, function: Compiled, job: Job, samples: np.ndarray, shares: list[_Share], tick: Callable[[], None]
    ) -> None:
        """One thread for each of the shares."""
        queue = Queue.of(len(samples))
        packed_job = Packed(self._dtype, job._replace(queued_samples=samples, queue=queue))
        calls = [[share.layers, self._rule, packed_job, share.memory] for share in shares]
        run_kernel(function, self._dtype, calls, queue, tick)


def _save_starts(state: State, leg: Leg, samples: np.ndarray) -> None:
    """Write the rows at the very times where these samples stand. Kernels write only later ones."""
    if not len(leg.times):
        return
    rows = np.minimum(np.searchsorted(leg.times, state.t[samples]), len(leg.times) - 1)
    due = leg.times[rows] == state.t[samples]
    leg.out[rows[due], samples[due]] = state.u[samples[due]]
