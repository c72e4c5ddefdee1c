"""How one layer's amplitudes become the next layer's input."""

from dataclasses import dataclass

import numpy as np

from slca_sim import checks
from slca_sim.checks import Array
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import namespace


@dataclass(frozen=True, kw_only=True)
class Link:
    """Plain `σ` by default. Otherwise, in this order:

    1. `pool`: the mean over a `pool`×`pool` neighbourhood (odd; zero beyond the border), which keeps the grid's size.
    2. `power`: `(s + soften)^power − soften^power`.
    3. `normalize`: division by `√(‖s‖² + soften²)`, for each sample.

    `soften` keeps the last two smooth at zero, where the ODE starts.
    """

    pool: int = 1
    power: float = 1.0
    normalize: bool = False
    soften: float = 0.01

    def __post_init__(self) -> None:
        object.__setattr__(self, "pool", checks.integer("pool", self.pool))
        object.__setattr__(self, "power", checks.number("power", self.power, above=0))
        object.__setattr__(self, "soften", checks.number("soften", self.soften, above=0))
        object.__setattr__(self, "normalize", bool(self.normalize))
        if self.pool % 2 == 0:
            raise ArgumentError(f"pool must be odd, so that a neighbourhood has a centre, not {self.pool}")

    def apply(self, sigma: Array) -> Array:
        """The next layer's input, shaped like `sigma`: (samples, [rows, cols,] groups)."""
        result = self._pooled(sigma)
        if self.power != 1:
            # In this form, silence maps to exactly zero.
            result = self.soften**self.power * ((1 + result / self.soften) ** self.power - 1)
        if self.normalize:
            squares = (result * result).sum(axis=tuple(range(1, result.ndim)), keepdims=True)
            result = result / namespace(sigma).sqrt(squares + self.soften**2)
        return result

    def _derivative(self, sigma: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The link's derivative at one sample (1, ...), applied to each of `changes`."""
        pooled, result = self._pooled(sigma), self._pooled(changes)
        result = result * self.power * (pooled + self.soften) ** (self.power - 1)
        if self.normalize:
            value = (pooled + self.soften) ** self.power - self.soften**self.power
            square = (value * value).sum() + self.soften**2
            along = (result * value).sum(axis=tuple(range(1, result.ndim)), keepdims=True)
            result = (result - value * along / square) / np.sqrt(square)
        return result

    def _pooled(self, sigma: Array) -> Array:
        if self.pool == 1:
            return sigma
        samples, rows, cols, groups = sigma.shape
        reach = self.pool // 2
        padded = namespace(sigma).zeros((samples, rows + 2 * reach, cols + 2 * reach, groups), sigma.dtype)
        padded[:, reach : reach + rows, reach : reach + cols] = sigma
        shifts = np.ndindex(self.pool, self.pool)
        return sum(padded[:, row : row + rows, col : col + cols] for row, col in shifts) / self.pool**2
