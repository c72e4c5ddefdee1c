"""Runs the kernel of the path that it is given. On the working set, crowded samples visit the dense kernel."""

import math
from collections.abc import Callable
from dataclasses import dataclass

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
from slca_sim.backends.numba.stepping.course_tables import CourseTables, brief_segments
from slca_sim.backends.numba.stepping.crowding import TRIANGLE_GAIN, has_triangle
from slca_sim.backends.numba.stepping.imperfect_weights import prepare_layer
from slca_sim.backends.numba.stepping.job import CROWDED, Firing, Job, Progress, Saves
from slca_sim.backends.numba.stepping.masking import MOST_MASKED_BYTES
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.touring import Crew, Share, run_tour
from slca_sim.backends.numba.stepping.workspace import Workspace
from slca_sim.backends.protocol import RUNNING, Leg, Logbook, Path, State
from slca_sim.integrators.control import Control
from slca_sim.model.course import Course
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network

MOST_LANES = 64
FEW_LANES = 8
TILE_NUMBERS = 2**20  # in one state of all the lanes of a tile, if there are more than a few
LEAST_DENSE_COST = 2**15  # below this, either path is mostly overhead
MODEST_BATCH = 16  # samples
LEAST_PART_PER_THREAD = 16  # samples
CHANGES_PER_SAMPLE = 8  # without `W`, a sample's work on so many changes equals that on a whole run without any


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
        below = None
        for matrices, population in zip(prepared, network.populations, strict=True):
            layers.append(matrices.data(population, start, below))
            below = population.operator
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
        cost: float = lowest.neurons * (lowest.neurons if lowest.has_weights else 2 * lowest.geometry.taps)
        if has_triangle(for_working_set, prepared[0].is_symmetric):
            cost *= TRIANGLE_GAIN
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
        self._firing = Firing()
        self._prepared: list[PreparedLayer] = []
        self.control = control
        self.threads = threads
        self._has_working_set = path in (paths.WORKING_SET, paths.FILTERED_WORKING_SET)
        self.least_part = LEAST_PART_PER_THREAD * threads
        self._network: Network | None = None
        self._segment: Segment | None = None
        self._tables: CourseTables | None = None
        self._workspaces: list[Workspace] = []
        self._tiles: list[Packed] = []
        self._tile_lanes = 0

    def serve_gradient(self, prepared: PreparedLayer, firing: Firing) -> None:
        """Before the first step of a single layer: work from the gradient's own matrices, and fill in `firing`."""
        self._prepared = [prepared]
        self._firing = firing

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        if segment is not self._segment:
            self._enter(segment)
        pending = set_out(state, leg)
        job = self._job(state, leg, self._inputs, segment.origin, segment.end)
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

    def follow(self, course: Course, state: State, leg: Leg, logbook: Logbook) -> None:
        if self._tables is None or course is not self._tables.course:
            self._tables = None  # first, to free its memory
            self._tables = self._enter_course(course, len(state.u))
        tables = self._tables
        state.path_notes[tables.is_brief[logbook.places]] = 0  # a resumed sample may bring those of another path
        pending = set_out(state, leg)
        job = self._job(state, leg, tables.inputs, course.origins[0], course.end)
        job = job._replace(queued_samples=pending, queue=Queue.of(len(pending)))
        dense_shares = self._dense_shares(len(pending))
        crew = Crew(
            threads=self.threads,
            lanes=self._tile_lanes,
            rule=self._rule,
            brief_layers=self._brief_layout.for_dense_path,
            dense=dense_shares,
            working_set=[] if tables.is_brief.all() else self._working_set_shares(len(dense_shares)),
        )
        run_tour(tables, crew, job, leg, logbook)

    def _enter(self, segment: Segment) -> None:
        self._adopt(segment.network, len(segment.x))
        self._inputs = self._inputs_of(segment)
        self._segment = segment

    def _enter_course(self, course: Course, samples: int) -> CourseTables:
        self._adopt(course.network, samples * math.ceil(course.changes / CHANGES_PER_SAMPLE))
        self._brief_layout = _Layout.of(course.network, self._prepared, has_working_set=False)
        is_brief = brief_segments(course, self.control) | (not self._has_working_set)
        return CourseTables(course, is_brief, self._prepared[0], self._brief_layout.layers)

    def _adopt(self, network: Network, samples: int) -> None:
        """The run is as much work as so many samples with a constant input."""
        if self._network is None:
            self._prepare(network, samples)
        if network is not self._network:
            self._layout = _Layout.of(network, self._prepared, self._has_working_set)
            self._network = network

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
        self._prepared = self._prepared or [
            prepare_layer(population, self._dtype, self.threads) for population in network.populations
        ]
        if self.control.table.adaptive:
            # Adaptive steps magnify rounding, so a small batch takes the same route as a modest one.
            samples = max(samples, MODEST_BATCH)
        lowest = self._prepared[0]
        if not lowest.gram_pays(samples):
            return
        if not network.populations[0].masked:
            lowest.add_gram()
        elif self._has_working_set:
            lowest.unmasked_weights = lowest.ideal_weights()

    def _job(self, state: State, leg: Leg, inputs: Inputs, origin: float, end: float) -> Job:
        """With nothing queued yet."""
        return Job(
            origin=origin,
            end=end,
            until=leg.until,
            neurons=state.u.shape[1],
            inputs=inputs,
            state=Progress.of(state),
            saves=Saves.of(state, leg),
            has_working_set=self._has_working_set,
            dense_cost=self._layout.dense_cost,
            queued_samples=None,
            queue=Queue.of(0),
            firing=self._firing,
        )

    def _run_working_set(self, job: Job, samples: np.ndarray, tick: Callable[[], None]) -> None:
        if samples.size:
            self._run(
                working_set.advance, job, samples, self._working_set_shares(min(self.threads, len(samples))), tick
            )

    def _working_set_shares(self, threads: int) -> list[Share]:
        while len(self._workspaces) < threads:
            self._workspaces.append(Workspace.fitting(self._layout.for_working_set, self._prepared[0], self.control))
        return [self._share_for(workspace) for workspace in self._workspaces[:threads]]

    def _share_for(self, workspace: Workspace) -> Share:
        layer = self._layout.for_working_set
        if layer.masked:
            layer = layer._replace(minus_weights=workspace.masking.minus_weights)
        return Share(layers=Packed(self._dtype, layer), memory=Packed(self._dtype, workspace))

    def _run_dense(self, job: Job, samples: np.ndarray, tick: Callable[[], None]) -> None:
        if samples.size:
            self._run(dense.advance, job, samples, self._dense_shares(len(samples)), tick)

    def _dense_shares(self, samples: int) -> list[Share]:
        """Equal tiles, and equally many for each thread."""
        tiles_per_thread = math.ceil(samples / (self._layout.most_lanes * self.threads))
        lanes = math.ceil(samples / (tiles_per_thread * self.threads))
        threads = min(self.threads, math.ceil(samples / lanes))
        if lanes != self._tile_lanes:
            self._tiles = []
            self._tile_lanes = lanes
        while len(self._tiles) < threads:
            tile = dense.Tile.fitting(self._layout.layers, lanes, self.control, self._dtype)
            self._tiles.append(Packed(self._dtype, tile))
        return [Share(layers=self._layout.for_dense_path, memory=tile) for tile in self._tiles[:threads]]

    def _run(
        self, function: Compiled, job: Job, samples: np.ndarray, shares: list[Share], tick: Callable[[], None]
    ) -> None:
        """One thread for each of the shares."""
        queue = Queue.of(len(samples))
        packed_job = Packed(self._dtype, job._replace(queued_samples=samples, queue=queue))
        calls = [[share.layers, self._rule, packed_job, share.memory] for share in shares]
        run_kernel(function, self._dtype, calls, queue, tick)


def set_out(state: State, leg: Leg) -> np.ndarray:
    """The leg's running samples. It writes the rows at the very times where they stand, and kernels the later ones."""
    first, _, _ = leg.samples.indices(len(state.u))
    columns = np.flatnonzero(state.status[leg.samples] == RUNNING)
    samples = first + columns
    if len(leg.times):
        rows = np.minimum(np.searchsorted(leg.times, state.t[samples]), len(leg.times) - 1)
        due = leg.times[rows] == state.t[samples]
        leg.out[rows[due], columns[due]] = state.u[samples[due]]
    return samples
