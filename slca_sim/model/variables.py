"""The quantities that a run can keep, and how each follows from `u`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape, grid_axes, image_axes, length, ratio
from slca_sim.model.clocked.choices import Spiking
from slca_sim.model.experiment import Experiment
from slca_sim.model.link import output_shape
from slca_sim.model.network import Network
from slca_sim.model.population import Population

LONG_NAMES = {
    "u": "membrane potential",
    "a": "code",
    "theta": "unit deformation",
    "sigma": "amplitude",
    "energy": "energy: half the squared residual plus the sparsity penalty",
    "gap": "duality gap over the energy",
    "active": "number of active groups",
    "residual": "preprocessed input less its reconstruction",
}
TOTALS = ("energy", "gap", "active")  # one number a sample, for which every group counts
OF_WHOLE_LAYER = (*TOTALS, "residual")  # these need every group, and the layer's input

Key: TypeAlias = tuple[int, str]  # (layer, variable)
GroupChoice: TypeAlias = Indices | Mapping[int, Indices | None] | None  # for a hierarchy, by layer


@dataclass(frozen=True, eq=False)
class Recording:
    """What a run keeps: which variables, of which samples and of which groups in each layer. None means all."""

    experiment: Experiment
    variables: tuple[str, ...]
    samples: np.ndarray | None
    groups: tuple[np.ndarray | None, ...]
    spikes: bool = False

    @classmethod
    def of(
        cls, experiment: Experiment, record: str | Collection[str], samples: Indices | None, groups: GroupChoice
    ) -> "Recording":
        """From the `record`, `record_samples` and `record_groups` of `simulate`."""
        listed = record if isinstance(record, list | tuple | set | frozenset) else [record]
        names = {checks.choice("record", name, (*LONG_NAMES, "spikes")) for name in listed}
        neuron = experiment.conditions.neuron
        if "spikes" in names and not isinstance(neuron, Spiking):
            raise ArgumentError("record has 'spikes', but only neuron=Spiking(...) sends any")
        if "u" in names and neuron is not None:
            names.add("a")  # from which the rest follows
        variables = tuple(name for name in LONG_NAMES if name in names)
        kept_groups = _kept_groups(experiment, groups)
        kept_samples = None if samples is None else checks.indices("record_samples", samples, experiment.samples)
        return cls(experiment, variables, kept_samples, kept_groups, "spikes" in names)

    @classmethod
    def from_json(cls, experiment: Experiment, config: Mapping[str, Any]) -> "Recording":
        return cls.of(experiment, config["record"], config["record_samples"], dict(enumerate(config["record_groups"])))

    def as_json(self) -> dict[str, object]:
        return {
            "record": list(self.names),
            "record_samples": None if self.samples is None else self.samples.tolist(),
            "record_groups": [None if groups is None else groups.tolist() for groups in self.groups],
        }

    @property
    def names(self) -> tuple[str, ...]:
        """As `record` takes them."""
        return (*self.variables, "spikes") if self.spikes else self.variables

    @property
    def primary(self) -> str:
        """The variable from which others follow. Spiking and integer neurons report a code that `u` does not tell."""
        return "u" if self.experiment.conditions.neuron is None else "a"

    @property
    def keys(self) -> list[Key]:
        """Everything that is kept."""
        return [(layer, name) for layer in range(len(self.groups)) for name in self.variables]

    @property
    def whole(self) -> bool:
        """Whether every neuron's `u` is kept for every sample."""
        return "u" in self.variables and self.samples is None and all(one is None for one in self.groups)

    def axes(self, layer: int, name: str) -> dict[str, np.ndarray]:
        """The axes of one row of a variable, each with the indices that it holds."""
        axes = {"sample": np.arange(self.experiment.samples) if self.samples is None else self.samples}
        if name in TOTALS:
            return axes
        if name == "residual":
            return axes | self._input_axes(layer)
        operator = self.experiment.ideal.populations[layer].operator
        groups = self.groups[layer]
        axes |= {axis: np.arange(size) for axis, size in zip(grid_axes(operator.dims), operator.grid, strict=True)}
        axes["group"] = np.arange(operator.kernels) if groups is None else groups
        return axes if name == "sigma" else axes | {"member": np.arange(operator.members)}

    def _input_axes(self, layer: int) -> dict[str, np.ndarray]:
        if layer == 0:
            shape = self.experiment.input_shape
            names = image_axes(len(shape), dims=self.experiment.ideal.populations[0].operator.dims)
        else:
            below, above = self.experiment.ideal.populations[layer - 1 : layer + 1]
            assert above.link is not None
            shape = output_shape(above.link, below.operator.state_shape[:-1])
            last_axis = "group" if above.link.projection is None else "projection"
            names = tuple(f"lower_{axis}" for axis in (*grid_axes(len(shape) - 1), last_axis))
        return {axis: np.arange(size) for axis, size in zip(names, shape, strict=True)}

    def shape(self, layer: int, name: str) -> Shape:
        return tuple(len(axis) for axis in self.axes(layer, name).values())

    def dtype(self, name: str) -> np.dtype:
        """Totals are float64, the count of active groups too, so that it can be NaN after a cap."""
        return np.dtype(np.float64) if name in TOTALS else self.experiment.dtype

    @property
    def row_bytes(self) -> int:
        """The size of one save time, with the time itself."""
        return 8 + sum(math.prod(self.shape(layer, name)) * self.dtype(name).itemsize for layer, name in self.keys)


