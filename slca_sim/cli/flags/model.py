"""MODEL, with the flags that make a layer of a bare basis or alter a stored one."""

import argparse
import os
from dataclasses import replace
from typing import Any

import numpy as np

from slca_sim.cli.flags.arrays import by_layer, entry_list, one_a_layer, read_vector
from slca_sim.cli.flags.general import given
from slca_sim.cli.flags.layers import once_a_layer
from slca_sim.cli.flags.values import name_list, number_list, placed, whole_number
from slca_sim.cli.paths import kind_named
from slca_sim.data.loading import load_stored
from slca_sim.data.sources import split_source
from slca_sim.data.user_basis import load_basis
from slca_sim.data.user_kernels import load_kernels
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.hierarchy import PLACEMENT, Model, with_feedback, with_layers, with_placement
from slca_sim.model.layers import BaseLayer, ConvLayer, Layer
from slca_sim.model.layouts import LAYOUTS
from slca_sim.model.neurons import grouped_atoms
from slca_sim.model.operators import BOUNDARIES
from slca_sim.model.stimulus import Frames
from slca_sim.model.thresholds.threshold import Threshold, as_threshold
from slca_sim.storage.files import as_path
from slca_sim.storage.modelfile import load_model

THRESHOLD_FORMS = "soft, nonnegative, hard, firm:GAMMA, scad[:GAMMA], elastic:RIDGE, garrote or sigmoid:STEEPNESS"


def add_model(parser: argparse.ArgumentParser) -> argparse.Action:
    model = parser.add_argument("model", metavar="MODEL", help="a shipped name, a model or run file, or your own basis")
    group = parser.add_argument_group(
        "the model",
        "--lam and --tau take a number, a list or an array file.\n"
        "For a hierarchy, the list has a number or a file for each layer: --lam 0.5,0.1,0.3.",
    )
    add = group.add_argument
    add("--lam", type=entry_list, help="the threshold: one, or one a group")
    add("--tau", type=entry_list, help="the time constant: one, one a group, or one a neuron")
    add("--threshold", type=_thresholds, metavar="KIND", help=f"{THRESHOLD_FORMS}; any may end in :nonnegative")
    weights = placed(str, timed=False)
    add(
        "--lateral", action="append", type=weights, metavar="[LAYER=]FILE", help="your own lateral weights, W[to, from]"
    )
    add("--feedback", type=number_list, metavar="K", help="a hierarchy's feedback: one value, or one for each link")
    either = group.add_mutually_exclusive_group().add_argument
    either("--group-size", type=whole_number, metavar="N", help="your own basis: the atoms in each group")
    either("--groups", metavar="A,A,B|FILE", help="your own basis: each atom's group, for groups of any sizes")
    add("--atoms", choices=("rows", "columns"), help="your own basis: where its atoms lie, if unclear")
    _add_geometry(parser)
    return model


def _add_geometry(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "convolutions", "--stride, --padding and --boundary take one value, or a list with one for each convolution."
    ).add_argument
    add("--dims", type=whole_number, choices=(1, 2), help="your own basis: it is kernels for signals (1) or images (2)")
    add("--layout", choices=LAYOUTS, help="your own basis: it is kernels as that program stores them (default dims: 2)")
    add("--stride", type=_spacings, metavar="N|NxM", help="pixels from one position to the next")
    add("--padding", type=_spacings, metavar="N|NxM", help="how far the first atoms overhang the input")
    add("--boundary", type=name_list, metavar="KIND", help=f"what lies beyond the input: {', '.join(BOUNDARIES)}")


def _spacings(text: str) -> list[int | tuple[int, ...]]:
    """Each is a number, or vertical x horizontal."""
    entries = [tuple(map(whole_number, entry.split("x"))) for entry in name_list(text)]
    return [entry[0] if len(entry) == 1 else entry for entry in entries]


def _thresholds(text: str) -> list[Threshold]:
    try:
        return [as_threshold(name) for name in name_list(text)]
    except ArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def read_model(args: argparse.Namespace, x: np.ndarray | Frames) -> Model:
    """The data `x` tells whether a bare basis has its atoms in rows or columns."""
    model = _own_layer(args, x) if _is_bare_basis(args.model) else _stored_model(args)
    if args.feedback is not None:
        model = with_feedback(model, args.feedback)
    return with_placement(model, given(args, *PLACEMENT))


