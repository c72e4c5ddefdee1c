"""One block of steps on a working set: the few groups of a dense layer that are active or nearly so.

A silent neuron only filters the activity of the others. From the start of a block, where the state is `u⁰`, the code
`a⁰` and `f⁰ = τ du/dt`, every neuron is at

    u = u⁰ + g·f⁰ − W m        with        τ g' = 1 − g        and        τ m' = a − a⁰ − m.

That is linear, so it holds exactly at every stage of any Runge-Kutta method that carries `g` and `m` along. A block
therefore steps only the vector `(u, m, g)` of its set, on a compact copy of `W` that stays in the cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slca_sim.backends.numba.jit import inlined, routine
from slca_sim.backends.numba.layers import LayerData
from slca_sim.backends.numba.product import product, row_product
from slca_sim.backends.numba.simd import (
    at,
    exceeds,
    fma,
    lane_count,
    lanes,
    load,
    lowest_bit,
    splat,
    store,
    total,
    whole_vectors,
)
from slca_sim.backends.numba.stepping import (
    Job,
    Rule,
    combine,
    looks_unstable,
    next_step,
    stage_weights,
    step_factor,
    vanished,
)
from slca_sim.backends.numba.structs import Doubles, Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import activate, add_scaled, clear, dot, gather_groups, peak, round_up

MOST_EVALUATIONS = 96  # in a block, whose history should stay in the second-level cache
MOST_NEURONS = 2048  # in a set
RESULTS = 10  # full states that one product brings up to date
ENDS = 2  # of those, the first are the block's end; the others are save times


class Work(NamedTuple):
    """One thread's memory. 'Full' vectors cover the layer, and 'compact' ones the set."""

    capacity: int  # neurons in a set
    most_steps: int
    u: Reals  # full: the committed state
    f: Reals  # full: τ du/dt there
    b: Reals  # full: the drive and any current
    member: Reals  # full: 1 in the set, else 0
    change: Reals  # full
    spare: Reals  # full, twice
    results: Reals  # full, RESULTS times
    result_rows: Ints
    firsts: Ints  # the first neuron of each group in the set
    compact_b: Reals
    compact_f: Reals
    limits: Reals  # compact
    codes: Reals  # compact: a⁰, and two that evaluations take in turn
    seen: Reals  # compact: infinite for a neuron that has been active in this block, else 0
    slots: Ints  # those neurons in order of appearance, or later in order of index
    offsets: Ints  # their rows of `weights`, or later of a full matrix
    weights: Reals  # compact rows of −W
    states: Reals  # (u, m, g) at every evaluation
    slopes: Reals
    zeros: Reals
    coefficients: Reals  # (u, m, g), RESULTS times
    coefficient_rows: Ints
    columns: Reals  # without W: the set's columns of Φᵀ
    column_rows: Ints
    atom_rows: Ints
    images: Reals  # without W: RESULTS inputs
    image_rows: Ints
    times: Doubles  # at the start of each step
    lengths: Doubles
    dense: Doubles

    @classmethod
    def fitting(cls, layer: LayerData, stages: int, dtype: Any) -> "Work":
        capacity = min(layer.padded, whole_vectors(max(MOST_NEURONS, layer.members), dtype))
        steps = max(1, MOST_EVALUATIONS // stages)
        row = 2 * capacity + lane_count(dtype)
        full = layer.padded + 16
        taps = 0 if layer.has_weights else layer.taps
        history = (steps * stages + 1) * row
        sizes = dict.fromkeys(("u", "f", "b", "member", "change"), full) | dict.fromkeys(
            ("compact_b", "compact_f", "limits", "seen"), capacity
        )
        sizes |= {
            "spare": 2 * full,
            "results": RESULTS * full,
            "codes": 3 * capacity,
            "zeros": row,
            "coefficients": RESULTS * row,
            "images": RESULTS * layer.taps_padded,
        }
        large = {"weights": capacity**2, "states": history, "slopes": history, "columns": taps * capacity}
        return cls(
            capacity=capacity,
            most_steps=steps,
            **{name: aligned(size, dtype) for name, size in sizes.items()},
            **{name: aligned(size, dtype, zeroed=False) for name, size in large.items()},
            **{name: integers(layer.padded) for name in ("firsts", "slots", "offsets", "atom_rows")},
            result_rows=np.arange(RESULTS) * full,
            coefficient_rows=np.arange(RESULTS) * row,
            image_rows=np.arange(RESULTS) * layer.taps_padded,
            column_rows=integers(taps),
            times=np.zeros(steps + 1),
            lengths=np.zeros(steps),
            dense=np.zeros(stages + 1),
        )


unpack_work = unpacker(Work)


class Outcome(NamedTuple):
    steps: int
    rejected: int
    unstable_steps: int
    proposed: float  # the next step


@routine
def _open(layer: LayerData, work: Work, groups: int, size: int) -> None:
    """Gather the set's part of everything, and start `m` and `g` at zero."""
    firsts = work.firsts
    members = layer.members
    gather_groups(work.compact_b, work.b, firsts, groups, members)
    gather_groups(work.compact_f, work.f, firsts, groups, members)
    gather_groups(work.limits, layer.limits, firsts, groups, members)
    gather_groups(work.states, work.u, firsts, groups, members)
    clear(at(work.states, size), size + lanes(work.u))
    clear(work.seen, size)
    for tap in range(0 if layer.has_weights else layer.taps):
        work.column_rows[tap] = tap * size
        gather_groups(
            at(work.columns, tap * size), at(layer.transposed, layer.transposed_rows[tap]), firsts, groups, members
        )


@routine
def _admit(layer: LayerData, work: Work, groups: int, size: int, a: Reals, known: int) -> int:
    """Fetch the compact rows of `W` for neurons that are active for the first time; return how many there are now."""
    count = known
    members = layer.members
    for i in range(0, size, lanes(a)):
        bits = exceeds(load(a, i), load(work.seen, i)) | exceeds(splat(a, 0.0) - load(a, i), load(work.seen, i))
        while bits:
            slot = i + lowest_bit(bits)
            bits = bits & (bits - 1)
            if work.seen[slot] == 0 and slot < groups * members:
                work.seen[slot] = math.inf
                work.slots[count] = slot
                work.offsets[count] = count * size
                count += 1
    for index in range(known, count):
        slot = work.slots[index]
        row = at(work.weights, index * size)
        neuron = work.firsts[slot // members] + slot % members
        if layer.has_weights:
            gather_groups(row, at(layer.minus_weights, layer.weight_rows[neuron]), work.firsts, groups, members)
        else:
            clear(row, size)
            row[slot] = 1
            work.atom_rows[index - known] = layer.atom_rows[neuron]
    if not layer.has_weights:
        rows = at(work.offsets, known)
        product(
            (work.weights, rows),
            (layer.minus_atoms, work.atom_rows, layer.count),
            (work.columns, work.column_rows),
            count - known,
            layer.taps,
            size,
        )
    return count


@inlined
def _evaluate(
    layer: LayerData, work: Work, groups: int, size: int, y: Reals, a: Reals, slope: Reals, known: int
) -> int:
    """The slope of `(u, m, g)`."""
    activate(a, y, work.limits, size, layer.members, layer.threshold)
    zero = splat(y, 0.0)
    fresh = 0
    rate = splat(y, layer.rates[0])
    for i in range(0, size, lanes(y)):
        code = load(a, i)
        fresh |= exceeds(code, load(work.seen, i)) | exceeds(zero - code, load(work.seen, i))
        store(slope, i, load(work.compact_b, i) - load(y, i))
        store(slope, size + i, (code - load(work.codes, i) - load(y, size + i)) * rate)
    store(slope, 2 * size, (splat(y, 1.0) - load(y, 2 * size)) * rate)
    if fresh:
        known = _admit(layer, work, groups, size, a, known)
    row_product(slope, (a, work.slots), (work.weights, work.offsets), known, size)
    for i in range(0, size, lanes(y)):
        store(slope, i, load(slope, i) * rate)
    return known


@routine
def _error(
    layer: LayerData, rule: Rule, work: Work, size: int, h: float, first: int, outside: tuple[float, float]
) -> float:
    """The step's error over all neurons. Outside the set it is `e_g·f⁰ − Φ_i Φᵀ e_m`, and within the set
    the same relation gives `ΦΦᵀ e_m`, and so `‖Φᵀ e_m‖`, for one dot product."""
    width = 2 * size + lanes(work.u)
    error = work.coefficients
    combine(error, work.zeros, h, rule.error, at(work.slopes, first * width), width, rule.stages + 1, width)
    inside = peak(work.spare, error, size, layer.members)
    old = peak(work.spare, at(work.states, first * width), size, layer.members)
    new = peak(work.spare, at(work.states, (first + rule.stages) * width), size, layer.members)
    if not inside + new < math.inf:
        return math.inf
    add_scaled(work.spare, at(error, size), error[2 * size], work.compact_f, size)
    image = abs(dot(at(error, size), work.spare, size) - dot(at(error, size), error, size)) ** 0.5
    largest_f, largest_reach = outside
    return max(inside, abs(error[2 * size]) * largest_f + largest_reach * image) / (
        rule.atol + rule.rtol * max(old, new)
    )


@routine
def run_block(
    layer: LayerData,
    rule: Rule,
    job: Job,
    work: Work,
    sample: int,
    groups: int,
    span: float,
    outside: tuple[float, float],
) -> Outcome:
    """Step for about `span` time constants. `outside` bounds `‖f⁰_i‖` and `‖Φ_i‖₂` over the groups left out."""
    size = round_up(groups * layer.members, work.u)
    width = 2 * size + lanes(work.u)
    t = job.t[sample]
    proposed = job.next_step[sample]
    rate = layer.rates[0]
    _open(layer, work, groups, size)
    known = _evaluate(layer, work, groups, size, work.states, work.codes, work.slopes, 0)
    steps = 0
    rejected = 0
    unstable_steps = 0
    code = work.codes
    turn = 0
    most = min(work.most_steps, rule.max_steps - job.steps[sample])
    work.times[0] = t
    while steps < most and t < job.end and (t - work.times[0]) * rate < span and not vanished(rule, t, proposed):
        h, following = next_step(rule, job.origin, job.end, t, proposed)
        first = steps * rule.stages
        struck = False
        start = at(work.states, first * width)
        slopes = at(work.slopes, first * width)
        for stage in range(1, rule.stages + 1):
            y = at(start, stage * width)
            slope = at(slopes, stage * width)
            before = code
            turn = 1 - turn
            code = at(work.codes, (1 + turn) * work.capacity)
            combine(y, start, h, stage_weights(rule, stage), slopes, width, stage, width)
            known = _evaluate(layer, work, groups, size, y, code, slope, known)
            if not rule.adaptive:
                struck |= looks_unstable(rule, h, y, code, slope, at(y, -width), before, at(slope, -width), size)
        if rule.adaptive:
            error = _error(layer, rule, work, size, h, first, outside)
            proposed = h * step_factor(rule, error)
            if error > 1:
                rejected += 1
                continue
        work.lengths[steps] = h
        work.times[steps + 1] = following
        t = following
        steps = steps + 1
        unstable_steps = unstable_steps + struck
        # The whole layer may have settled once the set has, and only the end of a block can tell.
        last = at(slopes, rule.stages * width)
        if job.rest_speed[sample] >= 0 and math.sqrt(dot(last, last, size)) <= 1.01 * job.rest_speed[sample] * rate:
            break
    return Outcome(steps, rejected, unstable_steps, proposed)


@routine
def detour(rule: Rule, work: Work, size: int, evaluations: int) -> tuple[float, float, float]:
    """How far any neuron can have strayed from the straight line between the block's ends.

    With `s = g / g_end` and `e = m − s·m_end`, each stage has `u = (1 − s) u⁰ + s·u_end − W e`. The set's own `u`
    then gives `ΦΦᵀe`, and so `‖Φᵀe‖`, which times `‖Φ_i‖₂` bounds the detour of every group outside it.
    Returns the largest `‖Φᵀe‖`, with room for rounding, and the least and the greatest `s`.
    """
    width = 2 * size + lanes(work.u)
    first = work.states
    last = at(work.states, evaluations * width)
    rounding = (16 + evaluations) * rule.epsilon * math.sqrt(dot(first, first, size) + dot(last, last, size))
    worst = 0.0
    lengths = splat(first, 0.0)
    least = 0.0
    greatest = 1.0
    for index in range(1, evaluations):
        y = at(work.states, index * width)
        s = y[2 * size] / last[2 * size]
        back = splat(y, -s)
        summed = splat(y, 0.0)
        for i in range(0, size, lanes(y)):
            e = fma(back, load(last, size + i), load(y, size + i))
            strayed = fma(back, load(last, i) - load(first, i), load(y, i) - load(first, i))
            summed = fma(e, e - strayed, summed)
            lengths = fma(e, e, lengths)
        worst = max(worst, total(summed))
        least = min(least, s)
        greatest = max(greatest, s)
    return math.sqrt(worst + rounding * math.sqrt(total(lengths))), least, greatest
