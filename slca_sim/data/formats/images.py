"""Image files and folders of them, as float32 pictures. Every frame of an animation or a stack is one sample."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from slca_sim.checks import warn
from slca_sim.data.formats import pixels, png
from slca_sim.data.formats.detect import IMAGE_SUFFIXES, TIFF_MAGIC
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Contents, Rows, require_memory, to_grey
from slca_sim.errors import FileContentError, ResourceError

_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP")
_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".psd", ".exr")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


class Frame(NamedTuple):
    """Where a picture is stored, and its shape."""

    path: Path
    number: int
    shape: tuple[int, ...]


def read(path: Path, *, grey: bool) -> Contents:
    """The pictures of a file or folder, decoded on demand. Class sub-folders give labels."""
    frames = _frames(path)
    shape = _common_shape(frames, grey)
    rows = Rows(str(path), (len(frames), *shape), np.dtype(np.float32), partial(_read_rows, frames, shape))
    return Contents(rows, partial(_labels, path.absolute(), frames))


def read_each(path: Path, *, grey: bool) -> list[np.ndarray]:
    """The pictures of a file or folder, whatever their sizes."""
    frames = _frames(path)
    require_memory(path, (sum(int(np.prod(frame.shape)) for frame in frames),), np.float32)
    return [_greyed(picture) if grey else picture for picture in _pictures(frames)]


def _frames(path: Path) -> list[Frame]:
    files = _image_files(path) if path.is_dir() else [path]
    return [Frame(file.absolute(), number, shape) for file in files for number, shape in _shapes(file).items()]


def _natural(path: Path) -> tuple[list[str | int], str]:
    """Sorts img2 before img10."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's images and its sub-folders, without what operating systems leave there."""
    with decoding(folder, "a folder"):
        names = [name for name in os.listdir(folder) if not name.startswith(".") and name not in _SYSTEM_FOLDERS]
        paths = sorted((folder / name for name in names), key=_natural)
        folders = [path for path in paths if path.is_dir()]
        files = [path for path in paths if not path.is_dir()]
    if unread := [path for path in files if path.suffix.lower() in _UNREAD_SUFFIXES]:
        warn(f"{folder}: skipped {len(unread)} images such as {unread[0].name}; convert them to PNG or TIFF")
    return [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES], folders


def _image_files(folder: Path) -> list[Path]:
    loose, classes = _listing(folder)
    listings = [_listing(sub) for sub in classes]
    classed = [file for files, _ in listings for file in files]
    if loose and classed:
        warn(f"{folder}: read its own {len(loose)} images, and not the {len(classed)} in its sub-folders")
    if loose:
        return loose
    deeper = next((sub for _, subs in listings for sub in subs if _listing(sub)[0]), None)
    if deeper:
        raise FileContentError(
            f"{folder}: has images two levels down, in {deeper}. Give a folder whose sub-folders are the classes, "
            f"such as {deeper.parent}"
        )
    if not classed:
        raise FileContentError(
            f"{folder}: has no images ({', '.join(IMAGE_SUFFIXES)}) and no IDX files with MNIST's names; "
            "for other data, give the file itself"
        )
    return classed


def _labels(folder: Path, frames: list[Frame]) -> np.ndarray | None:
    if frames[0].path.parent.parent != folder:
        return None
    return np.array([frame.path.parent.name for frame in frames])


def _common_shape(frames: list[Frame], grey: bool) -> tuple[int, ...]:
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


def _read_rows(frames: list[Frame], shape: tuple[int, ...], rows: np.ndarray) -> np.ndarray:
    result = np.empty((len(rows), *shape), np.float32)
    for row, picture in enumerate(_pictures([frames[row] for row in rows])):
        if picture.ndim < len(shape):
            picture = picture[..., None]
        result[row] = _greyed(picture) if len(shape) == 2 else picture
    return result


def _pictures(frames: list[Frame]) -> Iterator[np.ndarray]:
    for path, group in groupby(frames, key=lambda frame: frame.path):
        wanted = list(group)
        pictures = list(_decode(path, [frame.number for frame in wanted]))
        for frame, picture in zip(wanted, pictures, strict=True):
            if picture.shape != frame.shape:
                raise FileContentError(f"{path}: has shape {picture.shape}, where its header gave {frame.shape}")
            yield picture


def _is_tiff(path: Path) -> bool:
    with decoding(path, "an image"):
        if path.exists() and not path.is_file():
            raise FileContentError(f"{path}: is a pipe or a device, not an image")
        with path.open("rb") as file:
            return file.read(4) in TIFF_MAGIC


def _open(path: Path) -> Image.Image:
    Image.init()
    try:
        return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        raise FileContentError(f"{path}: is not an image; it is empty, damaged or of another kind") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise ResourceError(f"{path}: claims more than the limit of {limit:,} pixels for one image") from None


def _frame_count(image: Image.Image) -> int:
    # What follows the photograph in a phone's JPEG is previews and depth maps.
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _orientation(image: Image.Image) -> int:
    # The base class's method, because PNG's own decodes the whole picture.
    return Image.Image.getexif(image).get(pixels.ORIENTATION_TAG, 1)


def _shapes(path: Path) -> dict[int, tuple[int, ...]]:
    """Each frame's shape, from the header alone where that settles it."""
    if _is_tiff(path):
        from slca_sim.data.formats import tiff

        return tiff.shapes(path)
    with decoding(path, "an image"), _open(path) as image:
        count = _frame_count(image)
        if count > 1 or image.mode == "P" or image.format == "GIF":
            return dict(enumerate(picture.shape for picture in _decode(path, range(count))))
        grey = image.mode in pixels.GREY_MODES or (image.format == "PNG" and image.tile[0][3] == "LA;16B")  # type: ignore[attr-defined]
        return {0: pixels.picture_shape(image.height, image.width, 1 if grey else 3, _orientation(image))}


def _decode(path: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    if _is_tiff(path):
        from slca_sim.data.formats import tiff

        yield from tiff.pictures(path, numbers)
        return
    with decoding(path, "an image"), _open(path) as image:
        orientation = _orientation(image)
        exact = png.checked_pixels(path) if image.format == "PNG" else None
        if exact and _frame_count(image) == 1:
            yield pixels.picture(path, *exact, orientation)
            return
        _refuse_losses(path, image)
        for number in numbers:
            image.seek(number)
            yield pixels.picture(path, *pixels.channels_of(path, image), orientation)


def _refuse_losses(path: Path, image: Image.Image) -> None:
    """Stop where Pillow would drop frames or bits without a word."""
    if image.format == "GIF" and not path.read_bytes().rstrip(b"\0\r\n").endswith(b"\0;"):
        raise FileContentError(f"{path}: is truncated or damaged: it lacks the mark that ends a GIF")
    if image.format in ("PPM", "PNG") and image.mode in ("RGB", "RGBA"):
        layout = image.tile[0][3]  # type: ignore[attr-defined]
        deep = "16" in layout if isinstance(layout, str) else layout[1] > 255
        if deep:
            raise FileContentError(f"{path}: has 16-bit colour, which is read only from TIFF and still PNG; convert it")
