"""Convert a run, or part of one, to NumPy's .npz, MATLAB's .mat, a tidy .csv table, or .nwb.

Variables that were not recorded are computed from u. A table has one column a variable, and one row for each entry
of the finest of them. Spikes make a table of their own. `integers` are the test vectors of a fixed-point run.
"""

import argparse

from slca_sim.cli.flags.general import (
    add_overwrite,
    add_progress,
    given,
)
from slca_sim.cli.flags.values import index_list, name_list, number_list, pick
from slca_sim.cli.printing import shown
from slca_sim.machine import describe_bytes
from slca_sim.storage.export import export_run
from slca_sim.storage.export.excerpt import EXPORTED
from slca_sim.storage.runs.reader import load_run

EXAMPLES = """
  slca export runs/a.h5 --out a.mat
  slca export runs/a.h5 --variables energy,gap,active --out totals.csv
  slca export runs/a.h5 --variables sigma --samples 0:4 --times 10 --out final.csv
  slca export runs/a.h5 --variables u,a --times 0:2.5 --out onset.npz
  slca export runs/a.h5 --tau-seconds 0.01 --out a.nwb
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = ",".join(EXPORTED)
    add("run", metavar="RUN", help="a run file")
    add("--out", required=True, metavar="FILE", help="the file to write; its suffix gives the format")
    add("--variables", type=name_list, metavar="NAMES", help=f"of {names} (default: those recorded)")
    add("--samples", type=index_list, metavar="I,J:K", help="indices of simulated samples (default: all)")
    add("--times", type=_times, metavar="T,T|T:T", help="saved times, or a span with both its ends (default: all)")
    add("--layers", type=index_list, metavar="I,J", help="layers of a hierarchy (default: all)")
    add("--tau-seconds", type=float, metavar="S", help="how long tau is, for .nwb")
    add_overwrite(parser)
    add_progress(parser)


def run(args: argparse.Namespace) -> None:
    stored = load_run(args.run)
    options = given(args, "variables", "times", "tau_seconds", "overwrite", "progress")
    if args.samples:
        options["samples"] = pick("--samples", args.samples, len(stored.stats.status))
    if args.layers:
        options["layers"] = pick("--layers", args.layers, len(stored.layers))
    path = export_run(stored, args.out, **options)
    unfinished = "" if stored.status == "finished" else f", from a run that is {stored.status}"
    print(f"wrote {shown(path)} ({describe_bytes(path.stat().st_size)}){unfinished}")


def _times(text: str) -> list[float] | slice:
    if ":" not in text:
        return number_list(text)
    try:
        start, stop = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a span of time, such as 2:5 or 8:") from None
    return slice(start, stop)
