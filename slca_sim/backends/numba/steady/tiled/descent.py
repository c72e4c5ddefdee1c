"""Coordinate descent on the chosen groups of one tile, with Anderson's extrapolation. The others hold still."""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.threshold import ThresholdData, cost_change, counted_part, proximal_gain, rectify
from slca_sim.backends.numba.linalg.groups import group_length
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, round_up
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import at, whole_vectors
from slca_sim.backends.numba.runtime.structs import Ints, Reals, aligned, integers
from slca_sim.backends.numba.runtime.threads import is_set
from slca_sim.backends.numba.steady.extrapolation import mix_iterates
from slca_sim.backends.numba.steady.memory import SWEEPS
from slca_sim.backends.numba.steady.tiled.canvas import Site, correlate, masked_curvature, site_of, subtract
from slca_sim.backends.numba.steady.tiled.problem import LEAST_CURVATURE, Basis, Grid, Sample, list_chosen, read, write
from slca_sim.backends.numba.steady.tiled.tiling import Tile, position_at

MOST_SWEEPS = 100  # of a tile in one go
STEP_SHARE = 0.8  # of the exact step, which would take for one group what its likes ought to share
GOLDEN_SHARE = (3 - 5**0.5) / 2


class Slots(NamedTuple):
    """One thread's compact copy of a tile's chosen groups."""

    positions: Ints
    kernels: Ints
    steps: Reals
    a: Reals
    trial: Reals
    moves: Reals  # what each of the last sweeps added to the code
    equations: Reals  # Anderson's

    @classmethod
    def fitting(cls, basis: Basis, grid: Grid) -> "Slots":
        """Room for every group of a tile, of which only what is used is ever touched."""
        groups = grid.tiling.most_positions * basis.kernels
        padded = whole_vectors(groups * basis.threshold.members, float)
        return cls(
            positions=integers(groups),
            kernels=integers(groups),
            steps=aligned(groups, float, zeroed=False),
            a=aligned(padded, float, zeroed=False),
            trial=aligned(padded, float, zeroed=False),
            moves=aligned(SWEEPS * padded, float, zeroed=False),
            equations=aligned(SWEEPS * (SWEEPS + 1), float),
        )


class Worksite(NamedTuple):
    basis: Basis
    grid: Grid
    sample: Sample
    slots: Slots


class Sweep(NamedTuple):
    groups: int  # in the slots
    stride: int  # from one slot to the next
    everyone: bool  # or only the active groups, since the others seldom stir
    moves: Reals  # takes what is added to the code


@routine
def subtract_tile(work: Worksite, tile: Tile) -> None:
    """Take the tile's code out of the residual."""
    _subtract_all(work, _gather(work, tile), work.slots.a)


@routine
def descend(work: Worksite, tile: Tile, aim: float, stop: Ints) -> None:
    """Until no group's unrest is above `aim`. That is its proximal move over the step size, in units of its `lam`."""
    basis, _, sample, slots = work
    members = basis.threshold.members
    groups = _gather(work, tile)
    padded = round_up(groups * members, slots.a)
    _set_steps(work, groups)
    stride = _scattering_stride(groups)
    everyone = True
    for sweep in range(MOST_SWEEPS):
        moves = at(slots.moves, sweep % SWEEPS * padded)
        is_at_rest = not _sweep(work, Sweep(groups=groups, stride=stride, everyone=everyone, moves=moves)) > aim
        if (is_at_rest and everyone) or is_set(stop):
            break
        ends_cycle = (sweep + 1) % SWEEPS == 0
        if ends_cycle:
            _extrapolate(work, groups)
        everyone = is_at_rest or ends_cycle
    for slot in range(groups):
        first_neuron = slots.positions[slot] * basis.atoms + slots.kernels[slot] * members
        write(sample.a, first_neuron, at(slots.a, slot * members), members)


@inlined
def step_group(threshold: ThresholdData, members: int, values: Reals, a: Reals, lam: float, step: float) -> float:
    """Turn a group's correlation into its code after one proximal step, and return the squared length of the move."""
    square = 0.0
    for member in range(members):
        values[member] = counted_part(threshold, a[member] + step * values[member])
        square += values[member] ** 2
    gain = proximal_gain(threshold, math.sqrt(square), lam, step)
    squared_move = 0.0
    for member in range(members):
        values[member] *= gain
        squared_move += (values[member] - a[member]) ** 2
    return squared_move


