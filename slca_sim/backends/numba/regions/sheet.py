"""A layer as its regions see it. Nothing here is as large as the layer's state, unless a condition is."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.series import varying
from slca_sim.backends.numba.equation.threshold import ThresholdData
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.regions.atoms import Atoms
from slca_sim.backends.numba.regions.canvas import Canvas
from slca_sim.backends.numba.regions.partition import Partition
from slca_sim.backends.numba.runtime.simd import whole_vectors
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, unpacker
from slca_sim.model.course import LayerCourse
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
        [lam] = _padded_lam(basis, population.group_lam[None])
        return cls(
            basis=basis,
            threshold=ThresholdData.of(_at_one_position(population)),
            lam=lam,
            lam_stride=_stride_of(lam),
            rate=float(population.rates[0]),
            masked=population.masked,
            has_current=population.current is not None,
            current=None if population.current is None else with_slack(population.current),
        )

    def changing(self, changes: LayerCourse) -> "Sheet":
        """For a `Series` over the segments of a course."""
        lam = _padded_lam(self.basis, changes.thresholds.group_lam)
        current = changes.current
        return self._replace(
            lam=varying(lam, changes.thresholds.index),
            lam_stride=_stride_of(lam[0]),
            has_current=varying(np.count_nonzero(current.values, axis=1) > 0, current.index),
            current=varying(with_slack(current.values), current.index),
        )


unpack_sheet = unpacker(Sheet)


def with_slack(values: np.ndarray) -> np.ndarray:
    """A copy of which a kernel may read a whole last vector."""
    result = aligned(values.shape, values.dtype, zeroed=False)
    result[...] = values
    return result


def _padded_lam(basis: Basis, group_lam: np.ndarray) -> np.ndarray:
    """From (times, groups) to (times, positions, width), with only one position if all are alike."""
    by_position = group_lam.reshape(len(group_lam), -1, basis.neurons // basis.members)
    if (by_position == by_position[:, :1]).all():
        by_position = by_position[:, :1]
    lam = aligned((*by_position.shape[:2], basis.width), group_lam.dtype, zeroed=False)
    lam[..., : basis.neurons] = np.repeat(by_position, basis.members, axis=2)
    lam[..., basis.neurons :] = np.inf
    return lam


def _stride_of(lam: np.ndarray) -> int:
    positions, width = lam.shape
    return width if positions > 1 else 0


def _at_one_position(population: Population) -> Population:
    operator = population.operator
    lam = population.lam[: operator.kernels] if isinstance(population.lam, np.ndarray) else population.lam
    return replace(population, operator=Operator(operator.atoms.reshape(operator.basis_shape)), lam=lam)
