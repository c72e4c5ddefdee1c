"""What the host and the kernels must agree on: structs, tables and the size of shared memory.

Each dtype mirrors the struct of its name under cuda/, where its fields are explained. The tests compare the two.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.protocol import RUNNING, Leg, State
from slca_sim.integrators.control import EVIDENCE_FLOOR, UNSTABLE_LEVEL, Control
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network
from slca_sim.model.thresholds.activation import Activation, Hard, Soft, Tabulated

MOST_THREADS = 512  # a block; that leaves each thread 128 registers
PACK_BYTES = 16  # the widest load
SCRATCH_NUMBERS = 8  # the most that a block reduces at once
NO_STAGE = -1  # what the array kernel is told to finish at the start of a leg
THRESHOLD_KINDS = {Soft: 0, Hard: 1, Tabulated: 2}

# The kernels know these by the same names.
INTEGERS = {
    "MOST_THREADS": MOST_THREADS,
    "PACK_BYTES": PACK_BYTES,
    "SCRATCH_NUMBERS": SCRATCH_NUMBERS,
    "NO_STAGE": NO_STAGE,
    **{rule.__name__.upper(): kind for rule, kind in THRESHOLD_KINDS.items()},
}


def c_struct(**fields: DTypeLike) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


THRESHOLD = c_struct(
    kind=np.int32,
    nonnegative=np.int32,
    first_number=np.int32,
    pieces=np.int32,
    row_length=np.int32,
)
LAYER = c_struct(
    first_neuron=np.int32,
    end_neuron=np.int32,
    members=np.int32,
    first_group=np.int32,
    threshold=THRESHOLD,
)
PLAN = c_struct(
    dt=np.float64,
    rtol=np.float64,
    atol=np.float64,
    least_share=np.float64,
    noise=np.float64,
    origin=np.float64,
    end=np.float64,
    until=np.float64,
    unstable_decay=np.float64,
    evidence_floor=np.float64,
    steepest=np.float64,
    error_exponent=np.float64,
    max_steps=np.int64,
    logged_steps=np.int64,
    samples=np.int32,
    neurons=np.int32,
    layers=np.int32,
    stages=np.int32,
    degree=np.int32,
    adaptive=np.int32,
    saves=np.int32,
    factored=np.int32,
)
PROGRESS = c_struct(
    t=np.float64,
    next_step=np.float64,
    rest_speed=np.float64,
    atol_unit=np.float64,
    speed=np.float64,
    step=np.float64,
    step_end=np.float64,
    steps=np.int64,
    rejected=np.int64,
    unstable_steps=np.int64,
    status=np.int64,
    next_save=np.int64,
    leg_done=np.int64,
    looks_unstable=np.int64,
    noise_keys=np.uint64,
)
STRUCTS = {"Threshold": THRESHOLD, "Layer": LAYER, "Plan": PLAN, "Progress": PROGRESS}

# The fields that `Progress` shares with `State`.
_READ_FIELDS = ("rest_speed", "atol_unit", "noise_keys")
_UPDATED_FIELDS = ("t", "next_step", "steps", "rejected", "unstable_steps", "status")


class Tables(NamedTuple):
    """What stays the same throughout a segment, in the order of the kernels' parameters."""

    table: np.ndarray
    nodes: np.ndarray
    layers: np.ndarray
    curves: np.ndarray
    group_lam: np.ndarray
    rates: np.ndarray


def tables(table: ButcherTable, network: Network) -> Tables:
    error = np.zeros(table.stages + 1) if table.error is None else table.error
    weights = np.concatenate([table.extended.ravel(), error, table.dense.ravel()])
    curves = [_curve_rows(population.threshold) for population in network.populations]
    return Tables(
        table=weights.astype(network.dtype),
        nodes=np.array([0.0, *table.c[1:], 1.0]),
        layers=as_words(_layers(network, curves)),
        curves=np.concatenate([rows.ravel() for rows in curves]),
        group_lam=np.concatenate([population.group_lam for population in network.populations]),
        rates=network.rates * network.real,
    )


