"""The host's side of the block path, whose kernel is in block.cu."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.array_path import array_path
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.dense import Blocks, DenseWeights
from slca_sim.backends.cupy.launches import Arguments
from slca_sim.backends.cupy.wiring import DenseWiring
from slca_sim.model.features import Equation, Features, Stepping
from slca_sim.model.network import Network
from slca_sim.model.population import Population

# An estimate, not a measurement: without a working set, above it a product by cuBLAS should beat reading the rows.
MOST_SAMPLES_WITHOUT_SETS = 1024
LAUNCH_WORK = 2**31  # multiplications on one processor in one launch, were every neuron active
MOST_STEPS = 1024  # between two looks at the progress
LEAST_STEPS = 8  # in one launch, however large the layer
STATES_AT_ONCE = 3  # as in filters.cuh

# What leaves a silent neuron the plain filter that stretch.cuh takes it for.
WITH_SETS = frozenset(
    {
        Equation.SOFT,
        Equation.HARD,
        Equation.CONVEX_TABLE,
        Equation.OTHER_TABLE,
        Equation.NONNEGATIVE,
        Equation.LAM_BY_GROUP,
        Equation.FREE_GROUPS,
        Equation.UNEQUAL_LAM,
        Equation.UNEQUAL_SIZES,
        Equation.LESION,
        Equation.CURRENT,
        Equation.SAMPLE_CURRENT,
        Equation.OWN_WEIGHTS,
        Stepping.ADAPTIVE,
    }
)


class Tape(NamedTuple):
    """`Tape` in sample.cuh, for a batch."""

    u: DeviceArray  # (entries, samples, neurons); a silent group's may be left at 0
    a: DeviceArray
    last_active: DeviceArray  # (samples, neurons), or -1
    skipped: np.int32


NO_TAPE = Tape(None, None, None, np.int32(0))


def suits_blocks(card: Card, network: Network, stages: int, samples: int) -> bool:
    """Whether a sample fits in shared memory, and the batch is small enough or has working sets."""
    blocks = Blocks(card, network.populations[0], network.dtype)
    if samples > MOST_SAMPLES_WITHOUT_SETS:
        return _has_sets(blocks, stages, network.features)
    return least_bytes(blocks, stages, with_set=False) <= card.shared_bytes


def _has_sets(blocks: Blocks, stages: int, features: Features) -> bool:
    fits = least_bytes(blocks, stages, with_set=True) <= blocks.card.shared_bytes
    return fits and blocks.can_hold_sets and features <= WITH_SETS


def least_bytes(blocks: Blocks, stages: int, *, with_set: bool) -> int:
    """The size of what `lay_out_shared_memory` in block.cu lays out."""
    neurons = blocks.population.operator.neurons
    drive_state_and_inflow = 3
    two_points = 4
    rows = drive_state_and_inflow + two_points + stages + 1
    whole = blocks.scratch_bytes + blocks.list_bytes(neurons) + rows * blocks.array_bytes(neurons)
    if not with_set:
        return whole
    slopes = blocks.array_bytes(3 * (stages + 1) * blocks.threads)
    waiting = blocks.array_bytes((1 + STATES_AT_ONCE) * blocks.threads) + blocks.array_bytes(STATES_AT_ONCE)
    sums = blocks.array_bytes(layout.SCRATCH_NUMBERS) + blocks.scratch_bytes
    slots = blocks.set_bytes(blocks.threads) + blocks.array_bytes(neurons, np.int32)
    return whole + slopes + waiting + sums + slots + blocks.array_bytes(1, layout.PROGRESS)


def block_path(
    weights: DenseWeights, population: Population, arguments: Arguments, tape: Tape = NO_TAPE
) -> Iterator[int]:
    """It queues a launch whenever it is asked, and never waits. It yields the steps that one takes without a set."""
    card = weights.card
    plan = arguments.plan[0]
    samples, neurons = arguments.u.shape
    stages = int(plan["stages"])
    blocks = Blocks(card, population, arguments.u.dtype)
    stepping = {
        Stepping.ADAPTIVE: bool(plan["adaptive"]),
        Stepping.NOISE: bool(plan["noise"]),
        Stepping.RAMP: arguments.drive_ramp is not None,
    }
    with_set = _has_sets(blocks, stages, population.features | {name for name, used in stepping.items() if used})
    shared_bytes = least_bytes(blocks, stages, with_set=with_set)
    if with_set:
        shared_bytes = blocks.shared_bytes(samples, shared_bytes)

    samples_per_processor = layout.divided_up(samples, card.processors)
    affordable = LAUNCH_WORK // (neurons**2 * stages * samples_per_processor)
    attempts = min(max(affordable, LEAST_STEPS), MOST_STEPS)
    values = (
        *arguments.flat(),
        weights.rows,
        weights.reach if with_set else None,
        np.float64(population.threshold.silent_up_to),
        *tape,
        np.int32(shared_bytes),
        np.int32(attempts),
    )
    options = {
        "STAGES": stages,
        "WITH_ADAPTIVE": stepping[Stepping.ADAPTIVE],
        "WITH_NOISE": stepping[Stepping.NOISE],
        "WITH_RAMP": stepping[Stepping.RAMP],
        "WITH_SET": with_set,
        "WITH_OWN_WEIGHTS": with_set and population.weights is not None,
        "WITH_TAPE": tape is not NO_TAPE,
    }
    while True:
        blocks.launch("block_steps", samples, values, shared_bytes, **options)
        yield attempts


def with_fallback(
    wiring: DenseWiring, arguments: Arguments, source: DeviceArray, progress: np.ndarray
) -> Iterator[None]:
    """The block path. A large batch that gains nothing from its sets takes turns on the array path, ever longer ones.

    `progress` is the host's copy, which the caller refreshes between two requests.
    """
    steps_before = progress["steps"].copy()
    turn = 1
    for attempts in block_path(wiring.weights, wiring.population, arguments):
        yield
        taken = (progress["steps"] - steps_before)[progress["leg_done"] == 0]
        if len(taken) > MOST_SAMPLES_WITHOUT_SETS and np.median(taken) <= attempts:
            yield from islice(array_path(wiring.card, wiring, arguments, source, progress), turn)
            turn *= 2
        steps_before = progress["steps"].copy()
