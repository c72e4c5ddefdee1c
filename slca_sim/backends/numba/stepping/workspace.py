"""One thread's memory for the working set. `block` explains the state `(u, m, g)`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.runtime.jit import inlined
from slca_sim.backends.numba.runtime.simd import numbers_per_vector, vector_length, whole_vectors
from slca_sim.backends.numba.runtime.structs import STAGGER, Doubles, Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.stepping.crowding import MOST_SET_NEURONS
from slca_sim.backends.numba.stepping.masking import Masking
from slca_sim.backends.numba.stepping.stages import Steps

MOST_EVALUATIONS = 96  # in a block, whose history should stay in the second-level cache

# Rows of `Results`.
END_STATE = 0  # `u` at the block's end
END_TARGET = 1  # the drive less `W a` there
FIRST_SAVE = 2  # the others are `u` at save times
RESULT_ROWS = 10


class Whole(NamedTuple):
    """Rows that cover the whole layer, at the start of a block."""

    u: Reals
    velocity: Reals  # τ du/dt
    drive: Reals  # with any current
    in_set: Reals  # 1 or 0
    change: Reals  # of `u` over the block
    scratch: Reals
    squares: Reals  # more scratch

    @classmethod
    def fitting(cls, layer: LayerData, dtype: DTypeLike) -> "Whole":
        return cls(*(aligned(layer.padded + STAGGER, dtype) for _ in cls._fields))


class Compact(NamedTuple):
    """The set's part of the layer. A neuron is admitted when it is first active in a block: it gets its row of `W`."""

    first_neurons: Ints  # of each group in the set
    drive: Reals
    velocity: Reals
    group_lam: Reals
    start_code: Reals
    admission_level: Reals  # 0, and infinite once admitted, so that one comparison with `|a|` finds the newcomers
    admitted: Ints  # one counter
    admitted_slots: Ints  # in order of admission
    minus_weights: Matrix  # their rows of −W
    transposed_atoms: Matrix  # for a layer without `W`: the set's columns of Φᵀ
    newcomer_rows: Ints  # for such a layer: offsets in its `minus_atoms`
    newcomers: Ints  # the neurons that are being admitted

    @classmethod
    def fitting(cls, layer: LayerData, capacity: int, dtype: DTypeLike) -> "Compact":
        taps = 0 if layer.has_weights else layer.geometry.taps
        return cls(
            first_neurons=integers(layer.padded),
            drive=aligned(capacity, dtype),
            velocity=aligned(capacity, dtype),
            group_lam=aligned(capacity, dtype),
            start_code=aligned(capacity, dtype),
            admission_level=aligned(capacity, dtype),
            admitted=integers(1),
            admitted_slots=integers(capacity),
            minus_weights=Matrix(aligned(capacity**2, dtype, zeroed=False), integers(capacity)),
            transposed_atoms=Matrix(aligned(taps * capacity, dtype, zeroed=False), integers(taps)),
            newcomer_rows=integers(capacity),
            newcomers=integers(capacity),
        )


class History(NamedTuple):
    """Every evaluation of a block, end to end."""

    most_steps: int
    states: Reals
    slopes: Reals
    stage_rows: Ints  # where each stage lies, from the start of its step
    codes: Matrix  # its rows name two places in turn
    times: Doubles  # at the start of each step, and at the end of the last
    lengths: Doubles
    step: Steps  # the one under way, in a single lane
    error: Reals  # its estimate
    zeros: Reals

    @classmethod
    def fitting(cls, capacity: int, width: int, stages: int, dtype: DTypeLike) -> "History":
        most_steps = max(1, MOST_EVALUATIONS // stages)
        size = (most_steps * stages + 1) * width
        return cls(
            most_steps=most_steps,
            states=aligned(size, dtype, zeroed=False),
            slopes=aligned(size, dtype, zeroed=False),
            stage_rows=integers(stages + 1),
            codes=Matrix(aligned(2 * capacity, dtype), np.arange(stages + 2) % 2 * capacity),
            times=np.zeros(most_steps + 1),
            lengths=np.zeros(most_steps),
            step=Steps.fitting(1),
            error=aligned(width, dtype),
            zeros=aligned(width, dtype),
        )


class Results(NamedTuple):
    """Rows over the whole layer, which one product brings up to date by adding `−W` times their coefficients."""

    rows: Matrix
    coefficients: Matrix  # compact
    term_slots: Ints  # the columns of the coefficients that are not zero
    term_neurons: Ints  # the neurons in those slots
    term_rows: Ints  # their offsets in `minus_weights` or `minus_atoms`
    images: Matrix  # for a layer without `W`: `−Φᵀ` times the coefficients
    weights: Doubles  # of the slopes, for interpolation

    @classmethod
    def fitting(cls, layer: LayerData, width: int, stages: int, dtype: DTypeLike) -> "Results":
        return cls(
            rows=Matrix.zeros(RESULT_ROWS, layer.padded + STAGGER, dtype),
            coefficients=Matrix.zeros(RESULT_ROWS, width, dtype),
            term_slots=integers(layer.padded),
            term_neurons=integers(layer.padded),
            term_rows=integers(layer.padded),
            images=Matrix.zeros(RESULT_ROWS, layer.geometry.padded_taps, dtype),
            weights=np.zeros(stages + 1),
        )


class Workspace(NamedTuple):
    whole: Whole
    compact: Compact
    history: History
    results: Results
    masking: Masking

    @classmethod
    def fitting(cls, layer: LayerData, stages: int, dtype: DTypeLike) -> "Workspace":
        capacity = min(layer.padded, whole_vectors(max(MOST_SET_NEURONS, layer.members), dtype))
        width = 2 * capacity + numbers_per_vector(dtype)
        return cls(
            whole=Whole.fitting(layer, dtype),
            compact=Compact.fitting(layer, capacity, dtype),
            history=History.fitting(capacity, width, stages, dtype),
            results=Results.fitting(layer, width, stages, dtype),
            masking=Masking.fitting(layer, dtype),
        )


unpack_workspace = unpacker(Workspace)


@inlined
def state_width(size: int, pointer: Reals) -> int:
    """Numbers in a state `(u, m, g)` of a padded set: `size` each for `u` and `m`, and a vector full of `g`."""
    return 2 * size + vector_length(pointer)
