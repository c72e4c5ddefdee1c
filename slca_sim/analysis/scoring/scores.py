"""What `evaluate` returns, as data and as text."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from slca_sim import text_tables
from slca_sim.storage.versions import NEWEST

ALL_LAYERS = "all layers"
NORM_NAMES = {"linf": "L∞", "l2": "L2"}

Value = TypeVar("Value")


@dataclass(frozen=True)
class Curves:
    """One disturbance at rising amounts. Each list has one value an amount."""

    amounts: list[float]
    accuracy: dict[str, dict[str, list[float]]]  # [source][features]
    sigma_change: dict[str, dict[str, list[float]]]  # [source][layer], degrees
    theta_change: dict[str, dict[str, list[float]]]  # the same


@dataclass(frozen=True)
class AttackCurves:
    """Attacks of rising size in one norm."""

    sizes: list[float]  # in the units of the input
    accuracy: dict[str, list[float]]  # [what is attacked, and how]: one value a size


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores on the test samples. A source is "model", "random" (the same with random bases) or "pixels"."""

    settings: dict[str, Any]
    active: dict[str, dict[str, float]]  # [source][layer]: active capsules a sample
    psnr: dict[str, dict[str, float]]  # [source][reconstruction], dB
    uses: dict[str, str]  # [reconstruction]: the information that it uses
    probe: dict[str, dict[str, dict[int, float]]]  # [source][features][labels]: accuracy
    clustering: dict[str, dict[str, float]]  # [source][method]: accuracy; "cluster" is the median of its seeds
    robustness: dict[str, Curves]  # "shift", "rotation" and "noise"
    attacks: dict[str, AttackCurves] = field(default_factory=dict)  # "linf" and "l2", if they were asked for
    cluster_seeds: dict[str, list[float]] = field(default_factory=dict)  # [source]: `analysis.cluster`, seed by seed

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        if not self.attacks:
            del fields["attacks"]
        return {"format_version": NEWEST["evaluation"]} | fields

    def __repr__(self) -> str:
        settings = self.settings
        sections = [
            f"Learned from {settings['train_samples']:,} samples, scored on {settings['test_samples']:,}.",
            self._probe_table(),
            self._clustering_table(),
            _by_source("Active capsules a sample", self.active, ".1f"),
            self._psnr_table(),
            *(_robustness_table(kind, curves) for kind, curves in self.robustness.items()),
            *(_attack_table(norm, curves) for norm, curves in self.attacks.items()),
        ]
        return "\n\n".join(sections)

    def _probe_table(self) -> str:
        rows = [_row(name, by_count.values(), ".2%") for name, by_count in _flat(self.probe).items()]
        return _table("Linear probe, by labels", [f"{count:,}" for count in self.settings["label_counts"]], rows)

    def _clustering_table(self) -> str:
        scores = {source: dict(by_method) for source, by_method in self.clustering.items()}
        for source, by_seed in self.cluster_seeds.items():
            scores[source]["its worst seed"] = min(by_seed)
        return _by_source("Clustering", scores, ".2%")

    def _psnr_table(self) -> str:
        rows = [_row(name, [decibels.get(name) for decibels in self.psnr.values()], ".1f") for name in self.uses]
        key = [f"    {name} uses {uses}" for name, uses in self.uses.items()]
        return "\n".join([_table("PSNR in dB", list(self.psnr), rows), *key])


def layer_name(layer: int) -> str:
    return f"layer {layer}"


def _by_source(title: str, scores: dict[str, dict[str, float]], style: str) -> str:
    return _table(title, list(scores["model"]), [_row(source, row.values(), style) for source, row in scores.items()])


def _robustness_table(kind: str, curves: Curves) -> str:
    changes = {"change in σ": curves.sigma_change["model"], "change in θ": curves.theta_change["model"]}
    rows = [_row(name, values, ".1%") for name, values in _flat(curves.accuracy).items()]
    rows.append(["and in degrees"])
    rows += [_row(name, values, ".0f") for name, values in _flat(changes).items()]
    return _table(f"Accuracy by {kind}", [f"{amount:g}" for amount in curves.amounts], rows)


def _attack_table(norm: str, curves: AttackCurves) -> str:
    rows = [_row(name, values, ".1%") for name, values in curves.accuracy.items()]
    return _table(f"Accuracy by {NORM_NAMES[norm]} attack", [f"{size:.3g}" for size in curves.sizes], rows)


def _flat(scores: dict[str, dict[str, Value]]) -> dict[str, Value]:
    """Both keys as one name."""
    return {
        source if name == source else f"{source}, {name}": value
        for source, values in scores.items()
        for name, value in values.items()
    }


def _row(name: str, values: Iterable[float | None], style: str) -> list[str | None]:
    return [name, *(None if value is None or math.isnan(value) else format(value, style) for value in values)]


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str | None]]) -> str:
    return text_tables.table(rows, [title, *columns], align=["left"] + ["right"] * len(columns))
