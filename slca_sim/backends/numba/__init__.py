"""The `numba` back end. docs/performance.md explains why it is fast."""

from slca_sim.backends.numba.backend import NumbaBackend

__all__ = ["NumbaBackend"]
