"""Write one interactive page of a run, which needs no server and no network.

Play through time, choose a sample and a layer, and click a group for its atoms, its path and its rivals. Given two
runs, the page shows where they part. A run too large for 10 MB is thinned, and the page says how.
"""

import argparse
from pathlib import Path

from slca_sim import plots
from slca_sim.cli.flags.general import add_overwrite
from slca_sim.cli.flags.values import index_list, pick
from slca_sim.cli.paths import names_a_folder
from slca_sim.cli.printing import shown
from slca_sim.plots.viewer.page import page_path
from slca_sim.storage import files
from slca_sim.storage.runs.layout import whole_path
from slca_sim.storage.runs.reader import load_run

EXAMPLES = """
  slca view runs/a.h5                                   writes runs/a-view.html
  slca view runs/a.h5 --samples 40:48 --out page.html
  slca view runs/euler.h5 runs/rk45.h5                  writes runs/euler-rk45-view.html
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run file")
    add("other", metavar="RUN2", nargs="?", help="a second run, to see where the two part")
    add("--out", metavar="PATH", help="a .html file, or a folder (default: beside RUN)")
    add("--samples", type=index_list, metavar="I,J:K", help="default: the first that fit, or those that part most")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    first = load_run(args.run)
    other = None if args.other is None else load_run(args.other)
    samples = None if args.samples is None else pick("--samples", args.samples, len(first.stats.status))
    target = _target(args)
    files.check_target(target, args.overwrite)
    plots.viewer_html(first, other, samples=samples).save(target, overwrite=args.overwrite)
    print(f"wrote {shown(target)}")


def _target(args: argparse.Namespace) -> Path:
    if args.out is not None and not names_a_folder(args.out):
        return page_path("--out", args.out)
    sources = [whole_path(files.as_path("RUN", name)) for name in (args.run, args.other) if name is not None]
    folder = sources[0].parent if args.out is None else files.as_path("--out", args.out)
    return folder / f"{'-'.join(source.stem for source in sources)}-view.html"
