"""The leader's part: one sample's steps through one segment, and the blocks that they fall into.

A block begins from the sample's `u` alone and ends by writing it. It ends once the work that a fresh set would have
saved has paid for one. That is counted from the sample's own state, so blocks never depend on save times, threads or
timing. A block that reaches beyond the leg is paused. The next leg goes on with it if the regions still hold it, and
else takes it again, to the same result.
"""

import math
from typing import NamedTuple

from slca_sim.backends.numba.regions.assignment import Seat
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
from slca_sim.backends.numba.regions.rounds import Shop, Step, command, evaluate
from slca_sim.backends.numba.regions.tasks import CLOSE, SAVE
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.structs import Doubles
from slca_sim.backends.numba.runtime.threads import is_set
from slca_sim.backends.numba.stepping.job import Job, Outcome, Saves, commit, first_save_after, may_step
from slca_sim.backends.numba.stepping.rule import Rule, allowed_error, has_vanished, plan_step, step_factor
from slca_sim.backends.numba.stepping.stages import Evidence, looks_unstable

MOST_STEPS = 128  # in a block
FIRST_ADAPTIVE_STEPS = 4  # in a run's first block, whose set may not yet show the scale of an upper layer's error
REST_MARGIN = 1.01  # a block ends once its sets are this near to the speed of rest

# The entries of `Board.pause`. The first two say which block it is, and the others are a `_Walk`.
PAUSED_SAMPLE, STEPS_BEFORE, TIME, PROPOSED, STEPS, REJECTED, UNSTABLE_STEPS = range(7)
PAUSE_LENGTH = UNSTABLE_STEPS + 1
NO_SAMPLE = -1.0


class _Walk(NamedTuple):
    """How far a block has come."""

    t: float
    proposed: float
    steps: int
    rejected: int
    unstable_steps: int
    has_stages: bool  # those of the step from `t` stand in the regions already


@routine
def cross_segment(shop: Shop, job: Job, segment: int, sample: int) -> None:
    """Step the sample until it stops or reaches `until`."""
    seat = shop.seat
    state = job.state
    while True:
        walk = _taken_up(seat.board.pause, job, sample)
        if not walk.has_stages:
            evaluate(shop, _standing(segment, sample, 0, walk.t), 0, walk.t)
            if not may_step(seat.rule, job, sample, _speed(seat)):
                return
        if not _take_block(shop, job, segment, sample, walk):
            return
        # Without a test for settling, the sets' speed shows whether the state is finite, and saves a new block.
        if state.rest_speed[sample] < 0 and not may_step(seat.rule, job, sample, _speed(seat)):
            return


@section
def _take_block(shop: Shop, job: Job, segment: int, sample: int, walk: _Walk) -> bool:
    """False if the block is paused or interrupted, which leaves the sample at its start."""
    seat = shop.seat
    rule = seat.rule
    most_steps = _most_steps(rule, job.state.steps[sample])
    t = walk.t
    proposed = walk.proposed
    steps = walk.steps
    rejected = walk.rejected
    unstable_steps = walk.unstable_steps
    has_stages = walk.has_stages
    while steps < most_steps and t < job.end and not has_vanished(rule, t, proposed):
        if is_set(job.queue.stop):
            return False
        length, end = plan_step(rule, job.origin, job.end, t, proposed)
        step = Step(segment=segment, sample=sample, number=steps, start=t, length=length, end=end)
        if not has_stages:
            unstable_steps += _take_stages(shop, step)
        has_stages = False
        error = _error(seat, job.state.atol_unit[sample]) if rule.adaptive else 0.0
        if error > 1:
            rejected += 1
        else:
            _save(shop, job.saves, step)
            if end > job.until:
                _pause(seat.board.pause, job, sample, _Walk(t, proposed, steps, rejected, unstable_steps, True))
                return False
            seat.board.step_ends[steps] = end
            t = end
            steps += 1
        if rule.adaptive:
            proposed = length * step_factor(rule, error)
        if not error > 1 and _is_spent(seat, job.state.rest_speed[sample]):
            break
    command(shop, CLOSE, _standing(segment, sample, steps, t), 0, 0.0)
    outcome = Outcome(steps=steps, rejected=rejected, unstable_steps=unstable_steps, next_step=proposed)
    commit(job.state, sample, outcome, seat.board.step_ends)
    return True


@section
def _pause(pause: Doubles, job: Job, sample: int, walk: _Walk) -> None:
    pause[PAUSED_SAMPLE] = sample
    pause[STEPS_BEFORE] = job.state.steps[sample]
    pause[TIME] = walk.t
    pause[PROPOSED] = walk.proposed
    pause[STEPS] = walk.steps
    pause[REJECTED] = walk.rejected
    pause[UNSTABLE_STEPS] = walk.unstable_steps


@section
def _taken_up(pause: Doubles, job: Job, sample: int) -> _Walk:
    """The paused block, if it is the sample's next and has left nothing behind that this leg wants. Else a new one."""
    state = job.state
    is_next = pause[PAUSED_SAMPLE] == sample and pause[STEPS_BEFORE] == state.steps[sample]
    pause[PAUSED_SAMPLE] = NO_SAMPLE
    has_missed_rows = first_save_after(job.saves, state.t[sample]) < first_save_after(job.saves, pause[TIME])
    if not is_next or has_missed_rows or job.until < pause[TIME]:
        return _Walk(state.t[sample], state.next_step[sample], steps=0, rejected=0, unstable_steps=0, has_stages=False)
    return _Walk(
        t=pause[TIME],
        proposed=pause[PROPOSED],
        steps=int(pause[STEPS]),
        rejected=int(pause[REJECTED]),
        unstable_steps=int(pause[UNSTABLE_STEPS]),
        has_stages=True,
    )


@inlined
def _standing(segment: int, sample: int, steps: int, t: float) -> Step:
    """A step of no length, at one end of a block."""
    return Step(segment=segment, sample=sample, number=steps, start=t, length=0.0, end=t)


@inlined
def _most_steps(rule: Rule, taken: int) -> int:
    most = min(MOST_STEPS, rule.max_steps - taken)
    return min(most, max(FIRST_ADAPTIVE_STEPS, taken)) if rule.adaptive else most


@section
def _take_stages(shop: Shop, step: Step) -> bool:
    """Returns whether a fixed step looked unstable."""
    seat = shop.seat
    rule = seat.rule
    unstable = False
    for stage in range(1, rule.stages + 1):
        evaluate(shop, step, stage, step.start + rule.nodes[stage] * step.length if stage < rule.stages else step.end)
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
def _error(seat: Seat, atol_unit: float) -> float:
    """The step's, by which it passes at 1 or less."""
    worst = 0.0
    for layer in range(seat.itinerary.sheets.bundles):
        error = _largest(seat, layer, ERROR)
        if not error < math.inf:
            return math.inf
        longest = _largest(seat, layer, LONGEST)
        worst = max(worst, error / allowed_error(seat.rule, atol_unit, longest, _largest(seat, layer, LONGEST_MOVE)))
    return worst


@section
def _save(shop: Shop, saves: Saves, step: Step) -> None:
    """Write the rows whose times the step covers."""
    for save in range(first_save_after(saves, step.start), first_save_after(saves, step.end)):
        fraction = (saves.times[save] - step.start) / (step.end - step.start)
        command(shop, SAVE, step, save, fraction)


@section
def _is_spent(seat: Seat, rest_speed: float) -> bool:
    """The whole network may have settled once the sets have, and only the start of a block can tell."""
    if not REST_MARGIN * rest_speed < _speed(seat) < math.inf:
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
