"""Parse an image into objects and parts, and draw what a model's capsules stand for.

The tree and the steering are those of the first chosen sample. The reconstructions and the atlas use all chosen.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

from slca_sim import plots
from slca_sim.analysis.hierarchy.decoding import known_samples, reconstruct
from slca_sim.analysis.hierarchy.parsing import parse
from slca_sim.analysis.hierarchy.parts import atlas
from slca_sim.analysis.hierarchy.steering import Steering, steer
from slca_sim.cli.flags.data import (
    add_data,
    read_data,
)
from slca_sim.cli.flags.general import (
    add_backend,
    add_json,
    add_overwrite,
    backend_options,
    given,
)
from slca_sim.cli.flags.model import add_model, read_model
from slca_sim.cli.flags.values import number_list, whole_number, whole_number_list
from slca_sim.cli.paths import picture_target
from slca_sim.cli.printing import report
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model
from slca_sim.plots.viewer.page import SUFFIXES
from slca_sim.storage import files

EXAMPLES = """
  slca parse mnist-lch digits --label 7 --out tree.png
  slca parse mnist-lch digits --label 7 --out tree.html
  slca parse mnist-lch digits --samples 12 --json
  slca parse mnist-lch digits --reconstructions layers.png --atlas atlas.png
  slca parse mnist-lch digits --label 7 --steering turn.png --layer 1
"""
PICTURES = ("out", "reconstructions", "atlas", "steering")
STEERING = ("layer", "capsule", "direction", "angles")
MOST_ANGLES = 361  # each whole degree of a turn; more could not be seen in the picture


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, first=2000, mask=True)
    parser.add_argument("--tol", type=float, help="the relative duality gap to reach")
    group = parser.add_argument_group("pictures (.png, .pdf or .svg)")
    group.add_argument("--out", metavar="FILE", help="the parse tree; as .html, a page in which it unfolds")
    group.add_argument("--reconstructions", metavar="FILE", help="what each layer's code draws, with the PSNR")
    group.add_argument("--atlas", metavar="FILE", help="each layer's parts")
    group.add_argument("--steering", metavar="FILE", help="how the image deforms as one capsule's theta turns")
    group = parser.add_argument_group("steering")
    group.add_argument("--layer", type=whole_number, help="0 is the lowest (default: each in turn)")
    group.add_argument("--capsule", type=whole_number_list, metavar="[ROW,COL,]GROUP", help="default: the strongest")
    group.add_argument(
        "--direction", type=whole_number, metavar="N", help="which way to turn; 0 changes the image most"
    )
    group.add_argument("--angles", type=number_list, help="in degrees: --angles=-30,0,30")
    add_backend(parser, dtype=False)
    add_json(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    _check_steering(args)
    paths = _picture_paths(args)
    x, _, mask = read_data(args)
    model = read_model(args, x)
    x, mask = known_samples(model, x, mask)
    options = given(args, "tol") | backend_options(args)
    of_first: dict[str, Any] = options | {"mask": None if mask is None else mask[:1]}
    tree = parse(model, x[:1], **of_first)
    figures = {
        "out": lambda: plots.parse_tree(tree),
        "reconstructions": lambda: plots.layer_reconstructions(reconstruct(model, x, mask=mask, **options)),
        "atlas": lambda: plots.atlas(atlas(model, x, mask=mask, **options)),
        "steering": lambda: plots.steering(_turns(model, x[:1], of_first | given(args, *STEERING))),
    }
    for name, path in paths.items():
        if _is_page(name, path):
            plots.viewer_html(tree).save(path, overwrite=args.overwrite)
        else:
            plots.save_figure(figures[name](), path, overwrite=args.overwrite)
    written = "\n".join(f"Wrote {path}" for path in paths.values())
    report(args, tree.to_dict(), f"{tree!r}\n{written}" if paths else str(tree))


def _check_steering(args: argparse.Namespace) -> None:
    flags = list(given(args, *STEERING))
    if flags and args.steering is None:
        raise ArgumentError(f"--{flags[0]} is for steering; name its picture with --steering FILE")
    if args.angles is not None and len(args.angles) > MOST_ANGLES:
        raise ArgumentError(f"--angles has {len(args.angles):,} values, but a picture shows at most {MOST_ANGLES}")
    if args.capsule is not None and args.layer is None:
        raise ArgumentError("--capsule needs the --layer that it is in")


def _picture_paths(args: argparse.Namespace) -> dict[str, Path]:
    paths = {flag: _target(flag, name, args.overwrite) for flag, name in given(args, *PICTURES).items()}
    if len({os.path.realpath(path) for path in paths.values()}) < len(paths):
        raise ArgumentError(f"--{' and --'.join(paths)} need a file each")
    return paths


def _target(flag: str, name: str, overwrite: bool) -> Path:
    path = files.as_path(f"--{flag}", name)
    if not _is_page(flag, path):
        return picture_target(f"--{flag}", name, overwrite)
    files.check_target(path, overwrite)
    return path


def _is_page(flag: str, path: Path) -> bool:
    return flag == "out" and path.suffix.lower() in SUFFIXES


def _turns(model: Model, x: np.ndarray, options: dict[str, Any]) -> list[Steering]:
    """Of the layer that the options name, or else of each that has members enough for the direction, top first."""
    if "layer" in options:
        return [steer(model, x, **options)]
    direction = options.get("direction", 0)
    turnable = [index for index, layer in enumerate(model.layers) if direction < layer.members - 1]
    # With none, `steer` says why the lowest can't turn.
    return [steer(model, x, layer=layer, **options) for layer in reversed(turnable or [0])]
