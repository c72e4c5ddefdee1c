"""DATA, with the flags that say how to read it and which of its samples to take."""

import argparse
from typing import Any, NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.cli.flags.general import given
from slca_sim.cli.flags.masks import add_mask, read_mask
from slca_sim.cli.flags.values import index_list, name_list, pick, whole_number
from slca_sim.data.loading import open_data
from slca_sim.errors import ArgumentError
from slca_sim.model.stimulus import BETWEEN, Frames

READER_FLAGS = ("grey", "divide_by", "sample_axis", "channels_first", "columns", "label_column")
CHOOSING_FLAGS = ("first", "samples", "label", "frame_time")
MOST_LISTED_LABELS = 20


class Samples(NamedTuple):
    x: np.ndarray
    labels: np.ndarray | None
    mask: np.ndarray | None = None  # like `x`, which may be NaN where this is 0


def add_data(
    parser: argparse.ArgumentParser, *, first: int | None = None, frames: bool = False, mask: bool = False
) -> argparse.Action:
    """`first` is how many samples are taken when the user chooses none. `frames` and `mask` offer those flags."""
    data = parser.add_argument(
        "data", metavar="DATA", help="a data set's name, a file, FILE:KEY, or a folder of images"
    )
    group = parser.add_argument_group("the data")
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--first", type=whole_number, metavar="N", help=f"take the first N samples (default: {first or 'all'})"
    )
    either.add_argument("--samples", type=index_list, metavar="I,J:K", help="take the samples with these indices")
    group.add_argument("--label", type=name_list, help="count only the samples with these labels: 7 or 3,8")
    add_reader_flags(group)
    if mask:
        add_mask(group, weights=True)
    if frames:
        group.add_argument("--frame-time", type=float, metavar="T", help="show the samples in turn, each for this long")
        group.add_argument("--between", choices=BETWEEN, help="how one of those becomes the next (default: hold)")
    parser.set_defaults(default_first=first)
    return data


def add_reader_flags(group: "argparse._ArgumentGroup") -> None:
    """The flags that say how to read a file. They are all that a command needs if it chooses no samples."""
    group.add_argument("--grey", action="store_true", default=None, help="turn colour into grey")
    group.add_argument("--divide-by", type=float, metavar="N", help="divide the values, such as pixels by 255")
    group.add_argument(
        "--sample-axis", type=whole_number, metavar="AXIS", help="the axis that counts the samples (default: 0)"
    )
    group.add_argument(
        "--channels-first",
        action="store_true",
        default=None,
        help="a sample's first axis is its channels, as in PyTorch",
    )
    group.add_argument(
        "--columns", type=name_list, metavar="A,I:J", help="a table's columns of data, by name or by position from 0"
    )
    group.add_argument("--label-column", metavar="COLUMN", help="the name or position of a table's column of labels")


def reader_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for `load_data`, `open_data` and `load_images`."""
    # Under a mask from a file, too, a value may be missing where its weight is 0.
    return given(args, *READER_FLAGS) | ({"missing": "mask"} if given(args, "mask") else {})


def read_data(args: argparse.Namespace) -> Samples:
    """The samples that `--label`, and then `--first` or `--samples`, leave."""
    rows, labels = open_data(args.data, labels=True, **reader_options(args))
    if len(rows.shape) == 1 and not given(args, *CHOOSING_FLAGS):  # a lone vector is one sample
        labels = None
        chosen = np.arange(len(rows))
    else:
        chosen = _chosen(args, len(rows), labels)
    x = rows[chosen]
    mask = read_mask(args, x, rows.shape, chosen) if given(args, "mask") else None
    return Samples(np.ma.getdata(x), None if labels is None else labels[chosen], mask)


def _chosen(args: argparse.Namespace, count: int, labels: np.ndarray | None) -> np.ndarray:
    chosen = with_labels(args.label, labels, args.data) if args.label else np.arange(count)
    if args.samples is not None:
        return chosen[pick("--samples", args.samples, len(chosen))]
    if args.first is not None:
        return chosen[: checks.integer("--first", args.first)]
    return chosen[: args.default_first]


def with_labels(wanted: list[str], labels: np.ndarray | None, source: str) -> np.ndarray:
    """The indices of the samples that have one of the labels of `--label`."""
    if labels is None:
        raise ArgumentError(f"--label chooses by label, but {source} has no labels")
    known = np.unique(labels).astype(str).tolist()
    for label in wanted:
        if label not in known:
            more = ", ..." if len(known) > MOST_LISTED_LABELS else ""
            listed = ", ".join(known[:MOST_LISTED_LABELS]) + more
            raise ArgumentError(f"--label {label} is not in {source}, whose labels are {listed}")
    return np.flatnonzero(np.isin(labels.astype(str), wanted))


def shown_in_turn(samples: Samples, args: argparse.Namespace) -> tuple[Frames, np.ndarray | None]:
    """The samples as the frames of `--frame-time`, and their mask."""
    x = samples.x
    times = checks.number("--frame-time", args.frame_time, above=0) * np.arange(len(x))
    shape = (len(x), 1, *(x.shape[1:] or (1,)))
    frames = Frames(x.reshape(shape), times, **given(args, "between"))
    return frames, None if samples.mask is None else samples.mask.reshape(shape)
