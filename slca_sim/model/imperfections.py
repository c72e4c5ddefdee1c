"""Quantised and mismatched synapses: a recipe, and the weights that it gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slca_sim.model.arrays import batches
from slca_sim.model.noise import fixed_draws
from slca_sim.model.operators import Operator

CACHED_WEIGHTS = 2**14  # are worked on at a time, so that the passes over them stay in the cache


@dataclass(frozen=True, eq=False)
class ImperfectWeights:
    """They are spelt out only on demand, since a back end may follow the recipe faster itself."""

    operator: Operator
    lateral: np.ndarray | None  # the layer's own weights, if they take the place of ΦΦᵀ − I
    real: np.ndarray | None  # as in `Population`
    dtype: np.dtype
    bits: int | None
    spread: float  # of the mismatch
    seed: int
    stream: int  # of its draws

    def quantum(self, largest: float) -> float:
        """The step between two levels, from the largest magnitude of an ideal weight. It is 0 without quantising."""
        return 0.0 if self.bits is None else largest / (2 ** (self.bits - 1) - 1)

    @cached_property
    def matrix(self) -> np.ndarray:
        """(neurons, neurons), target first."""
        ideal = self.operator.weights() if self.lateral is None else self.lateral.astype(np.float64)
        if self.real is not None:
            ideal = ideal * self.real  # padding is not built, and must not set the quantum
        neurons = len(ideal)
        quantum = self.quantum(max(ideal.max(), -ideal.min()))
        weights = np.empty(ideal.shape, self.dtype)
        for rows in batches(neurons, neurons, CACHED_WEIGHTS):
            band = ideal[rows]
            if quantum:
                band = np.round(band / quantum) * quantum
            if self.spread:
                draws = fixed_draws(self.seed, self.stream, np.arange(rows.start, rows.stop), neurons)
                band = band * (1 + self.spread * draws)
            weights[rows] = band
        return weights
