"""What Pillow reads without loss: JPEG, GIF, BMP, WebP and PPM, and palettes and animations of 8 bits."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.images import pixels
from slca_sim.errors import FileContentError, ResourceError
from slca_sim.model.arrays import Shape

_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP")
_GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")
_PALETTE_MODES = ("P", "PA")
_WHITE = 255
_DEEP_WHITE = 65535


def shapes(path: Path) -> dict[int, Shape]:
    """The shape of each frame, by its number."""
    with opened(path) as image:
        count = frame_count(image)
        if count > 1 or _may_be_grey(image):
            return dict(enumerate(picture.shape for picture in pictures(path, range(count))))
        channels = 1 if image.mode in _GREY_MODES else 3
        return {0: pixels.picture_shape(image.height, image.width, channels, orientation_of(image))}


def pictures(path: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    """The frames with these numbers."""
    with opened(path) as image:
        orientation = orientation_of(image)
        _refuse_losses(path, image)
        for number in numbers:
            image.seek(number)
            yield current_picture(path, image, orientation)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The image, of which only the header has been read."""
    Image.init()
    with decoding(path, "an image"):
        try:
            image = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
        except UnidentifiedImageError:
            raise FileContentError(f"{path}: is not an image; it is empty, damaged or of another kind") from None
        except Image.DecompressionBombError:
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise ResourceError(f"{path}: claims more than the limit of {limit:,} pixels for one image") from None
        with image:
            yield image


def frame_count(image: Image.Image) -> int:
    # What follows the photograph in a phone's JPEG is previews and depth maps.
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def orientation_of(image: Image.Image) -> int:
    # The base class's method, because PNG's own decodes the whole picture.
    return Image.Image.getexif(image).get(pixels.ORIENTATION_TAG, pixels.UPRIGHT)


def current_picture(path: Path, image: Image.Image, orientation: int) -> np.ndarray:
    """The frame that `image` stands at."""
    if image.mode == "LAB":
        raise FileContentError(f"{path}: is in L*a*b* colour; convert it to RGB")
    if image.mode == "F":
        return pixels.picture(path, np.asarray(image)[..., None], None, orientation)
    if image.mode.startswith("I"):
        return pixels.picture(path, np.asarray(image)[..., None] / _DEEP_WHITE, None, orientation)
    channels = np.asarray(image.convert("LA" if image.mode in _GREY_MODES else "RGBA")) / np.float32(_WHITE)
    colour = channels[..., :-1]
    if _may_be_grey(image) and (colour == colour[..., :1]).all():
        colour = colour[..., :1]
    return pixels.picture(path, colour, channels[..., -1:], orientation)


def _may_be_grey(image: Image.Image) -> bool:
    """A palette is how many programs store grey, and Pillow turns a GIF's later frames into RGB."""
    return image.mode in _PALETTE_MODES or image.format == "GIF"


def _refuse_losses(path: Path, image: Image.Image) -> None:
    """Stop where Pillow would drop frames or bits without a word."""
    if image.format == "GIF" and not path.read_bytes().rstrip(b"\0\r\n").endswith(b"\0;"):
        raise FileContentError(f"{path}: is truncated or damaged: it lacks the mark that ends a GIF")
    if image.format == "PPM" and image.mode in ("RGB", "RGBA"):
        # For any largest value but 255, the decoder is told (mode, largest value).
        layout = image.tile[0][3]  # type: ignore[attr-defined]
        if not isinstance(layout, str) and layout[1] > _WHITE:
            raise FileContentError(f"{path}: has 16-bit colour, which is read only from TIFF and PNG; convert it")
