"""Cutting the graph of the samples' nearest neighbours into parts with few edges between them."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from slca_sim.analysis.scoring.features import at_unit_length
from slca_sim.model.arrays import batches, ratio

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NEIGHBOURS = 10
SURPLUSES = (1.0, 1.2, 1.5, 2.0)  # times the number of parts that are wanted
STARTS = 3  # of k-means, for each of those
EIGEN_STEPS = 150
EIGEN_TOL = 1e-3
REFINING_ROUNDS = 30


def neighbour_graph(features: np.ndarray, parts: int) -> "csr_array":
    """Symmetric weights between each sample and those at the least angles to it, for a cut into so many parts.

    A sample whose features are all 0 has no angle, and so no edge.
    """
    from scipy.sparse import csr_array

    shape = (len(features), len(features))
    nodes = np.flatnonzero(features.any(axis=1))
    if len(nodes) < 2:
        return csr_array(shape)
    neighbours = int(np.clip(len(nodes) // (2 * parts), 1, NEIGHBOURS))
    unit = at_unit_length(features[nodes])
    nearest = np.empty((len(nodes), neighbours), np.intp)
    for rows in batches(len(nodes), len(nodes)):
        distances = -unit[rows] @ unit.T
        np.fill_diagonal(distances[:, rows], np.inf)
        nearest[rows] = np.argpartition(distances, neighbours - 1, axis=1)[:, :neighbours]
    ends = (np.repeat(nodes, neighbours), nodes[nearest.ravel()])
    directed = csr_array((np.ones(nearest.size), ends), shape=shape)
    return directed + directed.T


def least_cut(graph: "csr_array", parts: int, rng: np.random.Generator) -> np.ndarray:
    """Each sample's part, by spectral clustering.

    Asked for just so many parts, it is apt to split one long cluster and join two others. So it is also asked for
    more, which are then merged. Of all the starts, the least normalised cut wins, and of cuts that are nearly as
    good, the one with the most even parts.
    """
    from scipy.cluster.vq import kmeans2

    counts = sorted({min(round(surplus * parts), graph.shape[0]) for surplus in SURPLUSES})
    embedding = _embedding(graph, counts[-1], rng)
    candidates = []
    for count in np.repeat(counts, STARTS):
        # A start that leaves a part empty warns. That part is merged first, or else its cut is large.
        with warnings.catch_warnings(action="ignore"):
            _, labels = kmeans2(at_unit_length(embedding[:, :count]), count, minit="++", seed=rng)
        candidates.append(_refined(graph, _merged(graph, labels, count, parts), parts))
    return min(candidates, key=lambda labels: normalised_cut(graph, labels, parts) * _unevenness(labels))


def normalised_cut(graph: "csr_array", labels: np.ndarray, parts: int) -> float:
    """The share of a part's edges that leave it, as a mean over the parts. An empty part counts as 1."""
    edges = _edges_to_parts(graph, labels, parts)
    inside = np.bincount(labels, edges[np.arange(len(labels)), labels], parts)
    return float(1 - np.mean(inside / np.maximum(edges.sum(axis=0), 1)))


def _unevenness(labels: np.ndarray) -> float:
    """The chance that two samples share a part. Splitting one of ten equal parts and joining two raises it by 15%."""
    return float(np.square(np.bincount(labels) / len(labels)).sum())


def _embedding(graph: "csr_array", width: int, rng: np.random.Generator) -> np.ndarray:
    """The leading eigenvectors. A block method finds all those of a graph with islands, whose eigenvalues repeat."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import lobpcg

    scale = diags_array(graph.sum(axis=1) ** -0.5)
    start = rng.standard_normal((graph.shape[0], width))
    # It warns of a small graph, which it solves directly, and of a last eigenvector that is still rough.
    with warnings.catch_warnings(action="ignore"):
        values, vectors = lobpcg(scale @ graph @ scale, start, tol=EIGEN_TOL, maxiter=EIGEN_STEPS)
    return vectors[:, np.argsort(-values)]


def _merged(graph: "csr_array", labels: np.ndarray, count: int, parts: int) -> np.ndarray:
    """From `count` parts down to `parts`, each time by joining the two whose union lowers the cut most."""
    between = np.eye(count)[labels].T @ _edges_to_parts(graph, labels, count)
    for remaining in range(count, parts, -1):
        inside = between.diagonal()
        total = between.sum(axis=1)
        kept = ratio(inside, total)
        kept_together = ratio(inside[:, None] + inside + 2 * between, total[:, None] + total)
        lost = kept[:, None] + kept - kept_together
        pairs = np.transpose(np.triu_indices(remaining, 1))
        first, second = pairs[lost[*pairs.T].argmin()]
        renamed = np.insert(np.arange(remaining - 1), second, first)
        joining = np.eye(remaining - 1)[renamed]
        between = joining.T @ between @ joining
        labels = renamed[labels]
    return labels


def _refined(graph: "csr_array", labels: np.ndarray, parts: int) -> np.ndarray:
    """Move each sample to the part that most of its edges lead to, for as long as the cut falls."""
    cut = normalised_cut(graph, labels, parts)
    for _ in range(REFINING_ROUNDS):
        moved = _edges_to_parts(graph, labels, parts).argmax(axis=1)
        moved_cut = normalised_cut(graph, moved, parts)
        if moved_cut >= cut:
            break
        labels = moved
        cut = moved_cut
    return labels


def _edges_to_parts(graph: "csr_array", labels: np.ndarray, parts: int) -> np.ndarray:
    """(samples, parts)"""
    return graph @ np.eye(parts)[labels]
