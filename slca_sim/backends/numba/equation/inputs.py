"""What each sample brings, as kernels see it."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.model.population import Given


class Ramp(NamedTuple):
    """How the input moves. What `Inputs` holds is its value at `origin`."""

    present: bool = False
    origin: float = 0.0
    x: Reals = None  # dx/dt
    drive: Matrix = ABSENT


class Inputs(NamedTuple):
    x: Reals  # (samples, features)
    drive: Matrix  # Φx of the lowest layer, through any mask; it may be absent if that has no `W`
    mask: Reals = None  # like `x`, if the lowest layer is masked
    has_current: bool = False
    current: Matrix = ABSENT  # each sample's own, over the padded state of the network
    ramp: Ramp = Ramp()

    @classmethod
    def of(cls, lowest: PreparedLayer, given: Given, needs_drive: bool) -> "Inputs":
        """The input and its mask, in the layer's dtype."""
        return cls(
            x=np.ascontiguousarray(given.x, lowest.dtype),
            drive=lowest.drive(np.ascontiguousarray(given.weighted(given.x), lowest.dtype)) if needs_drive else ABSENT,
            mask=None if given.mask is None else np.ascontiguousarray(given.mask, lowest.dtype),
        )
