"""`parse`: an image as a tree of objects and parts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slca_sim.analysis.hierarchy.decoding import Decoder, encode_layers, layer_index, one_sample
from slca_sim.analysis.hierarchy.shares import Level, divide
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model
from slca_sim.model.layers import preprocessed
from slca_sim.simulation.encode import Code
from slca_sim.storage.versions import NEWEST


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An active capsule. Several capsules may explain it together; it hangs under the one that explains most."""

    id: int  # its index in `ParseTree.nodes`
    layer: int  # 0 is the lowest
    group: int
    position: tuple[int, ...]  # (row, col) on the layer's grid, or () in a dense layer
    sigma: float
    theta: np.ndarray
    weight: float  # the fraction of the image that it draws: ⟨picture, image⟩ / ‖image‖²
    parent: int | None  # an id; None in the top layer, and where no capsule has a positive share
    share: float  # the fraction of `sigma` that the parent explains; in the top layer, the weight
    shares: Mapping[int, float]  # the same for every capsule of the layer above that reaches it, by id
    residual: float  # the fraction that none explains: with `shares` it adds up to 1
    children: tuple["Node", ...]  # heaviest first

    def __repr__(self) -> str:
        where = f" at {self.position}" if self.position else ""
        amounts = f"σ {self.sigma:.3g}, share {self.share:.0%}"
        return f"Node({self.id}: layer {self.layer}, group {self.group}{where}, {amounts})"


