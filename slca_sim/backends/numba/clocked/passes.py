"""The work of a step that covers every neuron. LLVM vectorises the plain loops."""

import numpy as np

from slca_sim.backends.numba.clocked.job import Model
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import Vector, exceeds, larger, load, lowest_bit, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Doubles, Ints


@inlined
def nearest_integer(value: float) -> float:
    return np.trunc(value + np.copysign(0.5, value))


@routine
def scale(out: Doubles, factor: float, values: Doubles, count: int) -> None:
    for i in range(count):
        out[i] = factor * values[i]


@routine
def accumulate(out: Doubles, factor: float, values: Doubles, count: int) -> None:
    for i in range(count):
        out[i] += factor * values[i]


@routine
def exchange(left: Doubles, right: Doubles, count: int) -> None:
    for i in range(count):
        left[i], right[i] = right[i], left[i]


@routine
def mark_either(marks: Doubles, left: Doubles, right: Doubles, count: int) -> None:
    for i in range(count):
        marks[i] = 1.0 if (left[i] != 0) | (right[i] != 0) else 0.0


@routine
def list_charged(listed: Ints, charge: Doubles, twin_charge: Doubles, size: float, padded: int) -> int:
    """List the neurons of which either charge has reached `size`, and return how many they are."""
    count = 0
    for i in range(0, padded, vector_length(charge)):
        bits = _reached(larger(load(charge, i), load(twin_charge, i)), charge, size)
        while bits:
            listed[count] = i + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count


@inlined
def _reached(values: Vector, prototype: Doubles, size: float) -> int:
    """A bit for each that is at least `size`."""
    return exceeds(splat(prototype, size), values) ^ ((1 << vector_length(prototype)) - 1)


@routine
def charge_and_relax(model: Model, charge: Doubles, u: Doubles, drive: Doubles, sign: float, leak: Doubles) -> bool:
    """All that happens to a firing rate's neuron unless a spike arrives. Says whether any charge has reached `size`.

    The sign is −1 for a twin. In a silent step of the rate code this is the only pass, so it is written in vectors.
    """
    step = splat(u, model.dt / model.tau)
    direction = splat(u, sign)
    dt = splat(u, model.dt)
    rates = model.rates
    is_uniform = model.is_uniform
    size = model.size
    fired = 0
    for i in range(0, model.padded, vector_length(u)):
        current = load(u, i)
        own = 0 if is_uniform else i  # then the rest fits in the nearest cache
        charged = load(charge, i) + step * (current - load(leak, own))
        store(charge, i, charged)
        store(u, i, current + load(rates, own) * (dt * (direction * load(drive, i) - current)))
        fired |= _reached(charged, u, size)
    return fired != 0


@routine
def kick(u: Doubles, sign: float, lateral: Doubles, rates: Doubles, count: int) -> None:
    for i in range(count):
        u[i] += rates[i] * (sign * lateral[i])


@routine
def relax_potential(u: Doubles, drive: Doubles, inhibition: Doubles, rates: Doubles, dt: float, count: int) -> None:
    for i in range(count):
        u[i] += dt * ((drive[i] - inhibition[i] - u[i]) * rates[i])


@routine
def move_integers(
    u: Doubles, carry: Doubles, drive: Doubles, inhibition: Doubles, weight_scale: float, step_scale: float, count: int
) -> None:
    """Without saturation."""
    period = 1 / step_scale
    for i in range(count):
        way = drive[i] - u[i] - nearest_integer(inhibition[i] * weight_scale) + carry[i]
        move = nearest_integer(way * step_scale)
        carry[i] = way - move * period
        u[i] += move


@routine
def saturate(u: Doubles, saturations: Doubles, most: float, count: int) -> None:
    for i in range(count):
        wanted = u[i]
        is_over = abs(wanted) > most
        saturations[i] += 1.0 if is_over else 0.0
        u[i] = np.copysign(most, wanted) if is_over else wanted
