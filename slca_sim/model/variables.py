"""The quantities that a run can keep, and how each follows from `u`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.experiment import Experiment
from slca_sim.model.network import Network, Population

LONG_NAMES = {
    "u": "membrane potential",
    "a": "code",
    "theta": "unit deformation",
    "sigma": "amplitude",
    "energy": "energy: half the squared residual plus the sparsity penalty",
    "gap": "duality gap over the energy",
    "active": "number of active groups",
}
TOTALS = ("energy", "gap", "active")  # one number a sample, for which every group counts


@dataclass(frozen=True, eq=False)
class Recording:
    """What a run keeps: which variables, of which samples and of which groups in each layer. None means all."""

    experiment: Experiment
    variables: tuple[str, ...]
    samples: np.ndarray | None
    groups: tuple[np.ndarray | None, ...]

    @classmethod
    def of(cls, experiment: Experiment, record: Any, samples: Any, groups: Any) -> "Recording":
        """From the `record`, `record_samples` and `record_groups` of `simulate`."""
        names = record if isinstance(record, list | tuple | set | frozenset) else [record]
        names = {checks.choice("record", name, LONG_NAMES) for name in names}
        layers = experiment.model.layers
        if not isinstance(groups, Mapping):
            if groups is not None and len(layers) > 1:
                raise ArgumentError("record_groups of a hierarchy must map a layer's index to its groups: {0: [1, 2]}")
            groups = {0: groups}
        for index in groups:
            checks.integer("a layer in record_groups", index, at_least=0, at_most=len(layers) - 1)
        kept = [
            None if groups.get(index) is None else checks.indices("record_groups", groups[index], layer.groups)
            for index, layer in enumerate(layers)
        ]
        samples = None if samples is None else checks.indices("record_samples", samples, experiment.samples)
        return cls(experiment, tuple(name for name in LONG_NAMES if name in names), samples, tuple(kept))

    @classmethod
    def from_json(cls, experiment: Experiment, config: Mapping[str, Any]) -> "Recording":
        return cls.of(experiment, config["record"], config["record_samples"], dict(enumerate(config["record_groups"])))

    def as_json(self) -> dict[str, Any]:
        samples, *groups = (None if one is None else one.tolist() for one in (self.samples, *self.groups))
        return {"record": list(self.variables), "record_samples": samples, "record_groups": groups}

    @property
    def keys(self) -> list[tuple[int, str]]:
        """(layer, variable) for everything that is kept."""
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
        operator, groups = self.experiment.ideal.populations[layer].operator, self.groups[layer]
        axes |= {axis: np.arange(size) for axis, size in zip(("row", "col"), operator.grid, strict=False)}
        axes["group"] = np.arange(operator.kernels) if groups is None else groups
        return axes if name == "sigma" else axes | {"member": np.arange(operator.members)}

    def shape(self, layer: int, name: str) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes(layer, name).values())

    def dtype(self, name: str) -> np.dtype:
        """Totals are float64, the count of active groups too, so that it can be NaN after a cap."""
        return np.dtype(np.float64) if name in TOTALS else self.experiment.dtype

    @property
    def row_bytes(self) -> int:
        return 8 + sum(int(np.prod(self.shape(layer, name))) * self.dtype(name).itemsize for layer, name in self.keys)


def local_variable(name: str, population: Population, u: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """`u`, `a`, `theta` or `sigma`, from states (..., [rows, cols,] groups, members) that hold only `groups`."""
    limits = population.limits.reshape(population.operator.state_shape[:-1])
    limits = limits if groups is None else limits[..., groups]
    if name == "a":
        return population.threshold.activate(u, limits)
    if name == "sigma":
        return population.threshold.sigma(u, limits)
    return population.threshold.theta(u) if name == "theta" else u


def total_variable(name: str, network: Network, layer: int, u: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`energy`, `gap` or `active` for flat states (samples, neurons), which need only reach up to `layer`."""
    population, own = network.populations[layer], u[:, network.slices[layer]]
    if name == "active":
        return np.sign(population.sigma(own)).reshape(len(u), -1).sum(axis=1, dtype=np.float64)
    a, seen = population.activate(own), network.input_of(layer, u, x)
    return population.energy(a, seen) if name == "energy" else population.certificate(a, seen)[1]
