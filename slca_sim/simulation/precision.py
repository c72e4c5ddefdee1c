"""Warnings for accuracy that is asked for, and that the dtype can't deliver."""

import numpy as np

from slca_sim import checks
from slca_sim.model.network import Network

NOTABLE_LOSS = 2e-4
FINEST_OF_ALL = 2.3e-14  # SciPy's solvers take no finer `rtol`
# In rounding errors. A state is no better than a few, and an error of up to ten times `rtol` is usual.
FINEST_SETTLE_TOL = 4.0
FINEST_RTOL = 0.8


def warn_of_lost_steps(network: Network, dt: float, steps: float) -> None:
    """A step adds `dt/τ` of the way to go, and what is less than half a rounding error of `u` is lost."""
    steps_remembered = min(steps, 1 / (dt * float(network.rates.min())))
    loss = steps_remembered * float(np.finfo(network.dtype).eps) / 2
    if loss > NOTABLE_LOSS:
        checks.warn(
            f"dt: steps of {dt:g} are so short that rounding in {network.dtype} can lose {loss:.0e} of the state. "
            f"Use a longer step{_or_double(network.dtype)}."
        )


def finest_rtol(dtype: np.dtype) -> float:
    return max(FINEST_RTOL * float(np.finfo(dtype).eps), FINEST_OF_ALL)


def finest_settle_tol(dtype: np.dtype) -> float:
    return max(FINEST_SETTLE_TOL * float(np.finfo(dtype).eps), FINEST_OF_ALL)


def warn_of_tolerance(name: str, tolerance: float, finest: float, dtype: np.dtype) -> None:
    if tolerance < finest:
        checks.warn(
            f"{name}={tolerance:g} is finer than {dtype} can resolve, which is about {finest:.0e}. "
            f"Use a larger one{_or_double(dtype)}."
        )


def _or_double(dtype: np.dtype) -> str:
    return ", or dtype='float64'" if dtype == np.float32 else ""
