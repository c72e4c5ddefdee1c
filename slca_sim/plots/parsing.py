"""The parse tree as a picture."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from slca_sim import checks
from slca_sim.analysis.hierarchy.parsing import Node, ParseTree
from slca_sim.errors import ArgumentError
from slca_sim.plots import style

# Light enough to glow on black, and dark enough for a line on white.
HUES = ("#FF8A3D", "#3DB4FF", "#2FD69B", "#FF7AC6", "#E8C91C", "#A992FF")
WHITE, GHOST = "#FFFFFF", 0.16
ROW, LARGE, SMALL = 2.35, 1.35, 0.9  # in units of a leaf's slot
FAINTEST_SHARE = 0.1


def parse_tree(tree: ParseTree, *, parts: int = 4, children: int = 3, ax: Axes | None = None) -> Figure:
    """A row a layer, top first: each capsule's picture over a ghost of the image, scaled to its own peak.

    Each row shows the `parts` capsules that together draw most of the image, and the lowest row the `children`
    that each of those above it draws most with. A line's width is the share that the upper capsule has of the lower.
    """
    if not isinstance(tree, ParseTree):
        raise ArgumentError(f"tree must be the result of parse, not {type(tree).__name__}")
    parts = checks.integer("parts", parts)
    children = checks.integer("children", children)
    branch = min(1, tree.depth - 1)  # the layer whose capsules get a colour each
    rows = {layer: _covering(tree, tree.layer(layer), parts) for layer in range(branch, tree.depth)}
    rows[branch].sort(key=lambda node: _centre(tree, node))
    slot = max(children, 2) + 0.35 if branch else 2.0
    width = max(parts * slot, 2 * parts + 4.5)
    height = ROW * (tree.depth - 1) + 2.3 + (ROW if tree.depth < 3 else 0)
    figure, ax = style.one_panel(ax, (0.78 * width, 0.78 * height))
    sheet = _Sheet(ax, tree)
    hues = {node: HUES[index % len(HUES)] for index, node in enumerate(rows[branch])}

    head = ROW * max(tree.depth - 1, branch + 1)
    sheet.tile(-width / 2 + 0.9, head, LARGE, sheet.whole(tree.image), "input")
    sheet.tile(width / 2 - 0.9, head, LARGE, sheet.glow(hues), "these parts together")
    places: dict[Node, tuple[float, float]] = {}
    for layer in sorted(rows, reverse=True):
        for index, node in enumerate(rows[layer]):
            x = (index - (len(rows[layer]) - 1) / 2) * (slot if layer == branch else 1.9)
            y = ROW * layer
            places[node] = x, y
            label = f"{_name(tree, node)}\nσ {node.sigma:.2f}, draws {node.weight:.0%}"
            sheet.tile(x, y, LARGE, sheet.glow({node: hues.get(node, WHITE)}), label)
            for parent in rows.get(layer + 1, ()):
                sheet.line(places[parent], (x, y + LARGE / 2 + 0.42), node.shares.get(parent.id, 0), hues.get(node))
        if not rows[layer]:
            ax.text(0, ROW * layer, f"layer {layer} is silent", ha="center", color=style.MUTED)
    for parent in rows[1] if branch else ():
        leaves = _leaves(tree, parent, children)
        for index, node in enumerate(leaves):
            x = places[parent][0] + index - (len(leaves) - 1) / 2
            y = 0.35
            label = f"{_name(tree, node)}\nshare {node.shares[parent.id]:.0%}"
            sheet.tile(x, y, SMALL, sheet.glow({node: hues[parent]}), label, below=True)
            sheet.line(places[parent], (x, y + SMALL / 2), node.shares[parent.id], hues[parent])
    counts = ", ".join(f"{len(tree.layer(layer))} in layer {layer}" for layer in reversed(range(tree.depth)))
    ax.text(0, -0.9, f"Active capsules: {counts}", ha="center", va="center", fontsize=8, color=style.MUTED)
    ax.set(xlim=(-width / 2, width / 2), ylim=(-1.05, head + 1.2), aspect="equal")
    ax.set_axis_off()
    return figure


def _name(tree: ParseTree, node: Node) -> str:
    kind = "object" if node.layer == tree.depth - 1 and not node.position else "part"
    where = f" at {node.position[0]},{node.position[1]}" if node.position else ""
    return f"{kind} {node.group}{where}" if node.layer or tree.depth == 1 else f"{node.group}{where}"


def _covering(tree: ParseTree, nodes: Sequence[Node], count: int) -> list[Node]:
    """Greedily, the capsules that add most to what those before them draw, so that few cover the whole image."""
    pictures = {node: tree.picture(node) for node in nodes[: 8 * count]}
    left = np.abs(tree.image).astype(float)
    chosen = list[Node]()
    while pictures and len(chosen) < count:
        best = max(pictures, key=lambda node: float(np.vdot(left, np.abs(pictures[node]))))
        picture = np.abs(pictures.pop(best))
        left *= 1 - picture / (picture.max() or 1)
        chosen.append(best)
    return chosen if nodes and nodes[0].position else sorted(chosen, key=lambda node: -node.weight)


def _leaves(tree: ParseTree, parent: Node, count: int) -> list[Node]:
    helped = [node for node in tree.layer(0) if node.shares.get(parent.id, 0) >= FAINTEST_SHARE]
    helped.sort(key=lambda node: -node.weight * node.shares[parent.id])
    return sorted(helped[:count], key=lambda node: _centre(tree, node))


def _centre(tree: ParseTree, node: Node) -> float:
    """Where a picture lies in reading order."""
    mass = _grey(tree.picture(node)) ** 2
    rows, cols = np.indices(mass.shape)
    return float((mass * (2 * rows + cols)).sum() / (mass.sum() or 1))


def _grey(picture: np.ndarray) -> np.ndarray:
    folded = style.as_pictures(picture[None])[0]
    return folded.mean(axis=2) if folded.ndim == 3 else folded


class _Sheet:
    """Tiles and lines on one pair of axes."""

    def __init__(self, ax: Axes, tree: ParseTree) -> None:
        self.ax = ax
        self.tree = tree
        self.ghost = GHOST * self.whole(tree.image)

    @staticmethod
    def whole(image: np.ndarray) -> np.ndarray:
        picture = style.as_pictures(image[None])[0]
        picture = (picture - picture.min()) / (np.ptp(picture) or 1)
        return picture if picture.ndim == 3 else np.dstack([picture] * 3)

    def glow(self, hues: dict[Node, str]) -> np.ndarray:
        """The positive part of each node's picture in its colour. Where they overlap, the strongest shows most."""
        total = np.zeros_like(self.ghost)
        weights = np.zeros(self.ghost.shape[:2])
        peak = 0.0
        for node, hue in hues.items():
            picture = np.maximum(_grey(self.tree.picture(node)), 0)
            picture = picture / (picture.max() or 1)
            total += picture[..., None] ** 3 * to_rgb(hue)
            weights = weights + picture**3
            peak = np.maximum(peak, picture)
        alpha = np.minimum(1.2 * np.asarray(peak), 1)[..., None]
        return np.clip((1 - alpha) * self.ghost + alpha * total / np.maximum(weights, 1e-12)[..., None], 0, 1)

    def tile(self, x: float, y: float, size: float, colours: np.ndarray, label: str, *, below: bool = False) -> None:
        tall, wide = (max(0.15, side / max(colours.shape[:2])) * size / 2 for side in colours.shape[:2])
        self.ax.imshow(colours, extent=(x - wide, x + wide, y - tall, y + tall), interpolation="nearest", zorder=2)
        offset, anchor, points = (-size / 2 - 0.06, "top", 7) if below else (size / 2 + 0.04, "bottom", 8)
        self.ax.text(x, y + offset, label, va=anchor, ha="center", fontsize=points, color=style.INK)

    def line(self, parent: tuple[float, float], end: tuple[float, float], share: float, hue: str | None) -> None:
        if share < FAINTEST_SHARE:
            return
        start = parent[0], parent[1] - LARGE / 2
        middle = (start[1] + end[1]) / 2
        curve = Path([start, (start[0], middle), (end[0], middle), end], [Path.MOVETO] + [Path.CURVE4] * 3)
        self.ax.add_patch(PathPatch(curve, fill=False, color=hue or style.MUTED, lw=4 * min(share, 1), zorder=1))
