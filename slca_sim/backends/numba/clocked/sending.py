"""The first half of a step: what each neuron sends.

A vectorised pass marks the few neurons that may send. The divisions and roundings are then done for those alone.
"""

import numpy as np

from slca_sim.backends.numba.clocked.job import COUNT, DELTA, GRADED, INTEGER, ORDINARY, SIGNED_RATE, Model, Share
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles
from slca_sim.model.clocked.spiking import HYSTERESIS


@inlined
def nearest_integer(value: float) -> float:
    return np.trunc(value + np.copysign(0.5, value))


@routine
def charge_up(model: Model, charge: Doubles, u: Doubles, marks: Doubles, keep: float) -> None:
    """Integrate and fire. Those that have reached a spike's size are marked, beside `keep` times the old marks."""
    step = model.dt / model.tau
    for i in range(model.neurons):
        charge[i] += step * (u[i] - model.lam[i])
        marks[i] = 1.0 if charge[i] >= model.size else keep * marks[i]


@routine
def mark_by_code(model: Model, state: Doubles, share: Share, index: int) -> None:
    """Find the code that is due, and mark the neurons that have one or have sent one."""
    u = at(state, model.offsets.u)
    lam = model.lam
    if model.kind == COUNT:
        charge = at(state, model.offsets.charge)
        step = model.dt / model.tau
        lam = share.lam
        for i in range(model.neurons):
            charge[i] += step * u[i]
            lam[i] = model.lam[i] * step * (index + 1)
        u = charge
    for i in range(model.neurons):
        share.argument[i] = u[i]
    activate(model.threshold, share.code, share.argument, lam, model.padded)
    sent = share.code if model.kind == ORDINARY else at(state, model.offsets.sent)
    for i in range(model.neurons):
        share.marks[i] = 1.0 if (share.code[i] != 0) | (sent[i] != 0) else 0.0


@inlined
def amount_of(model: Model, state: Doubles, share: Share, neuron: int, bar: float) -> float:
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
        return nearest_integer(owed)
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
