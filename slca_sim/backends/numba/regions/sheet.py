"""A layer as its regions see it. Nothing here is as large as the layer's state, unless a condition is."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.threshold import ThresholdData
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.regions.atoms import Atoms
from slca_sim.backends.numba.regions.canvas import Canvas
from slca_sim.backends.numba.regions.partition import Partition
from slca_sim.backends.numba.runtime.simd import whole_vectors
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, unpacker
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population


class Basis(NamedTuple):
    """What lasts for a whole run."""

    first_neuron: int  # in the network's state
    neurons: int  # at one position
    width: int  # the same, rounded up to whole vectors
    members: int
    taps: int
    reach: float  # the largest ‖Φ_i‖₂ of any group
    canvas: Canvas
    atoms: Atoms
    transposed_atoms: Matrix
    position_rows: Ints  # 0, width, 2·width, ...

    @classmethod
    def of(cls, partition: Partition, first_neuron: int, dtype: np.dtype) -> "Basis":
        operator = partition.operator
        neurons, taps = operator.atoms.shape
        width = whole_vectors(neurons, dtype)
        groups = operator.double.atoms.reshape(operator.kernels, operator.members, taps)
        return cls(
            first_neuron=first_neuron,
            neurons=neurons,
            width=width,
            members=operator.members,
            taps=taps,
            reach=float(np.linalg.eigvalsh(groups @ groups.swapaxes(1, 2)).max()) ** 0.5,
            canvas=Canvas.of(partition, dtype),
            atoms=Atoms.of(partition, dtype),
            transposed_atoms=Matrix.of(operator.atoms.T, dtype),
            position_rows=np.arange(partition.rows * partition.cols) * width,
        )


class Sheet(NamedTuple):
    """The basis under the conditions of one segment."""

    basis: Basis
    threshold: ThresholdData
    lam: Reals  # a row for each position, with each neuron's own and infinity in the padding
    lam_stride: int  # 0 if one row serves all positions
    rate: float  # 1/τ
    masked: bool
    has_current: bool
    current: Reals

    @classmethod
    def of(cls, basis: Basis, population: Population) -> "Sheet":
        operator = population.operator
        dtype = population.rates.dtype
        group_lam = population.group_lam.reshape(-1, operator.kernels)
        if (group_lam == group_lam[0]).all():
            group_lam = group_lam[:1]
        lam = aligned((len(group_lam), basis.width), dtype, zeroed=False)
        lam[:, : basis.neurons] = np.repeat(group_lam, operator.members, axis=1)
        lam[:, basis.neurons :] = np.inf
        return cls(
            basis=basis,
            threshold=ThresholdData.of(_at_one_position(population)),
            lam=lam,
            lam_stride=basis.width if len(lam) > 1 else 0,
            rate=float(population.rates[0]),
            masked=population.masked,
            has_current=population.current is not None,
            current=with_slack(population.current),
        )


unpack_sheet = unpacker(Sheet)


def with_slack(values: np.ndarray | None) -> np.ndarray | None:
    """A copy of which a kernel may read a whole last vector."""
    if values is None:
        return None
    result = aligned(values.shape, values.dtype, zeroed=False)
    result[...] = values
    return result


def _at_one_position(population: Population) -> Population:
    operator = population.operator
    lam = population.lam[: operator.kernels] if isinstance(population.lam, np.ndarray) else population.lam
    return replace(population, operator=Operator(operator.atoms.reshape(operator.basis_shape)), lam=lam)
