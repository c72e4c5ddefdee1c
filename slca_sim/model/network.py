"""All layers as one ODE, on flat arrays of (samples, neurons)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from slca_sim.model.arrays import Array, batches, namespace
from slca_sim.model.features import Equation, Features
from slca_sim.model.feedback import Feedback
from slca_sim.model.link import Link, link_derivative, uses_grid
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
            if below.operator.dims == 1 and above.link and uses_grid(above.link):
                features.add(Equation.POOLED_SIGNAL)
        if self.fed_back:
            features.add(Equation.FEEDBACK)
        return frozenset(features)

    @cached_property
    def fed_back(self) -> tuple[int, ...]:
        """The layers on which the one above acts."""
        return tuple(index for index, above in enumerate(self.populations[1:]) if above.link and above.link.feedback)

    def coupled(self, layer: int) -> range:
        """The layers that feedback joins with this one, itself included."""
        first = layer
        while first - 1 in self.fed_back:
            first -= 1
        last = layer
        while last in self.fed_back:
            last += 1
        return range(first, last + 1)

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
        """An estimate, over all states. Where the layers only feed forward, the modes are those of the layers.

        Under feedback there is none: a silent group leaks at `(1 + k·g/lam) / τ`, and `g` grows with the residual.
        """
        if self.fed_back:
            return math.inf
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
        for index in self.fed_back:
            slope[:, self.slices[index]] += self.feedback(index, u, a).term * self.populations[index].rates
        return slope, a

    def activate(self, u: Array) -> Array:
        codes = [one.activate(u[:, part]) for one, part in zip(self.populations, self.slices, strict=True)]
        return namespace(u).concatenate(codes, axis=1)

    def feedback(self, index: int, u: Array, a: Array) -> Feedback:
        """That which acts on layer `index`, one of `fed_back`, at these states and codes of the whole network."""
        below, above = self.populations[index : index + 2]
        assert above.link is not None
        return Feedback(above.link, below, above, u[:, self.slices[index]], a[:, self.slices[index + 1]])

    def derivative(self, u: np.ndarray, x: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The Jacobian at one state (1, neurons), with the sample's row `x`, times each of `changes`."""
        result = np.empty_like(changes)
        for index, (population, part) in enumerate(zip(self.populations, self.slices, strict=True)):
            code_changes = population.derivative(u[:, part], changes[:, part])
            result[:, part] = -population.inhibition(code_changes, self.input_of(index, u, x)) - changes[:, part]
            if population.link is not None:
                below = self.populations[index - 1]
                lower = self.slices[index - 1]
                sigma_changes = below.sigma_derivative(u[:, lower], changes[:, lower])
                result[:, part] += self._drive_changes(index, population.link, below.sigma(u[:, lower]), sigma_changes)
        self._add_feedback_changes(result, u, changes)
        return result * self.rates

    def jacobian_among(self, u: np.ndarray, x: np.ndarray, neurons: np.ndarray) -> np.ndarray:
        """These rows and columns of the Jacobian at one state (1, neurons), which may be too large to spell out."""
        result = np.empty((len(neurons), len(neurons)))
        for part in batches(len(neurons), self.footprint):
            units = np.zeros((len(neurons[part]), self.size))
            units[np.arange(len(units)), neurons[part]] = 1
            result[:, part] = self.derivative(u, x, units)[:, neurons].T
        return result

    def jacobian(self, u: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """`∂(du/dt)/∂u` at one flat state, in float64. Without feedback it is block lower triangular, by layers.

        `x` is the sample's row (1, ...), which matters only under a mask.
        """
        state = u[None].astype(np.float64)
        result = -np.eye(self.size)
        for index, (population, part) in enumerate(zip(self.populations, self.slices, strict=True)):
            lateral = population.lateral_for(None if x is None or index else self.input_of(0, state, x))
            result[part, part] -= population.derivative(state[:, part], lateral)
            if population.link is not None:
                result[part, self.slices[index - 1]] = self._drive_jacobian(index, population.link, state)
        if self.fed_back:
            self._add_feedback_changes(result.T, state, np.eye(self.size))
        return result * self.rates[:, None]

    def _add_feedback_changes(self, targets: np.ndarray, u: np.ndarray, changes: np.ndarray) -> None:
        """For each of the changes to one state."""
        for index in self.fed_back:
            lower, upper = self.slices[index : index + 2]
            code_changes = self.populations[index + 1].derivative(u[:, upper], changes[:, upper])
            targets[:, lower] += self.feedback(index, u, self.activate(u)).derivative(changes[:, lower], code_changes)

    def _drive_changes(self, index: int, link: Link, sigma: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Those of layer `index`, for each of the changes to the amplitudes below."""
        operator = self.populations[index].operator
        return operator.analyse(operator.extend(link_derivative(link, sigma, changes).reshape(len(changes), -1)))

    def _drive_jacobian(self, index: int, link: Link, state: np.ndarray) -> np.ndarray:
        """How the drive of layer `index` changes with the `u` of the layer below, by the chain rule through `σ`."""
        operator = self.populations[index].operator
        below = self.populations[index - 1]
        u = state[:, self.slices[index - 1]]
        sigma = below.sigma(u)
        units = np.eye(sigma.size).reshape(sigma.size, *sigma.shape[1:])
        by_sigma = self._drive_changes(index, link, sigma, units)

        groups = below.grouped(u)[0]
        steepness = below.threshold.steepness(below.threshold.strength(groups), below.group_lam)
        sigma_by_u = below.threshold.theta(groups) * steepness[:, None]
        return (by_sigma.T[:, :, None] * sigma_by_u).reshape(operator.neurons, -1)
