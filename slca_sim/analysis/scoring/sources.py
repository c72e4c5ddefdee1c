"""Where a probe's features come from: a model's amplitudes, or the pixels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from slca_sim.analysis.hierarchy.decoding import Context
from slca_sim.analysis.scoring.probes import Pooling, Probe
from slca_sim.analysis.scoring.scores import ALL_LAYERS, layer_name
from slca_sim.analysis.scoring.splitting import Labelled
from slca_sim.model.hierarchy import Model, build_network
from slca_sim.simulation.encode import Code

CHUNK_NEURONS = 2**23
TYPICAL_SAMPLES = 500

Encoder: TypeAlias = Callable[[Model, np.ndarray], tuple[Code, ...]]
Observer: TypeAlias = Callable[[np.ndarray, Sequence[Code]], None]  # takes a chunk of samples, and their codes


class Source(ABC):
    """Blocks of features, and the probes that learn from them."""

    def __init__(self, train: Labelled) -> None:
        blocks = self.features(train.x)
        self.probes = {name: Probe(blocks[view], train.classes) for name, view in self.views.items()}

    @property
    @abstractmethod
    def views(self) -> dict[str, slice]:
        """Which blocks each probe sees."""

    @abstractmethod
    def features(self, x: np.ndarray, observe: Observer | None = None) -> list[np.ndarray]:
        """Blocks of (samples, features). Codes are too large to keep, so `observe` is shown any in chunks."""

    def accuracies(self, label_count: int, blocks: list[np.ndarray], classes: np.ndarray) -> dict[str, float]:
        views = self.views.items()
        return {name: self.probes[name].accuracy(label_count, blocks[view], classes) for name, view in views}


class PixelSource(Source):
    @property
    def views(self) -> dict[str, slice]:
        return {"pixels": slice(None)}

    def features(self, x: np.ndarray, observe: Observer | None = None) -> list[np.ndarray]:
        return [x.reshape(len(x), -1).astype(np.float32)]


class ModelSource(Source):
    """A model's amplitudes, as one block of features a layer."""

    def __init__(self, model: Model, encoder: Encoder, train: Labelled) -> None:
        self.model = model
        self.encoder = encoder
        codes = encoder(model, train.x[:TYPICAL_SAMPLES])
        self.typical = Context.typical(model, codes)
        self.poolings = [Pooling(code.sigma) for code in codes]
        super().__init__(train)

    @property
    def views(self) -> dict[str, slice]:
        each = {layer_name(layer): slice(layer, layer + 1) for layer in range(len(self.model.layers))}
        return {ALL_LAYERS: slice(None)} | each if len(each) > 1 else each

    def features(self, x: np.ndarray, observe: Observer | None = None) -> list[np.ndarray]:
        chunk_size = max(2, CHUNK_NEURONS // build_network(self.model, x.shape[1:], x.dtype).size)
        rows = []
        for chunk in np.array_split(x, max(1, len(x) // chunk_size)):
            codes = self.encoder(self.model, chunk)
            rows.append([pooling.features(code.sigma) for pooling, code in zip(self.poolings, codes, strict=True)])
            if observe:
                observe(chunk, codes)
        return [np.concatenate(blocks) for blocks in zip(*rows, strict=True)]
