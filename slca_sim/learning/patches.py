"""Patches of whole pictures as samples, cut only when they are asked for."""

import math

import numpy as np

from slca_sim.data.rows import Rows
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import Recipe
from slca_sim.learning.samples import SAMPLES_PER_HELD_OUT, Draw, Samples, converted, stream
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape
from slca_sim.model.geometry import crossed

STRIPS_PER_PICTURE = 10  # the held-out strip is a tenth of a picture's height, or one patch
LEAST_PATCHES_DOWN = 3  # a picture that is lower than this many patches can't spare a strip


class Patches:
    """Held-out patches share no pixel with the others: they come from a strip at the foot of each picture.

    A `size` of one number cuts signals. They count as pictures of one column, so that the strip is their end.
    """

    def __init__(self, pictures: np.ndarray | Rows | list[np.ndarray], size: Shape, recipe: Recipe) -> None:
        self._pictures = pictures
        self._recipe = recipe
        self._dims = len(size)
        self._patch_height = size[0]
        self._patch_width = math.prod(size[1:])
        shapes = [picture.shape for picture in pictures] if isinstance(pictures, list) else [pictures.shape[1:]]
        self._check_sizes(shapes, size)
        self._shape = (*size, *self._channels(shapes))
        sizes = np.broadcast_to([(shape[0], math.prod(shape[1 : self._dims])) for shape in shapes], (len(pictures), 2))
        self._heights, self._widths = sizes.T

    def split(self) -> tuple[Samples, Samples]:
        """The training patches and the held-out ones."""
        wanted = self._recipe.data
        borders = self._heights - self._strip_heights() if wanted.held_out else self._heights
        training = self._drawn(wanted.patches, np.zeros_like(borders), borders, stream_index=0)
        held_out = self._drawn(wanted.held_out, borders, self._heights, stream_index=1)
        return training, held_out

    def _check_sizes(self, shapes: list[Shape], size: Shape) -> None:
        for index, shape in enumerate(shapes):
            if np.any(np.less(shape[: self._dims], size)):
                raise ArgumentError(
                    f"data: {self._item} {index} is {crossed(shape[: self._dims])}, smaller than the recipe's "
                    f"{crossed(size)} patches"
                )

    @property
    def _item(self) -> str:
        return "signal" if self._dims == 1 else "picture"

    def _channels(self, shapes: list[Shape]) -> Shape:
        """The last axis of a patch, or none for grey."""
        found = {() if self._recipe.data.grey and shape[2:] == (3,) else shape[self._dims :] for shape in shapes}
        if len(found) > 1 and self._dims == 1:
            raise ArgumentError("data has signals that differ in their channels")
        if len(found) > 1:
            raise ArgumentError("data mixes grey and colour pictures; set grey = true in the recipe's [data]")
        return found.pop()

    def _strip_heights(self) -> np.ndarray:
        heights = self._heights
        tall_enough = heights >= LEAST_PATCHES_DOWN * self._patch_height
        strips = np.where(tall_enough, np.maximum(self._patch_height, heights // STRIPS_PER_PICTURE), 0)
        if not strips.any():
            # Small pictures are held out whole.
            order = stream(self._recipe.seed, Draw.SPLIT).permutation(len(heights))
            chosen = order[: len(heights) // SAMPLES_PER_HELD_OUT]
            strips[chosen] = heights[chosen]
        return strips

    def _drawn(self, count: int, tops: np.ndarray, bottoms: np.ndarray, stream_index: int) -> Samples:
        """Up to `count` different patches from between these rows of each picture."""
        # Every place for a patch has a number, which runs through one picture after another.
        places_across = self._widths - self._patch_width + 1
        places_down = np.maximum(bottoms - tops - self._patch_height + 1, 0)
        places = places_down * places_across
        ends = np.cumsum(places)
        starts = ends - places
        count = min(count, int(ends[-1]))
        require_memory(count * ends.itemsize, f"data: a list of {count:,} patches", "Lower patches or held_out.")
        drawn = stream(self._recipe.seed, Draw.PATCHES, stream_index).choice(ends[-1], count, replace=False)

        def read(positions: np.ndarray) -> np.ndarray:
            owners = np.searchsorted(ends, drawn[positions], side="right")
            rows, cols = np.divmod(drawn[positions] - starts[owners], places_across[owners])
            return self._cut(owners, tops[owners] + rows, cols)

        return Samples(len(drawn), self._shape, read)

    def _cut(self, owners: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """Flat patches, from each one's picture and top left corner."""
        result = np.empty((len(owners), *self._shape), self._recipe.dtype)
        for owner in np.unique(owners):
            owned = owners == owner
            down = rows[owned][:, None, None] + np.arange(self._patch_height)[:, None]
            across = cols[owned][:, None, None] + np.arange(self._patch_width)
            picture = np.asarray(self._pictures[int(owner)])
            patches = picture[down[..., 0]] if self._dims == 1 else picture[down, across]
            result[owned] = converted(patches, self._recipe, owners[owned], self._item)
        return result.reshape(len(owners), -1)
