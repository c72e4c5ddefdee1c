"""A code against the true one."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slca_sim.analysis.scoring.truth import Recovery
from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

MOST_LINES = 32
SHARE_LIMITS = (-0.04, 1.04)


def recovery(result: Recovery, *, log_time: bool = False, ax: style.Panels = None) -> Figure:
    """Two panels: the error, and the recovery of the active groups; over time for a run, and otherwise by sample."""
    expect("result", result, Recovery, "analysis.recovery")
    if log_time and result.t is None:
        raise ArgumentError("log_time needs the recovery of a run, but result is that of one code")
    figure, grid = style.panels(ax, 1, 2, size=(9.5, 3.6), sharex=True)
    error, shares = grid[0]
    if result.t is None:
        _by_sample(error, shares, result)
    else:
        _over_time(error, shares, result, result.t)
        if log_time:
            style.logarithmic_time(error, result.t)
            style.logarithmic_time(shares, result.t)
    style.logarithmic(error, result.error, "the true code is 0")
    shares.set_ylim(*SHARE_LIMITS)
    style.legend(shares)

    axis = "sample" if result.t is None else "time"
    exact = np.atleast_2d(result.exact)[-1]
    when = "" if result.t is None else " at the end"
    style.caption(error, "Error against the true code", axis, "‖a − truth‖ / ‖truth‖")
    style.caption(shares, f"Active groups: exact in {exact.sum()} of {len(exact)} samples{when}", axis, "share")
    return figure


def _by_sample(error: Axes, shares: Axes, result: Recovery) -> None:
    error.plot(result.samples, result.error, "o", color=style.INK, markersize=4)
    shares.plot(result.samples, result.precision, "o", color=style.colour(0), fillstyle="none", label="precision")
    shares.plot(result.samples, result.recall, "x", color=style.colour(1), markersize=4, label="recall")
    shares.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _over_time(error: Axes, shares: Axes, result: Recovery, t: np.ndarray) -> None:
    marker = style.time_marker(t)
    error.plot(t, result.error[:, :MOST_LINES], color=style.FAINT, linewidth=0.8)
    error.plot(t, _mean(result.error), color=style.INK, marker=marker, label="mean over the samples")
    style.legend(error)
    curves = {"mean precision": result.precision, "mean recall": result.recall, "exact": result.exact}
    for index, (name, values) in enumerate(curves.items()):
        shares.plot(t, _mean(values), style.DASHES[index], color=style.colour(index), marker=marker, label=name)


def _mean(values: np.ndarray) -> np.ndarray:
    """At each time, over the samples that have a value."""
    return np.ma.masked_invalid(values.astype(float)).mean(axis=1).filled(np.nan)
