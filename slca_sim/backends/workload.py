"""Whether a job should go to the GPU. Its work is counted, never timed, and CUDA is not asked.

The unit is one multiply-add of a dense product on one CPU thread, in float32. The CPU's weights follow from its
benchmarks. The card's are estimates on the cautious side, which `benchmarks/gpu.py` puts to the test: it times both
back ends, and says which one this count takes.
"""

from dataclasses import dataclass

import numpy as np

from slca_sim.backends import paths
from slca_sim.model.features import Features, Stepping
from slca_sim.model.network import Network

MARGIN = 2  # the card is taken only if it should be this many times as fast

CPU_SKIPPING_GAINS = {paths.WORKING_SET: 15, paths.REGIONS: 8, paths.FILTERED_WORKING_SET: 4}
CPU_DOUBLE_COST = 2

CARD_THREADS = 500  # that a full card is worth
CARD_SKIPPING_GAIN = 4  # where the block path has working sets
CARD_SKIPS_WITH = (paths.GPU_BLOCK.supports & paths.WORKING_SET.supports) - {Stepping.NOISE}
MOST_BLOCK_NEURONS = 2048  # that any recent card holds in a block's shared memory
CARD_DOUBLE_COST = 8  # it is 1 on some cards and 64 on others
FULL_CARD_NEURONS = 2**17  # over all samples
START_COST = 4e10  # importing CuPy, opening a context and testing it; always counted, so that a job goes one way
LAUNCH_COST = 2e5
BYTE_COST = 4  # to or from the card
# Outside the block path, in one evaluation:
LAUNCHES_PER_LAYER = 5
NEURON_BYTE_COST = 0.15  # for each byte of the state, which passes through the card's memory about 12 times


@dataclass(frozen=True, eq=False)
class Job:
    network: Network
    features: Features
    samples: int
    evaluations: float  # of `du/dt` for one sample, or as much other work
    rows: float = 1  # states of one sample that come back to the host
    in_float64: bool = False  # whatever the network's dtype

    @classmethod
    def gradient(cls, network: Network, samples: int, evaluations: int) -> "Job":
        """Through so many evaluations. The way back costs twice the way there."""
        return cls(network, network.features, samples, 3 * evaluations)

    def suits_the_card(self, threads: int) -> bool:
        return self.features <= paths.GPU_ARRAY.supports and MARGIN * self._card_cost() < self._cpu_cost(threads)

    def _cpu_cost(self, threads: int) -> float:
        cost = self._multiply_adds * (CPU_DOUBLE_COST if self._is_double else 1)
        cost /= max((gain for path, gain in CPU_SKIPPING_GAINS.items() if self.features <= path.supports), default=1)
        # A sample of a dense layer has one thread, while an image is shared out.
        is_dense = self.network.populations[0].operator.dense
        return cost / (min(threads, self.samples) if is_dense else threads)

    def _card_cost(self) -> float:
        network = self.network
        filled = min(1, self.samples * network.size / FULL_CARD_NEURONS)
        cost = self._multiply_adds * (CARD_DOUBLE_COST if self._is_double else 1) / (CARD_THREADS * filled)
        if self.features <= CARD_SKIPS_WITH and network.size <= MOST_BLOCK_NEURONS:
            cost /= CARD_SKIPPING_GAIN
        else:
            cost += self.evaluations * self._array_path_overhead
        copied = self.samples * (network.populations[0].operator.inputs + self.rows * network.size)
        return START_COST + cost + BYTE_COST * copied * network.dtype.itemsize

    @property
    def _array_path_overhead(self) -> float:
        network = self.network
        state_bytes = self.samples * network.size * network.dtype.itemsize
        return LAUNCH_COST * LAUNCHES_PER_LAYER * len(network.populations) + NEURON_BYTE_COST * state_bytes

    @property
    def _is_double(self) -> bool:
        return self.in_float64 or self.network.dtype == np.float64

    @property
    def _multiply_adds(self) -> float:
        """If nothing were skipped: through `W`, or there and back through the input, whichever is less."""
        operators = [population.operator for population in self.network.populations]
        by_sample = sum(one.neurons * min(one.neurons, 2 * one.atoms.shape[1]) for one in operators)
        return self.samples * self.evaluations * by_sample
