"""Flags for where the work runs and how it reports."""

import argparse
from typing import Any

from slca_sim import checks
from slca_sim.backends import BACKENDS
from slca_sim.cli.flags.values import whole_number

THREADS_HELP = "the most CPU threads to use (default: all)"


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the named flags that the user gave, so that the defaults stay in one place: the Python function."""
    return checks.given(**{name: getattr(args, name, None) for name in names})


def add_backend(parser: argparse.ArgumentParser, *, dtype: bool = True) -> None:
    """--backend, --threads and, unless it is declined, --dtype."""
    add = parser.add_argument_group("where it runs").add_argument
    add(
        "--backend",
        choices=("auto", *BACKENDS),
        help="default: auto, a working GPU or else numba, but numpy for a tiny job",
    )
    if dtype:
        add("--dtype", choices=("float32", "float64"), help="default: that of the basis")
    add("--threads", type=whole_number, metavar="N", help=THREADS_HELP)


def backend_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `simulate`, `encode` and their like."""
    return given(args, "backend", "dtype", "threads")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace existing output, once the new one is whole")


def add_progress(parser: argparse.ArgumentParser) -> None:
    """--progress and --no-progress, which give `args.progress` as `progress=` takes it."""
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="show a progress bar (default: on a terminal)"
    )
