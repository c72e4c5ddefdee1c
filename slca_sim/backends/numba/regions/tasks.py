"""What the leader may order for every region. An evaluation takes two orders, since the residual needs all pictures."""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.relaxation import relax
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import group_length, longest_group
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot, nan_unless_finite, round_up, weigh
from slca_sim.backends.numba.regions.atoms import draw
from slca_sim.backends.numba.regions.canvas import add_rectangles
from slca_sim.backends.numba.regions.membership import (
    REVIEW_COST,
    bound_drifts,
    enlist_extremes,
    open_set,
    survey,
    watch,
)
from slca_sim.backends.numba.regions.region import (
    ERROR,
    EVIDENCE,
    LONGEST,
    LONGEST_MOVE,
    RESTART,
    SPEED_SQUARES,
    SURPLUS,
)
from slca_sim.backends.numba.regions.work import (
    SLOT_COST,
    Work,
    canvas_of,
    code_at,
    correlate_set,
    padded_slots,
    row_width,
    slope_at,
    slopes_of,
    state_at,
    write_out,
)
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at, load, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Doubles, Reals
from slca_sim.backends.numba.stepping.rule import Rule, interpolation_weights
from slca_sim.backends.numba.stepping.stages import Point, collect_evidence, combine

DRAW = 0  # reach a stage's state, and draw its code; stage 0 begins a block
RESPOND = 1  # find that stage's slope
SAVE = 2  # write the state at a fraction of the step
CLOSE = 3  # write the start of the step as the sample's state


class Order(NamedTuple):
    task: int
    segment: int
    sample: int
    steps: int  # taken so far in the block
    stage: int  # for SAVE, the row
    length: float  # of the step
    time: float  # of the stage; for SAVE, a fraction of the step


@routine
def carry_out(work: Work, rule: Rule, order: Order, saved: Reals, weights: Doubles) -> None:
    """`saved` is the layer's part of the row to save, and `weights` is scratch."""
    start = state_at(work, 0)
    if order.task == DRAW:
        if order.stage == 0:
            _open(work)
        else:
            stage_weights = at(rule.weights, order.stage * (rule.stages + 1))
            _combine(work, state_at(work, order.stage), start, order.length, stage_weights, order.stage)
            watch(work, order.stage)
        _draw(work, order.stage)
    elif order.task == RESPOND:
        _respond(work, order.stage, order.time)
        _report(work, rule, order)
    elif order.task == CLOSE:
        write_out(work, start, work.sample.u)
    else:
        state = state_at(work, rule.stages)
        if order.time < 1:
            state = work.desk.combined
            interpolation_weights(rule, weights, order.time)
            _combine(work, state, start, order.length, weights, rule.stages + 1)
        write_out(work, state, saved)


@routine
def _combine(work: Work, out: Reals, base: Reals, length: float, weights: Doubles, terms: int) -> None:
    combine(out, base, length, weights, slopes_of(work, terms), row_width(work.region))


@section
def _open(work: Work) -> None:
    basis = work.sheet.basis
    region = work.region
    place = region.place
    region.report[SPEED_SQUARES] = open_set(work)
    region.report[SURPLUS] = 0.0
    # Two products and three passes: one of each for `f⁰` and for the last state, and the choice of the set.
    region.report[RESTART] = place.positions * basis.width * (2 * basis.taps + 3 * REVIEW_COST)
    if work.sheet.masked:
        clear(region.mask, basis.canvas.size)
        add_rectangles(basis.canvas, region.mask, 1.0, work.sample.mask, place.inputs)
    if region.shared.feeds_link:
        groups = basis.neurons // basis.members
        for position in range(place.positions):
            clear(at(region.shared.sigma, place.in_layer[position] * groups), groups)


