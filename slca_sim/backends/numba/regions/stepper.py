"""Runs the kernel: a thread for each sample, or all threads on one sample if it is large."""

import numpy as np

from slca_sim import machine
from slca_sim.backends.numba.equation.series import Series, varying
from slca_sim.backends.numba.regions import kernel
from slca_sim.backends.numba.regions.assignment import Itinerary, Seat
from slca_sim.backends.numba.regions.blocks import NO_SAMPLE, PAUSED_SAMPLE
from slca_sim.backends.numba.regions.plan import Bench, Plan
from slca_sim.backends.numba.regions.region import Desk
from slca_sim.backends.numba.regions.route import Route
from slca_sim.backends.numba.regions.sheet import Sheet
from slca_sim.backends.numba.regions.team import Team
from slca_sim.backends.numba.runtime.structs import Packed
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.backends.numba.stepping.job import Job, Progress, Saves
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.stepper import set_out
from slca_sim.backends.protocol import Leg, Logbook, State
from slca_sim.integrators.control import Control
from slca_sim.model.course import Course
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network

LEAST_REGIONS = 2  # of the lowest layer, for each thread of a team
AMPLE_REGIONS = 8  # with so many for each thread, one team is as fast as several, and needs less memory


class RegionStepper:
    def __init__(self, control: Control, threads: int) -> None:
        self.control = control
        self.threads = threads
        self.least_part = threads
        self._network: Network | None = None
        self._current: Segment | Course | None = None
        self._benches: list[Bench] = []
        self._desks: list[Desk] = []

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        unread = Logbook.opened(state, first_step=0.0, places=np.zeros(len(state.u)), segments=1)
        self._run(segment, state, leg, unread)

    def follow(self, course: Course, state: State, leg: Leg, logbook: Logbook) -> None:
        self._run(course, state, leg, logbook)

    def _run(self, current: Segment | Course, state: State, leg: Leg, logbook: Logbook) -> None:
        if current is not self._current:
            self._enter(current)
        pending = set_out(state, leg)
        last_segment = int(np.searchsorted(self._route.ends, leg.until))
        # Resumed samples may be ahead of the leg.
        pending = pending[logbook.places[pending] <= last_segment]
        if not pending.size:
            return
        queue = Queue.of(len(pending))
        segments = slice(int(logbook.places[pending].min()), last_segment + 1)
        itinerary = self._itinerary(self._job(state, leg, queue), logbook, segments)
        run_kernel(kernel.follow, state.u.dtype, self._seated(itinerary, pending, queue), queue, leg.tick)

    def _enter(self, current: Segment | Course) -> None:
        network = current.network
        if self._network is None:
            self._plan = Plan(network)
            self._rule = Rule.of(self.control, network.dtype)
        if network is not self._network:
            self._sheets = list(map(Sheet.of, self._plan.bases, network.populations))
            self._network = network
        if isinstance(current, Course):
            self._route = Route.through_course(current, self._sheets)
        else:
            self._route = Route.through_segment(current, self._sheets)
        for bench in self._benches:
            bench.board.pause[PAUSED_SAMPLE] = NO_SAMPLE
        self._current = current

    def _job(self, state: State, leg: Leg, queue: Queue) -> Job:
        """For a `Series` over the route's segments."""
        route = self._route
        return Job(
            origin=varying(route.origins),
            end=varying(route.ends),
            until=varying(np.minimum(route.ends, leg.until)),
            neurons=state.u.shape[1],
            inputs=route.inputs,
            state=Progress.of(state),
            saves=Saves.of(state, leg),
            has_working_set=False,
            dense_cost=0.0,
            queued_samples=None,
            queue=queue,
        )

    def _itinerary(self, job: Job, logbook: Logbook, segments: slice) -> Itinerary:
        network = self._plan.network
        return Itinerary(
            first_segment=segments.start,
            segments=segments.stop - segments.start,
            sheets=Series.of(network.dtype, self._route.sheets, segments),
            jobs=Series.of(network.dtype, [job], segments),
            input_length=network.populations[0].operator.inputs,
            first_step=logbook.first_step,
            places=logbook.places,
            steps_after=logbook.steps[1:][segments],
            unstable_steps=logbook.unstable_steps[segments],
            samples=len(logbook.places),
        )

    def _seated(self, itinerary: Itinerary, samples: np.ndarray, queue: Queue) -> list[list[Packed]]:
        """The kernel's arguments for each thread."""
        plan = self._plan
        dtype = plan.network.dtype
        stages = self.control.table.stages
        teams, size = self._teams(len(samples))
        while len(self._benches) < teams:
            self._benches.append(plan.bench(stages))
        while len(self._desks) < teams * size:
            self._desks.append(Desk.fitting(plan.bases, dtype))
        arguments: list[list[Packed]] = []
        for bench in self._benches[:teams]:
            team = Team.of(size, pieces=len(bench.regions.bundles), has_own_cores=teams * size <= machine.core_count())
            for member in range(size):
                seat = Seat(
                    member=member,
                    team=team,
                    board=bench.board,
                    desk=self._desks[len(arguments)],
                    weights=np.zeros(stages + 1),
                    rule=self._rule,
                    itinerary=itinerary,
                    queued_samples=samples,
                    queue=queue,
                )
                arguments.append([Packed(dtype, seat), bench.regions, bench.stairs])
        return arguments

    def _teams(self, samples: int) -> tuple[int, int]:
        """How many, and the threads in each."""
        regions = len(self._plan.places[0])
        teams = 1 if regions >= AMPLE_REGIONS * self.threads else min(samples, self.threads)
        return teams, max(1, min(self.threads // teams, regions // LEAST_REGIONS))
