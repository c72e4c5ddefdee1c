"""What both ways to step a batch are given, and the block path, which queues some steps whenever it is asked."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.kernels import kernel
from slca_sim.backends.cupy.wiring import DenseWiring
from slca_sim.model.network import Network

# An estimate, not a measurement: above it a stage's product should take longer than its launches from Python.
MOST_BLOCK_SAMPLES = 1024
LAUNCH_WORK = 2**31  # multiplications on one processor in one launch of the block path, were every neuron active
MOST_QUEUED = {"block": 1024, "fixed": 64, "adaptive": 8}  # steps between two looks at the progress
LEAST_BLOCK_STEPS = 8  # in one launch, however large the layer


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
