"""The general kernel: every neuron is stepped, and a tile of samples goes through the stages together.

It runs whatever the working set can't: convolutions, hierarchies, noise, mismatch, and crowded dense layers.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from slca_sim.backends.numba.canvas import unpack_scratch
from slca_sim.backends.numba.field import count_active, evaluate, unpack_lanes
from slca_sim.backends.numba.jit import kernel, routine
from slca_sim.backends.numba.layers import unpack_layer
from slca_sim.backends.numba.simd import at, fetch_add, fma, is_set, lanes, load, splat, total
from slca_sim.backends.numba.stepping import (
    CROWDED,
    HINTS,
    STAY_UNTIL,
    Job,
    Rule,
    check_status,
    combine,
    dense_weights,
    first_save,
    gaussian,
    looks_unstable,
    mix,
    next_step,
    stage_weights,
    step_factor,
    unpack_job,
    unpack_rule,
)
from slca_sim.backends.numba.structs import Doubles, Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import copy, dot, peak
from slca_sim.backends.numba.working_set import is_crowded


class Tile(NamedTuple):
    """`states` and `codes` have three layers of lanes: the step's start, and two that the stages take in turn."""

    capacity: int  # lanes
    size: int  # of a padded state
    stride: int  # between lanes
    layer_stride: int  # between one stage's lanes and the next's
    states: Reals
    codes: Reals
    slopes: Reals  # one layer of lanes a stage
    spare: Reals
    second_spare: Reals
    zeros: Reals
    weights: Doubles
    h: Doubles
    following: Doubles
    struck: Ints

    @classmethod
    def fitting(cls, count: int, size: int, stages: int, dtype: Any) -> "Tile":
        stride = size + 16
        states, codes, slopes = (aligned(depth * count * stride, dtype) for depth in (3, 3, stages + 1))
        spares = aligned(size, dtype), aligned(size, dtype), aligned(size, dtype)
        return cls(
            count,
            size,
            stride,
            count * stride,
            states,
            codes,
            slopes,
            *spares,
            np.zeros(stages + 1),
            np.zeros(count),
            np.zeros(count),
            integers(count),
        )


_unpack_tile = unpacker(Tile)


@routine
def _transfer(words: np.ndarray, padded: Reals, flat: Reals, inwards: bool) -> None:
    """Copy between a padded state and the caller's layout."""
    position = 0
    for index in range(words.shape[0]):
        layer = unpack_layer(words, index, padded)
        inner = at(padded, layer.start)
        outer = at(flat, position)
        copy(inner if inwards else outer, outer if inwards else inner, layer.neurons)
        position += layer.neurons


@routine
def _speed(words: np.ndarray, slope: Reals) -> float:
    summed = splat(slope, 0.0)
    for index in range(words.shape[0]):
        layer = unpack_layer(words, index, slope)
        for i in range(0, layer.padded, lanes(slope)):
            value = load(slope, layer.start + i) / load(layer.rates, i)
            summed = fma(value, value, summed)
    return math.sqrt(total(summed))


@routine
def _add_noise(words: np.ndarray, rule: Rule, job: Job, sample: int, h: float, slope: Reals) -> None:
    key = mix(job.noise_keys[sample], job.steps[sample])
    position = 0
    for index in range(words.shape[0]):
        layer = unpack_layer(words, index, slope)
        for i in range(layer.neurons):
            slope[layer.start + i] += rule.noise * math.sqrt(layer.rates[i] / h) * gaussian(key, position + i)
        position += layer.neurons


@routine
def _error(words: np.ndarray, rule: Rule, tile: Tile, h: float, before: Reals, after: Reals, slopes: Reals) -> float:
    combine(tile.spare, tile.zeros, h, rule.error, slopes, tile.layer_stride, rule.stages + 1, tile.size)
    worst = 0.0
    for index in range(words.shape[0]):
        layer = unpack_layer(words, index, before)
        error = peak(tile.second_spare, at(tile.spare, layer.start), layer.padded, layer.members)
        old = peak(tile.second_spare, at(before, layer.start), layer.padded, layer.members)
        new = peak(tile.second_spare, at(after, layer.start), layer.padded, layer.members)
        if not error + new < math.inf:
            return math.inf
        worst = max(worst, error / (rule.atol + rule.rtol * max(old, new)))
    return worst


@routine
def _conclude(words: np.ndarray, rule: Rule, job: Job, tile: Tile, row: int, sample: int, last: int) -> bool:
    """Judge, sample and commit one lane's step, whose end is at `last`. False if the step went past `until`."""
    lane = row // tile.stride
    t = job.t[sample]
    h = tile.h[lane]
    following = tile.following[lane]
    before = at(tile.states, row)
    after = at(tile.states, last + row)
    slopes = at(tile.slopes, row)
    error = _error(words, rule, tile, h, before, after, slopes) if rule.adaptive else 0.0
    if error > 1:
        job.rejected[sample] += 1
        job.next_step[sample] = h * step_factor(rule, error)
        return True
    save = first_save(job, t)
    while save < job.saves and job.times[save] <= following:
        if job.times[save] > t:
            dense_weights(rule, tile.weights, (job.times[save] - t) / (following - t))
            combine(tile.spare, before, h, tile.weights, slopes, tile.layer_stride, rule.stages + 1, tile.size)
            out = at(job.out, (save * job.samples + sample) * job.neurons)
            _transfer(words, after if job.times[save] == following else tile.spare, out, False)
        save += 1
    if following > job.until:
        return False
    copy(before, after, tile.size)
    copy(at(tile.codes, row), at(tile.codes, last + row), tile.size)
    copy(slopes, at(slopes, rule.stages * tile.layer_stride), tile.size)
    if job.steps[sample] < job.logged:
        job.step_times[sample * job.logged + job.steps[sample]] = following
    job.t[sample] = following
    job.steps[sample] += 1
    job.unstable_steps[sample] += tile.struck[lane]
    if rule.adaptive:
        job.next_step[sample] = h * step_factor(rule, error)
    return True


