"""Parse an image into objects and parts, and draw what a model's capsules stand for.

The tree and the steering are those of the first chosen sample. The reconstructions and the atlas use all chosen.
"""

import argparse
from pathlib import Path
from typing import Any

from slca_sim.analysis.hierarchy.decoding import as_samples, reconstruct
from slca_sim.analysis.hierarchy.parsing import parse
from slca_sim.analysis.hierarchy.parts import atlas, steer
from slca_sim.cli import common
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model
from slca_sim.storage import files

EXAMPLES = """
  slca parse mnist-lch digits --label 7 --out tree.png
  slca parse mnist-lch digits --samples 12 --json
  slca parse mnist-lch digits --reconstructions layers.png --atlas atlas.png
  slca parse mnist-lch digits --label 7 --steering turn.png --layer 1
"""
PICTURES = ("out", "reconstructions", "atlas", "steering")
STEERING = ("layer", "capsule", "direction", "angles")


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_data(parser, first=2000)
    parser.add_argument("--tol", type=float, help="the relative duality gap to reach")
    group = parser.add_argument_group("pictures (.png, .pdf or .svg)")
    group.add_argument("--out", metavar="FILE", help="the parse tree")
    group.add_argument("--reconstructions", metavar="FILE", help="what each layer's code draws, with the PSNR")
    group.add_argument("--atlas", metavar="FILE", help="each layer's parts")
    group.add_argument("--steering", metavar="FILE", help="how the image deforms as one capsule's theta turns")
    group = parser.add_argument_group("steering")
    group.add_argument("--layer", type=int, help="0 is the lowest (default: each in turn)")
    group.add_argument("--capsule", type=_capsule, metavar="[ROW,COL,]GROUP", help="default: the strongest")
    group.add_argument("--direction", type=int, metavar="N", help="which way to turn; 0 changes the image most")
    group.add_argument("--angles", type=common.number_list, help="in degrees: --angles=-30,0,30")
    common.add_backend(parser, dtype=False)
    common.add_json(parser)
    common.add_overwrite(parser)


def _capsule(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a group's number nor ROW,COL,GROUP") from None


def run(args: argparse.Namespace) -> None:
    paths = {name: files.as_path(f"--{name}", path) for name, path in common.given(args, *PICTURES).items()}
    _check(args, paths)
    model, x, _ = common.read_model_and_data(args)
    x = as_samples(model, x)
    options = common.given(args, "tol") | common.backend_options(args)
    tree = parse(model, x[:1], **options)
    if paths:
        from slca_sim import plots

        makers = {
            "out": lambda: plots.parse_tree(tree),
            "reconstructions": lambda: plots.layer_reconstructions(reconstruct(model, x, **options)),
            "atlas": lambda: plots.atlas(atlas(model, x, **options)),
            "steering": lambda: plots.steering(_turns(model, x[:1], options | common.given(args, *STEERING))),
        }
        for name, path in paths.items():
            plots.save_figure(makers[name](), path, overwrite=args.overwrite)
    written = "\n".join(f"Wrote {path}" for path in paths.values())
    common.report(args, tree.to_dict(), f"{tree!r}\n{written}" if paths else str(tree))


def _check(args: argparse.Namespace, paths: dict[str, Path]) -> None:
    for name in common.given(args, *STEERING):
        if "steering" not in paths:
            raise ArgumentError(f"--{name} is for steering; name its picture with --steering FILE")
    if args.capsule is not None and args.layer is None:
        raise ArgumentError("--capsule needs the --layer that it is in")
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise ArgumentError(f"--{' and --'.join(paths)} need a file each")
    for path in paths.values():
        files.check_target(path, args.overwrite)


def _turns(model: Model, x: Any, options: dict[str, Any]) -> list[Any]:
    if "layer" in options:
        return [steer(model, x, **options)]
    turnable = [index for index, layer in enumerate(model.layers) if layer.members > 1 + options.get("direction", 0)]
    return [steer(model, x, layer=layer, **options) for layer in reversed(turnable or [0])]
