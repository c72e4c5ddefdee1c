"""A convolution, its samples and their codes, as the kernel sees them. All arithmetic is float64."""

import math
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from slca_sim.backends.numba.equation.threshold import ThresholdData
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.runtime.jit import inlined
from slca_sim.backends.numba.runtime.simd import at, lowest_bit, whole_vectors
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, integers
from slca_sim.backends.numba.steady.tiled.canvas import Canvas, Frame, Windows
from slca_sim.backends.numba.steady.tiled.tiling import Tiling
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import LEAST_LAM

WORD = 64  # bits
POSITIONS_IN_BAND = 64  # whose patches and correlations stay in the first-level cache
LEAST_CURVATURE = 1e-200  # stands in for 0, so that a group which sees nothing takes a step that silences it

Singles: TypeAlias = Annotated[Any, "float32"]


class Basis(NamedTuple):
    """The groups at one position."""

    threshold: ThresholdData
    kernels: int
    atoms: int
    padded_atoms: int
    words: int  # that hold one bit a kernel
    curvatures: Reals  # (kernels,) a bound on ‖Φ_i‖₂²
    score_weights: Reals  # (padded_atoms,) 1/lam² at each group's first atom, and 0 elsewhere
    score_bound: float  # on any (ρ/lam)², over the squared length of the residual in the window
    transposed_atoms: Matrix
    taps: int
    tap_offsets: Ints  # on the canvas, from the start of a window

    @classmethod
    def of(cls, population: Population, frame: Frame) -> "Basis":
        operator = population.operator
        atoms, taps = operator.atoms.shape
        groups = operator.double.atoms.reshape(operator.kernels, operator.members, taps)
        lam = np.broadcast_to(population.lam, operator.groups)[: operator.kernels]
        score_weights = aligned(whole_vectors(atoms, float), float)
        score_weights[: atoms : operator.members] = np.maximum(lam, LEAST_LAM) ** -2.0
        overlaps = np.abs(np.einsum("gik,gjk->gij", groups, groups))
        curvatures = np.maximum(overlaps.sum(axis=2).max(axis=1), LEAST_CURVATURE)
        height = operator.window[0]
        return cls(
            threshold=ThresholdData.of(replace(population, operator=Operator(groups), lam=lam)),
            kernels=operator.kernels,
            atoms=atoms,
            padded_atoms=len(score_weights),
            words=math.ceil(operator.kernels / WORD),
            curvatures=curvatures,
            score_weights=score_weights,
            score_bound=float((curvatures * score_weights[: atoms : operator.members]).max()),
            transposed_atoms=Matrix.of(operator.atoms.T, float),
            taps=taps,
            tap_offsets=np.add.outer(np.arange(height) * frame.line, np.arange(taps // height)).ravel(),
        )


class Grid(NamedTuple):
    positions: int
    bands: int  # of positions, in which the whole grid is gone through
    frame: Frame
    windows: Windows
    tiling: Tiling
    masked: bool  # each sample brings a mask

    @classmethod
    def of(cls, population: Population) -> "Grid":
        operator = population.operator
        positions = operator.rows * operator.cols
        frame, windows = Frame.with_windows(operator)
        return cls(
            positions=positions,
            bands=math.ceil(positions / POSITIONS_IN_BAND),
            frame=frame,
            windows=windows,
            tiling=Tiling.of(operator),
            masked=population.masked,
        )


@inlined
def band_of(grid: Grid, band: int) -> range:
    return range(band * POSITIONS_IN_BAND, min((band + 1) * POSITIONS_IN_BAND, grid.positions))


class Numbers(NamedTuple):
    """An array in the dtype that is returned. So one kernel serves both, and a code is certified as it is rounded."""

    in_float32: bool
    singles: Singles
    doubles: Reals

    @classmethod
    def of(cls, array: np.ndarray) -> "Numbers":
        return cls(True, array, None) if array.dtype == np.float32 else cls(False, None, array)


@inlined
def numbers_from(numbers: Numbers, index: int) -> Numbers:
    return Numbers(numbers.in_float32, at(numbers.singles, index), at(numbers.doubles, index))


@inlined
def read(out: Reals, numbers: Numbers, first: int, count: int) -> bool:
    """Returns whether any is not 0."""
    found = False
    for i in range(count):
        out[i] = numbers.singles[first + i] if numbers.in_float32 else numbers.doubles[first + i]
        found |= out[i] != 0
    return found


@inlined
def write(numbers: Numbers, first: int, values: Reals, count: int) -> None:
    if numbers.in_float32:
        for i in range(count):
            numbers.singles[first + i] = values[i]
    else:
        for i in range(count):
            numbers.doubles[first + i] = values[i]


class Sample(NamedTuple):
    """What a team works on."""

    a: Numbers
    correlation: Reals  # Φr, as of the last survey
    is_quiet: Ints  # (positions,) 1 where that survey had no need of `Φr`
    chosen: Ints  # (positions, words) a bit for each group in the working set; the others are silent
    canvas: Canvas


def no_groups(basis: Basis, grid: Grid) -> np.ndarray:
    """A `Sample.chosen` with no bit set."""
    return integers(grid.positions * basis.words)


@inlined
def choose(basis: Basis, sample: Sample, position: int, kernel: int) -> None:
    sample.chosen[position * basis.words + kernel // WORD] |= 1 << (kernel % WORD)


@inlined
def drop(basis: Basis, sample: Sample, position: int, kernel: int) -> None:
    sample.chosen[position * basis.words + kernel // WORD] &= ~(1 << (kernel % WORD))


@inlined
def list_chosen(kernels: Ints, basis: Basis, sample: Sample, position: int) -> int:
    """List the working set's kernels at a position, and return how many there are."""
    count = 0
    for word in range(basis.words):
        bits = sample.chosen[position * basis.words + word]
        while bits:
            kernels[count] = word * WORD + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count
