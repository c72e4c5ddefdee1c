"""The first half of a step: what each neuron sends.

A vectorised pass marks the few neurons that may send. The divisions and roundings are then done for those alone.
"""

import numpy as np

from slca_sim.backends.numba.clocked import passes
from slca_sim.backends.numba.clocked.job import (
    COUNT,
    DELTA,
    GRADED,
    INTEGER,
    ORDINARY,
    RATE,
    SIGNED_RATE,
    Job,
    Model,
    Share,
)
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.vectors import copy, list_nonzero
from slca_sim.backends.numba.runtime.jit import inlined, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles
from slca_sim.model.clocked.spiking import HYSTERESIS


@section
def send(job: Job, state: Doubles, sample: int, step: int) -> int:
    """Fill `amounts`, list the neurons that sent, and return how many they are."""
    model = job.model
    share = job.share
    if model.kind in (RATE, SIGNED_RATE):
        _mark_by_charge(model, state, share)
    else:
        _mark_by_code(model, state, share, job.steps.first + step)
    senders = 0
    for marked in range(list_nonzero(share.listed, share.marks, model.neurons)):
        neuron = share.listed[marked]
        amount = _amount(model, state, share, neuron, job.steps.bars[step])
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
def _mark_by_charge(model: Model, state: Doubles, share: Share) -> None:
    offsets = model.offsets
    step = model.dt / model.tau
    count = model.neurons
    passes.charge_up(at(state, offsets.charge), share.marks, at(state, offsets.u), model.lam, step, model.size, count)
    if model.kind == SIGNED_RATE:
        twin_marks = share.argument
        twin_u = at(state, offsets.twin_u)
        passes.charge_up(at(state, offsets.twin_charge), twin_marks, twin_u, model.lam, step, model.size, count)
        passes.accumulate(share.marks, 1.0, twin_marks, count)


@section
def _mark_by_code(model: Model, state: Doubles, share: Share, steps_before: int) -> None:
    """Find the code that is due, and mark the neurons that have one or have sent one."""
    argument = at(state, model.offsets.u)
    lam = model.lam
    if model.kind == COUNT:
        step = model.dt / model.tau
        argument = at(state, model.offsets.charge)
        passes.accumulate(argument, step, at(state, model.offsets.u), model.neurons)
        lam = share.lam
        passes.scale(lam, step * (steps_before + 1), model.lam, model.neurons)
    copy(share.argument, argument, model.neurons)  # the threshold needs a padded row
    activate(model.threshold, share.code, share.argument, lam, model.padded)
    sent = share.code if model.kind == ORDINARY else at(state, model.offsets.sent)
    passes.mark_either(share.marks, share.code, sent, model.neurons)


@inlined
def _amount(model: Model, state: Doubles, share: Share, neuron: int, bar: float) -> float:
    """What a marked neuron sends. Its own variables are brought up to date."""
    if model.kind == ORDINARY:
        return share.code[neuron]
    own = at(state, neuron)
    offsets = model.offsets
    if model.kind in (INTEGER, GRADED):
        code = _integer_code(model, share.argument, neuron) if model.kind == INTEGER else share.code[neuron]
        change = code - own[offsets.sent]
        if change == 0 or (abs(change) <= bar and code != 0):
            return 0.0
        own[offsets.sent] = code
        own[offsets.messages] += 1
        if model.kind == GRADED:
            own[offsets.spikes] += 1
        return change
    spikes = _spikes(model, own, share.code[neuron])
    own[offsets.sent] += spikes
    own[offsets.messages] += spikes != 0
    own[offsets.spikes] += abs(spikes)
    return model.size * spikes


@inlined
def _spikes(model: Model, own: Doubles, code: float) -> float:
    owed = code / model.size - own[model.offsets.sent]
    if model.kind == COUNT:
        return passes.nearest_integer(owed)
    if model.kind == DELTA:
        return np.trunc(owed + np.copysign(HYSTERESIS, owed))
    spikes = _discharge(at(own, model.offsets.charge), model.size)
    if model.kind == SIGNED_RATE:
        spikes -= _discharge(at(own, model.offsets.twin_charge), model.size)
    return spikes


@inlined
def _discharge(charge: Doubles, size: float) -> float:
    spikes = np.floor(max(charge[0], 0.0) / size)
    charge[0] -= size * spikes
    return spikes


@inlined
def _integer_code(model: Model, u: Doubles, neuron: int) -> float:
    """`A` of one neuron. A group that is silent under the real-valued threshold is silent under this one too."""
    least = 0.0 if model.integers.nonnegative else -np.inf
    first = neuron - neuron % model.members
    square = 0.0
    for member in range(first, first + model.members):
        square += max(u[member], least) * max(u[member], least)
    strength = np.floor(np.sqrt(square) + 0.5)
    if strength * (strength - 1) >= square:
        strength -= 1
    if strength <= model.lam[neuron]:
        return 0.0
    own = max(u[neuron], least)
    if model.integers.hard:
        return own
    return np.copysign(np.floor((abs(own) * (strength - model.lam[neuron]) + np.floor(strength / 2)) / strength), own)
