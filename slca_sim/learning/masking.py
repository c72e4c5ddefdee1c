"""Taking training data apart into its values and the weights of its mask."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.data.rows import Rows
from slca_sim.model.masks import mask_weights, split_mask

COLOURS = 3


class Weighted(NamedTuple):
    values: np.ndarray | Rows  # 0 where the weight is, whatever the data held there
    weights: np.ndarray | None  # like `values`; None if there is no mask


def weighted_array(data: object, mask: ArrayLike | None) -> Weighted:
    """For data in memory or in a memory map, which may be a masked array."""
    bare, known = split_mask("data", data)
    values = checks.real_array("data", bare)
    if mask is None and known is None:
        return Weighted(values, None)
    weights = mask_weights(mask, known, values.shape, values.shape)
    assert weights is not None
    if not values.ndim:
        return Weighted(values, weights)
    return Weighted(_blanked(values, weights), weights)


def weighted_rows(rows: Rows, mask: ArrayLike | None) -> Weighted:
    weights = mask_weights(mask, None, rows.shape, rows.shape)
    return Weighted(rows if weights is None else _blanked(rows, weights), weights)


def grey_weights(weights: np.ndarray) -> np.ndarray:
    """For colour pictures that are turned grey: a pixel is known no better than the least known of its channels."""
    return weights.min(axis=-1) if weights.shape[-1] == COLOURS else weights


def _blanked(values: np.ndarray | Rows, weights: np.ndarray) -> Rows:
    """Read on demand, so that large data is not copied."""

    def read(positions: np.ndarray) -> np.ndarray:
        return np.where(weights[positions] > 0, values[positions], 0)

    return Rows("data", values.shape, values.dtype, read)
