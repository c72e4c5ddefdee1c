"""The dense path: every neuron is stepped, and a tile of samples goes through the stages together.

Each sample has its own time and step. They go together so that a row of `W`, once fetched, serves all of them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.field import Field, FieldMemory, Lanes, evaluate
from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.vectors import copy, dot
from slca_sim.backends.numba.runtime.jit import kernel, routine, section
from slca_sim.backends.numba.runtime.simd import at, fma, load, splat, total, vector_length
from slca_sim.backends.numba.runtime.structs import STAGGER, Doubles, Prototype, Reals, Words, aligned, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, take
from slca_sim.backends.numba.stepping.crowding import returns_to_working_set
from slca_sim.backends.numba.stepping.job import (
    Job,
    Outcome,
    Saves,
    commit,
    first_save_after,
    may_step,
    saved_row,
    unpack_job,
)
from slca_sim.backends.numba.stepping.noise import add_noise
from slca_sim.backends.numba.stepping.rule import (
    Estimate,
    Rule,
    group_error,
    interpolation_weights,
    plan_step,
    step_factor,
    unpack_rule,
)
from slca_sim.backends.numba.stepping.stages import Slopes, Stages, Steps, combine, take_network_stages
from slca_sim.integrators.control import Control


class Tile(NamedTuple):
    """One thread's memory."""

    capacity: int  # lanes
    lane_stride: int
    lanes: Lanes
    steps: Steps
    stages: Stages
    mirrored: Stages  # those of the next step
    memory: FieldMemory
    combined: Reals  # an error estimate, or an interpolated state
    scratch: Reals
    zeros: Reals
    weights: Doubles  # of the slopes, for interpolation

    @classmethod
    def fitting(cls, layers: Sequence[LayerData], capacity: int, control: Control, dtype: DTypeLike) -> "Tile":
        width = sum(layer.padded for layer in layers)
        lane_stride = width + STAGGER
        stage_stride = capacity * lane_stride
        evaluations = control.table.stages + 1
        # The start keeps its place, and the other stages take two more in turn, which stay in the cache.
        places = np.array([0, *(1 + stage % 2 for stage in range(control.table.stages))])
        slopes = aligned(evaluations * stage_stride, dtype)
        stages = Stages(
            states=Matrix(aligned(3 * stage_stride, dtype), places * stage_stride),
            codes=Matrix(aligned(3 * stage_stride, dtype), places * stage_stride),
            slopes=slopes,
            slope_stride=stage_stride,
            noiseless_slope=aligned(stage_stride, dtype) if control.noise else slopes,
            width=width,
            neurons=width,
        )
        steps = Steps.fitting(capacity)
        return cls(
            capacity=capacity,
            lane_stride=lane_stride,
            lanes=Lanes.fitting(capacity)._replace(times=steps.times),
            steps=steps,
            stages=stages,
            mirrored=_mirror(stages, control.table.stages, bool(control.noise)),
            memory=FieldMemory.fitting(layers, capacity, dtype),
            combined=aligned(width, dtype),
            scratch=aligned(width, dtype),
            zeros=aligned(width, dtype),
            weights=np.zeros(evaluations),
        )


_unpack_tile = unpacker(Tile)


def _mirror(stages: Stages, last: int, noisy: bool) -> Stages:
    """The same memory, with the first stage in the place of the last. So a step starts with no copying."""
    rows = stages.states.rows
    swapped = np.select([rows == rows[0], rows == rows[last]], [rows[last], rows[0]], rows)
    slopes = stages.slopes[last * stages.slope_stride :]
    return stages._replace(
        states=stages.states._replace(rows=swapped),
        codes=stages.codes._replace(rows=swapped),
        slopes=slopes,
        slope_stride=-stages.slope_stride,
        noiseless_slope=stages.noiseless_slope if noisy else slopes,
    )


class _Taken(NamedTuple):
    """The step that one lane has just taken."""

    start: float
    length: float
    end: float
    before: Reals  # the state at the start
    after: Reals
    slopes: Slopes


