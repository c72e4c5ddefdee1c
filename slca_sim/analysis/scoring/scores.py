"""What `evaluate` returns, as data and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from slca_sim.storage.versions import NEWEST

ALL_LAYERS = "all layers"


@dataclass(frozen=True)
class Curves:
    """One disturbance at rising amounts. Each list has one value an amount."""

    amounts: list[float]
    accuracy: dict[str, dict[str, list[float]]]  # [source][features]
    sigma_change: dict[str, dict[str, list[float]]]  # [source][layer], degrees
    theta_change: dict[str, dict[str, list[float]]]  # the same


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores on the test samples. A source is "model", "random" (the same with random bases) or "pixels"."""

    settings: dict[str, Any]
    active: dict[str, dict[str, float]]  # [source][layer]: active capsules a sample
    psnr: dict[str, dict[str, float]]  # [source][reconstruction], dB
    uses: dict[str, str]  # [reconstruction]: the information that it uses
    probe: dict[str, dict[str, dict[int, float]]]  # [source][features][labels]: accuracy
    clustering: dict[str, dict[str, float]]  # [source][method]: accuracy of the top amplitudes' clusters
    robustness: dict[str, Curves]  # "shift", "rotation" and "noise"

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": NEWEST["evaluation"]} | asdict(self)

    def __repr__(self) -> str:
        counts = self.settings["label_counts"]
        lines = [
            f"Learned from {self.settings['train_samples']:,} samples, scored on {self.settings['test_samples']:,}."
        ]
        probes = {
            source: {name: list(row.values()) for name, row in rows.items()} for source, rows in self.probe.items()
        }
        lines += _block("Linear probe, by labels", [f"{count:,}" for count in counts], _flat(probes), ".2%")
        for title, scores, style in (
            ("Clustering of the top amplitudes", self.clustering, ".1%"),
            ("Active capsules a sample", self.active, ".1f"),
        ):
            rows = {source: list(row.values()) for source, row in scores.items()}
            lines += _block(title, list(scores["model"]), rows, style)
        sources = list(self.psnr)
        decibels = {name: [self.psnr[source].get(name) for source in sources] for name in self.uses}
        lines += _block("PSNR in dB", sources, decibels, ".1f")
        lines += [f"    {name} uses {uses}" for name, uses in self.uses.items()]
        for kind, curves in self.robustness.items():
            header = [f"{amount:g}" for amount in curves.amounts]
            lines += _block(f"Accuracy by {kind}", header, _flat(curves.accuracy), ".1%")
            changes = {"change in σ": curves.sigma_change["model"], "change in θ": curves.theta_change["model"]}
            lines += _block("  and in degrees", header, _flat(changes), ".0f")[1:]
        return "\n".join(lines)


def _flat(scores: dict[str, dict[str, list[float]]]) -> dict[str, list[float]]:
    return {
        source if name == source else f"{source}, {name}": row
        for source, rows in scores.items()
        for name, row in rows.items()
    }


def _block(title: str, header: Sequence[str], rows: dict[str, Any], style: str) -> list[str]:
    lines = ["", f"{title:<34}" + "".join(f"{word:>10}" for word in header)]
    for name, values in rows.items():
        cells = ("-" if value is None or value != value else format(value, style) for value in values)
        lines.append(f"  {name:<32}" + "".join(f"{cell:>10}" for cell in cells))
    return lines
