"""One Runge-Kutta step in plain array code, for NumPy and CuPy alike."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slca_sim.integrators.control import EVIDENCE_FLOOR, UNSTABLE_LEVEL
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.arrays import Array, namespace
from slca_sim.model.network import Network


class Point(NamedTuple):
    """One evaluation of the network, for a batch."""

    u: Array
    slope: Array
    a: Array

    @classmethod
    def at(cls, network: Network, u: Array, x: Array) -> "Point":
        return cls(u, *network.evaluate(u, x))


def runge_kutta_step(
    network: Network,
    inputs: Sequence[Array],
    table: ButcherTable,
    start: Point,
    step: Array | float,
    noise: Array | None = None,
) -> list[Point]:
    """The step's stages, from `start` to the new state. `inputs` has the rows of each after the first.

    `noise` is added to the first slope.
    """
    points = [start]
    slopes = [start.slope if noise is None else start.slope + noise]
    for row, x in zip(table.extended[1:].tolist(), inputs, strict=True):
        u = start.u + step * sum(weight * slope for weight, slope in zip(row, slopes, strict=False) if weight)
        points.append(Point.at(network, u, x))
        slopes.append(points[-1].slope)
    return points


def looks_unstable(points: list[Point], step: Array | float, table: ButcherTable, steepest: float) -> Array:
    """For each sample, whether the step looked unstable. `integrators.control` explains the test."""
    xp = namespace(points[0].u)
    floor = (EVIDENCE_FLOOR * float(np.finfo(points[0].u.dtype).eps)) ** 2
    result = xp.zeros(len(points[0].u), bool)
    for before, after in pairwise(points):
        change = after.a - before.a
        size = (change * change).sum(axis=1)
        along = xp.maximum((change * (after.u - before.u)).sum(axis=1), size / steepest)
        decay = (change * (before.slope - after.slope)).sum(axis=1)
        evident = size > floor * (after.u * after.u * (change != 0)).sum(axis=1)
        result |= evident & (step * decay >= UNSTABLE_LEVEL * table.stability_limit * along)
    return result