def _curve_rows(threshold: Activation) -> np.ndarray:
    """The pieces beyond the silent zone, as threshold.cuh reads them. A closed form has none."""
    if not isinstance(threshold, Tabulated):
        return np.empty((0, 0))
    curve = threshold.curve
    return np.column_stack([curve.starts, curve.widths, curve.amplitudes])[curve.starts >= curve.silent_up_to]


def _layers(network: Network, curves: list[np.ndarray]) -> np.ndarray:
    layers = []
    first_group = 0
    first_number = 0
    for population, part, rows in zip(network.populations, network.slices, curves, strict=True):
        layer = _filled(
            LAYER,
            first_neuron=part.start,
            end_neuron=part.stop,
            members=population.operator.members,
            first_group=first_group,
            threshold=_threshold(population.threshold, rows, first_number),
        )
        layers.append(layer)
        first_group += population.operator.groups
        first_number += rows.size
    return np.array(layers, LAYER)


def threshold_alone(threshold: Activation) -> tuple[tuple[object, ...], np.ndarray]:
    """The fields of its struct, and `curves` with its own rows alone."""
    rows = _curve_rows(threshold)
    return _threshold(threshold, rows, 0), rows.ravel()


def _threshold(threshold: Activation, rows: np.ndarray, first_number: int) -> tuple[object, ...]:
    return _filled(
        THRESHOLD,
        kind=THRESHOLD_KINDS[type(threshold)],
        nonnegative=threshold.nonnegative,
        first_number=first_number,
        pieces=len(rows),
        row_length=rows.shape[1],
    )


def plan(control: Control, segment: Segment, state: State, leg: Leg, *, factored: bool) -> np.ndarray:
    """A struct to pass by value, which CuPy takes as an array of one element."""
    table = control.table
    network = segment.network
    values = _filled(
        PLAN,
        dt=control.dt,
        rtol=control.rtol,
        atol=control.atol,
        least_share=control.least_share,
        noise=control.noise,
        origin=segment.origin,
        end=segment.end,
        until=leg.until,
        unstable_decay=0.0 if table.adaptive else UNSTABLE_LEVEL * table.stability_limit,
        evidence_floor=(EVIDENCE_FLOOR * float(np.finfo(network.dtype).eps)) ** 2,
        steepest=control.steepest,
        error_exponent=-1 / table.order,
        max_steps=control.max_steps,
        logged_steps=state.step_times.shape[1],
        samples=len(state.t),
        neurons=network.size,
        layers=len(network.populations),
        stages=table.stages,
        degree=table.dense.shape[1],
        adaptive=table.adaptive,
        saves=len(leg.times),
        factored=factored,
    )
    return np.array([values], PLAN)


def _filled(struct: np.dtype, **values: object) -> tuple[object, ...]:
    """The values in the order of the fields, none of which may be left out."""
    return tuple(values[name] for name in struct.names or ())


def progress_of(state: State) -> np.ndarray:
    """One `Progress` a sample, at the start of a leg."""
    progress = np.zeros(len(state.t), PROGRESS)
    for name in (*_UPDATED_FIELDS, *_READ_FIELDS):
        progress[name] = getattr(state, name)
    progress["leg_done"] = state.status != RUNNING
    return progress


def update_state(state: State, progress: np.ndarray) -> None:
    for name in _UPDATED_FIELDS:
        getattr(state, name)[:] = progress[name]


def as_words(structs: np.ndarray) -> np.ndarray:
    """A view of structs as plain integers, in which form CuPy can hold them."""
    return structs.view(f"i{structs.dtype.alignment}")


def divided_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def rounded_up(count: int, unit: int) -> int:
    return divided_up(count, unit) * unit


def padded_length(neurons: int, dtype: np.dtype) -> int:
    """The length of a row of whole packs."""
    return rounded_up(neurons, PACK_BYTES // dtype.itemsize)


def scratch_bytes(dtype: np.dtype, threads: int, warp: int) -> int:
    return SCRATCH_NUMBERS * (threads // warp) * dtype.itemsize
