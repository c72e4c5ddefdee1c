"""Unequal time constants on the working set: a few filters of the code serve every rate.

A silent neuron with the rate `r = middle + half_range·position` needs the `m` and `g` that `block` explains, filtered
at its own rate. Over one block they are so smooth in `r` that a short Chebyshev series in the position gives them to
rounding. So the set steps the coefficients `(m_k, g_k)`, each of which is called a filter. Equal rates need just one.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.simd import fma, load, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.integrators.control import Control

MOST_EVALUATIONS = 96  # in a block, whose history should stay in the second-level cache
MOST_FILTERS = {4: 7, 8: 15}  # by the bytes of the dtype; with one more row they fill whole tiles of the product
LEAST_TOLERANCE = 2.0**-46  # a smaller coefficient is lost in the rounding of its own measurement
SPARE_NODES = 16  # beyond the filters, for measuring the coefficients that are dropped


class Filters(NamedTuple):
    terms: int  # of the series
    middle: float  # of the rates
    half_range: float
    fastest: float
    most_steps: int  # in a block; up to here the series is exact to rounding
    polynomials: Matrix  # T_k at each neuron's position

    @classmethod
    def of(cls, layer: LayerData, control: Control, dtype: DTypeLike) -> "Filters":
        rates = layer.rates[: layer.neurons].astype(np.float64)
        half_range = np.ptp(rates) / 2
        middle = rates.min() + half_range
        terms = 1
        most_steps = max(1, MOST_EVALUATIONS // control.table.stages)
        positions = np.zeros(layer.padded)
        if half_range:
            terms, most_steps = _plan_series(middle, half_range, control, np.dtype(dtype))
            positions[: layer.neurons] = (rates - middle) / half_range
        return cls(
            terms=terms,
            middle=middle,
            half_range=half_range,
            fastest=rates.max(),
            most_steps=most_steps,
            polynomials=Matrix.of(chebyshev.chebvander(positions, terms - 1).T, dtype),
        )


def _plan_series(middle: float, half_range: float, control: Control, dtype: np.dtype) -> tuple[int, int]:
    """The fewest terms that allow the longest block of fixed steps, and the steps in that block."""
    stages = control.table.stages
    # One step and its last slope are polynomials in the rate, which so many terms hold in full.
    most_terms = max(MOST_FILTERS[dtype.itemsize], stages + 2)
    nodes = chebyshev.chebpts1(most_terms + SPARE_NODES)
    transform = chebyshev.chebvander(nodes, len(nodes) - 1) * 2 / len(nodes)
    steps = max(1, MOST_EVALUATIONS // stages)
    with np.errstate(over="ignore", invalid="ignore"):  # of a step that is too long, and that only ever gets cut short
        coefficients = _decays(-control.dt * (middle + half_range * nodes), control, steps) @ transform
    negligible = np.abs(coefficients).max(axis=1) <= max(np.finfo(dtype).eps, LEAST_TOLERANCE)
    exact_steps = [int(negligible[:, terms:].all(axis=1).cumprod().sum()) for terms in range(1, most_terms + 1)]
    if not exact_steps[-1]:
        return most_terms, 1
    return exact_steps.index(exact_steps[-1]) + 1, exact_steps[-1]


def _decays(exponents: np.ndarray, control: Control, steps: int) -> np.ndarray:
    """What the method makes of a decay from 1, at each stage and in its last slope: (steps, stages + 2, exponents)."""
    weights = control.table.extended
    stages = np.ones((len(weights), len(exponents)))
    for stage in range(1, len(weights)):
        stages[stage] += exponents * (weights[stage, :stage] @ stages[:stage])
    starts = stages[-1] ** np.arange(steps)[:, None, None]
    return starts * np.vstack([stages, exponents * stages[-1]])


@routine
def couple_filters(filters: Filters, states: Reals, slopes: Reals, width: int) -> None:
    """Fill in the slopes of several filters, `width` numbers apart. The first comes with its slope at the middle rate.

    Each slope is the rate times a lag: how far the filter is behind its input, which only the first has. The position
    in the rate couples neighbours, since `position·T_k = (T_(k−1) + T_(k+1)) / 2`, but `position·T_0 = T_1`.
    """
    zero = splat(states, 0.0)
    middle = splat(states, filters.middle)
    coupling = splat(states, filters.half_range / 2)
    for i in range(0, width, vector_length(states)):
        lag = load(slopes, i) / middle
        lag_below = zero
        for k in range(filters.terms):
            lag_above = zero - load(states, (k + 1) * width + i) if k + 1 < filters.terms else zero
            store(slopes, k * width + i, fma(coupling, lag_below + lag_above, middle * lag))
            lag_below = lag if k else lag + lag
            lag = lag_above


@routine
def sum_series(filters: Filters, coefficients: Matrix, padded: int) -> None:
    """Replace the first of a row for each filter by the series at each neuron's own rate."""
    first = row(coefficients, 0)
    for i in range(0, padded, vector_length(first)):
        summed = splat(first, 0.0)
        for k in range(filters.terms - 1, -1, -1):
            summed = fma(load(row(filters.polynomials, k), i), load(row(coefficients, k), i), summed)
        store(first, i, summed)
