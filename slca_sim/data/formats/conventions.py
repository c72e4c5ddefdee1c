"""What the attributes of an array say of its numbers, by the CF conventions of netCDF and by those of NWB."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from slca_sim.data.contents import Contents
from slca_sim.data.rows import Rows, float_type
from slca_sim.errors import FileContentError

_MARKERS = ("_FillValue", "missing_value")
_LIMITS = ("valid_min", "valid_max", "valid_range")
ATTRIBUTES = ("scale_factor", "add_offset", "conversion", "offset", "_Unsigned", *_MARKERS, *_LIMITS)
# What netCDF leaves where nothing was written. Bytes have no value to spare for that.
DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


@dataclass(frozen=True, eq=False)
class Packing:
    """`value = stored * scale + offset`, except where `stored` is one of `markers` or lies outside the limits."""

    stored_type: np.dtype
    value_type: np.dtype
    scale: np.ndarray  # it broadcasts against one sample
    offset: np.ndarray
    markers: list[np.ndarray]
    lowest: np.ndarray | None
    highest: np.ndarray | None

    def unpack(self, numbers: np.ndarray) -> np.ndarray:
        """The values, with NaN for each that is missing."""
        stored = numbers.astype(self.stored_type, copy=False)
        with np.errstate(all="ignore"):
            values = (stored.astype(np.float64) * self.scale + self.offset).astype(self.value_type)
        for marker in self.markers:
            values[stored == marker] = np.nan
        for limit, is_beyond in ((self.lowest, np.less), (self.highest, np.greater)):
            if limit is not None:
                # Files from before CF give the limits of packed integers as floats, in the values' unit.
                is_unpacked = limit.dtype.kind == "f" and stored.dtype.kind != "f"
                values[is_beyond(values if is_unpacked else stored, limit)] = np.nan
        return values


def decoded(
    place: str, stored: np.ndarray | Rows, attributes: Mapping[str, object], gains: np.ndarray | None = None
) -> Contents:
    """The values that `stored` stands for.

    `attributes` are those of `ATTRIBUTES` that it has. `gains` are further factors, which broadcast against one sample.
    """
    is_described = bool(attributes) or gains is not None
    if not is_described or stored.dtype.kind not in "biuf" or not stored.ndim:
        return Contents(stored)
    packing = _packing(place, stored.dtype, attributes, gains)
    rows = Rows(place, stored.shape, packing.value_type, partial(_read_unpacked, stored, packing))
    marks = [
        f"{name} = {np.squeeze(np.asarray(attributes[name]))}" for name in _MARKERS + _LIMITS if name in attributes
    ]
    return Contents(rows, missing_marks=", ".join(marks))


def _read_unpacked(stored: np.ndarray | Rows, packing: Packing, rows: np.ndarray) -> np.ndarray:
    return packing.unpack(stored[rows])


def _packing(place: str, dtype: np.dtype, attributes: Mapping[str, object], gains: np.ndarray | None) -> Packing:
    stored_type = np.dtype(f"u{dtype.itemsize}") if dtype.kind == "i" and _says_unsigned(attributes) else dtype
    scale, offset = _scale_and_offset(place, attributes)
    if gains is not None:
        scale = scale * gains
    value_type = float_type(stored_type)
    if (scale != 1).any() or offset != 0:
        value_type = np.result_type(value_type, float_type(scale.dtype), float_type(offset.dtype))
    markers = [marker for name in _MARKERS for marker in _numbers(attributes.get(name, ()))]
    lowest, highest = _limits(place, attributes)
    return Packing(
        stored_type=stored_type,
        value_type=value_type,
        scale=scale,
        offset=offset,
        markers=[_comparable(marker, stored_type, dtype) for marker in markers],
        lowest=None if lowest is None else _comparable(lowest, stored_type, dtype),
        highest=None if highest is None else _comparable(highest, stored_type, dtype),
    )


def _says_unsigned(attributes: Mapping[str, object]) -> bool:
    """netCDF's classic format has only signed integers."""
    word = attributes.get("_Unsigned")
    return isinstance(word, str | bytes) and word.lower() in ("true", b"true")


def _scale_and_offset(place: str, attributes: Mapping[str, object]) -> tuple[np.ndarray, np.ndarray]:
    # Only NWB's `conversion` shows that so common a word as `offset` is meant in its sense.
    is_nwb = _numbers(attributes.get("conversion", ())).size > 0
    if is_nwb and not attributes.keys().isdisjoint(("scale_factor", "add_offset")):
        raise FileContentError(f"{place}: is scaled both by NWB's conversion and as CF has it; keep one")
    scale_name, offset_name = ("conversion", "offset") if is_nwb else ("scale_factor", "add_offset")
    (scale,) = _required(place, scale_name, attributes.get(scale_name, np.float32(1)))
    (offset,) = _required(place, offset_name, attributes.get(offset_name, np.float32(0)))
    if scale == 0 or not np.isfinite([scale, offset]).all():
        raise FileContentError(f"{place}: can't be unpacked with {scale_name} = {scale} and {offset_name} = {offset}")
    return np.asarray(scale), np.asarray(offset)


def _limits(place: str, attributes: Mapping[str, object]) -> tuple[np.generic | None, np.generic | None]:
    if "valid_range" in attributes:
        lowest, highest = _required(place, "valid_range", attributes["valid_range"], count=2)
        return lowest, highest
    given = {name: _required(place, name, attributes[name])[0] for name in _LIMITS if name in attributes}
    return given.get("valid_min"), given.get("valid_max")


def _comparable(number: np.generic, stored_type: np.dtype, declared_type: np.dtype) -> np.ndarray:
    """An attribute's number as the array would store it: rounded as its floats are, or unsigned as its integers."""
    array = np.asarray(number)
    is_reinterpreted = stored_type != declared_type and array.dtype.kind == "i" and array < 0
    with np.errstate(over="ignore"):
        return array.astype(stored_type) if stored_type.kind == "f" or is_reinterpreted else array


def _numbers(attribute: object) -> np.ndarray:
    """An attribute's numbers, which may be written as text. There are none if it is anything else."""
    array = np.ravel(np.asarray(attribute))
    try:
        return array if array.dtype.kind in "iuf" else array.astype(np.float64)
    except (ValueError, TypeError):
        return np.empty(0)


def _required(place: str, name: str, attribute: object, count: int = 1) -> np.ndarray:
    numbers = _numbers(attribute)
    if len(numbers) != count:
        wanted = "one number" if count == 1 else f"{count} numbers"
        raise FileContentError(f"{place}: its attribute {name} must be {wanted}, not {attribute!r:.60}")
    return numbers