def _kept_groups(experiment: Experiment, groups: GroupChoice) -> tuple[np.ndarray | None, ...]:
    layers = experiment.model.layers
    if groups is not None and not isinstance(groups, Mapping) and len(layers) > 1:
        raise ArgumentError("record_groups of a hierarchy must map a layer's index to its groups: {0: [1, 2]}")
    by_layer = groups if isinstance(groups, Mapping) else {0: groups}
    for index in by_layer:
        checks.integer("a layer in record_groups", index, at_least=0, at_most=len(layers) - 1)
    return tuple(
        None if by_layer.get(index) is None else checks.indices("record_groups", by_layer[index], layer.groups)
        for index, layer in enumerate(layers)
    )


def local_variable(name: str, population: Population, u: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """`u`, `a`, `theta` or `sigma`, from states (..., [rows, cols,] groups, members) that hold only `groups`."""
    group_lam = population.group_lam.reshape(population.operator.state_shape[:-1])
    if groups is not None:
        group_lam = group_lam[..., groups]
    if name == "a":
        return population.threshold.activate(u, group_lam)
    if name == "sigma":
        return population.threshold.sigma(u, group_lam)
    return population.threshold.theta(u) if name == "theta" else u


def total_variable(name: str, network: Network, layer: int, u: np.ndarray, x: np.ndarray) -> np.ndarray:
    """One of `OF_WHOLE_LAYER`, flat, for flat states (samples, neurons), which need only reach up to `layer`."""
    population = network.populations[layer]
    own = u[:, network.slices[layer]]
    if name == "active":
        return np.sign(population.sigma(own)).reshape(len(u), -1).sum(axis=1, dtype=np.float64)
    if name == "gap" and layer in network.fed_back:
        # The layer's own energy is not what it descends, and the joint one is not convex.
        return np.full(len(u), np.nan)
    a = population.activate(own)
    seen = network.input_of(layer, u, x)
    if name == "residual":
        return population.operator.trim(population.residual(a, seen))
    return population.energy(a, seen) if name == "energy" else population.certificate(a, seen).gap


def local_of_code(name: str, a: np.ndarray) -> np.ndarray:
    """`a`, `theta` or `sigma`, from a reported code (..., members). A silent group's `theta` is 0."""
    if name == "theta":
        return ratio(a, length(a)[..., None])
    return length(a) if name == "sigma" else a


def total_of_code(name: str, population: Population, a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """One of `OF_WHOLE_LAYER`, flat, for a reported code (samples, neurons)."""
    if name == "active":
        return population.grouped(a).any(axis=2).sum(axis=1, dtype=np.float64)
    if name == "residual":
        return population.operator.trim(population.residual(a, x))
    return population.energy(a, x) if name == "energy" else population.certificate(a, x).gap
