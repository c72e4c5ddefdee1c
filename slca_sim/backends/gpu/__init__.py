"""The CuPy back end, for NVIDIA GPUs. Importing this package does not import CuPy."""

from slca_sim.backends.gpu.backend import CupyBackend
from slca_sim.backends.gpu.probe import obstacle

__all__ = ["CupyBackend", "obstacle"]
