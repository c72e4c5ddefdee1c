"""Writers of images. The PNG encoder follows the specification, since Pillow can't write most kinds."""

import struct
import zlib

import numpy as np
from PIL import Image

ADAM7 = np.array(
    [list(map(int, row)) for row in ["16462646", "7" * 8, "56" * 4, "7" * 8, "3646" * 2, "7" * 8, "56" * 4, "7" * 8]]
)


def random_levels(shape, depth=8, seed=0):
    return np.random.default_rng(seed).integers(0, 2**depth, shape).astype(np.uint8 if depth <= 8 else np.uint16)


def png_bytes(levels, depth, kind, *, interlaced=False, height=None, **chunks):
    """`levels` is (height, width, channels). Every line uses the Sub filter, which depends on the pixel's width."""
    rows, columns, channels = levels.shape
    passes = ADAM7[np.ix_(np.arange(rows) % 8, np.arange(columns) % 8)] if interlaced else np.ones((rows, columns))
    step = max(1, depth * channels // 8)
    data = b""
    for line in (levels[row, passes[row] == number] for number in range(1, 8) for row in range(rows)):
        if line.size:
            packed = np.packbits((line.reshape(-1, 1).astype(int) >> np.arange(depth)[::-1]) & 1)
            data += b"\1" + np.concatenate([packed[:step], packed[step:] - packed[:-step]]).tobytes()
    header = struct.pack(">IIBBBBB", columns, height or rows, depth, kind, 0, 0, interlaced)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(data), "IEND": b""}
    bodies = [name.encode() + content for name, content in parts.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)) for body in bodies
    )


def save(path, levels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(levels)).save(path, **options)


def save_stack(path, stack, **options):
    first, *rest = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=rest, **options)
