"""The discrete adjoint, one sample at a time.

The backward pass is as sparse as the forward one: the adjoint is zero on every group that is never active. Where the
stages of a whole run would not fit in memory, it keeps a checkpoint for each span of steps and recomputes the rest.
"""

import numpy as np

from slca_sim.backends.numba.adjoint.backward import carry_back
from slca_sim.backends.numba.adjoint.forward import tape_steps
from slca_sim.backends.numba.adjoint.tape import (
    ActivePart,
    Adjoints,
    Batch,
    Share,
    Tape,
    steps_per_span,
    unpack_batch,
    unpack_share,
)
from slca_sim.backends.numba.adjoint.through_atoms import begin_backward
from slca_sim.backends.numba.adjoint.through_weights import gather_active, scatter_sums, select_active
from slca_sim.backends.numba.equation.convolution import paint
from slca_sim.backends.numba.equation.field import Field, evaluate
from slca_sim.backends.numba.equation.inputs import Inputs
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import ABSENT, row
from slca_sim.backends.numba.linalg.multiply import multiply
from slca_sim.backends.numba.linalg.vectors import clear, copy
from slca_sim.backends.numba.runtime.jit import inlined, kernel, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Packed, Prototype, Reals, Words, integers
from slca_sim.backends.numba.runtime.threads import Queue, is_set, run_kernel
from slca_sim.backends.numba.stepping.rule import Rule, unpack_rule
from slca_sim.backends.protocol import Gradient, Unrolling
from slca_sim.integrators.control import Control
from slca_sim.model.population import Population

MOST_GRAM_GRADIENT = 4096  # neurons; each thread holds a gradient the size of `W`


def differentiate(population: Population, x: np.ndarray, unrolling: Unrolling, threads: int) -> Gradient:
    """`Backend.gradient`."""
    dtype = x.dtype
    stages = unrolling.table.stages
    prepared = PreparedLayer(population.operator, dtype, threads)
    if prepared.gram_pays(len(x)) and population.operator.neurons <= MOST_GRAM_GRADIENT:
        prepared.add_gram()
    layer = prepared.data(population)
    # The steps are fixed, even if the table could estimate their error.
    rule = Rule.of(Control(unrolling.table, unrolling.dt, steepest=population.threshold.steepest), dtype)._replace(
        adaptive=False
    )
    batch = _batch(prepared, layer, population.given(x).x, unrolling)
    shares = [
        Share(
            thread=thread,
            tape=Tape.fitting(layer, batch, stages, dtype),
            adjoints=Adjoints.fitting(layer, stages, dtype),
            active=ActivePart.fitting(layer, layer.has_weights and unrolling.unrolled, dtype),
        )
        for thread in range(batch.threads)
    ]
    shared = [Packed(dtype, layer), Packed(dtype, rule), Packed(dtype, batch)]
    run_kernel(_differentiate, dtype, [[*shared, Packed(dtype, share)] for share in shares], batch.queue)
    # An unstable run overflows before it is reported as such.
    with np.errstate(over="ignore", invalid="ignore"):
        summed = _sum_shares(prepared, shares)
    return Gradient(loss=batch.loss, total=summed, a=batch.a, unstable_steps=batch.unstable_steps)


def _batch(prepared: PreparedLayer, layer: LayerData, x: np.ndarray, unrolling: Unrolling) -> Batch:
    samples = len(x)
    span = steps_per_span(unrolling, layer.padded * x.dtype.itemsize)
    return Batch(
        inputs=Inputs(x=np.ascontiguousarray(x), drive=prepared.drive(x) if layer.has_weights else ABSENT),
        queue=Queue.of(samples),
        threads=min(prepared.threads, samples),
        steps=unrolling.steps,
        span=span,
        spans=(unrolling.steps + span - 1) // span,
        penalised=unrolling.penalised,
        unrolled=unrolling.unrolled,
        later_weights=np.ascontiguousarray(unrolling.table.extended.T),
        loss=np.empty(samples),
        a=np.empty((samples, layer.neurons), x.dtype),
        unstable_steps=integers(samples),
    )


