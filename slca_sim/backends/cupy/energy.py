"""The energy and the duality gap of one layer, in float64. The card leaves a few parts a sample for the host to add."""

import numpy as np

from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.convolution import Seen
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.model.arrays import batches, ratio
from slca_sim.model.population import Certificate, Population

DOUBLE = np.dtype(np.float64)
MOST_NUMBERS = 2**26  # of the operator's footprint, in one batch
BYTES_PER_NUMBER = 64  # room for the temporaries


def batch_numbers(card: Card) -> int:
    return min(MOST_NUMBERS, card.free_bytes() // BYTES_PER_NUMBER)


def energy(card: Card, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`Backend.energy`."""
    layer = LayerOnCard(card, population, DOUBLE)
    most_rows = batch_numbers(card) // population.operator.footprint
    # With whole rounds of the samples in each batch, their input is uploaded only once.
    repeated = layer.seen(x) if len(x) <= most_rows else None
    result = np.empty(len(u))
    for part in batches(len(u), 1, most_rows // len(x) * len(x) if repeated else most_rows):
        seen = repeated or layer.seen(x[np.arange(part.start, part.stop) % len(x)])
        a = card.upload(u[part]).astype(DOUBLE, copy=False)
        costs = penalty_parts(layer, a, threshold_first=True)
        _, sums = layer.basis.scored_residual(a, seen)
        costs, sums = downloaded(card, costs, sums)
        result[part] = sums[:, 0].sum(axis=1) / 2 + costs.sum(axis=(1, 2))
    return result


def penalty_parts(layer: LayerOnCard, codes: DeviceArray, *, threshold_first: bool = False) -> DeviceArray:
    """`threshold_first` takes states, and turns them into their codes in place."""
    costs = layer.by_group(len(codes)).parts(DOUBLE)
    thresholding = layer.thresholding if threshold_first else (None, None)
    layer.launch("add_costs", len(codes), *layer.penalty, *thresholding, codes, costs)
    return costs


def certificate(layer: LayerOnCard, a: DeviceArray, seen: Seen) -> Certificate:
    """`Population.certificate`, for a convex energy. The correlation stays on the card."""
    samples = len(a)
    spread = layer.by_group(samples)
    costs = penalty_parts(layer, a)
    residual, sums = layer.basis.scored_residual(a, seen)
    correlation = layer.basis.analyse(residual)
    excesses = spread.parts(DOUBLE)
    layer.launch("find_excess", samples, *layer.penalty, correlation, excesses)
    conjugates = []  # the soft threshold's are 0
    if layer.tabulated:
        conjugates.append(spread.parts(DOUBLE))
        layer.launch("add_conjugates", samples, *layer.penalty, correlation, excesses, *conjugates)

    costs, sums, excesses, *conjugates = downloaded(layer.card, costs, sums, excesses, *conjugates)
    squared, along_input = sums.sum(axis=2).T
    scale = 1 / excesses.max(axis=(1, 2))
    energy = squared / 2 + costs.sum(axis=(1, 2))
    dual = scale * along_input - scale**2 * squared / 2 - sum(parts.sum(axis=(1, 2)) for parts in conjugates)
    return Certificate(energy, ratio(np.maximum(energy - dual, 0), energy), correlation)


def downloaded(card: Card, *arrays: DeviceArray) -> list[np.ndarray]:
    """Small arrays of one dtype, with one wait for all."""
    joined = card.download(card.cupy.concatenate([array.reshape(-1) for array in arrays]))
    pieces = np.split(joined, np.cumsum([array.size for array in arrays[:-1]]))
    return [piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=True)]
