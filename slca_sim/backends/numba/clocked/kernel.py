"""The loop over samples and steps.

It is fast because a step's dense work is a few vectorised passes over an aligned copy of one sample's state, which
stays in the cache for many steps. A row of weights is read only when its neuron sends, so the lateral work grows with
the messages.
"""

from slca_sim.backends.numba.clocked import passes
from slca_sim.backends.numba.clocked.job import Job, unpack_job
from slca_sim.backends.numba.clocked.receiving import receive
from slca_sim.backends.numba.clocked.sending import send
from slca_sim.backends.numba.linalg.vectors import copy, list_nonzero
from slca_sim.backends.numba.runtime.jit import kernel, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles, Prototype, Words


@kernel
def take_steps(words: Words, prototype: Prototype) -> None:
    job = unpack_job(words, 0, prototype)
    model = job.model
    state = job.share.state
    for sample in range(job.share.first_sample, job.share.end_sample):
        stored = at(job.steps.state, sample * job.steps.sample_size)
        for plane in range(model.variables):
            copy(at(state, plane * model.stride), at(stored, plane * model.neurons), model.neurons)
        copy(at(state, model.offsets.drive), at(job.steps.drive, sample * model.neurons), model.neurons)
        for step in range(job.steps.length):
            listed = send(job, state, sample, step)
            if model.delay:
                listed = _pass_through_line(job, stored, step)
            receive(job, state, sample, step, listed)
        for plane in range(model.variables):
            copy(at(stored, plane * model.neurons), at(state, plane * model.stride), model.neurons)


@section
def _pass_through_line(job: Job, stored: Doubles, step: int) -> int:
    """Exchange what was sent for what arrives, and list that."""
    model = job.model
    slot = at(stored, (model.variables + (job.steps.first + step) % model.delay) * model.neurons)
    passes.exchange(slot, job.share.amounts, model.neurons)
    return list_nonzero(job.share.listed, job.share.amounts, model.neurons)
