"""The work of a step that covers every neuron. Each pass takes plain pointers and numbers, so LLVM vectorises it."""

import numpy as np

from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.structs import Doubles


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
def charge_up(charge: Doubles, marks: Doubles, u: Doubles, lam: Doubles, step: float, size: float, count: int) -> None:
    """Integrate, and mark the neurons that will fire."""
    for i in range(count):
        charged = charge[i] + step * (u[i] - lam[i])
        charge[i] = charged
        marks[i] = 1.0 if charged >= size else 0.0


@routine
def relax_current(
    u: Doubles, drive: Doubles, lateral: Doubles, rates: Doubles, sign: float, dt: float, tau: float, count: int
) -> None:
    """A firing rate's current. The sign is −1 for a twin."""
    for i in range(count):
        u[i] += rates[i] * (dt * (sign * drive[i] - u[i]) - tau * sign * lateral[i])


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
