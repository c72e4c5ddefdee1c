"""Reconstructions from each layer, the atlas of parts, and steering."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import Reconstruction
from slca_sim.analysis.hierarchy.parts import Parts, Steering
from slca_sim.errors import ArgumentError
from slca_sim.plots import style

WIDTH, LABEL_ROOM, MARGIN = 9.0, 3.3, 0.08  # inches


def layer_reconstructions(reconstructions: Sequence[Reconstruction], *, count: int = 10) -> Figure:
    """The first `count` samples of `analysis.reconstruct` above their targets. The PSNR is the mean over all."""
    reconstructions = _several("reconstructions", reconstructions, Reconstruction, "reconstruct")
    count = checks.integer("count", count)
    targets = reconstructions[0].targets
    rows = [(f"{one.name}: {one.psnr.mean():.1f} dB", f"uses {one.uses}", one.images) for one in reconstructions]
    rows = [*reversed(rows), ("target", f"PSNR is the mean of {len(targets):,}", targets)]
    sheets = [style.tile(style.as_pictures(images[:count]), count) for *_, images in rows]
    figure, axes = _strips(sheets, WIDTH - LABEL_ROOM, LABEL_ROOM, [MARGIN] * len(sheets))
    for ax, sheet, (title, note, _) in zip(axes, sheets, rows, strict=True):
        style.show_picture(ax, sheet, limits=(targets[:count].min(), targets[:count].max()))
        _label(ax, title, note)
    return figure


def atlas(pages: Sequence[Parts], *, most: int = 120) -> Figure:
    """Each layer of `analysis.atlas`, top first, with up to `most` of its parts in order, each scaled to its peak."""
    pages = _several("pages", pages, Parts, "atlas")
    most = checks.integer("most", most)
    sheets = []
    for page in pages:
        pictures = style.as_pictures(page.pictures[:most])
        peaks = np.abs(pictures).max(axis=tuple(range(1, pictures.ndim)), keepdims=True)
        sheets.append(style.tile(pictures / np.where(peaks > 0, peaks, 1), 20 if len(pictures) % 16 else 16))
    figure, axes = _strips(sheets[::-1], WIDTH, 0, [0.35] * len(sheets))
    for ax, layer in zip(axes, reversed(range(len(pages))), strict=True):
        sheet = sheets[layer]
        usage = pages[layer].usage
        signed = np.nanmin(sheet) < -0.9
        style.show_picture(ax, sheet, limits=(-1 if signed else 0, 1))
        shown = f"the first {most} of " if len(usage) > most else ""
        unused = f", {np.count_nonzero(usage == 0)} never active" if not usage.all() else ""
        style.caption(ax, f"layer {layer}: {shown}{len(usage)} parts{unused}")
    return figure


def steering(turns: Steering | Sequence[Steering]) -> Figure:
    """One or more results of `analysis.steer`: the images, and under them what the turn adds (red) and takes (blue)."""
    turns = _several("turns", turns, Steering, "steer")
    sheets = []
    for turn in turns:
        change = style.as_pictures(turn.images - turn.unturned)
        pictures = style.as_pictures(turn.images), change.mean(axis=3) if change.ndim == 4 else change
        sheets += [style.tile(one, len(one)) for one in pictures]
    figure, axes = _strips(sheets, WIDTH - LABEL_ROOM, 1.4, [0.3, 0.03] * len(turns))
    for index, turn in enumerate(turns):
        (above, below) = axes[2 * index : 2 * index + 2]
        (images, change) = sheets[2 * index : 2 * index + 2]
        low = turn.unturned.min()
        high = turn.unturned.max()
        reach = np.nanmax(np.abs(change)) or 1
        style.show_picture(above, images, limits=(0 if -low < 0.3 * high else low, high))
        style.show_picture(below, change, limits=(-reach, reach), cmap=style.SIGNED_MAP)
        where = f" at {turn.position}" if turn.position else ""
        _label(above, f"layer {turn.layer}", f"group {turn.group}{where}")
        _label(below, "", f"change, up to {reach:.2f}")
        centres = (np.arange(len(turn.angles)) + 0.5) * (images.shape[1] + 1) / len(turn.angles) - 1
        above.set_xticks(centres, [f"{angle:g}°" for angle in turn.angles])
        above.tick_params(length=0, labelsize=8, labeltop=True, labelbottom=False)
    return figure


def _several(name: str, value: Any, kind: type, maker: str) -> list[Any]:
    items = list(value) if isinstance(value, Sequence) else [value]
    if not items or not all(isinstance(item, kind) for item in items):
        raise ArgumentError(f"{name} must come from slca_sim.analysis.{maker}, not be {type(value).__name__}")
    return items


def _strips(
    sheets: Sequence[np.ndarray], width: float, room: float, gaps: Sequence[float]
) -> tuple[Figure, list[Axes]]:
    """Axes one above the other, each as tall as its sheet, with a gap above each and room on the right. In inches."""
    heights = [float(np.clip(width * sheet.shape[0] / sheet.shape[1], 0.45, 0.7 * width)) for sheet in sheets]
    wide = width + room + 2 * MARGIN
    tall = sum(heights) + sum(gaps) + MARGIN
    figure = style.new_figure((wide, tall))
    figure.set_layout_engine("none")
    bottoms = tall - np.cumsum(np.add(heights, gaps))
    boxes = [(MARGIN / wide, low / tall, width / wide, high / tall) for low, high in zip(bottoms, heights, strict=True)]
    return figure, [figure.add_axes(box, anchor="NE" if room else "NW") for box in boxes]


def _label(ax: Axes, title: str, note: str) -> None:
    options: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "va": "top"}
    ax.annotate(title, (1, 1), (8, -1), fontsize=9, color=style.INK, weight="bold", **options)
    ax.annotate(textwrap.fill(note, 56), (1, 1), (8, -14), fontsize=7.5, color=style.MUTED, **options)
