"""Learning a link's projection and a layer's decoder. Each is a little linear algebra on second moments."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import ProjectionRecipe
from slca_sim.learning.samples import Samples
from slca_sim.model.arrays import batches, length, ratio
from slca_sim.progress import Report

BLOCK_NUMBERS = 2**23
# Ridges, as shares of the mean variance.
PICTORIAL_RIDGE = 0.03
DECODER_RIDGE = 0.03

DECODER_BITS = 5  # below the weights' typical size; more would not show in a picture, and zeros compress in the file


@dataclass(frozen=True, eq=False)
class Moments:
    """Sums over the samples, of the link's values `s`, their change `d` in a moved copy, and the input `x`."""

    total: np.ndarray  # Σ s
    squares: np.ndarray  # Σ s sᵀ
    moved_squares: np.ndarray  # the same of the copies
    changes: np.ndarray  # Σ d dᵀ
    with_input: np.ndarray  # Σ s xᵀ

    @classmethod
    def of(cls, values: Samples, moved: Samples | None, inputs: Samples | None, report: Report) -> Self:
        size = values.size
        total = np.zeros(size)
        squares, moved_squares, changes = np.zeros((3, size, size))
        with_input = np.zeros((size, inputs.size if inputs else 0))
        for part in batches(values.count, size + with_input.shape[1], BLOCK_NUMBERS):
            positions = np.arange(part.start, part.stop)
            block = values.read(positions)
            total += block.sum(axis=0, dtype=np.float64)
            squares += block.T @ block
            if moved:
                copies = moved.read(positions)
                moved_squares += copies.T @ copies
                change = copies - block
                changes += change.T @ change
            if inputs:
                with_input += block.T @ inputs.read(positions)
            report(part.stop / values.count)
        return cls(total, squares, moved_squares, changes, with_input)


def learned_projection(
    place: str, settings: ProjectionRecipe, values: Samples, moved: Samples | None, inputs: Samples, report: Report
) -> np.ndarray:
    """(outputs, inputs). `values` are the link's before it, for the model's `inputs` and for their `moved` copies.

    Every row is at right angles to the mean. That centres the outputs with no offset, so silence stays silence.
    """
    values = values.first(settings.samples or values.count)
    moments = Moments.of(values, moved if settings.slow else None, inputs if settings.pictorial else None, report)
    if not moments.total.any():
        raise ArgumentError(f"{place} can't be learned, since the layer below is silent. Lower its lam.")
    mean_direction = moments.total / length(moments.total)
    covariance = _without(mean_direction, moments.squares)
    parts = []
    if settings.slow:
        spread = covariance + _without(mean_direction, moments.moved_squares)
        changes = _with_ridge(_without(mean_direction, moments.changes), settings.ridge)
        if not changes.any():
            raise ArgumentError(f"{place}.slow can't be learned, since no move changes the layer below")
        parts.append((1.0, _leading(spread, settings.slow, changes)))
    if settings.principal:
        parts.append((1.0, _leading(covariance, settings.principal)))
    if settings.pictorial:
        with_input = moments.with_input - np.outer(mean_direction, mean_direction @ moments.with_input)
        regression = _regression(covariance, with_input, PICTORIAL_RIDGE)
        best_predicted = _leading(with_input.T @ regression, settings.pictorial)
        parts.append((settings.pictorial_weight, regression @ best_predicted))
    covariance /= values.count
    return np.vstack([weight * _at_unit_power(directions, covariance).T for weight, directions in parts])


def learned_decoder(codes: Samples, inputs: Samples, report: Report) -> np.ndarray:
    """(neurons, values of a sample): the ridge regression of the inputs on a layer's codes."""
    moments = Moments.of(codes, None, inputs, report)
    weights = _regression(moments.squares, moments.with_input, DECODER_RIDGE)
    _, exponents = np.frexp(np.sqrt(np.square(weights).mean(axis=1, keepdims=True)))
    steps = np.ldexp(1.0, exponents - DECODER_BITS)
    return np.round(weights / steps) * steps + 0.0  # which turns -0 into 0


def _without(direction: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The second moments of what is left at right angles to a unit vector."""
    along = squares @ direction
    along -= direction * (direction @ along) / 2
    return squares - np.outer(direction, along) - np.outer(along, direction)


def _with_ridge(squares: np.ndarray, share: float) -> np.ndarray:
    return squares + share * squares.diagonal().mean() * np.eye(len(squares))


def _regression(squares: np.ndarray, with_targets: np.ndarray, ridge: float) -> np.ndarray:
    if not squares.diagonal().mean() > 0:
        return np.zeros_like(with_targets)
    return np.linalg.solve(_with_ridge(squares, ridge), with_targets)


def _leading(squares: np.ndarray, count: int, against: np.ndarray | None = None) -> np.ndarray:
    """The columns `v` with the largest `vᵀ squares v` for `vᵀ against v = 1`, the largest first."""
    from scipy.linalg import eigh

    size = len(squares)
    _, vectors = eigh(squares, against, subset_by_index=(size - count, size - 1))
    return vectors[:, ::-1]


def _at_unit_power(directions: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Scaled so that their outputs' variances add up to 1."""
    power = np.maximum(np.vdot(directions, covariance @ directions), 0)
    return ratio(directions, np.sqrt(power))
