"""The discrete adjoint, one sample at a time.

The backward pass is as sparse as the forward one: the adjoint is zero on every group that is never active. Where the
stages of a whole run would not fit in memory, it keeps a checkpoint for each span of steps and recomputes the rest.
"""

from slca_sim.backends.numba.adjoint.active import select_active
from slca_sim.backends.numba.adjoint.backward import Taped, carry_back, state_at, through_threshold
from slca_sim.backends.numba.adjoint.forward import tape_active_groups, tape_whole_layer
from slca_sim.backends.numba.adjoint.gram import triangle_of
from slca_sim.backends.numba.adjoint.tape import (
    LOSS,
    PULL_BACK,
    Batch,
    Share,
    Tape,
    unpack_batch,
    unpack_share,
)
from slca_sim.backends.numba.adjoint.through_atoms import read_image, through_loss
from slca_sim.backends.numba.adjoint.through_weights import gather_active, scatter_sums
from slca_sim.backends.numba.equation.convolution import paint
from slca_sim.backends.numba.equation.field import Field, evaluate
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.linalg.groups import gather
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import clear, copy, nan_unless_finite
from slca_sim.backends.numba.runtime.jit import inlined, kernel, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Prototype, Reals, Words
from slca_sim.backends.numba.runtime.threads import is_set
from slca_sim.backends.numba.stepping.rule import Rule, unpack_rule


@kernel
def run_batch(layers: Words, rule_words: Words, batch_words: Words, share_words: Words, prototype: Prototype) -> None:
    layer = unpack_layer(layers, 0, prototype)
    rule = unpack_rule(rule_words, 0, prototype)
    batch = unpack_batch(batch_words, 0, prototype)
    share = unpack_share(share_words, 0, prototype)
    tape = share.tape
    field = Field(layers=layers, inputs=batch.inputs, lanes=tape.lanes, memory=tape.memory)
    of_code = row(share.adjoints.of_stages, rule.stages)
    clear(triangle_of(share.of_gram, share.thread), share.of_gram.size)
    for place in range(share.sample_count):
        sample = share.samples[place]
        tape.lanes.samples[0] = sample
        if layer.masked:
            paint(layer.geometry, share.adjoints.mask, batch.inputs.mask, sample)
        states = _states_of(rule, batch, tape, layer.padded, sample)
        if _has_firing(batch, sample):
            copy(tape.activity, at(batch.firing.neurons, sample * layer.neurons), layer.neurons)
        elif batch.task != PULL_BACK or sample >= batch.kept.samples:
            _run_forward(field, layer, rule, batch, tape, states, sample)
        if is_set(batch.queue.stop):
            return
        if batch.task == PULL_BACK:
            clear(of_code, layer.padded)
            copy(of_code, at(batch.cotangent, sample * layer.neurons), layer.neurons)
        elif batch.task == LOSS:
            batch.loss[sample] += through_loss(layer, batch, share.adjoints, sample, tape.codes, of_code)
        if batch.goes_back:
            _run_backward(field, layer, rule, batch, share, states, sample)


@inlined
def _steps_in(batch: Batch, span: int) -> int:
    return min(batch.span, batch.steps - span * batch.span)


@inlined
def _states_of(rule: Rule, batch: Batch, tape: Tape, size: int, sample: int) -> Reals:
    if sample < batch.kept.samples:
        return at(batch.kept.states, sample * (batch.steps * rule.stages + 1) * size)
    return tape.states


@inlined
def _has_firing(batch: Batch, sample: int) -> bool:
    """Whether it is known beforehand which groups are ever active."""
    return batch.firing.present and batch.firing.steps[sample] == batch.steps


@section
def _run_forward(
    field: Field, layer: LayerData, rule: Rule, batch: Batch, tape: Tape, states: Reals, sample: int
) -> None:
    """Take all the steps from `u = 0`. The last span stays on the tape."""
    size = layer.padded
    clear(tape.activity, size)
    clear(states, size)
    evaluate(field, 1, states, tape.codes, tape.slopes)
    u = states
    unstable_steps = 0
    for span in range(batch.spans):
        copy(states, u, size)
        if batch.goes_back:
            copy(at(tape.checkpoints, span * size), u, size)
        steps = _steps_in(batch, span)
        unstable_steps += tape_whole_layer(field, rule, tape, states, size, steps, batch.queue.stop)
        u = at(states, steps * rule.stages * size)
        if is_set(batch.queue.stop):
            return
    if batch.task != PULL_BACK:
        copy(at(batch.a, sample * layer.neurons), tape.codes, layer.neurons)
        batch.unstable_steps[sample] = unstable_steps
        batch.loss[sample] = nan_unless_finite(u, size)


@section
def _run_backward(
    field: Field, layer: LayerData, rule: Rule, batch: Batch, share: Share, states: Reals, sample: int
) -> None:
    """Go back span by span. Each but the last is first taped again from its checkpoint."""
    tape = share.tape
    last = _begin_backward(layer, rule, batch, share, states, sample)
    for span in range(batch.spans - 1, -1, -1):
        steps = _steps_in(batch, span)
        if span < batch.spans - 1:
            copy(states, at(tape.checkpoints, span * layer.padded), layer.padded)
            evaluate(field, 1, states, tape.codes, tape.slopes)
            tape_whole_layer(field, rule, tape, states, layer.padded, steps, batch.queue.stop)
        if is_set(batch.queue.stop):
            return
        taped = Taped(sample=sample, steps=steps, states=states, chosen=last.chosen, compact=last.compact)
        carry_back(layer, rule, batch, share, taped)
    if layer.has_weights:
        scatter_sums(layer, batch, share, last.chosen, sample)
    if batch.wanted.x:
        read_image(layer.geometry, share.adjoints.of_input, batch.of_x, sample)


@section
def _begin_backward(layer: LayerData, rule: Rule, batch: Batch, share: Share, states: Reals, sample: int) -> Taped:
    """Turn the derivative by the last code into the adjoint of the last state, and return the last span."""
    active = share.active
    carried = row(share.adjoints.of_stages, rule.stages)
    neurons = layer.neurons if layer.has_weights else 0
    chosen = select_active(share.tape.activity, active.first_neurons, neurons, layer.members)
    steps = _steps_in(batch, batch.spans - 1)
    taped = Taped(sample=sample, steps=steps, states=states, chosen=chosen, compact=_has_firing(batch, sample))
    size = chosen.padded if layer.has_weights else layer.padded
    if layer.has_weights:
        gather_active(layer, batch, active, chosen, sample)
        gather(active.u, carried, chosen)
        copy(carried, active.u, size)
    if taped.compact:
        tape_active_groups(layer, rule, share, chosen, states, steps, batch.queue.stop)
    clear(share.adjoints.of_input, layer.geometry.canvas_size)
    through_threshold(layer, batch, share, size, state_at(layer, share, taped, steps * rule.stages), carried)
    return taped
