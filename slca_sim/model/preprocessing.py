"""What a model does to its input before the neurons see it."""

from dataclasses import dataclass

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.filtering import Filter, checked_filter
from slca_sim.model.geometry import crossed
from slca_sim.model.masks import known_mean
from slca_sim.model.operators import BOUNDARIES


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Preprocessing:
    """Applied in this order: subtract each sample's own mean (`remove_dc`), subtract `mean`, whiten, and scale.

    `mean` is a number or one value an input feature. `whitening` is a (features, features) matrix that multiplies
    flattened samples from the right. A `ConvLayer`, whose samples may have any size, whitens with a `whitening_filter`
    instead: (height, width, channels, channels), or for signals (length, channels, channels), of odd size and even
    along each axis. `fit_whitening_filter` learns one.
    """

    remove_dc: bool = False
    mean: np.ndarray | None = None
    whitening: np.ndarray | None = None
    whitening_filter: np.ndarray | None = None
    scale: float = 1.0

    def __post_init__(self) -> None:
        checks.set_fields(self, remove_dc=bool(self.remove_dc), scale=checks.number("scale", self.scale, above=0))
        if self.mean is not None:
            checks.set_fields(self, mean=checks.frozen_array("mean", self.mean).reshape(-1))
        if self.whitening is not None:
            whitening = checks.frozen_array("whitening", self.whitening)
            if whitening.ndim != 2 or len(whitening) != whitening.shape[1]:
                raise ArgumentError(f"whitening must be a square matrix, not of shape {whitening.shape}")
            checks.set_fields(self, whitening=whitening)
        if self.whitening_filter is not None:
            if self.whitening is not None:
                raise ArgumentError("whitening and whitening_filter do the same job; give one")
            checks.set_fields(self, whitening_filter=checked_filter(self.whitening_filter))

    def apply(
        self, x: np.ndarray, *, mask: np.ndarray | None = None, shape: Shape | None = None, boundary: str = "crop"
    ) -> np.ndarray:
        """Flat samples (samples, features) as the neurons see them, in the dtype of `x`.

        With a `mask` of the same shape, a sample's own mean is that of its known values. A `whitening_filter` needs the
        `shape` of a sample and the layer's `boundary`: it wraps round a periodic image, and mirrors any other.
        """
        self.check(x.shape[-1])
        if mask is not None and (self.whitening is not None or self.whitening_filter is not None):
            raise ArgumentError(
                "mask has no meaning for this model, whose whitening mixes known values with unknown ones. "
                "Use a model that does not whiten, or whiten first and mask the whitened values."
            )
        result = x.astype(np.float64)
        if self.remove_dc:
            result -= known_mean(result, mask)
        if self.mean is not None:
            result -= self.mean
        if self.whitening is not None:
            result = result @ self.whitening
        if whitener := _filter_of(self, x, shape, boundary):
            result = whitener.apply(result)
        return (result * self.scale).astype(x.dtype, copy=False)

    def invert(self, x: np.ndarray, *, shape: Shape | None = None, boundary: str = "crop") -> np.ndarray:
        """Back to the user's units. A sample's own mean, and whatever whitening discarded, stay lost."""
        self.check(x.shape[-1])
        result = x.astype(np.float64) / self.scale
        if self.whitening is not None:
            result = result @ np.linalg.pinv(self.whitening, 1e-6)
        if whitener := _filter_of(self, x, shape, boundary):
            result = whitener.inverse().apply(result)
        if self.mean is not None:
            result += self.mean
        return result.astype(x.dtype, copy=False)

    def check(self, features: int) -> None:
        """Refuse samples of a size that the mean or the whitening was not made for."""
        if self.mean is not None and self.mean.size not in (1, features):
            raise ArgumentError(f"preprocessing has a mean of {self.mean.size} values, but a sample has {features}")
        if self.whitening is not None and len(self.whitening) != features:
            raise ArgumentError(f"preprocessing whitens {len(self.whitening)} values, but a sample has {features}")

    def __repr__(self) -> str:
        used = {"remove_dc": self.remove_dc, "mean": self.mean is not None, "whitening": self.whitening is not None}
        if self.whitening_filter is not None:
            used[f"whitening_filter {crossed(self.whitening_filter.shape[:-2])}"] = True
        stages = [name for name, is_used in used.items() if is_used] + [f"scale={self.scale:g}"]
        return f"Preprocessing({', '.join(stages)})"


def preprocessing_transposed(
    preprocessing: Preprocessing, by_seen: np.ndarray, mask: np.ndarray | None, shape: Shape, boundary: str
) -> np.ndarray:
    """The gradient of `Σ by_seen · preprocessing.apply(x, ...)` with respect to the flat `x`."""
    result = by_seen.astype(np.float64) * preprocessing.scale
    if preprocessing.whitening is not None:
        result = result @ preprocessing.whitening.T
    if whitener := _filter_of(preprocessing, by_seen, shape, boundary):
        result = whitener.transposed().apply(result)
    if preprocessing.remove_dc:
        weights = np.ones((1, result.shape[1])) if mask is None else mask
        total = weights.sum(axis=1, keepdims=True, dtype=np.float64)
        result -= weights * result.sum(axis=1, keepdims=True) / np.where(total > 0, total, 1)
    return result.astype(by_seen.dtype, copy=False)


def _filter_of(preprocessing: Preprocessing, x: np.ndarray, shape: Shape | None, boundary: str) -> Filter | None:
    periodic = checks.choice("boundary", boundary, BOUNDARIES) == "periodic"
    kernel = preprocessing.whitening_filter
    return None if kernel is None else Filter.of(kernel, shape, x.shape[-1], periodic)
