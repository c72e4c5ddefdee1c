"""The atlas of parts, and how a part deforms."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.analysis.hierarchy.parts import Parts
from slca_sim.analysis.hierarchy.steering import Steering
from slca_sim.model.geometry import position_name
from slca_sim.plots import style
from slca_sim.plots.arguments import expect_several
from slca_sim.plots.curves import cell_centres, in_rows, show_curves, widest_limits
from slca_sim.plots.hierarchy.strips import FULL_WIDTH, LABELLED_WIDTH, label_strip, new_strips
from slca_sim.plots.pictures import as_grey, as_pictures, each_to_its_peak, show_picture, tile

# Fractions of the peak. Pictures that dip less far below zero are drawn with zero as black.
SIGNED_PARTS = 0.9
SIGNED_IMAGE = 0.3

CURVES_IN_A_ROW = 8


def atlas(pages: Sequence[Parts], *, most: int = 120, ax: style.Panels = None) -> Figure:
    """Each layer of `analysis.atlas`, top first, with up to `most` of its parts in order, each scaled to its peak."""
    pages = expect_several("pages", pages, Parts, "analysis.atlas")
    most = checks.integer("most", most)
    layers = range(len(pages))[::-1]
    curves = pages[0].of_signals
    sheets = [_parts_sheet(pages[layer].pictures[:most], curves) for layer in layers]
    figure, axes = new_strips(
        sheets, width=FULL_WIDTH, room_on_the_right=0, gaps_above=[0.35] * len(sheets), curves=curves, ax=ax
    )
    for strip, sheet, layer in zip(axes, sheets, layers, strict=True):
        if curves:
            show_curves(strip, sheet, (-1, 1))
        else:
            signed = np.nanmin(sheet) < -SIGNED_PARTS
            show_picture(strip, sheet, (-1 if signed else 0, 1))
        usage = pages[layer].usage
        some = f"the first {most} of " if len(usage) > most else ""
        unused = "" if usage.all() else f", {np.count_nonzero(usage == 0)} never active"
        style.caption(strip, f"layer {layer}: {some}{len(usage)} parts{unused}")
    return figure


def _parts_sheet(parts: np.ndarray, curves: bool) -> np.ndarray:
    if curves:
        return in_rows(each_to_its_peak(parts), CURVES_IN_A_ROW)
    columns = 16 if len(parts) % 16 == 0 else 20  # full rows, where that can be had
    return tile(each_to_its_peak(as_pictures(parts)), columns)


def steering(turns: Steering | Sequence[Steering], *, ax: style.Panels = None) -> Figure:
    """One or more results of `analysis.steer`: the images, and under them what the turn adds (red) and takes (blue)."""
    turns = expect_several("turns", turns, Steering, "analysis.steer")
    curves = turns[0].of_signals
    sheets = [sheet for turn in turns for sheet in _turn_sheets(turn)]
    figure, axes = new_strips(
        sheets, width=LABELLED_WIDTH, room_on_the_right=1.4, gaps_above=[0.3, 0.03] * len(turns), curves=curves, ax=ax
    )
    for index, turn in enumerate(turns):
        above = 2 * index
        _turned_images(axes[above], sheets[above], turn)
        _changes(axes[above + 1], sheets[above + 1], curves)
    return figure


def turn_name(turn: Steering) -> str:
    return f"layer {turn.layer}: {turn.direction}" if turn.direction else f"layer {turn.layer}"


def image_limits(turn: Steering) -> tuple[float, float]:
    low = turn.unturned.min()
    high = turn.unturned.max()
    signed = -low >= SIGNED_IMAGE * high
    return low if signed else 0, high


def _turn_sheets(turn: Steering) -> tuple[np.ndarray, np.ndarray]:
    changes = turn.images - turn.unturned
    if turn.of_signals:
        return turn.images[None], changes[None]
    return tile(as_pictures(turn.images), len(turn.angles)), tile(as_grey(changes), len(turn.angles))


def _turned_images(ax: Axes, sheet: np.ndarray, turn: Steering) -> None:
    count = len(turn.angles)
    if turn.of_signals:
        show_curves(ax, sheet, widest_limits(sheet))
        centres = cell_centres(count)
    else:
        show_picture(ax, sheet, image_limits(turn))
        centres = cell_centres(count) * (sheet.shape[1] + 1) / count - 1
    where = f" at {position_name(turn.position)}" if turn.position else ""
    label_strip(ax, turn_name(turn), f"group {turn.group}{where}")
    ax.set_xticks(centres, [f"{angle:g}°" for angle in turn.angles])
    ax.tick_params(length=0, labelsize=8, labeltop=True, labelbottom=False)


def _changes(ax: Axes, sheet: np.ndarray, curves: bool) -> None:
    reach = np.nanmax(np.abs(sheet))
    if curves:
        show_curves(ax, sheet, (-reach, reach))
    else:
        show_picture(ax, sheet / (reach or 1), (-1, 1), cmap=style.SIGNED_MAP)
    label_strip(ax, "", f"change, up to {style.amount(reach)}")
