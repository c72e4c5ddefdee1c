"""An array whose bytes follow a header, as in .npy and IDX files."""

import math
from dataclasses import dataclass
from functools import partial
from gzip import GzipFile
from pathlib import Path
from typing import IO, Literal

import numpy as np

from slca_sim.data.formats.faults import decoding, require_bytes
from slca_sim.data.rows import Rows, require_room
from slca_sim.model.arrays import Shape

_BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class Header:
    """What a file claims of the bytes that follow."""

    shape: Shape
    dtype: np.dtype
    order: Literal["C", "F"] = "C"

    @property
    def claimed_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def mapped(path: Path, offset: int, header: Header) -> Rows:
    """The array that fills a file from `offset` on."""
    require_bytes(path, header.claimed_bytes, path.stat().st_size - offset)
    return Rows(str(path), header.shape, header.dtype, partial(_read_mapped, path.absolute(), offset, header))


def _read_mapped(path: Path, offset: int, header: Header, rows: np.ndarray) -> np.ndarray:
    # A map for each read holds no file open and no pages resident, and notices a file that has since shrunk.
    with decoding(path, "an array"):
        require_bytes(path, header.claimed_bytes, path.stat().st_size - offset)
        return np.asarray(np.memmap(path, header.dtype, "r", offset, header.shape, header.order))[rows]


def streamed(name: object, stream: IO[bytes] | GzipFile, header: Header) -> np.ndarray:
    """The array that fills the rest of a compressed stream. Reading to the end verifies its checksum."""
    data = bytearray()  # grows with what is really there, whatever the header claims
    while len(data) <= header.claimed_bytes and (block := stream.read(_BLOCK_BYTES)):
        if len(data) == _BLOCK_BYTES:
            require_room(name, header.shape, header.dtype)
        data += block
    require_bytes(name, header.claimed_bytes, len(data))
    return np.frombuffer(data, header.dtype).reshape(header.shape, order=header.order)
