"""A layer as kernels see it, and how Python prepares one."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from slca_sim.backends.numba.jit import kernel, run_on_threads
from slca_sim.backends.numba.matrices import ABSENT, Matrix, multiply
from slca_sim.backends.numba.simd import at, lane_count, whole_vectors
from slca_sim.backends.numba.structs import Ints, Packed, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import THRESHOLD_CODES, dot, round_up
from slca_sim.model.link import Link
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

MOST_GRAM_BYTES = 2**30


class LayerData(NamedTuple):
    """Sizes, and tables of offsets for `product`. Matrices that are always subtracted are stored negated."""

    neurons: int
    padded: int  # neurons, rounded up to whole vectors
    start: int  # where the layer begins in a padded state
    members: int
    threshold: int
    lam: float
    limits: Reals  # (padded,) one a neuron, infinite in the padding
    rates: Reals  # (padded,)
    current: Reals  # (padded,)
    reach: Reals  # (padded,) a bound on ‖Φ_i‖₂ of each neuron's group
    count: Ints  # 0, 1, 2, ...

    atoms: int  # in the basis: the neurons at one position
    taps: int  # numbers in an atom
    taps_padded: int
    minus_atoms: Reals  # −Φ, with row k at atom_rows[k]
    atom_rows: Ints
    transposed: Reals  # Φᵀ, with row k at transposed_rows[k]
    transposed_rows: Ints
    has_weights: bool
    minus_weights: Reals  # −Wᵀ, with row k at weight_rows[k]
    weight_rows: Ints

    dense: bool
    rows: int
    cols: int
    canvas: int  # numbers in the zero-padded image, rounded up to whole vectors
    pitch: int  # numbers in one of its rows
    corner: int  # where the real image starts in it
    height: int
    line: int  # numbers in a row of the real image
    window: int  # rows of an atom
    window_line: int  # numbers in one of them
    tap_offsets: Ints  # (taps,) in the canvas, from a patch's corner
    corners: Ints  # (positions,) of each patch in the canvas
    firsts: Ints  # (positions,) each position's first neuron

    pool: int  # the link from the layer below
    power: float
    normalize: bool
    soften: float


unpack_layer = unpacker(LayerData)


class Preparation(NamedTuple):
    minus_atoms: Reals
    atom_rows: Ints
    transposed: Reals
    transposed_rows: Ints
    reach: Reals
    atoms: int
    taps: int
    members: int


_unpack_preparation = unpacker(Preparation)


@kernel
def _transpose_and_bound(words: np.ndarray, like: np.ndarray) -> None:
    """Fill `transposed` from `minus_atoms`, and `reach` at the first position from Gershgorin's bound."""
    layer = _unpack_preparation(words, 0, like)
    for first in range(0, layer.atoms, 16):
        for tap in range(layer.taps):
            row = at(layer.transposed, layer.transposed_rows[tap])
            for atom in range(first, min(first + 16, layer.atoms)):
                row[atom] = -layer.minus_atoms[layer.atom_rows[atom] + tap]
    for first in range(0, layer.atoms, layer.members):
        bound = 0.0
        for atom in range(first, first + layer.members):
            overlap = 0.0
            own = at(layer.minus_atoms, layer.atom_rows[atom])
            for other in range(first, first + layer.members):
                overlap += abs(dot(own, at(layer.minus_atoms, layer.atom_rows[other]), round_up(layer.taps, own)))
            bound = max(bound, overlap)
        for atom in range(first, first + layer.members):
            layer.reach[atom] = bound**0.5


