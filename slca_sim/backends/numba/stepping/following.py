"""Frames and events inside the kernel: a thread takes some samples through one segment after another.

It runs the working set and the dense path as Python would, on the words that a `Series` holds for each segment.
"""

import inspect
from typing import NamedTuple

from slca_sim.backends.numba.equation.drives import BandMemory, Drives, await_rows, compute_band
from slca_sim.backends.numba.equation.series import Series, words_at
from slca_sim.backends.numba.runtime.jit import kernel, routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Prototype, Words, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, is_set, take
from slca_sim.backends.numba.stepping import dense, working_set
from slca_sim.backends.numba.stepping.job import CROWDED, Progress, notes_of
from slca_sim.backends.protocol import RUNNING
from slca_sim.integrators.control import PATH_NOTES

_advance_densely = routine(inspect.unwrap(dense.advance))
_advance_on_working_set = routine(inspect.unwrap(working_set.advance))


class Tour(NamedTuple):
    """The segments of one leg, as all threads see them. Arrays and series begin at the first of those."""

    first_segment: int  # in the course
    segments: int
    ends: Doubles
    is_brief: Ints  # 1 where every sample takes the dense path
    frames: Ints
    drives: Drives
    drives_per_frame: int
    brief_layers: Series
    crowded_layers: Series
    state: Progress
    # The logbook.
    first_step: float
    places: Ints
    steps_after: Ints  # (segments, samples)
    unstable_steps: Ints  # the same
    samples: int  # in the batch
    queued_samples: Ints


class Party(NamedTuple):
    """One thread's samples, which go through each segment together."""

    queue: Queue  # of places in the tour's `queued_samples`; it is empty for a thread that only computes drives
    members: Ints  # the samples that have yet to cross the segment
    handed: Ints  # those that the next path is to step stand at its end
    handed_queue: Queue  # as long as a party can be
    job: Series  # which has those two as its own
    working_set_layer: Series
    band: BandMemory


_unpack_tour = unpacker(Tour)
_unpack_party = unpacker(Party)


@kernel
def follow(tour_words: Words, party_words: Words, rule: Words, work: Words, tile: Words, prototype: Prototype) -> None:
    """Step the queued samples until each stops or reaches `until`, and then help with the drives."""
    tour = _unpack_tour(tour_words, 0, prototype)
    party = _unpack_party(party_words, 0, prototype)
    while True:
        first = take(party.queue, party.handed_queue.length)
        if first == NO_WORK:
            break
        samples = at(tour.queued_samples, first)
        size = min(party.handed_queue.length, party.queue.length - first)
        for segment in range(tour.segments):
            if is_set(party.queue.stop):
                return
            count = _enter(tour, party, segment, samples, size)
            await_rows(tour.drives, party.band, tour.frames[segment] * tour.drives_per_frame, tour.drives_per_frame)
            job = words_at(party.job, segment)
            if tour.is_brief[segment]:
                _hand_over(tour, party, count, False)
                _advance_densely(words_at(tour.brief_layers, segment), rule, job, tile, prototype)
                count = 0
            # A path hands a sample to the other by changing its note.
            while count:
                _hand_over(tour, party, count, False)
                _advance_on_working_set(words_at(party.working_set_layer, segment), rule, job, work, prototype)
                count = _keep(tour, party, count, True)
                _hand_over(tour, party, count, True)
                _advance_densely(words_at(tour.crowded_layers, segment), rule, job, tile, prototype)
                count = _keep(tour, party, count, False)
            _log(tour, segment, samples, size)
    is_needed = True
    while is_needed and not is_set(party.queue.stop):
        is_needed = compute_band(tour.drives, party.band)


@routine
def _enter(tour: Tour, party: Party, segment: int, samples: Ints, size: int) -> int:
    """List the samples that have some way to go in the segment as the members, and return their count."""
    state = tour.state
    count = 0
    for index in range(size):
        sample = samples[index]
        if state.status[sample] != RUNNING or state.t[sample] >= tour.ends[segment]:
            continue
        party.members[count] = sample
        count += 1
        if tour.places[sample] < tour.first_segment + segment:
            tour.places[sample] = tour.first_segment + segment
            state.next_step[sample] = tour.first_step
            state.unstable_steps[sample] = 0
            for note in range(PATH_NOTES):
                notes_of(state, sample)[note] = 0
    return count


@routine
def _hand_over(tour: Tour, party: Party, count: int, crowded: bool) -> None:
    """Queue the members that are crowded, or those that are not, for the next path that runs."""
    first = party.handed_queue.length
    for index in range(count):
        sample = party.members[index]
        if (notes_of(tour.state, sample)[CROWDED] != 0) == crowded:
            first -= 1
            party.handed[first] = sample
    party.handed_queue.taken[0] = first


@routine
def _keep(tour: Tour, party: Party, count: int, crowded: bool) -> int:
    """Keep the members that are crowded, or those that are not, and return their count."""
    kept = 0
    for index in range(count):
        sample = party.members[index]
        if (notes_of(tour.state, sample)[CROWDED] != 0) == crowded:
            party.members[kept] = sample
            kept += 1
    return kept


@routine
def _log(tour: Tour, segment: int, samples: Ints, size: int) -> None:
    for index in range(size):
        sample = samples[index]
        if tour.places[sample] == tour.first_segment + segment:
            tour.steps_after[segment * tour.samples + sample] = tour.state.steps[sample]
            tour.unstable_steps[segment * tour.samples + sample] = tour.state.unstable_steps[sample]
