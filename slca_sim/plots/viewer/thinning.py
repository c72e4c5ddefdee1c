"""Which times and which groups of a large run a page keeps."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from slca_sim.plots.runs.view import View
from slca_sim.plots.viewer.reading import Reading
from slca_sim.plots.viewer.stacks import MOST_PIXELS

MOST_TIMES = 256
FEWEST_TIMES = 8
MOST_NUMBERS_READ = 2**24  # of one sample's states and inputs, which are in memory together
MOST_UNITS = 400
FEWEST_UNITS = 4
MOST_NEURONS = 4096
MOST_NUMBERS_OF_ATOMS = 2**20  # that one sample needs in one layer


def most_times(views: Sequence[View]) -> int:
    numbers = sum(view.population.operator.neurons + view.population.operator.inputs for view in views)
    return int(np.clip(MOST_NUMBERS_READ // numbers, FEWEST_TIMES, MOST_TIMES))


def kept_times(count: int, most: int, *, evenly: bool) -> np.ndarray:
    """The indices of at most `most` among `count`, with the first and the last.

    Unless they are to lie `evenly`, they crowd at the start, where most happens under a constant input.
    """
    if count <= most:
        return np.arange(count)
    left_out_before = (count - most) * np.linspace(0, 1, most) ** (1 if evenly else 2)
    return np.arange(most) + left_out_before.round().astype(int)


def most_units(view: View) -> int:
    layer = view.run.model.layers[0]
    most = min(MOST_UNITS, MOST_NEURONS // layer.members)
    numbers_a_group = layer.members * min(math.prod(layer.basis.shape[2:]), 3 * MOST_PIXELS)
    if layer.groups * numbers_a_group > MOST_NUMBERS_OF_ATOMS:
        most = min(most, MOST_NUMBERS_OF_ATOMS // numbers_a_group)
    return max(most, FEWEST_UNITS)


def kept_units(readings: Sequence[Reading], groups: np.ndarray, needed: Collection[int]) -> np.ndarray:
    """Those of `groups` that are most active in any of the runs, or else nearest to it, strongest first.

    The `needed` ones are kept however weak they are.
    """
    view = readings[0].view
    operator = view.population.operator
    units = np.flatnonzero(np.isin(np.arange(operator.groups) % operator.kernels, groups))
    activity = np.zeros(len(units))
    strength = np.zeros(len(units))
    for reading in readings:
        if reading.sigma is not None:
            activity += _weight(reading.sigma)[units]
        if reading.strength is not None:
            strength += _weight(reading.strength)[units]
    ranked = units[np.lexsort((-strength, -activity))]
    return ranked[(np.arange(len(ranked)) < most_units(view)) | np.isin(ranked, list(needed))]


def _weight(values: np.ndarray) -> np.ndarray:
    """The mean over time plus the last value, so that the answer counts for more than the burst at the start."""
    known = np.where(np.isfinite(values), values, 0)
    return known.mean(axis=0, dtype=np.float64) + known[-1]
