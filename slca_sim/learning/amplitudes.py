"""What an upper layer trains on: the linked amplitudes of the finished layer below, encoded once."""

import math
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from slca_sim.learning.samples import Samples
from slca_sim.model.arrays import batches
from slca_sim.progress import Report
from slca_sim.storage import files

MEMORY_BYTES = 2**29  # a larger cache goes to a temporary file
BLOCK_SAMPLES = 512
BLOCK_NUMBERS = 2**22


class Cache:
    """`encode` applied to `below`, a block at a time and on demand.

    The blocks are fixed, so a sample's bits never depend on the order of the requests, or on a resume.
    """

    def __init__(
        self,
        below: Samples,
        shape: tuple[int, ...],
        encode: Callable[[np.ndarray], np.ndarray],
        dtype: str,
        folder: Path | None,
        cleanup: ExitStack,
    ) -> None:
        self.samples = Samples(below.count, shape, self._read)
        self._below = below
        self._encode = encode
        self._dtype = np.dtype(dtype)
        self._block_size = max(1, min(BLOCK_SAMPLES, BLOCK_NUMBERS // max(below.size, self.samples.size)))
        self._encoded = np.zeros(math.ceil(below.count / self._block_size), bool)
        self._row_bytes = self.samples.size * self._dtype.itemsize
        self._folder = folder or Path(tempfile.gettempdir())
        self._file = None
        if below.count * self._row_bytes <= MEMORY_BYTES:
            self._rows = np.empty((below.count, self.samples.size), dtype)
        else:
            with files.writing(self._folder):
                self._file = cleanup.enter_context(tempfile.TemporaryFile(dir=self._folder, buffering=0))  # noqa: SIM115

    def _encode_block(self, block: int) -> None:
        start = block * self._block_size
        positions = np.arange(start, min(start + self._block_size, self._below.count))
        amplitudes = self._encode(self._below.rows(positions))
        rows = np.ascontiguousarray(amplitudes, self._dtype).reshape(len(positions), -1)
        if self._file is None:
            self._rows[positions] = rows
        else:
            with files.writing(self._folder):
                self._file.seek(start * self._row_bytes)
                unwritten = rows.data.cast("B")
                while unwritten:
                    written = self._file.write(unwritten)
                    unwritten = unwritten[written:]
        self._encoded[block] = True

    def _read(self, positions: np.ndarray) -> np.ndarray:
        blocks = positions // self._block_size
        for block in np.unique(blocks[~self._encoded[blocks]]):
            self._encode_block(int(block))
        if self._file is None:
            return self._rows[positions]
        result = np.empty((len(positions), self.samples.size), self._dtype)
        for row, position in zip(result, positions.tolist(), strict=True):
            self._file.seek(position * self._row_bytes)
            self._file.readinto(row.data)
        return result


def fill(samples: Samples, report: Report) -> None:
    """Have the caches behind these samples encode them now."""
    for part in batches(samples.count, max(samples.size, BLOCK_NUMBERS // BLOCK_SAMPLES), BLOCK_NUMBERS):
        samples.read(np.arange(part.start, part.stop))
        report(part.stop / samples.count)
