"""A layer's amplitudes as a flat block of features."""

import math

import numpy as np

from slca_sim.model.arrays import length, ratio

MOST_CELLS = 7  # a side of the pooled grid
TENT_REACH = 1.2  # in cells, to either side
MOST_POOLED_GROUPS = 3  # the mean sum of the weights with which one group is pooled
LIKENESS_POWERS = (2, 4, 8, 16, 32)


class Pooling:
    """Turns one layer's amplitudes into features: their square roots, and on a grid after pooling.

    Which of several like capsules wins is close to chance. So a grid is pooled over positions, to half its size and
    at most 7×7, and over groups, by their likeness in `typical` amplitudes.
    """

    def __init__(self, typical: np.ndarray) -> None:
        self.width = pooled_over_positions(typical[:1]).size
        self.likeness = _likeness(typical) if typical.ndim > 2 else None

    def features(self, sigma: np.ndarray) -> np.ndarray:
        pooled = sigma if self.likeness is None else _cells(sigma) @ self.likeness
        return np.sqrt(pooled.reshape(len(sigma), -1), dtype=np.float32)


def _likeness(sigma: np.ndarray) -> np.ndarray:
    """A power of the groups' positive correlation.

    The square suits a very sparse code. In a denser one most groups correlate, and it would blur them all into one.
    """
    columns = np.sqrt(_cells(sigma)).T
    columns = at_unit_length(columns - columns.mean(axis=1, keepdims=True))
    correlation = np.maximum(columns @ columns.T, 0)
    np.fill_diagonal(correlation, 1)
    for power in LIKENESS_POWERS:
        likeness = correlation**power
        if likeness.sum(axis=1).mean() <= MOST_POOLED_GROUPS:
            break
    return likeness


def pooled_over_positions(sigma: np.ndarray) -> np.ndarray:
    """(samples, features), by a linear map. A dense layer's amplitudes are left as they are."""
    return (sigma if sigma.ndim == 2 else _cells(sigma)).reshape(len(sigma), -1).astype(np.float32)


def spread_over_positions(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The transpose of that map: weights on pooled features as flat weights on amplitudes of this shape."""
    tents = [_tents(size) for size in shape[:-1]]
    result = weights.reshape(len(weights), *map(len, tents), shape[-1])
    for axis, tent in enumerate(tents, 1):
        result = np.moveaxis(np.tensordot(result, tent, (axis, 0)), -1, axis)
    return result.reshape(len(weights), -1)


def _cells(sigma: np.ndarray) -> np.ndarray:
    """Amplitudes pooled over positions, as (samples · cells, groups)."""
    if sigma.ndim == 3:
        return (_tents(sigma.shape[1]) @ sigma).reshape(-1, sigma.shape[2])
    samples, rows, cols, groups = sigma.shape
    by_rows = _tents(rows) @ sigma.reshape(samples, rows, -1)
    return (_tents(cols) @ by_rows.reshape(-1, cols, groups)).reshape(-1, groups)


def _tents(size: int) -> np.ndarray:
    """Overlapping triangular windows (cells, size)."""
    cells = min(MOST_CELLS, math.ceil(size / 2))
    distance = np.abs((np.arange(size) + 0.5) * cells / size - (np.arange(cells)[:, None] + 0.5))
    return np.maximum(TENT_REACH - distance, 0).astype(np.float32)


def at_unit_length(features: np.ndarray) -> np.ndarray:
    """Each row over its length. A row of zeros stays."""
    return ratio(features, length(features)[:, None])
