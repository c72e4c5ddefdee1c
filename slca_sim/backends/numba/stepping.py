"""The Runge-Kutta machinery that every kernel shares. It follows the rules in `integrators.control`."""

import math
from typing import Any, NamedTuple

import numpy as np

from slca_sim.backends.numba.jit import inlined, routine
from slca_sim.backends.numba.simd import at, choose, fma, lanes, load, splat, store, total
from slca_sim.backends.numba.structs import Doubles, Ints, Reals, unpacker
from slca_sim.backends.protocol import CAPPED, FAILED, RUNNING, SETTLED
from slca_sim.integrators.control import (
    EVIDENCE_FLOOR,
    GRID_SLACK,
    LEAST_FACTOR,
    MOST_FACTOR,
    SAFETY,
    SHORTEST_STEP,
    UNSTABLE_LEVEL,
    Control,
)
from slca_sim.model.noise import GOLDEN, MULTIPLIERS

# Columns of `State.path_notes`.
SPAN, CROWDED, STAY_UNTIL = range(3)
HINTS = 4


class Rule(NamedTuple):
    stages: int
    weights: Doubles  # the extended table
    adaptive: bool
    error: Doubles
    order: int
    dense: Doubles
    degree: int
    dt: float
    rtol: float
    atol: float
    max_steps: int
    noise: float
    strike_level: float
    epsilon: float

    @classmethod
    def of(cls, control: Control, dtype: Any) -> "Rule":
        table = control.table
        dense = np.ascontiguousarray(control.table.dense)
        return cls(
            table.stages,
            table.extended,
            table.adaptive,
            table.error,
            table.order,
            dense,
            dense.shape[1],
            control.dt,
            control.rtol,
            control.atol,
            control.max_steps,
            control.noise,
            UNSTABLE_LEVEL * table.stability_limit,
            float(np.finfo(dtype).eps),
        )


class Job(NamedTuple):
    """One call of `Stepper.advance`."""

    origin: float
    end: float
    until: float
    times: Doubles
    saves: int
    out: Reals
    samples: int
    neurons: int
    x: Reals
    drive: Reals  # Φx, if the lowest layer needs it, with sample k at drive_rows[k]
    drive_rows: Ints
    dense_cost: float  # multiply-adds of a dense evaluation; 0 where the working set can't be used
    queue: Ints  # the samples to work on
    queued: int
    flags: Ints  # stop, and the next place in the queue
    logged: int
    # The fields of `State`:
    u: Reals
    t: Doubles
    next_step: Doubles
    steps: Ints
    rejected: Ints
    unstable_steps: Ints
    status: Ints
    rest_speed: Doubles
    noise_keys: Ints
    path_notes: Doubles
    step_times: Doubles


unpack_rule = unpacker(Rule)
unpack_job = unpacker(Job)


@inlined
def next_step(rule: Rule, origin: float, end: float, t: float, proposed: float) -> tuple[float, float]:
    """The length and the end of the step from `t`."""
    if rule.adaptive:
        following = min(t + proposed, end)
        return following - t, following
    following = origin + (math.floor((t - origin) / rule.dt + GRID_SLACK) + 1) * rule.dt
    if following > end - GRID_SLACK * rule.dt:
        following = end
    return (rule.dt if abs(following - t - rule.dt) <= GRID_SLACK * rule.dt else following - t), following


@routine
def step_factor(rule: Rule, error: float) -> float:
    if not error < math.inf:
        return LEAST_FACTOR
    return max(LEAST_FACTOR, min(MOST_FACTOR, SAFETY * max(error, 1e-30) ** (-1.0 / rule.order)))


@inlined
def vanished(rule: Rule, t: float, proposed: float) -> bool:
    return rule.adaptive and (proposed < SHORTEST_STEP * t or proposed == 0)


@routine
def check_status(rule: Rule, job: Job, sample: int, speed: float) -> bool:
    """Stop the sample if it is due, and say whether it may take a step. `speed` is `‖τ du/dt‖`."""
    t = job.t[sample]
    if not speed < math.inf or (t < job.end and vanished(rule, t, job.next_step[sample])):
        job.status[sample] = FAILED
    elif speed <= job.rest_speed[sample]:
        job.status[sample] = SETTLED
    elif t < job.end and job.steps[sample] >= rule.max_steps:
        job.status[sample] = CAPPED
    return job.status[sample] == RUNNING and t < job.until


@routine
def first_save(job: Job, t: float) -> int:
    """The first row at or after `t`."""
    low = 0
    high = job.saves
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if job.times[middle] < t else (low, middle)
    return low


@inlined
def combine(
    out: Reals, base: Reals, h: float, weights: Doubles, slopes: Reals, stride: int, terms: int, padded: int
) -> None:
    """`out = base + h Σ weights[j]·slopes[j]`. The sum is formed first, so that `base` is rounded only once."""
    leading = splat(out, h * weights[0])
    for i in range(0, padded, lanes(out)):
        change = leading * load(slopes, i)
        for j in range(1, terms):
            change = fma(splat(out, h * weights[j]), load(slopes, j * stride + i), change)
        store(out, i, load(base, i) + change)


@inlined
def stage_weights(rule: Rule, stage: int) -> Doubles:
    return at(rule.weights, stage * (rule.stages + 1))


@routine
def dense_weights(rule: Rule, out: Doubles, fraction: float) -> None:
    for stage in range(rule.stages + 1):
        value = 0.0
        for power in range(rule.degree - 1, -1, -1):
            value = (value + rule.dense[stage * rule.degree + power]) * fraction
        out[stage] = value


@inlined
def looks_unstable(
    rule: Rule,
    h: float,
    u: Reals,
    a: Reals,
    slope: Reals,
    u_before: Reals,
    a_before: Reals,
    slope_before: Reals,
    padded: int,
) -> bool:
    """Whether two successive evaluations look unstable."""
    zero = splat(u, 0.0)
    size = zero
    along = zero
    decay = zero
    level = zero
    for i in range(0, padded, lanes(u)):
        change = load(a, i) - load(a_before, i)
        state = load(u, i)
        size = fma(change, change, size)
        along = fma(change, state - load(u_before, i), along)
        decay = fma(change, load(slope_before, i) - load(slope, i), decay)
        level = level + choose(change * change, zero, state * state, zero)
    if not h * total(decay) >= rule.strike_level * total(along):
        return False
    return h * total(decay) >= rule.strike_level * total(size) and total(size) > (
        EVIDENCE_FLOOR * rule.epsilon
    ) ** 2 * total(level)


@routine
def mix(key: Any, counter: int) -> Any:
    z = np.uint64(key) + GOLDEN * np.uint64(counter + 1)
    z = (z ^ (z >> np.uint64(30))) * MULTIPLIERS[0]
    z = (z ^ (z >> np.uint64(27))) * MULTIPLIERS[1]
    return z ^ (z >> np.uint64(31))


@routine
def gaussian(key: Any, neuron: int) -> float:
    """The draw of `model.noise`, for the key of one sample at one step."""
    bits = mix(key, neuron)
    radius = math.sqrt(-2 * math.log((float(bits >> np.uint64(32)) + 0.5) / 2.0**32))
    return radius * math.cos(2 * math.pi * float(bits & np.uint64(0xFFFFFFFF)) / 2.0**32)
