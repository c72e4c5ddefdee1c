"""What a segment keeps on the card, and how its samples are cut into batches that fit there."""

from dataclasses import dataclass

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.wiring import Wiring
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.arrays import batches
from slca_sim.model.experiment import Segment

BATCH_NUMBERS = 2**23  # neurons stepped at once: enough to fill a card, and it leaves batches for copies to overlap
WINDOW_BYTES = 2**28  # of saved rows on the card at once; as much again may be on its way to the host
MEMORY_SHARES = 4  # of the free memory, one each for: the working arrays, two windows of rows, the batches, and slack
STATE_COPIES = 10  # arrays as large as the state that a step holds beside one a stage, with some to spare
FOOTPRINT_COPIES = 3  # likewise for the temporaries of the inflow


@dataclass(frozen=True, eq=False)
class Batch:
    """Some samples on the card."""

    u: DeviceArray
    source: DeviceArray  # what the wiring keeps of their input
    drive_ramp: DeviceArray | None  # like `u`: how fast the drive changes while the input moves


class SegmentOnCard:
    """One segment of one run. Its batches stay on the card from leg to leg if all of them fit."""

    def __init__(self, card: Card, table: ButcherTable, segment: Segment, host_u: np.ndarray, wiring: Wiring) -> None:
        network = segment.network
        samples = len(host_u)
        self.card = card
        self.segment = segment
        self.host_u = host_u
        self.wiring = wiring
        self.tables = layout.Tables(*map(card.upload, layout.tables(table, network)))

        share = card.free_bytes() // MEMORY_SHARES // network.dtype.itemsize
        working_numbers = (table.stages + STATE_COPIES) * network.size + FOOTPRINT_COPIES * network.footprint
        batch_samples = min(BATCH_NUMBERS // network.size, share // working_numbers)
        self.parts = batches(samples, 1, batch_samples)
        self.window_numbers = min(WINDOW_BYTES // network.dtype.itemsize, share // 2)

        source_numbers = max(network.size, segment.x.shape[1])
        ramp_numbers = 0 if segment.ramp is None else network.size
        self._all_fit = samples * (network.size + source_numbers + ramp_numbers) <= share
        self._batches: dict[int, Batch] = {}

    def batch(self, part: slice) -> Batch:
        batch = self._batches.get(part.start)
        if batch is None:
            batch = self._uploaded(part)
        if self._all_fit:
            self._batches[part.start] = batch
        return batch

    def _uploaded(self, part: slice) -> Batch:
        segment = self.segment.part(part)
        source = self.wiring.source(segment.x)
        drive_ramp = None if segment.ramp is None else self.wiring.drive_ramp(source, segment.ramp)
        return Batch(self.card.upload(self.host_u[part]), source, drive_ramp)
