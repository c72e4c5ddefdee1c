"""What `parse` returns: a tree of capsules, as data, as pictures and as text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slca_sim import text_tables
from slca_sim.analysis.hierarchy.decoding import Decoder, layer_index, takes_signals
from slca_sim.analysis.hierarchy.shares import Level
from slca_sim.errors import ArgumentError
from slca_sim.model.geometry import position_name
from slca_sim.storage.plain import plain
from slca_sim.storage.versions import NEWEST

MEMBERS_SHOWN = 4


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An active capsule. Several capsules may explain it together; it hangs under the one that explains most."""

    id: int  # its index in `ParseTree.nodes`
    layer: int  # 0 is the lowest
    group: int
    position: tuple[int, ...]  # (row, col) on the layer's grid, (position,) along a signal, or () in a dense layer
    sigma: float
    theta: np.ndarray  # without padding
    weight: float  # the fraction of the image that it draws: ⟨picture, image⟩ / ‖image‖²
    parent: int | None  # an id; None in the top layer, and where no capsule has a positive share
    share: float  # the fraction of `sigma` that the parent explains; in the top layer, the weight
    shares: Mapping[int, float]  # the same for every capsule of the layer above that reaches it, by id
    residual: float  # the fraction that none explains: with `shares` it adds up to 1
    children: tuple["Node", ...]  # heaviest first

    def __repr__(self) -> str:
        where = f" at {position_name(self.position)}" if self.position else ""
        amounts = f"σ {self.sigma:.3g}, share {self.share:.0%}"
        return f"Node({self.id}: layer {self.layer}, group {self.group}{where}, {amounts})"


@dataclass(frozen=True, eq=False, repr=False)
class ParseTree:
    """Every active capsule of one image. In each layer, the pictures and `unexplained(layer)` add up to the image."""

    image: np.ndarray  # NaN where a mask is 0
    nodes: tuple[Node, ...]  # lowest layer first
    residuals: tuple[float, ...]  # the fraction of the image that each layer leaves: with its weights it adds up to 1
    _levels: Sequence[Level] = field(kw_only=True)
    _decoder: Decoder = field(kw_only=True)

    @property
    def depth(self) -> int:
        """The number of layers."""
        return len(self.residuals)

    @property
    def of_signal(self) -> bool:
        """Whether `image` is a signal, (length[, channels])."""
        return takes_signals(self._decoder.lowest)

    @property
    def roots(self) -> tuple[Node, ...]:
        """The top layer's nodes, heaviest first."""
        return self.layer(self.depth - 1)

    def layer(self, layer: int) -> tuple[Node, ...]:
        """One layer's nodes, heaviest first."""
        layer = layer_index(layer, self.depth)
        return heaviest_first(node for node in self.nodes if node.layer == layer)

    def picture(self, node: Node) -> np.ndarray:
        """What a capsule draws: `σθΦ` in the lowest layer, and above it the children's pictures times its shares.

        In a layer that has a decoder, it is the capsule's own `σθ` through that.
        """
        if not isinstance(node, Node) or node not in self.nodes[node.id : node.id + 1]:
            raise ArgumentError(f"node must be one of this tree's nodes, not {node!r}")
        row = node.id - sum(len(level.active) for level in self._levels[: node.layer])
        return self._decoder.parts(self._levels[node.layer].pictures[[row]].toarray())[0]

    def unexplained(self, layer: int) -> np.ndarray:
        """What a layer's pictures leave of the image."""
        layer = layer_index(layer, self.depth)
        return self.image - self._decoder.parts(self._levels[layer].pictures.sum(axis=0)[None])[0]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with the nodes in a list that `parent`, `children` and the keys of `shares` index."""
        return plain(
            {
                "format_version": NEWEST["parse tree"],
                "roots": [node.id for node in self.roots],
                "residuals": self.residuals,
                "nodes": [vars(node) | {"children": [child.id for child in node.children]} for node in self.nodes],
            }
        )

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    def __repr__(self) -> str:
        counts = ", ".join(str(len(level.active)) for level in self._levels)
        return f"ParseTree({counts} active capsules from the lowest layer up)"

    def __str__(self) -> str:
        rows = [row for root in self.roots for row in _rows(root, depth=0)]
        orphans = [node for node in reversed(self.nodes) if node.parent is None and node.layer < self.depth - 1]
        if orphans:
            rows.append(["without a parent:"])
        rows += [row for orphan in orphans for row in _rows(orphan, depth=1)]
        header = ["capsule", "σ", "share", "weight", "θ"]
        table = text_tables.table(rows, header, align=["left", "right", "right", "right", "left"])
        left = ", ".join(f"{residual:.1%} by layer {layer}" for layer, residual in enumerate(self.residuals))
        return f"{table}\nOf the image, unexplained: {left}."


def heaviest_first(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(nodes, key=lambda node: -node.weight))


def _rows(node: Node, depth: int) -> Iterator[list[str]]:
    """The table's rows for a node and all below it."""
    name = "· " * depth + f"layer {node.layer} group {node.group}"
    if node.position:
        name += f" at {position_name(node.position)}"
    theta = " ".join(f"{value:+.2f}" for value in node.theta[:MEMBERS_SHOWN])
    if len(node.theta) > MEMBERS_SHOWN:
        theta += " ..."
    yield [name, f"{node.sigma:.3f}", f"{node.share:.0%}", f"{node.weight:.1%}", theta]
    for child in node.children:
        yield from _rows(child, depth + 1)
