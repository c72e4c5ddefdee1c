"""Convert a run, or part of one, to NumPy's .npz, MATLAB's .mat, or a tidy .csv table.

Variables that were not recorded are computed from u. A table has one column a variable, and one row for each entry
of the finest of them.
"""

import argparse
from typing import Any

from slca_sim.cli import common, describe
from slca_sim.machine import describe_bytes
from slca_sim.model.variables import LONG_NAMES
from slca_sim.storage.export import export_run
from slca_sim.storage.runfile import load_run

EXAMPLES = """
  slca export runs/a.h5 --out a.mat
  slca export runs/a.h5 --variables energy,gap,active --out totals.csv
  slca export runs/a.h5 --variables sigma --samples 0:4 --times 10 --out final.csv
  slca export runs/a.h5 --variables u,a --times 0:2.5 --out onset.npz
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = ",".join(LONG_NAMES)
    add("run", metavar="RUN", help="a run file")
    add("--out", required=True, metavar="FILE", help="the file to write; its suffix gives the format")
    add("--variables", type=common.name_list, metavar="NAMES", help=f"of {names} (default: those recorded)")
    add("--samples", type=common.index_list, metavar="I,J:K", help="indices of simulated samples (default: all)")
    add("--times", type=_times, metavar="T,T|T:T", help="saved times, or a span with both its ends (default: all)")
    add("--layers", type=common.index_list, metavar="I,J", help="layers of a hierarchy (default: all)")
    common.add_overwrite(parser)
    common.add_progress(parser)


def run(args: argparse.Namespace) -> None:
    stored = load_run(args.run)
    options = common.given(args, "variables", "times", "overwrite", "progress")
    if args.samples:
        options["samples"] = common.pick("--samples", args.samples, len(stored.stats.status))
    if args.layers:
        options["layers"] = common.pick("--layers", args.layers, len(stored.layers))
    path = export_run(stored, args.out, **options)
    unfinished = f", from a run that is {stored.status}" * (stored.status != "finished")
    print(f"wrote {describe.shown(path)} ({describe_bytes(path.stat().st_size)}){unfinished}")


def _times(text: str) -> Any:
    if ":" not in text:
        return common.number_list(text)
    try:
        start, stop = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a span of time, such as 2:5 or 8:") from None
    return slice(start, stop)