def _stored_model(args: argparse.Namespace) -> Model:
    model = load_model(args.model)
    if flags := list(given(args, "dims", "layout")):
        raise ArgumentError(f"--{flags[0]} is for a bare basis, but {args.model} is a whole model")
    if given(args, "group_size", "groups", "atoms"):
        raise ArgumentError(
            f"--groups, --group-size and --atoms are for a bare basis, but {args.model} is a whole model"
        )
    layers = [_altered(layer, changes) for layer, changes in zip(model.layers, _changes(args, model), strict=True)]
    return with_layers(model, layers)


def _is_bare_basis(name: str) -> bool:
    path, key = split_source(name)  # "FILE:KEY" picks a basis from a file of several arrays
    return os.path.exists(as_path("MODEL", path)) and (key is not None or not kind_named(name))


def _own_layer(args: argparse.Namespace, x: np.ndarray | Frames) -> BaseLayer:
    if args.lam is None or not given(args, "group_size", "groups"):
        raise ArgumentError(
            f"{args.model} is not a model file. If it holds a basis, give its --group-size and --lam, "
            "or --groups and --lam"
        )
    group_size = args.group_size if args.groups is None else 1
    kind = ConvLayer if given(args, "dims", "layout") else Layer
    if kind is Layer:
        basis = load_basis(args.model, group_size=group_size, atoms=args.atoms, input_shape=_sample_shape(x))
    else:
        basis = load_kernels(
            args.model, group_size=group_size, input_shape=_sample_shape(x), **given(args, "dims", "atoms", "layout")
        )
    # `--lam` takes the place of the 0.
    if args.groups is None:
        layer = kind(basis, 0.0, **given(args, "dims"))
        return _altered(layer, _changes(args, layer)[0])
    labels = _group_labels(args.groups)
    layer = kind.from_atoms(basis[:, 0], 0.0, groups=labels, **given(args, "dims"))
    return _altered(layer, _regrouped(_changes(args, layer)[0], labels))


def _sample_shape(x: np.ndarray | Frames) -> Shape:
    if isinstance(x, Frames):
        return x.frames.shape[2:]
    return x.shape[1:] or x.shape  # a lone vector is one sample


def _group_labels(text: str) -> np.ndarray:
    if "," not in text or os.path.isfile(text):
        return np.atleast_1d(read_vector(text))
    labels = np.array([label.strip() for label in text.split(",")])
    if "" in labels:
        raise ArgumentError(f"--groups has an empty label in {text!r}")
    try:
        return labels.astype(np.float64)  # so that 10 sorts after 9
    except ValueError:
        return labels


def _changes(args: argparse.Namespace, model: Model) -> list[dict[str, Any]]:
    """For each layer, the fields that the flags replace."""
    count = len(model.layers)
    fields: dict[str, list] = {}
    # Each layer's lam is on a scale of its own, so one value for all would be a slip.
    if args.lam:
        fields["lam"] = by_layer("--lam", args.lam, model)
    if args.tau:
        fields["tau"] = by_layer("--tau", _shared(args.tau, count), model)
    if args.threshold:
        fields["threshold"] = one_a_layer("--threshold", _shared(args.threshold, count), model)
    changes = [{name: values[layer] for name, values in fields.items()} for layer in range(count)]
    for layer, file in once_a_layer("--lateral", args.lateral or [], model).items():
        changes[layer]["lateral"] = load_stored(file.value)
    return changes


def _shared(values: list, layers: int) -> list:
    return values * layers if len(values) == 1 else values


def _regrouped(changes: dict[str, Any], labels: np.ndarray) -> dict[str, Any]:
    """What follows the atoms of the user's file, in the order of the layer's neurons."""
    count = len(labels)
    # Padding comes as atom 0. It is never active, so what it gets has no effect.
    grouped, sizes = grouped_atoms(np.arange(count)[:, None], labels)
    atom_of = grouped.ravel()
    regrouped = dict(changes)
    if np.shape(changes.get("tau", 1)) == (count,) and count > len(sizes):
        regrouped["tau"] = changes["tau"][atom_of]
    if "lateral" in changes:
        weights = changes["lateral"]
        if weights.shape != (count, count):
            raise ArgumentError(f"--lateral has shape {weights.shape}, but {count} atoms need {(count, count)}")
        regrouped["lateral"] = weights[np.ix_(atom_of, atom_of)]
    return regrouped


def _altered(layer: BaseLayer, changes: dict[str, Any]) -> BaseLayer:
    if np.shape(changes.get("tau", 1)) == (layer.groups * layer.members,):
        changes = changes | {"tau": changes["tau"].reshape(layer.groups, layer.members)}
    return replace(layer, **changes) if changes else layer
