"""TIFF files and stacks. tifffile reads every depth; Pillow steps in for the codecs and colours that it lacks."""

import logging
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from slca_sim.checks import warn
from slca_sim.data.formats import pixels
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import require_memory
from slca_sim.errors import FileContentError

_WHITE_IS_ZERO = 0
_GREY = 1
_RGB = 2
_PALETTE = 3
_PREMULTIPLIED_ALPHA = 1
_ALPHA = 2
_UNCOMPRESSED = 1
_BUILT_IN_CODECS = (_UNCOMPRESSED, 8, 32773, 32946)  # none, deflate, PackBits, old deflate


def shapes(path: Path) -> dict[int, tuple[int, ...]]:
    """The shape of each page that is not a thumbnail, by its number."""
    with _opened(path) as file:
        pages = {number: page for number, page in enumerate(file.pages) if not (number and page.is_reduced)}
        _check_whole(path, file, pages.values())
        return {number: _shape(path, number, page) for number, page in pages.items()}


def pictures(path: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    """The pages with these numbers."""
    with _opened(path) as file:
        for number in numbers:
            yield _picture(path, number, file.pages[int(number)])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """tifffile logs damage and carries on, with pages missing or zeroed. Here it becomes an error."""
    thread = threading.get_ident()
    complaints = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            complaints.append(record.getMessage())
        return record.thread != thread

    logger = logging.getLogger("tifffile")
    logger.addFilter(intercept)
    try:
        with decoding(path, "a TIFF image"), tifffile.TiffFile(path) as file:
            yield file
            if complaints:
                raise ValueError(complaints[0].rpartition("> ")[2])
    finally:
        logger.removeFilter(intercept)


def _check_whole(path: Path, file: Any, pages: Iterable[Any]) -> None:
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset)
    (next_page,) = struct.unpack(file.tiff.offsetformat, handle.read(file.tiff.offsetsize))
    if next_page or not len(file.pages):
        raise FileContentError(f"{path}: is truncated or damaged: it ends after {len(file.pages)} of its pages")
    for page in pages:
        ends = [start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
        claimed = page.size * np.min(page.bitspersample) // 8 if page.compression == _UNCOMPRESSED else 1
        if max(ends) > handle.size or (sum(page.databytecounts) < claimed and not page.is_subsampled):
            raise FileContentError(f"{path}: is truncated or damaged: its header claims more data than there is")
    imagej = file.imagej_metadata or {}
    count = imagej.get("images", 1)
    if file.is_shaped and '"truncated": true' in file.pages.first.description:  # one header serves all the images
        count = file.series[0].size // file.pages.first.size
    if count > len(file.pages):
        raise FileContentError(
            f"{path}: claims {count} images but has {len(file.pages)} pages. It is truncated, or has one "
            "header for all, as ImageJ's stacks of over 4 GB have; save that as an image sequence"
        )
    axes = {axis: imagej[axis] for axis in ("frames", "slices", "channels") if imagej.get(axis, 1) > 1}
    if len(axes) > 1:
        sizes = " x ".join(f"{count} {axis}" for axis, count in axes.items())
        warn(f"{path}: is a hyperstack of {sizes}; each of its planes is taken as one sample")


def _is_plain(page: Any) -> bool:
    """Whether tifffile decodes the page without the optional imagecodecs package, as grey or RGB."""
    return (
        page.photometric in (_WHITE_IS_ZERO, _GREY, _RGB)
        and page.bitspersample in (8, 16, 32, 64)
        and page.compression in _BUILT_IN_CODECS
        and page.predictor in (1, 2)
    )


def _has_alpha(page: Any) -> bool:
    return any(extra in (_PREMULTIPLIED_ALPHA, _ALPHA) for extra in page.extrasamples[-1:])


def _orientation(page: Any) -> int:
    return int(page.tags.valueof(pixels.ORIENTATION_TAG, 1))


def _shape(path: Path, number: int, page: Any) -> tuple[int, ...]:
    if _is_plain(page):
        channels = 3 if page.photometric == _RGB else page.samplesperpixel - _has_alpha(page)
    elif page.photometric == _PALETTE:
        return _picture(path, number, page).shape
    else:
        channels = 1 if page.photometric in (_WHITE_IS_ZERO, _GREY) else 3
    return pixels.picture_shape(page.imagelength, page.imagewidth, channels, _orientation(page))


def _picture(path: Path, number: int, page: Any) -> np.ndarray:
    require_memory(path, page.shape, np.float64)
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind not in "biuf":
        raise FileContentError(f"{path}: holds volumes or complex numbers; save it as a stack of real images")
    if not _is_plain(page):
        return _picture_by_pillow(path, number, page)
    values = page.asarray(squeeze=False)[:, 0]  # (planes, height, width, interleaved samples)
    values = np.moveaxis(values, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    if values.dtype.kind != "f":
        values = values / np.iinfo(values.dtype).max
    colour = values
    alpha = None
    if _has_alpha(page):
        colour = values[..., :-1]
        alpha = values[..., -1:] if page.extrasamples[-1] == _ALPHA else None
    if page.photometric == _WHITE_IS_ZERO:
        colour = 1 - colour
    return pixels.picture(path, colour[..., :3] if page.photometric == _RGB else colour, alpha, _orientation(page))


def _picture_by_pillow(path: Path, number: int, page: Any) -> np.ndarray:
    bits = int(np.max(page.bitspersample))
    deep_grey = page.samplesperpixel == 1 and page.photometric == _GREY and (page.dtype.kind == "f" or bits <= 16)
    if bits > 8 and not (deep_grey and bits <= 32):
        codec = getattr(page.compression, "name", page.compression)
        raise FileContentError(
            f"{path}: its {bits}-bit samples can't be read in full in this layout (compression: {codec}); "
            "save it as grey or RGB, uncompressed or with ZIP compression"
        )
    with Image.open(path, formats=["TIFF"]) as image:
        image.seek(int(number))
        image.load()  # Pillow turns a TIFF upright itself
        colour, alpha = pixels.channels_of(path, image, bits - (page.dtype.kind == "i"))
    return pixels.picture(path, colour, alpha, 1)