class PreparedLayer:
    """The matrices of one layer in the layout that kernels read. They outlast changes of threshold or input."""

    def __init__(self, operator: Operator, dtype: Any, threads: int, weights: np.ndarray | None = None) -> None:
        self.operator = operator
        self.dtype = np.dtype(dtype)
        self.threads = threads
        atoms, taps = operator.atoms.shape
        self.padded = whole_vectors(operator.neurons, dtype)
        self.minus_atoms = Matrix.of(operator.atoms, dtype, negated=True)
        self.transposed = Matrix.empty(taps, atoms, dtype)
        self.minus_weights = None if weights is None else Matrix.of(weights.T, dtype, negated=True)
        self.reach = aligned(self.padded, dtype)
        job = Packed(dtype, Preparation(*self.minus_atoms, *self.transposed, self.reach, atoms, taps, operator.members))
        run_on_threads(_transpose_and_bound, [(job.words, np.empty(0, dtype))], integers(1))
        self.reach[: operator.neurons].reshape(-1, atoms)[1:] = self.reach[:atoms]

    def gram_pays(self, samples: int) -> bool:
        """Whether to spell out `W`. It costs as much as about `neurons / 150` samples that work from `Φ`."""
        neurons = self.operator.neurons
        fits = neurons**2 * self.dtype.itemsize <= MOST_GRAM_BYTES
        return self.operator.dense and fits and neurons <= max(512, 150 * samples)

    def add_gram(self) -> None:
        """Spell out `−W = I − ΦΦᵀ`, unless the layer has weights of its own."""
        if self.minus_weights is None:
            neurons = self.operator.neurons
            self.minus_weights = multiply(self.minus_atoms, self.transposed, neurons, self.threads, symmetric=True)
            self.minus_weights.values[np.diag_indices(neurons)] += 1

    def drive(self, x: np.ndarray) -> Matrix:
        """`Φx` for each sample."""
        if not self.operator.dense:
            return Matrix.of(self.operator.analyse(x), self.dtype)
        inputs = Matrix(x.astype(self.dtype, copy=False), np.arange(len(x)) * x.shape[1])
        return multiply(inputs, self.transposed, self.operator.neurons, self.threads)

    def data(self, population: Population, start: int = 0) -> LayerData:
        """The layer under the thresholds, rates and current of `population`."""
        operator = self.operator
        link = population.link or Link()
        limits, rates, current = aligned((3, self.padded), self.dtype)
        limits[:] = np.inf
        rates[:] = 1
        limits[: operator.neurons] = np.repeat(population.group_lam, operator.members)
        rates[: operator.neurons] = population.rates
        if population.current is not None:
            current[: operator.neurons] = population.current
        weights = self.minus_weights or ABSENT
        return LayerData(
            neurons=operator.neurons,
            padded=self.padded,
            start=start,
            members=operator.members,
            threshold=THRESHOLD_CODES[population.threshold.name],
            lam=population.lam,
            limits=limits,
            rates=rates,
            current=current,
            reach=self.reach,
            minus_atoms=self.minus_atoms.values,
            atom_rows=self.minus_atoms.rows,
            transposed=self.transposed.values,
            transposed_rows=self.transposed.rows,
            has_weights=self.minus_weights is not None,
            minus_weights=weights[0],
            weight_rows=weights[1],
            pool=link.pool,
            power=link.power,
            normalize=link.normalize,
            soften=link.soften,
            **self._geometry,
        )

    @cached_property
    def _geometry(self) -> dict[str, Any]:
        return _geometry(self.operator, self.dtype)


def _geometry(operator: Operator, dtype: np.dtype) -> dict[str, Any]:
    (atoms, taps) = operator.atoms.shape
    channels = operator.image[2]
    pitch = operator.padded[1] * channels
    window_line = operator.window[1] * channels
    down = np.arange(operator.rows) * operator.stride[0]
    across = np.arange(operator.cols) * operator.stride[1]
    return {
        "count": np.arange(max(operator.neurons, taps) + lane_count(dtype)),
        "atoms": atoms,
        "taps": taps,
        "taps_padded": whole_vectors(taps, dtype),
        "dense": operator.dense,
        "rows": operator.rows,
        "cols": operator.cols,
        "canvas": whole_vectors(operator.padded[0] * pitch, dtype),
        "pitch": pitch,
        "corner": operator.padding[0] * pitch + operator.padding[1] * channels,
        "height": operator.image[0],
        "line": operator.image[1] * channels,
        "window": operator.window[0],
        "window_line": window_line,
        "tap_offsets": np.add.outer(np.arange(operator.window[0]) * pitch, np.arange(window_line)).ravel(),
        "corners": np.add.outer(down * pitch, across * channels).ravel(),
        "firsts": np.arange(operator.rows * operator.cols) * atoms,
    }
