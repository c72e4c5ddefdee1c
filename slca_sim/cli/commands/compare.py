"""Run one problem over back ends, dtypes, methods and batch sizes.

It reports first-call and warm time, samples a second, peak memory, the deviation from float64 references, and whether
the active sets agree. A back end that is not available keeps its row, with the reason.
"""

import argparse

from slca_sim.analysis.methods.compare import compare
from slca_sim.cli import common
from slca_sim.storage import files

EXAMPLES = """
  slca compare mnist-slca digits --out compare.png
  slca compare mnist-slca digits --backends numba,cupy --dtypes float32 --batch-sizes 1,64,4096 --json
"""
OPTIONS = "t_end backends dtypes methods batch_sizes dt rtol atol save_at repeats threads progress"


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_data(parser, first=64)
    group = parser.add_argument_group("what to compare")
    group.add_argument("--backends", type=common.name_list, metavar="A,B", help="default: numpy,numba,cupy")
    group.add_argument("--dtypes", type=common.name_list, metavar="A,B", help="default: float32,float64")
    group.add_argument("--methods", type=common.name_list, metavar="A,B", help="as in simulate (default: rk23)")
    group.add_argument(
        "--batch-sizes", type=_sizes, metavar="N,M", help="samples repeat to fill one (default: those taken)"
    )
    group = parser.add_argument_group("each run")
    group.add_argument("--t-end", type=float, metavar="T", help="when to stop (default: 10)")
    group.add_argument("--dt", type=float, help="the step of the fixed-step methods (default: a stable one)")
    group.add_argument("--rtol", type=float, help="the adaptive methods' relative tolerance (default: 1e-4)")
    group.add_argument("--atol", type=float, help="the adaptive methods' absolute tolerance (default: 1e-6 or less)")
    group.add_argument("--save-at", type=int, metavar="N", help="how many times to compare at (default: 21)")
    group.add_argument("--repeats", type=int, metavar="N", help="warm calls to time (default: 3)")
    group.add_argument("--threads", type=int, metavar="N", help="the most CPU threads to use (default: all)")
    parser.add_argument("--out", metavar="FILE", help="draw the result to this .png, .pdf or .svg")
    common.add_json(parser)
    common.add_overwrite(parser)
    common.add_progress(parser)


def _sizes(text: str) -> list[float]:
    """`compare` refuses those that are not whole."""
    return [int(number) if number.is_integer() else number for number in common.number_list(text)]


def run(args: argparse.Namespace) -> None:
    if args.out is not None:
        files.check_target(files.as_path("--out", args.out), args.overwrite)
    model, x, _ = common.read_model_and_data(args)
    result = compare(model, x, **common.given(args, *OPTIONS.split()))
    common.report(args, result.to_dict(), str(result))
    if args.out is not None:
        from slca_sim import plots

        plots.save_figure(plots.comparison(result), args.out, overwrite=args.overwrite)
