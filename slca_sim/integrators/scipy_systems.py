"""A network as SciPy's solvers want it: one sample's slope and Jacobian, on a flat state in float64."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from slca_sim.model.network import Network

if TYPE_CHECKING:
    from scipy.sparse import csc_matrix


class WholeSystem:
    """Any network, by the model's own equations."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def prepare(self, x: np.ndarray) -> np.ndarray:
        """What `slope` needs of one sample (1, inputs)."""
        return x

    def slope(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        slope, _ = self.network.evaluate(u[None], x)
        return slope[0]

    def jacobian(self, u: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        return self.network.jacobian(u, x)


class ActiveSystem:
    """A lone dense layer, from only the columns of `W` that belong to active groups."""

    def __init__(self, network: Network) -> None:
        self.population = network.populations[0]
        lateral = self.population.lateral
        # The ideal `W` is symmetric.
        self.columns = lateral if self.population.weights is None else lateral.T.copy()

    def prepare(self, x: np.ndarray) -> np.ndarray:
        """What `slope` needs of one sample (1, inputs): its drive."""
        return self.population.drive(x)[0]

    def slope(self, u: np.ndarray, drive: np.ndarray) -> np.ndarray:
        a = self.population.activate(u[None])[0]
        active = np.flatnonzero(a)
        inhibition = a[active] @ self.columns[active] if 3 * len(active) < len(a) else a @ self.columns
        return self.population.slope(u, drive - inhibition)

    def jacobian(self, u: np.ndarray, drive: np.ndarray | None = None) -> "csc_matrix":
        """`−(I + W J) / τ` as a sparse matrix: off the diagonal, only the active groups' columns are filled."""
        from scipy import sparse

        population = self.population
        size = len(u)
        members = population.operator.members
        groups = u.reshape(-1, members)
        threshold = population.threshold
        strength = threshold.strength(groups)
        is_on = (threshold.amplitude(strength, population.group_lam) > 0) | (
            threshold.steepness(strength, population.group_lam) > 0
        )
        is_active = np.repeat(is_on, members)
        weights = self.columns[is_active].T.reshape(size, int(is_on.sum()), members)
        block = population.threshold.derivative(groups[is_on], population.group_lam[is_on], weights).reshape(size, -1)

        values = (-block.T * population.rates).ravel()
        rows = np.tile(np.arange(size), block.shape[1])
        column_starts = np.append(0, np.cumsum(is_active)) * size
        coupling = sparse.csc_matrix((values, rows, column_starts), (size, size))
        return coupling - sparse.diags(population.rates, format="csc")


System: TypeAlias = WholeSystem | ActiveSystem
