"""Fitting a model's preprocessing to the training samples."""

import numpy as np

from slca_sim.data.rows import require_room
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import PreprocessingRecipe, Recipe
from slca_sim.learning.samples import Samples
from slca_sim.model.preprocessing import Preprocessing


def survey(samples: Samples) -> Samples:
    """The random part of the samples that statistics are taken from."""
    return samples.first(max(64, min(60_000, 2**26 // samples.size)))


def value_range(samples: Samples) -> list[float]:
    ranges = np.array([(block.min(), block.max()) for block in survey(samples).blocks()])
    return [float(ranges.min()), float(ranges.max())]


def fit_preprocessing(recipe: Recipe, samples: Samples) -> Preprocessing | None:
    wanted = recipe.preprocessing
    samples = survey(samples)
    if wanted == PreprocessingRecipe(noise_floor=wanted.noise_floor):
        return None
    stages: dict = {"remove_dc": wanted.remove_dc}

    def so_far() -> Samples:
        return samples.mapped(lambda x: Preprocessing(**stages).apply(x.astype(np.float64)))

    if wanted.centre:
        mean = sum(block.sum(axis=0) for block in so_far().blocks()) / samples.count
        # One number for a convolutional layer, which must take images of any size.
        stages["mean"] = np.mean(mean) if recipe.layers[0].kernel else mean
    if wanted.whiten or isinstance(wanted.scale, str):
        raw = sum(np.square(block, dtype=np.float64).sum() for block in samples.first(256).blocks())
        if sum(np.vdot(block, block) for block in so_far().blocks()) <= 1e-20 * raw:
            raise ArgumentError("data does not vary, so it can't be whitened or scaled to unit variance")
    if wanted.whiten:
        require_room("preprocessing.whiten", (4, samples.size, samples.size), np.float64)
        variances, axes = np.linalg.eigh(sum(block.T @ block for block in so_far().blocks()) / samples.count)
        # Whitening after a Wiener filter: components weaker than the floor fade instead of being blown up.
        gains = np.sqrt(np.maximum(variances, 0)) / (variances + wanted.noise_floor * variances.mean())
        stages["whitening"] = axes * (gains * (variances > 1e-10 * variances[-1])) @ axes.T
    if not isinstance(wanted.scale, str):
        return Preprocessing(**stages, scale=wanted.scale)
    square = sum(np.vdot(block, block) for block in so_far().blocks()) / (samples.count * samples.size)
    return Preprocessing(**stages, scale=float(square) ** -0.5)
