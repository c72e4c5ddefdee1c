"""`−W a` of a lone sample, remembered from one evaluation to the next.

A segment begins at the state where the last one ended. Unless a threshold has changed, it has the same code, so with
one Euler step a frame this spares every other pass over the rows of `W`.
"""

from typing import NamedTuple

from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.convolution import Scratch, add_active_rows
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.vectors import clear, copy
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import exceeds, load, vector_length
from slca_sim.backends.numba.runtime.structs import Reals, aligned


class Inhibition(NamedTuple):
    """One thread's latest, which holds for as long as `W` does."""

    a: Reals
    values: Reals

    @classmethod
    def of_silence(cls, layer: LayerData, dtype: DTypeLike) -> "Inhibition":
        size = layer.padded if layer.geometry.dense or layer.has_weights else 0
        return cls(a=aligned(size, dtype), values=aligned(size, dtype))


@routine
def inhibit(layer: LayerData, latest: Inhibition, scratch: Scratch, out: Reals, a: Reals) -> None:
    """`out = −W a`."""
    if _differ(a, latest.a, layer.padded):
        copy(latest.a, a, layer.padded)
        clear(latest.values, layer.padded)
        add_active_rows(scratch, latest.values, a, layer.minus_weights, layer.neurons, layer.padded)
    copy(out, latest.values, layer.padded)


@inlined
def _differ(left: Reals, right: Reals, padded: int) -> bool:
    """NaN differs from everything."""
    for i in range(0, padded, vector_length(left)):
        if exceeds(load(left, i), load(right, i)) | exceeds(load(right, i), load(left, i)):
            return True
    return False
