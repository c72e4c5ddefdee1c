"""The two ways to step a batch. Each is a generator that queues some steps whenever it is asked, and never waits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.kernels import kernel
from slca_sim.backends.cupy.wiring import DenseWiring, Wiring
from slca_sim.model.network import Network

# An estimate, not a measurement: above it a stage's product should take longer than its launches from Python.
MOST_BLOCK_SAMPLES = 1024
LAUNCH_WORK = 2**31  # multiplications on one processor in one launch of the block path, were every neuron active
MOST_QUEUED = {"block": 1024, "fixed": 64, "adaptive": 8}  # steps between two looks at the progress
LEAST_BLOCK_STEPS = 8  # in one launch, however large the layer
NEURONS_PER_THREAD = 4  # in the array path: a few make the block's reductions cheap beside its loads
TINY_STEP = 1e-100  # stands in for a step of 0 as a divisor
COUNT_SLACK = 1e-9  # in steps, so that rounding does not queue one more


class Arguments(NamedTuple):
    """RUN_PARAMETERS in sample.cuh. None is a null pointer."""

    plan: np.ndarray
    tables: layout.Tables
    save_times: DeviceArray | None
    saved_u: DeviceArray | None
    step_times: DeviceArray | None
    progress: DeviceArray
    u: DeviceArray
    drive: DeviceArray | None
    drive_ramp: DeviceArray | None

    def flat(self) -> tuple[object, ...]:
        plan, tables, *arrays = self
        return (plan, *tables, *arrays)


class Point(NamedTuple):
    """Where `du/dt` is evaluated, for a batch."""

    u: DeviceArray
    a: DeviceArray


def suits_blocks(card: Card, network: Network, stages: int, samples: int) -> bool:
    """Whether the batch is small enough for the block path, and a sample fits in shared memory."""
    if samples > MOST_BLOCK_SAMPLES:
        return False
    threads = card.threads(network.size)
    return layout.block_bytes(network.size, stages, network.dtype, threads, card.warp) <= card.shared_bytes


def block_path(card: Card, wiring: DenseWiring, arguments: Arguments) -> Iterator[None]:
    samples, neurons = arguments.u.shape
    dtype = arguments.u.dtype
    stages = int(arguments.plan["stages"][0])
    threads = card.threads(neurons)
    shared_bytes = layout.block_bytes(neurons, stages, dtype, threads, card.warp)
    launch = kernel(card.cupy, "block_steps", dtype)
    launch.max_dynamic_shared_size_bytes = card.shared_bytes

    samples_per_processor = layout.divided_up(samples, card.processors)
    affordable = LAUNCH_WORK // (neurons**2 * stages * samples_per_processor)
    attempts = min(max(affordable, LEAST_BLOCK_STEPS), MOST_QUEUED["block"])
    values = (*arguments.flat(), wiring.coupling, np.int32(attempts))
    while True:
        launch((samples,), (threads,), values, shared_mem=shared_bytes)
        yield


def array_path(
    card: Card, wiring: Wiring, arguments: Arguments, source: DeviceArray, progress: np.ndarray
) -> Iterator[None]:
    """`progress` is the host's copy, which the caller refreshes between two requests."""
    cupy = card.cupy
    plan = arguments.plan[0]
    samples, neurons = shape = arguments.u.shape
    dtype = arguments.u.dtype
    stages = int(plan["stages"])
    threads = card.threads(layout.divided_up(neurons, NEURONS_PER_THREAD))
    shared_bytes = layout.scratch_bytes(dtype, threads, card.warp)
    launch = kernel(cupy, "array_stage", dtype)

    inflow = cupy.empty(shape, dtype)
    slopes = cupy.empty((samples, stages + 1, neurons), dtype)
    # Zeros, since stopped samples still go through the product.
    point = Point(cupy.zeros(shape, dtype), cupy.zeros(shape, dtype))
    previous = Point(cupy.zeros(shape, dtype), cupy.zeros(shape, dtype))
    constant = (*arguments.flat(), inflow, slopes)

    one_step = list(range(1, stages + 1))
    opening = [layout.NO_STAGE, 0]
    while True:
        for stage in opening + one_step * _steps_ahead(plan, progress):
            if stage != layout.NO_STAGE:
                wiring.inflow(point.u, point.a, source, inflow)
            launch((samples,), (threads,), (*constant, *point, *previous, np.int32(stage)), shared_mem=shared_bytes)
            point, previous = previous, point
        opening = []
        yield


def _steps_ahead(plan: np.void, progress: np.ndarray) -> int:
    """How many steps to queue unseen: those that the slowest sample seems to need, but at least one."""
    going = progress[progress["leg_done"] == 0]
    most = MOST_QUEUED["adaptive" if plan["adaptive"] else "fixed"]
    step = np.maximum(going["next_step"], TINY_STEP) if plan["adaptive"] else plan["dt"]
    needed = ((plan["until"] - going["t"]) / step).max()
    return int(np.clip(np.ceil(needed - COUNT_SLACK), 1, most))
