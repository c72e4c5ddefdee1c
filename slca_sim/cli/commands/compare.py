"""Run one problem over back ends, dtypes, methods and batch sizes.

It reports first-call and warm time, samples a second, peak memory, the deviation from float64 references, and whether
the active sets agree. A back end that is not available keeps its row, with the reason.
"""

import argparse

from slca_sim import plots
from slca_sim.analysis.methods.compare import compare
from slca_sim.cli.flags.data import (
    add_data,
    read_data,
)
from slca_sim.cli.flags.general import (
    THREADS_HELP,
    add_json,
    add_overwrite,
    add_progress,
    given,
)
from slca_sim.cli.flags.model import add_model, read_model
from slca_sim.cli.flags.values import name_list, whole_number, whole_number_list
from slca_sim.cli.paths import picture_target
from slca_sim.cli.printing import report

EXAMPLES = """
  slca compare mnist-slca digits --out compare.png
  slca compare mnist-slca digits --backends numba,cupy --dtypes float32 --batch-sizes 1,64,4096 --json
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, first=64, mask=True)
    add = parser.add_argument_group("what to compare").add_argument
    add("--backends", type=name_list, metavar="A,B", help="default: numpy,numba,cupy")
    add("--dtypes", type=name_list, metavar="A,B", help="default: float32,float64")
    add("--methods", type=name_list, metavar="A,B", help="as in simulate (default: rk23)")
    add(
        "--batch-sizes", type=whole_number_list, metavar="N,M", help="samples repeat to fill one (default: those taken)"
    )

    add = parser.add_argument_group("each run").add_argument
    add("--t-end", type=float, metavar="T", help="when to stop (default: 10)")
    add("--dt", type=float, help="the step of the fixed-step methods (default: a stable one)")
    add("--rtol", type=float, help="the adaptive methods' relative tolerance (default: 1e-4)")
    add("--atol", type=float, help="the adaptive methods' absolute tolerance (default: 1e-6 or less)")
    add("--save-at", type=whole_number, metavar="N", help="how many times to compare at (default: 21)")
    add("--repeats", type=whole_number, metavar="N", help="warm calls to time (default: 3)")
    add("--threads", type=whole_number, metavar="N", help=THREADS_HELP)
    parser.add_argument("--out", metavar="FILE", help="draw the result to this .png, .pdf or .svg")
    add_json(parser)
    add_overwrite(parser)
    add_progress(parser)


def run(args: argparse.Namespace) -> None:
    out = None if args.out is None else picture_target("--out", args.out, args.overwrite)
    x, _, mask = read_data(args)
    compared = given(args, "backends", "dtypes", "methods", "batch_sizes")
    each_run = given(args, "t_end", "dt", "rtol", "atol", "save_at", "repeats", "threads")
    result = compare(read_model(args, x), x, mask=mask, progress=args.progress, **compared, **each_run)
    report(args, result.to_dict(), str(result))
    if out is not None:
        plots.save_figure(plots.comparison(result), out, overwrite=args.overwrite)
