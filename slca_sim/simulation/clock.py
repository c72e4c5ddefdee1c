"""Save times, computed a block at a time so that memory does not grow with the length of a run."""

import numbers
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.integrators.control import grid_size
from slca_sim.model.experiment import Experiment
from slca_sim.model.times import increasing_times, same_time

SaveTimes: TypeAlias = int | str | ArrayLike  # a count, "steps", or the times themselves


@dataclass(frozen=True)
class Clock:
    count: int
    at: Callable[[np.ndarray], np.ndarray]  # the times of these rows

    def times(self, rows: slice) -> np.ndarray:
        return self.at(np.arange(*rows.indices(self.count)))

    def rows_until(self, time: float) -> int:
        return bisect_right(range(self.count), time, key=lambda row: self.at(np.array([row]))[0])


def listed_clock(times: np.ndarray) -> Clock:
    return Clock(len(times), lambda rows: times[rows])


def save_clock(save_at: SaveTimes, start: float, end: float) -> Clock:
    """From a count or a sequence. A count of 1 saves the end alone."""
    if isinstance(save_at, numbers.Real):
        count = checks.integer("save_at, as a count of times,", save_at, at_most=2**53)
        if count == 1 or start == end:
            return listed_clock(np.array([end]))
        spacing = (end - start) / (count - 1)
        return Clock(count, lambda rows: np.where(rows == count - 1, end, start + rows * spacing))
    if isinstance(save_at, str):
        raise ArgumentError(f"save_at must be a count, a list of times or 'steps', not {save_at!r}")
    times = increasing_times("save_at", save_at)
    within = np.clip(times, start, end)
    if not same_time(times, within, least=end - start).all():
        raise ArgumentError(
            f"save_at runs from {times[0]:.12g} to {times[-1]:.12g}, outside the run's {start:.12g} to {end:.12g}"
        )
    return listed_clock(np.unique(within))


def step_clock(experiment: Experiment, start: float, end: float, dt: float) -> Clock:
    """The start, and the end of every fixed step."""
    origins, ends = experiment.segment_edges(start, end)
    firsts, counts = grid_size(np.append(start, ends[:-1]), origins, dt, ends)
    # Each segment is a piece of the clock, after one that holds the start alone.
    origins = np.append(start, origins)
    ends = np.append(start, ends)
    firsts = np.append(0, firsts)
    counts = np.append(1, counts)
    stops = np.cumsum(counts)

    def at(rows: np.ndarray) -> np.ndarray:
        piece = np.searchsorted(stops, rows, side="right")
        index = firsts[piece] + rows - (stops - counts)[piece]
        return np.where(rows == stops[piece] - 1, ends[piece], origins[piece] + index * dt)

    return Clock(int(stops[-1]), at)


def tick_clock(start: float, end: float, dt: float) -> Clock:
    """The start, every multiple of `dt` after it, and the end."""
    first, count = map(int, grid_size(start, 0.0, dt, end))
    return Clock(count + 1, lambda rows: np.select([rows == 0, rows == count], [start, end], (first + rows - 1) * dt))
