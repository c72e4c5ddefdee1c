"""Users' files and named data sets, as arrays with the samples first."""

import difflib
import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np

from slca_sim.checks import integer, number, warn
from slca_sim.data import datasets
from slca_sim.data.formats import detect
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Contents, Rows, tidy_labels, to_grey
from slca_sim.errors import ArgumentError, FileContentError, MissingFileError

if TYPE_CHECKING:
    from slca_sim.model.stimulus import Frames

Source: TypeAlias = str | os.PathLike[str]
_BLOCK_VALUES = 2**22


@overload
def load_data(
    source: Source, *, labels: Literal[False] = ..., frame_time: None = ..., **options: Any
) -> np.ndarray: ...
@overload
def load_data(
    source: Source, *, labels: Literal[True], frame_time: None = ..., **options: Any
) -> tuple[np.ndarray, np.ndarray | None]: ...
@overload
def load_data(source: Source, *, labels: Literal[False] = ..., frame_time: float, **options: Any) -> "Frames": ...
@overload
def load_data(source: Source, *, labels: bool = ..., frame_time: float | None = ..., **options: Any) -> Any: ...
def load_data(  # type: ignore[misc]
    source: Source,
    *,
    labels: bool = False,
    frame_time: float | None = None,
    grey: bool = False,
    divide_by: float | None = None,
    sample_axis: int = 0,
    folder: Source | None = None,
) -> Any:
    """Read a file, a folder of images or a named data set as a float array with the samples first.

    Parameters
    ----------
    source
        A path to .npy, .npz, HDF5, .mat, IDX, an image, a folder of images or a text table; `"file:key"` picks one
        of several arrays. Or a name: `digits`, `photos`, `mnist`, `mnist:test`, `fashion-mnist`, `fashion-mnist:test`.
    labels
        Return `(x, labels)`, with one label a sample, or None where the source has none.
    frame_time
        Return `Frames` of one sample, in which each entry of the first axis is shown for this long.
    grey
        Turn colour, on a last axis of length 3, into luma.
    divide_by
        Divide the values by this, such as 255 for pixels in an array file. The integer pixels of image files and
        IDX come in [0, 1] without it; numbers in other formats are never rescaled unasked.
    sample_axis
        The axis of the stored array that counts the samples; MATLAB users often need -1.
    folder
        Where `mnist` and `fashion-mnist` are kept. By default `$SLCA_DATA`, or else the user's cache.
    """
    if frame_time is not None:
        frame_time = number("frame_time", frame_time, above=0)
    rows, contents = _open(source, grey, divide_by, sample_axis, folder)
    x = rows[:]
    if frame_time is None:
        return (x, _labels(rows, contents)) if labels else x
    from slca_sim.model.stimulus import Frames

    frames = Frames(x.reshape(len(x), 1, *(x.shape[1:] or (1,))), frame_time * np.arange(len(x)))
    return (frames, None) if labels else frames


@overload
def open_data(source: Source, *, labels: Literal[False] = ..., **options: Any) -> Rows: ...
@overload
def open_data(source: Source, *, labels: Literal[True], **options: Any) -> tuple[Rows, np.ndarray | None]: ...
def open_data(  # type: ignore[misc]
    source: Source,
    *,
    labels: bool = False,
    grey: bool = False,
    divide_by: float | None = None,
    sample_axis: int = 0,
    folder: Source | None = None,
) -> Any:
    """What `load_data` gives, but .npy, HDF5, plain IDX and images are read only as their rows are asked for.

    The result holds no file open, so it needs no closing, and threads and worker processes can share it.
    """
    rows, contents = _open(source, grey, divide_by, sample_axis, folder)
    return (rows, _labels(rows, contents)) if labels else rows


def load_images(source: Source, *, grey: bool = False, **options: Any) -> list[np.ndarray]:
    """Whole pictures, which may differ in size, each `(height, width)` or `(height, width, channels)`.

    `options` are those of `open_data`. An array with two axes is one picture.
    """
    place, key = _locate(source)
    place = datasets.PHOTOS if place == "photos" else place
    if isinstance(place, Path) and key is None and _is_image_folder(place) and not options.get("sample_axis"):
        from slca_sim.data.formats import images

        divisor = _divisor(options.get("divide_by"))
        return [picture / np.float32(divisor) for picture in images.read_each(place, grey=grey)]
    x = load_data(source, grey=grey, **options)
    if x.ndim not in (2, 3, 4):
        raise FileContentError(f"{source}: has shape {x.shape}, but pictures are (count, height, width[, channels])")
    return [x] if x.ndim == 2 else list(x)


def load_stored(source: Source) -> np.ndarray:
    """As `load_data`, but the bytes of an IDX file keep their values."""
    contents = replace(_read(source, False, None), white=1)
    return _float_rows(os.fspath(source), contents, False, 1, 0)[:]


def _open(
    source: Source, grey: bool, divide_by: float | None, sample_axis: int, folder: Source | None
) -> tuple[Rows, Contents]:
    divisor = _divisor(divide_by)
    contents = _read(source, grey, folder)
    return _float_rows(os.fspath(source), contents, grey, divisor, sample_axis), contents


