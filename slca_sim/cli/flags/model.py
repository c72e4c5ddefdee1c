"""MODEL, with the flags that make a layer of a bare basis or alter a stored one."""

import argparse
import os
from dataclasses import replace

import numpy as np

from slca_sim.cli.flags.general import given
from slca_sim.cli.flags.values import number_list, whole_number
from slca_sim.cli.paths import kind_named
from slca_sim.data.sources import split_source
from slca_sim.data.user_basis import load_basis
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import Layer
from slca_sim.model.stimulus import Frames
from slca_sim.model.thresholds.threshold import PLAIN_NAMES
from slca_sim.storage.files import as_path
from slca_sim.storage.modelfile import load_model


def add_model(parser: argparse.ArgumentParser) -> argparse.Action:
    model = parser.add_argument("model", metavar="MODEL", help="a shipped name, a model or run file, or your own basis")
    add = parser.add_argument_group("the model").add_argument
    add("--lam", type=number_list, help="the threshold; for a hierarchy, one a layer: 0.5,0.1,0.3")
    add("--tau", type=number_list, help="the time constant, for all layers or one a layer")
    add("--threshold", choices=list(PLAIN_NAMES), help="the kind of threshold")
    add("--group-size", type=whole_number, metavar="N", help="your own basis: the atoms in each group")
    add("--atoms", choices=("rows", "columns"), help="your own basis: where its atoms lie, if unclear")
    return model


def read_model(args: argparse.Namespace, x: np.ndarray | Frames) -> Model:
    """The data `x` tells whether a bare basis has its atoms in rows or columns."""
    if _is_bare_basis(args.model):
        return _altered(_own_layer(args, x), args)
    model = load_model(args.model)
    if given(args, "group_size", "atoms"):
        raise ArgumentError(f"--group-size and --atoms are for a bare basis, but {args.model} is a whole model")
    return _altered(model, args)


def _is_bare_basis(name: str) -> bool:
    path, key = split_source(name)  # "FILE:KEY" picks a basis from a file of several arrays
    return os.path.exists(as_path("MODEL", path)) and (key is not None or not kind_named(name))


def _own_layer(args: argparse.Namespace, x: np.ndarray | Frames) -> Layer:
    if args.group_size is None or args.lam is None:
        raise ArgumentError(f"{args.model} is not a model file. If it holds a basis, give its --group-size and --lam")
    basis = load_basis(args.model, group_size=args.group_size, atoms=args.atoms, input_shape=_sample_shape(x))
    return Layer(basis, args.lam[0])


def _sample_shape(x: np.ndarray | Frames) -> Shape:
    if isinstance(x, Frames):
        return x.frames.shape[2:]
    return x.shape[1:] or x.shape  # a lone vector is one sample


def _altered(model: Model, args: argparse.Namespace) -> Model:
    layers = list(model.layers)
    for name, setting in given(args, "lam", "tau", "threshold").items():
        values = _one_a_layer(name, setting, len(layers))
        layers = [replace(layer, **{name: value}) for layer, value in zip(layers, values, strict=True)]
    if isinstance(model, Hierarchy):
        return Hierarchy(layers, links=model.links, info=model.info)
    return layers[0]


def _one_a_layer(name: str, setting: str | list[float], layers: int) -> list:
    values: list = setting if isinstance(setting, list) else [setting]
    # Each layer's lam is on a scale of its own, so one value for all would be a slip.
    if len(values) == 1 and name != "lam":
        return values * layers
    if len(values) != layers:
        raise ArgumentError(f"--{name} needs one value for each of the model's {layers} layers, not {len(values)}")
    return values