@routine
def _draw(work: Work, stage: int) -> None:
    """The set's code, its picture, and its amplitudes for the layer above."""
    basis = work.sheet.basis
    region = work.region
    members = region.members
    used = members.used[0]
    a = code_at(work, stage)
    activate(work.sheet.threshold, a, at(state_at(work, stage), region.first_slot), members.lam, padded_slots(region))
    clear(region.picture, basis.canvas.size)
    idle = used - draw(basis.atoms, members.slots, a, region.picture, used, work.desk.active)
    if stage == 0:
        members.idle_at_start[0] = idle
    region.report[SURPLUS] += max(0, idle - members.idle_at_start[0]) * SLOT_COST * basis.taps
    if region.shared.feeds_link:
        for group in range(used // basis.members):
            region.shared.sigma[members.groups[group]] = group_length(at(a, group * basis.members), basis.members)


@routine
def _respond(work: Work, stage: int, t: float) -> None:
    """The slopes of `g`, of `e` and of the set."""
    region = work.region
    size = work.sheet.basis.canvas.size
    residual = work.desk.residual
    _paint_residual(work, residual, t)
    if stage == 0:
        copy(region.start_residual, residual, size)

    state = state_at(work, stage)
    slope = slope_at(work, stage)
    rate = splat(state, work.sheet.rate)
    store(slope, 0, relax(splat(state, 1.0), load(state, 0), rate))
    for i in range(0, size, vector_length(state)):
        change = load(residual, i) - load(region.start_residual, i)
        store(canvas_of(slope), i, relax(change, load(canvas_of(state), i), rate))

    u = at(state, region.first_slot)
    a = code_at(work, stage)
    out = at(slope, region.first_slot)
    correlate_set(work, out, residual)
    if work.sheet.has_current or work.sample.has_current:
        add_scaled(out, out, 1.0, region.members.current, padded_slots(region))
    for i in range(0, padded_slots(region), vector_length(state)):
        store(out, i, relax(load(out, i) + load(a, i), load(u, i), rate))


@section
def _paint_residual(work: Work, out: Reals, t: float) -> None:
    """The input less every picture that reaches this canvas, through any mask."""
    canvas = work.sheet.basis.canvas
    region = work.region
    clear(out, canvas.size)
    add_rectangles(canvas, out, 1.0, work.sample.x, region.place.inputs)
    if work.sample.has_ramp:
        add_rectangles(canvas, out, t - work.sample.ramp_origin, work.sample.ramp, region.place.inputs)
    add_rectangles(canvas, out, -1.0, region.shared.pictures, region.place.neighbours)
    if work.sheet.masked:
        weigh(out, out, region.mask, canvas.size)


@section
def _report(work: Work, rule: Rule, order: Order) -> None:
    """What the leader needs to know of an evaluation."""
    region = work.region
    report = region.report
    if order.stage == 0:
        report[SPEED_SQUARES] += _set_speed_squares(work, 0) + survey(work)
        if rule.adaptive:
            enlist_extremes(work)
        return
    if order.stage == rule.stages:
        report[SPEED_SQUARES] = _set_speed_squares(work, order.stage)
    if not rule.adaptive:
        before = _point(work, order.stage - 1)
        evidence = collect_evidence(before, _point(work, order.stage), 0, padded_slots(region))
        for index in range(len(evidence)):
            report[EVIDENCE + index] = evidence[index]
    elif order.stage == rule.stages:
        _report_error(work, rule, order.length)


@inlined
def _set_speed_squares(work: Work, stage: int) -> float:
    region = work.region
    slope = slope_at(work, stage)
    of_set = at(slope, region.first_slot)
    return dot(of_set, of_set, padded_slots(region)) / work.sheet.rate**2 + nan_unless_finite(slope, region.first_slot)


@inlined
def _point(work: Work, stage: int) -> Point:
    region = work.region
    return Point(
        u=at(state_at(work, stage), region.first_slot),
        a=code_at(work, stage),
        slope=at(slope_at(work, stage), region.first_slot),
    )


@routine
def _report_error(work: Work, rule: Rule, length: float) -> None:
    """Outside the set, the error follows from that of `g` and `e`, and has the same bound as a move."""
    region = work.region
    members = work.sheet.basis.members
    scratch = work.desk.scratch
    padded = padded_slots(region)
    error = work.desk.combined
    clear(error, row_width(region))
    _combine(work, error, error, length, rule.error_weights, rule.stages + 1)
    bound_drifts(work, error)
    unseen = longest_group(scratch, work.desk.drifts, round_up(region.place.positions, error), 1)
    seen = longest_group(scratch, at(error, region.first_slot), padded, members)

    before = _point(work, 0).u
    after = _point(work, rule.stages).u
    longest_after = longest_group(scratch, after, padded, members)
    region.report[ERROR] = max(seen, unseen) if seen + unseen + longest_after < math.inf else math.inf
    region.report[LONGEST] = max(longest_group(scratch, before, padded, members), longest_after)
    add_scaled(scratch, after, -1.0, before, padded)
    region.report[LONGEST_MOVE] = longest_group(scratch, scratch, padded, members)
