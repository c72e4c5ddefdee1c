"""NumPy's .npy. The header is checked before data is read, and nothing is unpickled."""

from pathlib import Path
from typing import IO

import numpy as np

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import keys, raw
from slca_sim.data.formats.faults import decoding
from slca_sim.errors import FileContentError

# Version 3 differs from 2 only in how the names of records' fields are encoded.
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,
}


def read(request: Request) -> Contents:
    """The array, memory-mapped."""
    path = request.path
    with decoding(path, "a .npy file"), path.open("rb") as file:
        header = read_header(path, file)
        if other := keys.describe(header.dtype):
            raise FileContentError(f"{path}: holds {other}; real numbers are needed")
        return Contents(raw.mapped(path, file.tell(), header))


def read_header(path: Path, stream: IO[bytes]) -> raw.Header:
    """This leaves `stream` at the first value."""
    major, minor = np.lib.format.read_magic(stream)
    if (major, minor) not in _HEADER_READERS:
        raise FileContentError(f"{path}: has .npy format version {major}.{minor}; versions up to 3.0 can be read")
    shape, is_column_major, dtype = _HEADER_READERS[major, minor](stream)
    if min(shape, default=0) < 0:
        raise FileContentError(f"{path}: is damaged: its header gives the shape {shape}")
    return raw.Header(shape, dtype, "F" if is_column_major else "C")
