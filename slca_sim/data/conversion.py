"""From what a reader returns to floats with the samples first, each of them finite or masked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from slca_sim.checks import integer
from slca_sim.data.axes import check_first_axis
from slca_sim.data.contents import HOW_TO_MASK, Contents, ReadOptions
from slca_sim.data.rows import Rows, to_grey
from slca_sim.errors import ArgumentError, FileContentError
from slca_sim.model.arrays import Shape, batches
from slca_sim.packing import float_type


@dataclass(frozen=True)
class Screen:
    """The one place that decides about missing values, which readers hand on as NaN, and about infinite ones."""

    name: str
    missing_marks: str
    masks_missing: bool

    def apply(self, samples: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """`positions` are those of `samples` in their source. NaN stays under a mask, in case that is dropped."""
        for part in batches(len(samples), samples[0].size):
            block = samples[part]
            refused = np.isinf(block) if self.masks_missing else ~np.isfinite(block)
            if refused.any():
                row, *within = map(int, np.unravel_index(refused.argmax(), refused.shape))
                place = f"in sample {positions[part][row]}" + (f", at {within}" if within else "")
                raise FileContentError(f"{self.name}: has {self._fault(block[row, *within], place)}")
        return np.ma.array(samples, mask=np.isnan(samples)) if self.masks_missing else samples

    def _fault(self, value: float, place: str) -> str:
        if np.isinf(value):
            return f"a non-finite value ({value}) {place}"
        if not self.missing_marks:
            return f"a non-finite value ({value}) {place}. If it stands for a missing one, {HOW_TO_MASK}"
        fix = f"Fill it in, leave that sample out, or {HOW_TO_MASK}"
        return f"a missing value {place}, marked by {self.missing_marks}. {fix}"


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
    if options.channels_first:
        values = _with_channels_last(name, values)
    is_colour = values.shape[3:] == (3,)
    shape = values.shape[:3] if options.grey and is_colour else values.shape
    convert = partial(_convert, values, shape[1:], contents.white * options.divisor)
    screen = Screen(name, contents.missing_marks, options.masks_missing)
    return Rows(name, shape, float_type(values.dtype), partial(_read_screened, convert, screen))


def _with_channels_last(name: str, values: np.ndarray | Rows) -> Rows:
    if values.ndim not in (3, 4):
        raise ArgumentError(
            f"{name}: has shape {values.shape}, but channels_first needs (samples, channels, height, width) or "
            "(samples, channels, length)"
        )
    samples, channels, *size = values.shape
    return Rows(name, (samples, *size, channels), values.dtype, partial(_read_channels_last, values))


def _read_channels_last(values: np.ndarray | Rows, rows: np.ndarray) -> np.ndarray:
    return np.moveaxis(values[rows], 1, -1)


def _read_screened(convert: Callable[[np.ndarray], np.ndarray], screen: Screen, rows: np.ndarray) -> np.ndarray:
    return screen.apply(convert(rows), rows)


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
