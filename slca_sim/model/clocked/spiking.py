"""The four spike codes. `q` is a spike's size, and `h` the step over `tau`."""

import math

import numpy as np

from slca_sim.model.arrays import Array
from slca_sim.model.clocked.neurons import Arrival, Neurons, Tick, Variables, nearest_integer
from slca_sim.model.population import Population

HYSTERESIS = 0.25  # in spikes; without it, a `delta` neuron at rest flickers for ever
BAR_DECAY = 0.05  # of the `graded` bar, in each `tau`
LOWEST_BAR = 1e-6  # relative to the first


class SpikingNeurons(Neurons):
    """`sent` is the net count of spikes, and `spikes` counts them whatever their sign."""

    variables: tuple[str, ...] = ("u", "sent", "messages", "spikes")

    def __init__(self, dt: float, size: float, population: Population) -> None:
        super().__init__(dt)
        self.size = size
        self.tau = float(np.min(population.tau))  # firing rates, and the bar's decay, are per this time

    def _fire(self, state: Variables, spikes: Array) -> Array:
        state["sent"] = state["sent"] + spikes
        state["messages"] = state["messages"] + (spikes != 0)
        state["spikes"] = state["spikes"] + np.abs(spikes)
        return self.size * spikes


class Averaging(SpikingNeurons):
    """The code is a firing rate, the mean since time 0. `u` is the synaptic current, and `charge` accumulates it.

    A spike lowers `u` by `q·W` at once, and `u` returns to the drive with the neuron's own time constant.
    """

    variables: tuple[str, ...] = (*SpikingNeurons.variables, "charge")

    def start(self, u: Array, drive: Array) -> Variables:
        return {"u": drive}

    def receive(self, state: Variables, tick: Tick, arrival: Arrival) -> None:
        state["u"] = self._relaxed(state["u"], tick, tick.drive, arrival.inhibition) + tick.noise

    def code(self, state: Variables, population: Population, steps: int) -> Array:
        return state["sent"] * (self.size * self.tau / (max(steps, 1) * self.dt))

    def _relaxed(self, u: Array, tick: Tick, drive: Array, inhibition: Array) -> Array:
        return u + tick.population.rates * (self.dt * (drive - u) - self.tau * inhibition)


class Rate(Averaging):
    """Integrate and fire (Shapero et al., 2014; Tang, Lin and Davies, 2017), for a code that is never negative.

    charge += h(u − lam)      k = floor(charge / q), if that is positive      charge −= q·k
    """

    def send(self, state: Variables, tick: Tick) -> Array:
        return self._fire(state, self._discharge(state, "charge", state["u"], tick))

    def _discharge(self, state: Variables, name: str, u: Array, tick: Tick) -> Array:
        charge = state[name] + self.dt / self.tau * (u - tick.population.group_lam)
        spikes = np.floor(np.maximum(charge, 0) / self.size)
        state[name] = charge - self.size * spikes
        return spikes


class SignedRate(Rate):
    """Each atom has a twin neuron, whose atom is the negative and whose spikes count as negative.

    The weight between the two is `−‖φ‖²`, which is minus the neuron's weight on itself, less 1. They never fire in the
    same step, since the sum of their charges is never positive.
    """

    variables = (*Rate.variables, "twin_u", "twin_charge")

    def start(self, u: Array, drive: Array) -> Variables:
        return {"u": drive, "twin_u": -drive}

    def send(self, state: Variables, tick: Tick) -> Array:
        positive = self._discharge(state, "charge", state["u"], tick)
        negative = self._discharge(state, "twin_charge", state["twin_u"], tick)
        return self._fire(state, positive - negative)

    def receive(self, state: Variables, tick: Tick, arrival: Arrival) -> None:
        on_neuron = arrival.inhibition + np.minimum(arrival.amounts, 0)
        on_twin = -arrival.inhibition - np.maximum(arrival.amounts, 0)
        state["u"] = self._relaxed(state["u"], tick, tick.drive, on_neuron) + tick.noise
        state["twin_u"] = self._relaxed(state["twin_u"], tick, -tick.drive, on_twin) - tick.noise


class Count(Averaging):
    """A group thresholds its charge, with a `lam` that grows with time, and sends what keeps its count up with that.

    charge += h·u      k = round(T(charge, lam·t) / q − sent)
    """

    def send(self, state: Variables, tick: Tick) -> Array:
        population = tick.population
        step = self.dt / self.tau
        state["charge"] = charge = state["charge"] + step * state["u"]
        lam = step * (tick.steps + 1) * population.group_lam
        due = population.threshold.activate(population.grouped(charge), lam)
        return self._fire(state, nearest_integer(due.reshape(charge.shape) / self.size - state["sent"]))


class Tracking(SpikingNeurons):
    """The ordinary ODE, in which the others see the code as it was last sent. `inhibition` is `W` times that."""

    variables = (*SpikingNeurons.variables, "inhibition")

    def receive(self, state: Variables, tick: Tick, arrival: Arrival) -> None:
        state["inhibition"] = inhibition = state["inhibition"] + arrival.inhibition
        state["u"] = state["u"] + self.dt * tick.population.slope(state["u"], tick.drive - inhibition) + tick.noise


class Delta(Tracking):
    """With `d = T(u)/q − sent`, a neuron sends `k = trunc(d + sign(d)/4)` spikes."""

    def send(self, state: Variables, tick: Tick) -> Array:
        owed = tick.population.activate(state["u"]) / self.size - state["sent"]
        return self._fire(state, np.trunc(owed + HYSTERESIS * np.sign(owed)))

    def code(self, state: Variables, population: Population, steps: int) -> Array:
        return self.size * state["sent"]


class Graded(Tracking):
    """A neuron sends the change of its code once that passes a bar, or the code returns to 0. `sent` is the code.

    The bar starts at `size`, and falls with time. It starts again at each change of the input or the conditions.
    """

    def bar(self, index: int, calm_since: float) -> float:
        elapsed = max(0.0, index * self.dt - calm_since) / self.tau
        return self.size * max(math.exp(-BAR_DECAY * elapsed), LOWEST_BAR)

    def send(self, state: Variables, tick: Tick) -> Array:
        a = tick.population.activate(state["u"])
        change = a - state["sent"]
        sending = (np.abs(change) > self.bar(tick.steps, tick.calm_since)) | ((a == 0) & (change != 0))
        state["sent"] = np.where(sending, a, state["sent"])
        state["messages"] = state["messages"] + sending
        state["spikes"] = state["spikes"] + sending
        return change * sending

    def code(self, state: Variables, population: Population, steps: int) -> Array:
        return state["sent"]
