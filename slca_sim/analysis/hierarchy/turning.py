"""Which way to turn a capsule's `θ`."""

from collections.abc import Callable

import numpy as np

from slca_sim.analysis.hierarchy.poses import change_with
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import length

PROBE_ANGLE = 0.3  # radians: the turn at which the effect of a direction is measured
POSE_RIDGE = 0.3  # of the mean eigenvalue: against turning far for a slightly better fit


def turned(theta: np.ndarray, tangent: np.ndarray, radians: np.ndarray | float) -> np.ndarray:
    return np.cos(radians) * theta + np.sin(radians) * tangent


def tangent_of(
    theta: np.ndarray, direction: int | str, draw: Callable[[np.ndarray], np.ndarray], uses: np.ndarray | None
) -> np.ndarray:
    """A unit direction across `theta`. `draw` gives the images of some `θ`, and `uses` are other `a` of the capsule."""
    _, _, axes = np.linalg.svd(theta[None])
    tangents = axes[1:]
    spreads = np.ones((len(tangents), 1))
    if uses is not None:
        tangents, spreads = _variations(tangents, uses)
    ahead = draw(turned(theta, tangents, PROBE_ANGLE))
    behind = draw(turned(theta, tangents, -PROBE_ANGLE))
    effects = spreads * (ahead - behind).reshape(len(tangents), -1)
    overlaps = effects @ effects.T
    if isinstance(direction, str):
        wanted = change_with(direction, draw(theta[None])[0]).ravel()
        ridge = POSE_RIDGE * overlaps.diagonal().mean() * np.eye(len(overlaps))
        tangent = np.linalg.lstsq(overlaps + ridge, effects @ wanted, rcond=None)[0] @ (spreads * tangents)
    else:
        _, weakest_first = np.linalg.eigh(overlaps)
        tangent = weakest_first[:, -1 - direction] @ (spreads * tangents)
        tangent *= np.sign(tangent[abs(tangent).argmax()])  # an eigenvector's sign is arbitrary
    if not tangent.any():
        raise ArgumentError(f"direction is {direction!r}, but the capsule has no turn that goes that way")
    return tangent / length(tangent)


def _variations(tangents: np.ndarray, uses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal axes of the uses' `θ` among these tangents, and the standard deviation along each.

    A faint use counts for little, since its `θ` draws little.
    """
    sigma = length(uses)
    coordinates = (uses / sigma[:, None]) @ tangents.T
    covariance = np.atleast_2d(np.cov(coordinates, rowvar=False, aweights=sigma**2, ddof=0))
    variances, axes = np.linalg.eigh(covariance)
    return axes.T @ tangents, np.sqrt(np.maximum(variances, 0))[:, None]
