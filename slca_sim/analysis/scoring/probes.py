"""Linear probes and clustering, by one procedure for a model's codes and for its controls."""

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from slca_sim.errors import BackendError
from slca_sim.model.arrays import length, ratio

if TYPE_CHECKING:
    from sklearn.svm import LinearSVC

MOST_CELLS = 7  # a side of the pooled grid
TENT_REACH = 1.2  # in cells, to either side
UPPER_WEIGHT = 0.3
COSTS = (0.1, 0.3, 1.0, 3.0, 10.0)
TUNING_LABELS = 10_000  # the best `C` changes little beyond so many
FEW_LABELS = 1000  # up to so many, accuracy is a mean over disjoint draws of the labels
DRAWS = 5
NEIGHBOURS = 10


def require_sklearn() -> None:
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise BackendError("evaluate needs scikit-learn: pip install scikit-learn") from None


class Pooling:
    """Turns one layer's amplitudes into features: their square roots, and on a grid after pooling.

    Which of several like capsules wins is close to chance. So a grid is pooled over positions, to half its size and
    at most 7×7, and over groups, by the square of their positive correlation in `typical` amplitudes.
    """

    def __init__(self, typical: np.ndarray) -> None:
        self.likeness = None
        if typical.ndim > 2:
            columns = np.sqrt(_cells(typical)).T
            columns = columns - columns.mean(axis=1, keepdims=True)
            columns = ratio(columns, length(columns)[:, None])
            self.likeness = np.maximum(columns @ columns.T, 0) ** 2
            np.fill_diagonal(self.likeness, 1)

    def features(self, sigma: np.ndarray) -> np.ndarray:
        pooled = sigma if self.likeness is None else _cells(sigma) @ self.likeness
        return np.sqrt(pooled.reshape(len(sigma), -1), dtype=np.float32)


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


class Probe:
    """Linear support vector machines on blocks of features, one a layer. The samples must be in mixed order.

    The first block is scaled to a mean length of 1. The others are sparser, and so easier to overfit: they get less.
    """

    def __init__(self, blocks: Sequence[np.ndarray], classes: np.ndarray) -> None:
        self.blocks = blocks
        self.classes = classes
        weights = [1.0] + [UPPER_WEIGHT] * (len(blocks) - 1)
        self.gains = [weight / (float(length(one).mean()) or 1) for weight, one in zip(weights, blocks, strict=True)]
        self._costs: dict[tuple[int, int], float] = {}
        self._fitted: dict[tuple[int, int], LinearSVC] = {}

    def accuracy(self, count: int, blocks: Sequence[np.ndarray], classes: np.ndarray) -> float:
        """The accuracy on other samples, after learning from `count` labels."""
        draws = min(DRAWS, len(self.classes) // count) if count <= FEW_LABELS else 1
        features = self._joined(blocks, slice(None))
        machines = [self._fit(draw * count, count) for draw in range(draws)]
        return float(np.mean([machine.predict(features) == classes for machine in machines]))

    def as_linear_map(self) -> tuple[list[np.ndarray], np.ndarray]:
        """After learning from all the labels: weights (scores, features) for each block, and the bias."""
        machine = self._fit(0, len(self.classes))
        ends = np.cumsum([block.shape[1] for block in self.blocks])
        parts = np.split(machine.coef_, ends[:-1], axis=1)
        return [part * gain for part, gain in zip(parts, self.gains, strict=True)], machine.intercept_

    def _fit(self, start: int, count: int) -> "LinearSVC":
        if (start, count) not in self._fitted:
            rows = slice(start, start + count)
            cost = self._cost(start, min(count, TUNING_LABELS))
            self._fitted[start, count] = _machine(cost, self._joined(self.blocks, rows), self.classes[rows])
        return self._fitted[start, count]

    def _cost(self, start: int, count: int) -> float:
        """The `C` with the least loss on the last quarter of these labels, after learning from the rest."""
        if (start, count) not in self._costs:
            rows = slice(start, start + count)
            cut = count - count // 4
            features = self._joined(self.blocks, rows)
            classes = self.classes[rows]
            losses = [
                _loss(_machine(cost, features[:cut], classes[:cut]), features[cut:], classes[cut:]) for cost in COSTS
            ]
            self._costs[start, count] = COSTS[int(np.argmin(losses))]
        return self._costs[start, count]

    def _joined(self, blocks: Sequence[np.ndarray], rows: slice) -> np.ndarray:
        return np.hstack([block[rows] * gain for block, gain in zip(blocks, self.gains, strict=True)])


def _machine(cost: float, features: np.ndarray, classes: np.ndarray) -> "LinearSVC":
    from sklearn.svm import LinearSVC

    # The dual solver's tolerance is in units of the margin; LIBLINEAR's own default is 0.1.
    with _quietly():
        return LinearSVC(C=cost, dual=True, tol=0.1, random_state=0).fit(features, classes)


def _loss(machine: "LinearSVC", features: np.ndarray, classes: np.ndarray) -> float:
    """The machine's own squared hinge loss, which ranks settings with less noise than a count of errors."""
    scores = machine.decision_function(features).reshape(len(features), -1)
    signs = np.where(classes[:, None] == machine.classes_[-scores.shape[1] :], 1, -1)
    return float((np.maximum(1 - signs * scores, 0) ** 2).sum())


def clustering(features: np.ndarray, classes: np.ndarray, seed: int) -> dict[str, float]:
    """The accuracy of as many clusters as there are classes, found without labels among unit-length features."""
    from sklearn.cluster import KMeans, SpectralClustering

    count = len(np.unique(classes))
    features = ratio(features, length(features)[:, None])
    methods = {
        "k-means": KMeans(count, n_init=4, random_state=seed),
        "spectral": SpectralClustering(
            count,
            affinity="nearest_neighbors",
            n_neighbors=min(NEIGHBOURS, len(features) - 1),
            eigen_solver="lobpcg",
            random_state=seed,
        ),
    }
    with _quietly():
        return {name: matched_accuracy(one.fit_predict(features), classes) for name, one in methods.items()}


def matched_accuracy(clusters: np.ndarray, classes: np.ndarray) -> float:
    """The accuracy under the best one-to-one naming of the clusters."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    counts = contingency_matrix(classes, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(classes))


def _quietly() -> warnings.catch_warnings:
    """A control's features may be constant or form islands. The score says so better than a warning would."""
    return warnings.catch_warnings(action="ignore")