@dataclass(frozen=True, eq=False, repr=False)
class ParseTree:
    """Every active capsule of one image. In each layer, the pictures and `unexplained(layer)` add up to the image."""

    image: np.ndarray
    nodes: tuple[Node, ...]  # lowest layer first
    residuals: tuple[float, ...]  # the fraction of the image that each layer leaves: with its weights it adds up to 1
    _levels: Sequence[Level] = field(kw_only=True)
    _decoder: Decoder = field(kw_only=True)

    @property
    def depth(self) -> int:
        """The number of layers."""
        return len(self.residuals)

    @property
    def roots(self) -> tuple[Node, ...]:
        """The top layer's nodes, heaviest first."""
        return self.layer(self.depth - 1)

    def layer(self, layer: int) -> tuple[Node, ...]:
        """One layer's nodes, heaviest first."""
        layer = layer_index(layer, self.depth)
        return _heaviest_first([node for node in self.nodes if node.layer == layer])

    def picture(self, node: Node) -> np.ndarray:
        """What a capsule draws: `σθΦ` in the lowest layer, and above it the children's pictures times its shares."""
        if not isinstance(node, Node) or node not in self.nodes[node.id : node.id + 1]:
            raise ArgumentError(f"node must be one of this tree's nodes, not {node!r}")
        row = node.id - sum(len(level.active) for level in self._levels[: node.layer])
        return self._decoder.parts(self._levels[node.layer].pictures[[row]].toarray())[0]

    def unexplained(self, layer: int) -> np.ndarray:
        """What a layer's pictures leave of the image: its own residual and those of all layers below."""
        layer = layer_index(layer, self.depth)
        seen = -self._levels[0].pictures.sum(axis=0)
        for below, level in zip(self._levels, self._levels[1 : layer + 1], strict=False):
            seen += level.residual @ below.pictures
        return self.image + self._decoder.parts(seen[None])[0]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with the nodes in a list that `parent`, `children` and the keys of `shares` index."""
        nodes = [
            vars(node)
            | {"position": list(node.position), "theta": node.theta.tolist()}
            | {"shares": {str(key): value for key, value in node.shares.items()}}
            | {"children": [child.id for child in node.children]}
            for node in self.nodes
        ]
        roots = [node.id for node in self.roots]
        return {
            "format_version": NEWEST["parse tree"],
            "roots": roots,
            "residuals": list(self.residuals),
            "nodes": nodes,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def __repr__(self) -> str:
        counts = ", ".join(str(len(level.active)) for level in self._levels)
        return f"ParseTree({counts} active capsules from the lowest layer up)"

    def __str__(self) -> str:
        lines = [f"{'capsule':<40}{'σ':>7}{'share':>8}{'weight':>8}  θ"]

        def add(node: Node, indent: str) -> None:
            name = f"{indent}layer {node.layer} group {node.group}" + (f" at {node.position}" if node.position else "")
            theta = " ".join(f"{value:5.2f}" for value in node.theta[:4]) + (" ..." if len(node.theta) > 4 else "")
            lines.append(f"{name:<40}{node.sigma:7.3f}{node.share:8.0%}{node.weight:8.1%}  {theta}")
            for child in node.children:
                add(child, indent + "  ")

        for root in self.roots:
            add(root, "")
        orphans = [node for node in reversed(self.nodes) if node.parent is None and node.layer < self.depth - 1]
        if orphans:
            lines.append("without a parent:")
        for node in orphans:
            add(node, "  ")
        left = ", ".join(f"{residual:.1%} by layer {layer}" for layer, residual in enumerate(self.residuals))
        return "\n".join([*lines, f"Of the image, unexplained: {left}."])


def parse(
    model: Model, image: Any, *, tol: float = 1e-4, backend: str = "auto", threads: int | None = None
) -> ParseTree:
    """The tree of one image: which capsules are active at the steady state, and which of them explain which.

    A capsule's share of a child is the fraction of that child's input that it decodes. Shares may be negative or
    above 1, as the terms of any linear model may. The options are those of `encode`.
    """
    x = one_sample(model, image)
    codes = encode_layers(model, x, tol=tol, backend=backend, threads=threads)
    decoder = Decoder(model, x.shape[1:])
    levels = divide(decoder.network, [code.a[0] for code in codes])
    seen = preprocessed(model.layers[0], x)[0].astype(np.float64)
    direction = seen / (seen @ seen or 1)
    left = float((seen - levels[0].pictures.sum(axis=0)) @ direction)
    nodes: list[Node] = []
    residuals = []
    for layer, level in enumerate(levels):
        weights = level.pictures @ direction
        above = levels[layer + 1] if layer + 1 < len(levels) else None
        nodes += _nodes(layer, codes[layer], level, weights, above, nodes)
        residuals.append(left)
        left += float(above.residual @ weights) if above else 0
    return ParseTree(x[0], tuple(nodes), tuple(residuals), _levels=levels, _decoder=decoder)


def _nodes(
    layer: int, code: Code, level: Level, weights: np.ndarray, above: Level | None, earlier: list[Node]
) -> list[Node]:
    first = len(earlier)
    count = len(level.active)
    families: dict[int | None, list[Node]] = {}
    for node in earlier:
        families.setdefault(node.parent, []).append(node)
    columns = above.shares.tocsc() if above else None
    nodes = []
    for row, index in enumerate(level.active):
        place = tuple(map(int, np.unravel_index(index, code.sigma.shape[1:])))
        shares = {}
        residual = 1.0
        if above and columns is not None:
            span = slice(*columns.indptr[row : row + 2])
            shares = dict(
                zip((columns.indices[span] + first + count).tolist(), columns.data[span].tolist(), strict=True)
            )
            residual = float(above.residual[row])
        parent = max((key for key in shares if shares[key] > 0), key=shares.__getitem__, default=None)
        share = shares[parent] if parent is not None else 0.0 if above else float(weights[row])
        nodes.append(
            Node(
                id=first + row,
                layer=layer,
                group=place[-1],
                position=place[:-1],
                sigma=float(code.sigma[0][place]),
                theta=code.theta[0][place].copy(),
                weight=float(weights[row]),
                parent=parent,
                share=share,
                shares=shares,
                residual=residual,
                children=_heaviest_first(families.get(first + row, [])),
            )
        )
    return nodes


def _heaviest_first(nodes: list[Node]) -> tuple[Node, ...]:
    return tuple(sorted(nodes, key=lambda node: -node.weight))
