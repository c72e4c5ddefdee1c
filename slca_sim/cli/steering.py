"""The flags of `slca parse` that turn a capsule, and the turns that they ask for."""

import argparse
from typing import Any

import numpy as np

from slca_sim.analysis.hierarchy.poses import POSES
from slca_sim.analysis.hierarchy.steering import Steering, steer
from slca_sim.cli.flags.data import reader_options
from slca_sim.cli.flags.general import given
from slca_sim.cli.flags.values import name_list, number_list, whole_number, whole_number_list
from slca_sim.data.loading import open_data
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model

FLAGS = ("layer", "capsule", "direction", "among", "angles")
MOST_ANGLES = 361  # each whole degree of a turn; more could not be seen in the picture
FILM_ANGLES = np.linspace(-60, 60, 21)
AMONG_SAMPLES = 2000


def add_steering(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("steering").add_argument
    add("--layer", type=whole_number, help="0 is the lowest (default: each in turn, or for a named direction the top)")
    add("--capsule", type=whole_number_list, metavar="[ROW,COL,]GROUP", help="default: the strongest")
    add(
        "--direction",
        type=_directions,
        metavar="N|NAME",
        help=f"which ways to turn, with commas: {', '.join(POSES)}, or a rank, of which 0 changes the image most",
    )
    add("--among", metavar="DATA", help=f"turn only as theta varies in the first {AMONG_SAMPLES} of these samples")
    add("--angles", type=number_list, help="in degrees: --angles=-30,0,30")


def _directions(text: str) -> list[int | str]:
    return [name if name.isalpha() else whole_number(name) for name in name_list(text)]


def check_steering(args: argparse.Namespace) -> None:
    flags = list(given(args, *FLAGS))
    if flags and args.steering is None:
        raise ArgumentError(f"--{flags[0]} is for steering; name its picture with --steering FILE")
    if args.angles is not None and len(args.angles) > MOST_ANGLES:
        raise ArgumentError(f"--angles has {len(args.angles):,} values, but a picture shows at most {MOST_ANGLES}")
    if args.capsule is not None and args.layer is None:
        raise ArgumentError("--capsule needs the --layer that it is in")


def turns(args: argparse.Namespace, model: Model, x: np.ndarray, options: dict[str, Any], film: bool) -> list[Steering]:
    """One for each direction and layer. `options` are those of `encode`."""
    if film:
        options = options | {"angles": FILM_ANGLES}
    options = options | given(args, "capsule", "angles")
    if args.among is not None:
        rows = open_data(args.among, **reader_options(args))
        options["among"] = rows[np.arange(min(len(rows), AMONG_SAMPLES))]
    return [
        steer(model, x, layer=layer, direction=direction, **options)
        for direction in args.direction or [0]
        for layer in (_layers_for(direction, model) if args.layer is None else [args.layer])
    ]


def _layers_for(direction: int | str, model: Model) -> list[int]:
    """The top for a name, and for a rank each layer that has members enough, top first."""
    if isinstance(direction, str):
        return [-1]
    turnable = [index for index, layer in enumerate(model.layers) if direction < layer.members - 1]
    # With none, `steer` says why the lowest can't turn.
    return turnable[::-1] or [0]
