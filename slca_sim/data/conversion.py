"""From what a reader returns to finite floats with the samples first."""

import math
from functools import partial

import numpy as np

from slca_sim.checks import integer
from slca_sim.data.contents import Contents, ReadOptions
from slca_sim.data.rows import Rows, to_grey
from slca_sim.errors import FileContentError
from slca_sim.model.arrays import Shape, batches


def float_rows(name: str, contents: Contents, options: ReadOptions) -> Rows:
    """The samples, which are converted as they are read."""
    values = contents.values
    if values.ndim == 0:
        raise FileContentError(f"{name}: holds a single number, not an array of samples")
    if 0 in values.shape:
        raise FileContentError(f"{name}: holds no data: its array has shape {values.shape}")
    sample_axis = integer("sample_axis", options.sample_axis, at_least=-values.ndim, at_most=values.ndim - 1)
    if sample_axis % values.ndim:
        values = np.moveaxis(np.asarray(values), sample_axis, 0)
    is_colour = values.shape[3:] == (3,)
    shape = values.shape[:3] if options.grey and is_colour else values.shape
    read = partial(_convert, name, values, shape[1:], contents.white * options.divisor)
    return Rows(name, shape, float_type(values.dtype), read)


def float_type(stored: np.dtype) -> np.dtype:
    """float32 where it holds every value exactly, as it does integers of up to 16 bits."""
    most_bytes = 4 if stored.kind == "f" else 2
    return np.dtype(np.float32 if stored.itemsize <= most_bytes else np.float64)


def _convert(name: str, values: np.ndarray | Rows, shape: Shape, divisor: float, rows: np.ndarray) -> np.ndarray:
    """The chosen rows, a block at a time, so that the peak memory is little more than the result."""
    result = np.empty((len(rows), *shape), float_type(values.dtype))
    for part in batches(len(rows), math.prod(shape)):
        block = result[part]
        stored = values[rows[part]]
        with np.errstate(all="ignore"):
            block[...] = stored if stored.shape == block.shape else to_grey(stored)
            if divisor != 1:
                block /= result.dtype.type(divisor)
        _require_finite(name, block, rows[part])
    return result


def _require_finite(name: str, block: np.ndarray, rows: np.ndarray) -> None:
    if not np.isfinite(block).all():
        index = tuple(np.argwhere(~np.isfinite(block))[0])
        raise FileContentError(f"{name}: has a non-finite value ({block[index]}) in sample {rows[index[0]]}")
