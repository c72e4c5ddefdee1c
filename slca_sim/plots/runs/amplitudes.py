"""Which groups fire when, and how strongly."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.plots import style
from slca_sim.plots.runs.view import View
from slca_sim.results.run import Run

MOST_UNITS = 300
MOST_NAMED_UNITS = 20


def raster(
    run: Run, *, sample: int | None = None, layer: int = 0, log_time: bool = False, ax: Axes | None = None
) -> Figure:
    """The amplitude over time of each group that fires in one sample, with those that fire longest on top."""
    view = View.of(run, layer, log_time=log_time)
    column = view.column(sample)
    rows = view.rows
    sigma = view.sigma(rows, column)
    rows_active = (sigma > 0).sum(axis=0)
    firing = np.count_nonzero(rows_active)
    strongest = np.argsort(-np.nansum(sigma, axis=0), kind="stable")[: min(MOST_UNITS, firing)]
    units = strongest[np.argsort(-rows_active[strongest], kind="stable")]

    figure, ax = style.one_panel(ax)
    title = view.title(f"Amplitudes, {view.sample_name(column)}")
    some = f"strongest {len(units)} of the " if len(units) < firing else ""
    style.caption(ax, title, "time", f"{some}{firing:,} groups that fire, of {len(rows_active):,}")
    if not firing:
        style.explain_empty(ax, "no group reaches the threshold")
        ax.set(xticks=[], yticks=[])
        return figure

    _colour_cells(figure, ax, _time_edges(view.run.t[rows], float(np.min(view.population.tau))), sigma[:, units].T)
    if log_time:
        style.logarithmic_time(ax, view.run.t)
    if len(units) <= MOST_NAMED_UNITS:
        ax.set_yticks(np.arange(len(units)) + 1, [view.unit_name(unit) for unit in units])
    else:
        ax.set_yticks([])  # ranks would be taken for the groups' indices
    return figure


def _colour_cells(figure: Figure, ax: Axes, time_edges: np.ndarray, sigma: np.ndarray) -> None:
    """`sigma` is (units, times), and its first unit lies on top, at height 1."""
    active = np.ma.masked_where(~(sigma > 0), sigma)
    unit_edges = np.arange(len(sigma) + 1) + 0.5
    mesh = ax.pcolormesh(time_edges, unit_edges, active, cmap=style.AMPLITUDE_MAP, vmin=0)
    mesh.set_rasterized(True)
    ax.set_ylim(unit_edges[-1], unit_edges[0])
    bar = figure.colorbar(mesh, ax=ax, pad=0.02, aspect=30)
    bar.set_label("σ", rotation=0)
    bar.ax.tick_params(labelsize=8)


def _time_edges(t: np.ndarray, tau: float) -> np.ndarray:
    if len(t) == 1:
        return t[0] + tau * np.array([-0.5, 0.5])
    return np.concatenate([t[:1], (t[1:] + t[:-1]) / 2, t[-1:]])
