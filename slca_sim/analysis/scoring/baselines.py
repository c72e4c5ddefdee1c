"""Two stock methods of clustering, from scikit-learn, and the score of any clusters against the classes."""

import warnings

import numpy as np

from slca_sim.analysis.scoring.features import at_unit_length
from slca_sim.errors import BackendError

NEIGHBOURS = 10


def require_sklearn() -> None:
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise BackendError("evaluate needs scikit-learn: pip install scikit-learn") from None


def stock_clusters(features: np.ndarray, count: int, seed: int) -> dict[str, np.ndarray]:
    """Each method's cluster for each sample, found among the features at unit length."""
    from sklearn.cluster import KMeans, SpectralClustering

    unit = at_unit_length(features)
    methods = {
        "k-means": KMeans(count, n_init=4, random_state=seed),
        "spectral": SpectralClustering(
            count,
            affinity="nearest_neighbors",
            n_neighbors=min(NEIGHBOURS, len(unit) - 1),
            eigen_solver="lobpcg",
            random_state=seed,
        ),
    }
    # A control's features may be constant or form islands. The score says so better than a warning would.
    with warnings.catch_warnings(action="ignore"):
        return {name: method.fit_predict(unit) for name, method in methods.items()}


def matched_accuracy(clusters: np.ndarray, classes: np.ndarray) -> float:
    """The accuracy under the best one-to-one naming of the clusters."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    counts = contingency_matrix(classes, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(classes))
