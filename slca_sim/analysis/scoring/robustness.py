"""Shifts, rotations and noise, and how far they move a code's amplitudes and deformations."""

from collections.abc import Sequence

import numpy as np

from slca_sim.model.arrays import length
from slca_sim.simulation.encode import Code

# Pixels, degrees, and the noise's standard deviation over the images' peak.
AMOUNTS = {"shift": (0, 1, 2, 3, 4), "rotation": (0, 5, 10, 20, 30, 45), "noise": (0, 0.1, 0.2, 0.3, 0.5)}
COMPASS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


def kinds_for(x: np.ndarray) -> list[str]:
    """Only images can be shifted and rotated."""
    return list(AMOUNTS) if x.ndim in (3, 4) and min(x.shape[1:3]) > 1 else ["noise"]


def disturb(x: np.ndarray, kind: str, amount: float, peak: float, seed: int) -> np.ndarray:
    """Samples take the directions in turn, and edges are extended. Noise is clipped to the samples' range."""
    from scipy import ndimage

    if kind == "noise":
        noise = np.random.default_rng(seed).standard_normal(x.shape)
        return np.clip(x + amount * peak * noise, x.min(), x.max()).astype(x.dtype)
    result = np.empty_like(x)
    for turn, (down, across) in enumerate(COMPASS[: len(x)]):
        some = x[turn :: len(COMPASS)]
        if kind == "shift":
            offsets = (0, amount * down, amount * across, 0)[: x.ndim]
            some = ndimage.shift(some, offsets, order=0, mode="nearest")
        else:
            some = ndimage.rotate(some, amount * (-1) ** turn, (1, 2), reshape=False, order=1, mode="nearest")
        result[turn :: len(COMPASS)] = some
    return result


def angles(before: Sequence[Code], after: Sequence[Code]) -> tuple[float, float]:
    """In degrees, over chunks of samples: the mean angle between the vectors of amplitudes, and between capsules' `θ`.

    The second is weighted by `σσ′`, so only capsules that are active in both count. It is NaN if there are none.
    """
    by_sigma = []
    by_theta = []
    weights = []
    for one, other in zip(before, after, strict=True):
        by_sigma.append(_angle(one.sigma.reshape(len(one.a), -1), other.sigma.reshape(len(one.a), -1)))
        both = (one.sigma > 0) & (other.sigma > 0)
        by_theta.append(_angle(one.theta[both], other.theta[both]))
        weights.append(one.sigma[both].astype(np.float64) * other.sigma[both])
    turned = np.concatenate(by_theta)
    weight = np.concatenate(weights)
    return float(np.concatenate(by_sigma).mean()), float(turned @ weight / weight.sum()) if weight.size else np.nan


def _angle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Exact near zero, unlike the arccosine. A zero vector is at 90° to any other, and at 0° to itself."""
    first, second = (one / np.maximum(length(one), 1e-30)[..., None] for one in (first, second))
    return np.degrees(2 * np.arctan2(length(first - second), length(first + second)))
