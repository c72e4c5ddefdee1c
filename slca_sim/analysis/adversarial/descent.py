"""Projected gradient descent on a read-out's margin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slca_sim.analysis.adversarial.encoders import Encoder
from slca_sim.analysis.adversarial.readout import Readout
from slca_sim.model.arrays import length, ratio

NORMS = ("linf", "l2")
MEAN_STRIDE = 0.5  # of the size; it starts at twice that, and falls to nothing
CLEAR_LEAD = 0.05  # of the range of the scores
# A sparse code's gradient jumps whenever a group switches. Momentum averages over those jumps.
MOMENTUM = 0.8


@dataclass(frozen=True)
class Budget:
    """How far an input may be moved. All arrays here are flat, (samples, features), and in float64."""

    norm: str
    size: float
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def measure(self, change: np.ndarray) -> np.ndarray:
        return np.abs(change).max(axis=1) if self.norm == "linf" else length(change)

    def steepest(self, direction: np.ndarray) -> np.ndarray:
        """The change of the full size that goes furthest in this direction."""
        unit = np.sign(direction) if self.norm == "linf" else ratio(direction, length(direction)[:, None])
        return self.size * unit

    def project(self, origin: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Back within the size, and then the bounds, which only brings it nearer to an origin that is within them."""
        change = x - origin
        if self.norm == "linf":
            change = np.clip(change, -self.size, self.size)
        else:
            change *= np.minimum(1, ratio(np.float64(self.size), length(change)))[:, None]
        return np.clip(origin + change, *self.bounds)

    def unblocked(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Without the parts that push against a bound, which would waste the step."""
        low, high = self.bounds
        return np.where(((x <= low) & (direction < 0)) | ((x >= high) & (direction > 0)), 0, direction)

    def noise(self, origin: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The origin, moved by the full size in a random direction that the bounds allow."""
        direction = self.unblocked(origin, rng.standard_normal(origin.shape))
        return self.project(origin, origin + self.steepest(direction))


@dataclass(frozen=True)
class Classifier:
    encoder: Encoder
    readout: Readout

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.readout.scores(self.encoder(x).codes).argmax(axis=1)


def descend(
    classifier: Classifier,
    x: np.ndarray,
    classes: np.ndarray,
    budget: Budget,
    steps: int,
    rng: np.random.Generator,
    *,
    early_stop: bool = True,
) -> np.ndarray:
    """For each sample, the input within the budget that had the least margin.

    With `early_stop`, a sample is moved no further once it is wrong.
    """
    origin = x.reshape(len(x), -1).astype(np.float64)
    worst = origin.copy()
    least = np.full(len(x), np.inf)
    point = origin
    heading = np.zeros_like(origin)
    pending = np.arange(len(x))
    codes: Sequence[np.ndarray] | None = None
    for step in range(steps + 1):
        shown = _rounded_inwards(origin[pending], point, x.dtype)
        encoded = classifier.encoder(shown.reshape(-1, *x.shape[1:]), codes)
        scores = classifier.readout.scores(encoded.codes)
        margin, by_scores = _margin(scores, classes[pending])
        better = margin < least[pending]
        least[pending[better]] = margin[better]
        worst[pending[better]] = shown[better]
        going = _is_still_right(scores, margin, step) | (not early_stop)
        if step == steps or not going.any():
            break

        gradient = encoded.pull_back(classifier.readout.transposed(encoded.codes, by_scores))
        downhill = -gradient.reshape(point.shape)[going].astype(np.float64)
        pending = pending[going]
        point = point[going]
        codes = [a[going] for a in encoded.codes]
        heading = MOMENTUM * heading[going] + _scaled(budget.unblocked(point, downhill))
        direction = budget.unblocked(point, heading)
        # Where all that matters is silent there is no gradient, and only a jump can find one.
        lost = ~direction.any(axis=1)
        direction[lost] = budget.unblocked(point[lost], rng.standard_normal(point[lost].shape))
        stride = np.where(lost, 1, MEAN_STRIDE * (1 + np.cos(np.pi * step / steps)))
        point = budget.project(origin[pending], point + stride[:, None] * budget.steepest(direction))
    return worst.astype(x.dtype).reshape(x.shape)


def _rounded_inwards(origin: np.ndarray, point: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The point in this dtype. Rounding to the nearest could take a value beyond the size."""
    nearest = point.astype(dtype)
    overshoots = np.abs(nearest - origin) > np.abs(point - origin)
    return np.where(overshoots, np.nextafter(nearest, origin.astype(dtype)), nearest)


def _margin(scores: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right class's lead over its strongest rival, and that lead's gradient with respect to the scores."""
    samples = np.arange(len(scores))
    rivals = scores.copy()
    rivals[samples, classes] = -np.inf
    by_scores = np.zeros_like(scores)
    by_scores[samples, classes] = 1
    by_scores[samples, rivals.argmax(axis=1)] = -1
    return (scores * by_scores).sum(axis=1), by_scores


def _is_still_right(scores: np.ndarray, margin: np.ndarray, step: int) -> np.ndarray:
    """A moved sample must be wrong by a clear lead, or else the solver's tolerance could turn it right again."""
    lead = CLEAR_LEAD * np.ptp(scores, axis=1) if step else 0
    return margin >= -lead


def _scaled(direction: np.ndarray) -> np.ndarray:
    return ratio(direction, length(direction)[:, None])