def _sum_shares(prepared: PreparedLayer, shares: list[Share]) -> np.ndarray:
    """The gradient with respect to the atoms. It is summed in the first share's arrays."""
    taps = prepared.geometry.taps
    first, *others = shares
    of_atoms = first.adjoints.of_atoms.values[:, :taps]
    for share in others:
        of_atoms += share.adjoints.of_atoms.values[:, :taps]
    of_gram = first.active.of_gram
    if of_gram is not ABSENT:
        for share in others:
            of_gram.values[:] += share.active.of_gram.values
        of_atoms += multiply(of_gram, prepared.minus_atoms, taps, prepared.threads).values[:, :taps]
    return np.ascontiguousarray(of_atoms)


@kernel
def _differentiate(
    layers: Words, rule_words: Words, batch_words: Words, share_words: Words, prototype: Prototype
) -> None:
    layer = unpack_layer(layers, 0, prototype)
    rule = unpack_rule(rule_words, 0, prototype)
    batch = unpack_batch(batch_words, 0, prototype)
    share = unpack_share(share_words, 0, prototype)
    tape = share.tape
    field = Field(layers=layers, inputs=batch.inputs, lanes=tape.lanes, memory=tape.memory)
    carried = row(share.adjoints.of_stages, rule.stages)
    for sample in range(share.thread, batch.queue.length, batch.threads):
        tape.lanes.samples[0] = sample
        u = _run_forward(field, rule, batch, tape, layer.padded, sample)
        if is_set(batch.queue.stop):
            return
        copy(at(batch.a, sample * layer.neurons), tape.codes, layer.neurons)
        batch.loss[sample] = begin_backward(layer, batch, share.adjoints, sample, u, tape.codes, carried)
        if batch.unrolled:
            _run_backward(field, layer, rule, batch, share, sample)


@inlined
def _steps_in(batch: Batch, span: int) -> int:
    return min(batch.span, batch.steps - span * batch.span)


@section
def _run_forward(field: Field, rule: Rule, batch: Batch, tape: Tape, size: int, sample: int) -> Reals:
    """Take all the steps from `u = 0`, and return the last state. The last span stays on the tape."""
    clear(tape.activity, size)
    clear(tape.states, size)
    evaluate(field, 1, tape.states, tape.codes, tape.slopes)
    u = tape.states
    for span in range(batch.spans):
        copy(tape.states, u, size)
        if batch.unrolled:
            copy(at(tape.checkpoints, span * size), u, size)
        steps = _steps_in(batch, span)
        batch.unstable_steps[sample] += tape_steps(field, rule, tape, size, steps, batch.queue.stop)
        u = at(tape.states, steps * rule.stages * size)
        if is_set(batch.queue.stop):
            break
    return u


@section
def _run_backward(field: Field, layer: LayerData, rule: Rule, batch: Batch, share: Share, sample: int) -> None:
    """Go back span by span. Each but the last is first taped again from its checkpoint."""
    tape = share.tape
    adjoints = share.adjoints
    size = layer.padded
    chosen = select_active(tape.activity, share.active.first_neurons, layer.neurons, layer.members)
    if layer.has_weights:
        gather_active(layer, share.active, chosen, row(adjoints.of_stages, rule.stages))
    for span in range(batch.spans - 1, -1, -1):
        steps = _steps_in(batch, span)
        if span < batch.spans - 1:
            copy(tape.states, at(tape.checkpoints, span * size), size)
            evaluate(field, 1, tape.states, tape.codes, tape.slopes)
            tape_steps(field, rule, tape, size, steps, batch.queue.stop)
        if is_set(batch.queue.stop):
            return
        carry_back(layer, rule, batch, share, chosen, sample, steps)
    if layer.has_weights:
        paint(layer.geometry, adjoints.residual, batch.inputs.x, sample)
        scatter_sums(share.active, chosen, adjoints.of_atoms, adjoints.residual, layer.geometry.padded_taps)
