"""A parse tree as a page to unfold."""

from collections.abc import Iterator

import numpy as np

from slca_sim.analysis.hierarchy.tree import Node, ParseTree, heaviest_first
from slca_sim.model.geometry import position_name
from slca_sim.plots.viewer import stacks
from slca_sim.plots.viewer.packing import STILLS, rounded
from slca_sim.plots.viewer.page import Page, render

MOST_CAPSULES = 1000
MOST_NUMBERS = 2**23  # in all of their pictures
MOST_PARENTS = 3


def tree_page(tree: ParseTree) -> Page:
    image = stacks.of_inputs(tree.image[None], signals=tree.of_signal)
    kept = _heaviest(tree, min(MOST_CAPSULES, MOST_NUMBERS // image.values.size))
    data = {
        "image": rounded(image.values, STILLS),
        "limits": stacks.limits(image.values),
        "capsules": {node.id: _capsule(tree, node) for node in kept},
    }
    return render(
        "tree.html",
        ["tree.js"],
        data,
        charts=False,
        title="Parse tree",
        tree=tree,
        kept=set(kept),
        orphans=[node for node in kept if node.parent is None and node.layer < tree.depth - 1],
        name=_name,
        notes=list(_notes(tree, kept, image.shrunk_by)),
    )


def _heaviest(tree: ParseTree, count: int) -> list[Node]:
    """About `count` capsules that draw most, with all that they hang under, top layer first."""
    kept: set[Node] = set()
    for node in heaviest_first(tree.nodes):
        if len(kept) >= count:
            break
        kept.add(node)
        while node.parent is not None:
            node = tree.nodes[node.parent]
            kept.add(node)
    return sorted(kept, key=lambda node: (-node.layer, -node.weight, node.id))


def _capsule(tree: ParseTree, node: Node) -> dict[str, object]:
    picture = stacks.of_inputs(tree.picture(node)[None], signals=tree.of_signal).values
    shares = sorted(node.shares.items(), key=lambda entry: -entry[1])
    return {
        "name": _name(node),
        "sigma": node.sigma,
        "weight": node.weight,
        "theta": np.asarray(node.theta, float).tolist(),
        "picture": rounded(picture, STILLS),
        "parents": [
            {"id": above, "name": _name(tree.nodes[above]), "share": share}
            for above, share in shares[:MOST_PARENTS]
            if share > 0
        ],
    }


def _name(node: Node) -> str:
    where = f" at {position_name(node.position)}" if node.position else ""
    return f"layer {node.layer}, group {node.group}{where}"


def _notes(tree: ParseTree, kept: list[Node], shrunk_by: int) -> Iterator[str]:
    if len(kept) < len(tree.nodes):
        yield f"Thinned to the {len(kept):,} of {len(tree.nodes):,} active capsules that draw most."
    if shrunk_by > 1:
        yield f"The pictures are shrunk {shrunk_by} times, by averaging."
