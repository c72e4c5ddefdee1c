"""IDX, the format of MNIST, gzipped or not."""

import gzip
import struct
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import raw
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Rows
from slca_sim.errors import FileContentError

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 8
MAGIC = tuple(bytes([0, 0, code, axes]) for code in _DTYPES for axes in range(1, _MOST_AXES + 1))
GZIP_MAGIC = b"\x1f\x8b"
WHITE = 255


def read(request: Request) -> Contents:
    """Unsigned bytes with two or more axes are pixels; other IDX arrays are plain numbers."""
    values = read_array(request.path)
    are_pixels = values.dtype == np.uint8 and values.ndim > 1
    return Contents(values, partial(_sibling_labels, request.path, len(values)), WHITE if are_pixels else 1)


def read_array(path: Path) -> np.ndarray | Rows:
    """The values as they are stored."""
    with decoding(path, "an IDX file"), path.open("rb") as file:
        if file.peek(2).startswith(GZIP_MAGIC):
            stream = gzip.GzipFile(fileobj=file)
            return raw.streamed(path, stream, _header(path, stream))
        header = _header(path, file)
        return raw.mapped(path, file.tell(), header)


def _header(path: Path, stream: IO[bytes] | gzip.GzipFile) -> raw.Header:
    magic = stream.read(4)
    if magic not in MAGIC:
        advice = "; of gzipped files only IDX is read, so unpack it first" if isinstance(stream, gzip.GzipFile) else ""
        raise FileContentError(f"{path}: is not an IDX file{advice}")
    code, axes = magic[2:]
    layout = struct.Struct(f">{axes}I")
    sizes = stream.read(layout.size)
    if len(sizes) < layout.size:
        raise FileContentError(f"{path}: is truncated within its header")
    return raw.Header(layout.unpack(sizes), np.dtype(_DTYPES[code]))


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
