"""The parse tree as a picture. Lengths are in units of the room that one leaf takes."""

from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path

from slca_sim import checks
from slca_sim.analysis.hierarchy.tree import Node, ParseTree
from slca_sim.plots import style
from slca_sim.plots.arguments import expect
from slca_sim.plots.curves import FILLED
from slca_sim.plots.hierarchy import capsules, territories

# Light enough to glow on black, and dark enough for a line on white.
HUES = ("#FF8A3D", "#3DB4FF", "#2FD69B", "#FF7AC6", "#E8C91C", "#A992FF")
WHITE = "#FFFFFF"
GHOST = "#484848"
BLACK = "#000000"
MOST_IN_A_ROW = 200
INCHES_A_UNIT = 0.78
ROW_HEIGHT = 2.35
TILE = 1.35
TILE_SPACING = 1.9
LABEL_HEIGHT = 0.42
LEAF_TILE = 0.9
LEAF_LEVEL = 0.35
THINNEST_TILE = 0.15  # of its longer side
WIDEST_LINE = 4  # points
THINNEST_SHARE = 0.3


class _Point(NamedTuple):
    x: float
    y: float


def parse_tree(tree: ParseTree, *, parts: int = 4, children: int = 3, ax: Axes | None = None) -> Figure:
    """A row a layer, top first: each capsule's picture over a ghost of the image, scaled to its own peak.

    Each row shows the `parts` capsules that together draw most of the image, and the lowest row the `children`
    that each of those above it draws most with. A line's width is the share that the upper capsule has of the lower.

    The capsules of a dense middle layer may each draw the whole object. They are then called styles, and each is bright
    only where it lays more of its weight than the others that are shown.
    """
    expect("tree", tree, ParseTree, "parse")
    parts = checks.integer("parts", parts, at_most=MOST_IN_A_ROW)
    children = checks.integer("children", children, at_most=MOST_IN_A_ROW)
    has_leaves = tree.depth > 1
    coloured_layer = 1 if has_leaves else 0
    rows = {layer: capsules.covering(tree, layer, parts) for layer in range(coloured_layer, tree.depth)}
    styles = {}
    if has_leaves and territories.are_alike(tree, coloured_layer):
        styles = territories.territories(tree, coloured_layer, parts)
    rows[coloured_layer] = list(styles) or capsules.in_reading_order(tree, rows[coloured_layer])

    branch_width = max(children, 2) + 0.35 if has_leaves else 2.0
    width = max(parts * branch_width, 2 * parts + 4.5)
    # The input stands beside the top row, or above it if that is the coloured one, which is wide.
    input_level = ROW_HEIGHT * max(tree.depth - 1, coloured_layer + 1)
    figure, ax = style.one_panel(ax, (INCHES_A_UNIT * width, INCHES_A_UNIT * (input_level + 2.3)))

    drawing = _Drawing(ax, tree, hues=dict(zip(rows[coloured_layer], cycle(HUES), strict=False)), styles=styles)
    drawing.add_input(_Point(width / 2 - 0.9, input_level))
    for layer in reversed(rows):
        spacing = branch_width if layer == coloured_layer else TILE_SPACING
        drawing.add_row(layer, rows[layer], spacing, parents=rows.get(layer + 1, []))
    if has_leaves:
        for parent in rows[coloured_layer]:
            drawing.add_leaves(parent, children)

    counts = ", ".join(f"{len(tree.layer(layer))} in layer {layer}" for layer in reversed(range(tree.depth)))
    note = "\nEach style draws the whole object, and is bright where it stresses it most" if styles else ""
    ax.text(0, -0.9, f"Active capsules: {counts}{note}", ha="center", va="center", fontsize=8, color=style.MUTED)
    ax.set(xlim=(-width / 2, width / 2), ylim=(-1.05, input_level + 1.2), aspect="equal")
    ax.set_axis_off()
    return figure


