"""Find the objects in a scene of any size, and parse each. The scene is the first chosen sample."""

import argparse

import numpy as np

from slca_sim import plots, text_tables
from slca_sim.analysis.hierarchy.detection import Detection, detect
from slca_sim.cli.flags.data import add_data, read_data
from slca_sim.cli.flags.general import add_backend, add_json, add_overwrite, backend_options, given
from slca_sim.cli.flags.model import add_model, read_model
from slca_sim.cli.paths import picture_target
from slca_sim.cli.printing import report, shown

EXAMPLES = """
  slca detect mnist-capsules scene.png --out objects.png
  slca detect mnist-capsules scenes.npy --samples 3 --json
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_data(parser, first=1)
    add = parser.add_argument
    add("--out", metavar="FILE", help="a picture of the scene and of its objects' parse trees (.png, .pdf or .svg)")
    add("--least-match", type=float, metavar="R", help="the correlation with its picture that an object needs")
    add("--tol", type=float, help="the relative duality gap of the parse trees")
    add_backend(parser, dtype=False)
    add_json(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    out = None if args.out is None else picture_target("--out", args.out, args.overwrite)
    scene = _scene(args)
    objects = detect(read_model(args, scene), scene, **given(args, "least_match", "tol"), **backend_options(args))
    lines = [_table(objects) if objects else "No objects."]
    if out is not None:
        plots.save_figure(plots.detections(scene, objects), out, overwrite=args.overwrite)
        lines.append(f"Wrote {shown(out)}")
    report(args, {"objects": [vars(one) | {"tree": one.tree.to_dict()} for one in objects]}, "\n".join(lines))


def _scene(args: argparse.Namespace) -> np.ndarray:
    """As a batch of one. Unless samples are chosen, a bare matrix is one grey image and not a row for each sample."""
    is_chosen = given(args, "first", "samples", "label")
    x = read_data(args).x[:1]
    if x.ndim == 2 and not is_chosen:
        return read_data(argparse.Namespace(**vars(args) | {"default_first": None})).x[None]
    return x


def _table(objects: list[Detection]) -> str:
    rows = [
        [str(number), *(f"{place:.1f}" for place in one.center), str(one.group), f"{one.sigma:.3f}", f"{one.match:.2f}"]
        for number, one in enumerate(objects, 1)
    ]
    header = ["object", "row", "column", "capsule", "σ", "match"]
    return text_tables.table(rows, header, align=["right"] * len(header))
