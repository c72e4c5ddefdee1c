"""Every time at which the length of a polynomial path crosses a level, however briefly.

A polynomial in Bernstein form stays within the convex hull of its control points. A length is convex, so it is at
most the largest among those points, and at least their smallest component along any one direction. A step whose
bounds lie on one side of the level holds no crossing; any other is halved until the bounds meet.
"""

import numpy as np

from slca_sim.model.threshold import Threshold

MOST_HALVINGS = 52
TIGHT = 1e-13  # relative; bounds this close are rounding


def crossings(
    knots: np.ndarray, control: np.ndarray, levels: np.ndarray, threshold: Threshold
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(times, groups, rising) in order of time, from control points (steps, degree + 1, groups, members)."""
    lengths = threshold.strength(control)
    step, group = np.nonzero(lengths.max(axis=1) > levels)
    points = control[step, :, group]
    start = knots[step]
    width = np.diff(knots)[step]
    found = []
    for halvings in range(MOST_HALVINGS + 1):
        lengths = threshold.strength(points)
        level = levels[group]
        upper = lengths.max(axis=1)
        lower = np.einsum("nkm,nm->nk", points, threshold.theta(points[:, 0] + points[:, -1])).min(axis=1)
        before = lengths[:, 0] > level
        after = lengths[:, -1] > level
        tight = (upper - lower <= TIGHT * upper) | (halvings == MOST_HALVINGS)
        crossed = tight & (before != after)
        found.append(((start + width / 2)[crossed], group[crossed], after[crossed]))
        unsure = ~tight & ((before != after) | ((upper > level) & (lower < level)))
        if not unsure.any():
            break
        points = _halves(points[unsure])
        half = width[unsure] / 2
        start = np.concatenate([start[unsure], start[unsure] + half])
        width = np.tile(half, 2)
        group = np.tile(group[unsure], 2)
    times, groups, rising = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.argsort(times, kind="stable")
    return times[order], groups[order], rising[order]


def _halves(points: np.ndarray) -> np.ndarray:
    """De Casteljau's subdivision: all the first halves, then all the second."""
    first = [points[:, 0]]
    second = [points[:, -1]]
    while points.shape[1] > 1:
        points = (points[:, :-1] + points[:, 1:]) / 2
        first.append(points[:, 0])
        second.append(points[:, -1])
    return np.concatenate([np.stack(first, axis=1), np.stack(second[::-1], axis=1)])
