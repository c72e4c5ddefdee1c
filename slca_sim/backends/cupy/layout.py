"""What the host and the kernels must agree on: structs, tables and the size of shared memory."""

import numpy as np

from slca_sim.integrators import control as rules
from slca_sim.integrators.control import Control
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network

MOST_THREADS = 512  # a block; that leaves each thread 128 registers
PACK_BYTES = 16
THRESHOLD_CODES = {"soft": 0, "nonnegative": 1, "hard": 2}  # how kernels tell the thresholds apart
SUMS = 5  # the most numbers that a block reduces at once


def _struct(**names: str) -> np.dtype:
    return np.dtype([(name, kind) for kind, some in names.items() for name in some.split()], align=True)


PLAN = _struct(
    float64="dt rtol atol noise origin end until strike_bar strike_floor exponent",
    int64="max_steps logged",
    int32="samples neurons layers stages degree adaptive rows factored",
)
PROGRESS = _struct(
    float64="t next_step rest_speed speed step following",
    int64="steps rejected unstable_steps status row parked struck",
    uint64="noise_keys",
)
GEOMETRY = _struct(int32="height width channels rows cols window_height window_width down across top left")


def plan(control: Control, segment: Segment, **sizes: float) -> np.ndarray:
    """A struct to pass by value, which CuPy takes as an array of one element."""
    table = control.table
    network = segment.network
    values = sizes | {
        **{name: getattr(control, name) for name in ("dt", "rtol", "atol", "noise", "max_steps")},
        "origin": segment.origin,
        "end": segment.end,
        "strike_bar": 0.0 if table.adaptive else rules.UNSTABLE_LEVEL * table.stability_limit,
        "strike_floor": (rules.EVIDENCE_FLOOR * float(np.finfo(network.dtype).eps)) ** 2,
        "exponent": -1 / table.order,
        "neurons": network.size,
        "layers": len(network.populations),
        "stages": table.stages,
        "degree": table.dense.shape[1],
        "adaptive": table.adaptive,
    }
    return np.array([tuple(values[name] for name in PLAN.names or ())], PLAN)


def flat_table(table: ButcherTable, dtype: np.dtype) -> np.ndarray:
    error = table.error if table.adaptive else np.zeros(table.stages + 1)
    return np.concatenate([table.extended.ravel(), error, table.dense.ravel()]).astype(dtype)


def layer_table(network: Network) -> np.ndarray:
    rows = []
    group = 0
    for population, part in zip(network.populations, network.slices, strict=True):
        rows.append(
            (part.start, part.stop, population.operator.members, group, THRESHOLD_CODES[population.threshold.name])
        )
        group += population.operator.groups
    return np.array(rows, np.int32)


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def pitch(neurons: int, dtype: np.dtype) -> int:
    """The length of a row that is padded to whole packs."""
    return rounded_up(neurons, PACK_BYTES // dtype.itemsize)


def scratch_bytes(dtype: np.dtype, threads: int, warp: int) -> int:
    return SUMS * (threads // warp) * dtype.itemsize


def block_bytes(neurons: int, stages: int, dtype: np.dtype, threads: int, warp: int) -> int:
    """The inflow; the drive, the state, two points and their codes; the slopes; the active list and its masks."""
    numbers = pitch(neurons, dtype) + (6 + stages + 1) * neurons
    words = neurons + rounded_up(neurons, warp) // warp
    return numbers * dtype.itemsize + scratch_bytes(dtype, threads, warp) + 4 * words
