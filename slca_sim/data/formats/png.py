"""PNG at its full depth. Pillow alone keeps 8 bits of 16-bit colour, and pads a picture whose data ends early."""

import struct
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from slca_sim.data.formats.faults import require_bytes
from slca_sim.errors import FileContentError

_GREY = 0
_RGB = 2
_PALETTE = 3
_GREY_ALPHA = 4
_RGB_ALPHA = 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGB_ALPHA: 4}
# The first column, first row, column step and row step of each pass of an interlaced picture.
_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


def checked_pixels(path: Path) -> tuple[np.ndarray, np.ndarray | None] | None:
    """Verify the file. Return its colour and alpha in [0, 1], or None for a palette, which Pillow reads exactly."""
    data = path.read_bytes()
    chunks = _chunks(path, data)
    width, height, depth, kind, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"][0])
    claimed = 0
    for left, top, across, down in _PASSES if interlaced else ((0, 0, 1, 1),):
        if columns := len(range(left, width, across)):
            claimed += len(range(top, height, down)) * (1 + (columns * _CHANNELS[kind] * depth + 7) // 8)
    require_bytes(path, claimed, len(zlib.decompressobj().decompress(b"".join(chunks[b"IDAT"]), claimed)))
    if kind == _PALETTE:
        return None
    levels = _levels(data, depth, kind).reshape(height, width, -1)
    pixels = levels / np.float32(2**depth - 1)
    if kind in (_GREY_ALPHA, _RGB_ALPHA):
        return pixels[..., :-1], pixels[..., -1:]
    if b"tRNS" in chunks:  # one colour stands for transparent
        return pixels, (levels != np.frombuffer(chunks[b"tRNS"][0], ">u2")).any(axis=-1, keepdims=True)
    return pixels, None


def _chunks(path: Path, data: bytes) -> dict[bytes, list[bytes]]:
    chunks: dict[bytes, list[bytes]] = {}
    start = 8
    while b"IEND" not in chunks:
        end = start + 8 + int.from_bytes(data[start : start + 4], "big")
        if end + 4 > len(data):
            raise FileContentError(f"{path}: is truncated or damaged: the picture's data ends early")
        if zlib.crc32(data[start + 4 : end]) != int.from_bytes(data[end : end + 4], "big"):
            raise FileContentError(f"{path}: is damaged: a checksum in it is wrong")
        chunks.setdefault(data[start + 4 : start + 8], []).append(data[start + 8 : end])
        start = end + 4
    return chunks


def _levels(data: bytes, depth: int, kind: int) -> np.ndarray:
    """The stored integers."""
    if depth == 16 and kind == _GREY_ALPHA:
        return _unpacked(data, "RGBA").view(">u2")  # its four bytes a pixel, as they lie
    if depth == 16 and kind != _GREY:
        # Pillow keeps each sample's high byte. Told that the samples are little-endian, it keeps the other.
        mode = "RGB" if kind == _RGB else "RGBA"
        return _unpacked(data, f"{mode};16B").astype(np.uint16) << 8 | _unpacked(data, f"{mode};16L")
    levels = _unpacked(data)
    if depth == 1:
        return (levels != 0).astype(np.uint8)
    return levels // (255 // (2**depth - 1)) if depth < 8 else levels.astype(f"u{depth // 8}", copy=False)


def _unpacked(data: bytes, layout: str | None = None) -> np.ndarray:
    with Image.open(BytesIO(data), formats=["PNG"]) as image:
        if layout:
            tile = image.tile[0]
            image.tile = [tile._replace(args=layout) if hasattr(tile, "_replace") else (*tile[:3], layout)]  # type: ignore[list-item]
        return np.array(image)
