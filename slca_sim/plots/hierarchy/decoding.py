"""What each layer's code draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import Reconstruction
from slca_sim.plots import style
from slca_sim.plots.arguments import expect_several
from slca_sim.plots.curves import in_rows, show_curves, widest_limits
from slca_sim.plots.hierarchy.strips import LABEL_ROOM, LABELLED_WIDTH, MARGIN, label_strip, new_strips
from slca_sim.plots.pictures import as_pictures, known_limits, mark_unknown, show_picture, tile

SIGNALS_IN_A_ROW = 5


class _Row(NamedTuple):
    title: str
    note: str
    images: np.ndarray


def layer_reconstructions(
    reconstructions: Sequence[Reconstruction], *, count: int = 10, ax: style.Panels = None
) -> Figure:
    """The first `count` samples of `analysis.reconstruct` above their targets. The PSNR is the mean over all."""
    reconstructions = expect_several("reconstructions", reconstructions, Reconstruction, "analysis.reconstruct")
    count = checks.integer("count", count)
    targets = reconstructions[0].targets
    # Through a decoder, the top code alone is what the top layer draws anyway.
    lowest, *others = reconstructions
    distinct = [lowest, *(one for before, one in zip(reconstructions, others, strict=False) if one.uses != before.uses)]
    rows = [_Row(f"{one.name}: {one.psnr.mean():.1f} dB", f"uses {one.uses}", one.images) for one in reversed(distinct)]
    rows.append(_Row("target", f"PSNR is the mean of {len(targets):,}", targets))
    curves = reconstructions[0].of_signals
    if curves:
        sheets = [in_rows(row.images[:count], SIGNALS_IN_A_ROW) for row in rows]
    else:
        sheets = [tile(as_pictures(row.images[:count]), count) for row in rows]
    figure, axes = new_strips(
        sheets,
        width=LABELLED_WIDTH,
        room_on_the_right=LABEL_ROOM,
        gaps_above=[MARGIN] * len(rows),
        curves=curves,
        ax=ax,
    )
    limits = widest_limits(np.array(sheets)) if curves else known_limits(targets[:count])
    for strip, sheet, row in zip(axes, sheets, rows, strict=True):
        if curves:
            show_curves(strip, sheet, limits)
        else:
            show_picture(strip, sheet, limits)
            mark_unknown(strip, row.images[:count])
        label_strip(strip, row.title, row.note)
    return figure
