"""Flags for the conditions of a run: changes of threshold, lesions, currents and imperfections."""

import argparse
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from slca_sim.cli.flags.arrays import Entry, by_layer, entry_list, number_or_file
from slca_sim.cli.flags.general import given
from slca_sim.cli.flags.layers import picked_groups
from slca_sim.cli.flags.values import (
    Placed,
    index_list,
    placed,
    whole_number,
)
from slca_sim.data.loading import load_stored
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model
from slca_sim.model.interventions import Current, Lesion


def add_conditions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "conditions",
        "@T is when a condition starts, and LAYER= which layer it acts on; both are 0 by default.\n"
        "@T:END also ends a lesion or a current. The first three flags may be repeated.",
    ).add_argument
    repeated = partial(add, action="append")
    schedule = placed(entry_list, layered=False)
    repeated("--lam-schedule", type=schedule, metavar="LAM[@T]", help="a new threshold, in any form of --lam")
    repeated("--lesions", type=placed(index_list), metavar="[LAYER=]I,J:K[@T[:END]]", help="silence these groups")
    repeated(
        "--currents",
        type=placed(number_or_file),
        metavar="[LAYER=]VALUE[@T[:END]]",
        help="add a number or a file's array to Φx",
    )
    add("--noise", type=float, metavar="S", help="the strength of membrane noise; needs --method euler")
    add("--weight-bits", type=whole_number, metavar="N", help="round the lateral weights to this many bits")
    add("--mismatch", type=_spreads, metavar="KIND=S,...", help="relative spreads of weights, thresholds and taus")
    add("--seed", type=int, help="keys the noise and the mismatch (default: 0)")
    add(
        "--neuron",
        metavar="CODE[:SIZE]",
        help="spiking neurons: rate, count, delta or graded; or integer ones: fixed[:STATE_BITS[:WEIGHT_BITS]]",
    )
    add("--delay", type=float, metavar="T", help="the time that lateral input takes to arrive, in whole fixed steps")


def condition_options(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    """Keywords for `simulate`."""
    options = given(args, "noise", "weight_bits", "mismatch", "seed", "neuron", "delay")
    if args.lam_schedule:
        options["lam_schedule"] = [
            _scheduled(lams, model) for lams in sorted(args.lam_schedule, key=attrgetter("start"))
        ]
    if args.lesions:
        options["lesions"] = [
            Lesion(picked_groups("--lesions", groups, model), start=groups.start, layer=groups.layer, stop=groups.stop)
            for groups in args.lesions
        ]
    if args.currents:
        options["currents"] = [
            Current(_drive(current.value), start=current.start, layer=current.layer, stop=current.stop)
            for current in args.currents
        ]
    return options


def last_changes(args: argparse.Namespace) -> list[float]:
    """For each condition, the time of its end or else of its start."""
    by_flag = given(args, "lam_schedule", "lesions", "currents")
    return [event.stop or event.start for events in by_flag.values() for event in events]


def _scheduled(lams: Placed[list[Entry]], model: Model) -> tuple[float, list[float | np.ndarray]]:
    if lams.stop is not None:
        raise ArgumentError("--lam-schedule takes no end, since a lam holds until the next; give the flag again")
    return lams.start, by_layer("--lam-schedule", lams.value, model)


def _drive(entry: Entry) -> float | np.ndarray:
    return load_stored(entry) if isinstance(entry, str) else entry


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
