"""Rows of numbers that fall into groups of `members`: sums over each group, and compact copies of some groups."""

import math
from typing import NamedTuple

from slca_sim.backends.numba.linalg.vectors import clear, round_up
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import (
    at,
    copy_piece,
    group_sums,
    larger,
    largest,
    load,
    piece_length,
    splat,
    store,
    total,
    vector_length,
)
from slca_sim.backends.numba.runtime.structs import Ints, Reals


class Selection(NamedTuple):
    """Some of a layer's groups. A compact row holds their neurons end to end, each in a slot."""

    first_neurons: Ints  # of each group, in the layer
    groups: int
    members: int
    neurons: int
    padded: int  # neurons, rounded up to whole vectors


@inlined
def select(first_neurons: Ints, groups: int, members: int, pointer: Reals) -> Selection:
    """The pointer only gives the dtype."""
    neurons = groups * members
    padded = round_up(neurons, pointer)
    return Selection(first_neurons=first_neurons, groups=groups, members=members, neurons=neurons, padded=padded)


@inlined
def neuron_in(selection: Selection, slot: int) -> int:
    return selection.first_neurons[slot // selection.members] + slot % selection.members


@routine
def gather(out: Reals, source: Reals, selection: Selection) -> None:
    """Make a compact row, with zeros in its padding.

    It copies whole pieces, so that a usual group is one load and one store. It may read one piece past a group, and
    write as far past the last.
    """
    members = selection.members
    if members <= piece_length(out):
        for group in range(selection.groups):
            copy_piece(at(out, group * members), at(source, selection.first_neurons[group]))
    else:
        for group in range(selection.groups):
            for member in range(0, members, piece_length(out)):
                copy_piece(at(out, group * members + member), at(source, selection.first_neurons[group] + member))
    clear(at(out, selection.neurons), selection.padded - selection.neurons)


@inlined
def scatter(out: Reals, compact: Reals, selection: Selection) -> None:
    """Put a compact row back in its places."""
    for group in range(selection.groups):
        for member in range(selection.members):
            out[selection.first_neurons[group] + member] = compact[group * selection.members + member]


@inlined
def groups_tile_vectors(members: int, pointer: Reals) -> bool:
    """Whether no group straddles two vectors, so that `group_sums` can add up each in a register."""
    return members <= vector_length(pointer) and members & (members - 1) == 0


@routine
def sum_groups(values: Reals, padded: int, members: int) -> None:
    """Replace each number by the sum over its group, for groups of any size."""
    for first in range(0, padded - members + 1, members):
        summed = values[first]
        for i in range(first + 1, first + members):
            summed += values[i]
        for i in range(first, first + members):
            values[i] = summed


@inlined
def group_squares(out: Reals, values: Reals, padded: int, members: int) -> None:
    """For each number, the squared length of its group."""
    in_registers = groups_tile_vectors(members, out)
    for i in range(0, padded, vector_length(out)):
        square = load(values, i) * load(values, i)
        store(out, i, group_sums(square, members) if in_registers else square)
    if not in_registers:
        sum_groups(out, padded, members)


@routine
def longest_group(scratch: Reals, values: Reals, padded: int, members: int) -> float:
    """Its length; NaN if any is not finite."""
    group_squares(scratch, values, padded, members)
    most = splat(values, 0.0)
    summed = splat(values, 0.0)
    for i in range(0, padded, vector_length(values)):
        most = larger(load(scratch, i), most)
        summed = summed + load(scratch, i)
    return largest(most) ** 0.5 + 0.0 * total(summed)


@inlined
def group_length(group: Reals, members: int) -> float:
    """Of one group. Most are zero, and skip the root."""
    square = 0.0
    for member in range(members):
        square += group[member] * group[member]
    return math.sqrt(square) if square else 0.0
