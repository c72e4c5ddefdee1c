"""Which groups a region steps, and the proof that the others are silent.

Between two evaluations a group outside the set moves by `Δg·f⁰ + ΦΔe`. That is no longer than `|Δg|` times the
longest `f⁰` at its position, plus `‖Φ_i‖₂` times the norm of `Δe` over its window. Each position has a slack: the least
distance of its outside groups from their threshold. Every such move is taken from it. When it runs out, the position's
potentials are computed, those near the threshold join the set, and the slack starts anew. Groups leave only when a
new block begins.
"""

import math

from slca_sim.backends.numba.equation.threshold import silent_strengths, squared_strengths
from slca_sim.backends.numba.linalg.groups import group_squares
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, round_up
from slca_sim.backends.numba.regions.atoms import BUNDLE, correlate
from slca_sim.backends.numba.regions.canvas import window_lengths
from slca_sim.backends.numba.regions.region import SURPLUS
from slca_sim.backends.numba.regions.work import (
    CHUNK,
    Work,
    add_correlation,
    canvas_of,
    code_at,
    padded_slots,
    reckon,
    slope_at,
    state_at,
    take_start,
)
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import (
    at,
    exceeds,
    fma,
    if_greater,
    larger,
    largest,
    load,
    lowest_bit,
    splat,
    sqrt,
    store,
    total,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Ints, Reals

MARGIN = 0.05  # groups within this share of their threshold join the set
TRUSTED_SLACK = 0.999  # the rest is room for rounding
LEAST_STRENGTH = 1e-30  # so that a group at zero is not below a threshold of zero
REVIEW_COST = 32  # of looking at one neuron, in multiply-adds


@routine
def open_set(work: Work) -> float:
    """Begin a block with the groups that are near their threshold. Returns 0, or NaN if `u⁰` is not finite.

    `f⁰` gets all its terms but `Φr⁰`, which `survey` adds.
    """
    basis = work.sheet.basis
    region = work.region
    region.members.used[0] = 0
    zero = splat(region.states, 0.0)
    squares = zero
    for first in range(0, region.place.positions, CHUNK):
        count = min(CHUNK, region.place.positions - first)
        for index in range(count):
            u = at(work.desk.table, index * basis.width)
            velocity = at(region.outside.velocity, (first + index) * basis.width)
            take_start(work, u, first + index)
            for i in range(0, basis.width, vector_length(u)):
                store(velocity, i, zero - load(u, i))
                squares = fma(load(u, i), load(u, i), squares)
            _add_currents(work, velocity, region.place.in_layer[first + index] * basis.neurons, basis.neurons)
        _review(work, at(work.desk.counting, first), count)
    _pad(work)
    clear(region.outside.watched, region.first_slot)
    clear(region.states, region.first_slot)
    copy(at(region.states, region.first_slot), work.desk.start_u, padded_slots(region))
    return 0.0 * total(squares)


@routine
def survey(work: Work) -> float:
    """Complete `f⁰` outside the set, once the residual is known. Returns its sum of squares."""
    basis = work.sheet.basis
    region = work.region
    squares = work.desk.scratch
    zero = splat(squares, 0.0)
    summed = zero
    for first in range(0, region.place.positions, CHUNK):
        count = min(CHUNK, region.place.positions - first)
        rows = at(region.outside.velocity, first * basis.width)
        add_correlation(work, rows, region.start_residual, at(region.place.patch_starts, first), count)
        for index in range(count):
            velocity = at(rows, index * basis.width)
            group_squares(squares, velocity, basis.width, basis.members)
            most = zero
            for i in range(0, basis.width, vector_length(squares)):
                most = larger(load(squares, i), most)
                summed = summed + larger(load(velocity, i) * load(velocity, i), zero)
            region.outside.speeds[first + index] = math.sqrt(largest(most))
    return total(summed)


@routine
def enlist_extremes(work: Work) -> None:
    """The longest group and the fastest give an adaptive step's error its scale, so they are stepped in any case."""
    basis = work.sheet.basis
    region = work.region
    first_new = region.members.used[0]
    for is_by_speed in (True, False):
        most = -1.0
        best_position = 0
        best_neuron = 0
        for position in range(region.place.positions):
            velocity = at(region.outside.velocity, position * basis.width)
            u = at(work.sample.u, region.place.in_layer[position] * basis.neurons)
            values = velocity if is_by_speed else u
            for neuron in range(0, basis.neurons, basis.members):
                square = 0.0
                for i in range(neuron, neuron + basis.members):
                    square += values[i] * values[i]
                if square > most and not math.isnan(velocity[neuron]):
                    most = square
                    best_position = position
                    best_neuron = neuron
        if most >= 0:
            _enlist(work, best_position, best_neuron)
    _catch_up(work, first_new, 0, 1)


@routine
def watch(work: Work, stage: int) -> None:
    """Before the evaluation of a stage, bring in every group that is not surely silent at it."""
    basis = work.sheet.basis
    region = work.region
    desk = work.desk
    state = state_at(work, stage)
    add_scaled(desk.combined, state, -1.0, region.outside.watched, region.first_slot)
    copy(region.outside.watched, state, region.first_slot)
    bound_drifts(work, desk.combined)
    due = _spend_slack(work)
    first_new = region.members.used[0]
    for first in range(0, due, CHUNK):
        count = min(CHUNK, due - first)
        reckon(work, state, at(desk.due, first), count)
        _review(work, at(desk.due, first), count)
    region.report[SURPLUS] += due * basis.width * (basis.taps + REVIEW_COST)
    if region.members.used[0] > first_new:
        _catch_up(work, first_new, stage, stage)


@routine
def bound_drifts(work: Work, change: Reals) -> None:
    """For each position, a bound on the length of `g·f⁰ + Φe` outside the set, for the `g` and `e` of this row."""
    basis = work.sheet.basis
    region = work.region
    drifts = work.desk.drifts
    window_lengths(basis.canvas, drifts, canvas_of(change), region.place.rows, region.place.cols, work.desk.scratch)
    reach = splat(drifts, basis.reach)
    g = splat(drifts, abs(change[0]))
    for i in range(0, region.place.positions, vector_length(drifts)):
        store(drifts, i, fma(reach, load(drifts, i), g * load(region.outside.speeds, i)))


@section
def _spend_slack(work: Work) -> int:
    """List the positions whose slack has run out, and return how many there are."""
    slack = work.region.outside.slack
    positions = work.region.place.positions
    due = 0
    for i in range(0, positions, vector_length(slack)):
        left = load(slack, i) - load(work.desk.drifts, i)
        store(slack, i, left)
        spent = exceeds(splat(slack, 0.0), left)
        while spent:
            position = i + lowest_bit(spent)
            spent &= spent - 1
            if position < positions:
                work.desk.due[due] = position
                due += 1
    return due


@routine
def _review(work: Work, positions: Ints, count: int) -> None:
    """From the potentials in the desk's table, enlist the groups near their threshold, and renew the slack."""
    sheet = work.sheet
    basis = sheet.basis
    squares = work.desk.scratch
    far = splat(squares, -math.inf)
    share = splat(squares, 1 - MARGIN)
    least = splat(squares, LEAST_STRENGTH)
    for index in range(count):
        position = positions[index]
        lam = at(sheet.lam, work.region.place.in_layer[position] * sheet.lam_stride)
        squared_strengths(sheet.threshold, squares, at(work.desk.table, index * basis.width), basis.width)
        nearest = far
        group_end = 0
        for i in range(0, basis.width, vector_length(squares)):
            # The set's members are NaN, which this makes as far as can be.
            strength = larger(sqrt(load(squares, i)) + least, far)
            silent = silent_strengths(sheet.threshold, lam, i)
            nearest = larger(if_greater(strength, share * silent, far, strength - silent), nearest)
            near = exceeds(strength, share * silent)
            while near:
                neuron = i + lowest_bit(near)
                near &= near - 1
                if neuron >= group_end:
                    group_end = neuron + basis.members
                    _enlist(work, position, neuron)
        work.region.outside.slack[position] = -TRUSTED_SLACK * largest(nearest)


@inlined
def _enlist(work: Work, position: int, first_neuron: int) -> None:
    """Give slots to the group that begins at this neuron of the position."""
    sheet = work.sheet
    basis = sheet.basis
    region = work.region
    members = region.members
    in_layer = region.place.in_layer[position]
    first_slot = members.used[0]
    cell = position * basis.width + first_neuron
    neuron = in_layer * basis.neurons + first_neuron
    members.groups[first_slot // basis.members] = neuron // basis.members
    members.cells[first_slot // basis.members] = cell
    for member in range(basis.members):
        slot = first_slot + member
        members.slots.starts[slot] = region.place.patch_starts[position]
        members.slots.rows[slot] = (first_neuron + member) * basis.atoms.length
        members.lam[slot] = sheet.lam[in_layer * sheet.lam_stride + first_neuron + member]
        members.current[slot] = sheet.current[neuron + member] if sheet.has_current else 0.0
        if work.sample.has_current:
            members.current[slot] += work.sample.current[neuron + member]
        work.desk.start_u[slot] = work.sample.u[neuron + member]
        work.desk.start_velocity[slot] = region.outside.velocity[cell + member]
        region.outside.velocity[cell + member] = math.nan
    members.used[0] += basis.members


@inlined
def _add_currents(work: Work, out: Reals, first_neuron: int, count: int) -> None:
    if work.sheet.has_current:
        add_scaled(out, out, 1.0, at(work.sheet.current, first_neuron), count)
    if work.sample.has_current:
        add_scaled(out, out, 1.0, at(work.sample.current, first_neuron), count)


@routine
def _pad(work: Work) -> None:
    """Follow the set with slots that have an atom of zeros, and so stay at zero."""
    basis = work.sheet.basis
    members = work.region.members
    for slot in range(members.used[0], round_up(members.used[0], members.lam) + BUNDLE):
        members.slots.starts[slot] = 0
        members.slots.rows[slot] = basis.neurons * basis.atoms.length
        members.lam[slot] = math.inf
        members.current[slot] = 0.0
        work.desk.start_u[slot] = 0.0
        work.desk.start_velocity[slot] = 0.0


@routine
def _catch_up(work: Work, first_new: int, stage: int, slopes: int) -> None:
    """Give the new slots their past: what they were, while silent, in each row that the step will read again."""
    region = work.region
    _pad(work)
    count = padded_slots(region) - first_new
    for earlier in range(stage + 1):
        if earlier == 0 or earlier >= stage - 1:
            u = _fill_slots(work, state_at(work, earlier), first_new)
            add_scaled(u, u, 1.0, at(work.desk.start_u, first_new), count)
            clear(at(code_at(work, earlier), first_new), count)
    for earlier in range(slopes):
        _fill_slots(work, slope_at(work, earlier), first_new)


@inlined
def _fill_slots(work: Work, row: Reals, first_new: int) -> Reals:
    """Set the new slots of a row to `g·f⁰ + Φe` of that row, and return where they begin."""
    region = work.region
    end = padded_slots(region)
    slots = at(row, region.first_slot)
    correlate(work.sheet.basis.atoms, region.members.slots, slots, canvas_of(row), first_new, end)
    new = at(slots, first_new)
    add_scaled(new, new, row[0], at(work.desk.start_velocity, first_new), end - first_new)
    return new
