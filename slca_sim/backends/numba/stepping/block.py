"""One block of steps on a working set: the few groups of a dense layer that are active or nearly so.

A silent neuron only filters the activity of the others. From the start of a block, where the state is `u⁰`, the code
`a⁰` and the velocity `f⁰ = τ du/dt`, every neuron is at

    u = u⁰ + g·f⁰ − W m        with        τ g' = 1 − g        and        τ m' = a − a⁰ − m.

That is linear, so it holds exactly at every stage of any Runge-Kutta method that carries the number `g` and the
filtered code `m` along. A block therefore steps only the state `(u, m, g)` of its set. It holds for any `W`,
and `filters` extends it to neurons that differ in `τ`, and `jitter` to noise.
"""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.groups import Selection, gather, group_squares
from slca_sim.backends.numba.linalg.matrix import Matrix, part, row
from slca_sim.backends.numba.linalg.product import only_row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, dot
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at, fma, if_greater, larger, largest, load, splat, total, vector_length
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.stepping.compact import CompactSystem, evaluate_set, gather_set
from slca_sim.backends.numba.stepping.deviation import measure_couplings
from slca_sim.backends.numba.stepping.gaussian import hashed
from slca_sim.backends.numba.stepping.jitter import add_to_set, step_jitter
from slca_sim.backends.numba.stepping.job import Job, Outcome
from slca_sim.backends.numba.stepping.rule import Estimate, Rule, group_error, has_vanished, plan_step, step_factor
from slca_sim.backends.numba.stepping.stages import Slopes, Stages, combine, stage_loop
from slca_sim.backends.numba.stepping.workspace import History, Workspace, state_width

REST_MARGIN = 1.01  # a block ends once its set is this near to the speed of rest

_take_set_stages = stage_loop(evaluate_set)


class _Outside(NamedTuple):
    """The largest values among the groups that are not in the set."""

    speed: float  # ‖f⁰_i‖
    norm: float  # ‖Φ_i‖₂, or under own weights a norm of those from the set


@section
def run_block(system: CompactSystem, rule: Rule, job: Job, work: Workspace, sample: int, span: float) -> Outcome:
    """Step for about `span` time constants, and leave every evaluation in the history."""
    history = work.history
    size = system.chosen.padded
    rate = history.filters.fastest
    rest_speed = job.state.rest_speed[sample]
    most_steps = min(history.filters.most_steps, rule.max_steps - job.state.steps[sample])
    outside = _measure_outside(system.layer, work, system.chosen) if rule.adaptive else _Outside(speed=0.0, norm=0.0)
    _open(system, rule, work)

    start = job.state.t[sample]
    history.times[0] = start
    t = start
    proposed = job.state.next_step[sample]
    steps = 0
    rejected = 0
    unstable_steps = 0
    while steps < most_steps and t < job.end and (t - start) * rate < span and not has_vanished(rule, t, proposed):
        length, end = plan_step(rule, job.origin, job.end, t, proposed)
        stages = _stages_from(history, steps * rule.stages, size, noisy=rule.noise != 0)
        if rule.noise:
            key = hashed(job.state.noise_keys[sample], job.state.steps[sample] + steps)
            step_jitter(system.layer, work.jitter, key, rule.noise, length, steps)
            copy(stages.noiseless_slope, stages.slopes, size)
            add_to_set(work.jitter, stages.slopes, 1.0, work.jitter.kicks, system.chosen)
        history.step.lengths[0] = length
        _take_set_stages(system, rule, stages, history.step, only_row(), 1)
        if rule.adaptive:
            estimate = _estimate_error(system, rule, work, stages, length, outside)
            error = group_error(
                rule, job.state.atol_unit[sample], estimate, size, system.chosen.members, work.whole.scratch
            )
            proposed = length * step_factor(rule, error)
            if error > 1:
                rejected += 1
                continue
        history.lengths[steps] = length
        history.times[steps + 1] = end
        t = end
        steps += 1
        unstable_steps += history.step.unstable[0]
        # The whole layer may have settled once the set has, and only the end of a block can tell.
        slope = at(stages.slopes, rule.stages * stages.width)
        if rest_speed >= 0 and _speed(slope, system.compact.rates, size) <= REST_MARGIN * rest_speed:
            break
    return Outcome(steps=steps, rejected=rejected, unstable_steps=unstable_steps, next_step=proposed)


