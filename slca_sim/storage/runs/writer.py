"""Streaming a run to HDF5 so that a killed process loses no committed row."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

from slca_sim.errors import ExistingFileError, FileError
from slca_sim.machine import require_disk
from slca_sim.model.variables import Key
from slca_sim.results.record import Ending, Header, Snapshot
from slca_sim.results.spikes import BLOCK_SPIKES, SPIKE_BYTES, Spikes, joined_spikes
from slca_sim.storage import files, hdf5
from slca_sim.storage.claim import Claim
from slca_sim.storage.runs.copying import check_space, write_whole
from slca_sim.storage.runs.layout import Destination, Layout, partial_path, whole_path
from slca_sim.storage.runs.reader import StoredRun
from slca_sim.storage.runs.spikes import FEWER_SPIKES

MOST_SPARE_BYTES = 2**30  # spikes leave as much of the disk free as they have taken, up to this


class RunWriter:
    """Writes `NAME.partial` in SWMR mode, and names it `NAME` at the end.

    The writing happens on a thread of its own, which overlaps it with the computing.
    """

    def __init__(self, destination: Destination, header: Header, rows: int) -> None:
        self.path = path = destination.path
        self.partial = partial_path(path)
        self.overwrite = destination.overwrite
        files.check_target(path, self.overwrite)
        self._claim = Claim(path)
        try:
            with files.writing(path):
                check_space(path, header, rows)
                self._clear_leftover()
                self._file = self._new_file()
        except BaseException:
            self._claim.release()
            raise
        self._layout: Layout | None = None
        self._recording = header.recording
        self._rows_to_come = rows
        self._spikes: list[Spikes] = []  # that are not queued yet
        self._spike_count = 0
        self._queued_count = 0
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] = self._thread.submit(self._create, header, rows)

    def _clear_leftover(self) -> None:
        if not self.partial.exists():
            return
        status = ""
        with suppress(FileError), hdf5.reading(self.partial) as file:
            status = hdf5.text(file.attrs["status"])
        if status != "unstable" and not self.overwrite:
            raise ExistingFileError(
                f"{self.partial} holds an earlier run that did not finish. Rescue it with "
                f"`slca recover {self.partial}`, choose another name, "
                "or discard it with overwrite=True (--overwrite)."
            )
        self.partial.unlink()

    def _new_file(self) -> h5py.File:
        try:
            return hdf5.create_hdf5(self.partial)
        except FileExistsError:
            raise
        except BaseException:
            with suppress(OSError):
                self.partial.unlink()
            raise

    def _create(self, header: Header, rows: int) -> None:
        layout = Layout(self._file, header, rows)
        self._file.swmr_mode = True
        self._layout = layout

    def append(self, times: np.ndarray, block: dict[Key, np.ndarray], snapshot: Snapshot | None = None) -> None:
        """Queue rows, once the last are written. The caller must not change the arrays afterwards."""
        self._queue_spikes()
        self._pending = self._thread.submit(self._idle_layout().append, times, block, snapshot)
        self._rows_to_come -= len(times)

    def add_spikes(self, spikes: Spikes) -> None:
        """Those that were sent next. Nobody can tell how many will follow, so the disk is watched as they come."""
        self._spikes.append(spikes)
        self._spike_count += len(spikes)
        if self._spike_count - self._queued_count < BLOCK_SPIKES:
            return
        block = (self._spike_count - self._queued_count) * SPIKE_BYTES
        spare = min(self._spike_count * SPIKE_BYTES, MOST_SPARE_BYTES)
        require_disk(
            block + spare + self._rows_to_come * self._recording.row_bytes,
            self.path.parent,
            f"out: going on with {self.path}, after {self._spike_count:,} spikes,",
            f"The run was stopped. Use another disk, {FEWER_SPIKES}.",
        )
        self._queue_spikes()

    def _queue_spikes(self) -> None:
        if self._spikes:
            spikes = joined_spikes(self._recording, self._spikes)
            self._pending = self._thread.submit(self._idle_layout().add_spikes, spikes)
            self._spikes = []
            self._queued_count = self._spike_count

    def _idle_layout(self) -> Layout:
        """Once what was queued has been written."""
        with files.writing(self.path):
            self._pending.result()
        assert self._layout is not None
        return self._layout

    def close(self, status: str, ending: Ending | None) -> Path:
        """Mark the file and return where it is. Only a finished run replaces an existing file."""
        try:
            with files.writing(self.path):
                self._queue_spikes()
                self._idle_layout().finish(status, ending)
                self._file.close()
                if status == "finished" or (status == "interrupted" and not self.path.exists()):
                    try:
                        files.publish(self.partial, self.path, self.overwrite)
                    except FileError as error:
                        raise type(error)(f"{error} The run itself is whole, in {self.partial}.") from error
                    return self.path
                return self.partial
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Let go of the file as it is. One that has neither a row nor a state is removed."""
        self._thread.shutdown()
        with suppress(OSError, RuntimeError, ValueError):
            self._file.close()
        if self._layout is None or self._layout.is_empty:
            self.partial.unlink(missing_ok=True)
        self._claim.release()


def recover(partial: files.FilePath, *, out: files.FilePath | None = None, overwrite: bool = False) -> Path:
    """Copy the committed rows of a killed run's `NAME.partial` to `NAME`, or to `out`, and remove the leftover."""
    source = files.as_path("file", partial)
    if source.suffix != ".partial" and os.path.exists(partial_path(source)):
        source = partial_path(source)
    stored = StoredRun(source)
    if stored.path.suffix != ".partial":
        raise FileError(f"{stored.path} is a whole run file, marked {stored.status}; there is nothing to recover")
    target = whole_path(source) if out is None else files.as_path("out", out)
    if target.resolve() == source.resolve():
        raise FileError(f"{target} is the file to recover; give another name to write to")
    with Claim(whole_path(source)):
        write_whole(stored, Destination(target, overwrite))
        source.unlink()
    return target
