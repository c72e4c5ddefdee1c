"""Capsules that each draw the whole object, told apart by where each lays more of its weight than the others."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from slca_sim.analysis.hierarchy.tree import Node, ParseTree
from slca_sim.model.arrays import length, ratio
from slca_sim.plots.hierarchy import capsules

ALIKE = 0.9  # the median cosine between the heaviest capsules' pictures
COMPARED = 6
LIGHTEST = 0.25  # of the heaviest capsule's weight
ELSEWHERE = 0.2  # a capsule's brightness outside its territory
SMOOTHING = 1.0  # pixels, so that territories are not speckled
CANDIDATE_CHILDREN = 200


def are_alike(tree: ParseTree, layer: int) -> bool:
    """Whether this is a dense layer under the top whose capsules are styles of the object, and not parts of it."""
    nodes = [node for node in tree.layer(layer)[:COMPARED] if node.weight > 0]
    if len(nodes) < 2 or nodes[0].position or tree.of_signal or layer == tree.depth - 1:
        return False
    pictures = _unit_rows(_flat_pictures(tree, nodes))
    return bool(np.median((pictures @ pictures.T)[np.triu_indices(len(nodes), 1)]) > ALIKE)


def territories(tree: ParseTree, layer: int, count: int) -> dict[Node, np.ndarray]:
    """Heavy capsules that differ most, in reading order. Each has its picture, dimmed outside its territory."""
    heaviest = tree.layer(layer)[: capsules.CANDIDATES_A_PLACE * count]
    candidates = [node for node in heaviest if node.weight >= LIGHTEST * heaviest[0].weight]
    candidates = [node for node in candidates if node.share > 0] or candidates
    pictures = _unit_rows(_flat_pictures(tree, candidates))
    chosen = [0]
    while len(chosen) < min(count, len(candidates)):
        gains = np.maximum(pictures - pictures[chosen].max(axis=0), 0).sum(axis=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))

    shape = capsules.grey_picture(tree, candidates[0]).shape
    leads = _unit_rows(pictures[chosen] - pictures[chosen].mean(axis=0)).reshape(-1, *shape)
    owners = gaussian_filter(leads, (0, SMOOTHING, SMOOTHING)).argmax(axis=0).ravel()
    result = {
        candidates[index]: (pictures[index] * np.where(owners == rank, 1, ELSEWHERE)).reshape(shape)
        for rank, index in enumerate(chosen)
    }
    return dict(sorted(result.items(), key=lambda item: capsules.reading_place(item[1] ** 2)))


def children_within(tree: ParseTree, parent: Node, territory: np.ndarray, count: int) -> list[Node]:
    """The lowest layer's capsules that together cover most of a territory."""
    children = [node for node in tree.layer(0) if node.shares.get(parent.id, 0) > 0][:CANDIDATE_CHILDREN]
    pictures = {node: np.maximum(capsules.grey_picture(tree, node), 0) for node in children}
    return capsules.in_reading_order(tree, capsules.greedy_cover(pictures, territory**2, count))


def _flat_pictures(tree: ParseTree, nodes: Sequence[Node]) -> np.ndarray:
    return np.array([np.maximum(capsules.grey_picture(tree, node), 0).ravel() for node in nodes])


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return ratio(rows, length(rows)[:, None])
