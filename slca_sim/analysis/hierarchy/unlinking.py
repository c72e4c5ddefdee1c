"""From a link's output back to amplitudes that would give it, or nearly."""

from functools import lru_cache

import numpy as np

from slca_sim.model.arrays import Shape, length, ratio
from slca_sim.model.link import Link, kept_shape, pooling_matrix, uses_grid

UNPOOL_ROUNDS = 10


def sample_lengths(values: np.ndarray) -> np.ndarray:
    return length(values.reshape(len(values), -1))


def unlinked(link: Link, output: np.ndarray, shape: Shape, size: np.ndarray) -> np.ndarray:
    """Amplitudes of this shape, from flat rows. They get back the `size` that the link and the penalty took."""
    if link.projection is not None:
        output = output @ _inverse_projection(link).T
    values = np.maximum(output, 0)
    values *= ratio(size, sample_lengths(values))[:, None]
    if link.power != 1:
        values = link.soften * ((1 + values / link.soften**link.power) ** (1 / link.power) - 1)
    values = values.reshape(len(values), *kept_shape(link, shape))
    return _unpooled(link, values, shape[:-1]) if uses_grid(link) else values


@lru_cache(maxsize=4)
def _inverse_projection(link: Link) -> np.ndarray:
    """It gives the shortest of all the inputs that have an output."""
    assert link.projection is not None
    return np.linalg.pinv(link.projection)


def _unpooled(link: Link, pooled: np.ndarray, grid: Shape) -> np.ndarray:
    """Richardson-Lucy deconvolution, which keeps amplitudes non-negative. What a stride skipped altogether stays 0."""
    means = [pooling_matrix(link, size).toarray().astype(pooled.dtype) for size in grid]
    spreads = [mean.T for mean in means]
    coverage = _along_the_grid(spreads, np.ones_like(pooled[:1]))
    weights = ratio(1.0, coverage)
    sigma = pooled.copy() if link.stride == 1 else _along_the_grid(spreads, pooled) * weights
    for _ in range(UNPOOL_ROUNDS):
        sigma *= _along_the_grid(spreads, ratio(pooled, _along_the_grid(means, sigma))) * weights
    return sigma


def _along_the_grid(matrices: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    for axis, matrix in enumerate(matrices, 1):
        result = matrix @ values.reshape(*values.shape[: axis + 1], -1)
        values = result.reshape(*result.shape[:-1], *values.shape[axis + 1 :])
    return values
