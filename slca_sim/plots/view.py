"""One layer of a run, read in the small pieces that figures need."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import length
from slca_sim.model.population import Population
from slca_sim.results.choosing import check_run, sample_columns
from slca_sim.results.run import Run, contents_of

MOST_TIMES = 2000  # more than a figure has pixels across
MOST_NUMBERS = 2**24


@dataclass(frozen=True, eq=False)
class View:
    """A "unit" is one recorded group at one position; arrays have the units in one flat axis."""

    run: Run
    layer: int

    @classmethod
    def of(cls, run: Any, layer: int = 0) -> "View":
        layers = check_run(run).layers
        one = layers[checks.integer("layer", layer, at_least=0, at_most=len(layers) - 1)]
        return cls(one, contents_of(one).own_layer("layer"))

    def column(self, sample: int | None) -> int:
        """Where a simulated sample lies in the variables; by default the first that was recorded."""
        if sample is None:
            return 0
        return int(sample_columns(self.run, "sample", checks.integer("sample", sample, at_least=-(2**62)))[0])

    def columns(self, samples: Any, most: int) -> np.ndarray:
        return sample_columns(self.run, "samples", samples)[: most if samples is None else None]

    @property
    def population(self) -> Population:
        return contents_of(self.run).experiment.ideal.populations[self.layer]

    @property
    def rows(self) -> np.ndarray:
        """All rows, or of a long run as many as can be drawn, the last included."""
        count = len(self.run.t)
        most = int(np.clip(MOST_NUMBERS // self.population.operator.neurons, 100, MOST_TIMES))
        return np.linspace(0, count - 1, min(count, most)).round().astype(int)

    def drawable(self, figure: str) -> bool:
        """Whether the run holds what a figure needs."""
        has = contents_of(self.run).has
        return {
            "membrane": has("u"),
            "raster": has("sigma") or has("a"),
            "energy": has("energy"),
            "gap": has("gap") and self.population.threshold.convex,
            "reconstruction": self.layer == 0 and (has("a") or (has("sigma") and has("theta"))),
        }[figure]

    def read(self, name: str, rows: np.ndarray, column: int) -> np.ndarray:
        return getattr(self.run, name)[rows, column]

    def strength(self, rows: np.ndarray, column: int) -> np.ndarray:
        """What each unit compares with its threshold: (times, units)."""
        return self.population.threshold.strength(self.read("u", rows, column)).reshape(len(rows), -1)

    def sigma(self, rows: np.ndarray, column: int) -> np.ndarray:
        """(times, units)."""
        from_code = contents_of(self.run).has("a") and not contents_of(self.run).has("sigma")
        sigma = length(self.read("a", rows, column)) if from_code else self.read("sigma", rows, column)
        return sigma.reshape(len(rows), -1)

    def thresholds(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nominal `lam` (times,) and each unit's own threshold (times, units), which a lesion makes infinite."""
        lam = np.empty(len(times))
        limits = np.empty((len(times), len(self.unit_groups)))
        for stretch, network, _ in contents_of(self.run).experiment.stretches(times):
            acting = network.populations[self.layer]
            lam[stretch] = acting.lam
            limits[stretch] = acting.group_lam.reshape(-1, acting.operator.kernels)[:, self.run.groups].reshape(-1)
        return lam, limits

    @property
    def unit_groups(self) -> np.ndarray:
        operator = self.population.operator
        return np.tile(self.run.groups, operator.rows * operator.cols)

    def unit_name(self, unit: int) -> str:
        operator = self.population.operator
        groups = self.run.groups
        position, group = divmod(int(unit), len(groups))
        return str(groups[group]) + ("" if operator.dense else f" at {divmod(position, operator.cols)}")

    def sample_name(self, column: int) -> str:
        sample = self.run.samples[column]
        labels = self.run.labels
        return f"sample {sample}" + ("" if labels is None else f" (label {str(labels[sample])[:24]})")

    def title(self, text: str) -> str:
        return (
            f"Layer {self.layer}: {text[0].lower()}{text[1:]}"
            if len(contents_of(self.run).recording.groups) > 1
            else text
        )

    def pictures(self, rows: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The input and its reconstruction by the recorded groups, both (times, *input_shape) in the user's units.

        What the preprocessing discards is missing from both, so that they can be compared.
        """
        if self.layer:
            raise ArgumentError(
                f"run is layer {self.layer} of a hierarchy, which reconstructs amplitudes and not the input. "
                "Pass the whole run, or draw a parse tree."
            )
        run = self.run
        operator = self.population.operator
        experiment = contents_of(self.run).experiment
        a = np.zeros((len(rows), *operator.state_shape), experiment.dtype)
        if contents_of(run).has("sigma") and contents_of(run).has("theta") and not contents_of(run).has("a"):
            a[..., run.groups, :] = self.read("sigma", rows, column)[..., None] * self.read("theta", rows, column)
        else:
            a[..., run.groups, :] = self.read("a", rows, column)
        seen = np.array([experiment.x_at(time)[run.samples[column]] for time in run.t[rows]])
        both = np.vstack([seen, operator.synthesise(a.reshape(len(rows), -1))])
        both = run.model.preprocessing.invert(both) if run.model.preprocessing else both
        given, made = both.reshape(2, len(rows), *experiment.input_shape)
        return given, made
