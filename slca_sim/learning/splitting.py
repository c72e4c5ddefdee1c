"""From the user's data to the samples that training learns from, and those that it holds out."""

import math
import os
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.data.loading import load_images, open_data
from slca_sim.data.rows import Rows
from slca_sim.errors import ArgumentError
from slca_sim.learning.patches import Patches
from slca_sim.learning.recipe import Recipe
from slca_sim.learning.samples import SAMPLES_PER_HELD_OUT, Draw, Samples, converted, stream
from slca_sim.model.arrays import batches
from slca_sim.storage.files import FilePath

TrainingData: TypeAlias = FilePath | ArrayLike | Rows | Sequence[np.ndarray]
Stack: TypeAlias = np.ndarray | Rows


def open_source(source: FilePath, recipe: Recipe, **options: object) -> Rows | list[np.ndarray]:
    """A file, folder or named data set as `split` takes it. `options` are those of `load_data`."""
    table_options = checks.given(columns=recipe.data.columns, label_column=recipe.data.label_column)
    reading: dict[str, Any] = table_options | options | {"grey": options.get("grey") or recipe.data.grey}
    # Pictures in a folder may differ in size.
    if recipe.data.patch and (source == "photos" or os.path.isdir(os.path.expanduser(source))):
        return load_images(source, **reading)
    return open_data(source, **reading)


def split(data: TrainingData, recipe: Recipe) -> tuple[Samples, Samples]:
    """The training samples and the held-out ones, which are at most a twentieth and may be none."""
    if isinstance(data, str | os.PathLike):
        data = open_source(data, recipe)
    if not recipe.data.patch:
        return _split_rows(_as_stack(data), recipe)
    pictures = _as_pictures(data)
    if not isinstance(pictures, list) and pictures.shape[1:3] == recipe.data.patch:
        return _split_rows(pictures, recipe)
    return Patches(pictures, recipe.data.patch, recipe).split()


def _as_stack(data: object) -> Stack:
    """Arrays on disk, such as memory maps and h5py's datasets, stay there."""
    stack: Stack
    if isinstance(data, Rows):
        stack = data
    elif type(data).__module__.partition(".")[0] in ("h5py", "zarr") and hasattr(data, "shape"):
        stack = _rows_of(cast(np.ndarray, data))
    else:
        stack = checks.real_array("data", data)
    if len(stack.shape) < 2 or 0 in stack.shape:
        raise ArgumentError(f"data has shape {stack.shape}, but training needs (samples, *input_shape)")
    return stack


def _rows_of(stored: np.ndarray) -> Rows:
    """For an array of h5py or Zarr. What is read from one has lost its attributes, so they are heeded here."""

    def read(positions: np.ndarray) -> np.ndarray:
        x = checks.real_array("data", stored[positions])
        checks.refuse_undecoded("data", stored, x)
        return x

    return Rows("data", stored.shape, stored.dtype, read)


def _as_pictures(data: object) -> Stack | list[np.ndarray]:
    """A stack if they are of one shape, and otherwise a list."""
    if isinstance(data, list | tuple) and data and np.ndim(data[0]) >= 2:
        pictures = [checks.real_array("data", picture) for picture in data]
        if any(picture.ndim > 3 for picture in pictures):
            raise ArgumentError("data must hold pictures of (height, width[, channels]) to cut patches from")
        shapes = {picture.shape for picture in pictures}
        return np.stack(pictures) if len(shapes) == 1 else pictures
    stack = _as_stack(data)
    if len(stack.shape) > 4:
        raise ArgumentError(f"data has shape {stack.shape}, but pictures are (count, height, width[, channels])")
    return np.asarray(stack)[None] if len(stack.shape) == 2 else stack


def _split_rows(stack: Stack, recipe: Recipe) -> tuple[Samples, Samples]:
    count = stack.shape[0]
    shape = converted(stack[:1], recipe, np.arange(1), "sample").shape[1:]
    if type(stack) is np.ndarray and stack.dtype.kind == "f":
        # A NaN is better found now than an hour into the run.
        for part in batches(count, math.prod(shape)):
            converted(stack[part], recipe, np.arange(part.start, part.stop), "sample")

    def subset(rows: np.ndarray) -> Samples:
        def read(positions: np.ndarray) -> np.ndarray:
            # A file is read quickest in its own order.
            increasing, as_asked = np.unique(rows[positions], return_inverse=True)
            x = converted(stack[increasing], recipe, increasing, "sample")
            return x.reshape(len(increasing), -1)[as_asked]

        return Samples(len(rows), shape, read)

    order = stream(recipe.seed, Draw.SPLIT).permutation(count)
    held_out = min(recipe.data.held_out, count // SAMPLES_PER_HELD_OUT)
    return subset(order[held_out:]), subset(order[:held_out])
