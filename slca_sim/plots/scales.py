"""What the analyses' figures share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from slca_sim.errors import ArgumentError
from slca_sim.plots import style

MARKERS = "osD^vP*X"


def expect(result: Any, kind: type, maker: str) -> None:
    if not isinstance(result, kind):
        raise ArgumentError(f"result must come from slca_sim.analysis.{maker}, but it is a {type(result).__name__}")


def logarithmic(ax: Axes, values: Any, absent: str = "", *, axis: str = "y") -> None:
    """A log scale if any value can be shown on one. With no values at all, the panel says why."""
    values = np.asarray(values, float)
    if (np.isfinite(values) & (values > 0)).any():
        (ax.set_xscale if axis == "x" else ax.set_yscale)("log", nonpositive="mask")
    elif absent and not np.isfinite(values).any():
        ax.text(0.5, 0.7, absent, ha="center", color=style.MUTED, transform=ax.transAxes)


def series_look(index: int) -> dict[str, Any]:
    """Distinct for more lines than there are colours."""
    dashes = ("-", "--", ":", "-.")[index // len(style.COLOURS) % 4]
    return {"color": style.colour(index), "marker": MARKERS[index % len(MARKERS)], "linestyle": dashes, "markersize": 4}
