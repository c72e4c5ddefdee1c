"""One thread's memory for the working set. `block` explains the state `(u, m, g)`."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.runtime.jit import inlined
from slca_sim.backends.numba.runtime.simd import numbers_per_vector, vector_length, whole_vectors
from slca_sim.backends.numba.runtime.structs import STAGGER, Doubles, Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.stepping.couplings import Couplings
from slca_sim.backends.numba.stepping.crowding import MOST_SET_NEURONS, has_triangle
from slca_sim.backends.numba.stepping.filters import Filters
from slca_sim.backends.numba.stepping.jitter import Jitter
from slca_sim.backends.numba.stepping.masking import Masking
from slca_sim.backends.numba.stepping.stages import Steps
from slca_sim.integrators.control import Control

CORNERS = 3  # of the triangle in `deviation`
SAVES_AT_ONCE = 8
TRIANGLE_SHARE = 0.75  # of a set; with fewer active, their rows are less work than the triangle of all

# Rows of `Results`. A state takes one for each filter, and ends up in the first of them.
END_TARGET = 0  # the drive less `W a` at the block's end
END_STATE = 1  # `u` there; after it comes `u` at save times


class Whole(NamedTuple):
    """Rows that cover the whole layer, at the start of a block."""

    u: Reals
    velocity: Reals  # τ du/dt
    drive: Reals  # with any current
    in_set: Reals  # 1 or 0
    change: Reals  # of `u` over the block
    drift: Reals  # what that would be if the code held still
    bounds: Reals  # for each neuron, one on something of its group
    scratch: Reals
    squares: Reals  # more scratch
    ones: Reals
    corners: Matrix  # the squared strengths at each

    @classmethod
    def fitting(cls, layer: LayerData, dtype: DTypeLike) -> "Whole":
        stride = layer.padded + STAGGER
        rows = {name: aligned(stride, dtype) for name in cls._fields if name != "corners"}
        rows["ones"][:] = 1
        return cls(**rows, corners=Matrix.zeros(CORNERS, stride, dtype))


class Compact(NamedTuple):
    """The set's part of the layer. A neuron is admitted when it is first active in a block: it gets its row of `W`."""

    first_neurons: Ints  # of each group in the set
    drive: Reals
    velocity: Reals
    group_lam: Reals
    rates: Reals
    start_code: Reals
    admission_level: Reals  # 0, and infinite once admitted, so that one comparison with `|a|` finds the newcomers
    admitted: Ints  # one counter
    admitted_slots: Ints  # in order of admission
    minus_weights: Matrix  # their rows of −W
    capacity: int  # slots
    reversed_slots: Ints  # the admitted slots again, from the end of the array back
    reversed_rows: Ints  # likewise their offsets in `minus_weights`
    evaluations: Ints  # one counter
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
            rates=aligned(capacity, dtype),
            start_code=aligned(capacity, dtype),
            admission_level=aligned(capacity, dtype),
            admitted=integers(1),
            admitted_slots=integers(capacity),
            minus_weights=Matrix(aligned(capacity**2, dtype, zeroed=False), integers(capacity)),
            capacity=capacity,
            reversed_slots=integers(capacity),
            reversed_rows=integers(capacity),
            evaluations=integers(1),
            transposed_atoms=Matrix(aligned(taps * capacity, dtype, zeroed=False), integers(taps)),
            newcomer_rows=integers(capacity),
            newcomers=integers(capacity),
        )


class History(NamedTuple):
    """Every evaluation of a block, end to end."""

    filters: Filters
    states: Reals
    slopes: Reals
    stage_rows: Ints  # where each stage lies, from the start of its step
    codes: Matrix  # its rows name two places in turn
    times: Doubles  # at the start of each step, and at the end of the last
    lengths: Doubles
    step: Steps  # the one under way, in a single lane
    error: Reals  # its estimate
    noiseless_slope: Reals  # its first, under noise
    zeros: Reals
    progress: Doubles  # `deviation`'s `s` at each evaluation
    shares: Doubles  # and its `q`
    envelope: Reals  # as wide as one filter

    @classmethod
    def fitting(cls, filters: Filters, capacity: int, stages: int, dtype: DTypeLike) -> "History":
        most_steps = filters.most_steps
        evaluations = most_steps * stages + 1
        one_filter = capacity + numbers_per_vector(dtype)
        width = capacity + filters.terms * one_filter
        size = evaluations * width
        return cls(
            filters=filters,
            states=aligned(size, dtype, zeroed=False),
            slopes=aligned(size, dtype, zeroed=False),
            stage_rows=integers(stages + 1),
            codes=Matrix(aligned(2 * capacity, dtype), np.arange(stages + 2) % 2 * capacity),
            times=np.zeros(most_steps + 1),
            lengths=np.zeros(most_steps),
            step=Steps.fitting(1),
            error=aligned(width, dtype),
            noiseless_slope=aligned(capacity, dtype),
            zeros=aligned(width, dtype),
            progress=np.zeros(evaluations),
            shares=np.zeros(evaluations),
            envelope=aligned(one_filter, dtype),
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
    def fitting(cls, layer: LayerData, filters: Filters, capacity: int, stages: int, dtype: DTypeLike) -> "Results":
        rows = END_STATE + (1 + SAVES_AT_ONCE) * filters.terms
        return cls(
            rows=Matrix.zeros(rows, layer.padded + STAGGER, dtype),
            coefficients=Matrix.zeros(rows, capacity + numbers_per_vector(dtype), dtype),
            term_slots=integers(layer.padded),
            term_neurons=integers(layer.padded),
            term_rows=integers(layer.padded),
            images=Matrix.zeros(rows, layer.geometry.padded_taps, dtype),
            weights=np.zeros(stages + 1),
        )


class Workspace(NamedTuple):
    whole: Whole
    compact: Compact
    history: History
    results: Results
    masking: Masking
    jitter: Jitter
    couplings: Couplings
    own_weights: bool  # `W` is not ΦΦᵀ − I
    triangle_share: float  # of a set; once more than this is active, its `W` is kept as a triangle

    @classmethod
    def fitting(cls, layer: LayerData, prepared: PreparedLayer, control: Control) -> "Workspace":
        dtype = prepared.dtype
        capacity = min(layer.padded, whole_vectors(max(MOST_SET_NEURONS, layer.members), dtype))
        filters = Filters.of(layer, control, dtype)
        stages = control.table.stages
        return cls(
            whole=Whole.fitting(layer, dtype),
            compact=Compact.fitting(layer, capacity, dtype),
            history=History.fitting(filters, capacity, stages, dtype),
            results=Results.fitting(layer, filters, capacity, stages, dtype),
            masking=Masking.fitting(layer, prepared.unmasked_weights, dtype),
            jitter=Jitter.fitting(layer, filters.most_steps, control.noise, dtype),
            couplings=Couplings.fitting(prepared),
            own_weights=prepared.has_own_weights,
            triangle_share=TRIANGLE_SHARE if has_triangle(layer, prepared.is_symmetric) else math.inf,
        )


unpack_workspace = unpacker(Workspace)


@inlined
def filter_width(size: int, pointer: Reals) -> int:
    """Numbers in one filter of a padded set: `size` for `m`, and a vector full of `g`."""
    return size + vector_length(pointer)


@inlined
def state_width(history: History, size: int) -> int:
    """Numbers in a state of a padded set: `size` for `u`, and then each filter."""
    return size + history.filters.terms * filter_width(size, history.states)


@inlined
def save_row(history: History, index: int) -> int:
    """Where in the results a save begins."""
    return END_STATE + (1 + index) * history.filters.terms
