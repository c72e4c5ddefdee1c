"""From an image's channels to the picture that a viewer shows: upright, and flat on black."""

from pathlib import Path

import numpy as np
from PIL import Image

from slca_sim.checks import warn
from slca_sim.errors import FileContentError

ORIENTATION_TAG = 274
GREY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")


def channels_of(path: Path, image: Image.Image, bits: int = 16) -> tuple[np.ndarray, np.ndarray | None]:
    """The colour and alpha of Pillow's current frame. `bits` is the depth of grey that is deeper than 8 bits."""
    if image.mode == "F":
        return np.asarray(image)[..., None], None
    if image.mode.startswith("I"):
        return (np.asarray(image)[..., None] / (2**bits - 1)).astype(np.float32), None
    if image.mode == "LAB":
        raise FileContentError(f"{path}: is in L*a*b* colour; convert it to RGB")
    pixels = np.asarray(image.convert("LA" if image.mode in GREY_MODES else "RGBA")) / np.float32(255)
    colour = pixels[..., :-1]
    # A palette is how many programs store grey, and Pillow turns a GIF's later frames into RGB.
    if (image.mode in ("P", "PA") or image.format == "GIF") and (colour == colour[..., :1]).all():
        colour = colour[..., :1]
    return colour, pixels[..., -1:]


def picture(path: Path, colour: np.ndarray, alpha: np.ndarray | None, orientation: int) -> np.ndarray:
    """`(height, width)` or `(height, width, channels)`, in float32."""
    if alpha is not None:
        colour = colour * alpha
        if not colour.any() and alpha.min() < alpha.max():
            warn(f"{path}: is black on a transparent ground, and so reads as all zeros; save it on an opaque ground")
    if orientation in (5, 6, 7, 8):
        colour = colour.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        colour = colour[::-1]
    if orientation in (2, 3, 6, 7):
        colour = colour[:, ::-1]
    return np.array(colour[..., 0] if colour.shape[-1] == 1 else colour, dtype=np.float32, order="C")


def picture_shape(height: int, width: int, channels: int, orientation: int) -> tuple[int, ...]:
    """The shape that `picture` will have."""
    size = (width, height) if orientation in (5, 6, 7, 8) else (height, width)
    return size if channels == 1 else (*size, channels)