@routine
def _goes_on(words: np.ndarray, rule: Rule, job: Job, tile: Tile, row: int, sample: int) -> bool:
    slope = at(tile.slopes, row)
    path_notes = at(job.path_notes, sample * HINTS)
    # Without a settling test, any norm shows whether the state is finite.
    speed = _speed(words, slope) if job.rest_speed[sample] >= 0 else dot(slope, slope, tile.size)
    if not check_status(rule, job, sample, speed):
        return False
    if job.dense_cost and job.steps[sample] >= path_notes[STAY_UNTIL] and job.steps[sample] % 4 == 0:
        active = count_active(at(tile.codes, row), tile.size)
        if not is_crowded(job, 1.15 * active, 1.6 * active):
            path_notes[CROWDED] = 0
            return False
    return True


@kernel
def advance(
    layers: np.ndarray,
    rule_words: np.ndarray,
    job_words: np.ndarray,
    tile_words: np.ndarray,
    lane_words: np.ndarray,
    scratch_words: np.ndarray,
    like: np.ndarray,
) -> None:
    rule = unpack_rule(rule_words, 0, like)
    job = unpack_job(job_words, 0, like)
    tile = _unpack_tile(tile_words, 0, like)
    batch = unpack_lanes(lane_words, 0, like)
    scratch = unpack_scratch(scratch_words, 0, like)
    while not is_set(job.flags):
        first = fetch_add(at(job.flags, 1), tile.capacity)
        count = min(tile.capacity, job.queued - first)
        if count <= 0:
            return
        for lane in range(count):
            row = lane * tile.stride
            sample = job.queue[first + lane]
            batch.rows[lane] = row
            batch.samples[lane] = sample
            _transfer(layers, at(tile.states, row), at(job.u, sample * job.neurons), True)
        evaluate(layers, batch, count, scratch, job.x, job.drive, job.drive_rows, tile.states, tile.codes, tile.slopes)
        last = 0  # where the end of the step just taken is; 0 before the first
        while count and not is_set(job.flags):
            live = 0
            for lane in range(count):
                row = batch.rows[lane]
                sample = batch.samples[lane]
                kept = last == 0 or _conclude(layers, rule, job, tile, row, sample, last)
                if kept and _goes_on(layers, rule, job, tile, row, sample):
                    batch.rows[live] = row
                    batch.samples[live] = sample
                    live += 1
                else:
                    _transfer(layers, at(tile.states, row), at(job.u, sample * job.neurons), False)
            count = live
            last = _step(layers, rule, job, tile, batch, count, scratch)


@routine
def _step(layers: np.ndarray, rule: Rule, job: Job, tile: Tile, batch: Any, count: int, scratch: Any) -> int:
    """Take the stages of one step in every lane, and return where its end is."""
    for index in range(count):
        lane = batch.rows[index] // tile.stride
        sample = batch.samples[index]
        tile.h[lane], tile.following[lane] = next_step(rule, job.origin, job.end, job.t[sample], job.next_step[sample])
        tile.struck[lane] = 0
        if rule.noise:
            # The noise joins the slope, so that interpolation includes it. The strike test needs the slope without.
            copy(
                at(tile.states, 2 * tile.layer_stride + batch.rows[index]),
                at(tile.slopes, batch.rows[index]),
                tile.size,
            )
            _add_noise(layers, rule, job, sample, tile.h[lane], at(tile.slopes, batch.rows[index]))
    here = 0
    for stage in range(1, rule.stages + 1):
        before = here
        here = (2 - stage % 2) * tile.layer_stride
        u = at(tile.states, here)
        a = at(tile.codes, here)
        slope = at(tile.slopes, stage * tile.layer_stride)
        for index in range(count):
            row = batch.rows[index]
            weights = stage_weights(rule, stage)
            combine(
                at(u, row),
                at(tile.states, row),
                tile.h[row // tile.stride],
                weights,
                at(tile.slopes, row),
                tile.layer_stride,
                stage,
                tile.size,
            )
        evaluate(layers, batch, count, scratch, job.x, job.drive, job.drive_rows, u, a, slope)
        earlier = at(tile.states, 2 * tile.layer_stride) if rule.noise else at(slope, -tile.layer_stride)
        for index in range(0 if rule.adaptive else count):
            row = batch.rows[index]
            lane = row // tile.stride
            u_before = at(tile.states, before + row)
            a_before = at(tile.codes, before + row)
            tile.struck[lane] |= looks_unstable(
                rule,
                tile.h[lane],
                at(u, row),
                at(a, row),
                at(slope, row),
                u_before,
                a_before,
                at(earlier, row),
                tile.size,
            )
    return here