class _Drawing:
    """Tiles and lines on one pair of axes. A row is added after the one above it."""

    def __init__(self, ax: Axes, tree: ParseTree, hues: dict[Node, str], styles: dict[Node, np.ndarray]) -> None:
        self.ax = ax
        self.tree = tree
        self.hues = hues
        self.styles = styles  # pictures that stand in for the nodes' own
        self.places: dict[Node, _Point] = {}

    def add_input(self, right: _Point) -> None:
        """The coloured parts at `right`, and the image opposite."""
        self._tile(_Point(-right.x, right.y), None, "input")
        self._tile(right, self.hues, "these styles together" if self.styles else "these parts together")

    def add_row(self, layer: int, nodes: list[Node], spacing: float, parents: list[Node]) -> None:
        y = ROW_HEIGHT * layer
        if not nodes:
            self.ax.text(0, y, f"layer {layer} is silent", ha="center", color=style.MUTED)
        for node, x in zip(nodes, spacing * _centred(len(nodes)), strict=True):
            self.places[node] = _Point(x, y)
            label = f"{self._name(node)}\nσ {style.amount(node.sigma)}, draws {node.weight:.0%}"
            self._tile(self.places[node], {node: self.hues.get(node, WHITE)}, label)
            for parent in parents:
                end = _Point(x, y + TILE / 2 + LABEL_HEIGHT)
                share = node.shares.get(parent.id, 0)
                if node in self.styles and share == max(node.shares.get(one.id, 0) for one in parents) > 0:
                    share = max(share, capsules.FAINTEST_SHARE)  # so that no style hangs loose
                self._line(parent, end, share, self.hues.get(node, style.MUTED))

    def add_leaves(self, parent: Node, count: int) -> None:
        if parent in self.styles:
            leaves = territories.children_within(self.tree, parent, self.styles[parent], count)
        else:
            leaves = capsules.main_children(self.tree, parent, count)
        hue = self.hues[parent]
        for leaf, x in zip(leaves, self.places[parent].x + _centred(len(leaves)), strict=True):
            self._show(_Point(x, LEAF_LEVEL), LEAF_TILE, {leaf: hue})
            label = f"{self._name(leaf)}\nshare {leaf.shares[parent.id]:.{1 if self.styles else 0}%}"
            below = LEAF_LEVEL - LEAF_TILE / 2 - 0.06
            self.ax.text(x, below, label, va="top", ha="center", fontsize=7, color=style.INK)
            # Dozens of styles share each leaf, and their lines would be too thin to see.
            share = max(leaf.shares[parent.id], THINNEST_SHARE) if self.styles else leaf.shares[parent.id]
            self._line(parent, _Point(x, LEAF_LEVEL + LEAF_TILE / 2), share, hue)

    def _name(self, node: Node) -> str:
        where = f" at {','.join(map(str, node.position))}" if node.position else ""
        on_top = node.layer == self.tree.depth - 1
        if node.layer == 0 and not on_top:
            return f"{node.group}{where}"
        if node in self.styles:
            return f"style {node.group}"
        kind = "object" if on_top and not node.position else "part"
        return f"{kind} {node.group}{where}"

    def _tile(self, centre: _Point, hues: dict[Node, str] | None, label: str) -> None:
        self._show(centre, TILE, hues)
        above = centre.y + TILE / 2 + 0.04
        self.ax.text(centre.x, above, label, va="bottom", ha="center", fontsize=8, color=style.INK)

    def _show(self, centre: _Point, size: float, hues: dict[Node, str] | None) -> None:
        """These capsules in their colours over a ghost of the input, or with None the input itself."""
        if self.tree.of_signal:
            self._curves(centre, size, hues)
        elif hues is None:
            self._picture(centre, size, capsules.input_colours(self.tree))
        else:
            pictures = [self.styles.get(node, capsules.grey_picture(self.tree, node)) for node in hues]
            self._picture(centre, size, capsules.glow(self.tree, zip(pictures, hues.values(), strict=True)))

    def _curves(self, centre: _Point, size: float, hues: dict[Node, str] | None) -> None:
        self.ax.add_patch(Rectangle((centre.x - size / 2, centre.y - size / 2), size, size, color=BLACK, zorder=2))
        along = centre.x + FILLED * size * np.linspace(-0.5, 0.5, len(self.tree.image))
        curves = [(self.tree.image, WHITE if hues is None else GHOST)]
        curves += [(self.tree.picture(node), hue) for node, hue in (hues or {}).items()]
        for signal, hue in curves:
            scaled = signal / (np.abs(np.nan_to_num(signal)).max() or 1)
            self.ax.plot(along, centre.y + FILLED * size / 2 * scaled, color=hue, linewidth=0.7, zorder=3)

    def _picture(self, centre: _Point, size: float, colours: np.ndarray) -> None:
        sides = np.array(colours.shape[:2])
        half_height, half_width = np.maximum(THINNEST_TILE, sides / sides.max()) * size / 2
        extent = (centre.x - half_width, centre.x + half_width, centre.y - half_height, centre.y + half_height)
        self.ax.imshow(colours, extent=extent, interpolation="nearest", zorder=2)

    def _line(self, parent: Node, end: _Point, share: float, colour: str) -> None:
        if share < capsules.FAINTEST_SHARE:
            return
        start = _Point(self.places[parent].x, self.places[parent].y - TILE / 2)
        middle = (start.y + end.y) / 2
        curve = Path([start, (start.x, middle), (end.x, middle), end], [Path.MOVETO] + [Path.CURVE4] * 3)
        self.ax.add_patch(PathPatch(curve, fill=False, color=colour, linewidth=WIDEST_LINE * min(share, 1), zorder=1))


def _centred(count: int) -> np.ndarray:
    """Places one unit apart, around zero."""
    return np.arange(count) - (count - 1) / 2