@section
def _open(system: CompactSystem, rule: Rule, work: Workspace) -> None:
    """Make the block's first evaluation, with `m` and `g` at zero."""
    history = work.history
    size = system.chosen.padded
    width = state_width(history, size)
    for stage in range(rule.stages + 1):
        history.stage_rows[stage] = stage * width
    gather_set(system, work.whole)
    gather(history.states, work.whole.u, system.chosen)
    clear(at(history.states, size), width - size)
    evaluate_set(system, 1, history.states, system.compact.start_code, history.slopes)
    copy(row(history.codes, 0), system.compact.start_code, size)


@inlined
def _stages_from(history: History, evaluation: int, size: int, noisy: bool) -> Stages:
    """Those of the step that starts at this evaluation. It starts where the last one ended, so nothing is copied."""
    width = state_width(history, size)
    slopes = at(history.slopes, evaluation * width)
    return Stages(
        states=Matrix(at(history.states, evaluation * width), history.stage_rows),
        codes=part(history.codes, evaluation % 2, 0),
        slopes=slopes,
        slope_stride=width,
        noiseless_slope=history.noiseless_slope if noisy else slopes,
        width=width,
        neurons=size,
    )


@routine
def _speed(slope: Reals, rates: Reals, size: int) -> float:
    """`‖τ du/dt‖` of the set. Its padding has no rate."""
    zero = splat(slope, 0.0)
    squares = zero
    for i in range(0, size, vector_length(slope)):
        velocity = if_greater(load(rates, i), zero, load(slope, i) / load(rates, i), zero)
        squares = fma(velocity, velocity, squares)
    return math.sqrt(total(squares))


@routine
def _measure_outside(layer: LayerData, work: Workspace, chosen: Selection) -> _Outside:
    whole = work.whole
    group_norms = layer.group_norms
    if work.own_weights:
        measure_couplings(layer, whole, chosen)
        group_norms = whole.bounds
    group_squares(whole.squares, whole.velocity, layer.padded, layer.members)
    zero = splat(whole.u, 0.0)
    squared_speeds = zero
    norms = zero
    for i in range(0, layer.padded, vector_length(whole.u)):
        in_set = load(whole.in_set, i)
        squared_speeds = larger(if_greater(in_set, zero, zero, load(whole.squares, i)), squared_speeds)
        norms = larger(if_greater(in_set, zero, zero, load(group_norms, i)), norms)
    return _Outside(speed=math.sqrt(largest(squared_speeds)), norm=largest(norms))


@section
def _estimate_error(
    system: CompactSystem, rule: Rule, work: Workspace, stages: Stages, length: float, outside: _Outside
) -> Estimate:
    """The step's error over all neurons, from the estimate `(e_u, e_m, e_g)`.

    Outside the set it is `e_g·f⁰ − Φ_i Φᵀ e_m`. Within the set the same relation gives `ΦΦᵀ e_m`, and so `‖Φᵀ e_m‖`,
    for one dot product. Under own weights it is `e_g·f⁰ − W e_m`, and `‖e_m‖` takes that place.
    """
    size = stages.neurons
    scratch = work.whole.scratch
    error = work.history.error
    slopes = Slopes(first=stages.slopes, stride=stages.width, terms=rule.stages + 1)
    combine(error, work.history.zeros, length, rule.error_weights, slopes, stages.width)
    m_error = at(error, size)
    g_error = error[2 * size]
    if work.own_weights:
        square = dot(m_error, m_error, size)
    else:
        add_scaled(scratch, m_error, g_error, system.compact.velocity, size)
        square = abs(dot(m_error, scratch, size) - dot(m_error, error, size))
    unseen = abs(g_error) * outside.speed + outside.norm * math.sqrt(square)
    return Estimate(error=error, before=row(stages.states, 0), after=row(stages.states, rule.stages), unseen=unseen)
