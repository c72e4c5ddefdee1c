"""Taking rows from the driver a block at a time, and keeping them in memory or streaming them to a file."""

import time
from pathlib import Path

import numpy as np

from slca_sim.errors import DivergenceError
from slca_sim.integrators.scipy_solvers import IMPLICIT_METHODS
from slca_sim.interrupts import stoppable, uninterrupted
from slca_sim.machine import require_memory
from slca_sim.model.arrays import batches
from slca_sim.model.experiment import EVERY_SAMPLE
from slca_sim.model.variables import Key
from slca_sim.results.record import Ending, Header
from slca_sim.simulation.clock import Clock
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.measuring import Chosen, measure
from slca_sim.storage.runs.copying import BLOCK_BYTES, SMALLER
from slca_sim.storage.runs.layout import Destination
from slca_sim.storage.runs.memory import HeldRun
from slca_sim.storage.runs.reader import StoredRun
from slca_sim.storage.runs.writer import RunWriter

COMMIT_SECONDS = 1.0  # blocks are sized to take about this long, which is what a kill can lose
MOST_GROWTH = 8  # from one block's rows to the next one's
FIRST_BLOCK_NUMBERS = 2**22  # neuron updates in the first block, before any has been timed
BUDGETED_SAMPLES = 32  # a part with more, to keep many cores busy, gets more memory and not fewer rows
HEADROOM = 1.1  # rows in memory must leave this much for their use


