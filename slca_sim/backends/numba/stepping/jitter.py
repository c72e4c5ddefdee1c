"""Noise on the working set. It reaches every neuron, but needs no row of `W`.

A silent neuron is linear, so it is where `block` puts it plus its jitter `n`: its own noise since the block began,
filtered by its leak. So every step draws for the whole layer, and the proof leaves room for each group's longest `n`.
"""

import math
from typing import NamedTuple

from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.groups import Selection, gather, group_squares
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import fma, larger, load, splat, sqrt, store, vector_length
from slca_sim.backends.numba.runtime.structs import STAGGER, Doubles, Reals, aligned
from slca_sim.backends.numba.stepping.noise import add_draws

# Noise also shakes the code, which the proof feels as a deviation. Both are in units of the noise's strength.
TYPICAL_DEVIATION = 0.3  # that blocks are sized for
FORECAST_DEVIATION = 0.6  # that a forecast leaves room for
FORECAST_TAIL = 1.8  # standard deviations, by which it expects a group's jitter to pass its usual length


class Jitter(NamedTuple):
    """One thread's memory, which is empty without noise."""

    steps: Matrix  # `n` at the start of each step, and at the end of the last; the first stays zero
    longest_squares: Reals  # of each neuron's group, so far
    kicks: Reals  # the noise of one step, as a slope
    scratch: Reals

    @classmethod
    def fitting(cls, layer: LayerData, most_steps: int, noise: float, dtype: DTypeLike) -> "Jitter":
        stride = layer.padded + STAGGER if noise else 0
        return cls(
            steps=Matrix.zeros(most_steps + 1, stride, dtype),
            longest_squares=aligned(stride, dtype),
            kicks=aligned(stride, dtype),
            scratch=aligned(stride, dtype),
        )


@inlined
def forecast_jitter(noise: float, members: int, g: float) -> float:
    """How much nearer to its threshold the proof may put a group, in a block that takes `g` so far."""
    standard_deviation = math.sqrt(g * (2 - g) / 2)
    return noise * (standard_deviation * (math.sqrt(members) + FORECAST_TAIL) + FORECAST_DEVIATION)


@routine
def step_jitter(layer: LayerData, jitter: Jitter, key: int, noise: float, length: float, step: int) -> None:
    """Draw the kicks of this step of the block, and follow them."""
    clear(jitter.kicks, layer.padded)
    add_draws(layer, jitter.kicks, key, 0, noise / math.sqrt(length))
    before = row(jitter.steps, step)
    after = row(jitter.steps, step + 1)
    for i in range(0, layer.padded, vector_length(after)):
        slope = load(jitter.kicks, i) - load(layer.rates, i) * load(before, i)
        store(after, i, fma(splat(after, length), slope, load(before, i)))
    if step == 0:
        clear(jitter.longest_squares, layer.padded)
    group_squares(jitter.scratch, after, layer.padded, layer.members)
    for i in range(0, layer.padded, vector_length(after)):
        store(jitter.longest_squares, i, larger(load(jitter.longest_squares, i), load(jitter.scratch, i)))


@routine
def add_to_set(jitter: Jitter, compact: Reals, factor: float, whole: Reals, chosen: Selection) -> None:
    """Add `factor` times the set's part of a row over the whole layer."""
    gather(jitter.scratch, whole, chosen)
    add_scaled(compact, compact, factor, jitter.scratch, chosen.padded)


@routine
def add_jitter_within(layer: LayerData, jitter: Jitter, out: Reals, step: int, length: float, weights: Doubles) -> None:
    """Add `n` inside a step, where its two slopes have these `weights`. The second has no kick yet."""
    before = row(jitter.steps, step)
    after = row(jitter.steps, step + 1)
    for i in range(0, layer.padded, vector_length(out)):
        n = fma(splat(out, weights[0]), load(after, i) - load(before, i), load(before, i))
        n = fma(splat(out, -length * weights[1]), load(layer.rates, i) * load(after, i), n)
        store(out, i, load(out, i) + n)


@routine
def widen_bounds(jitter: Jitter, out: Reals, scale: float, bounds: Reals, padded: int) -> None:
    """`scale` times the `bounds`, plus each group's longest jitter."""
    for i in range(0, padded, vector_length(out)):
        store(out, i, fma(splat(out, scale), load(bounds, i), sqrt(load(jitter.longest_squares, i))))
