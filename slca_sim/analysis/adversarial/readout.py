"""A linear read-out of a model's codes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape, length, ratio

READS = ("sigma", "a")


@dataclass(frozen=True, eq=False)
class Readout:
    """`scores = features @ weights.T + bias`. The features are every layer's, flat and end to end, lowest first."""

    weights: np.ndarray  # (classes, features)
    bias: np.ndarray
    names: np.ndarray  # of the classes
    reads: str = "sigma"

    @classmethod
    def of(cls, given: object, reads: str) -> "Readout":
        """From `(weights, bias)`, or a fitted linear classifier of scikit-learn."""
        reads = checks.choice("reads", reads, READS)
        names = getattr(given, "classes_", None)
        if names is not None:
            if hasattr(given, "support_") and len(names) > 2:
                raise ArgumentError("readout scores pairs of classes; use one that scores each, such as LinearSVC")
            given = (_weights_of(given), getattr(given, "intercept_", None))
        if not isinstance(given, tuple | list) or len(given) != 2 or given[0] is None:
            raise ArgumentError(
                "readout must be a pair, (weights, bias), or a fitted linear classifier of scikit-learn"
            )
        weights = checks.frozen_array("readout's weights", given[0])
        bias = checks.frozen_array("readout's bias", given[1])
        if weights.ndim < 2 or not weights.size or bias.shape not in ((), weights.shape[:1]):
            raise ArgumentError(
                f"readout has weights of shape {weights.shape} and a bias of shape {bias.shape}, "
                "but they need (classes, features) and (classes,)"
            )
        weights = weights.reshape(len(weights), -1)
        bias = np.broadcast_to(bias, len(weights))
        if len(weights) == 1:  # one score for two classes, which is positive for the second
            weights = np.vstack([np.zeros_like(weights), weights])
            bias = np.r_[0, bias]
        names = np.arange(len(weights)) if names is None else np.asarray(names)
        if len(names) != len(weights):
            raise ArgumentError(f"readout has {len(weights)} scores for {len(names)} classes, but needs one a class")
        return cls(weights, bias, names, reads)

    def check(self, state_shapes: Sequence[Shape]) -> None:
        """Refuse a model whose codes are not what the weights were made for."""
        widths = {
            "sigma": sum(math.prod(shape[:-1]) for shape in state_shapes),
            "a": sum(math.prod(shape) for shape in state_shapes),
        }
        given = self.weights.shape[1]
        if given != widths[self.reads]:
            fitting = [f" Pass reads={name!r}." for name, width in widths.items() if width == given]
            raise ArgumentError(
                f"readout takes {given} features, but the model's {self.reads} has {widths[self.reads]}."
                + "".join(fitting)
            )

    def scores(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        features = [self._features(a).reshape(len(a), -1) for a in codes]
        return np.hstack(features) @ self.weights.T + self.bias

    def transposed(self, codes: Sequence[np.ndarray], by_scores: np.ndarray) -> list[np.ndarray]:
        """The gradient of `Σ by_scores · scores` with respect to each layer's `a`. A silent `σ` has none."""
        features = [self._features(a) for a in codes]
        ends = list(accumulate(one[0].size for one in features))
        parts = np.split(by_scores @ self.weights, ends[:-1], axis=1)
        if self.reads == "a":
            return [part.reshape(a.shape) for part, a in zip(parts, codes, strict=True)]
        layers = zip(codes, features, parts, strict=True)
        return [a * ratio(part.reshape(sigma.shape), sigma)[..., None] for a, sigma, part in layers]

    def _features(self, a: np.ndarray) -> np.ndarray:
        return a if self.reads == "a" else length(a)


def _weights_of(classifier: object) -> np.ndarray | None:
    """Its `coef_` may be a sparse matrix, or for two classes a bare vector."""
    weights = getattr(classifier, "coef_", None)
    if weights is None:
        return None
    return weights.toarray() if hasattr(weights, "toarray") else np.atleast_2d(weights)
