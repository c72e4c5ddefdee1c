"""The samples that training draws: held out or not, in a seeded order, and read only when they are asked for."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.data.loading import load_images, open_data
from slca_sim.data.rows import Rows, to_grey
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import Recipe
from slca_sim.model.arrays import batches

# The uses of randomness. Each draw has its own stream, so that a resumed run has no generator to restore.
SPLIT, PATCHES, ORDER, START, REDRAW = range(5)


def stream(seed: int, use: int, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(use, *place)))


@dataclass(frozen=True, eq=False)
class Samples:
    """`read` takes positions and returns flat samples. They are shuffled, so the first few stand for all."""

    count: int
    shape: tuple[int, ...]
    read: Callable[[np.ndarray], np.ndarray]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def first(self, count: int) -> "Samples":
        return replace(self, count=min(self.count, count))

    def whole(self) -> np.ndarray:
        return self.read(np.arange(self.count))

    def blocks(self) -> Iterator[np.ndarray]:
        for part in batches(self.count, self.size):
            yield self.read(np.arange(part.start, part.stop))

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Samples":
        return replace(self, read=lambda positions: change(self.read(positions)))

    def fingerprint(self) -> str:
        """Tells one data set from another by its size and a random part of it."""
        digest = hashlib.sha256(repr((self.count, self.shape)).encode())
        for block in self.first(max(1, min(4096, 2**22 // self.size))).blocks():
            digest.update(block.tobytes())
        return digest.hexdigest()[:16]


def batch_positions(count: int, batch_size: int, seed: int, *place: int) -> Callable[[int], np.ndarray]:
    """The samples of each update. An epoch is a new permutation of all of them, and may end with a short batch."""
    order = lru_cache(1)(lambda epoch: stream(seed, ORDER, *place, epoch).permutation(count))

    def positions(update: int) -> np.ndarray:
        epoch, batch = divmod(update, math.ceil(count / batch_size))
        return order(epoch)[batch * batch_size : (batch + 1) * batch_size]

    return positions


def open_source(source: Any, recipe: Recipe, **options: Any) -> Any:
    """A file, folder or named data set as `split` takes it. `options` are those of `load_data`."""
    options["grey"] = options.get("grey") or recipe.data.grey
    # Pictures in a folder may differ in size.
    if recipe.data.patch and (source == "photos" or os.path.isdir(os.path.expanduser(source))):
        return load_images(source, **options)
    return open_data(source, **options)


def split(data: Any, recipe: Recipe) -> tuple[Samples, Samples]:
    """The training samples and the held-out ones, which are at most a twentieth and may be none."""
    if isinstance(data, str | os.PathLike):
        data = open_source(data, recipe)
    if recipe.data.patch:
        return _patches(_pictures(data), recipe)
    return _rows(_indexable(data), recipe)


def _indexable(data: Any) -> Any:
    """Arrays on disk, such as memory maps and h5py's datasets, stay there."""
    lazy = isinstance(data, Rows) or type(data).__module__.partition(".")[0] in ("h5py", "zarr")
    data = data if lazy and hasattr(data, "shape") else checks.real_array("data", data)
    if len(data.shape) < 2 or 0 in data.shape:
        raise ArgumentError(f"data has shape {data.shape}, but training needs (samples, *input_shape)")
    return data


def _tidy(x: Any, recipe: Recipe, labels: np.ndarray, item: str) -> np.ndarray:
    """Stacked samples or pictures in the recipe's dtype. `labels` are their places in the user's data."""
    x = checks.real_array("data", x)
    with np.errstate(over="ignore", invalid="ignore"):
        x = np.asarray(to_grey(x) if recipe.data.grey and x.shape[3:] == (3,) else x, recipe.dtype)
    finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not finite.all():
        raise ArgumentError(f"data has a value that is not a finite {recipe.dtype} in {item} {labels[~finite][0]}")
    return x


