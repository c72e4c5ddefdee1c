"""All layers as one ODE, on flat arrays of (samples, neurons)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from slca_sim.model.arrays import Array, namespace
from slca_sim.model.features import Equation, Features
from slca_sim.model.link import Link, link_derivative
from slca_sim.model.population import Given, Population


@dataclass(frozen=True, eq=False)
class Network:
    """Populations, lowest first, whose states are laid end to end.

    A row of `x` is the lowest layer's, followed by the sample's own current for each higher layer that has one.
    """

    populations: tuple[Population, ...]

    @cached_property
    def features(self) -> Features:
        features = set[str]().union(*(population.features for population in self.populations))
        for below, above in pairwise(self.populations):
            features.add(Equation.HIERARCHY)
            if below.operator.dims == 1 and above.link and above.link.pool > 1:
                features.add(Equation.POOLED_SIGNAL)
        return frozenset(features)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where each layer lies in the state."""
        ends = accumulate((population.operator.neurons for population in self.populations), initial=0)
        return tuple(slice(start, stop) for start, stop in pairwise(ends))

    @property
    def size(self) -> int:
        return self.slices[-1].stop

    @property
    def dtype(self) -> np.dtype:
        return self.populations[0].rates.dtype

    @property
    def footprint(self) -> int:
        """Numbers held for one sample while the network is evaluated."""
        return sum(population.operator.footprint for population in self.populations)

    @cached_property
    def rates(self) -> Array:
        parts = [population.rates for population in self.populations]
        return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts)

    @property
    def fastest_rate(self) -> float:
        """The layers feed forward only, so the system's modes are those of its layers."""
        return max(population.fastest_rate for population in self.populations)

    @property
    def can_chatter(self) -> bool:
        """Whether a threshold jumps, so that a group may switch on and off without end."""
        return any(population.threshold.jumps for population in self.populations)

    @property
    def steepest(self) -> float:
        return max(population.threshold.steepest for population in self.populations)

    def mapped(self, convert: Callable[[Array], Array]) -> "Network":
        return Network(tuple(population.mapped(convert) for population in self.populations))

    def input_of(self, index: int, u: Array, x: Array) -> Array:
        """The rows for layer `index`: of `x`, or of the linked amplitudes below. `x` may repeat along `u`."""
        population = self.populations[index]
        columns = self._current_columns[index]
        if population.link is None:
            return x if x.shape[1] == columns.stop else x[:, : columns.stop]
        sigma = self.populations[index - 1].sigma(u[:, self.slices[index - 1]])
        linked = population.link.apply(sigma).reshape(len(u), -1)
        if not population.has_sample_current:
            return linked
        xp = namespace(u)
        return xp.concatenate([linked, x[xp.arange(len(u)) % len(x), columns]], axis=1)

    def given(self, x: np.ndarray) -> Given:
        """Rows taken apart for a kernel: contiguous, and with one current over the whole network."""
        lowest = self.populations[0].given(x[:, : self._current_columns[0].stop])
        current = None
        if Equation.SAMPLE_CURRENT in self.features:
            current = np.zeros((len(x), self.size), x.dtype)
            for population, part, columns in zip(self.populations, self.slices, self._current_columns, strict=True):
                if population.has_sample_current:
                    current[:, part] = x[:, columns]
        mask = None if lowest.mask is None else np.ascontiguousarray(lowest.mask)
        return Given(np.ascontiguousarray(lowest.x), mask, current)

    @cached_property
    def real(self) -> np.ndarray:
        """1 for each neuron, and 0 for the padding of smaller groups."""
        parts = [np.ones_like(one.rates) if one.real is None else one.real for one in self.populations]
        return np.concatenate(parts)

    @cached_property
    def _current_columns(self) -> tuple[slice, ...]:
        widths = (population.current_width for population in self.populations)
        ends = accumulate(widths, initial=self.populations[0].input_width)
        return tuple(slice(start, stop) for start, stop in pairwise(ends))

    def evaluate(self, u: Array, x: Array) -> tuple[Array, Array]:
        """`du/dt`, and the code `a` that it came from."""
        xp = namespace(u)
        slope = xp.empty_like(u)
        a = xp.empty_like(u)
        for index, (population, part) in enumerate(zip(self.populations, self.slices, strict=True)):
            code = population.activate(u[:, part])
            target = population.target(code, self.input_of(index, u, x))
            slope[:, part] = population.slope(u[:, part], target)
            a[:, part] = code
        return slope, a

    def jacobian(self, u: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """`∂(du/dt)/∂u` at one flat state, in float64. It is block lower triangular, with one block a layer.

        `x` is the sample's row (1, ...), which matters only under a mask.
        """
        state = u[None].astype(np.float64)
        result = -np.eye(self.size)
        for index, (population, part) in enumerate(zip(self.populations, self.slices, strict=True)):
            lateral = population.lateral_for(None if x is None or index else self.input_of(0, state, x))
            result[part, part] -= population.derivative(state[:, part], lateral)
            if population.link is not None:
                result[part, self.slices[index - 1]] = self._drive_jacobian(index, population.link, state)
        return result * self.rates[:, None]

    def _drive_jacobian(self, index: int, link: Link, state: np.ndarray) -> np.ndarray:
        """How the drive of layer `index` changes with the `u` of the layer below, by the chain rule through `σ`."""
        operator = self.populations[index].operator
        below = self.populations[index - 1]
        u = state[:, self.slices[index - 1]]
        sigma = below.sigma(u)
        units = np.eye(sigma.size).reshape(sigma.size, *sigma.shape[1:])
        by_sigma = operator.analyse(link_derivative(link, sigma, units).reshape(sigma.size, -1))

        groups = below.grouped(u)[0]
        steepness = below.threshold.steepness(below.threshold.strength(groups), below.group_lam)
        sigma_by_u = below.threshold.theta(groups) * steepness[:, None]
        return (by_sigma.T[:, :, None] * sigma_by_u).reshape(operator.neurons, -1)
