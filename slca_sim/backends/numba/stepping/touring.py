"""One leg through a course: what `following` is given, and its threads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.drives import BandMemory
from slca_sim.backends.numba.equation.series import NO_SERIES, Series, varying
from slca_sim.backends.numba.runtime.structs import Packed, integers
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.backends.numba.stepping import following
from slca_sim.backends.numba.stepping.course_tables import CourseTables
from slca_sim.backends.numba.stepping.following import Party, Tour
from slca_sim.backends.numba.stepping.job import Job
from slca_sim.backends.protocol import Leg, Logbook


class Share(NamedTuple):
    """What one thread works with on one path."""

    layers: Packed
    memory: Packed


class Crew(NamedTuple):
    """The threads. Those that step have a share of each path that they need."""

    threads: int
    lanes: int  # samples that go together
    rule: Packed
    brief_layers: Packed  # for the dense path, where it has a segment to itself
    dense: Sequence[Share]
    working_set: Sequence[Share]  # none, if every segment is brief


def run_tour(tables: CourseTables, crew: Crew, job: Job, leg: Leg, logbook: Logbook) -> None:
    """Take the job's queued samples on to `leg.until`. The tables replace what the job says of its segment."""
    course = tables.course
    first = int(logbook.places[job.queued_samples].min())
    segments = slice(first, int(np.searchsorted(course.ends, leg.until)) + 1)
    if segments.stop <= first:  # resumed samples may be ahead of the leg
        return
    job = job._replace(
        origin=varying(course.origins),
        end=varying(course.ends),
        until=varying(np.minimum(course.ends, leg.until)),
        inputs=tables.inputs,
        has_working_set=varying(~tables.is_brief),
    )
    dtype = course.network.dtype
    tour = Packed(dtype, _tour(tables, crew, job, logbook, segments))
    calls = []
    for thread, dense in enumerate(crew.dense):
        working_set = crew.working_set[thread] if crew.working_set else None
        party = _party(tables, job, crew.lanes, working_set, segments)
        calls.append([tour, Packed(dtype, party), crew.rule, (working_set or dense).memory, dense.memory])
    # The other threads find no sample, and so use none of the paths' memory that they are shown.
    no_samples = Queue.of(0)._replace(stop=job.queue.stop)
    for _ in range(min(crew.threads - len(calls), tables.drives.bands_left // 2)):
        helper = party._replace(queue=no_samples, band=BandMemory.fitting(tables.drives, dtype))
        calls.append([tour, Packed(dtype, helper), *calls[0][2:]])
    run_kernel(following.follow, dtype, calls, job.queue, leg.tick)


def _tour(tables: CourseTables, crew: Crew, job: Job, logbook: Logbook, segments: slice) -> Tour:
    course = tables.course
    return Tour(
        first_segment=segments.start,
        segments=segments.stop - segments.start,
        ends=course.ends[segments],
        is_brief=tables.is_brief[segments].astype(np.int64),
        frames=course.frames[segments],
        drives=tables.drives,
        drives_per_frame=tables.drives_per_frame,
        brief_layers=tables.layers(crew.brief_layers, segments),
        crowded_layers=tables.layers(crew.dense[0].layers, segments) if crew.working_set else NO_SERIES,
        state=job.state,
        first_step=logbook.first_step,
        places=logbook.places,
        steps_after=logbook.steps[1:][segments],
        unstable_steps=logbook.unstable_steps[segments],
        samples=len(logbook.places),
        queued_samples=job.queued_samples,
    )


def _party(tables: CourseTables, job: Job, lanes: int, working_set: Share | None, segments: slice) -> Party:
    dtype = tables.course.network.dtype
    handed = integers(lanes)
    handed_queue = Queue.of(lanes)._replace(stop=job.queue.stop)
    own_job = job._replace(queued_samples=handed, queue=handed_queue)
    return Party(
        queue=job.queue,
        members=integers(lanes),
        handed=handed,
        handed_queue=handed_queue,
        job=Series.of(dtype, [own_job], segments),
        working_set_layer=tables.layers(working_set.layers, segments) if working_set else NO_SERIES,
        band=BandMemory.fitting(tables.drives, dtype),
    )
