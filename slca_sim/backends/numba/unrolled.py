"""The discrete adjoint, one sample at a time. `backends.adjoint` is the same recursion in plain array code.

The backward pass is as sparse as the forward one: the adjoint is zero on every group that is never active. With `W`
at hand it runs on a compact copy over the other groups, and sums the gradient with respect to `ΦΦᵀ`, which becomes
one with respect to `Φ` once for the whole batch. Without `W`, it visits only the atoms and positions that are active.
Where the stages of a whole run would not fit in memory, it keeps a state every `span` steps and recomputes the rest.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slca_sim.backends.numba.canvas import Scratch, paint, subtract_code, take_patch, unpack_scratch
from slca_sim.backends.numba.field import Lanes, evaluate, unpack_lanes
from slca_sim.backends.numba.jit import kernel, routine
from slca_sim.backends.numba.layers import LayerData, unpack_layer
from slca_sim.backends.numba.product import product, row_product
from slca_sim.backends.numba.simd import at, choose, fma, is_set, lanes, larger, load, splat, sqrt, store
from slca_sim.backends.numba.stepping import Rule, combine, looks_unstable, stage_weights, unpack_rule
from slca_sim.backends.numba.structs import Doubles, Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import (
    HARD,
    NONNEGATIVE,
    activate,
    add_scaled,
    clear,
    copy,
    dot,
    gather_groups,
    group_products,
    nonzero,
    round_up,
)

TAPE_BYTES = 2**26  # for each thread, before it turns to recomputing
HELD = 64  # evaluations whose outer products are summed in one matrix product


class Batch(NamedTuple):
    x: Reals
    drive: Reals
    drive_rows: Ints
    samples: int
    threads: int
    steps: int
    span: int
    penalised: bool
    unrolled: bool
    loss: Doubles
    a: Reals
    unstable_steps: Ints
    flags: Ints


class Tape(NamedTuple):
    """One thread's memory and sums. Thread k takes every `threads`-th sample from k, so sums repeat bit for bit."""

    thread: int
    by_atoms: Reals  # the gradient, with the rows of `minus_atoms`
    by_gram: Reals  # minus the gradient with respect to ΦΦᵀ, plus its transpose, with the rows of `minus_weights`
    states: Reals  # every stage of `span` steps
    marks: Reals  # the state at the start of every span
    slopes: Reals  # one a stage; on the way back, the adjoint of each stage
    codes: Reals  # two, in turn
    ever: Reals  # positive for a neuron that has been active
    firsts: Ints  # the first neuron of each such group
    limits: Reals  # these three are compact, if the layer has weights
    state: Reals
    summed: Reals  # the gradient with respect to the drive
    spare: Reals  # three vectors
    zeros: Reals
    residual: Reals  # two canvases
    image: Reals
    weights: Reals  # compact −W
    outer: Reals
    held: Reals  # HELD adjoints, then HELD codes
    rows: Ints
    column: Doubles

    @classmethod
    def fitting(
        cls, layer: LayerData, thread: int, stages: int, steps: int, span: int, unrolled: bool, dtype: Any
    ) -> "Tape":
        size = layer.padded
        compact = layer.padded if layer.has_weights and unrolled else 0
        sizes = dict.fromkeys(("ever", "limits", "state", "summed", "zeros"), size) | dict.fromkeys(
            ("residual", "image"), layer.canvas
        )
        sizes |= {"slopes": (stages + 1) * size, "codes": 2 * size, "spare": 3 * size}
        sizes |= {"by_atoms": layer.minus_atoms.size, "by_gram": layer.minus_weights.size if compact else 0}
        large = {"states": (span * stages + 1) * size, "marks": -(-steps // span) * size if unrolled else 0}
        large |= {"weights": compact**2, "outer": compact**2, "held": 2 * HELD * compact}
        return cls(
            thread=thread,
            firsts=integers(size),
            rows=integers(max(size, HELD)),
            column=np.zeros(stages + 1),
            **{name: aligned(count, dtype) for name, count in sizes.items()},
            **{name: aligned(count, dtype, zeroed=False) for name, count in large.items()},
        )


_unpack_batch = unpacker(Batch)
_unpack_tape = unpacker(Tape)


def span_for(steps: int, stages: int, state_bytes: int, unrolled: bool) -> int:
    """How many steps to tape at once."""
    if not unrolled:
        return 1
    return min(steps, max(TAPE_BYTES // (stages * state_bytes), math.isqrt(steps // stages), 1))


@routine
def _forward(
    words: np.ndarray, rule: Rule, batch: Batch, tape: Tape, lane: Lanes, scratch: Scratch, steps: int, fresh: bool
) -> int:
    """Tape `steps` steps from the first state, and count the unstable. Unless `fresh`, its code and slope are there."""
    size = unpack_layer(words, 0, tape.states).padded
    unstable_steps = 0
    code = tape.codes
    before = at(tape.codes, size)
    if fresh:
        evaluate(words, lane, 1, scratch, batch.x, batch.drive, batch.drive_rows, tape.states, code, tape.slopes)
    for step in range(steps):
        start = at(tape.states, step * rule.stages * size)
        struck = False
        for stage in range(1, rule.stages + 1):
            u, slope, code, before = at(start, stage * size), at(tape.slopes, stage * size), before, code
            combine(u, start, rule.dt, stage_weights(rule, stage), tape.slopes, size, stage, size)
            evaluate(words, lane, 1, scratch, batch.x, batch.drive, batch.drive_rows, u, code, slope)
            struck |= looks_unstable(rule, rule.dt, u, code, slope, at(u, -size), before, at(slope, -size), size)
            for i in range(0, size, lanes(u)):
                store(tape.ever, i, fma(load(code, i), load(code, i), load(tape.ever, i)))
        copy(tape.slopes, at(tape.slopes, rule.stages * size), size)
        unstable_steps += struck
        if is_set(batch.flags):
            break
    copy(tape.codes, code, size)
    return unstable_steps


@routine
def _apply_derivative(layer: LayerData, tape: Tape, vector: Reals, u: Reals, limits: Reals, size: int) -> None:
    """`vector = J vector`, for the soft and the non-negative threshold."""
    squares = tape.spare
    along = at(tape.spare, size)
    rectify = layer.threshold == NONNEGATIVE
    zero = splat(u, 0.0)
    group_products(squares, u, u, size, layer.members, rectify)
    group_products(along, u, vector, size, layer.members, rectify)
    for i in range(0, size, lanes(u)):
        state = load(u, i)
        value = load(vector, i)
        strength = sqrt(load(squares, i))
        if rectify:
            state, value = larger(zero, state), choose(state, zero, value, zero)
        # The quotient first: a product of three potentials underflows on faint inputs.
        result = fma(load(limits, i) / strength, state * (load(along, i) / load(squares, i)) - value, value)
        store(vector, i, choose(strength, load(limits, i), result, zero))


@routine
def _visit(
    layer: LayerData,
    tape: Tape,
    scratch: Scratch,
    weights: Reals,
    sign: float,
    canvas: Reals,
    out: Reals,
    correlate: bool,
) -> None:
    """Add `sign · weights ⊗ canvas` to the gradient and, with `correlate`, `Φ·canvas` to `out` at those neurons."""
    patch = canvas if layer.dense else scratch.patch
    position = -1
    for index in range(nonzero(scratch.found, weights, layer.neurons)):
        neuron = scratch.found[index]
        if position < 0 or neuron >= (position + 1) * layer.atoms:
            position = neuron // layer.atoms
            if not layer.dense:
                take_patch(layer, patch, canvas, position)
        row = layer.atom_rows[neuron - position * layer.atoms]
        add_scaled(at(tape.by_atoms, row), at(tape.by_atoms, row), sign * weights[neuron], patch, layer.taps_padded)
        if correlate:
            out[neuron] -= dot(at(layer.minus_atoms, row), patch, layer.taps_padded)


@routine
def _residual(layer: LayerData, batch: Batch, tape: Tape, scratch: Scratch, sample: int, a: Reals) -> None:
    paint(layer, tape.residual, at(batch.x, sample * layer.height * layer.line))
    subtract_code(layer, scratch, tape.residual, a)


@routine
def _finish(layer: LayerData, batch: Batch, tape: Tape, scratch: Scratch, sample: int, u: Reals, p: Reals) -> None:
    """The loss, the fixed-code term, and the adjoint `p` of the last state."""
    a = tape.codes
    size = layer.padded
    copy(at(batch.a, sample * layer.neurons), a, layer.neurons)
    _residual(layer, batch, tape, scratch, sample, a)
    clear(p, size)
    _visit(layer, tape, scratch, a, -1.0, tape.residual, p, batch.unrolled)
    loss = 0.5 * dot(tape.residual, tape.residual, layer.canvas) + 0.0 * dot(u, u, size)
    group_products(tape.spare, a, a, size, layer.members, False)
    for i in range(layer.neurons):
        sigma = math.sqrt(tape.spare[i]) if tape.spare[i] else 0.0
        p[i] = -p[i]
        if batch.penalised and sigma:
            loss += layer.lam * (0.5 * layer.lam if layer.threshold == HARD else sigma) / layer.members
            p[i] += layer.lam * a[i] / sigma
    batch.loss[sample] = loss
    _apply_derivative(layer, tape, p, u, layer.limits, size)


@routine
def _compact(layer: LayerData, tape: Tape, p: Reals) -> int:
    """List the groups that were ever active, and gather their part of `W`, the limits and `p`."""
    members = layer.members
    groups = 0
    for first in range(0, layer.neurons, members):
        for i in range(first, first + members):
            if tape.ever[i]:
                tape.firsts[groups] = first
                groups = groups + 1
                break
    size = round_up(groups * members, p)
    gather_groups(tape.limits, layer.limits, tape.firsts, groups, members)
    gather_groups(tape.state, p, tape.firsts, groups, members)
    copy(p, tape.state, size)
    for i in range(max(groups * members, HELD)):
        tape.rows[i] = i * size
    for i in range(groups * members):
        row = at(layer.minus_weights, layer.weight_rows[tape.firsts[i // members] + i % members])
        gather_groups(at(tape.weights, i * size), row, tape.firsts, groups, members)
    clear(tape.outer, groups * members * size)
    clear(tape.summed, size)
    return groups


@routine
def _flush(layer: LayerData, tape: Tape, count: int, held: int) -> None:
    """`outer += Σ q aᵀ` over the held evaluations."""
    size = round_up(count, tape.held)
    product(
        (tape.outer, tape.rows),
        (tape.held, layer.count, tape.rows),
        (at(tape.held, HELD * size), tape.rows),
        count,
        held,
        size,
    )


@routine
def _scatter(layer: LayerData, batch: Batch, tape: Tape, sample: int, groups: int) -> None:
    members = layer.members
    size = round_up(groups * layer.members, tape.outer)
    paint(layer, tape.residual, at(batch.x, sample * layer.taps))
    for i in range(groups * members):
        neuron = tape.firsts[i // members] + i % members
        atom = at(tape.by_atoms, layer.atom_rows[neuron])
        row = at(tape.by_gram, layer.weight_rows[neuron])
        add_scaled(atom, atom, tape.summed[i], tape.residual, layer.taps_padded)
        for slot in range(groups):
            for member in range(members):
                j = slot * members + member
                row[tape.firsts[slot] + member] += tape.outer[i * size + j] + tape.outer[j * size + i]


@routine
def _backward(
    layer: LayerData, rule: Rule, batch: Batch, tape: Tape, scratch: Scratch, sample: int, steps: int, groups: int
) -> None:
    """Carry the adjoint, which stands after the last stage's, back through the taped steps."""
    full = layer.padded
    count = groups * layer.members
    compact = layer.has_weights
    size, limits = (round_up(count, tape.held), tape.limits) if compact else (full, layer.limits)
    p = at(tape.slopes, rule.stages * full)
    held = 0
    for step in range(steps - 1, -1, -1):
        for stage in range(rule.stages - 1, -1, -1):
            u = at(tape.states, (step * rule.stages + stage) * full)
            out = at(tape.slopes, stage * full)
            q = at(tape.spare, 2 * full)
            a = tape.codes
            if compact:
                gather_groups(tape.state, u, tape.firsts, groups, layer.members)
                u = tape.state
                q = at(tape.held, held * size)
                a = at(tape.held, (HELD + held) * size)
                held = held + 1
            for later in range(stage + 1, rule.stages + 1):
                tape.column[later - stage - 1] = stage_weights(rule, later)[stage]
            combine(
                q, tape.zeros, rule.dt * layer.rates[0], tape.column, at(out, full), full, rule.stages - stage, size
            )
            activate(a, u, limits, size, layer.members, layer.threshold)
            if compact:
                add_scaled(tape.summed, tape.summed, 1.0, q, size)
                clear(out, size)
                row_product(out, (q, layer.count), (tape.weights, tape.rows), count, size)
            else:
                _residual(layer, batch, tape, scratch, sample, a)
                _visit(layer, tape, scratch, q, 1.0, tape.residual, out, False)
                clear(tape.image, layer.canvas)
                subtract_code(layer, scratch, tape.image, q)
                copy(out, q, size)
                _visit(layer, tape, scratch, a, 1.0, tape.image, out, True)
            _apply_derivative(layer, tape, out, u, limits, size)
            add_scaled(out, out, -1.0, q, size)
            if held == HELD:
                _flush(layer, tape, count, held)
                held = 0
        for stage in range(rule.stages):
            add_scaled(p, p, 1.0, at(tape.slopes, stage * full), size)
    if held:
        _flush(layer, tape, count, held)


@kernel
def differentiate(
    words: np.ndarray,
    rule_words: np.ndarray,
    batch_words: np.ndarray,
    tape_words: np.ndarray,
    lane_words: np.ndarray,
    scratch_words: np.ndarray,
    like: np.ndarray,
) -> None:
    layer = unpack_layer(words, 0, like)
    rule = unpack_rule(rule_words, 0, like)
    batch = _unpack_batch(batch_words, 0, like)
    tape = _unpack_tape(tape_words, 0, like)
    lane = unpack_lanes(lane_words, 0, like)
    scratch = unpack_scratch(scratch_words, 0, like)
    size = layer.padded
    spans = (batch.steps + batch.span - 1) // batch.span
    p = at(tape.slopes, rule.stages * size)
    last_steps = batch.steps - (spans - 1) * batch.span
    for sample in range(tape.thread, batch.samples, batch.threads):
        lane.samples[0] = sample
        clear(tape.states, size)
        clear(tape.ever, size)
        for span in range(spans):
            if span:
                copy(tape.states, at(tape.states, batch.span * rule.stages * size), size)
            if batch.unrolled:
                copy(at(tape.marks, span * size), tape.states, size)
            batch.unstable_steps[sample] += _forward(
                words, rule, batch, tape, lane, scratch, batch.span if span < spans - 1 else last_steps, span == 0
            )
            if is_set(batch.flags):
                return
        _finish(layer, batch, tape, scratch, sample, at(tape.states, last_steps * rule.stages * size), p)
        if not batch.unrolled:
            continue
        groups = _compact(layer, tape, p) if layer.has_weights else 0
        for span in range(spans - 1, -1, -1):
            if span < spans - 1:
                copy(tape.state, p, size)
                copy(tape.states, at(tape.marks, span * size), size)
                _forward(words, rule, batch, tape, lane, scratch, batch.span, True)
                copy(p, tape.state, size)
            if is_set(batch.flags):
                return
            _backward(layer, rule, batch, tape, scratch, sample, batch.span if span < spans - 1 else last_steps, groups)
        if layer.has_weights:
            _scatter(layer, batch, tape, sample, groups)
