"""SciPy's solvers, driven one step at a time on the host, in float64, with a solver for each sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from slca_sim.errors import BackendError
from slca_sim.integrators.scipy_systems import System

if TYPE_CHECKING:
    from scipy.sparse import csc_matrix

IMPLICIT_METHODS = ("scipy:Radau", "scipy:BDF", "scipy:LSODA")
SCIPY_METHODS = ("scipy:RK23", "scipy:RK45", "scipy:DOP853", *IMPLICIT_METHODS)


@dataclass(frozen=True)
class SolverSettings:
    method: str
    rtol: float
    atol: float
    max_steps: int


class SampleSolver:
    """One sample's solver over one segment. The implicit ones get the analytic Jacobian."""

    def __init__(
        self, settings: SolverSettings, system: System, x: np.ndarray, span: tuple[float, float], u: np.ndarray
    ) -> None:
        import scipy.integrate

        self.evaluations = 0
        self.rejected = 0  # attempts that preceded the last step; the implicit solvers don't tell
        self._method = settings.method
        self._system = system
        self._input = system.prepare(x[None].astype(np.float64))
        self._interpolant: Callable[[np.ndarray], np.ndarray] | None = None

        options = {"jac": self._jacobian} if self._method in IMPLICIT_METHODS else {}
        kind = getattr(scipy.integrate, self._method.removeprefix("scipy:"))
        start, end = span
        self.ode = kind(
            self._counted, start, u.astype(np.float64), end, rtol=settings.rtol, atol=settings.atol, **options
        )

    def slope(self, u: np.ndarray) -> np.ndarray:
        return self._system.slope(u, self._input)

    def step(self) -> bool:
        """Take one step, and say whether it worked."""
        before = self.evaluations
        try:
            self.ode.step()
        except RuntimeError as error:
            if type(error).__name__ != "IntegratorConcurrencyError":
                raise
            raise BackendError(
                "method: the LSODA of this SciPy can follow only one sample at a time, which rules out streaming "
                "several samples and calls from several threads. Upgrade to SciPy 1.17, or use 'scipy:BDF'."
            ) from None
        if self._method not in IMPLICIT_METHODS:
            self.rejected = (self.evaluations - before) // self.ode.n_stages - 1
        self._interpolant = None
        return self.ode.status != "failed" and bool(np.isfinite(self.ode.y).all())

    def interpolate(self, times: np.ndarray) -> np.ndarray:
        """The states (times, neurons) within the last step."""
        if self._interpolant is None:
            self._interpolant = self.ode.dense_output()
        return self._interpolant(times).T

    def _counted(self, t: float, u: np.ndarray) -> np.ndarray:
        self.evaluations += 1
        return self.slope(u)

    def _jacobian(self, t: float, u: np.ndarray) -> "np.ndarray | csc_matrix":
        matrix = self._system.jacobian(u)
        # LSODA takes no sparse matrix.
        return matrix.toarray() if self._method == "scipy:LSODA" and not isinstance(matrix, np.ndarray) else matrix
