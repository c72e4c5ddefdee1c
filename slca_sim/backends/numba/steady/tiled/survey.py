"""A look at every group: the terms of the duality gap, and which groups to work on next. It goes band by band."""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.threshold import conjugate, cost, squared_strengths
from slca_sim.backends.numba.linalg.groups import group_length
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import clear
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import (
    at,
    exceeds,
    if_greater,
    larger,
    largest,
    load,
    lowest_bit,
    splat,
    store,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, integers
from slca_sim.backends.numba.steady.tiled.canvas import squared_window
from slca_sim.backends.numba.steady.tiled.descent import step_group
from slca_sim.backends.numba.steady.tiled.problem import (
    POSITIONS_IN_BAND,
    Basis,
    Grid,
    Sample,
    band_of,
    choose,
    drop,
    list_chosen,
    read,
)

LEAST_STRENGTH = 0.97  # of the threshold: a weaker group does not join the working set
NEWCOMERS_PER_ACTIVE = 3  # at a position, beside one. Its kernels are alike, so a few often answer for all.


class Scratch(NamedTuple):
    """One thread's memory for a survey."""

    scores: Reals  # (ρ/lam)² at each group's first atom
    kernels: Ints
    a: Reals  # of one group
    stepped: Reals
    first_neurons: Ints  # of some positions of a band
    starts: Ints  # of their windows

    @classmethod
    def fitting(cls, basis: Basis) -> "Scratch":
        return cls(
            scores=aligned(basis.padded_atoms, float),
            kernels=integers(basis.kernels),
            a=aligned(basis.threshold.members, float),
            stepped=aligned(basis.threshold.members, float),
            first_neurons=integers(POSITIONS_IN_BAND),
            starts=integers(POSITIONS_IN_BAND),
        )


class Findings(NamedTuple):
    """Of one band, or of all. Strengths and unrest are in units of `lam`."""

    cost: float
    overlap: float  # ⟨a, Φr⟩
    strongest: float
    strongest_silent: float
    unrest: float  # of the active groups: the longest proximal step, over its step size


FINDINGS = len(Findings._fields)


@inlined
def keep_findings(table: Reals, band: int, findings: Findings) -> None:
    for index in range(FINDINGS):
        table[band * FINDINGS + index] = findings[index]


@routine
def all_findings(table: Reals, bands: int) -> Findings:
    """Summed in the order of the bands, whichever thread had each."""
    result = Findings(0.0, 0.0, 0.0, 0.0, 0.0)
    for band in range(bands):
        kept = at(table, band * FINDINGS)
        result = _joined(result, Findings(kept[0], kept[1], kept[2], kept[3], kept[4]))
    return result


@inlined
def _joined(one: Findings, other: Findings) -> Findings:
    return Findings(
        cost=one.cost + other.cost,
        overlap=one.overlap + other.overlap,
        strongest=max(one.strongest, other.strongest),
        strongest_silent=max(one.strongest_silent, other.strongest_silent),
        unrest=max(one.unrest, other.unrest),
    )


@routine
def survey_band(basis: Basis, grid: Grid, sample: Sample, scratch: Scratch, band: int) -> Findings:
    """Compute `Φr`, drop the silent groups from the working set, and choose those that are nearest to firing.

    A position is quiet if its residual is too faint for any group to be chosen. It then adds nothing to the gap.
    """
    members = basis.threshold.members
    positions = band_of(grid, band)
    for position in positions:
        best_possible = basis.score_bound * squared_window(sample.canvas, grid.windows.starts[position])
        is_faint = best_possible < _least_score(basis)
        sample.is_quiet[position] = is_faint and not list_chosen(scratch.kernels, basis, sample, position)
    correlate_band(basis, grid, sample, scratch, band, False)

    findings = Findings(0.0, 0.0, 0.0, 0.0, 0.0)
    best_silent = 0.0
    for position in positions:
        if sample.is_quiet[position]:
            continue
        _score(basis, sample, scratch.scores, position)
        active = 0
        for index in range(list_chosen(scratch.kernels, basis, sample, position)):
            kernel = scratch.kernels[index]
            if read(scratch.a, sample.a, position * basis.atoms + kernel * members, members):
                findings = _joined(findings, _examine_active(basis, sample, scratch, position, kernel))
                scratch.scores[kernel * members] = 0
                active += 1
            else:
                drop(basis, sample, position, kernel)
        room = 1 + NEWCOMERS_PER_ACTIVE * active
        best_silent = max(best_silent, _choose_best(basis, sample, scratch.scores, position, room))
    strength = math.sqrt(best_silent)
    return _joined(findings, Findings(cost=0.0, overlap=0.0, strongest=strength, strongest_silent=strength, unrest=0.0))


@routine
def correlate_band(basis: Basis, grid: Grid, sample: Sample, scratch: Scratch, band: int, quiet: bool) -> None:
    """`Φr` at the band's quiet positions, or at its others."""
    count = 0
    for position in band_of(grid, band):
        if sample.is_quiet[position] == quiet:
            scratch.first_neurons[count] = position * basis.atoms
            scratch.starts[count] = grid.windows.starts[position]
            clear(at(sample.correlation, position * basis.atoms), basis.atoms)
            count += 1
    correlation = Matrix(sample.correlation, scratch.first_neurons)
    windows = Matrix(sample.canvas.residual, scratch.starts)
    product(correlation, windows, basis.tap_offsets, basis.transposed_atoms, count, basis.taps, basis.atoms)


@routine
def conjugates_in_band(basis: Basis, grid: Grid, sample: Sample, scores: Reals, band: int, scale: float) -> float:
    """The groups' share of the gap, at the dual point that is the residual times `scale`."""
    threshold = basis.threshold
    silent = splat(scores, (threshold.silent_up_to / scale) ** 2)
    summed = 0.0
    for position in band_of(grid, band):
        if sample.is_quiet[position]:
            continue
        _score(basis, sample, scores, position)
        for i in range(0, basis.padded_atoms, vector_length(scores)):
            bits = exceeds(load(scores, i), silent)
            while bits:
                atom = i + lowest_bit(bits)
                bits &= bits - 1
                summed += conjugate(threshold, scale * math.sqrt(scores[atom]), threshold.lam[atom])
    return summed


@inlined
def _score(basis: Basis, sample: Sample, scores: Reals, position: int) -> None:
    """The last vector reaches into the next position, where anything may lie."""
    squared_strengths(basis.threshold, scores, at(sample.correlation, position * basis.atoms), basis.padded_atoms)
    zero = splat(scores, 0.0)
    for i in range(0, basis.padded_atoms, vector_length(scores)):
        weights = load(basis.score_weights, i)
        store(scores, i, if_greater(weights, zero, weights * load(scores, i), zero))


@inlined
def _examine_active(basis: Basis, sample: Sample, scratch: Scratch, position: int, kernel: int) -> Findings:
    """`scratch.a` holds the group's code."""
    threshold = basis.threshold
    members = threshold.members
    first_atom = kernel * members
    lam = threshold.lam[first_atom]
    overlap = 0.0
    for member in range(members):
        scratch.stepped[member] = sample.correlation[position * basis.atoms + first_atom + member]
        overlap += scratch.a[member] * scratch.stepped[member]
    curvature = basis.curvatures[kernel]
    squared_move = step_group(threshold, members, scratch.stepped, scratch.a, lam, 1 / curvature)
    return Findings(
        cost=cost(threshold, group_length(scratch.a, members), lam),
        overlap=overlap,
        strongest=math.sqrt(scratch.scores[first_atom]),
        strongest_silent=0.0,
        unrest=curvature * math.sqrt(squared_move * basis.score_weights[first_atom]),
    )


@inlined
def _choose_best(basis: Basis, sample: Sample, scores: Reals, position: int, room: int) -> float:
    """Add up to `room` groups to the working set, best first. Returns the best score, even if it was too low."""
    best = _highest(scores, basis.padded_atoms)
    score = best
    while room and score > _least_score(basis):
        atom = _first_with(scores, basis.padded_atoms, score)
        choose(basis, sample, position, atom // basis.threshold.members)
        scores[atom] = 0
        room -= 1
        score = _highest(scores, basis.padded_atoms)
    return best


@inlined
def _least_score(basis: Basis) -> float:
    return (LEAST_STRENGTH * basis.threshold.silent_up_to) ** 2


@inlined
def _highest(scores: Reals, padded: int) -> float:
    most = splat(scores, 0.0)
    for i in range(0, padded, vector_length(scores)):
        most = larger(load(scores, i), most)
    return largest(most)


@inlined
def _first_with(scores: Reals, padded: int, highest: float) -> int:
    length = vector_length(scores)
    for i in range(0, padded, length):
        bits = exceeds(splat(scores, highest), load(scores, i)) ^ ((1 << length) - 1)
        if bits:
            return i + lowest_bit(bits)
    return 0
