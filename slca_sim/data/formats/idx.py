"""IDX, the format of MNIST, gzipped or not."""

import gzip
import struct
from functools import partial
from pathlib import Path

import numpy as np

from slca_sim.data.formats import raw
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Contents, Rows
from slca_sim.errors import FileContentError

GZIP_MAGIC = b"\x1f\x8b"
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    """Whether a file that starts with `head` is plain IDX."""
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and 1 <= head[3] <= 8


def read(path: Path) -> Contents:
    """Unsigned bytes with two or more axes are pixels; other IDX arrays are plain numbers."""
    values = read_array(path)
    pixels = values.dtype == np.uint8 and values.ndim > 1
    return Contents(values, partial(_sibling_labels, path, len(values)), 255 if pixels else 1)


def read_array(path: Path) -> np.ndarray | Rows:
    """The values as they are stored."""
    with decoding(path, "an IDX file"), path.open("rb") as file:
        zipped = file.peek(2)[:2] == GZIP_MAGIC
        stream = gzip.GzipFile(fileobj=file) if zipped else file
        head = stream.read(4)
        if not is_idx(head):
            advice = "; of gzipped files only IDX is read, so unpack it first" if zipped else ""
            raise FileContentError(f"{path}: is not an IDX file{advice}")
        sizes = stream.read(4 * head[3])
        if len(sizes) < 4 * head[3]:
            raise FileContentError(f"{path}: is truncated within its header")
        shape = struct.unpack(f">{head[3]}I", sizes)
        dtype = np.dtype(_DTYPES[head[2]])
        if zipped:
            return raw.streamed(path, stream, shape, dtype).reshape(shape)
        return raw.mapped(path, 4 + len(sizes), shape, dtype)


def find(folder: Path, name: str) -> Path | None:
    """The file called `name`, with or without `.gz`, or as unpackers on Windows rename it."""
    plain = name.removesuffix(".gz").replace(".idx", "-idx")
    spellings = [stem + ending for ending in ("", ".gz") for stem in (plain, plain.replace("-idx", ".idx"))]
    return next((folder / spelling for spelling in [*spellings, name] if (folder / spelling).is_file()), None)


def _sibling_labels(path: Path, count: int) -> np.ndarray | None:
    sibling = find(path.parent, path.name.replace("images", "labels").replace("idx3", "idx1"))
    if sibling is None or sibling == path or "images" not in path.name:
        return None
    labels = read_array(sibling)
    if labels.shape != (count,):
        raise FileContentError(f"{sibling}: has shape {labels.shape}, but {path.name} needs {count} labels")
    return np.asarray(labels)
