"""What the kernels that give a sample one block have in common: a dense layer's weights, and the shape of a launch."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.kernels import kernel
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import Tabulated

THREADS = 256  # a block, and so the most slots in a working set
MOST_BLOCKS_AT_ONCE = 2  # on one multiprocessor, which leaves each thread 128 registers
RESERVED_BYTES = 1024  # of shared memory, that the driver takes for each block


@dataclass(frozen=True, eq=False)
class DenseWeights:
    """A population's weights on the card, in `dtype`. Each array is made when it is first needed, and then kept."""

    card: Card
    population: Population
    dtype: np.dtype

    @cached_property
    def atoms(self) -> DeviceArray:
        atoms = self.population.operator.atoms
        return self.card.kept(("atoms", self.dtype), atoms, lambda: self.card.upload(atoms.astype(self.dtype)))

    @cached_property
    def coupling(self) -> DeviceArray:
        """`−W`, with the source first."""
        return self._coupling(self.population.operator.neurons, target_first=False)

    @cached_property
    def rows(self) -> DeviceArray:
        """The same for a kernel, with each row padded to whole packs."""
        return self._coupling(layout.padded_length(self.population.operator.neurons, self.dtype), target_first=False)

    @cached_property
    def columns(self) -> DeviceArray:
        """Like `rows`, but with the target first."""
        return self._coupling(layout.padded_length(self.population.operator.neurons, self.dtype), target_first=True)

    @cached_property
    def reach(self) -> DeviceArray:
        """For each group, as `group_reach` in reach.cu defines it."""
        operator = self.population.operator
        has_own = self.population.weights is not None

        def build() -> DeviceArray:
            reach = self.card.cupy.empty(operator.groups, self.dtype)
            sizes = np.array([operator.groups, operator.members, has_own], np.int32)
            blocks = layout.divided_up(operator.groups, self.card.warp)
            launch = kernel(self.card.cupy, "group_reach", self.dtype)
            launch((blocks,), (self.card.warp,), (self.rows, reach, *sizes))
            return reach

        return self.card.kept(("reach", self.dtype, operator.members, has_own), self._source, build)

    def _coupling(self, width: int, *, target_first: bool) -> DeviceArray:
        neurons = self.population.operator.neurons
        own = self.population.weights

        def build() -> DeviceArray:
            coupling = self.card.cupy.zeros((neurons, width), self.dtype)
            if own is None:
                atoms = self.atoms.astype("float64", copy=False)
                coupling[:, :neurons] = self.card.cupy.eye(neurons) - atoms @ atoms.T
            else:
                coupling[:, :neurons] = -self.card.upload(own if target_first else own.T)
            return coupling

        name = ("coupling", self.dtype, width) if own is None else ("own coupling", self.dtype, width, target_first)
        return self.card.kept(name, self._source, build)

    @property
    def _source(self) -> np.ndarray:
        own = self.population.weights
        return self.population.operator.atoms if own is None else own


class Blocks(NamedTuple):
    """One block a sample, for a dense layer in `dtype`. Sizes are bytes of shared memory, as `Arena` hands it out."""

    card: Card
    population: Population
    dtype: np.dtype

    @property
    def threads(self) -> int:
        return min(THREADS, self.card.most_threads)

    @property
    def has_table(self) -> bool:
        return isinstance(self.population.threshold, Tabulated)

    @property
    def at_once(self) -> int:
        """Blocks on one multiprocessor. Arithmetic in float64 needs the registers and the shared memory of two."""
        return 1 if self.has_table or self.dtype == np.float64 else MOST_BLOCKS_AT_ONCE

    @property
    def group_lanes(self) -> int:
        """The slots that a group fills: the next power of two."""
        return 1 << (self.population.operator.members - 1).bit_length()

    @property
    def can_hold_sets(self) -> bool:
        return self.group_lanes <= self.card.warp

    @property
    def most_slots(self) -> int:
        """With every group in the set."""
        return layout.rounded_up(self.population.operator.groups * self.group_lanes, self.card.warp)

    def array_bytes(self, count: int, dtype: DTypeLike | None = None) -> int:
        itemsize = (self.dtype if dtype is None else np.dtype(dtype)).itemsize
        return layout.rounded_up(count * itemsize, layout.PACK_BYTES)

    def list_bytes(self, bound: int) -> int:
        words = layout.divided_up(bound, self.card.warp)
        return self.array_bytes(bound, np.int32) + self.array_bytes(words, np.int32)

    def set_bytes(self, slots: int) -> int:
        """But for the tile."""
        return self.array_bytes(slots, np.int32) + self.array_bytes(slots)

    @property
    def scratch_bytes(self) -> int:
        return self.array_bytes(layout.SCRATCH_NUMBERS * self.threads // self.card.warp)

    def shared_bytes(self, samples: int, least: int) -> int:
        """For a kernel with a tile: all there is, unless blocks would wait for a multiprocessor that they can share."""
        card = self.card
        share = (card.shared_bytes + RESERVED_BYTES) // self.at_once - RESERVED_BYTES
        return share if samples > card.processors and least <= share else card.shared_bytes

    def launch(self, name: str, samples: int, arguments: tuple[object, ...], shared_bytes: int, **options: int) -> None:
        """Of a kernel that is compiled for the layer's groups and threshold, and for these options."""
        function = kernel(
            self.card.cupy,
            name,
            self.dtype,
            THREADS=self.threads,
            BLOCKS_AT_ONCE=self.at_once,
            MEMBERS=self.population.operator.members,
            GROUP_LANES=self.group_lanes if self.can_hold_sets else 1,
            WITH_TABLES=self.has_table,
            **options,
        )
        function.max_dynamic_shared_size_bytes = self.card.shared_bytes
        function((samples,), (self.threads,), arguments, shared_mem=shared_bytes)
