"""Back ends side by side."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from slca_sim.analysis.methods.compare import Comparison
from slca_sim.backends import BACKENDS
from slca_sim.errors import ArgumentError
from slca_sim.plots import style

DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (9, 3)))


def comparison(result: Comparison) -> Figure:
    """Samples a second for every row of `compare`, and the deviations over time at the largest batch."""
    if not isinstance(result, Comparison):
        raise ArgumentError(f"result must be what compare returns, not {type(result).__name__}")
    figure = style.new_figure((11, max(5.0, 1.2 + 0.24 * len(result.trials))))
    axes = figure.subplot_mosaic([["speed", "deviation"], ["speed", "backend_deviation"]])
    figure.suptitle(style.plain(result.hardware), fontsize=10, color=style.INK)
    _speeds(style.dress(axes["speed"]), result)
    _deviations(style.dress(axes["deviation"]), result, "deviation", "From a tight float64 solution")
    title = "From the same method on numpy in float64"
    _deviations(style.dress(axes["backend_deviation"]), result, "backend_deviation", title)
    if axes["deviation"].lines:
        style.legend(axes["deviation"], loc="upper left", bbox_to_anchor=(1, 1), handlelength=3)
    return figure


def _speeds(ax: Any, result: Comparison) -> None:
    """Dots, since a bar's length means nothing on a logarithmic axis."""
    for row, trial in enumerate(result.trials):
        if (speed := trial.samples_per_second) is None:
            why = "not available" if str(trial.reason).startswith("not available") else "could not run"
            ax.text(0.02, row, why, transform=ax.get_yaxis_transform(), va="center", fontsize=8, color=style.MUTED)
            continue
        ax.axhline(row, color=style.FAINT, linewidth=0.5, zorder=0)
        ax.plot(speed, row, "o", color=style.colour(BACKENDS.index(trial.backend)))
        text = f"{speed:,.0f}" if speed >= 100 else f"{speed:.3g}"
        ax.annotate(text, (speed, row), (6, 2), textcoords="offset points", fontsize=8)
    speeds = [trial.samples_per_second for trial in result.trials if trial.samples_per_second] or [1.0]
    limits = 10 ** np.floor(np.log10(min(speeds) / 1.2)), 10 ** np.ceil(np.log10(2 * max(speeds)))
    ax.set(xscale="log", xlim=limits, ylim=(len(result.trials) - 0.5, -0.7))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.set_yticks(range(len(result.trials)), [style.plain(trial.label) for trial in result.trials], fontsize=8)
    style.caption(ax, "Speed, warm", "samples a second")


def _deviations(ax: Any, result: Comparison, name: str, title: str) -> None:
    done = [trial for trial in result.trials if trial.reason is None]
    largest = max((trial.samples for trial in done), default=0)
    dashes = dict(zip(dict.fromkeys((trial.method, trial.dtype) for trial in done), cycle(DASHES), strict=False))
    for trial in (trial for trial in done if trial.samples == largest):
        values = getattr(trial, name)
        order = BACKENDS.index(trial.backend)
        # Lines often coincide, so each back end is thinner than the one under it.
        look = {
            "color": style.colour(order),
            "linestyle": dashes[trial.method, trial.dtype],
            "linewidth": 2.4 / 1.6**order,
        }
        marker = "o" if len(values) < 3 else ""
        ax.plot(result.t, np.where(values > 0, values, np.nan), label=style.plain(trial.label), marker=marker, **look)
    if any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
        ax.set_yscale("log")
    else:
        ax.text(0.5, 0.5, "zero or unknown", transform=ax.transAxes, ha="center", fontsize=8, color=style.MUTED)
        ax.set(xticks=[], yticks=[])
    style.caption(ax, title, "time", "relative deviation")
