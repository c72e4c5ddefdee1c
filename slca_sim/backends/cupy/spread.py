"""Launches that spread each sample over as many blocks as it takes to fill the card. See cuda/spread.cuh."""

from typing import NamedTuple, Self

import numpy as np

from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.kernels import kernel
from slca_sim.backends.cupy.layout import divided_up, rounded_up, scratch_bytes
from slca_sim.backends.cupy.structs import RESIDENT_BLOCKS, SPREAD_THREADS

DEFAULT_SHARED_BYTES = 48 * 1024  # a block gets so much without asking
SPARE_ALIGNMENT = 8


class Spread(NamedTuple):
    card: Card
    samples: int
    blocks: int  # for each sample
    threads: int

    @classmethod
    def over(cls, card: Card, samples: int, tasks: int) -> Self:
        """For so many tasks in each sample. Beyond the blocks that the card runs at once, more would only add parts."""
        threads = min(most_threads(card), rounded_up(tasks, card.warp))
        affordable = max(1, RESIDENT_BLOCKS * card.processors // samples)
        return cls(card, samples, min(divided_up(tasks, threads), affordable), threads)

    def parts(self, dtype: np.dtype, count: int = 1) -> DeviceArray:
        """Room for what the blocks leave of `count` sums or maxima."""
        return self.card.cupy.empty((self.samples, count, self.blocks), dtype)

    def launch(self, name: str, dtype: np.dtype, *arguments: object, spare_bytes: int = 0, **options: int) -> None:
        """`spare_bytes` is the shared memory that the kernel needs beside that of its reductions."""
        kernel(self.card.cupy, name, dtype, **options)(
            (self.samples * self.blocks,),
            (self.threads,),
            (*arguments, np.int32(self.blocks)),
            shared_mem=_reserved_bytes(self.card, dtype, self.threads) + spare_bytes,
        )


def most_threads(card: Card) -> int:
    return min(SPREAD_THREADS, card.most_threads)


def most_spare_bytes(card: Card, dtype: np.dtype) -> int:
    return min(DEFAULT_SHARED_BYTES, card.shared_bytes) - _reserved_bytes(card, dtype, most_threads(card))


def _reserved_bytes(card: Card, dtype: np.dtype, threads: int) -> int:
    return rounded_up(scratch_bytes(dtype, threads, card.warp), SPARE_ALIGNMENT)
