"""Run the grid of a study file, and collect results.csv, results.h5 and figure.png.

A rerun skips the points that are finished, and redoes those whose settings, model or data changed. A point that
fails is recorded with its reason and does not stop the others; the exit status is then 1.
"""

import argparse
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slca_sim import plots
from slca_sim.analysis.studies.study import MEASURES, describe, label
from slca_sim.analysis.studies.sweeping import OUTPUTS, sweep
from slca_sim.analysis.studies.table import Sweep, median
from slca_sim.cli import common
from slca_sim.errors import SlcaError
from slca_sim.text_tables import table

EXAMPLES = """
  slca sweep runs/settling.toml                         writes into runs/settling/
  slca sweep study.toml --workers 4 --trajectories
  slca sweep study.toml --scheduler tcp://HOST:8786
"""
MOST_LINES = 100


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    either = parser.add_mutually_exclusive_group().add_argument
    add("study", metavar="STUDY", help="a TOML file with [settings] and a [grid]")
    add("--out", metavar="DIR", help="the folder for the results (default: STUDY without its suffix)")
    either("--workers", type=int, metavar="N", help="local processes (default: one a core; 0 for none but this one)")
    either("--scheduler", metavar="ADDRESS", help="run the points on this Dask cluster")
    add("--trajectories", action=argparse.BooleanOptionalAction, help="keep a run file for each point")
    add("--redo", action="store_true", help="compute finished points again")
    common.add_json(parser)
    common.add_progress(parser)


def run(args: argparse.Namespace) -> None:
    with _quietly():
        result = sweep(
            args.study, **common.given(args, "out", "workers", "scheduler", "trajectories", "redo", "progress")
        )
    paths = [result.folder / name for name in OUTPUTS]
    plots.save_figure(plots.sweep(result), paths[-1], overwrite=True)
    failures = result.failures
    points = _points(result)
    names = list(dict.fromkeys(name for name in (result.chart.x, *result.chart.y) if name in MEASURES))
    rows = [
        [label(one["settings"][axis]) if axis in one["settings"] else "" for axis in result.axes]
        + [one["medians"][name] for name in names]
        + [", ".join(f"{count} {status}" for status, count in one["status"].items())]
        for one in points
    ]
    lines = [result.title, table(rows[:MOST_LINES], [*result.axes, *names, "samples"], indent=2)]
    lines.append(
        f"Medians over samples, in the top layer{f', of the first {MOST_LINES} points' * (len(rows) > MOST_LINES)}."
    )
    for one in [one for one in points if one["message"]][:MOST_LINES]:
        verb = "failed" if one["point"] in failures else "warned"
        lines.append(f"{describe(one['settings'], result.axes)} {verb}: {one['message']}")
    counts = {"computed": len(points) - result.reused - len(failures), "reused": result.reused, "failed": len(failures)}
    lines += [", ".join(f"{count} {name}" for name, count in counts.items()), *(f"wrote {path}" for path in paths)]
    common.report(args, {"title": result.title, **counts, "files": paths, "points": points}, "\n".join(lines))
    if failures:
        raise SlcaError(f"{args.study}: {len(failures)} of {len(points)} points failed; the table has their reasons")


@contextmanager
def _quietly() -> Iterator[None]:
    """Failed points are listed afterwards, and a lost scheduler gets one message in place of Dask's tracebacks."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* points failed")
            yield
    finally:
        logging.disable(before)


def _points(result: Sweep) -> list[dict[str, Any]]:
    table = result.table
    points = []
    starts = np.searchsorted(table["point"], np.arange(len(result.points) + 1))
    for point, settings in enumerate(result.points):
        rows = np.arange(starts[point], starts[point + 1])
        rows = rows[table["layer"][rows] == table["layer"][rows].max()]
        status = dict(zip(*np.unique(table["status"][rows], return_counts=True), strict=True))
        medians = {name: median(table[name][rows]) for name in MEASURES}
        message = table["message"][rows[0]]
        points.append({"point": point, "settings": settings, "status": status, "medians": medians, "message": message})
    return points
