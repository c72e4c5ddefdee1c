"""Laying out a layer's arrays for the kernels."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import NO_LINK, Geometry, LayerData, LinkData
from slca_sim.backends.numba.equation.threshold import ThresholdData
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix, part, row
from slca_sim.backends.numba.linalg.multiply import multiply
from slca_sim.backends.numba.linalg.transpose import negated_transpose, transpose
from slca_sim.backends.numba.linalg.vectors import dot
from slca_sim.backends.numba.runtime.jit import kernel, section
from slca_sim.backends.numba.runtime.simd import numbers_per_vector, whole_vectors
from slca_sim.backends.numba.runtime.structs import Packed, Prototype, Reals, Words, aligned, unpacker
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.model.arrays import batches
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

MOST_GRAM_BYTES = 2**30
FREE_GRAM_NEURONS = 512  # up to here, `W` is so cheap that even one sample gets it
GRAM_NEURONS_PER_SAMPLE = 150  # `W` costs as much as one sample that works from `Φ`, for every so many neurons
COMPARED_NUMBERS = 2**15  # at a time, so that the first difference ends the comparison


class PreparedLayer:
    """The matrices of one layer in the layout that kernels read. They outlast changes of threshold or input."""

    def __init__(self, operator: Operator, dtype: DTypeLike, threads: int, weights: np.ndarray | None = None) -> None:
        self.operator = operator
        self.dtype = np.dtype(dtype)
        self.threads = threads
        self.geometry = Geometry.of(operator, dtype)
        self.padded = whole_vectors(operator.neurons, dtype)
        self.minus_atoms = Matrix.of(operator.atoms, dtype, negated=True)
        self.transposed_atoms = Matrix.empty(self.geometry.taps, self.geometry.atoms, dtype)
        self.minus_weights: Matrix | None = None
        self.is_symmetric = True
        self.group_norms = aligned(self.padded, dtype)
        self.has_own_weights = False
        self.unmasked_weights = ABSENT  # −W, for a layer whose samples each have their own
        self._link = NO_LINK
        self._every_column = np.arange(max(operator.neurons, self.geometry.taps) + numbers_per_vector(dtype))
        self._derive_from_atoms()
        if weights is not None:
            minus_weights = negated_transpose(weights, self.dtype)
            self.adopt_weights(minus_weights, is_symmetric=_equals_negated(weights, minus_weights))

    def adopt_weights(self, minus_weights: Matrix, *, is_symmetric: bool) -> None:
        """Take `−Wᵀ` of a `W` that is not `ΦΦᵀ − I`."""
        self.minus_weights = minus_weights
        self.is_symmetric = is_symmetric
        self.has_own_weights = True

    @cached_property
    def block_norms(self) -> Matrix:
        """The Frobenius norm of the weights from each group to each, source first."""
        groups = self.operator.groups
        members = self.operator.members
        by_source = (self.minus_weights or self.ideal_weights()).values.reshape(groups, members, -1)
        to_neurons = np.einsum("gmn,gmn->gn", by_source, by_source)
        # NumPy's sum is slow along a short axis.
        with np.errstate(over="ignore"):  # an infinite bound proves nothing, and so is safe
            squares = sum(to_neurons[:, member : groups * members : members] for member in range(members))
        return Matrix.of(np.sqrt(squares), self.dtype)

    def gram_pays(self, samples: int) -> bool:
        """Whether to spell out `W` for so many samples."""
        neurons = self.operator.neurons
        fits = neurons**2 * self.dtype.itemsize <= MOST_GRAM_BYTES
        return self.operator.dense and fits and neurons <= max(FREE_GRAM_NEURONS, GRAM_NEURONS_PER_SAMPLE * samples)

    def factors_pay(self) -> bool:
        """Whether `Φᵀ` and then `Φ` give `W a` for a full `a` with less work than `W` itself."""
        return not self.has_own_weights and 2 * self.geometry.taps < self.operator.neurons

    def add_gram(self) -> None:
        """Spell out `−W = I − ΦΦᵀ`, unless the layer has weights already."""
        if self.minus_weights is None:
            self.minus_weights = self.ideal_weights()

    def ideal_weights(self) -> Matrix:
        """`−W = I − ΦΦᵀ`."""
        neurons = self.operator.neurons
        minus_weights = multiply(self.minus_atoms, self.transposed_atoms, neurons, self.threads, symmetric=True)
        minus_weights.values[np.diag_indices(neurons)] += 1
        return minus_weights

    def drive(self, x: np.ndarray) -> Matrix:
        """`Φx` for each sample."""
        if not self.operator.dense:
            return Matrix.of(self.operator.analyse(x), self.dtype)
        inputs = Matrix(x.astype(self.dtype, copy=False), np.arange(len(x)) * x.shape[1])
        return multiply(inputs, self.transposed_atoms, self.operator.neurons, self.threads)

    def data(self, population: Population, start: int = 0, below: Operator | None = None) -> LayerData:
        """The layer under the thresholds, rates and current of `population`. Its link needs `below`."""
        operator = self.operator
        if self._link is NO_LINK and below is not None and population.link is not None:
            self._link = LinkData.of(population.link, below, self.dtype)
        return LayerData(
            neurons=operator.neurons,
            padded=self.padded,
            start=start,
            members=operator.members,
            threshold=ThresholdData.of(population),
            group_lam=self._padded(np.repeat(population.group_lam, operator.members), padding=np.inf),
            rates=self._padded(population.rates, padding=1),
            current=self._padded(0 if population.current is None else population.current, padding=0),
            real=self._padded(1 if population.real is None else population.real, padding=0),
            masked=population.masked,
            group_norms=self.group_norms,
            minus_atoms=self.minus_atoms,
            transposed_atoms=self.transposed_atoms,
            has_weights=self.minus_weights is not None,
            minus_weights=self.minus_weights or ABSENT,
            every_column=self._every_column,
            geometry=self.geometry,
            link=NO_LINK if below is None else self._link,
        )

    def _padded(self, values: np.ndarray | float, padding: float) -> np.ndarray:
        result = aligned(self.padded, self.dtype, zeroed=False)
        result[: self.operator.neurons] = values
        result[self.operator.neurons :] = padding
        return result

    def _derive_from_atoms(self) -> None:
        atoms = self.geometry.atoms
        basis = _Basis(
            minus_atoms=self.minus_atoms,
            transposed_atoms=self.transposed_atoms,
            group_norms=self.group_norms,
            geometry=self.geometry,
            members=self.operator.members,
        )
        run_kernel(_transpose_and_bound, self.dtype, [[Packed(self.dtype, basis)]], Queue.of(0))
        by_position = self.group_norms[: self.operator.neurons].reshape(-1, atoms)
        by_position[1:] = by_position[0]


def _equals_negated(square: np.ndarray, matrix: Matrix) -> bool:
    size = len(square)
    return all(
        np.array_equal(square[rows], -matrix.values[rows, :size]) for rows in batches(size, size, COMPARED_NUMBERS)
    )


class _Basis(NamedTuple):
    minus_atoms: Matrix
    transposed_atoms: Matrix
    group_norms: Reals
    geometry: Geometry
    members: int


_unpack_basis = unpacker(_Basis)


@kernel
def _transpose_and_bound(basis_words: Words, prototype: Prototype) -> None:
    """Fill `transposed_atoms`, and `group_norms` at the first position."""
    basis = _unpack_basis(basis_words, 0, prototype)
    atoms = basis.geometry.atoms
    transpose(basis.transposed_atoms, basis.minus_atoms, atoms, basis.geometry.taps, -1.0)
    for first in range(0, atoms, basis.members):
        bound = _norm_bound(part(basis.minus_atoms, first, 0), basis.members, basis.geometry.padded_taps)
        for atom in range(first, first + basis.members):
            basis.group_norms[atom] = bound


@section
def _norm_bound(group: Matrix, members: int, padded_taps: int) -> float:
    """Gershgorin's bound on the group's largest singular value. It is exact for orthogonal atoms."""
    largest_sum = 0.0
    for member in range(members):
        overlaps = 0.0
        for other in range(members):
            overlaps += abs(dot(row(group, member), row(group, other), padded_taps))
        largest_sum = max(largest_sum, overlaps)
    return largest_sum**0.5
