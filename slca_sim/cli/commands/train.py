"""Learn a layer or a hierarchy from a recipe, and write it with its history.

Until the model is whole, a checkpoint stands beside it: NAME.checkpoint.h5 for NAME.h5.
"""

import argparse
import shlex
import time
from typing import Any

import numpy as np

from slca_sim.cli import common
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import load_recipe, shipped_recipes
from slca_sim.learning.samples import open_source
from slca_sim.learning.train import train
from slca_sim.storage import files
from slca_sim.storage.trainingfile import History, checkpoint_path, load_history
from slca_sim.text_tables import table

EXAMPLES = """
  slca train mnist-slca --data digits --updates 50 --out trial.h5
  slca train natural-slca --data my_photos/ --out mine.h5
  slca train recipe.toml --data train.npy --out mine.h5 --resume
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help=f"a TOML file, or one of {', '.join(shipped_recipes())}")
    parser.add_argument("--data", help="a data set's name, a file, FILE:KEY, or a folder (default: the recipe's)")
    parser.add_argument("--out", required=True, metavar="MODEL.h5", help="the file to write")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint, if there is one")
    parser.add_argument("--seed", type=int, help="replaces the recipe's seed")
    parser.add_argument("--updates", type=int, metavar="N", help="replaces the length of every phase, for a trial")
    common.add_overwrite(parser)
    common.add_progress(parser)
    common.add_json(parser)
    common.add_reader_flags(parser.add_argument_group("the data"))
    common.add_backend(parser, dtype=False)


def run(args: argparse.Namespace) -> None:
    recipe = load_recipe(args.recipe)
    out = files.as_path("--out", args.out)
    began = time.monotonic()
    data = args.data or recipe.data.source
    if not data:
        raise ArgumentError(f"--data is needed, since {args.recipe} names no source")
    if reading := common.reader_options(args):
        data = open_source(data, recipe, **reading)
    options = common.given(args, "overwrite", "resume", "seed", "updates", "progress") | common.backend_options(args)
    try:
        model = train(recipe, data, out=out, **options)
    except KeyboardInterrupt as error:
        if checkpoint_path(out).exists():
            error.add_note(f"{checkpoint_path(out)} has the work so far. Add --resume to go on.")
        raise
    layers = [_summary(history) for history in load_history(out)]
    seconds = time.monotonic() - began
    header = ("layer", "updates", "error at start", "error", "% active", "redrawn groups", "unused groups")
    keys = ("updates", "error_at_start", "error", "percent_active", "redrawn", "unused")
    rows = [(index, *(layer[key] for key in keys)) for index, layer in enumerate(layers)]
    held = layers[0]["held_out"]
    scored = f"{held:,} held-out samples" if held else "training samples, since none were held out"
    lines = [
        repr(model),
        table(rows, header),
        f"The error is |r|^2 / |x|^2. It and the activity are measured on {scored}.",
        f"{out} is ready after {seconds:.1f} s. Look at it with: slca plot {shlex.quote(str(out))}",
    ]
    common.report(args, {"out": out, "seconds": seconds, "layers": layers}, "\n".join(lines))


def _summary(history: History) -> dict[str, Any]:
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
