"""Arguments and output that commands share. Each `add_*` declares flags, which a `read_*` or `*_options` then uses."""

import argparse
import os
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from slca_sim import checks
from slca_sim.backends import BACKENDS
from slca_sim.data.loading import load_data, open_data
from slca_sim.data.user_basis import load_basis
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import Layer
from slca_sim.model.stimulus import Frames
from slca_sim.model.threshold import THRESHOLDS
from slca_sim.storage import files
from slca_sim.storage.modelfile import load_model, shipped_models
from slca_sim.storage.plain import json_text
from slca_sim.storage.runfile import partial_path, whole_path

LAYER_SETTINGS = ("lam", "tau", "threshold")
Picks = tuple[int | slice, ...]


def index_list(text: str) -> Picks:
    """An argparse type for indices and Python slices, such as `3`, `0,4,7` or `0:16`. `pick` resolves them."""
    try:
        parts = [[int(end) if end.strip() else None for end in part.split(":")] for part in text.split(",")]
        if all(part != [None] and len(part) <= 3 and part[2:] != [0] for part in parts):
            return tuple(slice(*part) if len(part) > 1 else part[0] or 0 for part in parts)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a list of indices or ranges, such as 3 or 0,4,7 or 0:16")


def pick(flag: str, picks: Picks, count: int) -> np.ndarray:
    """The distinct positions among `count` that an `index_list` names."""
    chosen = [index for part in picks for index in (range(count)[part] if isinstance(part, slice) else [part])]
    if not chosen:
        raise ArgumentError(f"{flag} chooses nothing: the indices run from 0 to {count - 1}")
    return checks.indices(flag, chosen, count)


def number_list(text: str) -> list[float]:
    """An argparse type for numbers with commas between them."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or numbers with commas between them") from None


def name_list(text: str) -> list[str]:
    """An argparse type for names with commas between them."""
    return [part.strip() for part in text.split(",") if part.strip()]


def add_model(parser: argparse.ArgumentParser) -> argparse.Action:
    """The positional MODEL, with the flags that make a layer of a bare basis or alter a stored one."""
    model = parser.add_argument("model", metavar="MODEL", help="a shipped name, a model or run file, or your own basis")
    group = parser.add_argument_group("the model")
    group.add_argument("--lam", type=number_list, help="the threshold; for a hierarchy, one a layer: 0.5,0.1,0.3")
    group.add_argument("--tau", type=number_list, help="the time constant, for all layers or one a layer")
    group.add_argument("--threshold", choices=list(THRESHOLDS), help="the kind of threshold")
    group.add_argument("--group-size", type=int, metavar="N", help="your own basis: the atoms in each group")
    group.add_argument("--atoms", choices=("rows", "columns"), help="your own basis: where its atoms lie, if unclear")
    return model


def read_model(args: argparse.Namespace, x: Any = None) -> Model:
    """The MODEL of `add_model`. The data `x` tells whether a bare basis has its atoms in rows or columns."""
    # "FILE:KEY" picks a basis from a file of several arrays.
    exists = any(os.path.exists(os.path.expanduser(path)) for path in (args.model, args.model.rpartition(":")[0]))
    if exists and not kind_named(args.model):
        return _altered(_own_layer(args, x), args)
    model = load_model(args.model)
    if args.group_size is not None or args.atoms is not None:
        raise ArgumentError(f"--group-size and --atoms are for a bare basis, but {args.model} is a whole model")
    return _altered(model, args)


def kind_named(name: str) -> str:
    """As `stored_kind`, but a shipped name is a model, and a run may still be NAME.partial, or no longer.

    A sweep's folder stands for its table.
    """
    path = files.as_path("FILE", name)
    if name in shipped_models() and not os.path.isfile(path):
        return "model"
    if not os.path.exists(path) and any(os.path.isfile(other(path)) for other in (partial_path, whole_path)):
        return "run"
    if os.path.isdir(path):
        return "sweep" if stored_kind(str(path / "results.h5")) == "sweep" else ""
    return stored_kind(name)


def stored_kind(name: str) -> str:
    """What the package stored in this file ("run", "model", ...), or "" if it is anything else."""
    path = files.as_path("FILE", name)
    if not (os.path.isfile(path) and os.access(path, os.R_OK) and h5py.is_hdf5(path)):
        return ""
    with files.reading(path) as file:
        return files.kind_of(file)


def _own_layer(args: argparse.Namespace, x: Any) -> Layer:
    if args.group_size is None or args.lam is None:
        raise ArgumentError(f"{args.model} is not a model file. If it holds a basis, give its --group-size and --lam")
    shape = None if x is None else x.frames.shape[2:] if isinstance(x, Frames) else x.shape[1:] or x.shape
    return Layer(load_basis(args.model, group_size=args.group_size, atoms=args.atoms, input_shape=shape), args.lam[0])


def _altered(model: Model, args: argparse.Namespace) -> Model:
    layers = list(model.layers)
    count = len(model.layers)
    for name, values in given(args, *LAYER_SETTINGS).items():
        values = [values] if isinstance(values, str) else values
        # Each layer's lam is on a scale of its own, so one value for all would be a slip.
        values = values * count if len(values) == 1 and name != "lam" else values
        if len(values) != count:
            raise ArgumentError(f"--{name} needs one value for each of the model's {count} layers, not {len(values)}")
        layers = [replace(layer, **{name: value}) for layer, value in zip(layers, values, strict=True)]
    return Hierarchy(layers, links=model.links, info=model.info) if isinstance(model, Hierarchy) else layers[0]


def add_data(
    parser: argparse.ArgumentParser, name: str = "data", *, first: int | None = None, frames: bool = False, **more: Any
) -> argparse.Action:
    """DATA, with the readers' flags and the flags that choose samples.

    `name` is "data" or "--data", and `more` goes to its `add_argument`. `first` is how many samples are taken when
    the user chooses none. `frames` offers `--frame-time`.
    """
    more.setdefault("help", "a data set's name, a file, FILE:KEY, or a folder of images")
    more.setdefault("metavar", "DATA")
    data = parser.add_argument(name, **more)
    group = parser.add_argument_group("the data")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--first", type=int, metavar="N", help=f"take the first N samples (default: {first or 'all'})")
    either.add_argument("--samples", type=index_list, metavar="I,J:K", help="take the samples with these indices")
    group.add_argument("--label", type=name_list, help="count only the samples with these labels: 7 or 3,8")
    add_reader_flags(group)
    if frames:
        group.add_argument("--frame-time", type=float, metavar="T", help="show the samples in turn, each for this long")
    parser.set_defaults(default_first=first)
    return data


def add_reader_flags(parser: Any) -> None:
    """The flags of `add_data` that say how to read a file, for commands that choose no samples."""
    parser.add_argument("--grey", action="store_true", default=None, help="turn colour into grey")
    parser.add_argument("--divide-by", type=float, metavar="N", help="divide the values, such as pixels by 255")
    parser.add_argument("--sample-axis", type=int, metavar="AXIS", help="the axis that counts the samples (default: 0)")


def reader_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `load_data`, `open_data` and `load_images`."""
    return given(args, "grey", "divide_by", "sample_axis")


