"""The fast path of a dense layer: guess which groups matter, step them for a block, and prove the guess right.

After each block, one pass over the active rows of `W` brings every neuron up to date. `block.detour` then bounds
where each group outside the set has been at every stage. A group that is not proved to have stayed silent joins the
set and the block is taken again, so skipping changes nothing. Blocks depend only on a sample's own state, never on
save times, threads or timing.
"""

import math

import numpy as np

from slca_sim.backends.numba.block import ENDS, MOST_NEURONS, RESULTS, Outcome, Work, detour, run_block, unpack_work
from slca_sim.backends.numba.jit import kernel, routine
from slca_sim.backends.numba.layers import LayerData, unpack_layer
from slca_sim.backends.numba.product import product
from slca_sim.backends.numba.simd import (
    at,
    choose,
    exceeds,
    fetch_add,
    fma,
    is_set,
    lanes,
    larger,
    largest,
    load,
    splat,
    store,
)
from slca_sim.backends.numba.stepping import (
    CROWDED,
    HINTS,
    SPAN,
    STAY_UNTIL,
    Job,
    Rule,
    check_status,
    combine,
    dense_weights,
    first_save,
    unpack_job,
    unpack_rule,
)
from slca_sim.backends.numba.structs import Reals
from slca_sim.backends.numba.vectors import (
    NONNEGATIVE,
    activate,
    add_scaled,
    clear,
    copy,
    dot,
    group_products,
    nonzero,
    round_up,
)

MARGIN = 0.05  # groups forecast to come within this share of their threshold join the set
DETOUR = 0.04  # blocks are sized to keep the bound on the detour near this share of the threshold
FIRST_SPAN, LEAST_SPAN, MOST_SPAN = 0.3, 0.02, 8.0  # in time constants
COMPACT_PENALTY = 3.0  # a multiply-add on compact rows, against one in a dense product
CROWDED_STEPS = 8  # the least that a crowded sample spends on the dense path


@routine
def is_crowded(job: Job, active: float, size: float) -> bool:
    """Whether a dense product is less work than `active` rows of a set of `size` neurons."""
    return size > MOST_NEURONS or COMPACT_PENALTY * active * size > job.dense_cost


@routine
def _spread(layer: LayerData, work: Work, coefficients: Reals, first: int, count: int, terms: int) -> None:
    """Add `−W c` to `count` results from `first` on. Term k of a `c` is at `slots[k]`, for neuron `atom_rows[k]`."""
    rows = layer.weight_rows if layer.has_weights else layer.atom_rows
    for k in range(terms):
        work.offsets[k] = rows[work.atom_rows[k]]
    taken = at(work.result_rows, first)
    given = at(work.coefficient_rows, first)
    out = (work.results, taken)
    left = (coefficients, given, work.slots)
    if layer.has_weights:
        product(out, left, (layer.minus_weights, work.offsets), count, terms, layer.padded)
    elif terms:
        clear(work.images, count * layer.taps_padded)
        product((work.images, work.image_rows), left, (layer.minus_atoms, work.offsets), count, terms, layer.taps)
        images = (work.images, work.image_rows, layer.count)
        product(out, images, (layer.transposed, layer.transposed_rows), count, layer.taps, layer.padded)
        for row in range(count):
            for k in range(terms):
                work.results[taken[row] + work.atom_rows[k]] += coefficients[given[row] + work.slots[k]]


@routine
def _begin(layer: LayerData, job: Job, work: Work, sample: int) -> None:
    copy(work.u, at(job.u, sample * job.neurons), layer.neurons)
    add_scaled(work.b, at(job.drive, job.drive_rows[sample]), 1.0, layer.current, layer.padded)
    activate(work.spare, work.u, layer.limits, layer.padded, layer.members, layer.threshold)
    terms = nonzero(work.slots, work.spare, layer.neurons)
    for k in range(terms):
        work.atom_rows[k] = work.slots[k]
    copy(work.results, work.b, layer.padded)
    _spread(layer, work, work.spare, 0, 1, terms)
    add_scaled(work.f, work.results, -1.0, work.u, layer.padded)


