"""The host's side of stepping: it queues launches, looks at the progress, and brings the results home."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.cupy import blocks, launches, layout
from slca_sim.backends.cupy.array_path import array_path
from slca_sim.backends.cupy.card import BackgroundDownloads, Card, DeviceArray
from slca_sim.backends.cupy.residence import Batch, SegmentOnCard
from slca_sim.backends.cupy.wiring import DenseWiring, Wiring
from slca_sim.backends.protocol import FAILED, RUNNING, Leg, Path, State
from slca_sim.integrators.control import Control
from slca_sim.interrupts import uninterrupted
from slca_sim.model.arrays import batches
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network


@dataclass(frozen=True, eq=False)
class BatchUnderWay:
    """One batch during one leg."""

    on_card: SegmentOnCard
    batch: Batch
    state: State  # a view of the batch's samples on the host
    step_times: DeviceArray | None
    downloads: BackgroundDownloads


class CupyStepper:
    """Between calls with the same segment and state, it takes `state.u` to be as it left it.

    `wire` puts a network on the card, given the wiring of the segment before.
    """

    def __init__(
        self, card: Card, path: Path, control: Control, wire: Callable[[Network, Wiring | None], Wiring]
    ) -> None:
        self.card = card
        self.path = path
        self.control = control
        self._wire = wire
        self._kept: SegmentOnCard | None = None

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        with self.card.memory_guard():
            on_card = self._on_card(segment, state)
            downloads = BackgroundDownloads(self.card)
            try:
                for part in on_card.parts:
                    if (state.status[part] == RUNNING).any():
                        work = self._under_way(on_card, part, state.part(part), downloads)
                        self._advance_batch(work, leg.part(part))
            finally:
                # Pinned memory must not go back to its pool while a copy into it is under way.
                with uninterrupted():
                    downloads.finish()
            self._kept = on_card

    def _on_card(self, segment: Segment, state: State) -> SegmentOnCard:
        kept = self._kept
        self._kept = None  # a leg that is interrupted leaves the card ahead of the host
        previous_wiring = None
        if kept is not None and kept.host_u is state.u:
            if kept.segment is segment:
                return kept
            previous_wiring = kept.wiring
        del kept  # its batches make room for the new ones
        wiring = self._wire(segment.network, previous_wiring)
        return SegmentOnCard(self.card, self.control.table, segment, state.u, wiring)

    def _under_way(
        self, on_card: SegmentOnCard, part: slice, state: State, downloads: BackgroundDownloads
    ) -> BatchUnderWay:
        batch = on_card.batch(part)
        step_times = self.card.upload(state.step_times) if state.step_times.size else None
        return BatchUnderWay(on_card, batch, state, step_times, downloads)

    def _advance_batch(self, work: BatchUnderWay, leg: Leg) -> None:
        state = work.state
        try:
            for window in _windows(leg, state.u.size, work.on_card.window_numbers):
                if (state.status == RUNNING).any():
                    self._advance_window(work, window)
        except KeyboardInterrupt:
            work.batch.u.get(out=state.u)  # it waits for whatever is queued
            raise
        with uninterrupted():
            work.downloads.start(work.batch.u, work.state.u)
            if work.step_times is not None:
                work.downloads.start(work.step_times, work.state.step_times)

    def _advance_window(self, work: BatchUnderWay, window: Leg) -> None:
        state = work.state
        progress = layout.progress_of(state)
        progress_words = layout.as_words(progress)
        arguments = self._arguments(work, window, progress_words)
        queued = self._launches(work, arguments, progress)
        while True:
            # So that the host's times and counts are always those of the card's `u`.
            with uninterrupted():
                next(queued)
                work.downloads.finish()  # the window before, while the card is busy
                arguments.progress.get(out=progress_words)
                layout.update_state(state, progress)
            if (state.status == FAILED).any():
                state.u[:] = self.card.download(work.batch.u)  # the driver tells chatter from overflow by it
            window.tick()
            if progress["leg_done"].all():
                break
        if arguments.saved_u is not None:
            work.downloads.start(arguments.saved_u, window.out)

    def _arguments(self, work: BatchUnderWay, window: Leg, progress_words: np.ndarray) -> launches.Arguments:
        card = self.card
        on_card = work.on_card
        saving = len(window.times) > 0
        return launches.Arguments(
            plan=layout.plan(self.control, on_card.segment, work.state, window, factored=on_card.wiring.factored),
            tables=on_card.tables,
            save_times=card.upload(window.times) if saving else None,
            saved_u=card.cupy.full(window.out.shape, np.nan, work.state.u.dtype) if saving else None,
            step_times=work.step_times,
            progress=card.upload(progress_words),
            u=work.batch.u,
            drive=on_card.wiring.drive(work.batch.source),
            drive_ramp=work.batch.drive_ramp,
        )

    def _launches(self, work: BatchUnderWay, arguments: launches.Arguments, progress: np.ndarray) -> Iterator[None]:
        wiring = work.on_card.wiring
        if self.path == paths.GPU_BLOCK:
            assert isinstance(wiring, DenseWiring)  # `WIRINGS` offers this path no other
            return blocks.with_fallback(wiring, arguments, work.batch.source, progress)
        return array_path(self.card, wiring, arguments, work.batch.source, progress)


def _windows(leg: Leg, row_numbers: int, budget: int) -> Iterator[Leg]:
    """The leg as shorter ones, whose saved rows each fit on the card."""
    if not len(leg.times):
        yield leg
    for rows in batches(len(leg.times), row_numbers, budget):
        times = leg.times[rows]
        until = leg.until if rows.stop == len(leg.times) else times[-1]
        yield Leg(until, times, leg.out[rows], leg.tick)
