"""Score a model's codes on labelled data, beside raw pixels and the same architecture with random bases.

It reports linear probes, clustering, sparsity, PSNR, and accuracy under shifts, rotations, noise and attacks.
"""

import argparse

import numpy as np

from slca_sim import checks, plots
from slca_sim.analysis.scoring.evaluation import evaluate
from slca_sim.cli.flags.data import (
    add_data,
    read_data,
    reader_options,
    with_labels,
)
from slca_sim.cli.flags.general import (
    add_backend,
    add_json,
    add_overwrite,
    add_progress,
    backend_options,
    given,
)
from slca_sim.cli.flags.model import add_model, read_model
from slca_sim.cli.flags.values import whole_number, whole_number_list
from slca_sim.cli.paths import picture_target
from slca_sim.cli.printing import report
from slca_sim.data.loading import load_data
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model
from slca_sim.model.thresholds.threshold import activation_of
from slca_sim.simulation.settling import SETTLING_STEPS

EXAMPLES = """
  slca evaluate mnist-lch digits --out curves.png
  slca evaluate mnist-lch mnist --test mnist:test --json
  slca evaluate mnist-slca digits --attack-samples 200
"""
MANY_SAMPLES = 500  # about a minute's work, if they chatter


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser)
    add = parser.add_argument
    add("--test", metavar="DATA", help="labelled data to score on (default: a fifth is held out)")
    add("--label-counts", type=whole_number_list, metavar="N,M", help="default: 100, 1000, 10000 and all")
    add("--robust-samples", type=whole_number, metavar="N", help="test samples to disturb (default: 1000)")
    add("--attack-samples", type=whole_number, metavar="N", help="test samples to attack (default: none)")
    add("--seed", type=int, help="for the split, the labels, the random bases and the noise")
    add("--tol", type=float, help="the relative duality gap to reach (default: 0.01)")
    add("--out", metavar="FILE", help="draw the curves to this .png, .pdf or .svg")
    add_backend(parser, dtype=False)
    add_json(parser)
    add_overwrite(parser)
    add_progress(parser)


def run(args: argparse.Namespace) -> None:
    out = None if args.out is None else picture_target("--out", args.out, args.overwrite)
    x, labels, _ = read_data(args)
    model = read_model(args, x)
    labels = _required(labels, args.data)
    _warn_of_chatter(model, len(x))
    test = None if args.test is None else _test_set(args)
    options = given(args, "label_counts", "robust_samples", "attack_samples", "seed", "tol", "progress")
    result = evaluate(model, x, labels, test=test, **options, **backend_options(args))
    # The numbers come first, so that a picture that can't be written does not lose them.
    report(args, result.to_dict(), str(result))
    if out is not None:
        plots.save_figure(plots.evaluation(result), out, overwrite=args.overwrite)


def _warn_of_chatter(model: Model, samples: int) -> None:
    jumps = any(activation_of(layer.threshold).jumps for layer in model.layers)
    if jumps and samples > MANY_SAMPLES:
        checks.warn(
            f"under a threshold that jumps, each of the {samples:,} samples may take {SETTLING_STEPS:,} steps. "
            f"For a quicker answer, add --first {MANY_SAMPLES}."
        )


def _test_set(args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """Of the flags that choose samples, only --label applies to it."""
    x, labels = load_data(args.test, labels=True, **reader_options(args))
    labels = _required(labels, args.test)
    if not args.label:
        return x, labels
    chosen = with_labels(args.label, labels, args.test)
    return x[chosen], labels[chosen]


def _required(labels: np.ndarray | None, source: str) -> np.ndarray:
    if labels is None:
        raise ArgumentError(
            f"{source} has no labels. Use a data set such as digits, an .npz with an array called labels, "
            "or a folder of images with one subfolder a class"
        )
    return labels
