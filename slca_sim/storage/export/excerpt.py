"""The part of a run that is to be exported, read in blocks so that memory does not grow with it."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.integrators.control import GRID_SLACK
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.layers import BaseLayer
from slca_sim.model.stimulus import Frames
from slca_sim.model.variables import LONG_NAMES
from slca_sim.results.choosing import check_run, sample_columns, time_rows
from slca_sim.results.contents import RunContents, Trajectory
from slca_sim.results.run import Run, contents_of
from slca_sim.results.spikes import SPIKE_BYTES, Spikes, joined_spikes
from slca_sim.storage.export.integers import IntegerVectors
from slca_sim.storage.versions import NEWEST

BLOCK_NUMBERS = 2**21
EXPORTED = (*LONG_NAMES, "spikes", "integers")
CHOOSE_LESS = "Choose fewer variables, samples or times."


class Block(NamedTuple):
    """Some of the chosen times and samples."""

    times: slice
    samples: slice


class Variable(NamedTuple):
    values: Trajectory  # all of it
    shape: Shape  # of the chosen part

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.values.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Excerpt:
    run: Run
    layers: tuple[RunContents, ...]
    names: tuple[str, ...]
    rows: np.ndarray  # on the time axis
    columns: np.ndarray  # on the sample axis
    spike_span: tuple[float, float] | None = None  # None if no spikes are wanted
    integers: IntegerVectors | None = None
    tau_seconds: float | None = None

    @classmethod
    def of(
        cls,
        run: Run,
        variables: str | Sequence[str] | None,
        samples: Indices | None,
        times: ArrayLike | slice | None,
        layers: Indices | None,
    ) -> "Excerpt":
        """From the options of `export_run`."""
        run = check_run(run)
        if variables is None:
            variables = contents_of(run).recording.names
        listed = variables if isinstance(variables, list | tuple) else [variables]
        names = tuple(dict.fromkeys(checks.choice("variables", name, EXPORTED) for name in listed))
        if not names:
            raise ArgumentError("variables chooses nothing")
        indices = checks.indices("layers", slice(None) if layers is None else layers, len(run.layers))
        chosen = tuple(contents_of(run.layers[index]) for index in indices)
        rows = time_rows(run.t, times)
        if "spikes" in names:
            chosen[0].require_spikes()
        return cls(
            run=run,
            layers=chosen,
            names=tuple(name for name in names if name in LONG_NAMES),
            rows=rows,
            columns=sample_columns(run, "samples", samples),
            spike_span=_span(times, run.t[rows]) if "spikes" in names else None,
            integers=IntegerVectors(chosen[0]) if "integers" in names else None,
        )

    @property
    def is_hierarchy(self) -> bool:
        return isinstance(self.run.model, Hierarchy)

    @property
    def samples(self) -> np.ndarray:
        """The chosen samples' indices among all that were simulated."""
        return self.run.samples[self.columns]

    def axes(self, layer: RunContents, name: str) -> dict[str, np.ndarray]:
        """The axes of a variable that follow time and sample, with their indices."""
        axes = layer.recording.axes(layer.own_layer(name), name)
        return {axis: indices for axis, indices in axes.items() if axis != "sample"}

    def variables(self) -> dict[str, Variable]:
        """By the name that each gets in a file of arrays."""
        found = {self.key(layer, name): layer.variable(name) for layer in self.layers for name in self.names}
        if self.integers is not None:
            found |= self.integers.traces()
        chosen = (len(self.rows), len(self.columns))
        return {key: Variable(values, (*chosen, *values.shape[2:])) for key, values in found.items()}

    def key(self, layer: RunContents, name: str) -> str:
        return self._prefix(layer) + name

    def spike_blocks(self) -> Iterator[Spikes]:
        """The chosen spikes, in order."""
        assert self.spike_span is not None
        start, stop = self.spike_span
        rounding = GRID_SLACK * self.run.config["dt"]
        for block in self.layers[0].spike_blocks():
            within = (block.time >= start - rounding) & (block.time <= stop + rounding)
            yield block[within & np.isin(block.sample, self.samples)]

    @cached_property
    def spikes(self) -> Spikes:
        count = sum(map(len, self.spike_blocks()))
        require_memory(
            3 * count * SPIKE_BYTES, f"variables: a table of {count:,} spikes", f"{CHOOSE_LESS} Or use .csv."
        )
        return joined_spikes(self.layers[0].recording, list(self.spike_blocks()))

    def blocks(self, width: int) -> Iterator[Block]:
        """Pieces of the chosen (times, samples) in C order, of bounded size where a sample has `width` numbers."""
        across = max(1, BLOCK_NUMBERS // width)
        down = max(1, across // (int(np.ptp(self.columns)) + 1))
        for row, column in itertools.product(range(0, len(self.rows), down), range(0, len(self.columns), across)):
            yield Block(slice(row, row + down), slice(column, column + across))

    def read(self, values: Trajectory, block: Block) -> np.ndarray:
        rows = self.rows[block.times]
        columns = self.columns[block.samples]
        return values[rows[0], columns][None] if len(rows) == 1 else values[rows[:, None], columns]

    def fraction_before(self, block: Block) -> float:
        return (block.times.start + block.samples.start / len(self.columns)) / len(self.rows)

    def context(self) -> dict[str, ArrayLike]:
        """The entries that are written whole: any spikes, and those that make a file of arrays explain itself."""
        run = self.run
        entries: dict[str, ArrayLike] = {
            "time": run.t[self.rows],
            "sample": self.samples,
            "sample_status": run.stats.status[self.samples],
        }
        if run.labels is not None:
            entries["label"] = run.labels[self.samples]
        for layer, name in itertools.product(self.layers, self.names):
            axes = self.axes(layer, name)
            entries[f"{self._prefix(layer)}{name}_axes"] = np.array(["time", "sample", *axes])
            if "group" in axes:
                entries[f"{self._prefix(layer)}group"] = axes["group"]
        for layer in self.layers:
            entries |= {self._prefix(layer) + name: value for name, value in self._neurons(layer).items()}
        if run.mask is not None:
            entries["mask"] = run.mask[:, self.samples] if isinstance(run.input, Frames) else run.mask[self.samples]
        if self.spike_span is not None:
            entries |= {f"spike_{name}": values for name, values in dict(self.spikes).items()}
        if self.integers is not None:
            entries |= self.integers.constants(run.t[self.rows])
        return entries | {"status": run.status, "config": json.dumps(run.config), "format_version": NEWEST["export"]}

    def group_sizes(self, layer: RunContents) -> np.ndarray:
        """For each recorded group, how many of its members are neurons. The rest are padding."""
        return self._model(layer).sizes[self._groups(layer)]

    def _neurons(self, layer: RunContents) -> dict[str, ArrayLike]:
        """What the model says of the recorded groups."""
        model = self._model(layer)
        groups = self._groups(layer)
        return {
            "threshold": str(model.threshold),
            "lam": model.lam[groups] if isinstance(model.lam, np.ndarray) else model.lam,
            "tau": model.tau[groups] if isinstance(model.tau, np.ndarray) else model.tau,
            "group_size": self.group_sizes(layer),
        }

    def _model(self, layer: RunContents) -> BaseLayer:
        return layer.experiment.model.layers[layer.own_layer("model")]

    def _groups(self, layer: RunContents) -> np.ndarray:
        return self.axes(layer, "sigma")["group"]

    def _prefix(self, layer: RunContents) -> str:
        return f"layer_{layer.layer}_" if self.is_hierarchy else ""


def _span(times: ArrayLike | slice | None, chosen: np.ndarray) -> tuple[float, float]:
    """Of the time whose spikes are exported."""
    if times is None:
        return 0.0, math.inf
    if isinstance(times, slice):
        return times.start or 0.0, math.inf if times.stop is None else times.stop
    return float(chosen[0]), float(chosen[-1])
