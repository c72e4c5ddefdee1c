"""A linear support vector machine that reads its features where they lie.

It minimises `½‖W‖² + ½ Σ max(0, 1 − sign·score)²` over samples and classes, where a sample's sign is +1 for its own
class and −1 for the others. Only the samples near a boundary count, so only those are copied and solved for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from slca_sim.model.arrays import batches

SLACK = 0.2  # samples so near to their margins are taken along, since the solution may yet reach them
IGNORED_LOSS = 0.01  # the share of the loss that may lie in samples that were left out
PRECISION = 1e-4  # the descent ends at a step that gains less than this share
MOST_STEPS = 500
SCALING_SAMPLES = 2000
COPIED_NUMBERS = 2**20  # at a time
STEEP_DIRECTIONS = 128
SAMPLES_PER_DIRECTION = 25  # with fewer, finding a direction costs more than it saves

Blocks = Sequence[np.ndarray]  # each (samples, features)


class Scaling(NamedTuple):
    """The machine sees `(block − mean)·gain` of each block. A greater gain is a weaker penalty."""

    means: Sequence[np.ndarray]
    gains: Sequence[float]

    @classmethod
    def standard(cls, blocks: Blocks) -> Self:
        """Each block gets a mean of 0 and a mean square length of 1, in some evenly spaced samples."""
        typical = [block[:: math.ceil(len(block) / SCALING_SAMPLES)] for block in blocks]
        variances = [float(block.var(axis=0, dtype=np.float64).sum()) or 1.0 for block in typical]
        return cls([block.mean(axis=0, dtype=np.float64) for block in typical], [one**-0.5 for one in variances])

    def strengthened(self, strengths: Sequence[float]) -> "Scaling":
        """With each block's mean square multiplied by its strength."""
        return Scaling(self.means, [gain * one**0.5 for gain, one in zip(self.gains, strengths, strict=True)])

    def joined(self, blocks: Blocks, rows: np.ndarray) -> np.ndarray:
        result = np.empty((len(rows), sum(map(len, self.means))), np.float32)
        for part, block, mean, gain in zip(self.split(result.T), blocks, self.means, self.gains, strict=True):
            for some in batches(len(rows), len(mean), COPIED_NUMBERS):
                np.subtract(block[rows[some]], mean, out=part.T[some])
            part *= gain
        return result

    def split(self, by_feature: np.ndarray) -> list[np.ndarray]:
        """One view a block, along the first axis."""
        return np.split(by_feature, np.cumsum([len(mean) for mean in self.means])[:-1])


@dataclass(frozen=True, eq=False)
class Machine:
    """In the units of the features as they are given."""

    weights: list[np.ndarray]  # (features, classes) for each block
    bias: np.ndarray

    @classmethod
    def blank(cls, blocks: Blocks, class_count: int) -> Self:
        return cls([np.zeros((block.shape[1], class_count), np.float32) for block in blocks], np.zeros(class_count))

    def scores(self, blocks: Blocks) -> np.ndarray:
        return self.bias + sum(block @ weights for block, weights in zip(blocks, self.weights, strict=True))


def signs_of(classes: np.ndarray, class_count: int) -> np.ndarray:
    return np.where(classes[:, None] == np.arange(class_count), 1, -1).astype(np.float32)


def losses(scores: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Each sample's squared hinge loss."""
    return (np.maximum(1 - signs * scores, 0) ** 2).sum(axis=1)


def fitted(blocks: Blocks, signs: np.ndarray, scaling: Scaling, start: Machine) -> Machine:
    """The better the `start`, the fewer samples are solved for."""
    machine = start
    scores = machine.scores(blocks)
    chosen = np.zeros(len(signs), bool)
    while True:
        chosen |= (signs * scores).min(axis=1) < 1 + SLACK
        rows = np.flatnonzero(chosen)
        machine = _descended(scaling.joined(blocks, rows), signs[rows], scaling, machine)
        scores = machine.scores(blocks)
        loss = losses(scores, signs)
        if not loss[~chosen].sum() > IGNORED_LOSS * loss.sum():
            return machine


class _Flattening(NamedTuple):
    """A change of variables that shrinks the loss's few steep directions, which would slow the descent.

    It acts on the weights with the bias as their last row, and leaves the solution as it is.
    """

    directions: np.ndarray  # orthonormal columns
    factors: np.ndarray  # along each

    @classmethod
    def of(cls, features: np.ndarray, class_count: int) -> Self:
        """From the leading principal axes of some evenly spaced samples, by one round of subspace iteration."""
        some = features[:: max(1, len(features) // SCALING_SAMPLES)]
        some = np.hstack([some, np.ones((len(some), 1), some.dtype)])
        if not len(some):
            return cls(some.T, np.empty(0))
        count = min(STEEP_DIRECTIONS, math.ceil(len(some) / SAMPLES_PER_DIRECTION))
        span, _ = np.linalg.qr((some.T @ (some @ some[:count].T)).astype(np.float64))
        projected = (some @ span.astype(np.float32)).astype(np.float64)
        squares, axes = np.linalg.eigh(projected.T @ projected / len(some))
        # A sample counts in the loss of about one class.
        curvatures = 1 + np.maximum(squares, 0) * len(features) / class_count
        return cls(span @ axes, np.sqrt(curvatures.min() / curvatures))

    def applied(self, parameters: np.ndarray) -> np.ndarray:
        """It is symmetric, so it serves for gradients too."""
        return parameters + self.directions @ ((self.factors[:, None] - 1) * (self.directions.T @ parameters))

    def inverse(self) -> "_Flattening":
        return _Flattening(self.directions, 1 / self.factors)


def _descended(features: np.ndarray, signs: np.ndarray, scaling: Scaling, start: Machine) -> Machine:
    """By L-BFGS, on an array of the weights whose last row is the bias."""
    from scipy.optimize import minimize

    flattening = _Flattening.of(features, signs.shape[1])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flattening.applied(flat.reshape(-1, signs.shape[1]))
        weights = parameters[:-1]
        scores = features @ weights.astype(np.float32) + parameters[-1]
        by_scores = -signs * np.maximum(1 - signs * scores, 0)
        by_weights = weights + (by_scores.T.astype(np.float32) @ features).T
        value = (np.vdot(weights, weights) + np.vdot(by_scores, by_scores)) / 2
        return float(value), flattening.applied(np.vstack([by_weights, by_scores.sum(axis=0)])).ravel()

    gains = np.repeat(scaling.gains, [len(mean) for mean in scaling.means])[:, None]
    mean = np.concatenate(scaling.means)
    weights = np.vstack(start.weights)
    first = flattening.inverse().applied(np.vstack([weights / gains, start.bias + mean @ weights]))
    options = {"ftol": PRECISION, "maxiter": MOST_STEPS}
    found = minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options).x
    found = flattening.applied(found.reshape(first.shape))
    weights = (found[:-1] * gains).astype(np.float32)
    return Machine(scaling.split(weights), found[-1] - mean @ weights)
