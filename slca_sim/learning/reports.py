"""Scoring a basis on held-out samples. A report changes nothing that training depends on."""

from dataclasses import dataclass

import numpy as np

from slca_sim.backends.protocol import Backend
from slca_sim.learning.recipe import LayerRecipe, Phase
from slca_sim.learning.rules import batch_gradient
from slca_sim.learning.samples import Samples
from slca_sim.model.layers import BaseLayer
from slca_sim.model.population import Population

# What a history shows of the samples and of the basis: so many, or fewer if they would pass a budget of numbers.
EXAMPLES = 10
EXAMPLE_NUMBERS = 2**15
SNAPSHOT_GROUPS = 16
SNAPSHOT_NUMBERS = 2**14

UNTRAINED_STEPS = 100  # to the code of a layer that has neither a steady state nor a phase


@dataclass(frozen=True, eq=False)
class Reporter:
    settings: LayerRecipe
    samples: Samples
    engine: Backend
    tol: float

    def report(self, layer: BaseLayer) -> dict[str, object]:
        """The entries of a `History` that a report fills."""
        population = self.samples.population(layer)
        operator = population.operator
        examples: dict[str, object] = {}
        squared_residual = 0.0
        squared_input = 0.0
        energy = 0.0
        usage = np.zeros(layer.groups)
        for rows in self.samples.as_rows().blocks(operator.neurons + operator.inputs):
            given = population.given(rows)
            x = given.x
            with np.errstate(over="ignore", invalid="ignore"):
                a = self._codes(population, rows)
                reconstructions = operator.synthesise(a)
                squared_residual += given.weighted(np.square(x - reconstructions, dtype=np.float64)).sum()
                squared_input += given.weighted(np.square(x, dtype=np.float64)).sum()
                energy += np.float64(population.energy(a, rows).sum())
            usage += a.reshape(-1, layer.groups, layer.members).any(axis=2).sum(axis=0)
            if not examples:
                examples["targets"] = self._shown(layer, operator.trim(x))
                examples["reconstructions"] = self._shown(layer, operator.trim(reconstructions))
        snapshot_groups = max(1, min(SNAPSHOT_GROUPS, SNAPSHOT_NUMBERS // layer.basis[0].size))
        return examples | {
            "error": squared_residual / squared_input if squared_input else 0.0,
            "energy": energy / self.samples.count,
            "active": usage.sum() / (self.samples.count * operator.groups),
            "usage": usage / self.samples.count,
            "snapshots": layer.basis[:snapshot_groups].copy(),
        }

    def _codes(self, population: Population, x: np.ndarray) -> np.ndarray:
        """The steady state or, where there may be none or several, the end of the last phase's steps."""
        if population.threshold.convex:
            return self.engine.solve(population, x, self.tol).a
        phases = self.settings.phases or [Phase(rule="fixed-code", updates=1, steps=UNTRAINED_STEPS)]
        return batch_gradient(self.engine, population, phases[-1], x, population.operator.lipschitz).a

    def _shown(self, layer: BaseLayer, x: np.ndarray) -> np.ndarray:
        """The first few samples, in the user's units and shape."""
        x = x[: max(1, min(EXAMPLES, EXAMPLE_NUMBERS // self.samples.size))]
        if layer.preprocessing:
            x = layer.preprocessing.invert(x, shape=self.samples.shape, boundary=layer.geometry.boundary)
        return x.reshape(len(x), *self.samples.shape)
