"""Fitting a model's preprocessing to the training samples."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import PreprocessingRecipe, Recipe
from slca_sim.learning.samples import Samples
from slca_sim.learning.whitening import whitening_kernel, whitening_matrix
from slca_sim.model.arrays import ratio
from slca_sim.model.preprocessing import Preprocessing

# Statistics come from so many samples, or from fewer if they would pass a budget of numbers.
SURVEY_SAMPLES = 60_000
SURVEY_NUMBERS = 2**26
SMALLEST_SURVEY = 64

# Less than this is rounding: what is left of the squares of a few raw samples.
RAW_SAMPLES = 256
LEAST_VARIATION = 1e-20


def require_known_values(samples: Samples) -> None:
    if samples.mask is not None and not _total_weights(_survey(samples)).any():
        raise ArgumentError("mask leaves no known value in the data, so nothing can be learned. 1 means known")


def value_range(samples: Samples) -> list[float]:
    survey = _survey(samples)
    known = (block[weights > 0] for block, weights in _weighted_blocks(survey))
    ranges = np.array([(values.min(), values.max()) for values in known if values.size])
    return [float(ranges.min()), float(ranges.max())]


def fit_preprocessing(recipe: Recipe, samples: Samples) -> Preprocessing | None:
    """Each stage is fitted to what the stages before it leave."""
    wanted = recipe.preprocessing
    if wanted == PreprocessingRecipe(noise_floor=wanted.noise_floor):
        return None
    whitens = wanted.whiten or wanted.whitening_filter is not None
    if whitens and samples.mask is not None:
        name = "whiten" if wanted.whiten else "whitening_filter"
        raise ArgumentError(
            f"preprocessing.{name} mixes known values with unknown ones, so it has no meaning for data with a mask"
        )
    raw = _survey(samples)
    fitted = Preprocessing(remove_dc=wanted.remove_dc)
    if wanted.centre:
        # One number for a convolutional layer, which must take images of any size.
        fitted = replace(fitted, mean=_mean(_after(fitted, raw), pooled=bool(recipe.layers[0].kernel)))
    if whitens or isinstance(wanted.scale, str):
        _check_varies(raw, _after(fitted, raw))
    if wanted.whiten:
        fitted = replace(fitted, whitening=whitening_matrix(_after(fitted, raw), wanted.noise_floor))
    lowest = recipe.layers[0]
    if wanted.whitening_filter:
        window = (wanted.whitening_filter,) * lowest.grid_dims
        fitted = replace(fitted, whitening_filter=whitening_kernel(_after(fitted, raw), window, wanted.noise_floor))
    if not isinstance(wanted.scale, str):
        return replace(fitted, scale=wanted.scale)
    mean_square = _sum_of_squares(_after(fitted, raw, lowest.boundary or "crop")) / _total_weights(raw).sum()
    return replace(fitted, scale=mean_square**-0.5)


def _survey(samples: Samples) -> Samples:
    """The random part of the samples that statistics are taken from."""
    return samples.first(max(SMALLEST_SURVEY, min(SURVEY_SAMPLES, SURVEY_NUMBERS // samples.size)))


def _after(preprocessing: Preprocessing, samples: Samples, boundary: str = "crop") -> Samples:
    return samples.mapped(lambda x: x.astype(np.float64)).preprocessed(preprocessing, boundary)


def _weighted_blocks(samples: Samples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return zip(samples.blocks(), samples.weights().blocks(), strict=True)


def _total_weights(samples: Samples) -> np.ndarray:
    """For each feature. Without a mask it is the count of samples."""
    return sum((block.sum(axis=0, dtype=np.float64) for block in samples.weights().blocks()), np.zeros(samples.size))


def _mean(samples: Samples, *, pooled: bool) -> np.ndarray:
    """Of the known values: for each feature, or `pooled` over them. A feature that is never known gets 0."""
    totals = _total_weights(samples)
    sums = sum((block * weights).sum(axis=0) for block, weights in _weighted_blocks(samples))
    means = ratio(sums, totals)
    return np.asarray(np.average(means, weights=totals / totals.max())) if pooled else means


def _sum_of_squares(samples: Samples) -> float:
    blocks = _weighted_blocks(samples.mapped(lambda x: x.astype(np.float64, copy=False)))
    return float(sum(np.vdot(block, block * weights) for block, weights in blocks))


def _check_varies(raw: Samples, centred: Samples) -> None:
    if _sum_of_squares(centred) <= LEAST_VARIATION * _sum_of_squares(raw.first(RAW_SAMPLES)):
        raise ArgumentError("data does not vary, so it can't be whitened or scaled to unit variance")
