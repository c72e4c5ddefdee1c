"""The CuPy back end, for NVIDIA GPUs. Importing this package does not import CuPy."""

from slca_sim.backends.cupy.backend import CupyBackend
from slca_sim.backends.cupy.probe import obstacle

__all__ = ["CupyBackend", "obstacle"]
