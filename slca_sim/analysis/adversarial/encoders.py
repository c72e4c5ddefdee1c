"""What stands between an input and a read-out: the model at rest, the model without competition, or nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from slca_sim.backends.numpy.transposes import through_link
from slca_sim.learning.pullback import INPUT_ALONE, Differentiation, linearise
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy, Model, has_feedback
from slca_sim.model.preprocessing import preprocessing_transposed
from slca_sim.model.thresholds.threshold import activation_of


class Encoded(NamedTuple):
    codes: Sequence[np.ndarray]  # `a` of each layer
    pull_back: Callable[[list[np.ndarray]], np.ndarray]  # from one cotangent a layer to the gradient for `x`


class Encoder(Protocol):
    def __call__(self, x: np.ndarray, earlier: Sequence[np.ndarray] | None = None) -> Encoded:
        """`earlier` has the codes of similar inputs. It may save time, and changes nothing else."""


@dataclass(frozen=True)
class Competing:
    model: Model
    options: Differentiation

    def __call__(self, x: np.ndarray, earlier: Sequence[np.ndarray] | None = None) -> Encoded:
        start = self._as_taken(earlier) if earlier is not None and self._has_one_rest else None
        forward = linearise(self.model, x, self.options, start=start)

        def pull_back(cotangents: list[np.ndarray]) -> np.ndarray:
            by_x = forward.pull_back(self._as_taken(cotangents), INPUT_ALONE).x
            assert by_x is not None
            return by_x

        return Encoded(forward.a, pull_back)

    @property
    def _has_one_rest(self) -> bool:
        """Elsewhere a head start could lead to a code that the input, shown afresh, would not get."""
        if has_feedback(self.model):
            return False
        return all(activation_of(layer.threshold).convex and layer.lateral is None for layer in self.model.layers)

    def _as_taken(self, by_layer: Sequence[np.ndarray]) -> np.ndarray | list[np.ndarray]:
        return list(by_layer) if isinstance(self.model, Hierarchy) else by_layer[0]


@dataclass(frozen=True)
class Feedforward:
    """The same basis, threshold and links, but no lateral weights nor feedback: each code is the thresholded drive."""

    model: Model

    def __call__(self, x: np.ndarray, earlier: Sequence[np.ndarray] | None = None) -> Encoded:
        experiment = Experiment(self.model, x, None, warn=False)
        populations = experiment.ideal.populations
        seen = experiment.x_at(0.0)
        states: list[np.ndarray] = []
        for index, population in enumerate(populations):
            if population.link is not None:
                seen = population.link.apply(populations[index - 1].sigma(states[-1])).reshape(len(x), -1)
            states.append(population.drive(seen))
        codes = [population.activate(u) for population, u in zip(populations, states, strict=True)]

        def pull_back(cotangents: list[np.ndarray]) -> np.ndarray:
            from_above: np.ndarray | float = 0.0
            for index, population in reversed(list(enumerate(populations))):
                by_code = cotangents[index].reshape(len(x), -1) + from_above
                by_drive = population.derivative(states[index], by_code.astype(experiment.dtype))
                by_input = population.operator.trim(population.operator.synthesise(by_drive))
                if population.link is not None:
                    from_above = through_link(population.link, populations[index - 1], codes[index - 1], by_input)
            preprocessing = self.model.layers[0].preprocessing
            if preprocessing:
                boundary = populations[0].operator.boundary
                by_input = preprocessing_transposed(preprocessing, by_input, None, experiment.input_shape, boundary)
            return by_input.reshape(x.shape)

        shapes = [(len(x), *population.operator.state_shape) for population in populations]
        return Encoded([a.reshape(shape) for a, shape in zip(codes, shapes, strict=True)], pull_back)


def unchanged(x: np.ndarray, earlier: Sequence[np.ndarray] | None = None) -> Encoded:
    """The input as a code of its own, for a read-out that reads `a`."""
    return Encoded([x], lambda cotangents: cotangents[0])
