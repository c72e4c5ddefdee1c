"""A run's analyses as one HTML page that needs no other file, no script and no network. Its layout is report.html."""

import base64
import io
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.figure import Figure

from slca_sim.analysis.dynamics.costs import ImperfectionCost
from slca_sim.analysis.dynamics.report import LayerReport, Report
from slca_sim.analysis.dynamics.settling import Convergence
from slca_sim.analysis.dynamics.spectra import Spectrum
from slca_sim.analysis.dynamics.spikes import SpikeCost
from slca_sim.analysis.dynamics.switching import Switches
from slca_sim.plots import floors, style
from slca_sim.plots.arguments import expect
from slca_sim.plots.dynamics import costs, settling, spectra, spikes, subspace, switching
from slca_sim.plots.dynamics.findings import Finding, findings, group_name
from slca_sim.plots.saving import DPI
from slca_sim.plots.templates import template_environment

MOST_ROWS = 500  # of a table; the JSON has them all
LONGEST_SETTING = 2000
CSS_PIXELS_AN_INCH = 96
FIGURES: dict[str, Callable[..., Figure]] = {
    "convergence": settling.convergence,
    "switches": switching.switches,
    "spectrum": spectra.spectrum,
    "decay_rate": spectra.decay_rate,
    "group_path": subspace.group_path,
    "synaptic_cost": costs.synaptic_cost,
    "imperfection_cost": costs.imperfection_cost,
    "spike_cost": spikes.spike_cost,
    "firing": spikes.raster_and_rates,
}


@dataclass(frozen=True)
class Picture:
    png_in_base64: str
    width: int

    @classmethod
    def of(cls, figure: Figure) -> Self:
        png = io.BytesIO()
        try:
            figure.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
        finally:
            style.close(figure)
        return cls(base64.b64encode(png.getvalue()).decode(), round(CSS_PIXELS_AN_INCH * figure.get_figwidth()))


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, Collection[object]]
    folded_under: str = ""  # if given, the table opens at a click on these words

    @property
    def rows(self) -> list[tuple[object, ...]]:
        return list(zip(*self.columns.values(), strict=True))


@dataclass(frozen=True)
class Section:
    finding: Finding
    picture: Picture | None = None
    table: Table | None = None


def report_html(report: Report) -> str:
    """The page for the result of `slca_sim.analysis.analyze`. Users' names and labels stay text in it."""
    expect("result", report, Report, "analysis.analyze")
    environment = template_environment(__package__, ".")
    environment.filters["cell"] = _cell
    page = environment.get_template("report.html").render(
        report=report,
        layers=[(layer, _sections(report, layer)) for layer in report.layers],
        settings=_settings_table(report.config),
        most_rows=MOST_ROWS,
    )
    # A file's name may hold bytes that are not text.
    return page.encode("utf-8", "replace").decode()


def _sections(report: Report, layer: LayerReport) -> list[Section]:
    sections = []
    for finding in findings(layer):
        if finding.applies:
            result = getattr(layer, finding.analysis)
            picture = Picture.of(FIGURES[finding.analysis](result))
            sections.append(Section(finding, picture, _table(result, report.labels)))
        else:
            sections.append(Section(finding))
    return sections


def _table(result: object, labels: np.ndarray | None) -> Table | None:
    """The numbers behind a figure, for the analyses that have some."""
    match result:
        case Convergence():
            return _convergence_table(result, labels)
        case Switches() if len(result):
            return _switches_table(result)
        case Spectrum():
            return _steps_table(result)
        case ImperfectionCost():
            return _excess_table(result)
        case SpikeCost():
            return _spending_table(result)
    return None


def _convergence_table(result: Convergence, labels: np.ndarray | None) -> Table:
    columns: dict[str, Collection[object]] = {"sample": result.samples}
    if labels is not None:
        columns["label"] = labels.astype(str)
    columns |= {
        "settling time": result.settling_time,
        "last energy": result.energy[-1],
        "steady energy": result.steady_energy,
        "last gap": list(map(floors.bounded, result.gap[-1], result.gap_resolution)),
        "last distance": list(map(floors.bounded, result.distance[-1], result.resolution)),
        "active groups": result.active[-1],
    }
    return Table(columns)


def _switches_table(result: Switches) -> Table:
    return Table(
        {
            "time": result.t,
            "group": list(map(group_name, result.group, result.position)),
            "switches": np.where(result.on, "on", "off"),
            "active": result.active,
        },
        folded_under="Every switch",
    )


def _steps_table(result: Spectrum) -> Table:
    return Table(
        {
            "method": result.stable_dt.keys(),
            "largest stable dt here": result.stable_dt.values(),
            "stable at every state": [result.safe_dt[method] for method in result.stable_dt],
        }
    )


def _excess_table(result: ImperfectionCost) -> Table:
    return Table(
        {"sample": result.samples, "excess energy": result.excess, "relative to the ideal": result.relative_excess}
    )


def _spending_table(result: SpikeCost) -> Table:
    columns: dict[str, Collection[object]] = {
        "sample": result.samples,
        "last energy": result.energy[-1],
        "least energy": result.least_energy,
        "excess": result.excess[-1],
    }
    counts = {"spikes": result.spikes[-1], "messages": result.messages[-1], "operations": result.operations[-1]}
    return Table(columns | {name: count.astype(int) for name, count in counts.items() if np.isfinite(count).all()})


def _settings_table(config: Mapping[str, Any]) -> Table:
    values = [value if isinstance(value, str) else json.dumps(value)[:LONGEST_SETTING] for value in config.values()]
    return Table({"setting": config.keys(), "value": values}, folded_under="Its settings")


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return "–" if math.isnan(value) else f"{value:.6g}"
