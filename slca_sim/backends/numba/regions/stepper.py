"""Runs the kernel of `blocks`: a thread for each sample, or all threads on one sample if it is large."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.inputs import Inputs, Ramp
from slca_sim.backends.numba.equation.layer import Geometry, LinkData
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.regions import blocks
from slca_sim.backends.numba.regions.arena import Arena
from slca_sim.backends.numba.regions.assignment import Board, Seat, Stair
from slca_sim.backends.numba.regions.partition import Partition
from slca_sim.backends.numba.regions.region import REPORT_LENGTH, Desk, Place, Region, Shared
from slca_sim.backends.numba.regions.sheet import Basis, Sheet, with_slack
from slca_sim.backends.numba.regions.team import SPACING, Team
from slca_sim.backends.numba.runtime.structs import Packed, aligned, integers
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.backends.numba.stepping.job import Job, Progress, Saves
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.stepper import LEAST_PART_PER_THREAD, set_out
from slca_sim.backends.protocol import Leg, State
from slca_sim.integrators.control import Control
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network

LEAST_REGIONS = 2  # of the lowest layer, for each thread of a team
AMPLE_REGIONS = 8  # with so many for each thread, one team is as fast as several, and needs less memory


class _Bench(NamedTuple):
    """One team's memory."""

    regions: Packed
    stairs: Packed
    board: Board


class _Plan:
    """What follows from the layers' bases and shapes, and so lasts for a whole run."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.bases: list[Basis] = []
        self.places: list[list[Place]] = []
        for layer, (population, part) in enumerate(zip(network.populations, network.slices, strict=True)):
            partition = Partition(population.operator, is_linked=layer > 0)
            basis = Basis.of(partition, part.start, network.dtype)
            self.bases.append(basis)
            self.places.append([Place.of(layer, partition, basis, index) for index in range(len(partition.regions))])
        self.first_regions = np.array([*accumulate(map(len, self.places), initial=0)])

    def bench(self, stages: int) -> _Bench:
        dtype = self.network.dtype
        shared = [self._shared(layer) for layer in range(len(self.bases))]
        reports = aligned((self.first_regions[-1], REPORT_LENGTH), np.float64)
        arena = Arena()
        regions: list[Region] = []
        for basis, places, common in zip(self.bases, self.places, shared, strict=True):
            for place, picture in zip(places, common.pictures, strict=True):
                regions.append(Region.fitting(place, basis, common, picture, reports[len(regions)], stages, arena))
        stairs = [self._stair(layer, shared[layer], shared[layer + 1]) for layer in range(len(shared) - 1)]
        board = Board(
            order=integers(SPACING),
            order_times=np.zeros(SPACING),
            reports=reports,
            first_regions=self.first_regions,
            step_ends=np.zeros(blocks.MOST_STEPS),
        )
        # A lone layer has no stair, but the kernel's arguments keep their type.
        packed_stairs = Packed(dtype, *stairs) if stairs else Packed(dtype, board)
        return _Bench(regions=Packed(dtype, *regions), stairs=packed_stairs, board=board)

    def _shared(self, layer: int) -> Shared:
        dtype = self.network.dtype
        operator = self.network.populations[layer].operator
        feeds_link = layer + 1 < len(self.bases)
        return Shared(
            pictures=aligned((len(self.places[layer]), self.bases[layer].canvas.size), dtype),
            feeds_link=feeds_link,
            sigma=aligned(operator.groups, dtype) if feeds_link else None,
            linked=aligned(operator.given_inputs, dtype) if layer else None,
        )

    def _stair(self, layer: int, below: Shared, above: Shared) -> Stair:
        operator = self.network.populations[layer].operator
        link = self.network.populations[layer + 1].link
        assert link is not None
        return Stair(
            link=LinkData.of(link),
            below=Geometry.of(operator, self.network.dtype),
            channels=operator.kernels,
            sigma=below.sigma,
            linked=above.linked,
        )


class RegionStepper:
    def __init__(self, control: Control, threads: int) -> None:
        self.control = control
        self.threads = threads
        self.least_part = LEAST_PART_PER_THREAD * threads
        self._segment: Segment | None = None
        self._benches: list[_Bench] = []
        self._desks: list[Desk] = []

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        if segment is not self._segment:
            self._enter(segment)
        pending = set_out(state, leg)
        if not pending.size:
            return
        job = Job(
            origin=segment.origin,
            end=segment.end,
            until=leg.until,
            neurons=state.u.shape[1],
            inputs=self._inputs,
            state=Progress.of(state),
            saves=Saves.of(state, leg),
            has_working_set=False,
            dense_cost=0.0,
            queued_samples=pending,
            queue=Queue.of(len(pending)),
        )
        run_kernel(blocks.advance, state.u.dtype, self._seated(job), job.queue, leg.tick)

    def _enter(self, segment: Segment) -> None:
        network = segment.network
        if self._segment is None:
            self._plan = _Plan(network)
            self._rule = Rule.of(self.control, network.dtype)
        if self._segment is None or network is not self._segment.network:
            self._sheets = Packed(network.dtype, *map(Sheet.of, self._plan.bases, network.populations))
        self._inputs = _inputs_of(segment)
        self._segment = segment

    def _seated(self, job: Job) -> list[list[Packed]]:
        """The kernel's arguments for each thread."""
        plan = self._plan
        dtype = plan.network.dtype
        stages = self.control.table.stages
        teams, size = self._teams(job.queue.length)
        while len(self._benches) < teams:
            self._benches.append(plan.bench(stages))
        while len(self._desks) < teams * size:
            self._desks.append(Desk.fitting(plan.bases, dtype))
        arguments: list[list[Packed]] = []
        for bench in self._benches[:teams]:
            team = Team.of(size, pieces=len(bench.regions.bundles))
            for member in range(size):
                seat = Seat(
                    member=member,
                    team=team,
                    board=bench.board,
                    desk=self._desks[len(arguments)],
                    weights=np.zeros(stages + 1),
                    rule=self._rule,
                    job=job,
                    input_length=job.inputs.x.shape[1],
                )
                arguments.append([self._sheets, bench.regions, bench.stairs, Packed(dtype, seat)])
        return arguments

    def _teams(self, samples: int) -> tuple[int, int]:
        """How many, and the threads in each."""
        regions = len(self._plan.places[0])
        teams = 1 if regions >= AMPLE_REGIONS * self.threads else min(samples, self.threads)
        return teams, max(1, min(self.threads // teams, regions // LEAST_REGIONS))


def _inputs_of(segment: Segment) -> Inputs:
    """The rows of the samples' own currents lie end to end, like their states."""
    given = segment.network.given(segment.x)
    inputs = Inputs(x=with_slack(given.x), drive=ABSENT, mask=with_slack(given.mask))
    if given.current is not None:
        inputs = inputs._replace(has_current=True, current=Matrix(with_slack(given.current), rows=None))
    if segment.ramp is not None:
        change = with_slack(segment.network.given(segment.ramp).x)
        inputs = inputs._replace(ramp=Ramp(present=True, origin=segment.origin, x=change))
    return inputs
