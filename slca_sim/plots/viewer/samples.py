"""As many samples of one or two runs as fit in a page, at as many times as fit."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slca_sim.analysis.dynamics.parting import Moment, Overlap, Parting, parting
from slca_sim.checks import Indices
from slca_sim.plots.runs.view import View
from slca_sim.plots.viewer import thinning
from slca_sim.plots.viewer.packing import Packed, exact
from slca_sim.plots.viewer.reading import Reading
from slca_sim.plots.viewer.spikes import spike_trains
from slca_sim.plots.viewer.tracks import Atoms, track
from slca_sim.results.choosing import sample_columns
from slca_sim.results.run import Run

MOST_SAMPLES = 32  # unless the user names more
FEWEST_SAMPLES = 4  # times are given up to make room for so many
TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-9, 1e-12, 0.0)


@dataclass
class Filling:
    """What a page holds."""

    times: np.ndarray  # indices into those of the `Overlap`
    samples: list[dict[str, Any]] = field(default_factory=list)
    atoms: dict[str, Packed] = field(default_factory=dict)
    size: int = 0  # in bytes


class Packer:
    """Of two runs, the samples that part most come first."""

    def __init__(self, runs: Sequence[Run], samples: Indices | None) -> None:
        self.overlap = Overlap.of(runs)
        self.views = [View.of_each_layer(run) for run in runs]  # by run, and then by layer
        layers = range(len(self.views[0]))
        self.partings = [parting(runs[0], runs[1], self.overlap, layer) for layer in layers] if len(runs) > 1 else []
        self.evenly = any(views[0].changes_midway for views in self.views)
        self.named = samples is not None
        if samples is None:
            self.samples = self._most_telling_samples()
        else:
            for run in runs:  # each refuses a sample that it lacks
                self.samples = run.samples[sample_columns(run, "samples", samples)]
        self._spikes = [spike_trains(run, self.samples) for run in runs]
        self._atoms = Atoms()

    def fill(self, room: int) -> Filling:
        """Within `room` bytes. Sizes are measured, since they depend on how smooth the run is."""
        needed = len(self.samples) if self.named else min(len(self.samples), FEWEST_SAMPLES)
        most = min(len(self.overlap.t), thinning.most_times([view for views in self.views for view in views]))
        while True:
            filling = self._fill_at(thinning.kept_times(len(self.overlap.t), most, evenly=self.evenly), room)
            fits = filling.size <= room and len(filling.samples) >= needed
            if fits or most <= thinning.FEWEST_TIMES:
                return filling
            most = max(thinning.FEWEST_TIMES, most // 2)

    def _most_telling_samples(self) -> np.ndarray:
        apart = np.zeros(len(self.overlap.samples))
        for one in self.partings:
            apart = np.fmax(apart, np.fmax.reduce(one.distance))
        return self.overlap.samples[np.argsort(-apart, kind="stable")[:MOST_SAMPLES]]

    def _fill_at(self, times: np.ndarray, room: int) -> Filling:
        """The first sample is taken whatever its size."""
        filling = Filling(times)
        lowest = self.views[0][0]
        for sample in self.samples.tolist():
            layers = [self._layer(layer, sample, times) for layer in range(len(self.views[0]))]
            packed = {"name": lowest.sample_name(lowest.column(sample)), "layers": layers}
            names = {name for layer in layers for one in layer["tracks"] for name in one["atoms"]}
            atoms = {name: self._atoms.packed[name] for name in sorted(names - filling.atoms.keys())}
            size = len(json.dumps([packed, atoms]))
            if filling.samples and filling.size + size > room:
                break
            filling.samples.append(packed)
            filling.atoms |= atoms
            filling.size += size
        return filling

    def _layer(self, layer: int, sample: int, times: np.ndarray) -> dict[str, Any]:
        readings = [
            Reading(views[layer], rows[times], sample)
            for views, rows in zip(self.views, self.overlap.rows, strict=True)
        ]
        comparison = self._comparison(self.partings[layer], sample, times) if self.partings else None
        moments = [*comparison["beyond"], comparison["dispute"]] if comparison else []
        units = thinning.kept_units(readings, self.overlap.groups[layer], {one["unit"] for one in moments if one})
        tracks = [
            track(reading, units) | {"atoms": self._atoms.names(reading.view, units), "spikes": spikes.get(sample)}
            for reading, spikes in zip(readings, self._spikes, strict=True)
        ]
        return {"units": units.tolist(), "tracks": tracks, "parting": comparison}

    def _comparison(self, found: Parting, sample: int, times: np.ndarray) -> dict[str, Any]:
        """Its moments and its peak are of all the shared times, and not only of those that are kept."""
        column = int(np.searchsorted(self.overlap.samples, sample))
        distance = found.distance[:, column]

        def placed(moment: Moment | None) -> dict[str, float] | None:
            if moment is None:
                return None
            kept_row = int(np.searchsorted(times, moment.row))
            return {"t": float(self.overlap.t[moment.row]), "row": kept_row, "unit": moment.unit}

        return {
            "variable": found.variable,
            "distance": exact(distance[times]),
            "peak": exact([np.fmax.reduce(distance)]),
            "compared": int(np.count_nonzero(~np.isnan(distance))),
            "beyond": [placed(found.first_beyond(column, tolerance)) for tolerance in TOLERANCES],
            "knowsActivity": found.disputed is not None,
            "dispute": placed(found.first_dispute(column)),
        }
