"""The second half of a step: messages travel along their senders' weights, and every potential moves."""

from slca_sim.backends.numba.clocked import passes
from slca_sim.backends.numba.clocked.job import COUNT, INTEGER, ORDINARY, RATE, SIGNED_RATE, Job, Links, Model
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles


@section
def receive(job: Job, state: Doubles, sample: int, step: int, arrivals: int) -> None:
    """So many neurons are listed, with their `amounts`."""
    model = job.model
    share = job.share
    # The other models send changes, which add up in their state.
    is_fresh = model.kind in (ORDINARY, RATE, SIGNED_RATE, COUNT)
    lateral = share.lateral if is_fresh else at(state, model.offsets.inhibition)
    for index in range(arrivals):
        _deliver(job.links, lateral, share.listed[index], share.amounts[share.listed[index]])

    _move(model, state, at(job.steps.drive, sample * model.neurons), lateral)
    if job.steps.noisy:
        _add_noise(model, state, at(job.steps.noise, (sample * job.steps.length + step) * model.neurons))
    if model.kind == INTEGER:
        saturations = at(state, model.offsets.saturations)
        passes.saturate(at(state, model.offsets.u), saturations, model.integers.most, model.neurons)

    for index in range(arrivals):
        if model.kind == SIGNED_RATE:
            _excite_twin(model, state, share.listed[index], share.amounts[share.listed[index]])
        share.amounts[share.listed[index]] = 0.0
    if is_fresh and arrivals:
        clear(lateral, model.neurons)


@section
def _deliver(links: Links, lateral: Doubles, neuron: int, amount: float) -> None:
    """Add one message to the lateral input. It touches only the positions that its sender reaches."""
    position = neuron // links.width
    row = neuron - position * links.width
    for link in range(links.first_links[position], links.first_links[position + 1]):
        weights = at(links.blocks, (links.kinds[link] * links.width + row) * links.width)
        passes.accumulate(at(lateral, links.targets[link] * links.width), amount, weights, links.width)


@section
def _move(model: Model, state: Doubles, drive: Doubles, lateral: Doubles) -> None:
    u = at(state, model.offsets.u)
    if model.kind in (RATE, SIGNED_RATE, COUNT):
        passes.relax_current(u, drive, lateral, model.rates, 1.0, model.dt, model.tau, model.neurons)
    elif model.kind == INTEGER:
        carry = at(state, model.offsets.carry)
        integers = model.integers
        passes.move_integers(u, carry, drive, lateral, integers.weight_scale, integers.step_scale, model.neurons)
    else:
        passes.relax_potential(u, drive, lateral, model.rates, model.dt, model.neurons)
    if model.kind == SIGNED_RATE:
        twin_u = at(state, model.offsets.twin_u)
        passes.relax_current(twin_u, drive, lateral, model.rates, -1.0, model.dt, model.tau, model.neurons)


@section
def _add_noise(model: Model, state: Doubles, noise: Doubles) -> None:
    passes.accumulate(at(state, model.offsets.u), 1.0, noise, model.neurons)
    if model.kind == SIGNED_RATE:
        passes.accumulate(at(state, model.offsets.twin_u), -1.0, noise, model.neurons)


@section
def _excite_twin(model: Model, state: Doubles, neuron: int, amount: float) -> None:
    """What a spike does to its sender's twin, beyond `W`."""
    twin = model.offsets.twin_u if amount > 0 else model.offsets.u
    state[twin + neuron] += model.rates[neuron] * model.tau * abs(amount)
