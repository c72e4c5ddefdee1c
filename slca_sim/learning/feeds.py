"""What each layer of a hierarchy learns from, made from the finished layers below it."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slca_sim.backends import get_backend
from slca_sim.learning.amplitudes import Cache
from slca_sim.learning.moves import moved_copies
from slca_sim.learning.projections import learned_decoder, learned_projection
from slca_sim.learning.recipe import Recipe
from slca_sim.learning.samples import Samples
from slca_sim.model.arrays import length
from slca_sim.model.layers import BaseLayer
from slca_sim.model.link import Link, acting_link, kept_shape, projected_rows, unprojected
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import encode


@dataclass(frozen=True)
class Computing:
    """The options of `train` that say where the work runs, and whether it is shown."""

    backend: str
    threads: int | None
    progress: bool | None


@dataclass(frozen=True, eq=False)
class Feed:
    """What a layer's neurons see."""

    training: Samples
    monitored: Samples  # for reports
    moved: Samples | None  # a copy of each training sample

    def mapped(self, change: Callable[[Samples], Samples]) -> "Feed":
        return Feed(change(self.training), change(self.monitored), self.moved and change(self.moved))


class Feeder:
    """For the training samples `inputs`. Large caches go to files in `folder`, which `cleanup` takes."""

    def __init__(
        self, recipe: Recipe, inputs: Samples, computing: Computing, folder: Path | None, cleanup: ExitStack
    ) -> None:
        self.engine = get_backend(computing.backend, computing.threads)
        self._recipe = recipe
        self._inputs = inputs
        self._moved = moved_copies(inputs, recipe.moves, recipe.seed) if recipe.moves else None
        self._computing = computing
        self._cache = partial(Cache, dtype=recipe.dtype, folder=folder, cleanup=cleanup)

    def lowest(self, layer: BaseLayer, monitored: Samples) -> Feed:
        feed = Feed(self._inputs, monitored, self._moved)
        preprocessing = layer.preprocessing
        if preprocessing is None:
            return feed
        return feed.mapped(lambda samples: samples.preprocessed(preprocessing, layer.geometry.boundary))

    def linked(self, feed: Feed, layer: BaseLayer, link: Link) -> Feed:
        """The amplitudes of the layer that takes `feed`, after all of the link but its projection."""
        operator = feed.training.population(layer).operator
        acting = acting_link(link, operator.boundary)
        shape = kept_shape(link, operator.state_shape[:-1])

        def cached(samples: Samples) -> Samples:
            code = self._coder(layer, samples)
            return self._cache(samples, shape, lambda rows: unprojected(acting, length(code(rows)))).samples

        return feed.mapped(cached)

    def projected(self, feed: Feed, link: Link) -> Feed:
        """The rest of the link."""
        if link.projection is None:
            return feed
        shape = link.projection.shape[:1]
        return feed.mapped(lambda samples: self._cache(samples, shape, partial(projected_rows, link)).samples)

    def learned_link(self, index: int, feed: Feed, link: Link) -> Link:
        """The link into layer `index` with the projection that the recipe asks for, if any. `feed` is from `linked`."""
        settings = self._recipe.layers[index].projection
        if settings is None:
            return link
        place = f"layers[{index}].projection"
        with progress_bar(self._computing.progress, f"projection for layer {index}") as report:
            projection = learned_projection(place, settings, feed.training, feed.moved, self._inputs, report)
        return replace(link, projection=projection.astype(self._recipe.dtype))

    def learned_decoder(self, index: int, feed: Feed, layer: BaseLayer) -> np.ndarray | None:
        """That of the finished layer which takes `feed`, if the recipe asks for one."""
        settings = self._recipe.layers[index]
        if not settings.decoder:
            return None
        samples = feed.training.first(settings.samples or feed.training.count)
        code = self._coder(layer, samples)
        neurons = layer.groups * layer.members
        codes = Samples(samples.count, (neurons,), lambda positions: code(samples.rows(positions)).reshape(-1, neurons))
        with progress_bar(self._computing.progress, f"decoder for layer {index}") as report:
            decoder = learned_decoder(codes, self._inputs, report)
        return decoder.astype(self._recipe.dtype).reshape(layer.groups, layer.members, *self._inputs.shape)

    def _coder(self, layer: BaseLayer, samples: Samples) -> Callable[[np.ndarray], np.ndarray]:
        """From rows of these samples to the layer's `a`, in its natural shape."""
        layer = replace(layer, preprocessing=None, info={})
        population = samples.population(layer)
        operator = population.operator
        shape = samples.shape if operator.dense else operator.given_image[-1 - operator.dims :]
        tol = self._recipe.encode_tol
        options: dict[str, Any] = {"backend": self.engine.name, "threads": self._computing.threads, "progress": False}

        def code(rows: np.ndarray) -> np.ndarray:
            if population.threshold.convex:
                return self.engine.solve(population, rows, tol).a.reshape(-1, *operator.state_shape)
            given = population.given(rows)
            values = operator.trim(given.x).reshape(len(rows), *shape)
            mask = None if given.mask is None else operator.trim(given.mask).reshape(values.shape)
            return encode(layer, values, mask=mask, tol=tol, **options).a

        return code
