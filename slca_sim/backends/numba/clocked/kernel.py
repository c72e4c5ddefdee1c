"""The loop over samples and steps.

It is fast because a step's dense work is a few vectorised passes over one sample's state, which stays in the cache for
many steps. A row of weights is read only when its neuron sends, so the lateral work grows with the messages.
"""

from slca_sim.backends.numba.clocked import passes
from slca_sim.backends.numba.clocked.job import Job, unpack_job
from slca_sim.backends.numba.clocked.receiving import receive
from slca_sim.backends.numba.clocked.sending import send
from slca_sim.backends.numba.linalg.vectors import list_nonzero
from slca_sim.backends.numba.runtime.jit import kernel, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles, Prototype, Words


@kernel
def take_steps(words: Words, prototype: Prototype) -> None:
    job = unpack_job(words, 0, prototype)
    for sample in range(job.share.first_sample, job.share.end_sample):
        state = at(job.steps.state, sample * job.steps.sample_size)
        for step in range(job.steps.length):
            listed = send(job, state, sample, step)
            if job.model.delay:
                listed = _pass_through_line(job, state, step)
            receive(job, state, sample, step, listed)


@section
def _pass_through_line(job: Job, state: Doubles, step: int) -> int:
    """Exchange what was sent for what arrives, and list that."""
    model = job.model
    slot = at(state, model.offsets.line + (job.steps.first + step) % model.delay * model.neurons)
    passes.exchange(slot, job.share.amounts, model.neurons)
    return list_nonzero(job.share.listed, job.share.amounts, model.neurons)
