"""SciPy's solvers, driven one step at a time on the host, in float64, with a solver for each sample."""

from collections.abc import Callable

import numpy as np

from slca_sim.model.network import Network

SCIPY_METHODS = tuple(f"scipy:{name}" for name in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"))
IMPLICIT_METHODS = SCIPY_METHODS[3:]


class SampleSolver:
    """One sample's solver over one segment. The implicit ones get the analytic Jacobian."""

    def __init__(
        self,
        method: str,
        network: Network,
        x: np.ndarray,
        span: tuple[float, float],
        u: np.ndarray,
        rtol: float,
        atol: float,
    ) -> None:
        import scipy.integrate

        self.evaluations = 0
        self._network, self._x = network, x[None].astype(np.float64)
        options = {"jac": lambda t, y: network.jacobian(y)} if method in IMPLICIT_METHODS else {}
        solver = getattr(scipy.integrate, method.removeprefix("scipy:"))
        self.solver = solver(self._counted, span[0], u.astype(np.float64), span[1], rtol=rtol, atol=atol, **options)
        self._interpolant: Callable[[np.ndarray], np.ndarray] | None = None

    def slope(self, u: np.ndarray) -> np.ndarray:
        return self._network.evaluate(u[None], self._x)[0][0]

    def _counted(self, t: float, u: np.ndarray) -> np.ndarray:
        self.evaluations += 1
        return self.slope(u)

    def step(self) -> bool:
        """Take one step, and say whether it worked."""
        self.solver.step()
        self._interpolant = None
        return self.solver.status != "failed" and bool(np.isfinite(self.solver.y).all())

    def interpolate(self, times: np.ndarray) -> np.ndarray:
        """The states (times, neurons) within the last step."""
        if self._interpolant is None:
            self._interpolant = self.solver.dense_output()
        return self._interpolant(times).T
