"""`parse`: an image as a tree of objects and parts."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim.analysis.hierarchy.decoding import Decoder, encode_layers, one_image, with_unknown
from slca_sim.analysis.hierarchy.shares import Level, divide
from slca_sim.analysis.hierarchy.tree import Node, ParseTree, heaviest_first
from slca_sim.model.hierarchy import Model
from slca_sim.model.inputs import preprocessed
from slca_sim.simulation.encode import Code


class _Parentage(NamedTuple):
    """The fields of a `Node` that the layer above decides."""

    parent: int | None
    share: float
    shares: dict[int, float]
    residual: float


def parse(
    model: Model,
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    tol: float = 1e-4,
    backend: str = "auto",
    threads: int | None = None,
) -> ParseTree:
    """The tree of one image: which capsules are active at the steady state, and which of them explain which.

    A capsule's share of a child is the fraction of that child's input that it decodes. Shares may be negative or
    above 1, as the terms of any linear model may. The options are those of `encode`. Under a `mask`, the
    pictures fill in what is unknown, and each fraction of the image is of what is known.
    """
    x, mask = one_image(model, image, mask)
    codes = encode_layers(model, x, mask=mask, tol=tol, backend=backend, threads=threads)
    decoder = Decoder(model, x)
    levels = divide(decoder, [code.a[0] for code in codes])
    seen = preprocessed(model.layers[0], x, mask)[0].astype(np.float64)
    known = seen if mask is None else seen * mask.ravel()
    direction = known / (known @ seen or 1)  # a picture's product with it is the fraction of the image that it draws

    nodes: list[Node] = []
    residuals = [float((seen - level.pictures.sum(axis=0)) @ direction) for level in levels]
    for layer, (level, above) in enumerate(zip_longest(levels, levels[1:])):
        weights = level.pictures @ direction
        if above is None:
            parentages = [_Parentage(None, weight, {}, 1.0) for weight in weights.tolist()]
        else:
            parentages = list(_parentages(above, first_id=len(nodes) + len(weights)))
        nodes += _layer_nodes(layer, model.layers[layer].sizes, codes[layer], level, weights, parentages, nodes)
    return ParseTree(with_unknown(x, mask)[0], tuple(nodes), tuple(residuals), _levels=levels, _decoder=decoder)


def _parentages(above: Level, first_id: int) -> Iterator[_Parentage]:
    """Of each active capsule below this level, whose own nodes are numbered from `first_id`."""
    assert above.shares is not None
    by_child = above.shares.tocsc()
    for (start, stop), residual in zip(pairwise(by_child.indptr), above.residual.tolist(), strict=True):
        ids = (by_child.indices[start:stop] + first_id).tolist()
        shares = dict(zip(ids, by_child.data[start:stop].tolist(), strict=True))
        largest = max(shares, key=shares.__getitem__, default=None)
        if largest is not None and shares[largest] > 0:
            yield _Parentage(largest, shares[largest], shares, residual)
        else:
            yield _Parentage(None, 0.0, shares, residual)


def _layer_nodes(
    layer: int,
    sizes: np.ndarray,
    code: Code,
    level: Level,
    weights: np.ndarray,
    parentages: list[_Parentage],
    lower: list[Node],
) -> list[Node]:
    children = defaultdict(list)
    for node in lower:
        children[node.parent].append(node)
    nodes = []
    for row, index in enumerate(level.active):
        place = tuple(map(int, np.unravel_index(index, code.sigma.shape[1:])))
        node = Node(
            id=len(lower) + row,
            layer=layer,
            group=place[-1],
            position=place[:-1],
            sigma=float(code.sigma[0][place]),
            theta=code.theta[0][place][: sizes[place[-1]]].copy(),
            weight=float(weights[row]),
            **parentages[row]._asdict(),
            children=heaviest_first(children[len(lower) + row]),
        )
        nodes.append(node)
    return nodes
