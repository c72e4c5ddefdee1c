"""A basis that was made elsewhere, arranged as (groups, members, *input_shape)."""

import math
from collections.abc import Sequence

import numpy as np

from slca_sim.checks import choice, integer
from slca_sim.data.loading import load_stored
from slca_sim.data.user_kernels import convolution_hint
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.layouts import in_groups
from slca_sim.storage.files import FilePath

SIDES = ("rows", "columns")


def load_basis(
    source: FilePath, *, group_size: int, atoms: str | None = None, input_shape: Sequence[int] | None = None
) -> np.ndarray:
    """Read atoms from any array format, without rescaling them. Each `group_size` in a row form a group.

    `atoms` is `"rows"` if the array's first axis counts the atoms, and `"columns"` if its last does. Left out, it is
    settled by `input_shape`, the shape of one sample of the data, where only one reading fits that.
    An array that is already `(groups, members, *input_shape)` stays as it is.
    """
    group_size = integer("group_size", group_size)
    sides = SIDES if atoms is None else (choice("atoms", atoms, SIDES),)
    sample = None if input_shape is None else tuple(integer("input_shape", size) for size in input_shape)
    stack = _atom_stack(source, group_size, sides, sample)
    return in_groups(source, stack, group_size, "--group-size").reshape(-1, group_size, *(sample or stack.shape[1:]))


def _atom_stack(source: FilePath, group_size: int, sides: Sequence[str], sample: Shape | None) -> np.ndarray:
    """The stored array with its atoms on the first axis, if only one reading fits."""
    array = load_stored(source)
    readings = _readings(array, group_size, sample)
    fitting = {side: stack for side, stack in readings.items() if side in sides and _fits(stack.shape[1:], sample)}
    if len(fitting) == 2 and not np.array_equal(fitting["rows"], fitting["columns"]):
        ways = " or ".join(f"{len(stack)} {side} of shape {stack.shape[1:]}" for side, stack in fitting.items())
        raise ArgumentError(
            f"{source}: has shape {array.shape}, so its atoms may be {ways}. Say which with --atoms rows|columns "
            "(atoms= in Python)"
        )
    if not fitting and sample is not None:
        raise ArgumentError(
            f"{source}: the basis has shape {array.shape}, which does not fit data whose samples have shape {sample} "
            f"({math.prod(sample)} values). {_likely_fix(array, readings, sides, sample)}"
        )
    return next(iter(fitting.values()))


def _readings(array: np.ndarray, group_size: int, sample: Shape | None) -> dict[str, np.ndarray]:
    """The array as a stack of atoms, read each way."""
    if array.ndim == 1:
        return {"rows": array[None], "columns": array[None]}
    rows = array
    if array.ndim > 2 and array.shape[1] == group_size and _fits(array.shape[2:], sample):
        rows = array.reshape(-1, *array.shape[2:])
    return {"rows": rows, "columns": np.moveaxis(array, -1, 0)}


def _fits(atom: Shape, sample: Shape | None) -> bool:
    """Either may be flattened, but a 16x8 atom is not an 8x16 one."""
    if sample is None:
        return True
    atom_axes = [size for size in atom if size > 1]
    sample_axes = [size for size in sample if size > 1]
    one_is_flat = min(len(atom_axes), len(sample_axes)) == 1
    return atom_axes == sample_axes or (one_is_flat and math.prod(atom) == math.prod(sample))


def _likely_fix(array: np.ndarray, readings: dict[str, np.ndarray], sides: Sequence[str], sample: Shape) -> str:
    shape = array.shape
    for side, stack in readings.items():
        if side not in sides and _fits(stack.shape[1:], sample):
            return f"Its atoms seem to be {side}: use --atoms {side}"
    if len(shape) > 2 and _fits(shape[2:], sample):
        return f"It seems to be grouped already: use --group-size {shape[1]}"
    size = math.prod(sample)
    lengths = [readings[side][0].size for side in sides]
    if size in lengths:
        return "The sizes agree but the axes differ: transpose the atoms or the data"
    if sample[-1:] == (3,) and size // 3 in lengths:
        return "The data seems to be in colour and the basis grey: use --grey"
    if as_kernels := convolution_hint(array, sample):
        return f"{as_kernels}. For a dense layer, crop or resize the data to the size of an atom"
    if size - 1 in lengths:
        return "The data has one value too many: if that is a label, name its column label, or use --label-column"
    if size + 1 in lengths:
        return "The atoms have one value too many: remove the index column or header row from the basis"
    return (
        f"Its atoms have {' or '.join(map(str, dict.fromkeys(lengths)))} values: crop or resize the data to match, "
        "or use --sample-axis if the data's samples are not on its first axis"
    )
