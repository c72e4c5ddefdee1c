"""Score a model's codes on labelled data, beside raw pixels and the same architecture with random bases.

It reports linear probes, clustering, sparsity, PSNR, and accuracy under shifts, rotations and noise.
"""

import argparse
from typing import Any

from slca_sim.analysis.scoring.evaluation import evaluate
from slca_sim.cli import common
from slca_sim.data.loading import load_data
from slca_sim.errors import ArgumentError
from slca_sim.storage import files

EXAMPLES = """
  slca evaluate mnist-lch digits --out curves.png
  slca evaluate mnist-lch mnist --test mnist:test --json
"""


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_data(parser)
    parser.add_argument("--test", metavar="DATA", help="labelled data to score on (default: a fifth is held out)")
    parser.add_argument("--label-counts", type=_counts, metavar="N,M", help="default: 100, 1000, 10000 and all")
    parser.add_argument("--robust-samples", type=int, metavar="N", help="test samples to disturb (default: 1000)")
    parser.add_argument("--seed", type=int, help="for the split, the labels, the random bases and the noise")
    parser.add_argument("--tol", type=float, help="the relative duality gap to reach (default: 0.01)")
    parser.add_argument("--out", metavar="FILE", help="draw the curves to this .png, .pdf or .svg")
    common.add_backend(parser, dtype=False)
    common.add_json(parser)
    common.add_overwrite(parser)
    common.add_progress(parser)


def _counts(text: str) -> list[int]:
    numbers = common.number_list(text)
    if not all(number.is_integer() for number in numbers):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of whole numbers")
    return [int(number) for number in numbers]


def run(args: argparse.Namespace) -> None:
    if args.out is not None:
        files.check_target(files.as_path("--out", args.out), args.overwrite)
    model, x, labels = common.read_model_and_data(args)
    options = common.given(args, "label_counts", "robust_samples", "seed", "tol", "progress")
    _need_labels(args.data, labels)
    result = evaluate(model, x, labels, test=_test_set(args), **options, **common.backend_options(args))
    # The numbers come first, so that a picture that can't be written does not lose them.
    common.report(args, result.to_dict(), str(result))
    if args.out is not None:
        from slca_sim import plots

        plots.save_figure(plots.evaluation(result), args.out, overwrite=args.overwrite)


def _test_set(args: argparse.Namespace) -> Any:
    if args.test is None:
        return None
    x, labels = load_data(args.test, labels=True, **common.reader_options(args))
    _need_labels(args.test, labels)
    every = argparse.Namespace(data=args.test, label=args.label, samples=None, first=None, default_first=None)
    chosen = common.chosen_samples(every, len(x), labels)
    return x[chosen], None if labels is None else labels[chosen]


def _need_labels(name: str, labels: Any) -> None:
    if labels is None:
        raise ArgumentError(
            f"{name} has no labels. Use a data set such as digits, an .npz with an array called labels, "
            "or a folder of images with one subfolder a class"
        )
