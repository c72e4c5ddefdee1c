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
from slca_sim.backends.numba.linalg.vectors import list_nonzero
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
        candidates = _list_charged(model, state, share)
    else:
        candidates = _list_coding(model, state, share, job.steps.first + step)
    senders = 0
    for index in range(candidates):
        neuron = share.listed[index]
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
def _list_charged(model: Model, state: Doubles, share: Share) -> int:
    """Integrate and fire. In most steps no neuron does."""
    offsets = model.offsets
    drive = at(state, offsets.drive)
    charge = at(state, offsets.charge)
    twin_charge = charge
    fires = passes.charge_and_relax(model, charge, at(state, offsets.u), drive, 1.0, model.lam)
    if model.kind == SIGNED_RATE:
        twin_charge = at(state, offsets.twin_charge)
        fires |= passes.charge_and_relax(model, twin_charge, at(state, offsets.twin_u), drive, -1.0, model.lam)
    if not fires:
        return 0
    return passes.list_charged(share.listed, charge, twin_charge, model.size, model.padded)


@section
def _list_coding(model: Model, state: Doubles, share: Share, steps_before: int) -> int:
    """Find the code that is due, and list the neurons that have one or have sent one."""
    offsets = model.offsets
    argument = at(state, offsets.u)
    lam = model.lam
    if model.kind == COUNT:
        argument = at(state, offsets.charge)
        no_leak = share.lateral
        passes.charge_and_relax(model, argument, at(state, offsets.u), at(state, offsets.drive), 1.0, no_leak)
        lam = share.lam
        passes.scale(lam, model.dt / model.tau * (steps_before + 1), model.lam, model.neurons)
    activate(model.threshold, share.code, argument, lam, model.padded)
    if model.kind == ORDINARY:
        return list_nonzero(share.listed, share.code, model.neurons)
    passes.mark_either(share.marks, share.code, at(state, offsets.sent), model.neurons)
    return list_nonzero(share.listed, share.marks, model.neurons)


@inlined
def _amount(model: Model, state: Doubles, share: Share, neuron: int, bar: float) -> float:
    """What a listed neuron sends. Its own variables are brought up to date."""
    if model.kind == ORDINARY:
        return share.code[neuron]
    own = at(state, neuron)
    offsets = model.offsets
    if model.kind in (INTEGER, GRADED):
        code = share.code[neuron]
        if model.kind == INTEGER and code != 0:
            code = _integer_code(model, at(state, offsets.u), neuron)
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