@routine
def _enlist(
    layer: LayerData, work: Work, direction: Reals, ends: tuple[float, float], share: float, allowance: float
) -> bool:
    """Add the groups that come within `allowance·‖Φ_i‖` of `share` of their threshold, at either end of the line
    `u + s·direction`. A norm is convex, so the ends speak for all between. Returns whether any was added."""
    padded = layer.padded
    squares = at(work.spare, work.result_rows[1])
    zero = splat(work.u, 0.0)
    one = splat(work.u, 1.0)
    added = 0
    for s in ends:
        if s:
            add_scaled(work.spare, work.u, s, direction, padded)
        point = work.spare if s else work.u
        group_products(squares, point, point, padded, layer.members, layer.threshold == NONNEGATIVE)
        for i in range(0, padded, lanes(squares)):
            room = fma(splat(squares, -allowance), load(layer.reach, i), splat(squares, share) * load(layer.limits, i))
            # Written so that NaN enlists.
            member = choose(choose(room, zero, room * room, zero - one), load(squares, i), load(work.member, i), one)
            added |= exceeds(member, load(work.member, i))
            store(work.member, i, member)
    return added != 0


@routine
def _list_set(layer: LayerData, work: Work) -> int:
    count = nonzero(work.firsts, work.member, layer.neurons)
    groups = 0
    for index in range(0, count, layer.members):
        work.firsts[groups] = work.firsts[index]
        groups += 1
    return groups


@routine
def _add_longest(layer: LayerData, work: Work, ahead: float) -> None:
    """The group that will be longest sets the scale of the error, so it is stepped even if it is silent."""
    squares = at(work.spare, work.result_rows[1])
    most = splat(work.u, 0.0)
    add_scaled(work.spare, work.u, ahead, work.f, layer.padded)
    group_products(squares, work.spare, work.spare, layer.padded, layer.members, False)
    for i in range(0, layer.padded, lanes(squares)):
        most = larger(load(squares, i), most)
    bar = splat(squares, 0.999 * largest(most))
    for i in range(0, layer.padded, lanes(squares)):
        store(work.member, i, choose(load(squares, i), bar, splat(squares, 1.0), load(work.member, i)))


@routine
def _outside(layer: LayerData, work: Work) -> tuple[float, float]:
    """The largest `‖f_i‖` and `‖Φ_i‖₂` outside the set."""
    group_products(work.spare, work.f, work.f, layer.padded, layer.members, False)
    zero = splat(work.u, 0.0)
    squares = zero
    reach = zero
    for i in range(0, layer.padded, lanes(work.u)):
        squares = larger(choose(load(work.member, i), zero, zero, load(work.spare, i)), squares)
        reach = larger(choose(load(work.member, i), zero, zero, load(layer.reach, i)), reach)
    return math.sqrt(largest(squares)), largest(reach)