@kernel
def advance(layers: Words, rule_words: Words, job_words: Words, tile_words: Words, prototype: Prototype) -> None:
    """Step the queued samples until each stops, reaches `until`, or goes back to the working set."""
    rule = unpack_rule(rule_words, 0, prototype)
    job = unpack_job(job_words, 0, prototype)
    tile = _unpack_tile(tile_words, 0, prototype)
    field = Field(layers=layers, inputs=job.inputs, lanes=tile.lanes, memory=tile.memory)
    while True:
        first = take(job.queue, tile.capacity)
        if first == NO_WORK:
            return
        count = min(tile.capacity, job.queue.length - first)
        stages = tile.stages
        following = tile.mirrored
        _fill_lanes(layers, job, tile, first, count)
        evaluate(field, count, row(stages.states, 0), row(stages.codes, 0), stages.slopes)
        count = _keep_running_lanes(layers, rule, job, tile, stages, count, stepped=False)
        while count:
            _plan_steps(layers, rule, job, tile, stages, count)
            take_network_stages(field, rule, stages, tile.steps, tile.lanes.rows, count)
            count = _keep_running_lanes(layers, rule, job, tile, stages, count, stepped=True)
            taken = stages
            stages = following
            following = taken


@section
def _fill_lanes(layers: Words, job: Job, tile: Tile, first: int, count: int) -> None:
    for lane in range(count):
        own = lane * tile.lane_stride
        sample = job.queued_samples[first + lane]
        tile.lanes.rows[lane] = own
        tile.lanes.samples[lane] = sample
        tile.lanes.times[lane] = job.state.t[sample]
        _pad(layers, at(row(tile.stages.states, 0), own), at(job.state.u, sample * job.neurons))


@section
def _plan_steps(layers: Words, rule: Rule, job: Job, tile: Tile, stages: Stages, count: int) -> None:
    state = job.state
    for lane in range(count):
        own = tile.lanes.rows[lane]
        sample = tile.lanes.samples[lane]
        length, end = plan_step(rule, job.origin, job.end, state.t[sample], state.next_step[sample])
        tile.steps.starts[lane] = state.t[sample]
        tile.steps.lengths[lane] = length
        tile.steps.ends[lane] = end
        if rule.noise:
            # The test for instability needs the slope without it.
            slope = at(stages.slopes, own)
            copy(at(stages.noiseless_slope, own), slope, stages.width)
            add_noise(layers, state, sample, rule.noise, length, slope)


@routine
def _keep_running_lanes(
    layers: Words, rule: Rule, job: Job, tile: Tile, stages: Stages, count: int, stepped: bool
) -> int:
    """Conclude any step just taken, and hand back the samples that are done. Returns how many lanes are left."""
    lanes = tile.lanes
    stage = rule.stages if stepped else 0
    running = 0
    for lane in range(count):
        own = lanes.rows[lane]
        sample = lanes.samples[lane]
        in_time = True
        if stepped:
            in_time = _conclude(layers, rule, job, tile, stages, lane)
        if in_time and _goes_on(layers, rule, job, stages, stage, own, sample):
            lanes.rows[running] = own
            lanes.samples[running] = sample
            running += 1
        else:
            _unpad(layers, at(job.state.u, sample * job.neurons), at(row(stages.states, stage), own))
    return running


