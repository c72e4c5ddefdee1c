"""The second half of a step: messages travel along their senders' weights, and every potential moves."""

from slca_sim.backends.numba.clocked import passes
from slca_sim.backends.numba.clocked.job import COUNT, INTEGER, ORDINARY, RATE, SIGNED_RATE, Job, Links, Model, Share
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at, load, store, vector_length
from slca_sim.backends.numba.runtime.structs import Doubles
from slca_sim.backends.numba.stepping.gaussian import gaussians, hashed


@section
def receive(job: Job, state: Doubles, sample: int, step: int, arrivals: int) -> None:
    """So many neurons are listed, with their `amounts`."""
    model = job.model
    share = job.share
    if model.kind in (RATE, SIGNED_RATE, COUNT):
        _kick_currents(job, state, arrivals)
    else:
        _move_potentials(job, state, arrivals)
    if job.steps.noisy:
        _add_noise(job, state, sample, step)
    if model.kind == INTEGER:
        saturations = at(state, model.offsets.saturations)
        passes.saturate(at(state, model.offsets.u), saturations, model.integers.most, model.neurons)

    for index in range(arrivals):
        share.amounts[share.listed[index]] = 0.0


@routine
def _deliver(links: Links, share: Share, arrivals: int, factor: float, out: Doubles) -> None:
    """Add `factor · W` times what arrives. A message touches only the positions that its sender reaches."""
    for index in range(arrivals):
        neuron = share.listed[index]
        amount = factor * share.amounts[neuron]
        position = neuron // links.width
        row = neuron - position * links.width
        for link in range(links.first_links[position], links.first_links[position + 1]):
            weights = at(links.blocks, (links.kinds[link] * links.width + row) * links.width)
            passes.accumulate(at(out, links.targets[link] * links.width), amount, weights, links.width)


@section
def _kick_currents(job: Job, state: Doubles, arrivals: int) -> None:
    """A firing rate's current has relaxed already, as it charged its neuron."""
    model = job.model
    share = job.share
    u = at(state, model.offsets.u)
    if not arrivals:
        return
    if model.is_uniform and model.kind != SIGNED_RATE:
        _deliver(job.links, share, arrivals, -model.tau * model.rates[0], u)
        return
    _deliver(job.links, share, arrivals, model.tau, share.lateral)
    passes.kick(u, -1.0, share.lateral, model.rates, model.neurons)
    if model.kind == SIGNED_RATE:
        passes.kick(at(state, model.offsets.twin_u), 1.0, share.lateral, model.rates, model.neurons)
        for index in range(arrivals):
            _excite_twin(model, state, share.listed[index], share.amounts[share.listed[index]])
    clear(share.lateral, model.neurons)


@section
def _move_potentials(job: Job, state: Doubles, arrivals: int) -> None:
    """Ordinary neurons send their whole code. The others send changes, which add up in their state."""
    model = job.model
    u = at(state, model.offsets.u)
    drive = at(state, model.offsets.drive)
    inhibition = job.share.lateral if model.kind == ORDINARY else at(state, model.offsets.inhibition)
    _deliver(job.links, job.share, arrivals, 1.0, inhibition)
    if model.kind == INTEGER:
        carry = at(state, model.offsets.carry)
        integers = model.integers
        passes.move_integers(u, carry, drive, inhibition, integers.weight_scale, integers.step_scale, model.neurons)
    else:
        passes.relax_potential(u, drive, inhibition, model.rates, model.dt, model.neurons)
    if model.kind == ORDINARY:
        clear(inhibition, model.neurons)


@section
def _add_noise(job: Job, state: Doubles, sample: int, step: int) -> None:
    model = job.model
    steps = job.steps
    noise = job.share.code  # which has served
    if model.kind == INTEGER:
        noise = at(steps.integer_noise, (sample * steps.length + step) * model.neurons)
    else:
        key = hashed(steps.noise_keys[sample], steps.first + step)
        for i in range(0, model.padded, vector_length(noise)):
            store(noise, i, load(steps.noise_spread, i) * gaussians(noise, key, i))
    passes.accumulate(at(state, model.offsets.u), 1.0, noise, model.neurons)
    if model.kind == SIGNED_RATE:
        passes.accumulate(at(state, model.offsets.twin_u), -1.0, noise, model.neurons)


@section
def _excite_twin(model: Model, state: Doubles, neuron: int, amount: float) -> None:
    """What a spike does to its sender's twin, beyond `W`."""
    twin = model.offsets.twin_u if amount > 0 else model.offsets.u
    state[twin + neuron] += model.rates[neuron] * model.tau * abs(amount)
