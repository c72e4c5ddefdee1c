"""TIFF files and stacks. tifffile reads grey and RGB at every depth; Pillow converts the other kinds of colour."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from slca_sim.checks import warn
from slca_sim.data.formats.faults import decoding, raising_logged_errors
from slca_sim.data.formats.images import pillow, pixels
from slca_sim.data.rows import require_room
from slca_sim.errors import FileContentError
from slca_sim.model.arrays import Shape

_GREYS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# Of fax machines and old scanners, which tifffile decodes in part or not at all.
_OLD_CODECS = (
    COMPRESSION.CCITTRLE,
    COMPRESSION.CCITTFAX3,
    COMPRESSION.CCITTFAX4,
    COMPRESSION.CCIRLEW,
    COMPRESSION.OJPEG,
    COMPRESSION.THUNDERSCAN,
)


def shapes(path: Path) -> dict[int, Shape]:
    """The shape of each page that is not a thumbnail, by its number."""
    with _opened(path) as file:
        pages = [page.aspage() for page in file.pages]
        kept = {number: page for number, page in enumerate(pages) if number == 0 or not page.is_reduced}
        _check_ends(path, file)
        for page in kept.values():
            _check_data_is_there(path, file, page)
        _check_stack(path, file)
        return {number: _shape(path, number, page) for number, page in kept.items()}


def pictures(path: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    """The pages with these numbers."""
    with _opened(path) as file:
        for number in numbers:
            yield _picture(path, number, file.pages[number].aspage())


@contextmanager
def _opened(path: Path) -> Iterator[TiffFile]:
    with decoding(path, "a TIFF image"), raising_logged_errors("tifffile"), TiffFile(path) as file:
        yield file


def _check_ends(path: Path, file: TiffFile) -> None:
    """Each page points to the next, and the last to nothing."""
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(file.tiff.offsetformat, handle.read(file.tiff.offsetsize))
    if next_page or not len(file.pages):
        raise FileContentError(f"{path}: is truncated or damaged: it ends after {len(file.pages)} of its pages")


def _check_data_is_there(path: Path, file: TiffFile, page: TiffPage) -> None:
    ends = [start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
    least_bytes = page.size * np.min(page.bitspersample) // 8 if page.compression == COMPRESSION.NONE else 1
    is_short = sum(page.databytecounts) < least_bytes and not page.is_subsampled
    if is_short or max(ends) > file.filehandle.size:
        raise FileContentError(f"{path}: is truncated or damaged: its header claims more data than there is")


def _check_stack(path: Path, file: TiffFile) -> None:
    """The pages must be all that the writer's own description counts."""
    imagej = file.imagej_metadata or {}
    count = imagej.get("images", 1)
    if file.is_shaped and '"truncated": true' in file.pages.first.description:  # one header serves all the images
        count = file.series[0].size // file.pages.first.size
    if count > len(file.pages):
        raise FileContentError(
            f"{path}: claims {count} images but has {len(file.pages)} pages. It is truncated, or has one "
            "header for all, as ImageJ's stacks of over 4 GB have; save that as an image sequence"
        )
    axes = [f"{imagej[axis]} {axis}" for axis in ("frames", "slices", "channels") if imagej.get(axis, 1) > 1]
    if len(axes) > 1:
        warn(f"{path}: is a hyperstack of {' x '.join(axes)}; each of its planes is taken as one sample")


def _suits_tifffile(page: TiffPage) -> bool:
    return page.photometric in (*_GREYS, PHOTOMETRIC.RGB) and page.compression not in _OLD_CODECS


def _has_alpha(page: TiffPage) -> bool:
    return bool(page.extrasamples) and page.extrasamples[-1] in _ALPHAS


def _orientation(page: TiffPage) -> int:
    return int(page.tags.valueof(pixels.ORIENTATION_TAG, pixels.UPRIGHT))


def _shape(path: Path, number: int, page: TiffPage) -> Shape:
    if page.photometric == PHOTOMETRIC.PALETTE:  # it may use only greys
        return _picture(path, number, page).shape
    channels = page.samplesperpixel - _has_alpha(page) if page.photometric in _GREYS else 3
    return pixels.picture_shape(page.imagelength, page.imagewidth, channels, _orientation(page))


def _picture(path: Path, number: int, page: TiffPage) -> np.ndarray:
    require_room(path, page.shape, np.float64)
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind not in "biuf":
        raise FileContentError(f"{path}: holds volumes or complex numbers; save it as a stack of real images")
    if not _suits_tifffile(page):
        return _picture_by_pillow(path, number, page)
    channels = _channels(page)
    colour = channels[..., :-1] if _has_alpha(page) else channels
    if page.photometric == PHOTOMETRIC.RGB:
        colour = colour[..., :3]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = 1 - colour
    # The other kind of alpha has been multiplied in already.
    alpha = channels[..., -1:] if page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,) else None
    return pixels.picture(path, colour, alpha, _orientation(page))


def _channels(page: TiffPage) -> np.ndarray:
    """`(height, width, channels)`, with white at 1 and NaN for what is missing."""
    stored = page.asarray(squeeze=False)[:, 0]  # (planes, height, width, interleaved samples)
    stored = np.moveaxis(stored, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    channels = stored if stored.dtype.kind == "f" else stored / _white(page, stored.dtype)
    if "GDAL_NODATA" in page.tags:
        marker = float(page.tags["GDAL_NODATA"].value.replace(",", "."))
        return np.where(stored == marker, np.nan, channels)
    return channels


def _white(page: TiffPage, dtype: np.dtype) -> int:
    # tifffile widens channels of unequal depths to fill their type.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * dtype.itemsize
    sign_bits = 1 if dtype.kind == "i" else 0
    return 2 ** (bits - sign_bits) - 1


def _picture_by_pillow(path: Path, number: int, page: TiffPage) -> np.ndarray:
    bits = int(np.max(page.bitspersample))
    if bits > 8:
        raise FileContentError(f"{path}: its {bits}-bit samples are read in full only as grey or RGB; convert it")
    with Image.open(path, formats=["TIFF"]) as image:
        image.seek(number)
        image.load()  # Pillow turns a TIFF upright itself
        return pillow.current_picture(path, image, pixels.UPRIGHT)
