"""Taking rows from the driver a block at a time, and keeping them in memory or streaming them to a file."""

import sys
import time
from pathlib import Path

import numpy as np

from slca_sim.backends import machine
from slca_sim.backends.protocol import Backend, batches
from slca_sim.errors import DivergenceError, ResourceError
from slca_sim.integrators.scipy_solvers import IMPLICIT_METHODS
from slca_sim.io.runfile import Header, Key, StoredRun
from slca_sim.io.runwriter import BLOCK_BYTES, SMALLER, RunWriter, describe_bytes
from slca_sim.model.network import Network
from slca_sim.model.variables import TOTALS, Recording, local_variable, total_variable
from slca_sim.simulation.clock import Clock
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.run import HeldRun

COMMIT_SECONDS = 1.0  # blocks are sized to take about this long, which is what a kill can lose
FIRST_BLOCK_NUMBERS = 2**22  # neuron updates in the first block, before any has been timed


def record_in_memory(driver: Driver, backend: Backend, header: Header, clock: Clock) -> HeldRun:
    recording, state = header.recording, driver.state.u
    size = clock.count if recording.whole else _block_rows(recording)
    _check_memory(driver, recording, clock.count, size if size < clock.count else 0)
    times = clock.times(slice(None))
    if size >= clock.count:
        u = np.empty((clock.count, *state.shape), state.dtype)
        driver.advance(driver.t_end, times, u)
        arrays = measure(recording, backend, times, u)
    else:
        arrays = {
            key: np.empty((clock.count, *recording.shape(*key)), recording.dtype(key[1])) for key in recording.keys
        }
        buffer = np.empty((size, *state.shape), state.dtype)
        for rows in batches(clock.count, 1, size):
            u = buffer[: rows.stop - rows.start]
            driver.advance(times[rows][-1], times[rows], u)
            for key, values in measure(recording, backend, times[rows], u).items():
                arrays[key][rows] = values
    driver.finish()
    return HeldRun(header, times, arrays, driver.ending(), clock.count)


def record_to_file(
    driver: Driver, backend: Backend, header: Header, clock: Clock, path: Path, overwrite: bool
) -> StoredRun:
    recording, state = header.recording, driver.state.u
    most = _block_rows(recording)
    _check_memory(driver, recording, 0, most)
    ending, done, size = driver.ending(), 0, _first_block(driver, clock)
    writer = RunWriter(path, header, clock.count, overwrite)
    try:
        while done < clock.count:
            began, times = time.perf_counter(), clock.times(slice(done, done + min(size, most)))
            u = np.empty((len(times), *state.shape), state.dtype)
            driver.advance(times[-1], times, u)
            block, reached = measure(recording, backend, times, u), driver.ending()
            writer.append(times, block)
            ending, done = reached, done + len(times)
            # Timing may size the blocks, because they never change the steps.
            size = max(1, int(len(times) * min(8, COMMIT_SECONDS / (time.perf_counter() - began))))
        driver.finish()
    except KeyboardInterrupt as interrupt:
        kept = writer.close("interrupted", ending)
        if kept.exists():
            interrupt.add_note(f"The rows so far are in {kept}, marked as interrupted.")
        raise
    except DivergenceError as error:
        kept = writer.close("unstable", None)
        if kept.exists():
            error.add_note(f"The rows so far are in {kept}, marked as unstable.")
        raise
    except BaseException as error:
        writer.abandon()
        if writer.partial.exists():
            error.add_note(f"The rows so far are in {writer.partial}; `slca recover` makes a whole file of them.")
        raise
    return StoredRun.just_written(writer.close("finished", driver.ending()), header, clock.count)


def _block_rows(recording: Recording) -> int:
    experiment = recording.experiment
    return max(
        1,
        BLOCK_BYTES
        // (experiment.samples * experiment.ideal.size * experiment.dtype.itemsize + recording.row_bytes // 2),
    )


def _first_block(driver: Driver, clock: Clock) -> int:
    """Rows that are sure to come quickly. Only a fixed step tells how much work lies between them."""
    steps = min(1000, FIRST_BLOCK_NUMBERS // driver.state.u.size)
    return max(1, clock.rows_until(driver.t_start + steps * (driver.method.dt or 0.0)))


def _check_memory(driver: Driver, recording: Recording, held_rows: int, block_rows: int) -> None:
    state = driver.state.u
    rows, working = held_rows * recording.row_bytes, (3 + 3 * block_rows) * state.nbytes
    if driver.method.name in IMPLICIT_METHODS:
        # Each solver keeps a Jacobian and its factors, and all stay alive while rows are taken in blocks.
        working += 48 * state.shape[1] ** 2 * (len(state) if block_rows else 1)
    if rows + working < 2**27:
        return
    free = min(machine.free_memory(), sys.maxsize)
    if working > free:
        raise ResourceError(
            f"x: stepping {len(state):,} samples of {state.shape[1]:,} neurons with {driver.method.name} needs "
            f"{describe_bytes(working)} of memory, but {describe_bytes(free)} is free. Simulate fewer samples at a time"
            + (", or use an explicit method." if driver.method.name in IMPLICIT_METHODS else ".")
        )
    if rows + working > 0.9 * free:
        raise ResourceError(
            f"save_at: {held_rows:,} rows need {describe_bytes(rows + working)} of memory, but "
            f"{describe_bytes(free)} is free. Stream them to a file (out='run.h5'), or use {SMALLER}."
        )


def measure(recording: Recording, backend: Backend, times: np.ndarray, u: np.ndarray) -> dict[Key, np.ndarray]:
    """The recorded variables of flat states (times, samples, neurons). `u` itself is passed on as a view."""
    samples = slice(None) if recording.samples is None else recording.samples
    u, result, ideal = u[:, samples], {}, recording.experiment.ideal
    for layer, name in recording.keys:
        own = u[:, :, ideal.slices[layer]].reshape(*u.shape[:2], *ideal.populations[layer].operator.state_shape)
        groups = recording.groups[layer]
        if groups is not None and name not in TOTALS:
            own = own[..., groups, :]
        if name == "u":
            result[layer, name] = own
            continue
        values = result[layer, name] = np.empty((len(times), *recording.shape(layer, name)), recording.dtype(name))
        for rows, network, x in recording.experiment.stretches(times):
            for part in batches(rows.stop - rows.start, u[0].size):
                if name in TOTALS:
                    values[rows][part] = _total(name, backend, network, layer, u[rows][part], x[samples])
                else:
                    values[rows][part] = local_variable(name, network.populations[layer], own[rows][part], groups)
    return result


def _total(name: str, backend: Backend, network: Network, layer: int, u: np.ndarray, x: np.ndarray) -> np.ndarray:
    flat = u.reshape(-1, network.size)
    if name == "energy":
        own = np.ascontiguousarray(flat[:, network.slices[layer]])
        return backend.energy(network.populations[layer], own, network.input_of(layer, flat, x)).reshape(u.shape[:2])
    rows = np.arange(len(flat)) % len(x)
    parts = [
        total_variable(name, network, layer, flat[part], x[rows[part]])
        for part in batches(len(flat), network.footprint)
    ]
    return np.concatenate(parts).reshape(u.shape[:2])
