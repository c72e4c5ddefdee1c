"""Validation of users' arguments, with messages that name the argument."""

import difflib
import inspect
import math
import numbers
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, SupportsFloat, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim.errors import ArgumentError, SlcaWarning
from slca_sim.packing import why_undecoded

# Positions along an axis: one index, a list of them, a slice or a mask.
Indices: TypeAlias = ArrayLike | slice


def number(name: str, value: object, *, above: float | None = None, at_least: float | None = None) -> float:
    """`value` as a finite float within the given bounds."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not _is_real(value) or not _is_finite(value):
        raise ArgumentError(f"{name} must be a finite number, not {value!r}")
    result = float(value)
    if above is not None and result <= above:
        raise ArgumentError(f"{name} must be greater than {above:g}, not {result:g}")
    if at_least is not None and result < at_least:
        raise ArgumentError(f"{name} must be at least {at_least:g}, not {result:g}")
    return result


def _is_real(value: object) -> TypeGuard[SupportsFloat]:
    """A float is told first, since the abstract class takes several times as long."""
    return isinstance(value, float) or (isinstance(value, numbers.Real) and not isinstance(value, bool))


def _is_finite(value: SupportsFloat) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # an int beyond the range of floats
        return False


def integer(name: str, value: object, *, at_least: int = 1, at_most: int | None = None) -> int:
    """`value` as an int within the given bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentError(f"{name} must be a whole number, not {value!r}")
    result = int(value)
    if result < at_least:
        raise ArgumentError(f"{name} must be at least {at_least}, not {result}")
    if at_most is not None and result > at_most:
        raise ArgumentError(f"{name} must be at most {at_most}, not {result}")
    return result


def choice(name: str, value: object, options: Iterable[str]) -> str:
    """`value` if it is one of `options`; the error offers the nearest."""
    options = list(options)
    if isinstance(value, str) and value in options:
        return value
    lowered = {option.lower(): option for option in options}
    near = difflib.get_close_matches(str(value).lower(), lowered, n=1)
    hint = f" Did you mean {lowered[near[0]]!r}?" if near else ""
    raise ArgumentError(f"{name} must be one of {', '.join(options)}, not {value!r}.{hint}")


def float_dtype(value: DTypeLike) -> np.dtype:
    """float32 or float64, in this machine's byte order."""
    try:
        dtype = np.dtype(value).newbyteorder("=")
    except TypeError:
        dtype = None
    if dtype is None or dtype not in (np.float32, np.float64):
        raise ArgumentError(f"dtype must be float32 or float64, not {value!r}")
    return dtype


def is_on_gpu(value: object) -> bool:
    """Whether `value` is a CuPy array, told without importing CuPy."""
    return type(value).__module__.partition(".")[0] == "cupy"


def real_array(name: str, value: object) -> np.ndarray:
    """`value` as a NumPy array of real numbers, copied from the GPU if it is there."""
    if is_on_gpu(value):
        value = value.get()  # type: ignore[attr-defined]
    array = unmasked_array(name, value)
    if array.dtype.kind not in "biuf":
        kind = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise ArgumentError(f"{name} must hold real numbers, not {kind}")
    refuse_undecoded(name, value, array)
    return array


def unmasked_array(name: str, value: object) -> np.ndarray:
    """`value` as an array of any kind. NumPy alone would drop a mask, and keep the numbers under it."""
    array = _any_array(name, value)
    if np.ma.is_masked(array) or _holds_masked(value, array.ndim):
        raise ArgumentError(f"{name} has masked entries; fill them first")
    return np.asarray(array)


def has_masked_entries(name: str, value: object) -> bool:
    if is_on_gpu(value) or hasattr(value, "attrs"):  # these have no mask, and converting them would read them
        return False
    array = _any_array(name, value)
    return bool(np.ma.is_masked(array)) or _holds_masked(value, array.ndim)


def _any_array(name: str, value: object) -> np.ndarray:
    try:
        return np.asanyarray(value)
    except (ValueError, TypeError, RuntimeError) as error:  # the last is PyTorch's, for a tensor with a gradient
        raise ArgumentError(f"{name} is not a rectangular array of numbers: {error}") from None


def _holds_masked(value: object, axes: int) -> bool:
    """Whether nested lists hold a masked array."""
    if isinstance(value, list | tuple):
        if axes == 1:
            return any(item is np.ma.masked for item in value)
        return any(_holds_masked(item, axes - 1) for item in value)
    return np.ma.is_masked(value)


def refuse_undecoded(name: str, value: object, array: np.ndarray) -> None:
    """An array of h5py, Zarr or xarray may say, as the readers would heed, that its numbers are not its values."""
    if cause := why_undecoded(name, value, array):
        raise ArgumentError(f"{name} {cause}. Read its file with load_data, which decodes it.")


def finite_copy(name: str, array: np.ndarray, dtype: DTypeLike, *, item: str | None = None) -> np.ndarray:
    """A C-ordered copy in `dtype`. The error names the first `item` (index on axis 0) that is not finite."""
    with np.errstate(over="ignore"):
        result = np.array(array, dtype=dtype, order="C")
    finite = np.isfinite(result)
    if finite.all():
        return result
    index = tuple(np.argwhere(~finite)[0])
    where = f" in {item} {index[0]}" if item else ""
    if np.isfinite(array[index]):
        raise ArgumentError(f"{name} has a value too large for {result.dtype}{where}: {array[index]:g}")
    raise ArgumentError(f"{name} has a non-finite value ({array[index]}){where}")


def frozen_array(name: str, value: object, dtype: DTypeLike = np.float64, *, item: str | None = None) -> np.ndarray:
    """A finite, read-only copy, which the caller's later changes can't reach."""
    result = finite_copy(name, real_array(name, value), dtype, item=item)
    result.flags.writeable = False
    return result


def frozen_floats(name: str, value: object, *, item: str | None = None) -> np.ndarray:
    """A `frozen_array` in float32 if it is given in no more than that, and otherwise in float64."""
    array = real_array(name, value)
    single = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return frozen_array(name, array, np.float32 if single else np.float64, item=item)


def indices(name: str, value: object, count: int) -> np.ndarray:
    """Distinct positions among `count`, from any form of `Indices`."""
    chosen = np.arange(count)[value] if isinstance(value, slice) else np.atleast_1d(real_array(name, value))
    if chosen.dtype == bool and chosen.size == count:
        chosen = np.flatnonzero(chosen)
    if chosen.size == 0:
        raise ArgumentError(f"{name} chooses nothing")
    if chosen.ndim != 1 or chosen.dtype.kind not in "iu":
        raise ArgumentError(f"{name} must be a list of whole numbers, a slice, or a mask of length {count}")
    outside = chosen[(chosen >= count) | (chosen < -count)]
    if outside.size:
        raise ArgumentError(f"{name} has index {outside[0]}, but the indices run from 0 to {count - 1}")
    chosen = chosen.astype(np.int64) % count
    if len(np.unique(chosen)) < len(chosen):
        raise ArgumentError(f"{name} names an index twice")
    return chosen


def set_fields(instance: object, **values: object) -> None:
    """Store checked values in a frozen dataclass that is being made."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)


def given(**options: object) -> dict[str, Any]:
    """The options that were not left at None."""
    return {name: value for name, value in options.items() if value is not None}


def warn(message: str) -> None:
    """Issue an `SlcaWarning` that points at the user's line, however deep the call."""
    package = str(Path(__file__).parent)
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, SlcaWarning, stacklevel=level)
