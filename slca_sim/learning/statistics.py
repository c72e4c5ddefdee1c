"""Fitting a model's preprocessing to the training samples."""

from dataclasses import replace

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import PreprocessingRecipe, Recipe
from slca_sim.learning.samples import Samples
from slca_sim.machine import require_memory
from slca_sim.model.preprocessing import Preprocessing

# Statistics come from so many samples, or from fewer if they would pass a budget of numbers.
SURVEY_SAMPLES = 60_000
SURVEY_NUMBERS = 2**26
SMALLEST_SURVEY = 64

# Less than these is rounding: what is left of the squares of a few raw samples, and of the largest variance.
RAW_SAMPLES = 256
LEAST_VARIATION = 1e-20
LEAST_VARIANCE = 1e-10

WHITENING_MATRICES = 4  # held at once


def value_range(samples: Samples) -> list[float]:
    ranges = np.array([(block.min(), block.max()) for block in _survey(samples).blocks()])
    return [float(ranges.min()), float(ranges.max())]


def fit_preprocessing(recipe: Recipe, samples: Samples) -> Preprocessing | None:
    """Each stage is fitted to what the stages before it leave."""
    wanted = recipe.preprocessing
    if wanted == PreprocessingRecipe(noise_floor=wanted.noise_floor):
        return None
    raw = _survey(samples)
    fitted = Preprocessing(remove_dc=wanted.remove_dc)
    if wanted.centre:
        mean = sum(block.sum(axis=0) for block in _after(fitted, raw).blocks()) / raw.count
        # One number for a convolutional layer, which must take images of any size.
        fitted = replace(fitted, mean=np.asarray(np.mean(mean) if recipe.layers[0].kernel else mean))
    if wanted.whiten or isinstance(wanted.scale, str):
        _check_varies(raw, _after(fitted, raw))
    if wanted.whiten:
        fitted = replace(fitted, whitening=_whitening(_after(fitted, raw), wanted.noise_floor))
    if not isinstance(wanted.scale, str):
        return replace(fitted, scale=wanted.scale)
    mean_square = _sum_of_squares(_after(fitted, raw)) / (raw.count * raw.size)
    return replace(fitted, scale=mean_square**-0.5)


def _survey(samples: Samples) -> Samples:
    """The random part of the samples that statistics are taken from."""
    return samples.first(max(SMALLEST_SURVEY, min(SURVEY_SAMPLES, SURVEY_NUMBERS // samples.size)))


def _after(preprocessing: Preprocessing, samples: Samples) -> Samples:
    return samples.mapped(lambda x: preprocessing.apply(x.astype(np.float64)))


def _sum_of_squares(samples: Samples) -> float:
    blocks = (block.astype(np.float64, copy=False) for block in samples.blocks())
    return float(sum(np.vdot(block, block) for block in blocks))


def _check_varies(raw: Samples, centred: Samples) -> None:
    if _sum_of_squares(centred) <= LEAST_VARIATION * _sum_of_squares(raw.first(RAW_SAMPLES)):
        raise ArgumentError("data does not vary, so it can't be whitened or scaled to unit variance")


def _whitening(samples: Samples, noise_floor: float) -> np.ndarray:
    """Whitening after a Wiener filter: components weaker than the floor fade instead of being blown up."""
    needed = WHITENING_MATRICES * samples.size**2 * np.dtype(np.float64).itemsize
    require_memory(needed, "preprocessing.whiten", "Use smaller samples, or patches.")
    covariance = sum(block.T @ block for block in samples.blocks()) / samples.count
    variances, axes = np.linalg.eigh(covariance)
    gains = np.sqrt(np.maximum(variances, 0)) / (variances + noise_floor * variances.mean())
    gains *= variances > LEAST_VARIANCE * variances[-1]
    return axes * gains @ axes.T
