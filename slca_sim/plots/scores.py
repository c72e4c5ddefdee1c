"""The curves of an evaluation."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from slca_sim.analysis.scoring.scores import ALL_LAYERS, Evaluation
from slca_sim.errors import ArgumentError
from slca_sim.plots import style

UNITS = {"shift": "shift (pixels)", "rotation": "rotation (degrees)", "noise": "noise (s.d. over peak)"}
SOURCES = {"model": style.COLOURS[0], "random": style.COLOURS[1], "pixels": style.MUTED}


def evaluation(result: Evaluation) -> Figure:
    """Accuracy by the number of labels and under each disturbance; below, PSNR and the change in `σ` and in `θ`."""
    if not isinstance(result, Evaluation):
        raise ArgumentError(f"result must come from evaluate, not be {type(result).__name__}")
    columns = 1 + len(result.robustness)
    figure, grid = style.new_panels(2, columns, size=(max(4.5, 3.1 * columns), 5.6))
    probes = {source: {key: list(row.values()) for key, row in rows.items()} for source, rows in result.probe.items()}
    _accuracy(grid[0, 0], result.settings["label_counts"], probes)
    grid[0, 0].set(xscale="log", ylim=(0, 1.02))
    style.caption(grid[0, 0], "Linear probe", "labels", "accuracy")
    style.legend(grid[0, 0], fontsize=7, loc="lower right")
    _decibels(grid[1, 0], result)
    for (above, below), (kind, curves) in zip(grid.T[1:], result.robustness.items(), strict=True):
        _accuracy(above, curves.amounts, curves.accuracy)
        above.set_ylim(0, 1.02)
        style.caption(above, f"Under {kind}", UNITS[kind])
        for index, layer in enumerate(curves.sigma_change["model"]):
            for symbol, changes, line in (("σ", curves.sigma_change, "-"), ("θ", curves.theta_change, "--")):
                label = f"{symbol}, {layer}"
                below.plot(curves.amounts, changes["model"][layer], line, color=style.colour(index + 2), label=label)
        below.set_ylim(bottom=0)
        style.caption(below, "Change in σ and θ", UNITS[kind], "degrees")
    if result.robustness:
        style.legend(grid[1, -1], fontsize=7)
    return figure


def _accuracy(ax: Axes, amounts: list[float], scores: dict[str, dict[str, list[float]]]) -> None:
    """All layers together, and the top one alone."""
    for source, rows in scores.items():
        for key in dict.fromkeys([next(iter(rows)), next(reversed(rows))]):
            alone = ALL_LAYERS in rows and key != ALL_LAYERS
            label = source if len(rows) == 1 else f"{source}, {'top layer' if alone else key}"
            ax.plot(amounts, rows[key], ":" if alone else "-", marker=".", color=SOURCES[source], label=label)
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))


def _decibels(ax: Axes, result: Evaluation) -> None:
    names = list(result.psnr["model"])
    for source in ("model", "random"):
        ax.plot([result.psnr[source][name] for name in names], names, "o", color=SOURCES[source], label=source)
    ax.axvline(result.psnr["pixels"]["mean image"], color=SOURCES["pixels"], lw=1, label="mean image")
    ax.set_ylim(len(names) - 0.5, -0.5)
    style.caption(ax, "Reconstruction", "PSNR (dB)")
    style.legend(ax, fontsize=7)
