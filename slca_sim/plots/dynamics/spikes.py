"""Spikes: who sends when, how often, and what they buy."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.analysis.dynamics.spikes import LEAST_ENERGY_GAP, Firing, SpikeCost, firing
from slca_sim.plots import style
from slca_sim.plots.arguments import expect
from slca_sim.results.choosing import check_run
from slca_sim.results.run import Run

MOST_LINES = 32
LEAD_IN = 1.2  # a logarithmic axis begins at the time of the first spike, over this
ROOM_FOR_THE_LEGEND = 0.16  # of the ticks' height
RASTER_POINTS = 170  # the height that the ticks share
TICK_POINTS = (1.0, 9.0)  # the least and the greatest height of one


def spike_raster(run: Run, *, sample: int | None = None, log_time: bool = False, ax: Axes | None = None) -> Figure:
    """A tick for each message of one sample, with the neurons that send most on top."""
    return _raster(firing(check_run(run), sample=sample), ax, log_time=log_time)


def spike_rates(run: Run, *, sample: int | None = None, ax: Axes | None = None) -> Figure:
    """The mean firing rate of each neuron that fires in one sample, from the highest down."""
    return _rates(firing(check_run(run), sample=sample), ax)


def raster_and_rates(result: Firing) -> Figure:
    figure, ((left, right),) = style.new_panels(1, 2, size=(10.4, 3.6))
    _raster(result, left)
    _rates(result, right)
    return figure


def _raster(result: Firing, ax: Axes | None, *, log_time: bool = False) -> Figure:
    figure, ax = style.one_panel(ax)
    senders = np.count_nonzero(result.rates)
    is_cut = len(result.time) < result.entries
    some = f"First {len(result.time):,} of " if is_cut else ""
    style.caption(ax, f"{some}{result.entries:,} messages, sample {result.sample}", "time", _senders(result))
    if not senders:
        return _silent(figure, ax)
    ranks = np.argsort(np.argsort(-result.rates, kind="stable")) + 1
    look: style.Look = {"markersize": np.clip(RASTER_POINTS / senders, *TICK_POINTS), "markeredgewidth": 0.7}
    for index, (name, chosen) in enumerate({"positive": result.size > 0, "negative": result.size < 0}.items()):
        if chosen.any():
            places = (result.time[chosen], ranks[result.neuron[chosen]])
            ax.plot(*places, "|", color=style.colour(index), label=name, rasterized=True, **look)
    start = result.span[0]
    end = result.time[-1] if is_cut else result.span[1]
    if log_time:
        style.logarithmic_time(ax, [start or result.time[0] / LEAD_IN, end])
    else:
        ax.set_xlim(start, end)
    ax.set_ylim(senders + 0.5, 0.5)
    ax.set_yticks([])  # ranks would be taken for the neurons' indices
    if (result.size < 0).any():
        ax.set_ylim(bottom=(1 + ROOM_FOR_THE_LEGEND) * senders + 0.5)
        place = {"loc": "lower right", "ncols": 2, "frameon": True}
        style.legend(ax, markerscale=8 / look["markersize"], handletextpad=0, columnspacing=0.5, **place)
    return figure


def _rates(result: Firing, ax: Axes | None) -> Figure:
    figure, ax = style.one_panel(ax)
    start, end = result.span
    title = f"Mean rates from t = {start:g} to {end:g}, sample {result.sample}"
    style.caption(ax, title, _senders(result), "spikes in a unit of time")
    rates = np.sort(result.rates[result.rates > 0])[::-1]
    if not rates.size:
        return _silent(figure, ax)
    ax.stairs(rates, np.arange(len(rates) + 1), fill=True, color=style.colour(0))
    ax.set_xlim(0, len(rates))
    ax.locator_params(axis="x", integer=True)
    return figure


def _senders(result: Firing) -> str:
    return f"{np.count_nonzero(result.rates):,} neurons that fire, of {len(result.rates):,}"


def _silent(figure: Figure, ax: Axes) -> Figure:
    style.explain_empty(ax, "no neuron fires")
    ax.set(xticks=[], yticks=[])
    return figure


def spike_cost(result: SpikeCost, *, log_time: bool = False, ax: style.Panels = None) -> Figure:
    """The energy's excess against time and, in two more panels if the run tells them, spikes and synaptic operations.

    Each of the first 32 samples has a faint line, and the mean of all a strong one.
    """
    expect("result", result, SpikeCost, "analysis.spike_cost")
    costs = {"time": np.broadcast_to(result.t[:, None], result.energy.shape)}
    if np.isfinite(result.spikes).all():
        costs |= {"spikes": result.spikes, "synaptic operations": result.operations}
    has_least = np.isfinite(result.excess).any()
    quality = np.maximum(result.excess, LEAST_ENERGY_GAP) if has_least else result.energy
    known = np.isfinite(quality).any(axis=0)

    width = max(style.PANEL[0], 3.6 * len(costs))
    figure, (axes,) = style.panels(ax, 1, len(costs), size=(width, style.PANEL[1]), sharey=True)
    for panel, (name, cost) in zip(axes, costs.items(), strict=True):
        marker = style.time_marker(result.t)
        panel.plot(cost[:, :MOST_LINES], quality[:, :MOST_LINES], color=style.FAINT, linewidth=0.7)
        panel.plot(cost[:, known].mean(axis=1), quality[:, known].mean(axis=1), color=style.colour(0), marker=marker)
        if name != "time":
            style.logarithmic(panel, cost, axis="x")
        elif log_time:
            style.logarithmic_time(panel, result.t)
        if has_least:
            style.logarithmic(panel, quality)
        style.caption(panel, x=name)
    style.caption(axes[0], y="energy above the least, relative to it" if has_least else "energy")
    count = f"mean of {len(result.samples):,} samples" if len(result.samples) > 1 else f"sample {result.samples[0]}"
    style.headline(figure, ax, f"{result.neurons[0].upper()}{result.neurons[1:]}; {count}")
    return figure
