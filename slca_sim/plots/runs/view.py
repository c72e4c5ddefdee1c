"""One layer of a run, read in the small pieces that figures need."""

import sys
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import decoding_like, with_unknown
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import length
from slca_sim.model.experiment import Experiment
from slca_sim.model.geometry import position_name
from slca_sim.model.inputs import Samples
from slca_sim.model.population import Population
from slca_sim.plots.arguments import layer_number
from slca_sim.results.choosing import check_run, sample_columns
from slca_sim.results.run import Run, contents_of

MOST_TIMES = 2000  # more than a figure has pixels across
FEWEST_TIMES = 100
MOST_NUMBERS = 2**24
LONGEST_LABEL = 24


class Thresholds(NamedTuple):
    """Where the silent zone ends, as (times, units). For a threshold that has none, they are `lam` itself."""

    nominal: np.ndarray
    own: np.ndarray  # which mismatch spreads and a lesion makes infinite

    @property
    def shared(self) -> np.ndarray:
        """(times,): the nominal one, or NaN while the units differ in that."""
        return np.where(np.ptp(self.nominal, axis=1) == 0, self.nominal[:, 0], np.nan)


@dataclass(frozen=True, eq=False)
class View:
    """A "unit" is one recorded group at one position; arrays have the units in one flat axis.

    A "row" is the index of a saved time, and a "column" is where a sample lies among those that were recorded.
    """

    run: Run
    layer: int
    log_time: bool = False

    @classmethod
    def of(cls, run: Run, layer: int = 0, *, log_time: bool = False) -> Self:
        layers = check_run(run).layers
        chosen = layers[layer_number("layer", layer, len(layers))]
        return cls(chosen, contents_of(chosen).own_layer("layer"), log_time)

    @classmethod
    def of_each_layer(cls, run: Run) -> list[Self]:
        return [cls.of(run, layer) for layer in range(len(check_run(run).layers))]

    @property
    def experiment(self) -> Experiment:
        return contents_of(self.run).experiment

    @property
    def population(self) -> Population:
        return self.experiment.ideal.populations[self.layer]

    @property
    def is_fed_back(self) -> bool:
        """Whether the layer above acts on this one."""
        return self.layer in self.experiment.ideal.fed_back

    @property
    def changes_midway(self) -> bool:
        """Whether the input or a condition changes after the start."""
        return len(self.experiment.changes) > 1

    @property
    def can_reconstruct(self) -> bool:
        return self.layer == 0 and (self.has("a") or (self.has("sigma") and self.has("theta")))

    @property
    def of_signals(self) -> bool:
        return self.population.operator.dims == 1

    @property
    def rows(self) -> np.ndarray:
        """All rows, or of a long run as many as can be drawn, the last included."""
        count = len(self.run.t)
        most = int(np.clip(MOST_NUMBERS // self.population.operator.neurons, FEWEST_TIMES, MOST_TIMES))
        if self.log_time and count > most:  # even thinning would drop the onset
            return np.unique(np.geomspace(1, count, most).round().astype(int)) - 1
        return np.linspace(0, count - 1, min(count, most)).round().astype(int)

    @property
    def unit_groups(self) -> np.ndarray:
        operator = self.population.operator
        return np.tile(self.run.groups, operator.rows * operator.cols)

    def has(self, variable: str) -> bool:
        return contents_of(self.run).has(variable)

    def column(self, sample: int | None) -> int:
        """Of a simulated sample; by default the first that was recorded."""
        if sample is None:
            return 0
        index = checks.integer("sample", sample, at_least=-sys.maxsize, at_most=sys.maxsize)
        return int(sample_columns(self.run, "sample", index)[0])

    def columns(self, samples: Indices | None, most: int) -> np.ndarray:
        """Of simulated samples; by default the first `most` that were recorded."""
        columns = sample_columns(self.run, "samples", samples)
        return columns[:most] if samples is None else columns

    def strength(self, rows: np.ndarray, column: int) -> np.ndarray:
        """What each unit compares with its threshold: (times, units)."""
        return self.population.threshold.strength(self.run.u[rows, column]).reshape(len(rows), -1)

    def sigma(self, rows: np.ndarray, column: int) -> np.ndarray:
        """(times, units)."""
        only_the_code = self.has("a") and not self.has("sigma")
        sigma = length(self.run.a[rows, column]) if only_the_code else self.run.sigma[rows, column]
        return sigma.reshape(len(rows), -1)

    def thresholds(self, times: np.ndarray) -> Thresholds:
        nominal = np.empty((len(times), len(self.unit_groups)))
        own = np.empty_like(nominal)
        for stretch, network, _ in self.experiment.stretches(times):
            acting = network.populations[self.layer]
            nominal[stretch] = self._of_units(np.broadcast_to(acting.lam, acting.group_lam.shape))
            own[stretch] = self._of_units(acting.group_lam)
        share_of_lam = self.population.threshold.silent_up_to or 1
        return Thresholds(share_of_lam * nominal, share_of_lam * own)

    def unit_name(self, unit: int) -> str:
        operator = self.population.operator
        position, place = divmod(int(unit), len(self.run.groups))
        group = self.run.groups[place]
        return (
            str(group) if operator.dense else f"{group} at {position_name(np.unravel_index(position, operator.grid))}"
        )

    def sample_name(self, column: int) -> str:
        sample = self.run.samples[column]
        if self.run.labels is None:
            return f"sample {sample}"
        return f"sample {sample} (label {str(self.run.labels[sample])[:LONGEST_LABEL]})"

    def title(self, text: str) -> str:
        """`text`, after the layer's number if the run has several."""
        if len(self.experiment.model.layers) == 1:
            return text
        return f"Layer {self.layer}: {text[0].lower()}{text[1:]}"

    def input_and_reconstruction(self, rows: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Both as (times, *input_shape) in the user's units. The reconstruction is by the recorded groups.

        The input is NaN where a mask is 0.
        """
        if self.layer:
            raise ArgumentError(
                f"run is layer {self.layer} of a hierarchy, which reconstructs amplitudes and not the input. "
                "Pass the whole run, or draw a parse tree."
            )
        given, mask = self.given(rows, column)
        a = self.code(rows, column)
        reached = np.isfinite(a).reshape(len(rows), -1).all(axis=1)  # a capped sample has NaN from its cap on
        like = decoding_like(given, mask)
        if not self.population.operator.dense:
            # With their channels spelt out, narrow images can't be taken for a single one.
            like = like.reshape(*like.shape[: 1 + self.population.operator.dims], -1)
        made = self.run.model.layers[0].decode(np.nan_to_num(a), like=like).reshape(given.shape)
        made[~reached] = np.nan
        return with_unknown(given, mask), made

    def _of_units(self, by_group: np.ndarray) -> np.ndarray:
        """From a value for every group at every position."""
        return by_group.reshape(-1, self.population.operator.kernels)[:, self.run.groups].reshape(-1)

    def given(self, rows: np.ndarray, column: int) -> Samples:
        """As it was given, and zero before the first frame."""
        experiment = self.experiment
        sample = self.run.samples[column]
        frames = experiment.frames[:, sample]
        t = self.run.t[rows]
        shown = experiment.frames_at(t)
        given = frames[shown]
        if experiment.has_ramps and experiment.frame_times is not None:
            progress = np.interp(t, experiment.frame_times, np.arange(len(frames))) - shown
            following = frames[np.minimum(shown + 1, len(frames) - 1)]
            given += progress.reshape(-1, *[1] * (given.ndim - 1)) * (following - given)
        given[shown < 0] = 0
        return Samples(given, None if experiment.masks is None else experiment.masks[np.maximum(shown, 0), sample])

    def code(self, rows: np.ndarray, column: int) -> np.ndarray:
        """`a` of every group, with zeros for those that were not recorded."""
        run = self.run
        a = np.zeros((len(rows), *self.population.operator.state_shape), self.experiment.dtype)
        if self.has("sigma") and self.has("theta") and not self.has("a"):
            a[..., run.groups, :] = run.sigma[rows, column][..., None] * run.theta[rows, column]
        else:
            a[..., run.groups, :] = run.a[rows, column]
        return a
