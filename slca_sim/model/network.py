"""The ODE itself: layers bound to an input size and a dtype, on flat arrays of (samples, neurons)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from slca_sim.checks import Array
from slca_sim.model.arrays import namespace
from slca_sim.model.link import Link
from slca_sim.model.operators import Operator, largest_eigenvalue
from slca_sim.model.threshold import Threshold


@dataclass(frozen=True, eq=False)
class Population:
    """One layer's neurons as they are simulated. `lam` and `tau` are nominal; `limits` and `rates` are what acts."""

    operator: Operator
    threshold: Threshold
    lam: float
    tau: float
    limits: Array  # (groups,) thresholds; infinite for a lesioned group
    rates: Array  # (neurons,) 1/τ
    current: Array | None = None  # (neurons,) added to the drive
    weights: Array | None = None  # (neurons, neurons), target first: imperfect synapses in place of ΦΦᵀ − I
    link: Link | None = None  # makes this layer's input from the amplitudes below

    def grouped(self, flat: Array) -> Array:
        return flat.reshape(len(flat), self.operator.groups, self.operator.members)

    def activate(self, u: Array) -> Array:
        return self.threshold.activate(self.grouped(u), self.limits).reshape(u.shape)

    def sigma(self, u: Array) -> Array:
        """Amplitudes in their natural shape, (samples, [rows, cols,] groups)."""
        return self.threshold.sigma(self.grouped(u), self.limits).reshape(len(u), *self.operator.state_shape[:-1])

    def derivative(self, u: Array, vector: Array) -> Array:
        """`J v`, with `J = ∂a/∂u`."""
        return self.threshold.derivative(self.grouped(u), self.limits, self.grouped(vector)).reshape(vector.shape)

    def target(self, a: Array, x: Array) -> Array:
        """`Φx − W a` and any current: where `u` is heading."""
        if self.weights is None:
            result = self.operator.analyse(x - self.operator.synthesise(a)) + a
        else:
            result = self.operator.analyse(x) - a @ self.weights.T
        return result if self.current is None else result + self.current

    def energy(self, a: Array, x: Array) -> Array:
        """`½‖x − Φᵀa‖²` plus the penalty, in float64. It scores `a` by the ideal network's standard."""
        return self._score(a, x)[0]

    def certificate(self, a: Array, x: Array) -> tuple[Array, Array, Array]:
        """The energy, the relative duality gap and `Φr`, in float64."""
        energy, residual = self._score(a, x)
        correlation = self.operator.double.analyse(residual)
        return energy, self.threshold.gap(energy, x, residual, self.grouped(correlation), self.lam), correlation

    def _score(self, a: Array, x: Array) -> tuple[Array, Array]:
        a = a.astype(np.float64, copy=False)
        residual = x - self.operator.double.synthesise(a)
        return 0.5 * (residual * residual).sum(axis=1) + self.threshold.penalty(self.grouped(a), self.lam), residual

    def mapped(self, convert: Callable[[Array], Array]) -> "Population":
        """The same population with every array converted, for instance to the GPU."""
        arrays = {name: getattr(self, name) for name in ("limits", "rates", "current", "weights")}
        converted = {name: convert(array) for name, array in arrays.items() if array is not None}
        return replace(self, operator=self.operator.mapped(convert), **converted)

    @cached_property
    def lateral(self) -> np.ndarray:
        """The `W` that acts, spelt out in float64."""
        return self.operator.weights() if self.weights is None else self.weights.astype(np.float64)

    @cached_property
    def fastest_rate(self) -> float:
        """A bound on the decay rate of any mode at any state: `max(1, L) / τ` in the ideal network."""
        if self.weights is None:
            gain = self.operator.lipschitz
        else:
            coupling = self.lateral + np.eye(len(self.lateral))
            gain = largest_eigenvalue(lambda rows: rows @ coupling.T @ coupling, len(coupling)) ** 0.5
        return max(1.0, gain) * float(self.rates.max())


@dataclass(frozen=True, eq=False)
class Network:
    """All layers as one system, whose state is theirs laid end to end."""

    populations: tuple[Population, ...]

    @cached_property
    def slices(self) -> tuple[slice, ...]:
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
        return sum(population.operator.footprint for population in self.populations)

    @cached_property
    def rates(self) -> Array:
        return namespace(self.populations[0].rates).concatenate([one.rates for one in self.populations])

    @property
    def fastest_rate(self) -> float:
        """The layers feed forward only, so the system's modes are those of its layers."""
        return max(population.fastest_rate for population in self.populations)

    def mapped(self, convert: Callable[[Array], Array]) -> "Network":
        return Network(tuple(population.mapped(convert) for population in self.populations))

    def input_of(self, index: int, u: Array, x: Array) -> Array:
        """What layer `index` decomposes: `x`, or the linked amplitudes of the layer below."""
        link = self.populations[index].link
        if link is None:
            return x
        return link.apply(self.populations[index - 1].sigma(u[:, self.slices[index - 1]])).reshape(len(u), -1)

    def evaluate(self, u: Array, x: Array) -> tuple[Array, Array]:
        """`du/dt`, and the code `a` that it came from."""
        xp = namespace(u)
        target, a = xp.empty_like(u), xp.empty_like(u)
        for index, (population, part) in enumerate(zip(self.populations, self.slices, strict=True)):
            code = population.activate(u[:, part])
            a[:, part], target[:, part] = code, population.target(code, self.input_of(index, u, x))
        return (target - u) * self.rates, a

    def jacobian(self, u: np.ndarray) -> np.ndarray:
        """`∂(du/dt)/∂u` at one flat state, in float64. It is block lower triangular, with one block a layer."""
        state, result = u[None].astype(np.float64), -np.eye(self.size)
        for index, (population, part) in enumerate(zip(self.populations, self.slices, strict=True)):
            result[part, part] -= population.derivative(state[:, part], population.lateral)
            if population.link is not None:
                below, source = self.populations[index - 1], self.slices[index - 1]
                sigma = below.sigma(state[:, source])
                units = np.eye(sigma.size).reshape(sigma.size, *sigma.shape[1:])
                by_sigma = population.operator.analyse(
                    population.link._derivative(sigma, units).reshape(sigma.size, -1)
                )
                by_u = below.threshold.theta(below.grouped(state[:, source]))[0] * (sigma.reshape(-1, 1) > 0)
                result[part, source] = (by_sigma.T[:, :, None] * by_u).reshape(population.operator.neurons, -1)
        return result * self.rates[:, None]
