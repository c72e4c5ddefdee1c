"""Learning a trained hierarchy's projections and decoders again, for other bases."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from slca_sim.learning.feeds import Computing, Feeder
from slca_sim.learning.recipe import Recipe
from slca_sim.learning.samples import Samples, converted
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.layers import BaseLayer


def relearned(
    model: Hierarchy,
    x: np.ndarray,
    *,
    seed: int,
    backend: str = "auto",
    threads: int | None = None,
    adjust: Callable[[Hierarchy], BaseLayer] = lambda stack: stack.layers[-1],
) -> Hierarchy:
    """The model with what its stored recipe learns by linear algebra learned from the shuffled samples `x`.

    A projection that no recipe made is kept, and such a decoder is dropped, since it belongs to one basis.
    `adjust` is given each layer in turn, on top of those that are finished, and may return another in its place.
    """
    stored = model.info.get("recipe")
    if stored is None or len(stored["layers"]) < len(model.layers):
        return _only_adjusted(model, adjust)
    recipe = replace(Recipe(**stored), seed=seed)

    def read(rows: np.ndarray) -> np.ndarray:
        return converted(x[rows], recipe, rows, "sample").reshape(len(rows), -1)

    inputs = Samples(len(x), x.shape[1:], read)
    with ExitStack() as cleanup:
        feeder = Feeder(recipe, inputs, Computing(backend, threads, progress=False), None, cleanup)
        layers = [adjust(Hierarchy(model.layers[:1]))]
        feed = feeder.lowest(layers[0], inputs)
        links = []
        decoders = [feeder.learned_decoder(0, feed, layers[0])]
        for index, link in enumerate(model.links, 1):
            feed = feeder.linked(feed, layers[-1], link)
            links.append(feeder.learned_link(index, feed, link))
            feed = feeder.projected(feed, links[-1])
            layers.append(adjust(Hierarchy([*layers, model.layers[index]], links=links)))
            decoders.append(feeder.learned_decoder(index, feed, layers[-1]))
    return Hierarchy(layers, links=links, decoders=decoders)


def _only_adjusted(model: Hierarchy, adjust: Callable[[Hierarchy], BaseLayer]) -> Hierarchy:
    layers: list[BaseLayer] = []
    for layer in model.layers:
        layers.append(adjust(Hierarchy([*layers, layer], links=model.links[: len(layers)])))
    return Hierarchy(layers, links=model.links)
