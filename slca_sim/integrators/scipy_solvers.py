"""SciPy's solvers, driven one step at a time on the host, in float64, with a solver for each sample."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slca_sim.errors import BackendError
from slca_sim.model.network import Network

SCIPY_METHODS = tuple(f"scipy:{name}" for name in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"))
IMPLICIT_METHODS = SCIPY_METHODS[3:]
SPELT_OUT_NEURONS = range(128, 4097)  # where `W` is worth its cost, at most 130 MB


class ActiveSystem:
    """A lone dense layer's ODE from only the columns of `W` that belong to active groups."""

    def __init__(self, network: Network) -> None:
        self.population = population = network.populations[0]
        # The ideal `W` is symmetric.
        self.columns = population.lateral if population.weights is None else population.lateral.T.copy()

    @staticmethod
    def suits(network: Network) -> bool:
        lone = len(network.populations) == 1 and network.populations[0].operator.dense
        return lone and network.size in SPELT_OUT_NEURONS

    def drive(self, x: np.ndarray) -> np.ndarray:
        drive, current = self.population.operator.analyse(x)[0], self.population.current
        return drive if current is None else drive + current

    def slope(self, u: np.ndarray, drive: np.ndarray) -> np.ndarray:
        a = self.population.activate(u[None])[0]
        active = np.flatnonzero(a)
        inhibition = a[active] @ self.columns[active] if 3 * len(active) < len(a) else a @ self.columns
        return (drive - inhibition - u) * self.population.rates

    def jacobian(self, u: np.ndarray) -> Any:
        """`−(I + W J) / τ` as a sparse matrix: off the diagonal, only the active groups' columns are filled."""
        from scipy import sparse

        population, size = self.population, len(u)
        grouped = u.reshape(-1, population.operator.members)
        on = population.threshold.strength(grouped) > population.limits
        active = np.repeat(on, grouped.shape[1])
        rows = self.columns[active].T.reshape(size, int(on.sum()), grouped.shape[1])
        block = population.threshold.derivative(grouped[on], population.limits[on], rows).reshape(size, -1)
        values, starts = (-block.T * population.rates).ravel(), np.append(0, np.cumsum(active)) * size
        coupling = sparse.csc_matrix((values, np.tile(np.arange(size), block.shape[1]), starts), (size, size))
        return coupling - sparse.diags(population.rates, format="csc")


class SampleSolver:
    """One sample's solver over one segment. The implicit ones get the analytic Jacobian."""

    def __init__(
        self,
        method: str,
        system: Network | ActiveSystem,
        x: np.ndarray,
        span: tuple[float, float],
        u: np.ndarray,
        rtol: float,
        atol: float,
    ) -> None:
        import scipy.integrate

        self.evaluations = 0
        self.rejected = 0  # attempts that preceded the last step; the implicit solvers don't tell
        self._method, self._system, self._input = method, system, x[None].astype(np.float64)
        if isinstance(system, ActiveSystem):
            self._input = system.drive(self._input)
        options = {"jac": self._jacobian} if method in IMPLICIT_METHODS else {}
        solver = getattr(scipy.integrate, method.removeprefix("scipy:"))
        self.solver = solver(self._counted, span[0], u.astype(np.float64), span[1], rtol=rtol, atol=atol, **options)
        self._interpolant: Callable[[np.ndarray], np.ndarray] | None = None

    def slope(self, u: np.ndarray) -> np.ndarray:
        if isinstance(self._system, ActiveSystem):
            return self._system.slope(u, self._input)
        return self._system.evaluate(u[None], self._input)[0][0]

    def _counted(self, t: float, u: np.ndarray) -> np.ndarray:
        self.evaluations += 1
        return self.slope(u)

    def _jacobian(self, t: float, u: np.ndarray) -> Any:
        matrix = self._system.jacobian(u)
        return matrix.toarray() if self._method == "scipy:LSODA" and hasattr(matrix, "toarray") else matrix

    def step(self) -> bool:
        """Take one step, and say whether it worked."""
        before = self.evaluations
        try:
            self.solver.step()
        except RuntimeError as error:
            if type(error).__name__ != "IntegratorConcurrencyError":
                raise
            raise BackendError(
                "method: the LSODA of this SciPy can follow only one sample at a time, which rules out streaming "
                "several samples and calls from several threads. Upgrade to SciPy 1.17, or use 'scipy:BDF'."
            ) from None
        if self._method not in IMPLICIT_METHODS:
            self.rejected = (self.evaluations - before) // self.solver.n_stages - 1
        self._interpolant = None
        return self.solver.status != "failed" and bool(np.isfinite(self.solver.y).all())

    def interpolate(self, times: np.ndarray) -> np.ndarray:
        """The states (times, neurons) within the last step."""
        if self._interpolant is None:
            self._interpolant = self.solver.dense_output()
        return self._interpolant(times).T
