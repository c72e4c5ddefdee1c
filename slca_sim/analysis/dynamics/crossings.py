"""Every time at which the length of a polynomial path crosses a level, however briefly.

A polynomial in Bernstein form stays within the convex hull of its control points. A length is convex, so it is at
most the largest among those points, and at least their smallest component along any one direction. A step whose
bounds lie on one side of the level holds no crossing; any other is halved until the bounds meet.
"""

from typing import NamedTuple

import numpy as np

from slca_sim.model.thresholds.activation import Activation

MOST_HALVINGS = 52  # the bits of a float64
TIGHT = 1e-13  # relative; bounds this close are rounding


class Crossings(NamedTuple):
    times: np.ndarray  # in order
    groups: np.ndarray
    rising: np.ndarray  # bool


def silent_radius(threshold: Activation, lam: np.ndarray) -> np.ndarray:
    """The strength up to which each group has no code, in float64. A lesioned group's is infinite, as is its `lam`."""
    radius = lam.astype(np.float64)
    radius[np.isfinite(radius)] *= threshold.silent_up_to
    return radius


def crossings(knots: np.ndarray, control: np.ndarray, levels: np.ndarray, threshold: Activation) -> Crossings:
    """From control points (steps, degree + 1, groups, members). The length is the threshold's `strength`."""
    step, group = np.nonzero(threshold.strength(control).max(axis=1) > levels)
    points = control[step, :, group]
    start = knots[step]
    width = np.diff(knots)[step]
    found = []
    for halvings in range(MOST_HALVINGS + 1):
        lengths = threshold.strength(points)
        direction = threshold.theta(points[:, 0] + points[:, -1])
        upper = lengths.max(axis=1)
        lower = np.einsum("nkm,nm->nk", points, direction).min(axis=1)
        tight = (upper - lower <= TIGHT * upper) | (halvings == MOST_HALVINGS)

        level = levels[group]
        ends_above = lengths[:, -1] > level
        changes_side = ends_above != (lengths[:, 0] > level)
        crossed = tight & changes_side
        found.append(Crossings((start + width / 2)[crossed], group[crossed], ends_above[crossed]))

        unsure = ~tight & (changes_side | ((upper > level) & (lower < level)))
        if not unsure.any():
            break
        points = _halves(points[unsure])
        half = width[unsure] / 2
        start = np.concatenate([start[unsure], start[unsure] + half])
        width = np.tile(half, 2)
        group = np.tile(group[unsure], 2)
    joined = Crossings(*map(np.concatenate, zip(*found, strict=True)))
    order = np.argsort(joined.times, kind="stable")
    return Crossings(*(column[order] for column in joined))


def _halves(points: np.ndarray) -> np.ndarray:
    """De Casteljau's subdivision: all the first halves, then all the second."""
    first = [points[:, 0]]
    second = [points[:, -1]]
    while points.shape[1] > 1:
        points = (points[:, :-1] + points[:, 1:]) / 2
        first.append(points[:, 0])
        second.append(points[:, -1])
    return np.concatenate([np.stack(first, axis=1), np.stack(second[::-1], axis=1)])
