"""What each integrator's accuracy costs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slca_sim.analysis.methods.precision import WorkPrecision
from slca_sim.plots import style
from slca_sim.plots.arguments import expect


def work_precision(result: WorkPrecision, *, ax: style.Panels = None) -> Figure:
    """Two panels: error against time and against evaluations. Runs that failed are left out."""
    expect("result", result, WorkPrecision, "analysis.work_precision")
    figure, grid = style.panels(ax, 1, 2, size=(11, 4), sharey=True)
    by_seconds, by_evaluations = grid[0]
    _errors(by_seconds, result, result.seconds)
    _errors(by_evaluations, result, result.evaluations)
    style.caption(by_seconds, "Error against seconds", "seconds", "largest relative error")
    style.caption(by_evaluations, "Error against evaluations", "evaluations of du/dt a sample")
    style.legend(by_evaluations, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _errors(ax: Axes, result: WorkPrecision, work: np.ndarray) -> None:
    for index, method in enumerate(dict.fromkeys(result.method.tolist())):
        rows = result.method == method
        ax.plot(work[rows], result.error[rows], label=style.plain(method), **style.series_look(index))
    style.logarithmic(ax, work, axis="x")
    style.logarithmic(ax, result.error, "every run failed")
