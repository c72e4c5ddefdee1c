"""Linear probes and clustering, by one procedure for a model's codes and for its controls."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from slca_sim.errors import BackendError
from slca_sim.model.arrays import length, ratio

MOST_CELLS = 7  # a side of the pooled grid
PENALTIES = np.logspace(-4, 2, 13)
TUNING_LABELS = 1500  # leave-one-out costs their cube, and a ridge penalty hardly depends on their number
FEW_LABELS, DRAWS = 1000, 5  # up to so many labels, accuracy is a mean over so many disjoint draws
NEIGHBOURS = 10


def require_sklearn() -> None:
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise BackendError("evaluate needs scikit-learn: pip install 'slca_sim[sklearn]'") from None


def amplitude_features(sigma: np.ndarray) -> np.ndarray:
    """The square roots of a layer's amplitudes, a grid's after pooling to half its size and at most 7×7."""
    if sigma.ndim == 4:
        down, across = (_tents(size) for size in sigma.shape[1:3])
        sigma = across @ (down @ sigma.reshape(len(sigma), sigma.shape[1], -1)).reshape(
            len(sigma), -1, *sigma.shape[2:]
        )
    return np.sqrt(sigma.reshape(len(sigma), -1), dtype=np.float32)


def _tents(size: int) -> np.ndarray:
    """Overlapping triangular windows (cells, size)."""
    cells = min(MOST_CELLS, math.ceil(size / 2))
    distance = np.abs((np.arange(size) + 0.5) * cells / size - (np.arange(cells)[:, None] + 0.5))
    return np.maximum(1.25 - distance, 0).astype(np.float32)


def mixed_order(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order in which every stretch holds the classes in proportion."""
    rank = np.empty(len(classes))
    for one in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == one))
        rank[members] = (np.arange(len(members)) + rng.random()) / len(members)
    return np.argsort(rank, kind="stable")


class Probe:
    """Ridge classifiers on blocks of features, one a layer, each scaled to a mean length of 1.

    The penalty is chosen by leave-one-out error on the labels in use. The samples must be in `mixed_order`.
    """

    def __init__(self, blocks: Sequence[np.ndarray], classes: np.ndarray) -> None:
        self.blocks, self.classes = blocks, classes
        self.scales = [float(length(block).mean()) or 1.0 for block in blocks]
        self._penalties: dict[tuple[int, int], float] = {}
        self._fitted: dict[tuple[int, int], Any] = {}

    def accuracy(self, count: int, blocks: Sequence[np.ndarray], classes: np.ndarray) -> float:
        """The accuracy on other samples, after learning from `count` labels."""
        draws = min(DRAWS, len(self.classes) // count) if count <= FEW_LABELS else 1
        features = self._joined(blocks, slice(None))
        return float(np.mean([self._fit(draw * count, count).predict(features) == classes for draw in range(draws)]))

    def _fit(self, start: int, count: int) -> Any:
        from sklearn.linear_model import RidgeClassifier

        if (start, count) not in self._fitted:
            rows = slice(start, start + count)
            ridge = RidgeClassifier(self._penalty(start, min(count, TUNING_LABELS)), solver="cholesky", copy_X=False)
            self._fitted[start, count] = _quietly(ridge.fit, self._joined(self.blocks, rows), self.classes[rows])
        return self._fitted[start, count]

    def _penalty(self, start: int, count: int) -> float:
        from sklearn.linear_model import RidgeClassifierCV

        if (start, count) not in self._penalties:
            rows, search = slice(start, start + count), RidgeClassifierCV(PENALTIES)
            self._penalties[start, count] = _quietly(
                search.fit, self._joined(self.blocks, rows), self.classes[rows]
            ).alpha_
        return self._penalties[start, count]

    def _joined(self, blocks: Sequence[np.ndarray], rows: slice) -> np.ndarray:
        return np.hstack([block[rows] / scale for block, scale in zip(blocks, self.scales, strict=True)])


def clustering(features: np.ndarray, classes: np.ndarray, seed: int) -> dict[str, float]:
    """The accuracy of as many clusters as there are classes, found without labels among unit-length features."""
    from sklearn.cluster import KMeans, SpectralClustering

    count, features = len(np.unique(classes)), ratio(features, length(features)[:, None])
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
    return {name: matched_accuracy(_quietly(one.fit_predict, features), classes) for name, one in methods.items()}


def matched_accuracy(clusters: np.ndarray, classes: np.ndarray) -> float:
    """The accuracy under the best one-to-one naming of the clusters."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    counts = contingency_matrix(classes, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(classes))


def _quietly(fit: Any, *data: np.ndarray) -> Any:
    """A control's features may be constant or form islands. The score says so better than a warning would."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return fit(*data)
