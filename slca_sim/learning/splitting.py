"""From the user's data to the samples that training learns from, and those that it holds out."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.data.loading import load_images, open_data
from slca_sim.data.rows import Rows
from slca_sim.errors import ArgumentError
from slca_sim.learning.masking import Weighted, grey_weights, weighted_array, weighted_rows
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


class PictureList(NamedTuple):
    """As `Weighted`, for pictures that differ in size."""

    values: list[np.ndarray]
    weights: list[np.ndarray] | None


class Split(NamedTuple):
    training: Samples
    held_out: Samples  # at most a twentieth, and perhaps none


def split(data: TrainingData, recipe: Recipe, mask: ArrayLike | None = None) -> Split:
    if isinstance(data, str | os.PathLike):
        data = open_source(data, recipe)
    values, weights = _taken_apart(data, recipe, mask)
    parts = _cut(values, recipe)
    if weights is None:
        return parts
    if recipe.data.grey:
        weights = _in_grey(weights)
    # The draws depend on the seed and the shapes alone, so the mask is cut in the same places.
    masks = _cut(weights, recipe)
    return Split(parts.training.masked(masks.training.read), parts.held_out.masked(masks.held_out.read))


def _taken_apart(data: object, recipe: Recipe, mask: ArrayLike | None) -> Weighted | PictureList:
    if not recipe.data.patch:
        return _as_stack(data, mask)
    return _as_signals(data, mask) if recipe.layers[0].dims == 1 else _as_pictures(data, mask)


def _cut(data: Stack | list[np.ndarray], recipe: Recipe) -> Split:
    patch = recipe.data.patch[: recipe.layers[0].dims] if recipe.data.patch else ()
    if not isinstance(data, list) and data.shape[1 : 1 + len(patch)] == patch:
        return _split_rows(data, recipe)
    assert patch
    return Split(*Patches(data, patch, recipe).split())


def _in_grey(weights: np.ndarray | list[np.ndarray]) -> np.ndarray | list[np.ndarray]:
    if isinstance(weights, list):
        return [grey_weights(one) if one.ndim == 3 else one for one in weights]
    return grey_weights(weights) if weights.ndim == 4 else weights


def _as_stack(data: object, mask: ArrayLike | None) -> Weighted:
    """Arrays on disk, such as memory maps and h5py's datasets, stay there."""
    if type(data).__module__.partition(".")[0] in ("h5py", "zarr") and hasattr(data, "shape"):
        data = _rows_of(cast(np.ndarray, data))
    stack = weighted_rows(data, mask) if isinstance(data, Rows) else weighted_array(data, mask)
    shape = stack.values.shape
    if len(shape) < 2 or 0 in shape:
        raise ArgumentError(f"data has shape {shape}, but training needs (samples, *input_shape)")
    return stack


def _rows_of(stored: np.ndarray) -> Rows:
    """For an array of h5py or Zarr. What is read from one has lost its attributes, so they are heeded here."""

    def read(positions: np.ndarray) -> np.ndarray:
        x = checks.real_array("data", stored[positions])
        checks.refuse_undecoded("data", stored, x)
        return x

    return Rows("data", stored.shape, stored.dtype, read)


def _as_pictures(data: object, mask: ArrayLike | None) -> Weighted | PictureList:
    """A stack if they are of one shape, and otherwise a list."""
    if isinstance(data, list | tuple) and data and np.ndim(data[0]) >= 2:
        pictures = [weighted_array(picture, None).values for picture in data]
        if any(picture.ndim > 3 for picture in pictures):
            raise ArgumentError("data must hold pictures of (height, width[, channels]) to cut patches from")
        if len({picture.shape for picture in pictures}) > 1:
            return _picture_list(data, mask)
    values, weights = _as_stack(data, mask)
    if values.ndim > 4:
        raise ArgumentError(f"data has shape {values.shape}, but pictures are (count, height, width[, channels])")
    if values.ndim > 2:
        return Weighted(values, weights)
    return Weighted(np.asarray(values)[None], None if weights is None else weights[None])


def _as_signals(data: object, mask: ArrayLike | None) -> Weighted | PictureList:
    """Likewise. A lone vector is one signal."""
    if isinstance(data, list | tuple) and len({np.shape(signal) for signal in data}) > 1:
        if not all(np.ndim(signal) in (1, 2) for signal in data):
            raise ArgumentError("data must hold signals of (length[, channels]) to cut patches from")
        return _picture_list(data, mask)
    if np.ndim(cast(ArrayLike, data)) == 1:
        data = [data[:] if isinstance(data, Rows) else data]
    stack = _as_stack(data, mask)
    if stack.values.ndim > 3:
        raise ArgumentError(f"data has shape {stack.values.shape}, but signals are (count, length[, channels])")
    return stack


def _picture_list(data: Sequence[object], mask: ArrayLike | None) -> PictureList:
    if mask is not None:
        raise ArgumentError("mask can't fit pictures that differ in size; pass each picture as a masked array")
    pictures = [weighted_array(picture, None) for picture in data]
    values = [np.asarray(picture.values) for picture in pictures]
    if all(picture.weights is None for picture in pictures):
        return PictureList(values, None)
    weights = [np.ones(one.values.shape, bool) if one.weights is None else one.weights for one in pictures]
    return PictureList(values, weights)


def _split_rows(stack: Stack, recipe: Recipe) -> Split:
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
    return Split(subset(order[held_out:]), subset(order[:held_out]))
