"""SciPy's solvers, driven one step at a time on the host, in float64, with a solver for each sample."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from slca_sim.errors import BackendError
from slca_sim.integrators.scipy_systems import System
from slca_sim.model.experiment import Segment

if TYPE_CHECKING:
    from scipy.integrate import OdeSolver
    from scipy.sparse import csc_matrix

IMPLICIT_METHODS = ("scipy:Radau", "scipy:BDF", "scipy:LSODA")
SCIPY_METHODS = ("scipy:RK23", "scipy:RK45", "scipy:DOP853", *IMPLICIT_METHODS)


@dataclass(frozen=True)
class SolverSettings:
    method: str
    rtol: float
    atol: float
    max_steps: int
    own_solver: "type[OdeSolver] | None" = None  # in place of the one that `method` names


class SampleSolver:
    """One sample's solver, from `u` at `t` to the end of its segment. Any Jacobian is the analytic one."""

    def __init__(self, settings: SolverSettings, system: System, segment: Segment, t: float, u: np.ndarray) -> None:
        import scipy.integrate

        self.evaluations = 0
        self.rejected = 0  # attempts that preceded the last step; only Runge-Kutta solvers tell
        self._system = system
        self._segment = replace(segment, x=segment.x.astype(np.float64))
        self._steady_input = system.prepare(self._segment.x) if segment.ramp is None else None
        self._interpolant: Callable[[np.ndarray], np.ndarray] | None = None
        self._before = u.astype(np.float64)

        kind = settings.own_solver or getattr(scipy.integrate, settings.method.removeprefix("scipy:"))
        self._takes_sparse = issubclass(kind, scipy.integrate.Radau | scipy.integrate.BDF)
        options = _taken_by(kind, rtol=settings.rtol, atol=settings.atol, jac=self._jacobian)
        self.ode = kind(self._counted, t, self._before.copy(), segment.end, **options)

    def slope(self, t: float, u: np.ndarray) -> np.ndarray:
        return self._system.slope(u, self._input_at(t))

    def step(self) -> bool:
        """Take one step, and say whether it worked."""
        before = self.evaluations
        self._before = self.ode.y.copy()
        try:
            self.ode.step()
        except RuntimeError as error:
            if type(error).__name__ != "IntegratorConcurrencyError":
                raise
            raise BackendError(
                "method: the LSODA of this SciPy can follow only one sample at a time, which rules out streaming "
                "several samples and calls from several threads. Upgrade to SciPy 1.17, or use 'scipy:BDF'."
            ) from None
        if hasattr(self.ode, "n_stages"):
            self.rejected = max(0, (self.evaluations - before) // self.ode.n_stages - 1)
        self._interpolant = None
        return self.ode.status != "failed" and bool(np.isfinite(self.ode.y).all())

    def interpolate(self, times: np.ndarray) -> np.ndarray:
        """The states (times, neurons) within the last step."""
        if self._interpolant is None:
            self._interpolant = self._dense_output()
        return self._interpolant(times).T

    def _dense_output(self) -> Callable[[np.ndarray], np.ndarray]:
        """A user's solver may have none, and then gets cubic Hermite interpolation."""
        from scipy.interpolate import CubicHermiteSpline

        ode = self.ode
        try:
            return ode.dense_output()
        except NotImplementedError:
            states = np.column_stack([self._before, ode.y])
            slopes = np.column_stack([self.slope(ode.t_old, self._before), self.slope(ode.t, ode.y)])
            return CubicHermiteSpline([ode.t_old, ode.t], states, slopes, axis=1)

    def _input_at(self, t: float) -> np.ndarray:
        return self._system.prepare(self._segment.x_at(t)) if self._steady_input is None else self._steady_input

    def _counted(self, t: float, u: np.ndarray) -> np.ndarray:
        self.evaluations += 1
        return self.slope(t, u)

    def _jacobian(self, t: float, u: np.ndarray) -> "np.ndarray | csc_matrix":
        matrix = self._system.jacobian(u, self._input_at(t))
        return matrix if self._takes_sparse or isinstance(matrix, np.ndarray) else matrix.toarray()


def _taken_by(kind: type, **options: object) -> dict[str, object]:
    """The options that the solver or a class that it derives from names. SciPy's warn of any others."""
    initialisers = [vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)]
    own = inspect.signature(initialisers[0]).parameters
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values())
    named = {name for one in initialisers[: None if passes_on else 1] for name in inspect.signature(one).parameters}
    taken = {name: value for name, value in options.items() if name in named}
    # `OdeSolver` itself has no default for this one.
    needs_vectorized = "vectorized" in own and own["vectorized"].default is inspect.Parameter.empty
    return taken | {"vectorized": False} if needs_vectorized else taken
