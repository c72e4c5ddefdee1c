"""One call of `Stepper.advance` as kernels see it, and the bookkeeping that both paths share."""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.inputs import Inputs
from slca_sim.backends.numba.linalg.vectors import copy
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Reals, unpacker
from slca_sim.backends.numba.runtime.threads import Queue, is_set
from slca_sim.backends.numba.stepping.far_rows import FAR_BYTES, copy_past_cache
from slca_sim.backends.numba.stepping.rule import Rule, has_vanished
from slca_sim.backends.protocol import CAPPED, FAILED, RUNNING, SETTLED, Leg, State
from slca_sim.integrators.control import PATH_NOTES

# Columns of `State.path_notes`.
SPAN = 0  # of the next block, in time constants; 0 before the first
CROWDED = 1  # 1 while the sample belongs to the dense path
STAY_UNTIL = 2  # the count of steps before which it does not come back


class Progress(NamedTuple):
    """The arrays of `State`."""

    u: Reals
    t: Doubles
    next_step: Doubles
    steps: Ints
    rejected: Ints
    unstable_steps: Ints
    status: Ints
    rest_speed: Doubles
    atol_unit: Doubles
    noise_keys: Ints
    path_notes: Doubles
    step_times: Doubles
    logged_steps: int  # columns of `step_times`

    @classmethod
    def of(cls, state: State) -> "Progress":
        arrays = state._asdict() | {"noise_keys": state.noise_keys.view(np.int64)}
        return cls(**arrays, logged_steps=state.step_times.shape[1])


class Saves(NamedTuple):
    times: Doubles
    length: int  # of `times`
    out: Reals  # (times, samples, neurons)
    first_sample: int  # that `out` holds
    samples: int
    neurons: int
    is_far: bool  # `out` is too large for any cache

    @classmethod
    def of(cls, state: State, leg: Leg) -> "Saves":
        samples, neurons = state.u.shape
        first, last, _ = leg.samples.indices(samples)
        return cls(
            times=leg.times,
            length=len(leg.times),
            out=leg.out,
            first_sample=first,
            samples=last - first,
            neurons=neurons,
            is_far=leg.out.nbytes >= FAR_BYTES,
        )


class Firing(NamedTuple):
    """Which neurons have been active at any stage, for a gradient. Only the working set notes them."""

    present: bool = False
    neurons: Reals = None  # (samples, neurons): 1 for those
    steps: Ints = None  # (samples,): how many of a sample's steps that covers


class Job(NamedTuple):
    origin: float  # of the grid of fixed steps
    end: float  # of the segment
    until: float
    neurons: int  # in the whole network, without padding
    inputs: Inputs
    state: Progress
    saves: Saves
    has_working_set: bool
    dense_cost: float  # multiply-adds of one dense evaluation, which the working set has to beat
    queued_samples: Ints
    queue: Queue  # of places in `queued_samples`
    firing: Firing = Firing()


unpack_job = unpacker(Job)


class Outcome(NamedTuple):
    """What came of some attempts to step one sample."""

    steps: int  # accepted
    rejected: int
    unstable_steps: int
    next_step: float


@inlined
def notes_of(state: Progress, sample: int) -> Doubles:
    return at(state.path_notes, sample * PATH_NOTES)


@routine
def commit(state: Progress, sample: int, outcome: Outcome, step_ends: Doubles) -> None:
    """Count the steps, and move the sample's time to the end of the last."""
    for step in range(outcome.steps):
        if state.steps[sample] < state.logged_steps:
            state.step_times[sample * state.logged_steps + state.steps[sample]] = step_ends[step]
        state.t[sample] = step_ends[step]
        state.steps[sample] += 1
    state.rejected[sample] += outcome.rejected
    state.unstable_steps[sample] += outcome.unstable_steps
    state.next_step[sample] = outcome.next_step


@routine
def may_step(rule: Rule, job: Job, sample: int, speed: float) -> bool:
    """Stop the sample if it is due, and say whether it is to take a step. `speed` is `‖τ du/dt‖`."""
    state = job.state
    t = state.t[sample]
    unfinished = t < job.end
    if not speed < math.inf or (unfinished and has_vanished(rule, t, state.next_step[sample])):
        state.status[sample] = FAILED
    elif speed <= state.rest_speed[sample]:
        state.status[sample] = SETTLED
    elif unfinished and state.steps[sample] >= rule.max_steps:
        state.status[sample] = CAPPED
    return state.status[sample] == RUNNING and t < job.until and not is_set(job.queue.stop)


@routine
def first_save_after(saves: Saves, t: float) -> int:
    low = 0
    high = saves.length
    while low < high:
        middle = (low + high) // 2
        if saves.times[middle] <= t:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def saved_row(saves: Saves, save: int, sample: int) -> Reals:
    return at(saves.out, (save * saves.samples + sample - saves.first_sample) * saves.neurons)


@routine
def write_row(saves: Saves, save: int, sample: int, u: Reals) -> None:
    if saves.is_far:
        copy_past_cache(saved_row(saves, save, sample), u, saves.neurons)
    else:
        copy(saved_row(saves, save, sample), u, saves.neurons)
