"""The curves of an evaluation."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from slca_sim.analysis.scoring.attacking import NOISE, TRANSFERRED
from slca_sim.analysis.scoring.scores import ALL_LAYERS, NORM_NAMES, AttackCurves, Curves, Evaluation
from slca_sim.plots import style
from slca_sim.plots.arguments import expect

UNITS = {"shift": "shift (pixels)", "rotation": "rotation (degrees)", "noise": "noise (s.d. over peak)"}
SOURCE_COLOURS = {"model": style.COLOURS[0], "random": style.COLOURS[1], "pixels": style.MUTED}
FIRST_FREE_COLOUR = 2
ATTACK_LOOKS = {
    "model": (SOURCE_COLOURS["model"], "-"),
    "feed-forward": (style.COLOURS[4], "-"),
    "pixels": (SOURCE_COLOURS["pixels"], "-"),
    NOISE: (SOURCE_COLOURS["model"], ":"),
    TRANSFERRED: (SOURCE_COLOURS["model"], "--"),
}


def evaluation(result: Evaluation) -> Figure:
    """Accuracy by the number of labels and under each disturbance; below, PSNR and the change in `σ` and in `θ`.

    Any attacks get a last column.
    """
    expect("result", result, Evaluation, "evaluate")
    columns = 1 + len(result.robustness) + bool(result.attacks)
    figure, grid = style.new_panels(2, columns, size=(max(4.5, 3.1 * columns), 5.6))
    _probes(grid[0, 0], result)
    _decibels(grid[1, 0], result)
    for column, (disturbance, curves) in enumerate(result.robustness.items(), 1):
        above, below = grid[:, column]
        _accuracy(above, curves.amounts, curves.accuracy)
        style.caption(above, f"Under {disturbance}", UNITS[disturbance])
        _changes(below, curves)
        style.caption(below, "Change in σ and θ", UNITS[disturbance], "degrees")
    if result.robustness:
        style.legend(grid[1, len(result.robustness)], fontsize=7)
    if result.attacks:
        for ax, (norm, attack_curves) in zip(grid[:, -1], result.attacks.items(), strict=True):
            _attacks(ax, norm, attack_curves)
        style.legend(grid[1, -1], fontsize=7, handlelength=3, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    return figure


def _attacks(ax: Axes, norm: str, curves: AttackCurves) -> None:
    for name, accuracy in curves.accuracy.items():
        colour, dashes = ATTACK_LOOKS[name]
        ax.plot(curves.sizes, accuracy, dashes, marker=".", color=colour, label=name)
    _as_percent(ax)
    style.caption(ax, f"Under an {NORM_NAMES[norm]} attack", "size (units of the input)")


def _probes(ax: Axes, result: Evaluation) -> None:
    scores = {
        source: {features: list(by_count.values()) for features, by_count in by_features.items()}
        for source, by_features in result.probe.items()
    }
    _accuracy(ax, result.settings["label_counts"], scores)
    style.logarithmic(ax, result.settings["label_counts"], axis="x")
    style.caption(ax, "Linear probe", "labels", "accuracy")
    style.legend(ax, fontsize=7, loc="lower right")


def _accuracy(ax: Axes, amounts: list[float], scores: dict[str, dict[str, list[float]]]) -> None:
    """Of each source, the first and the last features: all layers together, and the top one alone."""
    for source, by_features in scores.items():
        names = list(by_features)
        for features in dict.fromkeys([names[0], names[-1]]):
            top_alone = ALL_LAYERS in by_features and features != ALL_LAYERS
            which = "top layer" if top_alone else features
            ax.plot(
                amounts,
                by_features[features],
                ":" if top_alone else "-",
                marker=".",
                color=SOURCE_COLOURS[source],
                label=source if len(names) == 1 else f"{source}, {which}",
            )
    _as_percent(ax)


def _as_percent(ax: Axes) -> None:
    ax.yaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
    ax.set_ylim(0, 1.02)


def _changes(ax: Axes, curves: Curves) -> None:
    for index, layer in enumerate(curves.sigma_change["model"]):
        colour = style.colour(FIRST_FREE_COLOUR + index)
        ax.plot(curves.amounts, curves.sigma_change["model"][layer], "-", color=colour, label=f"σ, {layer}")
        ax.plot(curves.amounts, curves.theta_change["model"][layer], "--", color=colour, label=f"θ, {layer}")
    ax.set_ylim(bottom=0)


def _decibels(ax: Axes, result: Evaluation) -> None:
    names = list(result.psnr["model"])
    for source in ("model", "random"):
        decibels = [result.psnr[source][name] for name in names]
        ax.plot(decibels, names, "o", color=SOURCE_COLOURS[source], label=source)
    ax.axvline(result.psnr["pixels"]["mean image"], color=SOURCE_COLOURS["pixels"], linewidth=1, label="mean image")
    ax.set_ylim(len(names) - 0.5, -0.5)
    style.caption(ax, "Reconstruction", "PSNR (dB)")
    style.legend(ax, fontsize=7)
