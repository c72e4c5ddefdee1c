"""What a layer's residual does to the layer below. `model.feedback` is the same in array code."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.convolution import read_for_below
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.link import LinkMemory, link_transposed
from slca_sim.backends.numba.equation.threshold import subgradient
from slca_sim.backends.numba.linalg.vectors import clear, round_up
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.structs import Reals, aligned


class FeedbackMemory(NamedTuple):
    """One thread's rows. They are empty without feedback."""

    errors: Reals  # `g`
    residual: Reals
    directions: Reals
    link: LinkMemory

    @classmethod
    def fitting(cls, layers: Sequence[LayerData], dtype: DTypeLike) -> "FeedbackMemory":
        joined = layers if any(layer.link.feedback for layer in layers) else ()
        size = LinkMemory.row_length(joined)
        return cls(
            errors=aligned(size, dtype),
            residual=aligned(size, dtype),
            directions=aligned(size, dtype),
            link=LinkMemory.fitting(joined, dtype),
        )


@routine
def add_feedback(
    above: LayerData, below: LayerData, memory: FeedbackMemory, canvas: Reals, slope: Reals, u: Reals, a: Reals
) -> None:
    """`canvas` holds the residual of the layer above. `slope`, `u` and `a` are those of the layer below."""
    groups = below.neurons // below.members
    clear(memory.residual, round_up(above.link.outputs, slope))
    read_for_below(above.geometry, canvas, memory.residual)
    link_transposed(above.link, below, memory.errors, memory.residual, a, memory.link)
    subgradient(below.threshold, memory.directions, u, below.group_lam, below.padded)
    for group in range(groups):
        shift = above.link.feedback * memory.errors[group]
        for i in range(group * below.members, (group + 1) * below.members):
            slope[i] -= shift * memory.directions[i] * below.rates[i]
