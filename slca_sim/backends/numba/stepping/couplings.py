"""How strongly each group can move each other one through own weights: the Frobenius norm of their block of `W`.

With `members²` times fewer numbers than `W`, they bound a block's deviation almost as closely as `|W|` does.
"""

from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.groups import Selection, group_length
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.linalg.product import row_product
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, integers


class Couplings(NamedTuple):
    """With one thread's memory."""

    present: bool = False
    norms: Matrix = ABSENT  # source first
    lengths: Reals = None  # of the deviation of each group in the set
    rows: Ints = None  # their offsets in `norms`
    sums: Reals = None  # one for each group of the layer

    @classmethod
    def fitting(cls, prepared: PreparedLayer) -> "Couplings":
        operator = prepared.operator
        if not prepared.has_own_weights or operator.members == 1:
            return cls()
        return cls(
            present=True,
            norms=prepared.block_norms,
            lengths=aligned(operator.groups, prepared.dtype),
            rows=integers(operator.groups),
            sums=aligned(operator.groups, prepared.dtype),
        )


@routine
def bound_inhibition(layer: LayerData, couplings: Couplings, bounds: Reals, envelope: Reals, chosen: Selection) -> None:
    """Give each neuron a bound on its group's `‖W e‖`, for any `e` of the set that lies within `±envelope`."""
    members = layer.members
    groups = layer.neurons // members
    for index in range(chosen.groups):
        couplings.lengths[index] = group_length(at(envelope, index * members), members)
        couplings.rows[index] = couplings.norms.rows[chosen.first_neurons[index] // members]
    clear(couplings.sums, groups)
    norms = Matrix(couplings.norms.values, couplings.rows)
    row_product(couplings.sums, couplings.lengths, layer.every_column, norms, chosen.groups, groups)
    for group in range(groups):
        for neuron in range(group * members, (group + 1) * members):
            bounds[neuron] = couplings.sums[group]
