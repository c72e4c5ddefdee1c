"""A sweep: its outline, and how each of its points came out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slca_sim.analysis.studies.study import MEASURES, describe, label
from slca_sim.analysis.studies.table import Sweep, median
from slca_sim.cli.describe.description import Description
from slca_sim.text_tables import table

MOST_LINES = 100


@dataclass(frozen=True)
class PointSummary:
    """Of the top layer."""

    point: int
    settings: dict[str, object]
    status: dict[str, int]  # how many samples ended in each way
    medians: dict[str, float]
    message: str


def describe_sweep(sweep: Sweep) -> Description:
    rows = len(sweep.table["point"])
    facts = {
        "kind": "sweep",
        "title": sweep.title,
        "axes": sweep.axes,
        "points": len(sweep.points),
        "failures": sweep.failures,
        "rows": rows,
        "columns": list(sweep.table),
    }
    lines = [
        ("sweep", sweep.title),
        ("points", f"{len(sweep.points):,} over {', '.join(sweep.axes)}; {len(sweep.failures)} failed"),
        ("table", f"{rows:,} rows of {', '.join(sweep.table)}"),
    ]
    return Description(facts, table(lines))


def describe_points(sweep: Sweep, written: Sequence[Path]) -> Description:
    points = _summaries(sweep)
    failures = sweep.failures
    counts = {"computed": len(points) - sweep.reused - len(failures), "reused": sweep.reused, "failed": len(failures)}
    part = f", of the first {MOST_LINES} points" if len(points) > MOST_LINES else ""
    lines = [sweep.title, _medians(sweep, points[:MOST_LINES]), f"Medians over samples, in the top layer{part}."]
    with_message = [summary for summary in points if summary.message]
    for summary in with_message[:MOST_LINES]:
        verb = "failed" if summary.point in failures else "warned"
        lines.append(f"{describe(summary.settings, sweep.axes)} {verb}: {summary.message}")
    lines.append(", ".join(f"{count} {name}" for name, count in counts.items()))
    lines += [f"wrote {path}" for path in written]
    return Description({"title": sweep.title, **counts, "files": written, "points": points}, "\n".join(lines))


def _summaries(sweep: Sweep) -> list[PointSummary]:
    columns = sweep.table
    first_rows = np.searchsorted(columns["point"], np.arange(len(sweep.points) + 1))
    summaries = []
    for point, settings in enumerate(sweep.points):
        rows = np.arange(first_rows[point], first_rows[point + 1])
        layers = columns["layer"][rows]
        top = rows[layers == layers.max()]
        status = dict(zip(*np.unique(columns["status"][top], return_counts=True), strict=True))
        medians = {name: median(columns[name][top]) for name in MEASURES if name in columns}
        summaries.append(PointSummary(point, settings, status, medians, columns["message"][top[0]]))
    return summaries


def _medians(sweep: Sweep, points: list[PointSummary]) -> str:
    """A table of the measures that the sweep's chart shows."""
    measures = [name for name in dict.fromkeys((sweep.chart.x, *sweep.chart.y)) if name in MEASURES]
    rows = []
    for summary in points:
        settings = [label(summary.settings.get(axis, "")) for axis in sweep.axes]
        medians = [summary.medians[name] for name in measures]
        endings = ", ".join(f"{count} {status}" for status, count in summary.status.items())
        rows.append([*settings, *medians, endings])
    return table(rows, [*sweep.axes, *measures, "samples"], indent=2)
