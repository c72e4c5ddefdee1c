"""The loop over samples and steps.

It is fast because a step's dense work is a few vectorised passes over one sample's state, which stays in the cache for
many steps. A row of weights is read only when its neuron sends, so the lateral work grows with the messages.
"""

from slca_sim.backends.numba.clocked import receiving, sending
from slca_sim.backends.numba.clocked.job import COUNT, INTEGER, ORDINARY, RATE, SIGNED_RATE, Job, unpack_job
from slca_sim.backends.numba.linalg.vectors import clear, list_nonzero
from slca_sim.backends.numba.runtime.jit import kernel, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles, Prototype, Words


@kernel
def take_steps(words: Words, prototype: Prototype) -> None:
    job = unpack_job(words, 0, prototype)
    for sample in range(job.share.first_sample, job.share.end_sample):
        state = at(job.steps.state, sample * job.steps.sample_size)
        for step in range(job.steps.length):
            count = _send(job, state, sample, step)
            if job.model.delay:
                count = _pass_through_line(job, state, step)
            _receive(job, state, sample, step, count)


@section
def _send(job: Job, state: Doubles, sample: int, step: int) -> int:
    """Fill `amounts`, list the neurons that sent, and return how many they are."""
    model = job.model
    share = job.share
    offsets = model.offsets
    if model.kind in (RATE, SIGNED_RATE):
        sending.charge_up(model, at(state, offsets.charge), at(state, offsets.u), share.marks, 0.0)
        if model.kind == SIGNED_RATE:
            sending.charge_up(model, at(state, offsets.twin_charge), at(state, offsets.twin_u), share.marks, 1.0)
    else:
        sending.mark_by_code(model, state, share, job.steps.first + step)
    senders = 0
    for marked in range(list_nonzero(share.listed, share.marks, model.neurons)):
        neuron = share.listed[marked]
        amount = sending.amount_of(model, state, share, neuron, job.steps.bars[step])
        if amount == 0:
            continue
        share.amounts[neuron] = amount
        share.listed[senders] = neuron
        senders += 1
        if job.steps.listed:
            share.keys[share.events[0]] = (step * job.steps.samples + sample) * model.neurons + neuron
            share.sizes[share.events[0]] = amount
            share.events[0] += 1
    return senders


@section
def _pass_through_line(job: Job, state: Doubles, step: int) -> int:
    """Exchange what was sent for what arrives, and list that."""
    model = job.model
    amounts = job.share.amounts
    slot = at(state, model.offsets.line + (job.steps.first + step) % model.delay * model.neurons)
    for i in range(model.neurons):
        arriving = slot[i]
        slot[i] = amounts[i]
        amounts[i] = arriving
    return list_nonzero(job.share.listed, amounts, model.neurons)


@section
def _receive(job: Job, state: Doubles, sample: int, step: int, count: int) -> None:
    model = job.model
    share = job.share
    offsets = model.offsets
    u = at(state, offsets.u)
    drive = at(job.steps.drive, sample * model.neurons)
    is_averaging = model.kind in (RATE, SIGNED_RATE, COUNT)
    # The other models send changes, which add up in their state.
    is_fresh = is_averaging or model.kind == ORDINARY
    lateral = share.lateral if is_fresh else at(state, offsets.inhibition)
    for index in range(count):
        receiving.deliver(job.links, lateral, share.listed[index], share.amounts[share.listed[index]])

    if is_averaging:
        receiving.relax_current(model, u, 1.0, drive, lateral)
    elif model.kind == INTEGER:
        receiving.move_integers(model, u, at(state, offsets.carry), drive, lateral)
    else:
        receiving.relax_potential(model, u, drive, lateral)
    if model.kind == SIGNED_RATE:
        receiving.relax_current(model, at(state, offsets.twin_u), -1.0, drive, lateral)
    if job.steps.noisy:
        noise = at(job.steps.noise, (sample * job.steps.length + step) * model.neurons)
        receiving.add_scaled_row(u, 1.0, noise, model.neurons)
        if model.kind == SIGNED_RATE:
            receiving.add_scaled_row(at(state, offsets.twin_u), -1.0, noise, model.neurons)
    if model.kind == INTEGER:
        receiving.saturate(u, at(state, offsets.saturations), model.integers.most, model.neurons)

    for index in range(count):
        if model.kind == SIGNED_RATE:
            receiving.excite_twin(model, state, share.listed[index], share.amounts[share.listed[index]])
        share.amounts[share.listed[index]] = 0.0
    if is_fresh and count:
        clear(lateral, model.neurons)
