"""--mask: the weight of each value of DATA."""

import argparse

import numpy as np

from slca_sim.cli.flags.arrays import number_or_file
from slca_sim.data.loading import load_data
from slca_sim.model.arrays import Shape
from slca_sim.model.masks import mask_weights

MISSING = "missing"


def add_mask(group: "argparse._ArgumentGroup", *, weights: bool) -> None:
    """Without `weights`, it only masks what the data marks as missing."""
    if weights:
        meaning = "weights from 0 (unknown) to 1 for the data's values, or 'missing' to mask those that it lacks"
        group.add_argument("--mask", metavar=f"FILE|{MISSING}", help=meaning)
    else:
        group.add_argument("--mask", choices=[MISSING], help="mask the values that the data lacks")


def read_mask(args: argparse.Namespace, x: np.ndarray, whole: Shape, chosen: np.ndarray) -> np.ndarray | None:
    """Weights in the shape of `x`, which holds the `chosen` samples of data with the shape `whole`."""
    if args.mask == MISSING:
        return ~np.ma.getmaskarray(x)
    entry = number_or_file(args.mask)
    weights = _arranged(load_data(entry), whole, args) if isinstance(entry, str) else np.array(entry)
    if weights.ndim == len(whole) and len(weights) == whole[0]:
        weights = weights[chosen]
    return mask_weights(weights, None, x.shape, x.shape)


def _arranged(weights: np.ndarray, whole: Shape, args: argparse.Namespace) -> np.ndarray:
    """A file's weights with the axes of the data."""
    if weights.ndim == len(whole):
        moved = np.moveaxis(weights, args.sample_axis or 0, 0)
        if args.channels_first:
            return np.moveaxis(moved, 1, -1)
        if moved.shape == whole:
            return moved
    lacks_channels = len(whole) == 4 and weights.shape[-2:] == whole[1:3] and weights.shape != whole[1:]
    if lacks_channels and weights.ndim < len(whole):
        return weights[..., None]
    return weights.ravel() if len(whole) == 1 else weights
