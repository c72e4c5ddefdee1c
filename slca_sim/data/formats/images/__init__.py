"""Image files as float32 pictures. Every frame of an animation or a stack is one sample."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.known import PNG_MAGIC, TIFF_MAGIC
from slca_sim.data.rows import Rows, require_room, to_grey
from slca_sim.errors import FileContentError
from slca_sim.model.arrays import Shape

MISSING_MARKS = "NaN or by a TIFF's GDAL_NODATA"


class Frame(NamedTuple):
    """Where a picture is stored, and its shape."""

    path: Path
    number: int
    shape: Shape


def read(request: Request) -> Contents:
    """The pictures of one file."""
    rows = stacked(str(request.path), frames_of([request.path]), grey=request.options.grey)
    return Contents(rows, missing_marks=MISSING_MARKS)


def frames_of(files: Iterable[Path]) -> list[Frame]:
    """Every frame of these files, from their headers alone where those settle the shapes."""
    frames = []
    for file in files:
        shapes = _decoder(file).shapes(file)
        frames += [Frame(file.absolute(), number, shape) for number, shape in shapes.items()]
    return frames


def stacked(name: str, frames: list[Frame], *, grey: bool) -> Rows:
    """Pictures of one size, decoded on demand."""
    shape = _common_shape(frames, grey)
    return Rows(name, (len(frames), *shape), np.dtype(np.float32), partial(_read_rows, frames, shape))


def listed(name: str, frames: list[Frame], *, grey: bool) -> list[np.ndarray]:
    """Pictures of any sizes."""
    require_room(name, (sum(math.prod(frame.shape) for frame in frames),), np.float32)
    return [_greyed(picture) if grey else picture for picture in _pictures(frames)]


def _decoder(path: Path) -> ModuleType:
    """The module whose `shapes(path)` and `pictures(path, numbers)` read this file. Each needs a large library."""
    with decoding(path, "an image"):
        if path.exists() and not path.is_file():
            raise FileContentError(f"{path}: is a pipe or a device, not an image")
        with path.open("rb") as file:
            magic = file.read(4)
        if magic in TIFF_MAGIC:
            from slca_sim.data.formats.images import tiff

            return tiff
        from slca_sim.data.formats.images import pillow, png

        return png if magic == PNG_MAGIC else pillow


def _common_shape(frames: list[Frame], grey: bool) -> Shape:
    """Grey pictures may stand among RGB ones."""
    first = max(frames, key=lambda frame: len(frame.shape))
    rgb = first.shape[2:] == (3,)
    for frame in frames:
        if frame.shape != first.shape and not (rgb and frame.shape == first.shape[:2]):
            which = f"frame {frame.number} " if frame.number else ""
            raise FileContentError(
                f"{frame.path}: {which}has shape {frame.shape}, but {first.path.name} has {first.shape}. "
                "Crop or resize the images to one size"
            )
    return first.shape[:2] if grey and rgb else first.shape


def _greyed(picture: np.ndarray) -> np.ndarray:
    return to_grey(picture).astype(np.float32) if picture.shape[2:] == (3,) else picture


def _read_rows(frames: list[Frame], shape: Shape, rows: np.ndarray) -> np.ndarray:
    result = np.empty((len(rows), *shape), np.float32)
    for row, picture in enumerate(_pictures([frames[row] for row in rows])):
        if picture.ndim < len(shape):
            picture = picture[..., None]
        result[row] = _greyed(picture) if len(shape) == 2 else picture
    return result


def _pictures(frames: list[Frame]) -> Iterator[np.ndarray]:
    for path, group in groupby(frames, key=lambda frame: frame.path):
        wanted = list(group)
        pictures = list(_decoder(path).pictures(path, [frame.number for frame in wanted]))
        for frame, picture in zip(wanted, pictures, strict=True):
            if picture.shape != frame.shape:
                raise FileContentError(f"{path}: has shape {picture.shape}, where its header gave {frame.shape}")
            yield picture
