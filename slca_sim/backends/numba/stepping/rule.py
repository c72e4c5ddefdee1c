"""A Runge-Kutta method as kernels see it, and the rules of `integrators.control` for a step's length and error."""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.linalg.groups import longest_group
from slca_sim.backends.numba.linalg.vectors import add_scaled
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.structs import Doubles, Reals, unpacker
from slca_sim.integrators.control import (
    GRID_SLACK,
    LEAST_FACTOR,
    MOST_FACTOR,
    MOST_GRID_SLACK,
    MOTION_SHARE,
    SAFETY,
    SHORTEST_STEP,
    UNSTABLE_LEVEL,
    Control,
)
from slca_sim.model.times import SINGLE_ROUNDING

LEAST_ERROR = 1e-30  # keeps the power of a perfect step's error finite


class Rule(NamedTuple):
    stages: int
    weights: Doubles  # the extended table, (stages + 1, stages + 1)
    nodes: Doubles  # each stage's time, as a share of the step
    adaptive: bool
    error_weights: Doubles
    order: int
    interpolant: Doubles  # (stages + 1, degree)
    degree: int
    dt: float
    rtol: float
    atol: float
    least_share: float
    max_steps: int
    noise: float
    unstable_decay: float  # the `dt·μ` from which a step counts as unstable
    steepest: float  # a bound on the threshold's Jacobian
    epsilon: float  # of the dtype

    @classmethod
    def of(cls, control: Control, dtype: np.dtype) -> "Rule":
        table = control.table
        return cls(
            stages=table.stages,
            weights=table.extended,
            nodes=np.append(table.c, 1.0),
            adaptive=table.adaptive,
            error_weights=table.error,
            order=table.order,
            interpolant=np.ascontiguousarray(table.dense),
            degree=table.dense.shape[1],
            dt=control.dt,
            rtol=control.rtol,
            atol=control.atol,
            least_share=control.least_share,
            max_steps=control.max_steps,
            noise=control.noise,
            unstable_decay=UNSTABLE_LEVEL * table.stability_limit,
            steepest=control.steepest,
            epsilon=float(np.finfo(dtype).eps),
        )


unpack_rule = unpacker(Rule)


@inlined
def _grid_slack(rule: Rule, time: float) -> float:
    return min(max(SINGLE_ROUNDING * time / rule.dt, GRID_SLACK), MOST_GRID_SLACK)


@inlined
def plan_step(rule: Rule, origin: float, end: float, t: float, proposed: float) -> tuple[float, float]:
    """The length and the end of the step from `t`."""
    if rule.adaptive:
        following = min(t + proposed, end)
        return following - t, following
    following = origin + (math.floor((t - origin) / rule.dt + _grid_slack(rule, t)) + 1) * rule.dt
    if following > end - _grid_slack(rule, end) * rule.dt:
        following = end
    whole = abs(following - t - rule.dt) <= GRID_SLACK * rule.dt
    return (rule.dt if whole else following - t), following


class Estimate(NamedTuple):
    """One layer's part of a step, or that of its working set."""

    error: Reals
    before: Reals  # the state
    after: Reals
    unseen: float  # a bound on the error of any groups that are left out


@routine
def group_error(rule: Rule, atol_unit: float, step: Estimate, padded: int, members: int, scratch: Reals) -> float:
    """One layer's error, by which a step passes at 1 or less."""
    longest_error = longest_group(scratch, step.error, padded, members)
    longest_before = longest_group(scratch, step.before, padded, members)
    longest_after = longest_group(scratch, step.after, padded, members)
    if not longest_error + longest_after < math.inf:
        return math.inf
    add_scaled(scratch, step.after, -1.0, step.before, padded)
    longest_move = longest_group(scratch, scratch, padded, members)
    allowed = allowed_error(rule, atol_unit, max(longest_before, longest_after), longest_move)
    return max(longest_error, step.unseen) / allowed


@inlined
def allowed_error(rule: Rule, atol_unit: float, longest: float, longest_move: float) -> float:
    """For one layer, from the lengths of its longest group and of its longest move."""
    relative = rule.rtol * longest
    allowed = rule.atol * atol_unit + relative
    if MOTION_SHARE * longest_move < relative:
        allowed *= max(MOTION_SHARE * longest_move / relative, rule.least_share)
    return allowed


@routine
def step_factor(rule: Rule, error: float) -> float:
    """What multiplies a step whose error was `error`."""
    if not error < math.inf:
        return LEAST_FACTOR
    factor = SAFETY * max(error, LEAST_ERROR) ** (-1.0 / rule.order)
    return max(LEAST_FACTOR, min(MOST_FACTOR, factor))


@inlined
def has_vanished(rule: Rule, t: float, proposed: float) -> bool:
    return rule.adaptive and (proposed < SHORTEST_STEP * t or proposed == 0)


@routine
def interpolation_weights(rule: Rule, out: Doubles, fraction: float) -> None:
    """The weight of each slope, for the state at a fraction of the step."""
    for stage in range(rule.stages + 1):
        weight = 0.0
        for power in range(rule.degree - 1, -1, -1):
            weight = (weight + rule.interpolant[stage * rule.degree + power]) * fraction
        out[stage] = weight
