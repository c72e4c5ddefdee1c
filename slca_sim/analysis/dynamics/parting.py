"""Where two runs part: at which time, in which sample and in which group.

Nothing is interpolated, so only what both runs saved is compared. A "unit" is one group at one position, numbered as
in the layer's flat state.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from slca_sim.errors import ArgumentError, NotRecordedError
from slca_sim.model.arrays import batches
from slca_sim.model.geometry import crossed
from slca_sim.model.times import nearest, same_time
from slca_sim.results.choosing import sample_columns
from slca_sim.results.run import Run, contents_of

NO_UNIT = -1


@dataclass(frozen=True, eq=False)
class Overlap:
    """What one or two runs all hold."""

    t: np.ndarray
    rows: tuple[np.ndarray, ...]  # where each run has those times
    samples: np.ndarray
    groups: tuple[np.ndarray, ...]  # for each layer

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        first = runs[0]
        last = runs[-1]
        if _shapes(first) != _shapes(last):
            raise ArgumentError(
                f"the runs can't be compared, since one has states of {_shapes(first)} and the other of {_shapes(last)}"
            )
        t = first.t[same_time(first.t, last.t[nearest(first.t, last.t)])]
        if len(t) < min(2, len(first.t), len(last.t)):
            raise ArgumentError("the runs have too few saved times in common; simulate both with the same save_at")
        samples = reduce(np.intersect1d, (run.samples for run in runs))
        if not len(samples):
            raise ArgumentError("the runs have no recorded sample in common")
        layers = zip(first.layers, last.layers, strict=True)
        groups = tuple(np.intersect1d(one.groups, other.groups) for one, other in layers)
        if not all(map(len, groups)):
            raise ArgumentError("the runs have no recorded group in common")
        return cls(t, tuple(nearest(t, run.t) for run in runs), samples, groups)


class Moment(NamedTuple):
    row: int  # among the shared times
    unit: int


@dataclass(frozen=True, eq=False)
class Parting:
    """One layer of two runs. The arrays are (shared times, shared samples)."""

    variable: str  # that was compared
    distance: np.ndarray  # over the variable's greatest length in either run; NaN where a run has no value
    farthest: np.ndarray  # the unit that differs most, or `NO_UNIT` if the variable has none
    disputed: np.ndarray | None  # a unit that is active in one run only, or `NO_UNIT`; None if that is not known

    def first_beyond(self, column: int, tolerance: float) -> Moment | None:
        return _first(self.distance[:, column] > tolerance, self.farthest[:, column])

    def first_dispute(self, column: int) -> Moment | None:
        if self.disputed is None:
            return None
        return _first(self.disputed[:, column] != NO_UNIT, self.disputed[:, column])


def parting(first: Run, second: Run, overlap: Overlap, layer: int) -> Parting:
    """Compare `layers[layer]` of two runs, a few rows at a time."""
    sides = [
        _Side(run.layers[layer], rows, overlap.samples, overlap.groups[layer])
        for run, rows in zip((first, second), overlap.rows, strict=True)
    ]
    variable = _shared_variable(sides)
    units = np.array([NO_UNIT]) if variable == "energy" else sides[0].units
    shape = (len(overlap.t), len(overlap.samples))
    apart = np.empty(shape)
    size = np.empty(shape)
    farthest = np.empty(shape, np.int64)
    disputed = np.empty(shape, np.int64) if all(side.code_variable for side in sides) else None
    for part in batches(len(overlap.t), max(side.numbers_a_row for side in sides)):
        one, other = (side.read(variable, part) for side in sides)
        squares = ((one - other) ** 2).sum(axis=3)
        apart[part] = np.sqrt(squares.sum(axis=2))
        size[part] = np.sqrt(np.fmax((one**2).sum(axis=(2, 3)), (other**2).sum(axis=(2, 3))))
        farthest[part] = units[squares.argmax(axis=2)]
        if disputed is not None:
            disputed[part] = _disputed(sides, part)
    scale = np.fmax.reduce(size)
    return Parting(variable, apart / np.where(scale > 0, scale, 1), farthest, disputed)


class _Side:
    """One layer of one run, cut down to what the other has too."""

    def __init__(self, run: Run, rows: np.ndarray, samples: np.ndarray, groups: np.ndarray) -> None:
        self.contents = contents_of(run)
        self.rows = rows
        self.columns = sample_columns(run, "samples", samples)
        self.places = np.intersect1d(run.groups, groups, return_indices=True)[1]
        self.recorded_groups = len(run.groups)
        operator = self.contents.experiment.ideal.populations[self.contents.own_layer("u")].operator
        self.positions = math.prod(operator.grid)
        self.units = (operator.kernels * np.arange(self.positions)[:, None] + groups).ravel()
        self.numbers_a_row = len(run.samples) * operator.neurons
        self.code_variable = next(filter(self.contents.has, ("sigma", "a")), "")

    def read(self, name: str, part: slice) -> np.ndarray:
        """As (times, samples, units, members) in float64."""
        values = self.contents.variable(name)[self.rows[part]][:, self.columns].astype(np.float64)
        if name == "energy":
            return values[:, :, None, None]
        by_group = values.reshape(*values.shape[:2], self.positions, self.recorded_groups, -1)
        return by_group[:, :, :, self.places].reshape(*values.shape[:2], len(self.units), -1)


def _shapes(run: Run) -> str:
    populations = contents_of(run).experiment.ideal.populations
    layers = (contents_of(layer).own_layer("u") for layer in run.layers)
    return " and ".join(crossed(populations[layer].operator.state_shape) for layer in layers)


def _shared_variable(sides: list[_Side]) -> str:
    """The most telling. Spiking and integer neurons are judged by the code that they report."""
    report_codes = any(side.contents.recording.primary == "a" for side in sides)
    for name in ("a", "sigma", "energy") if report_codes else ("u", "a", "sigma", "energy"):
        if all(side.contents.has(name) for side in sides):
            return name
    raise NotRecordedError("the runs can't be compared, since they share none of u, a, sigma and energy")


def _disputed(sides: list[_Side], part: slice) -> np.ndarray:
    """Of the units that are active in just one run, the strongest."""
    one, other = (np.linalg.norm(side.read(side.code_variable, part), axis=3) for side in sides)
    lone = np.where(((one > 0) & (other == 0)) | ((one == 0) & (other > 0)), one + other, 0)
    return np.where(lone.any(axis=2), sides[0].units[lone.argmax(axis=2)], NO_UNIT)


def _first(happens: np.ndarray, units: np.ndarray) -> Moment | None:
    row = int(happens.argmax())
    return Moment(row, int(units[row])) if happens[row] else None