def _float_rows(name: str, contents: Contents, grey: bool, divisor: float, sample_axis: int) -> Rows:
    values = contents.values
    if values.ndim == 0:
        raise FileContentError(f"{name}: holds a single number, not an array of samples")
    if 0 in values.shape:
        raise FileContentError(f"{name}: holds no data: its array has shape {values.shape}")
    if integer("sample_axis", sample_axis, at_least=-values.ndim, at_most=values.ndim - 1) % values.ndim:
        values = np.moveaxis(np.asarray(values), sample_axis, 0)
    # float32 holds integers of up to 16 bits exactly.
    narrow = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
    dtype = np.dtype(np.float32 if narrow else np.float64)
    shape = values.shape[:3] if grey and values.shape[3:] == (3,) else values.shape
    return Rows(name, shape, dtype, partial(_convert, name, values, shape[1:], dtype, contents.white * divisor))


def _divisor(divide_by: float | None) -> float:
    return 1.0 if divide_by is None else number("divide_by", divide_by, above=0)


def _convert(
    name: str, values: np.ndarray | Rows, shape: tuple[int, ...], dtype: np.dtype, divisor: float, rows: np.ndarray
) -> np.ndarray:
    """The chosen rows as finite floats, a block at a time, so that the peak memory is little more than the result."""
    result = np.empty((len(rows), *shape), dtype)
    step = max(1, _BLOCK_VALUES // math.prod(shape))
    for start in range(0, len(rows), step):
        block = result[start : start + step]
        stored = values[rows[start : start + step]]
        with np.errstate(all="ignore"):
            block[...] = stored if stored.shape == block.shape else to_grey(stored)
            if divisor != 1:
                block /= dtype.type(divisor)
        if not np.isfinite(block).all():
            index = tuple(np.argwhere(~np.isfinite(block))[0])
            raise FileContentError(
                f"{name}: has a non-finite value ({block[index]}) in sample {rows[start + index[0]]}"
            )
    return result


def _labels(rows: Rows, contents: Contents) -> np.ndarray | None:
    labels = contents.labels()
    if labels is None:
        return None
    if labels.size != len(rows) or max(labels.shape, default=1) != len(rows):
        warn(f"{rows.name}: has {len(rows)} samples but labels of shape {labels.shape}, so it comes without labels")
        return None
    with decoding(Path(rows.name), "labelled data"):
        return tidy_labels(labels.ravel())


def _read(source: Source, grey: bool, folder: Source | None) -> Contents:
    place, key = _locate(source)
    if isinstance(place, str):
        return datasets.read(place, key, folder)
    if not place.is_dir():
        return detect.read(place, key, grey=grey)
    if not _is_image_folder(place):
        return datasets.read_idx_set(place, key)
    if key is not None:
        raise ArgumentError(f"{place}: is a folder without IDX files, so ':{key}' means nothing; try {place / key}")
    from slca_sim.data.formats import images

    return images.read(place, grey=grey)


def _is_image_folder(path: Path) -> bool:
    with decoding(path, "a folder"):
        return path.is_dir() and not datasets.holds_idx_set(path)


def _locate(source: Source) -> tuple[Path | str, str | None]:
    """An existing path or a data set's name, and the key after its colon."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if not isinstance(text, str) or not text:
        given = repr(source) if isinstance(source, str) else type(source).__name__
        raise ArgumentError(f"source must be a path or the name of a data set, not {given}")
    name, _, part = text.partition(":")
    if name in datasets.list_datasets() and (isinstance(source, str) or not os.path.exists(name)):
        if os.path.exists(name) and not (name in datasets.REMOTES and not _is_image_folder(Path(name))):
            warn(f"{name}: is taken as the named data set; write ./{name} for the one in this folder")
        return name, part or None
    text = os.path.expanduser(text)
    # The longest path that exists wins, so colons may stand in paths and in keys. "C:\" is a drive, never a file.
    colons = [at for at, letter in enumerate(text) if letter == ":" and not _is_drive(text, at)]
    for end in [len(text), *reversed(colons)]:
        if os.path.exists(text[:end]):
            return Path(text[:end]), text[end + 1 :] or None
    missing = Path(text[: colons[-1]] if colons else text)
    with decoding(missing, "a file"):
        if os.path.isdir(missing.parent) and not os.access(missing.parent, os.X_OK):
            raise PermissionError
    raise MissingFileError(f"{missing}: no such file, folder or data set. {_suggestion(missing)}")


def _is_drive(text: str, colon: int) -> bool:
    start = text[:colon].removeprefix("\\\\?\\")
    return len(start) == 1 and start.isalpha() and (os.name == "nt" or text[colon + 1 : colon + 2] in ("\\", "/"))


def _suggestion(missing: Path) -> str:
    names = {name: name for name in datasets.list_datasets()}
    try:
        nearby = {name.lower(): str(missing.parent / name) for name in os.listdir(missing.parent)[:2000]}
    except (OSError, ValueError):
        nearby = {}
    known = nearby | names
    near = difflib.get_close_matches(missing.name.lower(), known, n=1, cutoff=0.75)
    return f"Did you mean {known[near[0]]}?" if near else f"The data sets are {', '.join(names)}"
