"""The integer network.

    ρ = the nearest integer to ‖U_i‖      A = sign(U)·((|U|·(ρ − Λ) + ρ // 2) // ρ) where ρ > Λ, else 0
    D = B − U − rs(Wq·A, e) + c           Δ = rs(D, s)      c = D − Δ·2^s      U = saturate(U + Δ)

`rs(v, n)` is `v / 2^n` rounded to the nearest integer, with ties away from zero. Without the carry `c`, the state would
stop short of rest. The integers are held in float64, in which they are exact up to 2^53, so that any back end's matrix
product gives the same bits in any order.
"""

import math
from dataclasses import replace

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Array, namespace
from slca_sim.model.clocked.choices import WHOLE_BITS, FixedPoint
from slca_sim.model.clocked.neurons import Arrival, Neurons, Tick, Variables, nearest_integer
from slca_sim.model.clocked.wiring import Wiring
from slca_sim.model.features import Equation
from slca_sim.model.population import Population

MOST_EXACT = 2.0**50  # a few such integers, and a half, add up exactly
MOST_SHIFT = 62  # for weights that are only the rounding of zeros


class IntegerNeurons(Neurons):
    """A neuron sends the change of its `A`, so that `inhibition` is exactly `Wq·A`."""

    variables = ("u", "sent", "messages", "saturations", "inhibition", "carry")

    def __init__(self, dt: float, bits: FixedPoint, population: Population) -> None:
        super().__init__(dt)
        self.fraction_bits = bits.state_bits - WHOLE_BITS
        self.most = 2.0 ** (bits.state_bits - 1) - 1  # of either sign, so that `−x` gives `−a`
        self.step_shift = round(math.log2(float(np.min(population.tau)) / dt))
        exact = Wiring.of(population)
        self.weight_shift = _weight_shift(float(np.abs(exact.blocks).max()), bits.weight_bits)
        self.wiring = replace(exact, blocks=nearest_integer(exact.blocks * 2.0**self.weight_shift))
        largest_sum = self.wiring.largest_inflow() * 2 * self.most * 2.0 ** max(0, -self.weight_shift)
        if max(largest_sum, population.operator.members * self.most**2 / 4) > MOST_EXACT:
            raise ArgumentError(f"neuron: sums of {bits} would be too large to be exact in this layer. Use fewer bits.")

    def held(self, values: Array) -> Array:
        return nearest_integer(values * 2.0**self.fraction_bits)

    def start(self, u: Array, drive: Array) -> Variables:
        wanted = self.held(u)
        return {"u": self._saturated(wanted), "saturations": np.abs(wanted) > self.most}

    def send(self, state: Variables, tick: Tick) -> Array:
        code = thresholded(state["u"], tick.population)
        change = code - state["sent"]
        state["sent"] = code
        state["messages"] = state["messages"] + (change != 0)
        return change

    def receive(self, state: Variables, tick: Tick, arrival: Arrival) -> None:
        state["inhibition"] = inhibition = state["inhibition"] + arrival.inhibition
        way = tick.drive - state["u"] - nearest_integer(inhibition * 2.0**-self.weight_shift) + state["carry"]
        move = nearest_integer(way * 2.0**-self.step_shift)
        state["carry"] = way - move * 2.0**self.step_shift
        wanted = state["u"] + move + tick.noise
        state["u"] = self._saturated(wanted)
        state["saturations"] = state["saturations"] + (state["u"] != wanted)

    def potential(self, state: Variables) -> Array:
        return state["u"] * 2.0**-self.fraction_bits

    def code(self, state: Variables, population: Population, steps: int) -> Array:
        return thresholded(state["u"], population) * 2.0**-self.fraction_bits

    def _saturated(self, u: Array) -> Array:
        xp = namespace(u)
        return xp.minimum(xp.maximum(u, -self.most), self.most)


def thresholded(u: Array, population: Population) -> Array:
    """`A` from `U`, for a population whose `group_lam` is `Λ`. The hard threshold passes a group whole."""
    xp = namespace(u)
    groups = population.threshold.rectify(population.grouped(u))
    square = (groups * groups).sum(axis=-1, keepdims=True)
    strength = xp.floor(xp.sqrt(square) + 0.5)
    too_long = strength * (strength - 1) >= square  # the root may have been rounded up to a half
    strength = xp.maximum(strength - too_long, 1)
    amplitude = xp.maximum(strength - population.group_lam[:, None], 0)
    if population.threshold.kind == Equation.HARD:
        return (groups * (amplitude > 0)).reshape(u.shape)
    shrunk = xp.floor((xp.abs(groups) * amplitude + xp.floor(strength / 2)) / strength)
    return (xp.sign(groups) * shrunk).reshape(u.shape)


def _weight_shift(largest: float, bits: int) -> int:
    """The largest `e` for which `round(largest·2^e)` fits."""
    if largest == 0:
        return 0
    shift = bits - 1 - math.frexp(largest)[1]
    fits = math.floor(math.ldexp(largest, shift) + 0.5) < 2 ** (bits - 1)
    return min(shift if fits else shift - 1, MOST_SHIFT)
