"""Learn a layer or a hierarchy from a recipe, and write it with its history.

Until the model is whole, a checkpoint stands beside it: NAME.checkpoint.h5 for NAME.h5.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from slca_sim.cli.describe.description import Facts
from slca_sim.cli.flags.data import (
    add_reader_flags,
    reader_options,
)
from slca_sim.cli.flags.general import (
    add_backend,
    add_json,
    add_overwrite,
    add_progress,
    backend_options,
    given,
)
from slca_sim.cli.flags.masks import MISSING, add_mask, read_mask
from slca_sim.cli.flags.values import whole_number
from slca_sim.cli.printing import report, shown
from slca_sim.data.rows import Rows
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import Recipe, load_recipe, shipped_recipes
from slca_sim.learning.splitting import TrainingData, open_source
from slca_sim.learning.train import train
from slca_sim.model.hierarchy import Model
from slca_sim.model.operators import BOUNDARIES
from slca_sim.storage import files
from slca_sim.storage.trainingfile import History, checkpoint_path, load_history
from slca_sim.text_tables import table

EXAMPLES = """
  slca train mnist-slca --data digits --updates 50 --out trial.h5
  slca train natural-slca --data my_photos/ --out mine.h5
  slca train recipe.toml --data train.npy --out mine.h5 --resume
"""
# The facts of each layer that the text shows, with their headings.
COLUMNS = {
    "updates": "updates",
    "error_at_start": "error at start",
    "error": "error",
    "percent_active": "% active",
    "redrawn": "redrawn groups",
    "unused": "unused groups",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=f"a TOML file, or one of {', '.join(shipped_recipes())}")
    parser.add_argument("--data", help="a data set's name, a file, FILE:KEY, or a folder (default: the recipe's)")
    parser.add_argument("--out", required=True, metavar="MODEL.h5", help="the file to write")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint, if there is one")
    parser.add_argument("--seed", type=int, help="replaces the recipe's seed")
    parser.add_argument(
        "--updates", type=whole_number, metavar="N", help="replaces the length of every phase, for a trial"
    )
    parser.add_argument("--boundary", choices=BOUNDARIES, help="replaces the boundary of every convolution")
    parser.add_argument(
        "--whitening-filter", type=whole_number, metavar="N", help="learn a filter of this odd size for a convolution"
    )
    add_overwrite(parser)
    add_progress(parser)
    add_json(parser)
    group = parser.add_argument_group("the data")
    add_reader_flags(group)
    add_mask(group, weights=True)
    add_backend(parser, dtype=False)


def run(args: argparse.Namespace) -> None:
    out = files.as_path("--out", args.out)
    if out.is_dir():
        raise ArgumentError(f"--out is the folder {out}; give the name of a file")
    files.check_name(out, checkpoint_path(out))
    began = time.monotonic()
    model = _train(args, out)
    seconds = time.monotonic() - began
    layers = [_summary(history) for history in load_history(out)]
    rows = [(index, *(layer[key] for key in COLUMNS)) for index, layer in enumerate(layers)]
    held_out = layers[0]["held_out"]
    scored = f"{held_out:,} held-out samples" if held_out else "training samples, since none were held out"
    lines = [
        repr(model),
        table(rows, ["layer", *COLUMNS.values()]),
        f"The error is |r|^2 / |x|^2. It and the activity are measured on {scored}.",
        f"{out} is ready after {seconds:.1f} s. Look at it with: slca plot {shown(out)}",
    ]
    report(args, {"out": out, "seconds": seconds, "layers": layers}, "\n".join(lines))


def _recipe(args: argparse.Namespace) -> Recipe:
    recipe = load_recipe(args.recipe)
    if args.boundary is not None:
        if recipe.layers[0].kernel is None:
            raise ArgumentError(f"--boundary is for convolutions, but {args.recipe} has none")
        layers = [replace(layer, boundary=args.boundary) if layer.kernel else layer for layer in recipe.layers]
        recipe = replace(recipe, layers=tuple(layers))
    return replace(recipe, preprocessing=replace(recipe.preprocessing, **given(args, "whitening_filter")))


def _train(args: argparse.Namespace, out: Path) -> Model:
    recipe = _recipe(args)
    data = recipe.data.source if args.data is None else args.data
    if args.data == "":
        raise ArgumentError("--data is empty; leave it out for the recipe's own source")
    if not data:
        raise ArgumentError(f"--data is needed, since {args.recipe} names no source")
    mask = None
    if reading := reader_options(args):
        opened = open_source(data, recipe, **reading)
        data, mask = _with_mask(args, opened)
    options = given(args, "overwrite", "resume", "seed", "updates", "progress") | backend_options(args)
    try:
        return train(recipe, data, mask=mask, out=out, **options)
    except KeyboardInterrupt as error:
        if checkpoint_path(out).exists():
            error.add_note(f"{checkpoint_path(out)} has the work so far. Add --resume to go on.")
        raise


def _with_mask(args: argparse.Namespace, data: Rows | list[np.ndarray]) -> tuple[TrainingData, np.ndarray | None]:
    """Under --mask the data is read whole, since only then is it known where its values are missing."""
    if args.mask is None:
        return data, None
    if args.mask == MISSING:
        return data[:], None
    if isinstance(data, list) and len({picture.shape for picture in data}) > 1:
        raise ArgumentError("--mask can't fit pictures that differ in size; give them NaN, and use --mask missing")
    x = np.ma.getdata(np.ma.stack(data) if isinstance(data, list) else data[:])
    return x, read_mask(args, x, x.shape, np.arange(len(x)))


def _summary(history: History) -> Facts:
    return {
        "updates": len(history.loss),
        "held_out": history.held_out,
        "error_at_start": history.error[0],
        "error": history.error[-1],
        "energy": history.energy[-1],
        "percent_active": 100 * history.active[-1],
        "redrawn": len(history.redrawn),
        "unused": np.count_nonzero(history.usage == 0),
    }
