"""What the attributes of an array say of its numbers, by the CF conventions of netCDF and by those of NWB."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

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


def attributes_of(array: object) -> dict[str, object]:
    """Those of `ATTRIBUTES` that an array of h5py, Zarr or xarray has."""
    declared = getattr(array, "attrs", {})
    attributes = {key: declared[key] for key in ATTRIBUTES if key in declared}
    own_fill = getattr(array, "fillvalue", None)
    if isinstance(own_fill, np.number):
        fill = DEFAULT_FILLS.get(own_fill.dtype.str[1:])
        if fill and own_fill == np.array(fill, own_fill.dtype):
            attributes.setdefault("_FillValue", fill)
    # xarray unpacks the values, but leaves their limits in the stored unit.
    if hasattr(array, "dims") and {"scale_factor", "add_offset", "_Unsigned"} & set(getattr(array, "encoding", ())):
        return {key: value for key, value in attributes.items() if key not in _LIMITS}
    return attributes


def channel_gains(place: str, dataset: Any) -> np.ndarray | None:  # noqa: ANN401 (h5py's, which is slow to import)
    """NWB may give a recording one more factor for each channel, which its second axis counts."""
    is_recording = hasattr(dataset, "parent") and str(getattr(dataset, "name", "")).endswith("/data")
    if not is_recording or "channel_conversion" not in dataset.parent:
        return None
    gains = dataset.parent["channel_conversion"]
    channels = dataset.shape[1] if dataset.ndim > 1 else 1
    if gains.shape != (channels,):
        raise FileContentError(f"{place}:{gains.name} has shape {gains.shape}, but there are {channels} channels")
    return gains[()].reshape(channels, *[1] * (dataset.ndim - 2))


def missing_marks(attributes: Mapping[str, object]) -> str:
    """How the attributes mark a missing value, for messages."""
    names = [name for name in _MARKERS + _LIMITS if name in attributes]
    return ", ".join(f"{name} = {np.squeeze(np.asarray(attributes[name]))}" for name in names)


def why_undecoded(name: str, array: object, numbers: np.ndarray) -> str | None:
    """Why `numbers`, which were read straight from `array`, are not the values that it stands for."""
    if not hasattr(array, "attrs"):
        return None
    gains = channel_gains(name, array)
    if gains is not None and (gains != 1).any():
        return "has a channel_conversion beside it, so its numbers are not yet its values"
    attributes = attributes_of(array)
    if not attributes:
        return None
    packing = packing_of(name, numbers.dtype, attributes, None)
    scale_name, offset_name = _scaling_names(attributes)
    alters = {
        scale_name: packing.scale != 1,
        offset_name: packing.offset != 0,
        "_Unsigned": packing.stored_type != numbers.dtype and (numbers < 0).any(),
    }
    for key, does_alter in alters.items():
        if does_alter:
            return f"has the attribute {key!r}, so its numbers are not yet its values"
    flat = numbers.ravel()
    missing = flat[np.isnan(packing.unpack(flat)) & ~np.isnan(flat)]
    if not missing.size:
        return None
    for key in _MARKERS:
        if missing[0] in _numbers(attributes.get(key, ())):
            return f"holds {missing[0]:g}, its {key}, which stands for a missing value"
    return f"holds {missing[0]:g}, which stands for a missing value by its {missing_marks(attributes)}"


def float_type(stored: np.dtype) -> np.dtype:
    """float32 where it holds every value exactly, as it does integers of up to 16 bits."""
    most_bytes = 4 if stored.kind == "f" else 2
    return np.dtype(np.float32 if stored.itemsize <= most_bytes else np.float64)


def packing_of(place: str, dtype: np.dtype, attributes: Mapping[str, object], gains: np.ndarray | None) -> Packing:
    """`gains` are further factors, which broadcast against one sample."""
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


def _scaling_names(attributes: Mapping[str, object]) -> tuple[str, str]:
    # Only NWB's `conversion` shows that so common a word as `offset` is meant in its sense.
    is_nwb = _numbers(attributes.get("conversion", ())).size > 0
    return ("conversion", "offset") if is_nwb else ("scale_factor", "add_offset")


def _scale_and_offset(place: str, attributes: Mapping[str, object]) -> tuple[np.ndarray, np.ndarray]:
    scale_name, offset_name = _scaling_names(attributes)
    if scale_name == "conversion" and not attributes.keys().isdisjoint(("scale_factor", "add_offset")):
        raise FileContentError(f"{place}: is scaled both by NWB's conversion and as CF has it; keep one")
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
