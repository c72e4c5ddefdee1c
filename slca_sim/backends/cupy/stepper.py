"""The host's side of stepping: it cuts the work to fit the card, looks at the progress, and brings results home."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.cupy import launches, layout
from slca_sim.backends.cupy.card import Card, Courier
from slca_sim.backends.cupy.wiring import DenseWiring, GeneralWiring, Wiring, is_dense
from slca_sim.backends.protocol import FAILED, RUNNING, Leg, Path, State
from slca_sim.integrators.control import Control
from slca_sim.model.arrays import Array, batches
from slca_sim.model.experiment import Segment

BATCH_NUMBERS = 2**23  # neurons stepped at once: enough to fill a card, and it leaves batches for copies to overlap
WINDOW_BYTES = 2**28  # of saved rows on the card at once; as much again may be on its way to the host
CHANGING = ("t", "next_step", "steps", "rejected", "unstable_steps", "status")


@dataclass(frozen=True, eq=False)
class Batch:
    """Some samples on the card."""

    u: Array
    source: Array


class SegmentOnCard:
    """One segment of one run. Its batches stay on the card from call to call if all of them fit."""

    def __init__(
        self, card: Card, control: Control, segment: Segment, state: State, before: Wiring | None, path: Path
    ) -> None:
        network = segment.network
        table = control.table
        samples = len(state.u)
        self.card = card
        self.control = control
        self.segment = segment
        self.host_u = state.u
        self.by_blocks = path is paths.GPU_BLOCK
        if before is None or not before.adopt(network):
            dense = is_dense(network)
            before = DenseWiring(card, network, padded=self.by_blocks) if dense else GeneralWiring(card, network)
        self.wiring: Wiring = before
        limits = np.concatenate([population.group_lam for population in network.populations])
        constants = layout.flat_table(table, network.dtype), layout.layer_table(network), limits, network.rates
        self.constants = [card.upload(array) for array in constants]

        # A quarter of the free memory each for: the working arrays, two windows of rows, the batches, and slack.
        share = card.free_bytes() // 4 // network.dtype.itemsize
        working = (table.stages + 10) * network.size + 3 * network.footprint
        self.parts = batches(samples, 1, min(BATCH_NUMBERS // network.size, share // working))
        self.window_numbers = min(WINDOW_BYTES // network.dtype.itemsize, share // 2)
        self.resident = samples * (network.size + max(network.size, segment.x.shape[1])) <= share
        self._batches: dict[int, Batch] = {}

    def batch(self, part: slice) -> Batch:
        batch = self._batches.get(part.start)
        if batch is None:
            batch = Batch(self.card.upload(self.host_u[part]), self.wiring.source(self.segment.x[part]))
        if self.resident:
            self._batches[part.start] = batch
        return batch


class CupyStepper:
    """Between calls with the same segment and state, it takes `state.u` to be as it left it."""

    def __init__(self, card: Card, control: Control, path: Path) -> None:
        self.card = card
        self.control = control
        self.path = path
        self._kept: SegmentOnCard | None = None

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        until, times, out, tick = leg
        with self.card.memory_guard():
            work = self._prepared(segment, state)
            courier = Courier(self.card)
            try:
                for part in work.parts:
                    if (state.status[part] == RUNNING).any():
                        some = _Passage(work, work.batch(part), state.part(part), courier, tick)
                        some.advance(until, times, out[:, part])
            finally:
                # Pinned memory must not go back to its pool while a copy into it is under way.
                courier.deliver()
            self._kept = work

    def _prepared(self, segment: Segment, state: State) -> SegmentOnCard:
        kept = self._kept
        self._kept = None
        if kept is not None and kept.segment is segment and kept.host_u is state.u:
            return kept
        wiring = kept.wiring if kept is not None and kept.host_u is state.u else None
        del kept  # its batches make room for the new ones
        return SegmentOnCard(self.card, self.control, segment, state, wiring, self.path)


class _Passage:
    """One batch on its way through one call of `advance`."""

    def __init__(
        self, work: SegmentOnCard, batch: Batch, state: State, courier: Courier, tick: Callable[[], None]
    ) -> None:
        self.work = work
        self.card = work.card
        self.batch = batch
        self.state = state
        self.courier = courier
        self.tick = tick
        self.log = self.card.upload(state.step_times) if state.step_times.size else None

    def advance(self, until: float, times: np.ndarray, out: np.ndarray) -> None:
        for rows in batches(len(times), self.state.u.size, self.work.window_numbers) or [slice(0, 0)]:
            if (self.state.status == RUNNING).any():
                self._window(until if rows.stop == len(times) else times[rows][-1], times[rows], out[rows])
        self.courier.send(self.batch.u, self.state.u)
        if self.log is not None:
            self.courier.send(self.log, self.state.step_times)

    def _window(self, until: float, times: np.ndarray, out: np.ndarray) -> None:
        card = self.card
        state = self.state
        progress = np.zeros(len(state.t), layout.PROGRESS)
        for name in (*CHANGING, "rest_speed", "noise_keys"):
            progress[name] = getattr(state, name)
        progress["parked"] = state.status != RUNNING
        words = progress.view(np.int64)
        on_card = card.upload(words)
        rows = card.cupy.full(out.shape, np.nan, state.u.dtype) if len(times) else None
        for _ in self._launches(until, times, rows, on_card, progress):
            self.courier.deliver()  # the window before, while the card is busy
            on_card.get(out=words)
            for name in CHANGING:
                getattr(state, name)[:] = progress[name]
            if (state.status == FAILED).any():
                state.u[:] = card.download(self.batch.u)  # the driver tells chatter from overflow by it
            self.tick()
            if progress["parked"].all():
                break
        if rows is not None:
            self.courier.send(rows, out)

    def _launches(
        self, until: float, times: np.ndarray, rows: Array, on_card: Array, progress: np.ndarray
    ) -> Iterator[None]:
        work = self.work
        card = self.card
        batch = self.batch
        wiring = self.work.wiring
        sizes = {"samples": len(progress), "rows": len(times), "logged": self.state.step_times.shape[1]}
        plan = layout.plan(work.control, work.segment, until=until, factored=wiring.factored, **sizes)
        table, layers, limits, rates = work.constants
        when = card.upload(times) if len(times) else None
        drive = batch.source
        arguments = launches.Arguments(
            plan, table, layers, limits, rates, when, rows, self.log, on_card, batch.u, drive
        )
        if isinstance(wiring, GeneralWiring):
            arguments = arguments._replace(drive=None)
        elif work.by_blocks:
            return launches.block_path(card, wiring, arguments)
        return launches.array_path(card, wiring, arguments, batch.source, progress)
