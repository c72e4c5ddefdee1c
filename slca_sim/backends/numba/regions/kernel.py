"""The kernel: a team takes one sample after another through the segments of a leg."""

from slca_sim.backends.numba.equation.series import words_at
from slca_sim.backends.numba.regions.assignment import unpack_seat
from slca_sim.backends.numba.regions.blocks import cross_segment
from slca_sim.backends.numba.regions.rounds import Shop, assist
from slca_sim.backends.numba.regions.team import dismiss
from slca_sim.backends.numba.runtime.jit import kernel, section
from slca_sim.backends.numba.runtime.structs import Prototype, Words
from slca_sim.backends.numba.runtime.threads import NO_WORK, is_set, take
from slca_sim.backends.numba.stepping.job import unpack_job
from slca_sim.backends.protocol import RUNNING


@kernel
def follow(seat_words: Words, regions: Words, stairs: Words, prototype: Prototype) -> None:
    """Step the queued samples until each stops or reaches the leg's end, or help the thread that does."""
    seat = unpack_seat(seat_words, 0, prototype)
    shop = Shop(seat=seat, regions=regions, stairs=stairs, prototype=prototype)
    if seat.member:
        assist(shop)
        return
    place = take(seat.queue, 1)
    while place != NO_WORK:
        _travel(shop, seat.queued_samples[place])
        place = take(seat.queue, 1)
    dismiss(seat.team)


@section
def _travel(shop: Shop, sample: int) -> None:
    """From the segment that the sample is in, with the logbook kept as `CourseStepper.follow` says."""
    itinerary = shop.seat.itinerary
    for segment in range(itinerary.places[sample] - itinerary.first_segment, itinerary.segments):
        job = unpack_job(words_at(itinerary.jobs, segment), 0, shop.prototype)
        state = job.state
        if state.status[sample] != RUNNING or is_set(job.queue.stop):
            return
        if itinerary.places[sample] < itinerary.first_segment + segment:
            itinerary.places[sample] += 1
            state.next_step[sample] = itinerary.first_step
            state.unstable_steps[sample] = 0
        cross_segment(shop, job, segment, sample)
        itinerary.steps_after[segment * itinerary.samples + sample] = state.steps[sample]
        itinerary.unstable_steps[segment * itinerary.samples + sample] = state.unstable_steps[sample]
