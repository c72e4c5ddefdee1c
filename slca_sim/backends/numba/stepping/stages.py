"""The stages of one Runge-Kutta step, for the dense path, the working set and the adjoint alike."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from slca_sim.backends.numba.equation.field import evaluate
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.runtime.jit import inlined, section
from slca_sim.backends.numba.runtime.simd import at, fma, if_greater, load, splat, store, total, vector_length
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Reals, integers
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.integrators.control import EVIDENCE_FLOOR

System = TypeVar("System")


class Stages(NamedTuple):
    """Where a step's evaluations lie. Stage 0 is the start, which is given, and the last stage is the new state.

    Only the stage before is ever read again, so later stages may take two rows of `states` or `codes` in turn.
    """

    states: Matrix  # a row for each stage
    codes: Matrix
    slopes: Reals
    slope_stride: int  # from one stage to the next
    noiseless_slope: Reals  # that of stage 0, before any noise joined it
    width: int  # numbers in a state
    neurons: int  # how many of those, from the first on, are potentials; both fill whole vectors


class Steps(NamedTuple):
    """The step that each lane is taking."""

    starts: Doubles
    lengths: Doubles
    ends: Doubles
    times: Doubles  # of the stage under way; it follows from the others, and only a ramp needs it
    unstable: Ints  # 1 if a fixed step looked unstable, else 0

    @classmethod
    def fitting(cls, lanes: int) -> "Steps":
        return cls(
            starts=np.zeros(lanes),
            lengths=np.zeros(lanes),
            ends=np.zeros(lanes),
            times=np.zeros(lanes),
            unstable=integers(lanes),
        )


class Point(NamedTuple):
    """One evaluation."""

    u: Reals
    a: Reals
    slope: Reals


def stage_loop(
    evaluation: Callable[[System, int, Reals, Reals, Reals], None],
) -> Callable[[System, Rule, Stages, Steps, Ints, int], None]:
    """The stage loop around `evaluation(system, count, u, a, slope)`. Nothing is called through a pointer."""

    @section
    def take_stages(system: System, rule: Rule, stages: Stages, steps: Steps, lane_rows: Ints, count: int) -> None:
        """Take one step in each of `count` lanes, which start at `lane_rows` within every stage."""
        for lane in range(count):
            steps.unstable[lane] = 0
        start = row(stages.states, 0)
        before = Point(u=start, a=row(stages.codes, 0), slope=stages.noiseless_slope)
        for stage in range(1, rule.stages + 1):
            slope = at(stages.slopes, stage * stages.slope_stride)
            here = Point(u=row(stages.states, stage), a=row(stages.codes, stage), slope=slope)
            weights = at(rule.weights, stage * (rule.stages + 1))
            for lane in range(count):
                own = lane_rows[lane]
                within = steps.starts[lane] + rule.nodes[stage] * steps.lengths[lane]
                steps.times[lane] = within if stage < rule.stages else steps.ends[lane]
                slopes = Slopes(first=at(stages.slopes, own), stride=stages.slope_stride, terms=stage)
                combine(at(here.u, own), at(start, own), steps.lengths[lane], weights, slopes, stages.width)
            evaluation(system, count, here.u, here.a, here.slope)
            if not rule.adaptive:
                for lane in range(count):
                    evidence = collect_evidence(before, here, lane_rows[lane], stages.neurons)
                    steps.unstable[lane] |= looks_unstable(rule, steps.lengths[lane], evidence)
            before = here

    return take_stages


class Slopes(NamedTuple):
    """Evenly spaced rows to sum."""

    first: Reals
    stride: int
    terms: int


@inlined
def combine(out: Reals, base: Reals, length: float, weights: Doubles, slopes: Slopes, padded: int) -> None:
    """`out = base + length · Σ weights[k]·slopes[k]`. The sum is formed first, so that `base` is rounded only once."""
    leading = splat(out, length * weights[0])
    for i in range(0, padded, vector_length(out)):
        change = leading * load(slopes.first, i)
        for k in range(1, slopes.terms):
            change = fma(splat(out, length * weights[k]), load(slopes.first, k * slopes.stride + i), change)
        store(out, i, load(base, i) + change)


class Evidence(NamedTuple):
    """The sums over neurons that the test of `integrators.control` for instability needs."""

    size: float  # Δa·Δa
    along: float  # Δa·Δu
    decay: float  # −Δa·Δ(du/dt)
    level: float  # u·u, where the code has changed


@inlined
def collect_evidence(before: Point, after: Point, first: int, padded: int) -> Evidence:
    """From two successive evaluations, in one pass over the lane at `first`."""
    zero = splat(after.u, 0.0)
    size = zero
    along = zero
    decay = zero
    level = zero
    for i in range(first, first + padded, vector_length(after.u)):
        change = load(after.a, i) - load(before.a, i)
        u = load(after.u, i)
        size = fma(change, change, size)
        along = fma(change, u - load(before.u, i), along)
        decay = fma(change, load(before.slope, i) - load(after.slope, i), decay)
        level = level + if_greater(change * change, zero, u * u, zero)
    return Evidence(size=total(size), along=total(along), decay=total(decay), level=total(level))


@inlined
def looks_unstable(rule: Rule, length: float, evidence: Evidence) -> bool:
    step_decay = length * evidence.decay
    if not step_decay >= rule.unstable_decay * evidence.along:
        return False
    evident = evidence.size > (EVIDENCE_FLOOR * rule.epsilon) ** 2 * evidence.level
    return evident and step_decay * rule.steepest >= rule.unstable_decay * evidence.size


take_network_stages = stage_loop(evaluate)