@routine
def _catch_up(layer: LayerData, work: Work, groups: int, size: int, evaluations: int, saves: int) -> int:
    """Put the block's last `u` and `Φx − W a` of all neurons in the first two results; return the active rows.

    The pass is bound by reading `W`, so the `saves` that `_interpolate` has begun come along almost free.
    """
    last = at(work.states, evaluations * (2 * size + lanes(work.u)))
    members = layer.members
    terms = nonzero(work.slots, work.seen, groups * members)
    for k in range(terms):
        work.atom_rows[k] = work.firsts[work.slots[k] // members] + work.slots[k] % members
    copy(work.coefficients, at(last, size), size)
    activate(at(work.coefficients, work.coefficient_rows[1]), last, work.limits, size, members, layer.threshold)
    add_scaled(work.results, work.u, last[2 * size], work.f, layer.padded)
    copy(at(work.results, work.result_rows[1]), work.b, layer.padded)
    _spread(layer, work, work.coefficients, 0, ENDS + saves, terms)
    for slot in range(groups):
        for member in range(members):
            work.results[work.firsts[slot] + member] = last[slot * members + member]
    return terms


@routine
def _interpolate(layer: LayerData, rule: Rule, job: Job, work: Work, size: int, steps: int, save: int) -> int:
    """Begin the rows from `save` on that fall inside the block, as many as the results hold; return how many."""
    width = 2 * size + lanes(work.u)
    step = 0
    count = 0
    while ENDS + count < RESULTS and save + count < job.saves and job.times[save + count] < work.times[steps]:
        t = job.times[save + count]
        while t >= work.times[step + 1]:
            step += 1
        dense_weights(rule, work.dense, (t - work.times[step]) / (work.times[step + 1] - work.times[step]))
        first = step * rule.stages * width + size
        m = at(work.coefficients, work.coefficient_rows[ENDS + count])
        start = at(work.states, first)
        slopes = at(work.slopes, first)
        combine(m, start, work.lengths[step], work.dense, slopes, width, rule.stages + 1, width - size)
        add_scaled(at(work.results, work.result_rows[ENDS + count]), work.u, m[size], work.f, layer.padded)
        count += 1
    return count


@routine
def _write(job: Job, work: Work, sample: int, save: int, result: int) -> None:
    copy(
        at(job.out, (save * job.samples + sample) * job.neurons),
        at(work.results, work.result_rows[result]),
        job.neurons,
    )


@routine
def _commit(job: Job, work: Work, sample: int, outcome: Outcome) -> None:
    for step in range(min(outcome.steps, job.logged - job.steps[sample])):
        job.step_times[sample * job.logged + job.steps[sample] + step] = work.times[step + 1]
    job.t[sample] = work.times[outcome.steps]
    job.next_step[sample] = outcome.proposed
    job.steps[sample] += outcome.steps
    job.rejected[sample] += outcome.rejected
    job.unstable_steps[sample] += outcome.unstable_steps


@routine
def _advance_block(layer: LayerData, rule: Rule, job: Job, work: Work, sample: int) -> bool:
    """Take one proven block. False if it went past `until`, or the sample is too crowded for this path."""
    path_notes = at(job.path_notes, sample * HINTS)
    padded = layer.padded
    span = path_notes[SPAN] if path_notes[SPAN] else FIRST_SPAN
    step = (job.next_step[sample] if rule.adaptive else rule.dt) * layer.rates[0]
    ahead = 1 - math.exp(-(span + step if rule.adaptive else min(span + step, work.most_steps * step)))
    clear(work.member, padded)
    _enlist(layer, work, work.f, (0.0, ahead), 1 - MARGIN, 0.0)
    if rule.adaptive:
        _add_longest(layer, work, ahead)
    save = first_save(job, job.t[sample])
    if save < job.saves and job.times[save] == job.t[sample]:
        save += 1
    while True:
        groups = _list_set(layer, work)
        size = round_up(groups * layer.members, work.u)
        if is_crowded(job, 0.6 * size, float(size)):
            path_notes[CROWDED] = 1
            path_notes[STAY_UNTIL] = job.steps[sample] + CROWDED_STEPS
            return False
        outcome = run_block(
            layer, rule, job, work, sample, groups, span, _outside(layer, work) if rule.adaptive else (0.0, 0.0)
        )
        saves = _interpolate(layer, rule, job, work, size, outcome.steps, save)
        terms = _catch_up(layer, work, groups, size, outcome.steps * rule.stages, saves)
        strayed, least, greatest = detour(rule, work, size, outcome.steps * rule.stages)
        add_scaled(work.change, work.results, -1.0, work.u, padded)
        if not _enlist(layer, work, work.change, (least, greatest), 1 - 8 * rule.epsilon, 1.001 * strayed):
            break

    end = work.times[outcome.steps]
    while saves:
        for row in range(saves):
            _write(job, work, sample, save + row, ENDS + row)
        save += saves
        saves = _interpolate(layer, rule, job, work, size, outcome.steps, save)
        if saves:
            _spread(layer, work, work.coefficients, ENDS, saves, terms)
    if save < job.saves and job.times[save] == end:
        _write(job, work, sample, save, 0)
    if end > job.until:
        return False
    copy(work.u, work.results, padded)
    add_scaled(work.f, at(work.results, work.result_rows[1]), -1.0, work.u, padded)
    _commit(job, work, sample, outcome)
    # The detour grows with the square of the span. Before anything is active, it says nothing of what is to come.
    room = DETOUR * layer.lam / (strayed * layer.reach[work.firsts[0]]) if terms else 1.0
    taken = (end - work.times[0]) * layer.rates[0] if terms else span
    path_notes[SPAN] = min(
        MOST_SPAN, max(LEAST_SPAN, min(span, taken) * (min(2.0, math.sqrt(room)) if room >= 0 else 2.0))
    )
    return True


@kernel
def advance(
    layer_words: np.ndarray, rule_words: np.ndarray, job_words: np.ndarray, work_words: np.ndarray, like: np.ndarray
) -> None:
    layer = unpack_layer(layer_words, 0, like)
    rule = unpack_rule(rule_words, 0, like)
    job = unpack_job(job_words, 0, like)
    work = unpack_work(work_words, 0, like)
    while not is_set(job.flags):
        place = fetch_add(at(job.flags, 1), 1)
        if place >= job.queued:
            return
        sample = job.queue[place]
        _begin(layer, job, work, sample)
        while not is_set(job.flags) and check_status(rule, job, sample, math.sqrt(dot(work.f, work.f, layer.padded))):
            if not _advance_block(layer, rule, job, work, sample):
                break
        copy(at(job.u, sample * job.neurons), work.u, layer.neurons)
