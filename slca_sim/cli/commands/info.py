"""Describe a run (also one that is still being written), a model, a sweep or data.

Without FILE, list the back ends, shipped models, recipes and data sets.
For data, the range of values covers the first 67 million numbers.
"""

import argparse
from pathlib import Path

from slca_sim.analysis.studies.table import load_sweep
from slca_sim.cli.describe.data import describe_data
from slca_sim.cli.describe.description import Description
from slca_sim.cli.describe.installation import describe_installation
from slca_sim.cli.describe.models import describe_model
from slca_sim.cli.describe.runs import describe_run
from slca_sim.cli.describe.sweeps import describe_sweep
from slca_sim.cli.flags.data import (
    add_reader_flags,
    reader_options,
)
from slca_sim.cli.flags.general import (
    add_json,
)
from slca_sim.cli.flags.masks import add_mask
from slca_sim.cli.paths import kind_named
from slca_sim.cli.printing import report, shown
from slca_sim.data.loading import open_data
from slca_sim.machine import describe_bytes
from slca_sim.storage import files, hdf5
from slca_sim.storage.modelfile import load_model
from slca_sim.storage.runs.reader import load_run

EXAMPLES = """
  slca info
  slca info runs/a.h5 --json
  slca info mnist-slca
  slca info patches.mat:X --sample-axis -1
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a run, a model, or anything that DATA may be")
    add_json(parser)
    group = parser.add_argument_group("for data")
    add_reader_flags(group)
    add_mask(group, weights=False)


def run(args: argparse.Namespace) -> None:
    report(args, *(describe_installation() if args.file is None else _describe_file(args)))


def _describe_file(args: argparse.Namespace) -> Description:
    match kind_named(args.file):
        case "run":
            return describe_run(load_run(args.file))
        case "model":
            return describe_model(load_model(args.file))
        case "sweep":
            return describe_sweep(load_sweep(args.file))
        case "":
            return describe_data(args.file, *open_data(args.file, labels=True, **reader_options(args)))
        case kind:
            return _describe_format(files.as_path("FILE", args.file), kind)


def _describe_format(path: Path, kind: str) -> Description:
    with hdf5.reading(path) as file:
        version = int(file.attrs["format_version"])
    size = path.stat().st_size
    facts = {"kind": kind, "format_version": version, "bytes": size}
    return Description(facts, f"{shown(path)} is a {kind} file of format {version} ({describe_bytes(size)})")
