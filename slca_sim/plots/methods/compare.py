"""Back ends side by side."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.analysis.methods.comparison import Comparison, Trial
from slca_sim.backends import BACKENDS
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

DASHES = (*style.DASHES, (0, (6, 2, 1, 2, 1, 2)), (0, (9, 3)))
INCHES_A_TRIAL = 0.24
# Lines often coincide, so each back end's is thinner than the one under it.
WIDEST_LINE = 2.4
THINNING = 1.6


def comparison(result: Comparison) -> Figure:
    """Samples a second for every row of `compare`, and the deviations over time at the largest batch."""
    expect("result", result, Comparison, "compare")
    figure = style.new_figure((11, max(5.0, 1.2 + INCHES_A_TRIAL * len(result.trials))))
    axes = figure.subplot_mosaic([["speed", "exact"], ["speed", "numpy"]])
    figure.suptitle(style.plain(result.hardware), fontsize=10, color=style.INK)
    for ax in axes.values():
        style.dress(ax)
    _speeds(axes["speed"], result)
    _deviations(axes["exact"], result, "deviation", "From a tight float64 solution")
    _deviations(axes["numpy"], result, "backend_deviation", "From the same method on numpy in float64")
    if axes["exact"].lines:
        style.legend(axes["exact"], loc="upper left", bbox_to_anchor=(1, 1), handlelength=3)
    return figure


def _speeds(ax: Axes, result: Comparison) -> None:
    """Dots, since a bar's length means nothing on a logarithmic axis."""
    for row, trial in enumerate(result.trials):
        _speed(ax, row, trial)
    speeds = [trial.samples_per_second for trial in result.trials if trial.samples_per_second] or [1.0]
    # Whole decades, with room for the dot on the left and for its number on the right.
    left = 10 ** np.floor(np.log10(min(speeds) / 1.2))
    right = 10 ** np.ceil(np.log10(2 * max(speeds)))
    ax.set(xscale="log", xlim=(left, right), ylim=(len(result.trials) - 0.5, -0.7))
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.set_yticks(range(len(result.trials)), [style.plain(trial.label) for trial in result.trials], fontsize=8)
    style.caption(ax, "Speed, warm", "samples a second")


def _speed(ax: Axes, row: int, trial: Trial) -> None:
    speed = trial.samples_per_second
    if speed is None:
        why = "not available" if str(trial.reason).startswith("not available") else "could not run"
        ax.text(0.02, row, why, transform=ax.get_yaxis_transform(), va="center", fontsize=8, color=style.MUTED)
        return
    ax.axhline(row, color=style.FAINT, linewidth=0.5, zorder=0)
    ax.plot(speed, row, "o", color=style.colour(BACKENDS.index(trial.backend)))
    text = f"{speed:,.0f}" if speed >= 100 else f"{speed:.3g}"
    ax.annotate(text, (speed, row), (6, 2), textcoords="offset points", fontsize=8)


def _deviations(ax: Axes, result: Comparison, field: str, title: str) -> None:
    done = [trial for trial in result.trials if trial.reason is None]
    largest_batch = max((trial.samples for trial in done), default=0)
    shown = [trial for trial in done if trial.samples == largest_batch]
    variants = dict.fromkeys((trial.method, trial.dtype) for trial in done)
    dashes = dict(zip(variants, cycle(DASHES), strict=False))
    for trial in shown:
        values = getattr(trial, field)
        order = BACKENDS.index(trial.backend)
        ax.plot(
            result.t,
            np.where(values > 0, values, np.nan),
            label=style.plain(trial.label),
            marker="o" if len(values) < 3 else "",
            color=style.colour(order),
            linestyle=dashes[trial.method, trial.dtype],
            linewidth=WIDEST_LINE / THINNING**order,
        )
    if any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
        ax.set_yscale("log")
    else:
        style.explain_empty(ax, "zero or unknown", fontsize=8)
        ax.set(xticks=[], yticks=[])
    style.caption(ax, title, "time", "relative deviation")