@routine
def _gather(work: Worksite, tile: Tile) -> int:
    """Fill the slots, and return how many there are."""
    basis, grid, sample, slots = work
    members = basis.threshold.members
    groups = 0
    for row in range(tile.rows.first, tile.rows.end):
        for col in range(tile.cols.first, tile.cols.end):
            position = position_at(grid.tiling, row, col)
            first_slot = groups
            groups += list_chosen(at(slots.kernels, groups), basis, sample, position)
            for slot in range(first_slot, groups):
                slots.positions[slot] = position
                first_neuron = position * basis.atoms + slots.kernels[slot] * members
                read(at(slots.a, slot * members), sample.a, first_neuron, members)
    neurons = groups * members
    clear(at(slots.a, neurons), round_up(neurons, slots.a) - neurons)
    return groups


@inlined
def _site(work: Worksite, slot: int) -> Site:
    first_atom = work.slots.kernels[slot] * work.basis.threshold.members
    return site_of(work.sample.canvas, work.grid.windows, work.slots.positions[slot], first_atom, work.grid.masked)


@inlined
def _set_steps(work: Worksite, groups: int) -> None:
    for slot in range(groups):
        site = _site(work, slot)
        curvature = work.basis.curvatures[work.slots.kernels[slot]]
        if site.is_masked:
            curvature = masked_curvature(work.sample.canvas, site, work.basis.threshold.members)
        work.slots.steps[slot] = STEP_SHARE / max(curvature, LEAST_CURVATURE)


@inlined
def _scattering_stride(groups: int) -> int:
    """Steps of this length reach every slot, and neighbours far apart. In their own order, a crowd settles slowly."""
    stride = int(GOLDEN_SHARE * groups) + 1
    while groups > 1 and math.gcd(stride, groups) != 1:
        stride += 1
    return stride


@routine
def _sweep(work: Worksite, sweep: Sweep) -> float:
    """The commonest sizes of group get a loop of their own, in which the size is a constant."""
    members = work.basis.threshold.members
    clear(sweep.moves, round_up(sweep.groups * members, sweep.moves))
    if members == 1:
        return _sweep_groups_of(1, work, sweep)
    if members == 2:
        return _sweep_groups_of(2, work, sweep)
    return _sweep_groups_of(members, work, sweep)


@inlined
def _sweep_groups_of(members: int, work: Worksite, sweep: Sweep) -> float:
    """One proximal step for each group in turn. Returns the greatest unrest."""
    basis = work.basis
    canvas = work.sample.canvas
    slots = work.slots
    squared_unrest = 0.0
    slot = 0
    for _ in range(sweep.groups):
        slot += sweep.stride
        if slot >= sweep.groups:
            slot -= sweep.groups
        a = at(slots.a, slot * members)
        is_due = sweep.everyone
        for member in range(members):
            is_due |= a[member] != 0
        if not is_due:
            continue
        site = _site(work, slot)
        move = at(sweep.moves, slot * members)
        first_atom = slots.kernels[slot] * members
        step = slots.steps[slot]
        correlate(canvas, site, members, move)
        squared_move = step_group(basis.threshold, members, move, a, basis.threshold.lam[first_atom], step)
        for member in range(members):
            new = move[member]
            move[member] = new - a[member]
            a[member] = new
        if squared_move:
            subtract(canvas, site, members, move)
            squared_unrest = max(squared_unrest, squared_move / step * (basis.score_weights[first_atom] / step))
    return math.sqrt(squared_unrest)


@routine
def _subtract_all(work: Worksite, groups: int, change: Reals) -> float:
    """Take a change of the slots' code out of the residual, and return by how much `½ Σ m r²` falls."""
    members = work.basis.threshold.members
    fall = 0.0
    for slot in range(groups):
        own_change = at(change, slot * members)
        if group_length(own_change, members):
            fall += subtract(work.sample.canvas, _site(work, slot), members, own_change)
    return fall


@routine
def _extrapolate(work: Worksite, groups: int) -> None:
    """Move to the mix of the last iterates, if that lowers the energy."""
    threshold = work.basis.threshold
    slots = work.slots
    members = threshold.members
    padded = round_up(groups * members, slots.a)
    if not mix_iterates(slots.trial, slots.a, slots.moves, slots.equations, padded):
        return
    rectify(threshold, slots.trial, padded)
    penalty_rise = 0.0
    for slot in range(groups):
        a = at(slots.a, slot * members)
        trial = at(slots.trial, slot * members)
        overlap = 0.0
        for member in range(members):
            overlap += a[member] * trial[member]
        if not overlap > 0:
            # A silent group stays so, and one that would pass through zero stops there.
            clear(trial, members)
        if group_length(a, members):
            penalty_rise += cost_change(threshold, a, trial, threshold.lam[slots.kernels[slot] * members])
    change = slots.moves
    add_scaled(change, slots.trial, -1.0, slots.a, padded)
    if penalty_rise < _subtract_all(work, groups, change):
        copy(slots.a, slots.trial, padded)
    else:
        add_scaled(change, slots.a, -1.0, slots.trial, padded)
        _subtract_all(work, groups, change)
