"""PNG at its full depth. Pillow alone keeps 8 bits of 16-bit colour, and pads a picture whose data ends early."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from slca_sim.data.formats.faults import raising_logged_errors
from slca_sim.data.formats.images import pillow, pixels
from slca_sim.errors import FileContentError
from slca_sim.model.arrays import Shape

# Every PNG file has its bit depth and its colour type at these places.
_DEPTH_BYTE = 24
_COLOUR_TYPE_BYTE = 25
_GREY_TYPES = (0, 4)


def shapes(path: Path) -> dict[int, Shape]:
    """The shape of each frame, by its number."""
    with pillow.opened(path) as image, path.open("rb") as file:
        head = file.read(_COLOUR_TYPE_BYTE + 1)
        if _suits_pillow(image, head):
            return pillow.shapes(path)
        channels = 1 if head[_COLOUR_TYPE_BYTE] in _GREY_TYPES else 3
        shape = pixels.picture_shape(image.height, image.width, channels, pillow.orientation_of(image))
        return dict.fromkeys(range(pillow.frame_count(image)), shape)


def pictures(path: Path, numbers: Iterable[int]) -> Iterator[np.ndarray]:
    """The frames with these numbers."""
    with pillow.opened(path) as image:
        data = path.read_bytes()
        orientation = pillow.orientation_of(image)
        suits_pillow = _suits_pillow(image, data)
        levels = _checked_levels(path, image, data, animated=pillow.frame_count(image) > 1 and not suits_pillow)
    if suits_pillow:
        yield from pillow.pictures(path, numbers)
        return
    for number in numbers:
        channels = levels[number] / np.float32(np.iinfo(levels.dtype).max)
        has_alpha = channels.shape[-1] in (2, 4)
        if has_alpha:
            yield pixels.picture(path, channels[..., :-1], channels[..., -1:], orientation)
        else:
            yield pixels.picture(path, channels, None, orientation)


def _suits_pillow(image: Image.Image, head: bytes) -> bool:
    """Pillow tells grey palettes from others, and blends the frames of an animation, but in 8 bits only."""
    return image.mode == "P" or (pillow.frame_count(image) > 1 and head[_DEPTH_BYTE] <= 8)


def _checked_levels(path: Path, image: Image.Image, data: bytes, *, animated: bool) -> np.ndarray:
    """Integers of 8 or 16 bits, as `(frames, height, width, channels)`."""
    import imagecodecs

    try:
        image.verify()  # every checksum, to the file's end
        with raising_logged_errors("imagecodecs"):
            levels = imagecodecs.apng_decode(data) if animated else imagecodecs.png_decode(data)[None]
    except (OSError, SyntaxError, RuntimeError) as error:
        raise FileContentError(
            f"{path}: is truncated or damaged: it fails a checksum, or lacks pixels that its header claims ({error})"
        ) from None
    return levels.reshape(len(levels), image.height, image.width, -1)