@section
def _conclude(layers: Words, rule: Rule, job: Job, tile: Tile, stages: Stages, lane: int) -> bool:
    """Judge one lane's step, save from it and commit it. False if it went past `until`, and so is forgotten.

    The last stage is left with the state from which the lane goes on.
    """
    own = tile.lanes.rows[lane]
    sample = tile.lanes.samples[lane]
    step = _Taken(
        start=job.state.t[sample],
        length=tile.steps.lengths[lane],
        end=tile.steps.ends[lane],
        before=at(row(stages.states, 0), own),
        after=at(row(stages.states, rule.stages), own),
        slopes=Slopes(first=at(stages.slopes, own), stride=stages.slope_stride, terms=rule.stages + 1),
    )
    next_step = job.state.next_step[sample]
    accepted = True
    if rule.adaptive:
        error = _error(layers, rule, tile, step, job.state.atol_unit[sample])
        next_step = step.length * step_factor(rule, error)
        accepted = not error > 1
    if accepted:
        _save(layers, rule, job.saves, tile, sample, step)
        if step.end > job.until:
            copy(step.after, step.before, stages.width)
            return False
    else:
        copy(step.after, step.before, stages.width)
        copy(at(row(stages.codes, rule.stages), own), at(row(stages.codes, 0), own), stages.width)
        copy(at(step.slopes.first, rule.stages * stages.slope_stride), step.slopes.first, stages.width)
    outcome = Outcome(
        steps=int(accepted), rejected=int(not accepted), unstable_steps=tile.steps.unstable[lane], next_step=next_step
    )
    commit(job.state, sample, outcome, at(tile.steps.ends, lane))
    return True


@section
def _error(layers: Words, rule: Rule, tile: Tile, step: _Taken, atol_unit: float) -> float:
    combine(tile.combined, tile.zeros, step.length, rule.error_weights, step.slopes, tile.stages.width)
    worst = 0.0
    for index in range(len(layers)):
        layer = unpack_layer(layers, index, step.before)
        estimate = Estimate(
            error=at(tile.combined, layer.start),
            before=at(step.before, layer.start),
            after=at(step.after, layer.start),
            unseen=0.0,
        )
        worst = max(worst, group_error(rule, atol_unit, estimate, layer.padded, layer.members, tile.scratch))
    return worst


@section
def _save(layers: Words, rule: Rule, saves: Saves, tile: Tile, sample: int, step: _Taken) -> None:
    """Write the rows whose times the step covers."""
    for save in range(first_save_after(saves, step.start), first_save_after(saves, step.end)):
        t = saves.times[save]
        u = step.after
        if t < step.end:
            u = tile.combined
            interpolation_weights(rule, tile.weights, (t - step.start) / (step.end - step.start))
            combine(u, step.before, step.length, tile.weights, step.slopes, tile.stages.width)
        _unpad(layers, saved_row(saves, save, sample), u)


@section
def _goes_on(layers: Words, rule: Rule, job: Job, stages: Stages, stage: int, own: int, sample: int) -> bool:
    slope = at(stages.slopes, stage * stages.slope_stride + own)
    # Without a test for settling, any norm shows whether the state is finite.
    speed = _speed(layers, slope) if job.state.rest_speed[sample] >= 0 else dot(slope, slope, stages.width)
    if not may_step(rule, job, sample, speed):
        return False
    return not returns_to_working_set(job, sample, at(row(stages.codes, stage), own), stages.width)


@routine
def _speed(layers: Words, slope: Reals) -> float:
    """`‖τ du/dt‖`."""
    squares = splat(slope, 0.0)
    for index in range(len(layers)):
        layer = unpack_layer(layers, index, slope)
        for i in range(0, layer.padded, vector_length(slope)):
            velocity = load(slope, layer.start + i) / load(layer.rates, i)
            squares = fma(velocity, velocity, squares)
    return math.sqrt(total(squares))


@routine
def _pad(layers: Words, padded: Reals, flat: Reals) -> None:
    """Copy a state from the caller's layout to ours, where every layer starts on a vector."""
    first_neuron = 0
    for index in range(len(layers)):
        layer = unpack_layer(layers, index, padded)
        copy(at(padded, layer.start), at(flat, first_neuron), layer.neurons)
        first_neuron += layer.neurons


@routine
def _unpad(layers: Words, flat: Reals, padded: Reals) -> None:
    first_neuron = 0
    for index in range(len(layers)):
        layer = unpack_layer(layers, index, padded)
        copy(at(flat, first_neuron), at(padded, layer.start), layer.neurons)
        first_neuron += layer.neurons
