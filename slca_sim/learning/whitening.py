"""Learning to whiten: a matrix for samples of one size, or a small filter for those of any size."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import PreprocessingRecipe
from slca_sim.learning.recipe_values import filter_size
from slca_sim.learning.samples import Samples
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape, batches
from slca_sim.model.filtering import evened
from slca_sim.model.geometry import crossed

LEAST_VARIANCE = 1e-10  # of the largest; less is rounding
MATRICES = 4  # held at once
MOST_PATCHES = 200_000  # that a filter is learned from


def fit_whitening_filter(
    x: ArrayLike, size: int = 9, *, dims: int = 2, noise_floor: float = PreprocessingRecipe.noise_floor
) -> np.ndarray:
    """A `whitening_filter` for `Preprocessing`, as a recipe learns it: the centre of the ZCA transform of patches.

    Args:
        x: (samples, H, W[, channels]), or with `dims=1` (samples, length[, channels]). Subtract any mean first.
        size: The filter's side, which is odd.
        noise_floor: Components with less than this fraction of the mean variance fade instead of being blown up.
    """
    window = (filter_size("size", size),) * checks.integer("dims", dims, at_most=2)
    noise_floor = checks.number("noise_floor", noise_floor, above=0)
    values = checks.finite_copy("x", checks.real_array("x", x), np.float64, item="sample")
    if values.ndim - len(window) not in (1, 2) or not values.size:
        axes = "length" if len(window) == 1 else "height, width"
        raise ArgumentError(f"x has shape {values.shape}, but it needs (samples, {axes}[, channels])")
    if not np.ptp(values):
        raise ArgumentError("x does not vary, so it can't be whitened")
    flat = values.reshape(len(values), -1)
    return whitening_kernel(Samples(len(values), values.shape[1:], flat.__getitem__), window, noise_floor)


def whitening_matrix(samples: Samples, noise_floor: float) -> np.ndarray:
    needed = MATRICES * samples.size**2 * np.dtype(np.float64).itemsize
    require_memory(needed, "preprocessing.whiten", "Use smaller samples, or patches.")
    total = sum((block.T @ block for block in samples.blocks()), np.zeros((samples.size, samples.size)))
    return _zero_phase(total / samples.count, noise_floor)


def whitening_kernel(samples: Samples, window: Shape, noise_floor: float) -> np.ndarray:
    """What the whitening matrix of patches does to give their central pixel, made even along each axis."""
    size = samples.shape[: len(window)]
    if np.any(np.less(size, window)):
        raise ArgumentError(f"whitening_filter is {crossed(window)}, larger than the samples of {crossed(size)}")
    channels = samples.size // math.prod(size)
    needed = MATRICES * (math.prod(window) * channels) ** 2 * np.dtype(np.float64).itemsize
    require_memory(needed, "whitening_filter", "Use a smaller one.")
    matrix = _zero_phase(_patch_covariance(samples, window, channels), noise_floor)
    by_pixel = matrix.reshape(*window, channels, -1, channels)
    return evened(by_pixel[..., math.prod(window) // 2, :])


def _patch_covariance(samples: Samples, window: Shape, channels: int) -> np.ndarray:
    """Of the patches that lie wholly inside a sample: all of them, or a random part that is the same each time."""
    size = samples.shape[: len(window)]
    places = tuple(side - reach + 1 for side, reach in zip(size, window, strict=True))
    features = math.prod(window) * channels
    share = min(1.0, MOST_PATCHES / (samples.count * math.prod(places)))
    rng = np.random.default_rng(0)
    total = np.zeros((features, features))
    count = 0
    for block in samples.blocks():
        images = block.reshape(len(block), *size, channels)
        patches = sliding_window_view(images, (1, *window, channels))
        available = len(block) * math.prod(places)
        chosen = rng.choice(available, math.ceil(share * available), replace=False)
        for part in batches(len(chosen), features):
            flat = patches[np.unravel_index(chosen[part], (len(block), *places))].reshape(-1, features)
            total += flat.T @ flat
        count += len(chosen)
    return total / count


def _zero_phase(covariance: np.ndarray, noise_floor: float) -> np.ndarray:
    """Whitening after a Wiener filter: components weaker than the floor fade instead of being blown up."""
    variances, axes = np.linalg.eigh(covariance)
    gains = np.sqrt(np.maximum(variances, 0)) / (variances + noise_floor * variances.mean())
    gains *= variances > LEAST_VARIANCE * variances[-1]
    return axes * gains @ axes.T
