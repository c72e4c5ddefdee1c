"""The steady state, by block coordinate descent on a growing working set, with Anderson's extrapolation.

Each round certifies the code by its duality gap over all groups, picks the active groups and the worst violators, and
solves for those alone. With `W` at hand, that needs only a compact Gram matrix; without, it updates the residual image.
Everything is float64, and a float32 code is rounded before it is certified.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.canvas import (
    Scratch,
    add_correlation,
    add_patch,
    add_rows,
    crop,
    paint,
    subtract_code,
    take_patch,
    unpack_scratch,
)
from slca_sim.backends.numba.jit import kernel, routine
from slca_sim.backends.numba.layers import LayerData, unpack_layer
from slca_sim.backends.numba.product import row_product
from slca_sim.backends.numba.simd import at, fetch_add, is_set
from slca_sim.backends.numba.structs import Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.vectors import NONNEGATIVE, add_scaled, clear, copy, dot, gather_groups, round_up

SWEEPS = 5  # between two extrapolations
MOST_CYCLES = 40  # of sweeps and an extrapolation, in a round
MOST_ROUNDS = 2000
PATIENCE = 8  # rounds with no better gap or energy: rounding has the last word
MOST_GRAM = 1024  # neurons in a compact Gram matrix


class Problem(NamedTuple):
    x: Reals
    drive: Reals  # Φx, if the layer has weights
    drive_rows: Ints
    samples: int
    tol: float
    single: bool
    a: Reals
    correlation: Reals
    energy: Reals
    gap: Reals
    flags: Ints  # stop, and the next sample


class Memory(NamedTuple):
    a: Reals  # over the layer
    c: Reals  # Φr, over the layer
    scores: Reals  # one a group
    canvas: Reals  # the residual
    firsts: Ints  # the first neuron of each group in the set
    gram: Reals  # −ΦΦᵀ of the set
    gram_rows: Ints
    code: Reals  # these five cover the set
    pull: Reals
    trial: Reals
    trial_pull: Reals
    change: Reals
    moves: Reals  # what each of the last sweeps added to the code
    system: Reals

    @classmethod
    def fitting(cls, layer: LayerData) -> "Memory":
        compact = min(layer.padded, MOST_GRAM) if layer.has_weights else 0
        sizes = dict.fromkeys(("a", "c", "scores", "code", "pull", "trial", "trial_pull", "change"), layer.padded)
        sizes |= {"canvas": layer.canvas, "moves": SWEEPS * layer.padded, "system": SWEEPS * (SWEEPS + 1)}
        arrays = {name: aligned(size, np.float64) for name, size in sizes.items()}
        return cls(
            **arrays,
            firsts=integers(layer.neurons),
            gram=aligned(compact**2, np.float64, zeroed=False),
            gram_rows=integers(compact),
        )


_unpack_problem = unpacker(Problem)
_unpack_memory = unpacker(Memory)


@routine
def _length(values: Reals, members: int, rectify: bool) -> float:
    square = 0.0
    for member in range(members):
        value = max(values[member], 0.0) if rectify else values[member]
        square += value * value
    return math.sqrt(square) if square else 0.0


@routine
def _gap(layer: LayerData, a: Reals, c: Reals, count: int, squares: float, scores: Reals) -> tuple[float, float]:
    """The energy and the absolute duality gap over `count` neurons, given `‖r‖²`. Fills in each group's score."""
    penalty = 0.0
    strongest = layer.lam
    for group in range(count // layer.members):
        first = group * layer.members
        sigma = _length(at(a, first), layer.members, False)
        strength = _length(at(c, first), layer.members, layer.threshold == NONNEGATIVE)
        penalty = penalty + layer.lam * sigma
        strongest = max(strongest, strength)
        scores[group] = math.inf if sigma else strength
    scale = layer.lam / strongest
    return 0.5 * squares + penalty, max(
        0.0, 0.5 * (1 - scale) ** 2 * squares + penalty - scale * dot(a, c, round_up(count, a))
    )


@routine
def _correlate(layer: LayerData, problem: Problem, memory: Memory, scratch: Scratch, sample: int) -> float:
    """Compute `Φr` afresh, and return `‖r‖²`."""
    paint(layer, memory.canvas, at(problem.x, sample * layer.height * layer.line))
    if not layer.has_weights:
        subtract_code(layer, scratch, memory.canvas, memory.a)
        clear(memory.c, layer.padded)
        add_correlation(layer, memory.c, memory.canvas)
        return dot(memory.canvas, memory.canvas, layer.canvas)
    drive = at(problem.drive, problem.drive_rows[sample])
    add_scaled(memory.c, drive, -1.0, memory.a, layer.padded)
    add_rows(layer, scratch, memory.c, memory.a, (layer.minus_weights, layer.weight_rows), layer.padded)
    explained = dot(memory.a, drive, layer.padded) + dot(memory.a, memory.c, layer.padded)
    return max(0.0, dot(memory.canvas, memory.canvas, layer.canvas) - explained)


@routine
def _choose(layer: LayerData, memory: Memory) -> int:
    """List the active groups and about as many of the others, those nearest to firing."""
    groups = layer.neurons // layer.members
    scores = memory.scores
    active = 0
    low = 0.9 * layer.lam
    high = 0.0
    for group in range(groups):
        active += scores[group] == math.inf
        high = max(high, scores[group] if scores[group] < math.inf else 0.0)
    wanted = active + max(active, 12, groups // 100)
    cut = low
    for _ in range(12):
        count = 0
        for group in range(groups):
            count += scores[group] > cut
        if count <= wanted and (cut == low or count > (active + wanted) // 2):
            low = cut
            break
        low, high = (cut, high) if count > wanted else (low, cut)
        cut = (low + high) / 2
    count = 0
    for group in range(groups):
        if scores[group] > low:
            memory.firsts[count] = group * layer.members
            count += 1
    return count


@routine
def _read(layer: LayerData, memory: Memory, scratch: Scratch, slot: int, out: Reals) -> None:
    """`Φ_i r` of one group in the set, from the residual."""
    position = memory.firsts[slot] // layer.atoms
    patch = memory.canvas if layer.dense else scratch.patch
    if not layer.dense:
        take_patch(layer, patch, memory.canvas, position)
    rows = at(layer.atom_rows, memory.firsts[slot] - position * layer.atoms)
    for member in range(layer.members):
        out[slot * layer.members + member] = -dot(at(layer.minus_atoms, rows[member]), patch, layer.taps_padded)


@routine
def _push(layer: LayerData, memory: Memory, scratch: Scratch, slot: int, change: Reals) -> None:
    """Take one group's change of code out of the residual."""
    position = memory.firsts[slot] // layer.atoms
    patch = memory.canvas if layer.dense else scratch.patch
    rows = at(layer.atom_rows, memory.firsts[slot] - position * layer.atoms)
    if not layer.dense:
        clear(patch, layer.taps_padded)
    row_product(patch, (change, layer.count), (layer.minus_atoms, rows), layer.members, layer.taps_padded)
    if not layer.dense:
        add_patch(layer, memory.canvas, position, patch)
        top, left = divmod(layer.corners[position], layer.pitch)
        border_top, border_left = divmod(layer.corner, layer.pitch)
        overhangs = (
            top + layer.window > border_top + layer.height or left + layer.window_line > border_left + layer.line
        )
        if overhangs or top < border_top or left < border_left:
            crop(layer, memory.canvas, top, top + layer.window)


@routine
def _sweep(
    layer: LayerData, memory: Memory, scratch: Scratch, groups: int, size: int, compact: bool, move: Reals
) -> None:
    """One proximal step for each group in turn; it is exact for an orthonormal group."""
    members = layer.members
    code = memory.code
    pull = memory.pull
    clear(move, size)
    for slot in range(groups):
        first = slot * members
        step = 1 / layer.reach[memory.firsts[slot]] ** 2
        moved = False
        if not compact:
            _read(layer, memory, scratch, slot, pull)
        for i in range(first, first + members):
            value = code[i] + step * pull[i]
            move[i] = max(value, 0.0) if layer.threshold == NONNEGATIVE else value
        length = _length(at(move, first), members, False)
        gain = 1 - step * layer.lam / length if length > step * layer.lam else 0.0
        for i in range(first, first + members):
            new = gain * move[i]
            move[i] = new - code[i]
            code[i] = new
            moved |= move[i] != 0
        if moved and compact:
            row_product(pull, (at(move, first), layer.count), (memory.gram, at(memory.gram_rows, first)), members, size)
        elif moved:
            _push(layer, memory, scratch, slot, at(move, first))


@routine
def _extrapolate(layer: LayerData, memory: Memory, size: int) -> bool:
    """Anderson's trial: the mix of the last iterates whose mixed moves are shortest."""
    system = memory.system
    width = SWEEPS + 1
    for row in range(SWEEPS):
        for column in range(row + 1):
            overlap = dot(at(memory.moves, row * size), at(memory.moves, column * size), size)
            system[row * width + column] = system[column * width + row] = overlap * (1 + 1e-10 * (row == column))
        system[row * width + SWEEPS] = 1
    for pivot in range(SWEEPS):
        for row in range(SWEEPS):
            factor = system[row * width + pivot] / system[pivot * width + pivot] if row != pivot else 0.0
            for column in range(width):
                system[row * width + column] -= factor * system[pivot * width + column]
    summed = 0.0
    earlier = 0.0
    for row in range(SWEEPS):
        summed += system[row * width + SWEEPS] / system[row * width + row]
    copy(memory.trial, memory.code, size)
    for row in range(1, SWEEPS):
        earlier += system[(row - 1) * width + SWEEPS] / system[(row - 1) * (width + 1)] / summed
        add_scaled(memory.trial, memory.trial, -earlier, at(memory.moves, row * size), size)
    for i in range(size if layer.threshold == NONNEGATIVE else 0):
        memory.trial[i] = max(memory.trial[i], 0.0)
    return abs(earlier) < 1e8


@routine
def _try_trial(layer: LayerData, memory: Memory, scratch: Scratch, groups: int, size: int, compact: bool) -> None:
    """Move to the trial if its energy is lower. The difference is formed directly, since it is far below rounding."""
    members = layer.members
    code = memory.code
    trial = memory.trial
    change = memory.change
    rise = 0.0
    for first in range(0, groups * members, members):
        old = _length(at(code, first), members, False)
        along = 0.0
        for i in range(first, first + members):
            # A group that has just been switched off stays off.
            trial[i] = trial[i] if old else 0.0
            along += (trial[i] - code[i]) * (trial[i] + code[i])
        rise += layer.lam * along / (old + _length(at(trial, first), members, False)) if old else 0.0
    add_scaled(change, trial, -1.0, code, size)
    copy(memory.trial_pull, memory.pull, size)
    if compact:
        row_product(memory.trial_pull, (change, layer.count), (memory.gram, memory.gram_rows), groups * members, size)
    else:
        _push_and_read(layer, memory, scratch, groups, change, memory.trial_pull)
    if rise < 0.5 * (dot(change, memory.pull, size) + dot(change, memory.trial_pull, size)):
        copy(code, trial, size)
        copy(memory.pull, memory.trial_pull, size)
    elif not compact:
        add_scaled(change, code, -1.0, trial, size)
        _push_and_read(layer, memory, scratch, groups, change, memory.pull)


@routine
def _push_and_read(layer: LayerData, memory: Memory, scratch: Scratch, groups: int, change: Reals, out: Reals) -> None:
    for slot in range(groups):
        if _length(at(change, slot * layer.members), layer.members, False):
            _push(layer, memory, scratch, slot, at(change, slot * layer.members))
    for slot in range(groups):
        _read(layer, memory, scratch, slot, out)


@routine
def _improve(
    layer: LayerData, problem: Problem, memory: Memory, scratch: Scratch, sample: int, squares: float, target: float
) -> None:
    """One round: solve on a working set until its own gap is below `target`."""
    members = layer.members
    groups = _choose(layer, memory)
    count = groups * members
    size = round_up(groups * members, memory.a)
    gather_groups(memory.code, memory.a, memory.firsts, groups, members)
    gather_groups(memory.pull, memory.c, memory.firsts, groups, members)
    compact = layer.has_weights and size <= MOST_GRAM
    for i in range(count if compact else 0):
        row = at(memory.gram, i * size)
        memory.gram_rows[i] = i * size
        gather_groups(
            row,
            at(layer.minus_weights, layer.weight_rows[memory.firsts[i // members] + i % members]),
            memory.firsts,
            groups,
            members,
        )
        row[i] -= 1
    if layer.has_weights and not compact:
        subtract_code(layer, scratch, memory.canvas, memory.a)
    for _ in range(MOST_CYCLES):
        for sweep in range(SWEEPS):
            _sweep(layer, memory, scratch, groups, size, compact, at(memory.moves, sweep * size))
        for slot in range(0 if compact else groups):
            _read(layer, memory, scratch, slot, memory.pull)
        if (
            is_set(problem.flags)
            or not _gap(layer, memory.code, memory.pull, count, squares, memory.scores)[1] > target
        ):
            break
        if _extrapolate(layer, memory, size):
            _try_trial(layer, memory, scratch, groups, size, compact)
    for i in range(count):
        memory.a[memory.firsts[i // members] + i % members] = (
            np.float32(memory.code[i]) if problem.single else memory.code[i]
        )


@kernel
def solve(
    layer_words: np.ndarray,
    problem_words: np.ndarray,
    memory_words: np.ndarray,
    scratch_words: np.ndarray,
    like: np.ndarray,
) -> None:
    layer = unpack_layer(layer_words, 0, like)
    problem = _unpack_problem(problem_words, 0, like)
    memory = _unpack_memory(memory_words, 0, like)
    scratch = unpack_scratch(scratch_words, 0, like)
    while not is_set(problem.flags):
        sample = fetch_add(at(problem.flags, 1), 1)
        if sample >= problem.samples:
            return
        clear(memory.a, layer.padded)
        best_gap = math.inf
        best_energy = math.inf
        idle = 0
        rounds = 0
        while True:
            squares = _correlate(layer, problem, memory, scratch, sample)
            energy, gap = _gap(layer, memory.a, memory.c, layer.neurons, squares, memory.scores)
            idle = 0 if gap < best_gap or energy < best_energy else idle + 1
            rounds = rounds + 1
            best_gap = min(gap, best_gap)
            best_energy = min(energy, best_energy)
            relative = gap / energy if energy else 0.0
            if not relative > problem.tol or idle >= PATIENCE or rounds >= MOST_ROUNDS or is_set(problem.flags):
                break
            _improve(
                layer,
                problem,
                memory,
                scratch,
                sample,
                squares,
                max(0.7 * problem.tol * energy, 0.1 * min(1.0, 3 * relative) * gap),
            )
        problem.energy[sample] = energy
        problem.gap[sample] = relative if energy < math.inf else math.nan
        copy(at(problem.a, sample * layer.neurons), memory.a, layer.neurons)
        copy(at(problem.correlation, sample * layer.neurons), memory.c, layer.neurons)