class Recorder:
    """Runs a driver to its end, and keeps what the header names at the clock's times."""

    def __init__(self, driver: Driver, header: Header, clock: Clock) -> None:
        self.driver = driver
        self.header = header
        self.clock = clock
        self.recording = header.recording
        self._rows_written = 0
        self._at_last_row = driver.start

    def in_memory(self) -> HeldRun:
        count = self.clock.count
        # When every `u` is kept, the stepper writes straight into the result.
        at_once = self.recording.whole or self._fit_whole(count)
        self._check_memory(held_rows=count, block_numbers=0 if at_once else self._block_numbers)
        times = self.clock.times(slice(None))
        arrays = self.rows(times, self.driver.t_end, self._states(count)) if at_once else self._gathered(times)
        self.driver.finish()
        return HeldRun(self.header, times, arrays, self.driver.ending(is_last=True), count)

    def to_file(self, destination: Destination) -> StoredRun:
        self._check_memory(held_rows=0, block_numbers=self._block_numbers)
        self._at_last_row = self.driver.ending()
        with stoppable():
            path = self._write(destination)
        return StoredRun(path, written=(self.header, self.clock.count))

    def _write(self, destination: Destination) -> Path:
        writer = None
        try:
            with uninterrupted():
                writer = RunWriter(destination, self.header, self.clock.count)
            self.stream(writer)
            with uninterrupted():
                finished = writer
                writer = None  # however closing ends, nothing is left to keep
                return finished.close("finished", self.driver.ending())
        except BaseException as error:
            if writer is not None:
                with uninterrupted():
                    self._keep(writer, error)
            raise

    def _keep(self, writer: RunWriter, error: BaseException) -> None:
        """Close the file of a run that `error` ended, and let the error say where it is."""
        if isinstance(error, KeyboardInterrupt):
            kept = writer.close("interrupted", self._state_to_resume())
            note = f"The run so far is in {kept}, marked as interrupted."
        elif isinstance(error, DivergenceError):
            kept = writer.close("unstable", None)
            note = f"The rows so far are in {kept}, marked as unstable."
        else:
            writer.abandon()
            kept = writer.partial
            note = f"The rows so far are in {kept}; `slca recover` makes a whole file of them."
        if kept.exists():
            error.add_note(note)

    def _state_to_resume(self) -> Ending:
        """The last row, so that the two runs' rows join. If no row has left the start, where the samples stand."""
        if (self._at_last_row.t > self.driver.start.t).any():
            return self._at_last_row
        now = self.driver.ending()
        # Resuming from beyond a row that is not written would skip that row.
        unwritten = self.clock.times(slice(self._rows_written, self._rows_written + 1))
        sound = np.isfinite(now.u).all() and (now.t[:, None] <= unwritten).all()
        return now if sound else self._at_last_row

    def stream(self, writer: RunWriter) -> None:
        """Run to the end, and hand the writer each block of rows."""
        size = self._first_block_rows()
        while self._rows_written < self.clock.count:
            began = time.perf_counter()
            first = self._rows_written
            times = self.clock.times(slice(first, first + min(size, self._most_block_rows)))
            block = self._block(times, self._room())  # a new room, since the writer may still be reading the last
            with uninterrupted():
                at_last_row = self.driver.ending()
                writer.append(times, block, at_last_row.snapshot)
                self._at_last_row = at_last_row
                self._rows_written += len(times)
            # Timing may size the blocks, because they never change the steps.
            growth = min(MOST_GROWTH, COMMIT_SECONDS / (time.perf_counter() - began))
            size = max(1, int(len(times) * growth))
        self.driver.finish()

    def rows(self, times: np.ndarray, until: float, states: np.ndarray) -> dict[Key, np.ndarray]:
        """Go on to `until`, and measure what is kept at `times`. `states` is room for `u`."""
        self.driver.advance(until, times, states)
        return measure(self.recording, self.driver.backend, times, states, Chosen.of(self.recording, EVERY_SAMPLE))

    def _gathered(self, times: np.ndarray) -> dict[Key, np.ndarray]:
        """All rows, through one block of states that is used again and again."""
        room = self._room()
        arrays = self._arrays(len(times))
        for rows in batches(len(times), 1, self._most_block_rows):
            for key, values in self._block(times[rows], room).items():
                arrays[key][rows] = values
        return arrays

    def _block(self, times: np.ndarray, room: np.ndarray) -> dict[Key, np.ndarray]:
        """Go on to the last of the times. The result may be a view of `room`."""
        u = self.driver.state.u
        if self._fit_whole(len(times)):
            return self.rows(times, times[-1], room[: len(times) * u.size].reshape(len(times), *u.shape))
        arrays = self._arrays(len(times))
        for piece in self.driver.pieces(times[-1], times, room):
            chosen = Chosen.of(self.recording, piece.samples)
            for key, values in measure(self.recording, self.driver.backend, times[piece.rows], piece.u, chosen).items():
                arrays[key][piece.rows, chosen.columns] = values
        return arrays

    def _arrays(self, rows: int) -> dict[Key, np.ndarray]:
        return {
            (layer, name): np.empty((rows, *self.recording.shape(layer, name)), self.recording.dtype(name))
            for layer, name in self.recording.keys
        }

    def _states(self, rows: int) -> np.ndarray:
        u = self.driver.state.u
        return np.empty((rows, *u.shape), u.dtype)

    def _room(self) -> np.ndarray:
        """For the states of a block."""
        return np.empty(self._block_numbers, self.driver.state.u.dtype)

    def _fit_whole(self, rows: int) -> bool:
        """Whether one block holds so many rows of every sample."""
        return rows <= self._rows_that_fit(len(self.driver.state.u))

    def _rows_that_fit(self, samples: int) -> int:
        """In one block, with the states of so many samples."""
        return max(1, BLOCK_BYTES // (samples * self.driver.state.u[0].nbytes + self.recording.row_bytes // 2))

    @property
    def _most_block_rows(self) -> int:
        """Where the batch can be cut into parts, the states of only a few samples need to fit."""
        samples = len(self.driver.state.u)
        is_cut = self.driver.least_part < samples and not self.recording.whole
        return self._rows_that_fit(min(self.driver.least_part, BUDGETED_SAMPLES) if is_cut else samples)

    @property
    def _block_numbers(self) -> int:
        """In the states that are held at a time."""
        u = self.driver.state.u
        least = self._most_block_rows * self.driver.least_part * u.shape[1]
        return max(least, u.size, BLOCK_BYTES // u.itemsize)

    def _first_block_rows(self) -> int:
        """Rows that are sure to come quickly. Only a fixed step tells how much work lies between them."""
        steps = min(1000, FIRST_BLOCK_NUMBERS // self.driver.state.u.size)
        return max(1, self.clock.rows_until(self.driver.t_start + steps * (self.driver.method.dt or 0.0)))

    def _check_memory(self, held_rows: int, block_numbers: int) -> None:
        samples, neurons = self.driver.state.u.shape
        method = self.driver.method.name
        working = 3 * (samples * neurons + block_numbers) * self.driver.state.u.itemsize
        advice = "Simulate fewer samples at a time."
        if method in IMPLICIT_METHODS:
            # Each solver keeps a Jacobian and its factors, and all stay alive while rows are taken in blocks.
            working += 48 * neurons**2 * (samples if block_numbers else 1)
            advice = "Simulate fewer samples at a time, or use an explicit method."
        require_memory(working, f"x: stepping {samples:,} samples of {neurons:,} neurons with {method}", advice)
        require_memory(
            HEADROOM * (held_rows * self.recording.row_bytes + working),
            f"save_at: keeping {held_rows:,} rows",
            f"Stream them to a file (out='run.h5'), or use {SMALLER}.",
        )
