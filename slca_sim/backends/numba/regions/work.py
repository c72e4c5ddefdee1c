"""What a task on one region works with, and its ways from `(g, e)` to the groups' potentials."""

from typing import NamedTuple

from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear, copy, round_up
from slca_sim.backends.numba.regions.atoms import correlate
from slca_sim.backends.numba.regions.region import STATE_ROWS, Desk, Region
from slca_sim.backends.numba.regions.sheet import Sheet
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import at, vector_length
from slca_sim.backends.numba.runtime.structs import Ints, Reals
from slca_sim.backends.numba.stepping.stages import Slopes

CHUNK = 32  # positions whose potentials stay in the first-level cache
SLOT_COST = 4  # a multiply-add for one slot, against one in a product over whole positions


class Sample(NamedTuple):
    """One sample's part in one layer."""

    u: Reals  # at the start of the block
    x: Reals  # the layer's input
    has_ramp: bool
    ramp_origin: float  # when the input is `x`
    ramp: Reals  # dx/dt
    mask: Reals
    has_current: bool
    current: Reals


class Work(NamedTuple):
    sheet: Sheet
    region: Region
    desk: Desk
    sample: Sample
    stages: int
    steps: int  # taken so far in the block


@inlined
def state_at(work: Work, stage: int) -> Reals:
    return at(work.region.states, _row_of(work, stage) * work.region.row_stride)


@inlined
def code_at(work: Work, stage: int) -> Reals:
    return at(work.region.codes, _row_of(work, stage) * work.region.row_stride)


@inlined
def _row_of(work: Work, stage: int) -> int:
    """A step starts in the row where the last one ended, and its stages take the other two in turn."""
    if work.stages == 1:
        return (work.steps + stage) % 2
    start = work.steps * _rows_ahead(work.stages)
    return (start + _rows_ahead(stage)) % STATE_ROWS


@inlined
def _rows_ahead(stage: int) -> int:
    return 2 - stage % 2 if stage else 0


@inlined
def slopes_of(work: Work, terms: int) -> Slopes:
    """Every other step fills the rows backwards, so it too starts where the last one ended."""
    region = work.region
    if work.steps % 2:
        return Slopes(first=at(region.slopes, work.stages * region.row_stride), stride=-region.row_stride, terms=terms)
    return Slopes(first=region.slopes, stride=region.row_stride, terms=terms)


@inlined
def slope_at(work: Work, stage: int) -> Reals:
    slopes = slopes_of(work, stage)
    return at(slopes.first, stage * slopes.stride)


@inlined
def canvas_of(row: Reals) -> Reals:
    return at(row, vector_length(row))


@inlined
def padded_slots(region: Region) -> int:
    return round_up(region.members.used[0], region.states)


@inlined
def row_width(region: Region) -> int:
    return region.first_slot + padded_slots(region)


@inlined
def add_correlation(work: Work, out: Reals, canvas: Reals, patch_starts: Ints, count: int) -> None:
    """`out += Φ·canvas`, with a row of `out` for each of `count` windows."""
    basis = work.sheet.basis
    rows = Matrix(out, basis.position_rows)
    patches = Matrix(canvas, patch_starts)
    product(rows, patches, basis.canvas.tap_offsets, basis.transposed_atoms, count, basis.taps, basis.neurons)


@inlined
def correlate_set(work: Work, out: Reals, canvas: Reals) -> None:
    """`Φ·canvas` for each slot. A crowded set picks its numbers from the product for the whole region."""
    basis = work.sheet.basis
    place = work.region.place
    members = work.region.members
    used = members.used[0]
    padded = padded_slots(work.region)
    if SLOT_COST * used < place.positions * basis.width:
        correlate(basis.atoms, members.slots, out, canvas, 0, padded)
        return
    table = work.desk.table
    clear(table, place.positions * basis.width)
    add_correlation(work, table, canvas, place.patch_starts, place.positions)
    for group in range(used // basis.members):
        for member in range(basis.members):
            out[group * basis.members + member] = table[members.cells[group] + member]
    clear(at(out, used), padded - used)


@routine
def reckon(work: Work, state: Reals, positions: Ints, count: int) -> None:
    """Fill a row of the desk's table for each position with `u⁰ + g·f⁰ + Φe`, which is NaN for the set's members."""
    basis = work.sheet.basis
    region = work.region
    for index in range(count):
        position = positions[index]
        u = at(work.desk.table, index * basis.width)
        take_start(work, u, position)
        add_scaled(u, u, state[0], at(region.outside.velocity, position * basis.width), basis.width)
        work.desk.patch_starts[index] = region.place.patch_starts[position]
    add_correlation(work, work.desk.table, canvas_of(state), work.desk.patch_starts, count)


@inlined
def take_start(work: Work, out: Reals, position: int) -> None:
    """`u⁰` at a position, padded with zeros."""
    basis = work.sheet.basis
    clear(at(out, basis.width - vector_length(out)), vector_length(out))
    copy(out, at(work.sample.u, work.region.place.in_layer[position] * basis.neurons), basis.neurons)


@routine
def write_out(work: Work, state: Reals, out: Reals) -> None:
    """Put the `u` of all the region's neurons in their places in a layer's state, which may be the sample's own."""
    basis = work.sheet.basis
    region = work.region
    for first in range(0, region.place.positions, CHUNK):
        count = min(CHUNK, region.place.positions - first)
        reckon(work, state, at(work.desk.counting, first), count)
        for index in range(count):
            target = at(out, region.place.in_layer[first + index] * basis.neurons)
            copy(target, at(work.desk.table, index * basis.width), basis.neurons)
    u = at(state, region.first_slot)
    for group in range(region.members.used[0] // basis.members):
        for member in range(basis.members):
            out[region.members.groups[group] * basis.members + member] = u[group * basis.members + member]
