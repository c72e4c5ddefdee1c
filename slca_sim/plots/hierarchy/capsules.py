"""Which capsules of a parse tree are worth showing, and how each looks."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.colors import to_rgb

from slca_sim.analysis.hierarchy.tree import Node, ParseTree
from slca_sim.plots import style
from slca_sim.plots.curves import with_channels
from slca_sim.plots.pictures import as_grey, as_pictures, known_limits

FAINTEST_SHARE = 0.1
CANDIDATES_A_PLACE = 8
GHOST_BRIGHTNESS = 0.16
GLOW_GAIN = 1.2
FAINTEST_WEIGHT = 1e-12  # among pictures that are scaled to a peak of 1


def covering(tree: ParseTree, layer: int, count: int) -> list[Node]:
    """Greedily, the capsules that add most to what those before them draw, so that few cover the whole image."""
    nodes = tree.layer(layer)
    pictures = {node: np.abs(tree.picture(node)) for node in nodes[: CANDIDATES_A_PLACE * count]}
    chosen = greedy_cover(pictures, np.abs(np.nan_to_num(tree.image)), count)
    convolutional = bool(nodes and nodes[0].position)
    return chosen if convolutional else sorted(chosen, key=lambda node: -node.weight)


def greedy_cover(pictures: Mapping[Node, np.ndarray], target: np.ndarray, count: int) -> list[Node]:
    """Each next node is the one whose picture covers most of what is left of the target. None may be negative."""
    left = dict(pictures)
    uncovered = target.astype(float)
    chosen: list[Node] = []
    while left and len(chosen) < count:
        best = max(left, key=lambda node: float(np.vdot(uncovered, left[node])))
        picture = left.pop(best)
        uncovered *= 1 - picture / (picture.max() or 1)
        chosen.append(best)
    return chosen


def main_children(tree: ParseTree, parent: Node, count: int) -> list[Node]:
    """The lowest layer's capsules that `parent` draws most with."""
    explained = [node for node in tree.layer(0) if node.shares.get(parent.id, 0) >= FAINTEST_SHARE]
    explained.sort(key=lambda node: -node.weight * node.shares[parent.id])
    return in_reading_order(tree, explained[:count])


def in_reading_order(tree: ParseTree, nodes: list[Node]) -> list[Node]:
    def place(node: Node) -> float:
        if tree.of_signal:
            return reading_place((with_channels(tree.picture(node)) ** 2).sum(axis=1)[None])
        return reading_place(grey_picture(tree, node) ** 2)

    return sorted(nodes, key=place)


def reading_place(mass: np.ndarray) -> float:
    """That of the centre, with a step down counting twice as much as one to the right."""
    rows, columns = np.indices(mass.shape)
    return float((mass * (2 * rows + columns)).sum() / (mass.sum() or 1))


def input_colours(tree: ParseTree) -> np.ndarray:
    """The image in colour, from 0 to 1. What a mask hides has a colour of its own."""
    picture = as_pictures(tree.image[None])[0]
    low, high = known_limits(picture)
    picture = (picture - low) / (high - low or 1)
    colours = picture if picture.ndim == 3 else np.dstack([picture] * 3)
    colours[np.isnan(colours).any(axis=2)] = to_rgb(style.UNKNOWN)
    return colours


def glow(tree: ParseTree, pictures_and_hues: Iterable[tuple[np.ndarray, str]]) -> np.ndarray:
    """The positive part of each grey picture in its colour, over a ghost of the image.

    Where pictures overlap, the strongest shows most.
    """
    ghost = GHOST_BRIGHTNESS * input_colours(tree)
    weighted_hues = np.zeros_like(ghost)
    weights = np.zeros(ghost.shape[:2])
    brightest = np.zeros(ghost.shape[:2], ghost.dtype)
    for grey, hue in pictures_and_hues:
        picture = np.maximum(grey, 0)
        picture = picture / (picture.max() or 1)
        weight = picture**3
        weighted_hues += weight[..., None] * to_rgb(hue)
        weights += weight
        brightest = np.maximum(brightest, picture)
    opacity = np.minimum(GLOW_GAIN * brightest, 1)[..., None]
    colours = opacity * weighted_hues / np.maximum(weights, FAINTEST_WEIGHT)[..., None]
    return np.clip((1 - opacity) * ghost + colours, 0, 1)


def grey_picture(tree: ParseTree, node: Node) -> np.ndarray:
    return as_grey(tree.picture(node)[None])[0]
