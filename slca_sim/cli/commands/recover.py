"""Rescue the committed rows of a run whose writer was killed.

NAME.partial is copied to NAME, and removed once the copy is whole. A run that is still being written is left alone.
"""

import argparse

from slca_sim.cli.describe.runs import describe_run
from slca_sim.cli.flags.general import (
    add_json,
    add_overwrite,
)
from slca_sim.cli.printing import report
from slca_sim.storage.runs.reader import load_run
from slca_sim.storage.runs.writer import recover

EXAMPLES = """
  slca recover runs/a.h5.partial
  slca recover runs/a.h5.partial --out runs/rescued.h5
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the NAME.partial that the run left behind")
    parser.add_argument("--out", metavar="RUN.h5", help="the file to write (default: NAME)")
    add_overwrite(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    rescued = load_run(recover(args.file, out=args.out, overwrite=args.overwrite))
    report(args, *describe_run(rescued))
