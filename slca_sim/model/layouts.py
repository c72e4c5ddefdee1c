"""Convolution kernels as other programs store them.

Only axes move. PyTorch correlates to find the drive, and SPORCO convolves to draw the image, which are each other's
transposes. So in both, as here, a coefficient draws its kernel as it is stored, and no kernel is flipped.
"""

from typing import NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.geometry import crossed

LAYOUTS = ("pytorch", "sporco")
OWN = "rows"
_AXES = {
    OWN: "(atoms, {window}[, channels])",
    "pytorch": "(atoms, channels, {window})",
    "sporco": "({window}[, channels], atoms)",
}
_LARGEST_SUGGESTED_GROUP = 32


class Kernels(NamedTuple):
    """One reading of an array."""

    layout: str
    stack: np.ndarray  # (atoms, *window, channels)

    @property
    def window(self) -> Shape:
        return self.stack.shape[1:-1]

    @property
    def channels(self) -> int:
        return self.stack.shape[-1]

    @property
    def is_square(self) -> bool:
        return len(self.window) == 2 and self.window[0] == self.window[1]

    def __str__(self) -> str:
        channels = "1 channel" if self.channels == 1 else f"{self.channels} channels"
        size = crossed(self.window) if len(self.window) == 2 else f"length {self.window[0]}"
        return f"{len(self.stack)} kernels of {size} with {channels}"


def readings(array: np.ndarray, dims: int) -> list[Kernels]:
    """In each layout that has as many axes as the array."""
    stacks = {layout: _stack(array, layout, dims) for layout in _AXES}
    return [Kernels(layout, stack) for layout, stack in stacks.items() if stack is not None]


def kernels_in(name: object, array: np.ndarray, layout: str, dims: int) -> Kernels:
    """The reading that a user has named. `name` starts the message if there is none."""
    stack = _stack(array, layout, dims)
    if stack is None:
        fix = " For signals, give dims 1." if dims == 2 and _stack(array, layout, 1) is not None else ""
        raise ArgumentError(f"{name} has shape {array.shape}, but with dims {dims} it needs {axes(layout, dims)}.{fix}")
    return Kernels(layout, stack)


def axes(layout: str, dims: int) -> str:
    return _AXES[layout].format(window="length" if dims == 1 else "height, width")


def shape_advice(shape: Shape, dims: int) -> str:
    """Sentences on each thing that an array of this shape may be, which was given as a `ConvLayer`'s basis."""
    others = [reading for reading in readings(np.broadcast_to(0, shape), dims) if reading.layout != OWN]
    likely = [reading for reading in others if reading.is_square or dims == 1]
    advice = [f"If it holds {one}, use ConvLayer.from_kernels(..., layout={one.layout!r})." for one in likely]
    if len(shape) == dims + 1:
        advice.append(f"If it is {shape[0]} atoms with one channel, use basis[:, None, ..., None].")
    if len(shape) == dims + 2:
        advice.append(f"If it is {shape[0]} groups of {shape[1]} with one channel, use basis[..., None].")
    if (len(shape), dims) == (4, 2):
        advice.append("For signals, pass dims=1.")
    return "".join(f" {sentence}" for sentence in advice)


def basis_of_kernels(kernels: object, layout: str, group_size: int, dims: int) -> np.ndarray:
    """(groups, members, *window, channels), from an array or a tensor."""
    if hasattr(kernels, "detach"):  # a module's weights, which NumPy can't read while they have a gradient
        kernels = kernels.detach().cpu()
    array = checks.real_array("kernels", kernels)
    layout = checks.choice("layout", layout, LAYOUTS)
    stack = kernels_in("kernels", array, layout, checks.integer("dims", dims, at_most=2)).stack
    return in_groups("kernels", stack, checks.integer("group_size", group_size), "group_size")


def in_groups(name: object, stack: np.ndarray, group_size: int, option: str) -> np.ndarray:
    """Each `group_size` neighbours of a stack of atoms as one group. `option` is what the user calls that size."""
    count = len(stack)
    if count % group_size:
        sizes = [str(size) for size in range(1, min(count, _LARGEST_SUGGESTED_GROUP) + 1) if count % size == 0]
        raise ArgumentError(
            f"{name}: its {count} atoms don't make whole groups of {group_size}. {option} may be {', '.join(sizes)}"
        )
    return np.ascontiguousarray(stack).reshape(count // group_size, group_size, *stack.shape[1:])


def _stack(array: np.ndarray, layout: str, dims: int) -> np.ndarray | None:
    other_axes = array.ndim - dims
    if layout == "pytorch":
        return np.moveaxis(array, 1, -1) if other_axes == 2 else None
    if other_axes == 3:
        if layout == OWN:  # a basis, which is in groups already
            return array.reshape(-1, *array.shape[2:])
        # SPORCO's solvers keep an axis of length 1 for the images, before that of the atoms.
        return _stack(array[..., 0, :], layout, dims) if array.shape[-2] == 1 else None
    if other_axes not in (1, 2):
        return None
    stack = array if layout == OWN else np.moveaxis(array, -1, 0)
    return stack[..., None] if other_axes == 1 else stack
