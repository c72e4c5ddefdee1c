"""The `numba` back end. docs/results/performance.md explains why it is fast."""

from slca_sim.backends.numba.backend import NumbaBackend

__all__ = ["NumbaBackend"]
