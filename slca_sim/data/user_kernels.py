"""Convolution kernels that were made elsewhere, arranged as (groups, members, *window, channels)."""

import numpy as np

from slca_sim.checks import choice, integer
from slca_sim.data.loading import load_stored
from slca_sim.errors import ArgumentError
from slca_sim.model import layouts
from slca_sim.model.arrays import Shape
from slca_sim.model.layouts import LAYOUTS, OWN, Kernels
from slca_sim.storage.files import FilePath

LAYOUT_OF_SIDE = {"rows": OWN, "columns": "sporco"}


def load_kernels(
    source: FilePath,
    *,
    group_size: int,
    input_shape: Shape | None,
    dims: int = 2,
    atoms: str | None = None,
    layout: str | None = None,
) -> np.ndarray:
    """Read kernels from any array format, without rescaling them. Each `group_size` in a row form a group.

    `layout` names the program that stored them, or `atoms` says whether the first axis or the last counts them.
    With neither, `input_shape`, the shape of one sample of the data, must settle it.
    """
    group_size = integer("group_size", group_size)
    dims = integer("dims", dims, at_most=2)
    if atoms is not None and layout is not None:
        raise ArgumentError("atoms and layout both say how the kernels are stored; give one")
    if layout is not None:
        layout = choice("layout", layout, LAYOUTS)
    elif atoms is not None:
        layout = LAYOUT_OF_SIDE[choice("atoms", atoms, LAYOUT_OF_SIDE)]

    array = load_stored(source)
    if layout is not None:
        readings = [layouts.kernels_in(f"{source}:", array, layout, dims)]
    else:
        readings = layouts.readings(array, dims) or [layouts.kernels_in(f"{source}:", array, OWN, dims)]
    fitting = [reading for reading in readings if input_shape is None or _fits(reading, input_shape)]
    if not fitting:
        assert input_shape is not None
        raise _misfit(source, array, readings, input_shape)
    return layouts.in_groups(source, _only_reading(source, array.shape, fitting).stack, group_size, "--group-size")


def convolution_hint(array: np.ndarray, sample: Shape) -> str | None:
    """For an array that is no dense basis for such samples: how to give it as kernels, if it looks like some."""
    square = [reading for reading in layouts.readings(array, 2) if reading.is_square]
    along_a_line = layouts.readings(array, 1) if array.ndim == 3 else []
    for shape, also in ((sample, ""), (_channels_last(sample), " and --channels-first")):
        for dims, readings in ((2, square), (1, along_a_line)):
            inside = [one for one in readings if _fits(one, shape) and np.all(np.less(one.window, shape[:dims]))]
            if inside:
                return f"It may hold {_alternatives(inside)}: for a convolution, use that flag with --dims {dims}{also}"
    if array.ndim > 3 and (pictures := [reading for reading in square if reading.channels in (1, 3)]):
        return (
            f"It may hold {_alternatives(pictures)}: for a convolution, use that flag with --dims 2, "
            "and larger images with as many channels"
        )
    return None


def _channels_last(sample: Shape) -> Shape:
    return (*sample[1:], sample[0])


def _fits(reading: Kernels, sample: Shape) -> bool:
    """By their channels. With padding, a window may be larger than the sample."""
    dims = len(reading.window)
    return len(sample) >= dims and (sample[dims:] or (1,)) == (reading.channels,)


def _only_reading(source: FilePath, shape: Shape, fitting: list[Kernels]) -> Kernels:
    """Our own layout needs no flag where it alone makes the kernels square."""
    first = fitting[0]
    if all(np.array_equal(first.stack, other.stack) for other in fitting[1:]):
        return first
    if [reading.layout for reading in fitting if reading.is_square] == [OWN]:
        return first
    raise ArgumentError(
        f"{source}: has shape {shape}, so it may hold {_alternatives(fitting)}. Say which, by that flag or its key in "
        "a study"
    )


def _misfit(source: FilePath, array: np.ndarray, tried: list[Kernels], sample: Shape) -> ArgumentError:
    fault = f"{source}: has shape {array.shape}, which does not fit data whose samples have shape {sample}."
    dims = len(tried[0].window)
    if others := [reading for reading in layouts.readings(array, dims) if _fits(reading, sample)]:
        return ArgumentError(f"{fault} It would as {_alternatives(others)}")
    fix = ""
    if len(sample) == dims + 1 and any(_fits(reading, _channels_last(sample)) for reading in tried):
        fix = ". The data seems to have its channels first: use --channels-first"
    elif dims == 2 and sample[2:] == (3,) and any(reading.channels == 1 for reading in tried):
        fix = ". The data seems to be in colour and the kernels grey: use --grey"
    return ArgumentError(f"{fault} It reads as {_alternatives(tried)}{fix}")


def _alternatives(readings: list[Kernels]) -> str:
    return " or ".join(f"{reading} ({_flag(reading)})" for reading in readings)


def _flag(reading: Kernels) -> str:
    return "--atoms rows" if reading.layout == OWN else f"--layout {reading.layout}"
