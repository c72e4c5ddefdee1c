"""The second half of a step: spikes travel along their senders' weights, and every potential moves."""

from slca_sim.backends.numba.clocked.job import Links, Model
from slca_sim.backends.numba.clocked.sending import nearest_integer
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles


@routine
def deliver(links: Links, lateral: Doubles, neuron: int, amount: float) -> None:
    """Add one message to the lateral input. It touches only the positions that its sender reaches."""
    position = neuron // links.width
    row = neuron - position * links.width
    for link in range(links.first_links[position], links.first_links[position + 1]):
        weights = at(links.blocks, (links.kinds[link] * links.width + row) * links.width)
        target = at(lateral, links.targets[link] * links.width)
        for i in range(links.width):
            target[i] += amount * weights[i]


@routine
def add_scaled_row(out: Doubles, factor: float, values: Doubles, count: int) -> None:
    for i in range(count):
        out[i] += factor * values[i]


@routine
def relax_current(model: Model, u: Doubles, sign: float, drive: Doubles, lateral: Doubles) -> None:
    """A firing rate's current. The sign is −1 for a twin."""
    for i in range(model.neurons):
        u[i] += model.rates[i] * (model.dt * (sign * drive[i] - u[i]) - model.tau * sign * lateral[i])


@inlined
def excite_twin(model: Model, state: Doubles, neuron: int, amount: float) -> None:
    """What a spike does to its sender's twin, beyond `W`."""
    twin = model.offsets.twin_u if amount > 0 else model.offsets.u
    state[twin + neuron] += model.rates[neuron] * model.tau * abs(amount)


@routine
def relax_potential(model: Model, u: Doubles, drive: Doubles, inhibition: Doubles) -> None:
    for i in range(model.neurons):
        u[i] += model.dt * ((drive[i] - inhibition[i] - u[i]) * model.rates[i])


@routine
def move_integers(model: Model, u: Doubles, carry: Doubles, drive: Doubles, inhibition: Doubles) -> None:
    """Without saturation."""
    integers = model.integers
    period = 1 / integers.step_scale
    for i in range(model.neurons):
        way = drive[i] - u[i] - nearest_integer(inhibition[i] * integers.weight_scale) + carry[i]
        move = nearest_integer(way * integers.step_scale)
        carry[i] = way - move * period
        u[i] += move


@routine
def saturate(u: Doubles, saturations: Doubles, most: float, count: int) -> None:
    for i in range(count):
        saturations[i] += 1.0 if abs(u[i]) > most else 0.0
        u[i] = min(max(u[i], -most), most)
