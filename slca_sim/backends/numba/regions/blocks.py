"""The kernel, and the leader's part in it: steps, and the blocks that they fall into.

A block begins from the sample's `u` alone and ends by writing it. It ends once the work that a fresh set would have
saved has paid for one. That is counted from the sample's own state, so blocks never depend on save times, threads or
timing.
"""

import math

from slca_sim.backends.numba.regions.assignment import Seat, unpack_seat
from slca_sim.backends.numba.regions.region import (
    ERROR,
    EVIDENCE,
    LONGEST,
    LONGEST_MOVE,
    REPORT_LENGTH,
    RESTART,
    SPEED_SQUARES,
    SURPLUS,
)
from slca_sim.backends.numba.regions.rounds import Shop, Step, assist, command, evaluate
from slca_sim.backends.numba.regions.tasks import CLOSE, SAVE
from slca_sim.backends.numba.regions.team import dismiss
from slca_sim.backends.numba.runtime.jit import inlined, kernel, section
from slca_sim.backends.numba.runtime.structs import Prototype, Words
from slca_sim.backends.numba.runtime.threads import NO_WORK, is_set, take
from slca_sim.backends.numba.stepping.job import Outcome, commit, first_save_after, may_step
from slca_sim.backends.numba.stepping.rule import allowed_error, has_vanished, plan_step, step_factor
from slca_sim.backends.numba.stepping.stages import Evidence, looks_unstable

MOST_STEPS = 64  # in a block; a leg that ends within one has it taken again
FIRST_ADAPTIVE_STEPS = 4  # in a run's first block, whose set may not yet show the scale of an upper layer's error
REST_MARGIN = 1.01  # a block ends once its sets are this near to the speed of rest


@kernel
def advance(sheets: Words, regions: Words, stairs: Words, seat_words: Words, prototype: Prototype) -> None:
    """Step the queued samples until each stops or reaches `until`, or help the thread that does."""
    shop = Shop(sheets=sheets, regions=regions, stairs=stairs, seat=seat_words, prototype=prototype)
    seat = unpack_seat(seat_words, 0, prototype)
    if seat.member:
        assist(shop)
        return
    place = take(seat.job.queue, 1)
    while place != NO_WORK:
        _follow(shop, seat, seat.job.queued_samples[place])
        place = take(seat.job.queue, 1)
    dismiss(seat.team)


@section
def _follow(shop: Shop, seat: Seat, sample: int) -> None:
    state = seat.job.state
    while True:
        evaluate(shop, _standing(sample, 0, state.t[sample]), 0, state.t[sample] - seat.job.origin)
        if not may_step(seat.rule, seat.job, sample, _speed(seat)):
            return
        if not _take_block(shop, seat, sample):
            return
        # Without a test for settling, the sets' speed shows whether the state is finite, and saves a new block.
        if state.rest_speed[sample] < 0 and not may_step(seat.rule, seat.job, sample, _speed(seat)):
            return


@section
def _take_block(shop: Shop, seat: Seat, sample: int) -> bool:
    """False if the block reaches beyond `until` or is interrupted, and so is forgotten."""
    rule = seat.rule
    job = seat.job
    most_steps = _most_steps(seat, sample)
    t = job.state.t[sample]
    proposed = job.state.next_step[sample]
    steps = 0
    rejected = 0
    unstable_steps = 0
    while steps < most_steps and t < job.end and not has_vanished(rule, t, proposed):
        if t >= job.until or is_set(job.queue.stop):
            return False
        length, end = plan_step(rule, job.origin, job.end, t, proposed)
        step = Step(sample=sample, number=steps, start=t, length=length, end=end)
        unstable_steps += _take_stages(shop, seat, step)
        if rule.adaptive:
            error = _error(seat, len(shop.sheets), job.state.atol_unit[sample])
            proposed = length * step_factor(rule, error)
            if error > 1:
                rejected += 1
                continue
        _save(shop, seat, step)
        if end > job.until:
            return False
        seat.board.step_ends[steps] = end
        t = end
        steps += 1
        if _is_spent(seat, sample):
            break
    command(shop, CLOSE, _standing(sample, steps, t), 0, 0.0)
    outcome = Outcome(steps=steps, rejected=rejected, unstable_steps=unstable_steps, next_step=proposed)
    commit(job.state, sample, outcome, seat.board.step_ends)
    return True


@inlined
def _standing(sample: int, steps: int, t: float) -> Step:
    """A step of no length, at one end of a block."""
    return Step(sample=sample, number=steps, start=t, length=0.0, end=t)


@inlined
def _most_steps(seat: Seat, sample: int) -> int:
    taken = seat.job.state.steps[sample]
    most = min(MOST_STEPS, seat.rule.max_steps - taken)
    return min(most, max(FIRST_ADAPTIVE_STEPS, taken)) if seat.rule.adaptive else most


@section
def _take_stages(shop: Shop, seat: Seat, step: Step) -> bool:
    """Returns whether a fixed step looked unstable."""
    rule = seat.rule
    unstable = False
    for stage in range(1, rule.stages + 1):
        time = step.start + rule.nodes[stage] * step.length if stage < rule.stages else step.end
        evaluate(shop, step, stage, time - seat.job.origin)
        if not rule.adaptive:
            evidence = Evidence(
                size=_summed(seat, EVIDENCE),
                along=_summed(seat, EVIDENCE + 1),
                decay=_summed(seat, EVIDENCE + 2),
                level=_summed(seat, EVIDENCE + 3),
            )
            unstable |= looks_unstable(rule, step.length, evidence)
    return unstable


@section
def _error(seat: Seat, layers: int, atol_unit: float) -> float:
    """The step's, by which it passes at 1 or less."""
    worst = 0.0
    for layer in range(layers):
        error = _largest(seat, layer, ERROR)
        if not error < math.inf:
            return math.inf
        longest = _largest(seat, layer, LONGEST)
        worst = max(worst, error / allowed_error(seat.rule, atol_unit, longest, _largest(seat, layer, LONGEST_MOVE)))
    return worst


@section
def _save(shop: Shop, seat: Seat, step: Step) -> None:
    """Write the rows whose times the step covers."""
    saves = seat.job.saves
    for save in range(first_save_after(saves, step.start), first_save_after(saves, step.end)):
        fraction = (saves.times[save] - step.start) / (step.end - step.start)
        command(shop, SAVE, step, save, fraction)


@section
def _is_spent(seat: Seat, sample: int) -> bool:
    """The whole network may have settled once the sets have, and only the start of a block can tell."""
    if not REST_MARGIN * seat.job.state.rest_speed[sample] < _speed(seat) < math.inf:
        return True
    return _summed(seat, SURPLUS) > _summed(seat, RESTART)


@inlined
def _speed(seat: Seat) -> float:
    """`‖τ du/dt‖` of all neurons at the start of a block, and after a step that of the sets alone."""
    return math.sqrt(_summed(seat, SPEED_SQUARES))


@inlined
def _summed(seat: Seat, entry: int) -> float:
    """Over all regions, in their order."""
    result = 0.0
    for region in range(seat.team.pieces):
        result += seat.board.reports[region * REPORT_LENGTH + entry]
    return result


@inlined
def _largest(seat: Seat, layer: int, entry: int) -> float:
    result = 0.0
    for region in range(seat.board.first_regions[layer], seat.board.first_regions[layer + 1]):
        result = max(result, seat.board.reports[region * REPORT_LENGTH + entry])
    return result
