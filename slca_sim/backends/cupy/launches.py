"""The two ways to step a batch. Each is a generator that queues some steps whenever it is asked, and never waits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card
from slca_sim.backends.cupy.kernels import kernel
from slca_sim.backends.cupy.wiring import DenseWiring, Wiring
from slca_sim.model.arrays import Array
from slca_sim.model.network import Network

# An estimate, not a measurement: above it a stage's product should take longer than its launches from Python.
MOST_BLOCK_SAMPLES = 1024
LAUNCH_WORK = 2**31  # multiplications on one processor in one launch of the block path, were every neuron active
MOST_QUEUED = {"block": 1024, "fixed": 64, "adaptive": 8}  # steps between two looks at the progress


class Arguments(NamedTuple):
    """RUN_PARAMETERS in step.cuh. None is a null pointer."""

    plan: np.ndarray
    table: Array
    layers: Array
    limits: Array
    rates: Array
    times: Array | None
    out: Array | None
    log: Array | None
    progress: Array
    u: Array
    drive: Array | None


def suits_blocks(card: Card, network: Network, stages: int, samples: int) -> bool:
    """Whether the batch is small enough for the block path, and a sample fits in shared memory."""
    if samples > MOST_BLOCK_SAMPLES:
        return False
    threads = card.threads(network.size)
    return layout.block_bytes(network.size, stages, network.dtype, threads, card.warp) <= card.shared_bytes


def block_path(card: Card, wiring: DenseWiring, arguments: Arguments) -> Iterator[None]:
    (samples, neurons) = arguments.u.shape
    dtype = arguments.u.dtype
    stages = int(arguments.plan["stages"][0])
    launch = kernel(card.cupy, "block_steps", dtype)
    threads = card.threads(neurons)
    shared = layout.block_bytes(neurons, stages, dtype, threads, card.warp)
    launch.max_dynamic_shared_size_bytes = card.shared_bytes
    waves = -(-samples // card.processors)
    attempts = np.int32(min(max(LAUNCH_WORK // (neurons**2 * stages * waves), 8), MOST_QUEUED["block"]))
    while True:
        launch((samples,), (threads,), (*arguments, wiring.coupling, attempts), shared_mem=shared)
        yield


def array_path(card: Card, wiring: Wiring, arguments: Arguments, source: Array, progress: np.ndarray) -> Iterator[None]:
    """`progress` is the host's copy, which the caller refreshes between two requests."""
    cupy = card.cupy
    plan = arguments.plan[0]
    shape = arguments.u.shape
    dtype = arguments.u.dtype
    launch = kernel(cupy, "array_stage", dtype)
    stages = int(plan["stages"])
    # A few neurons a thread make the block's reductions cheap beside its loads.
    threads = card.threads(-(-shape[1] // 4))
    shared = layout.scratch_bytes(dtype, threads, card.warp)
    inflow = cupy.empty(shape, dtype)
    slopes = cupy.empty((shape[0], stages + 1, shape[1]), dtype)
    points = [cupy.zeros(shape, dtype) for _ in range(4)]  # stopped samples still go through the product
    queue = [-1, 0]
    while True:
        for stage in queue + list(range(1, stages + 1)) * _steps_ahead(plan, progress):
            if stage >= 0:
                wiring.inflow(points[0], points[1], source, inflow)
            launch((shape[0],), (threads,), (*arguments, inflow, slopes, *points, np.int32(stage)), shared_mem=shared)
            points = points[2:] + points[:2]
        queue = []
        yield


def _steps_ahead(plan: np.void, progress: np.ndarray) -> int:
    """How many steps to queue unseen: those that the slowest sample seems to need, but at least one."""
    going = progress[progress["parked"] == 0]
    most = MOST_QUEUED["adaptive" if plan["adaptive"] else "fixed"]
    step = np.maximum(going["next_step"], 1e-100) if plan["adaptive"] else plan["dt"]
    return int(np.clip(np.ceil(((plan["until"] - going["t"]) / step).max() - 1e-9), 1, most))