def read_data(args: argparse.Namespace) -> tuple[Any, np.ndarray | None]:
    """The chosen samples of `add_data`'s DATA (an array, or `Frames` with `--frame-time`) and their labels, if any."""
    rows, labels = open_data(args.data, labels=True, **reader_options(args))
    if len(rows.shape) == 1 and not given(args, "first", "samples", "label", "frame_time"):
        return load_data(args.data, **reader_options(args)), None  # a lone vector is one sample
    chosen = chosen_samples(args, len(rows), labels)
    x = rows[chosen]
    if getattr(args, "frame_time", None) is None:
        return x, None if labels is None else labels[chosen]
    times = checks.number("--frame-time", args.frame_time, above=0) * np.arange(len(x))
    return Frames(x.reshape(len(x), 1, *(x.shape[1:] or (1,))), times), None


def chosen_samples(args: argparse.Namespace, count: int, labels: np.ndarray | None) -> np.ndarray:
    """The indices into DATA that `--label`, then `--first` or `--samples`, leave."""
    chosen = np.arange(count)
    if args.label:
        if labels is None:
            raise ArgumentError(f"--label chooses by label, but {args.data} has no labels")
        names = labels.astype(str)
        known = np.unique(labels).astype(str).tolist()
        for label in args.label:
            if label not in known:
                some = ", ".join(known[:20]) + ", ..." * (len(known) > 20)
                raise ArgumentError(f"--label {label} is not in {args.data}, whose labels are {some}")
        chosen = np.flatnonzero(np.isin(names, args.label))
    if args.samples is not None:
        return chosen[pick("--samples", args.samples, len(chosen))]
    return chosen[: args.default_first if args.first is None else checks.integer("--first", args.first)]


def read_model_and_data(args: argparse.Namespace) -> tuple[Model, Any, np.ndarray | None]:
    """`(model, x, labels)` for a command that has both `add_model` and `add_data`."""
    x, labels = read_data(args)
    return read_model(args, x), x, labels


def add_backend(parser: argparse.ArgumentParser, *, dtype: bool = True) -> None:
    """--backend, --threads and, unless it is declined, --dtype."""
    group = parser.add_argument_group("where it runs")
    group.add_argument("--backend", choices=("auto", *BACKENDS), help="default: auto, a working GPU or else numba")
    if dtype:
        group.add_argument("--dtype", choices=("float32", "float64"), help="default: that of the basis")
    group.add_argument("--threads", type=int, metavar="N", help="the most CPU threads to use (default: all)")


def backend_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `simulate`, `encode` and their like, of the flags of `add_backend` that were given."""
    return given(args, "backend", "dtype", "threads")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace existing output, once the new one is whole")


def add_progress(parser: argparse.ArgumentParser) -> None:
    """--progress and --no-progress, which give `args.progress` as `progress=` takes it."""
    parser.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="show a progress bar (default: on a terminal)"
    )


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the named flags that the user gave, so that the defaults stay in one place: the Python function."""
    return {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}


def report(args: argparse.Namespace, facts: Any, text: str) -> None:
    """Print `facts` with --json, and otherwise `text`."""
    print(json_text(facts) if args.json else text)
