"""Flags for the conditions of a run: changes of threshold, lesions, currents and imperfections."""

import argparse
from functools import partial
from typing import Any

import numpy as np

from slca_sim.cli.flags.general import given
from slca_sim.cli.flags.values import (
    Picks,
    Placed,
    index_list,
    number_list,
    pick,
    placed,
    whole_number,
)
from slca_sim.data.loading import load_stored
from slca_sim.model.hierarchy import Model
from slca_sim.model.interventions import Current, Lesion
from slca_sim.plots.arguments import layer_number


def add_conditions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "conditions",
        "@T is when a condition starts, and LAYER= which layer it acts on; both are 0 by default.\n"
        "The first three flags may be repeated.",
    ).add_argument
    repeated = partial(add, action="append")
    schedule = placed(number_list, layered=False)
    repeated("--lam-schedule", type=schedule, metavar="LAM[@T]", help="a new threshold; for a hierarchy, one a layer")
    repeated("--lesions", type=placed(index_list), metavar="[LAYER=]I,J:K[@T]", help="silence these groups")
    repeated("--currents", type=placed(str), metavar="[LAYER=]VALUE[@T]", help="add a number or a file's array to Φx")
    add("--noise", type=float, metavar="S", help="the strength of membrane noise; needs --method euler")
    add("--weight-bits", type=whole_number, metavar="N", help="round the lateral weights to this many bits")
    add("--mismatch", type=_spreads, metavar="KIND=S,...", help="relative spreads of weights, thresholds and taus")
    add("--seed", type=int, help="keys the noise and the mismatch (default: 0)")


def condition_options(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    """Keywords for `simulate`."""
    options = given(args, "noise", "weight_bits", "mismatch", "seed")
    if args.lam_schedule:
        options["lam_schedule"] = sorted((lams.start, lams.value) for lams in args.lam_schedule)
    if args.lesions:
        options["lesions"] = [
            Lesion(picked_groups("--lesions", groups, model), start=groups.start, layer=groups.layer)
            for groups in args.lesions
        ]
    if args.currents:
        options["currents"] = [
            Current(_number_or_file(current.value), start=current.start, layer=current.layer)
            for current in args.currents
        ]
    return options


def condition_starts(args: argparse.Namespace) -> list[float]:
    by_flag = given(args, "lam_schedule", "lesions", "currents")
    return [event.start for events in by_flag.values() for event in events]


def layer_of(flag: str, value: Placed, model: Model) -> int:
    return layer_number(f"LAYER of {flag}", value.layer, len(model.layers))


def picked_groups(flag: str, groups: Placed[Picks], model: Model) -> np.ndarray:
    return pick(flag, groups.value, model.layers[layer_of(flag, groups, model)].groups)


def _number_or_file(text: str) -> float | np.ndarray:
    try:
        return float(text)
    except ValueError:
        return load_stored(text)


def _spreads(text: str) -> dict[str, float]:
    spreads = {}
    for part in text.split(","):
        kind, _, spread = map(str.strip, part.partition("="))
        if kind in spreads:
            raise argparse.ArgumentTypeError(f"{text!r} gives {kind} twice")
        try:
            spreads[kind] = float(spread)
        except ValueError:
            form = "weights=0.05,thresholds=0.1,taus=0.1"
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form {form}") from None
    return spreads
