"""A network cut into regions, and the memory of a team that steps it."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.layer import Geometry, LinkData
from slca_sim.backends.numba.regions.arena import Arena
from slca_sim.backends.numba.regions.assignment import Board, Stair
from slca_sim.backends.numba.regions.blocks import MOST_STEPS, NO_SAMPLE, PAUSE_LENGTH
from slca_sim.backends.numba.regions.partition import Partition
from slca_sim.backends.numba.regions.region import REPORT_LENGTH, Place, Region, Shared
from slca_sim.backends.numba.regions.sheet import Basis
from slca_sim.backends.numba.regions.team import SPACING
from slca_sim.backends.numba.runtime.structs import Packed, aligned, integers
from slca_sim.model.network import Network


class Bench(NamedTuple):
    """One team's memory."""

    regions: Packed
    stairs: Packed
    board: Board


class Plan:
    """What follows from the layers' bases and shapes, and so lasts for a whole run."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.bases: list[Basis] = []
        self.places: list[list[Place]] = []
        for layer, (population, part) in enumerate(zip(network.populations, network.slices, strict=True)):
            partition = Partition(population.operator, is_linked=layer > 0)
            basis = Basis.of(partition, part.start, network.dtype)
            self.bases.append(basis)
            self.places.append([Place.of(layer, partition, basis, index) for index in range(len(partition.regions))])
        self.first_regions = np.array([*accumulate(map(len, self.places), initial=0)])

    def bench(self, stages: int) -> Bench:
        dtype = self.network.dtype
        shared = [self._shared(layer) for layer in range(len(self.bases))]
        reports = aligned((self.first_regions[-1], REPORT_LENGTH), np.float64)
        arena = Arena()
        regions: list[Region] = []
        for basis, places, common in zip(self.bases, self.places, shared, strict=True):
            for index, place in enumerate(places):
                regions.append(Region.fitting(place, basis, common, index, reports[len(regions)], stages, arena))
        stairs = [self._stair(layer, shared[layer], shared[layer + 1]) for layer in range(len(shared) - 1)]
        board = Board(
            order=integers(SPACING),
            order_times=np.zeros(SPACING),
            reports=reports,
            first_regions=self.first_regions,
            step_ends=np.zeros(MOST_STEPS),
            pause=np.full(PAUSE_LENGTH, NO_SAMPLE),
        )
        # A lone layer has no stair, but the kernel's arguments keep their type.
        packed_stairs = Packed(dtype, *stairs) if stairs else Packed(dtype, board)
        return Bench(regions=Packed(dtype, *regions), stairs=packed_stairs, board=board)

    def _shared(self, layer: int) -> Shared:
        dtype = self.network.dtype
        operator = self.network.populations[layer].operator
        regions = len(self.places[layer])
        basis = self.bases[layer]
        feeds_link = layer + 1 < len(self.bases)
        return Shared(
            pictures=aligned((regions, basis.canvas.size), dtype),
            velocities=aligned((regions, len(basis.position_rows) * basis.width), dtype, zeroed=False),
            feeds_link=feeds_link,
            sigma=aligned(operator.groups, dtype) if feeds_link else None,
            linked=aligned(operator.given_inputs, dtype) if layer else None,
        )

    def _stair(self, layer: int, below: Shared, above: Shared) -> Stair:
        operator = self.network.populations[layer].operator
        link = self.network.populations[layer + 1].link
        assert link is not None
        return Stair(
            link=LinkData.of(link, operator, self.network.dtype),
            below=Geometry.of(operator, self.network.dtype),
            channels=operator.kernels,
            sigma=below.sigma,
            kept=aligned(operator.groups, self.network.dtype),
            linked=above.linked,
        )
