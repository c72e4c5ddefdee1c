"""A whole run on one sheet."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from matplotlib.figure import Figure

from slca_sim.errors import NotRecordedError
from slca_sim.plots import style
from slca_sim.plots.dynamics.spikes import spike_raster, spike_rates
from slca_sim.plots.runs.amplitudes import raster
from slca_sim.plots.runs.forming import reconstruction
from slca_sim.plots.runs.potentials import membrane
from slca_sim.plots.runs.totals import energy, gap
from slca_sim.plots.runs.view import View
from slca_sim.results.run import Run, contents_of

Panel: TypeAlias = Callable[..., Figure]  # takes `ax`

# In inches.
PANEL_WIDTH = 4.8
PANEL_HEIGHT = 3.3
RECONSTRUCTION_HEIGHT = 2.0
LEAST_WIDTH = 6.0


def overview(run: Run, *, sample: int | None = None, excess: bool = False, log_time: bool = False) -> Figure:
    """Every figure of this run that its recorded variables allow, on one sheet. A hierarchy has a row a layer.

    `excess` is as in `energy`.
    """
    views = View.of_each_layer(run)
    column = views[0].column(sample)
    rows = _arranged([_panels(view, sample, excess, log_time) for view in views])
    across = max(map(len, rows))
    rows_above = 1 if views[0].can_reconstruct else 0

    width = max(LEAST_WIDTH, PANEL_WIDTH * across)
    height = PANEL_HEIGHT * len(rows) + RECONSTRUCTION_HEIGHT * rows_above
    figure = style.new_figure((width, height))
    with style.closed_on_failure(figure):
        heights = [0.6] * rows_above + [1] * len(rows)
        grid = figure.add_gridspec(len(heights), across, height_ratios=heights)
        if rows_above:
            reconstruction(run, samples=[run.samples[column]], ax=figure.add_subplot(grid[0, :]))
        for down, row in enumerate(rows, rows_above):
            for place, draw in enumerate(row):
                draw(ax=style.dress(figure.add_subplot(grid[down, place])))
    return figure


def _panels(view: View, sample: int | None, excess: bool, log_time: bool) -> list[Panel]:
    """Those that the layer's variables allow."""
    panels: list[Panel] = []
    if view.has("u"):
        panels.append(partial(membrane, view.run, sample=sample, log_time=log_time))
    if view.has("sigma") or view.has("a"):
        panels.append(partial(raster, view.run, sample=sample, log_time=log_time))
    if contents_of(view.run).recording.spikes:
        panels.append(partial(spike_raster, view.run, sample=sample, log_time=log_time))
        panels.append(partial(spike_rates, view.run, sample=sample))
    if view.has("energy"):
        panels.append(partial(energy, view.run, excess=excess, log_time=log_time))
    if view.has("gap") and view.population.threshold.convex and not view.is_fed_back:
        panels.append(partial(gap, view.run, log_time=log_time))
    return panels


def _arranged(by_layer: list[list[Panel]]) -> list[list[Panel]]:
    """A row a layer, but a lone layer's four or more panels stand in pairs."""
    lowest = by_layer[0]
    if len(by_layer) == 1 and len(lowest) >= 4:
        return [lowest[first : first + 2] for first in range(0, len(lowest), 2)]
    if not any(by_layer):
        raise NotRecordedError("run holds none of u, a, sigma, energy and gap, so there is nothing to draw")
    return [row for row in by_layer if row]
