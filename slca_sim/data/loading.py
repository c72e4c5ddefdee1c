"""The ways in: a source read whole, on demand, or as pictures of any size."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

import numpy as np

from slca_sim.checks import number
from slca_sim.data import datasets, image_folders, sources
from slca_sim.data.contents import Column, ReadOptions
from slca_sim.data.conversion import Screen, float_rows
from slca_sim.data.formats import images
from slca_sim.data.labels import labels_of
from slca_sim.data.rows import Rows
from slca_sim.errors import FileContentError
from slca_sim.model.stimulus import Frames
from slca_sim.storage.files import FilePath


class Keywords(TypedDict, total=False):
    """The fields of `ReadOptions`, for type checkers."""

    grey: bool
    divide_by: float | None
    sample_axis: int
    folder: FilePath | None
    columns: Iterable[Column] | None
    label_column: Column | None
    missing: str
    channels_first: bool


@overload
def load_data(
    source: FilePath, *, labels: Literal[False] = ..., frame_time: None = ..., **options: Unpack[Keywords]
) -> np.ndarray: ...
@overload
def load_data(
    source: FilePath, *, labels: Literal[True], frame_time: None = ..., **options: Unpack[Keywords]
) -> tuple[np.ndarray, np.ndarray | None]: ...
@overload
def load_data(
    source: FilePath, *, labels: Literal[False] = ..., frame_time: float, **options: Unpack[Keywords]
) -> Frames: ...
@overload
def load_data(
    source: FilePath, *, labels: bool = ..., frame_time: float | None = ..., **options: Unpack[Keywords]
) -> np.ndarray | Frames | tuple[np.ndarray | Frames, np.ndarray | None]: ...
def load_data(  # type: ignore[misc]
    source: FilePath,
    *,
    labels: bool = False,
    frame_time: float | None = None,
    grey: bool = False,
    divide_by: float | None = None,
    sample_axis: int = 0,
    folder: FilePath | None = None,
    columns: Iterable[Column] | None = None,
    label_column: Column | None = None,
    missing: str = "refuse",
    channels_first: bool = False,
) -> np.ndarray | Frames | tuple[np.ndarray | Frames, np.ndarray | None]:
    """Read a file, a folder of images or a named data set as a float array with the samples first.

    Args:
        source: A path to .npy, .npz, HDF5, netCDF, .mat, .pt, .safetensors, .wav, IDX, an image, a folder of images
            or a text table; `"file:key"` picks one of several arrays. Or a name: `digits`, `photos`, `mnist`,
            `mnist:test`, `fashion-mnist`, `fashion-mnist:test`.
        labels: Return `(x, labels)`, with one label a sample, or None where the source has none.
        frame_time: Return `Frames` of one sample, in which each entry of the first axis is shown for this long.
            A GIF's own delays are not used.
        grey: Turn colour, on a last axis of length 3, into luma: 0.299 R + 0.587 G + 0.114 B.
        divide_by: Divide the values by this, such as 255 for pixels in an array file. The integer pixels of image
            files and IDX come in [0, 1] without it, and the integers of .wav in [-1, 1); numbers in other formats are
            rescaled only as their file says.
        sample_axis: The axis of the stored array that counts the samples; MATLAB users often need -1.
        folder: Where `mnist` and `fashion-mnist` are kept. By default `$SLCA_DATA`, or else the user's cache.
        columns: The columns of a text table that hold the data: names, positions from 0, or ranges such as `"1:785"`.
        label_column: The name or position of the column of a text table that holds the labels.
        missing: `"mask"` returns a masked array, which `simulate` and `encode` take as it is. It masks NaN, what the
            file marks as missing, and a table's empty cells.
        channels_first: Each sample is stored with its channels first, as in PyTorch. They are moved to the last axis.
    """
    if frame_time is not None:
        frame_time = number("frame_time", frame_time, above=0)
    options = ReadOptions(
        grey=grey,
        divide_by=divide_by,
        sample_axis=sample_axis,
        folder=folder,
        columns=columns,
        label_column=label_column,
        missing=missing,
        channels_first=channels_first,
    )
    contents = sources.read(source, options)
    rows = float_rows(os.fspath(source), contents, options)
    x = rows[:]
    if frame_time is None:
        return (x, labels_of(rows, contents)) if labels else x
    frame_shape = x.shape[1:] or (1,)
    frames = Frames(x.reshape(len(x), 1, *frame_shape), frame_time * np.arange(len(x)))
    return (frames, None) if labels else frames


@overload
def open_data(source: FilePath, *, labels: Literal[False] = ..., **keywords: Unpack[Keywords]) -> Rows: ...
@overload
def open_data(
    source: FilePath, *, labels: Literal[True], **keywords: Unpack[Keywords]
) -> tuple[Rows, np.ndarray | None]: ...
def open_data(
    source: FilePath, *, labels: bool = False, **keywords: Unpack[Keywords]
) -> Rows | tuple[Rows, np.ndarray | None]:
    """What `load_data` gives, but .npy, HDF5, plain IDX and images are read only as their rows are asked for.

    The result holds no file open, so it needs no closing, and threads and worker processes can share it.
    """
    options = ReadOptions(**keywords)
    contents = sources.read(source, options)
    rows = float_rows(os.fspath(source), contents, options)
    return (rows, labels_of(rows, contents)) if labels else rows


def load_images(source: FilePath, **keywords: Unpack[Keywords]) -> list[np.ndarray]:
    """Whole pictures, which may differ in size, each `(height, width)` or `(height, width, channels)`.

    An array with two axes is one picture.
    """
    options = ReadOptions(**keywords)
    place, key = sources.locate(source)
    if place == "photos":
        place = datasets.PHOTOS
    moves_axes = options.sample_axis or options.channels_first
    if isinstance(place, Path) and key is None and sources.is_image_folder(place) and not moves_axes:
        options.require_no_columns(source, "a folder of images")
        pictures = image_folders.read_each(place, grey=options.grey)
        screen = Screen(os.fspath(source), images.MISSING_MARKS, options.masks_missing)
        return [
            screen.apply(picture[None] / np.float32(options.divisor), np.array([position]))[0]
            for position, picture in enumerate(pictures)
        ]
    x = load_data(source, **keywords)
    if x.ndim not in (2, 3, 4):
        raise FileContentError(f"{source}: has shape {x.shape}, but pictures are (count, height, width[, channels])")
    return [x] if x.ndim == 2 else list(x)


def load_stored(source: FilePath) -> np.ndarray:
    """As `load_data`, but the bytes of an IDX file keep their values."""
    options = ReadOptions()
    contents = replace(sources.read(source, options), white=1)
    return float_rows(os.fspath(source), contents, options)[:]
