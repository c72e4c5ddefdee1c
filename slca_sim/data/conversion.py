"""From what a reader returns to finite floats with the samples first."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from slca_sim.checks import integer
from slca_sim.data.axes import check_first_axis
from slca_sim.data.contents import Contents, ReadOptions
from slca_sim.data.rows import Rows, float_type, to_grey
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
    if sample_axis == 0:
        check_first_axis(name, contents.axes)
    elif sample_axis % values.ndim:
        values = np.moveaxis(np.asarray(values), sample_axis, 0)
    is_colour = values.shape[3:] == (3,)
    shape = values.shape[:3] if options.grey and is_colour else values.shape
    convert = partial(_convert, values, shape[1:], contents.white * options.divisor)
    return Rows(name, shape, float_type(values.dtype), partial(_read_checked, name, convert, contents.missing_marks))


def _read_checked(
    name: str, convert: Callable[[np.ndarray], np.ndarray], missing_marks: str, rows: np.ndarray
) -> np.ndarray:
    samples = convert(rows)
    refuse_missing(name, samples, rows, missing_marks)
    return samples


def _convert(values: np.ndarray | Rows, shape: Shape, divisor: float, rows: np.ndarray) -> np.ndarray:
    """The chosen rows, a block at a time, so that the peak memory is little more than the result."""
    result = np.empty((len(rows), *shape), float_type(values.dtype))
    for part in batches(len(rows), math.prod(shape)):
        block = result[part]
        stored = values[rows[part]]
        with np.errstate(all="ignore"):
            block[...] = stored if stored.shape == block.shape else to_grey(stored)
            if divisor != 1:
                block /= result.dtype.type(divisor)
    return result


def refuse_missing(name: str, samples: np.ndarray, positions: np.ndarray, missing_marks: str) -> None:
    """The one place that decides about missing values, which readers hand on as NaN, and about infinite ones.

    `positions` are those of `samples` in their source.
    """
    for part in batches(len(samples), samples[0].size):
        finite = np.isfinite(samples[part])
        if finite.all():
            continue
        row, *within = map(int, np.unravel_index(finite.argmin(), finite.shape))
        value = samples[part][row, *within]
        place = f"in sample {positions[part][row]}" + (f", at {within}" if within else "")
        if missing_marks and np.isnan(value):
            raise FileContentError(
                f"{name}: has a missing value {place}, marked by {missing_marks}. Fill it in, or leave that sample out"
            )
        raise FileContentError(f"{name}: has a non-finite value ({value}) {place}")
