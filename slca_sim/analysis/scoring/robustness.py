"""Shifts, rotations and noise, and how far they move a code's amplitudes and deformations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slca_sim.model.arrays import length, ratio
from slca_sim.simulation.encode import Code

# Pixels, degrees, and the noise's standard deviation over the images' peak.
AMOUNTS = {"shift": (0, 1, 2, 3, 4), "rotation": (0, 5, 10, 20, 30, 45), "noise": (0, 0.1, 0.2, 0.3, 0.5)}
COMPASS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class Angles(NamedTuple):
    """Mean changes in degrees."""

    sigma: float  # between the vectors of amplitudes
    theta: float  # between capsules' `θ`, weighted by `σσ′`; NaN if none is active in both


def kinds_for(x: np.ndarray, *, signals: bool = False) -> list[str]:
    """Only images can be rotated, and only they and signals shifted."""
    if signals:
        return ["shift", "noise"]
    return list(AMOUNTS) if x.ndim in (3, 4) and min(x.shape[1:3]) > 1 else ["noise"]


def disturb(x: np.ndarray, kind: str, amount: float, peak: float, seed: int, *, signals: bool = False) -> np.ndarray:
    """Samples take the directions in turn, and edges are extended. Noise is clipped to the samples' range."""
    from scipy import ndimage

    if kind == "noise":
        noise = np.random.default_rng(seed).standard_normal(x.shape)
        return np.clip(x + amount * peak * noise, x.min(), x.max()).astype(x.dtype)
    result = np.empty_like(x)
    for turn, (down, across) in enumerate(COMPASS[: len(x)]):
        some = x[turn :: len(COMPASS)]
        if kind == "shift":
            along = (down + across, 0) if signals else (down, across)
            offsets = amount * np.array((0, *along, 0)[: x.ndim])
            some = ndimage.shift(some, offsets, order=0, mode="nearest")
        else:
            some = ndimage.rotate(some, amount * (-1) ** turn, (1, 2), reshape=False, order=1, mode="nearest")
        result[turn :: len(COMPASS)] = some
    return result


def angles(before: Sequence[Code], after: Sequence[Code]) -> Angles:
    """Between one layer's codes of the same samples, given in chunks."""
    sigma_angles = []
    theta_angles = []
    weights = []
    for old, new in zip(before, after, strict=True):
        samples = len(old.sigma)
        sigma_angles.append(_angle(old.sigma.reshape(samples, -1), new.sigma.reshape(samples, -1)))
        both = (old.sigma > 0) & (new.sigma > 0)
        theta_angles.append(_angle(old.theta[both], new.theta[both]))
        weights.append(old.sigma[both].astype(np.float64) * new.sigma[both])
    weight = np.concatenate(weights)
    theta = np.average(np.concatenate(theta_angles), weights=weight) if weight.size else np.nan
    return Angles(float(np.concatenate(sigma_angles).mean()), float(theta))


def _angle(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Exact near zero, unlike the arccosine. A zero vector is at 90° to any other, and at 0° to itself."""
    first = ratio(first, length(first)[..., None])
    second = ratio(second, length(second)[..., None])
    return np.degrees(2 * np.arctan2(length(first - second), length(first + second)))
