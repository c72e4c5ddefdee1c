"""Parse an image into objects and parts, and draw what a model's capsules stand for.

The tree and the steering are those of the first chosen sample. The reconstructions and the atlas use all chosen.
"""

import argparse
import os
from pathlib import Path
from typing import Any

from slca_sim import plots
from slca_sim.analysis.hierarchy.decoding import known_samples, reconstruct
from slca_sim.analysis.hierarchy.parsing import parse
from slca_sim.analysis.hierarchy.parts import atlas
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
from slca_sim.cli.paths import picture_target
from slca_sim.cli.printing import report
from slca_sim.cli.steering import add_steering, check_steering, turns
from slca_sim.errors import ArgumentError
from slca_sim.plots.viewer.page import SUFFIXES
from slca_sim.storage import files

EXAMPLES = """
  slca parse mnist-lch digits --label 7 --out tree.png
  slca parse mnist-lch digits --label 7 --out tree.html
  slca parse mnist-lch digits --samples 12 --json
  slca parse mnist-lch digits --reconstructions layers.png --atlas atlas.png
  slca parse mnist-lch digits --label 7 --steering turn.png --layer 1
  slca parse mnist-capsules digits --label 4 --steering turn.gif --direction slant,width,across
"""
PICTURES = ("out", "reconstructions", "atlas", "steering")


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, first=2000, mask=True)
    parser.add_argument("--tol", type=float, help="the relative duality gap to reach")
    group = parser.add_argument_group("pictures (.png, .pdf or .svg)")
    group.add_argument("--out", metavar="FILE", help="the parse tree; as .html, a page in which it unfolds")
    group.add_argument("--reconstructions", metavar="FILE", help="what each layer's code draws, with the PSNR")
    group.add_argument("--atlas", metavar="FILE", help="each layer's parts")
    group.add_argument("--steering", metavar="FILE", help="how the image deforms as one capsule turns; as .gif, a film")
    add_steering(parser)
    add_backend(parser, dtype=False)
    add_json(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    check_steering(args)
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
        "steering": lambda: plots.steering(turns(args, model, x[:1], of_first, film=False)),
    }
    for name, path in paths.items():
        if _is_page(name, path):
            plots.viewer_html(tree).save(path, overwrite=args.overwrite)
        elif _is_film(name, path):
            plots.animate_steering(turns(args, model, x[:1], of_first, film=True), path, overwrite=args.overwrite)
        else:
            plots.save_figure(figures[name](), path, overwrite=args.overwrite)
    written = "\n".join(f"Wrote {path}" for path in paths.values())
    report(args, tree.to_dict(), f"{tree!r}\n{written}" if paths else str(tree))


def _picture_paths(args: argparse.Namespace) -> dict[str, Path]:
    paths = {flag: _target(flag, name, args.overwrite) for flag, name in given(args, *PICTURES).items()}
    if len({os.path.realpath(path) for path in paths.values()}) < len(paths):
        raise ArgumentError(f"--{' and --'.join(paths)} need a file each")
    return paths


def _target(flag: str, name: str, overwrite: bool) -> Path:
    path = files.as_path(f"--{flag}", name)
    if not (_is_page(flag, path) or _is_film(flag, path)):
        return picture_target(f"--{flag}", name, overwrite)
    files.check_target(path, overwrite)
    return path


def _is_page(flag: str, path: Path) -> bool:
    return flag == "out" and path.suffix.lower() in SUFFIXES


def _is_film(flag: str, path: Path) -> bool:
    return flag == "steering" and path.suffix.lower() == ".gif"
