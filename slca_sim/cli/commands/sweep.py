"""Run the grid of a study file, and collect results.csv, results.h5 and figure.png.

A rerun skips the points that are finished, and redoes those whose settings, model or data changed. A point that
fails is recorded with its reason and does not stop the others; the exit status is then 1.
"""

import argparse
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from slca_sim import plots
from slca_sim.analysis.studies.folder import OUTPUTS
from slca_sim.analysis.studies.sweeping import sweep
from slca_sim.cli.describe.sweeps import describe_points
from slca_sim.cli.flags.general import (
    add_json,
    add_progress,
    given,
)
from slca_sim.cli.flags.values import whole_number
from slca_sim.cli.printing import report
from slca_sim.errors import SlcaError

EXAMPLES = """
  slca sweep runs/settling.toml                         writes into runs/settling/
  slca sweep study.toml --workers 4 --trajectories
  slca sweep study.toml --scheduler tcp://HOST:8786
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    either = parser.add_mutually_exclusive_group().add_argument
    add("study", metavar="STUDY", help="a TOML file with [settings] and a [grid]")
    add("--out", metavar="DIR", help="the folder for the results (default: STUDY without its suffix)")
    either(
        "--workers",
        type=whole_number,
        metavar="N",
        help="local processes (default: one a core; 0 for none but this one)",
    )
    either("--scheduler", metavar="ADDRESS", help="run the points on this Dask cluster")
    add("--trajectories", action=argparse.BooleanOptionalAction, help="keep a run file for each point")
    add("--redo", action="store_true", help="compute finished points again")
    add_json(parser)
    add_progress(parser)


def run(args: argparse.Namespace) -> None:
    options = given(args, "out", "workers", "scheduler", "trajectories", "redo", "progress")
    with _quietly():
        result = sweep(args.study, **options)
    *tables, chart = (result.folder / name for name in OUTPUTS)
    plots.save_figure(plots.sweep(result), chart, overwrite=True)
    report(args, *describe_points(result, [*tables, chart]))
    if result.failures:
        counts = f"{len(result.failures)} of {len(result.points)}"
        raise SlcaError(f"{args.study}: {counts} points failed; the table has their reasons")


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
