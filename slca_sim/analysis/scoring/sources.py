"""Where features come from: a model's amplitudes, or the pixels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from slca_sim.analysis.hierarchy.decoding import Context
from slca_sim.analysis.scoring.features import Pooling
from slca_sim.analysis.scoring.scores import ALL_LAYERS, layer_name
from slca_sim.model.hierarchy import Model, build_network
from slca_sim.simulation.encode import Code

CHUNK_NEURONS = 2**23  # as many as `encode` solves at once
LEAST_CHUNK = 3  # so that even chunks never leave a sample alone, which one reconstruction can't do with
TYPICAL_SAMPLES = 500

Encoder: TypeAlias = Callable[[Model, np.ndarray], tuple[Code, ...]]
Observer: TypeAlias = Callable[[np.ndarray, Sequence[Code]], None]  # takes a chunk of samples, and their codes


@dataclass
class CountingEncoder:
    """An `Encoder` that moves the progress bar."""

    encoder: Encoder
    report: Callable[[float], None]
    total: int
    done: int = 0

    def __call__(self, model: Model, x: np.ndarray) -> tuple[Code, ...]:
        self.done += len(x)
        self.report(self.done / self.total)
        return self.encoder(model, x)


class Source(ABC):
    """Turns samples into blocks of features. It sees no label."""

    @property
    @abstractmethod
    def views(self) -> dict[str, slice]:
        """Which blocks each probe sees."""

    @abstractmethod
    def features(self, x: np.ndarray, *observers: Observer) -> list[np.ndarray]:
        """Blocks of (samples, features). Codes are too large to keep, so the observers are shown any in chunks."""


class PixelSource(Source):
    @property
    def views(self) -> dict[str, slice]:
        return {"pixels": slice(None)}

    def features(self, x: np.ndarray, *observers: Observer) -> list[np.ndarray]:
        return [x.reshape(len(x), -1).astype(np.float32, copy=False)]


class ModelSource(Source):
    """A model's amplitudes, as one block of features a layer. The pooling is fitted to the `typical` samples."""

    def __init__(self, model: Model, encoder: Encoder, typical: np.ndarray) -> None:
        self.model = model
        self.encoder = encoder
        codes = encoder(model, typical)
        self.typical = Context.typical(model, codes)
        self.poolings = [Pooling(code.sigma) for code in codes]

    @property
    def views(self) -> dict[str, slice]:
        each = {layer_name(layer): slice(layer, layer + 1) for layer in range(len(self.model.layers))}
        return {ALL_LAYERS: slice(None)} | each if len(each) > 1 else each

    def features(self, x: np.ndarray, *observers: Observer) -> list[np.ndarray]:
        chunk_size = max(LEAST_CHUNK, CHUNK_NEURONS // build_network(self.model, x.shape[1:], x.dtype).size)
        blocks = [np.empty((len(x), pooling.width), np.float32) for pooling in self.poolings]
        for rows in np.array_split(np.arange(len(x)), math.ceil(len(x) / chunk_size)):
            codes = self.encoder(self.model, x[rows])
            for block, pooling, code in zip(blocks, self.poolings, codes, strict=True):
                block[rows] = pooling.features(code.sigma)
            for observe in observers:
                observe(x[rows], codes)
        return blocks