def _rows(data: Any, recipe: Recipe) -> tuple[Samples, Samples]:
    count = data.shape[0]
    order = stream(recipe.seed, SPLIT).permutation(count)
    shape = _tidy(data[:1], recipe, np.arange(1), "sample").shape[1:]
    if type(data) is np.ndarray and data.dtype.kind == "f":
        # Better now than an hour into the run.
        for part in batches(count, math.prod(shape)):
            _tidy(data[part], recipe, np.arange(part.start, part.stop), "sample")

    def subset(rows: np.ndarray) -> Samples:
        def read(positions: np.ndarray) -> np.ndarray:
            # HDF5 reads rows in increasing order only.
            wanted, back = np.unique(rows[positions], return_inverse=True)
            return _tidy(data[wanted], recipe, wanted, "sample").reshape(len(wanted), -1)[back]

        return Samples(len(rows), shape, read)

    held = min(recipe.data.held_out, count // 20)
    return subset(order[held:]), subset(order[:held])


def _pictures(data: Any) -> Any:
    if isinstance(data, list | tuple) and data and np.ndim(data[0]) >= 2:
        pictures = [checks.real_array("data", picture) for picture in data]
        if any(picture.ndim > 3 for picture in pictures):
            raise ArgumentError("data must hold pictures of (height, width[, channels]) to cut patches from")
        return np.stack(pictures) if len({picture.shape for picture in pictures}) == 1 else pictures
    data = _indexable(data)
    if len(data.shape) > 4:
        raise ArgumentError(f"data has shape {data.shape}, but pictures are (count, height, width[, channels])")
    return np.asarray(data)[None] if len(data.shape) == 2 else data


def _patches(pictures: Any, recipe: Recipe) -> tuple[Samples, Samples]:
    """Held-out patches share no pixel with the others: they come from a strip at the foot of each picture."""
    patch = recipe.data.patch
    listed = isinstance(pictures, list)
    shapes = [picture.shape for picture in pictures] if listed else [pictures.shape[1:]]
    if not listed and shapes[0][:2] == patch:
        return _rows(pictures, recipe)
    for index, shape in enumerate(shapes):
        if shape[0] < patch[0] or shape[1] < patch[1]:
            raise ArgumentError(
                f"data: picture {index} is {shape[0]}×{shape[1]}, smaller than the recipe's "
                f"{patch[0]}×{patch[1]} patches"
            )
    channels = {() if recipe.data.grey and shape[2:] == (3,) else shape[2:] for shape in shapes}
    if len(channels) > 1:
        raise ArgumentError("data mixes grey and colour pictures; set grey = true in the recipe's [data]")
    heights, widths = np.broadcast_to([shape[:2] for shape in shapes], (len(pictures), 2)).T
    strips = np.where(heights >= 3 * patch[0], np.maximum(patch[0], heights // 10), 0)
    if not strips.any():
        # Small pictures are held out whole.
        chosen = stream(recipe.seed, SPLIT).permutation(len(heights))[: len(heights) // 20]
        strips[chosen] = heights[chosen]
    cuts = heights - strips * (recipe.data.held_out > 0)
    shape = (*patch, *channels.pop())

    def subset(which: int, count: int, top: np.ndarray, bottom: np.ndarray) -> Samples:
        across = widths - patch[1] + 1
        places = np.maximum(bottom - top - patch[0] + 1, 0) * across
        ends = np.cumsum(places)
        drawn = stream(recipe.seed, PATCHES, which).choice(ends[-1], min(count, ends[-1]), replace=False)

        def read(positions: np.ndarray) -> np.ndarray:
            owners = np.searchsorted(ends, drawn[positions], side="right")
            rows, cols = np.divmod(drawn[positions] - (ends - places)[owners], across[owners])
            result = np.empty((len(positions), *shape), recipe.dtype)
            for owner in np.unique(owners):
                mine = owners == owner
                down = (top[owner] + rows[mine])[:, None, None] + np.arange(patch[0])[:, None]
                cut = np.asarray(pictures[int(owner)])[down, cols[mine][:, None, None] + np.arange(patch[1])]
                result[mine] = _tidy(cut, recipe, owners[mine], "picture")
            return result.reshape(len(positions), -1)

        return Samples(len(drawn), shape, read)

    return subset(0, recipe.data.patches, 0 * cuts, cuts), subset(1, recipe.data.held_out, cuts, heights)
