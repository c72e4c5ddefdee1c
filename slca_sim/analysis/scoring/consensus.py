"""Mending the borders of clusters: each sample joins the one that a regression on all the others predicts for it."""

from collections.abc import Sequence

import numpy as np

from slca_sim.analysis.scoring.machine import Scaling
from slca_sim.model.arrays import ratio

STRENGTH = 5.0  # the mean square of each block's centred features, against a ridge of 1
ROUNDS = 10
MOST_MOVED = 0.05  # of the samples


class Consensus:
    """A ridge regression on the samples' features, in a form that takes any targets at little cost.

    Neighbours see only what is near. A regression sees every feature, and so knows better where a border runs.
    """

    def __init__(self, blocks: Sequence[np.ndarray]) -> None:
        from scipy.linalg import cholesky, solve_triangular

        scaling = Scaling.standard(blocks).strengthened([STRENGTH] * len(blocks))
        features = scaling.joined(blocks, np.arange(len(blocks[0])))
        features = np.pad(features, ((0, 0), (0, 1)), constant_values=1)  # for the bias
        if features.shape[1] > len(features):
            features = np.linalg.qr(features.T, mode="r").T  # fewer columns, with the same inner products
        system = features.T @ features
        system[np.diag_indices_from(system)] += 1
        root = cholesky(system, lower=True, overwrite_a=True)
        # The fitted values are `whitened.T @ whitened @ targets`.
        self._whitened = solve_triangular(root, features.T, lower=True, overwrite_b=True)
        self._own_shares = np.einsum("fs,fs->s", self._whitened, self._whitened)

    def mended(self, labels: np.ndarray, bordering: np.ndarray) -> np.ndarray:
        """A sample stays, or joins a cluster that it is `bordering`, as (samples, clusters).

        If many would move, or a cluster would be emptied, then no linear border fits, and the labels are kept.
        """
        indicators = np.eye(bordering.shape[1], dtype=np.float32)
        allowed = bordering | (indicators[labels] > 0)
        moved = labels
        for _ in range(ROUNDS):
            moved = np.where(allowed, self.left_out(indicators[moved]), -np.inf).argmax(axis=1)
        fits = np.mean(moved != labels) <= MOST_MOVED and np.isin(labels, moved).all()
        return moved if fits else labels

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """What the other samples predict for each one."""
        errors = targets - self._whitened.T @ (self._whitened @ targets)
        return targets - ratio(errors, np.maximum(1 - self._own_shares, 0)[:, None])
