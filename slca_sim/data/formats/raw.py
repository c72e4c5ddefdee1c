"""An array whose bytes follow a header, as in .npy and IDX files."""

import math
import os
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from slca_sim.data.formats.faults import decoding, require_bytes
from slca_sim.data.rows import Rows, require_memory

Order = Literal["C", "F"]
_BLOCK = 2**22


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: Order = "C") -> Rows:
    """The array that fills a file from `offset` on."""
    require_bytes(path, math.prod(shape) * dtype.itemsize, path.stat().st_size - offset)
    return Rows(str(path), shape, dtype, partial(_read_mapped, path.absolute(), offset, shape, dtype, order))


def _read_mapped(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: Order, rows: np.ndarray
) -> np.ndarray:
    # A map for each read holds no file open and no pages resident, and notices a file that has since shrunk.
    with decoding(path, "an array"):
        require_bytes(path, math.prod(shape) * dtype.itemsize, os.path.getsize(path) - offset)
        return np.asarray(np.memmap(path, dtype, "r", offset, shape, order))[rows]


def streamed(name: object, stream: IO[bytes] | Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The flat array that fills the rest of a compressed stream. Reading to the end verifies its checksum."""
    claimed = math.prod(shape) * dtype.itemsize
    data = bytearray()  # grows with what is really there, whatever the header claims
    while len(data) <= claimed and (block := stream.read(_BLOCK)):
        if len(data) == _BLOCK:
            require_memory(name, shape, dtype)
        data += block
    require_bytes(name, claimed, len(data))
    return np.frombuffer(data, dtype)
