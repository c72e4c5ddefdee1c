"""Moved copies of images, from which a link learns what stays the same."""

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import MovesRecipe
from slca_sim.learning.samples import Draw, Samples, stream

WARP_KNOTS = 4  # along each side


def moved_copies(samples: Samples, moves: MovesRecipe, seed: int) -> Samples:
    """One copy of each sample. Its move follows from the seed and its position alone."""
    from scipy import ndimage

    if len(samples.shape) not in (2, 3) or min(samples.shape[:2]) < 2:
        raise ArgumentError(
            f"moves needs images of (height, width[, channels]), but data has samples of shape {samples.shape}"
        )
    size = samples.shape[:2]
    centre = (np.array(size)[:, None, None] - 1) / 2
    offsets = np.indices(size) - centre
    down, across = (ndimage.zoom(np.eye(WARP_KNOTS), (side / WARP_KNOTS, 1)) for side in size)

    def source_pixels(position: int) -> np.ndarray:
        rng = stream(seed, Draw.MOVES, position)
        placed = np.tensordot(_distortion(moves, rng), offsets, 1) + centre
        shift = rng.uniform(-moves.shift, moves.shift, (2, 1, 1))
        knots = rng.normal(0, moves.warp, (2, WARP_KNOTS, WARP_KNOTS))
        return placed + shift + down @ knots @ across.T

    def read(positions: np.ndarray) -> np.ndarray:
        images = samples.read(positions).reshape(len(positions), *size, -1)
        copies = np.empty_like(images)
        for position, image, copy in zip(positions.tolist(), images, copies, strict=True):
            pixels = source_pixels(position)
            for channel in range(image.shape[-1]):
                copy[..., channel] = ndimage.map_coordinates(image[..., channel], pixels, order=1, mode="nearest")
        return copies.reshape(len(positions), -1)

    return Samples(samples.count, samples.shape, read)


def _distortion(moves: MovesRecipe, rng: np.random.Generator) -> np.ndarray:
    """A random matrix that scales each axis, slants and turns."""
    stretch = np.diag((1 + moves.scale) ** rng.uniform(-1, 1, 2))
    stretch[1, 0] = rng.uniform(-moves.shear, moves.shear)
    angle = np.radians(rng.uniform(-moves.turn, moves.turn))
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ stretch


def with_copies(samples: Samples, copies: Samples) -> Samples:
    """Each sample, followed by its copy."""

    def read(positions: np.ndarray) -> np.ndarray:
        originals, is_copy = np.divmod(positions, 2)
        return np.where(is_copy[:, None], copies.read(originals), samples.read(originals))

    return Samples(2 * samples.count, samples.shape, read)
