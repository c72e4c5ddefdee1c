"""One layer's equation, `τ du/dt = Φx − W a − u`, on flat arrays of (samples, neurons)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slca_sim.model.arrays import Array
from slca_sim.model.features import Equation, Features
from slca_sim.model.lanczos import largest_eigenvalue
from slca_sim.model.link import Link
from slca_sim.model.operators import Operator
from slca_sim.model.threshold import Threshold


class Certificate(NamedTuple):
    """How good a code is, for each sample, in float64."""

    energy: Array
    gap: Array  # over the energy
    correlation: Array  # Φr, (samples, neurons)


@dataclass(frozen=True, eq=False)
class Population:
    """A layer's neurons as they are simulated: bound to an input size and a dtype, and under the current conditions.

    `lam` and `tau` are nominal, and the energy uses them. `group_lam` and `rates` are what acts.
    """

    operator: Operator
    threshold: Threshold
    lam: float
    tau: float
    group_lam: Array  # (groups,); infinite for a lesioned group
    rates: Array  # (neurons,) 1/τ
    current: Array | None = None  # (neurons,) added to the drive
    weights: Array | None = None  # (neurons, neurons), target first: imperfect synapses in place of ΦΦᵀ − I
    link: Link | None = None  # makes this layer's input from the amplitudes below

    @cached_property
    def features(self) -> Features:
        """What a path must support to follow this population, once it is given its input."""
        intact = np.isfinite(self.group_lam)
        present = {
            self.threshold.feature: True,
            Equation.CONVOLUTION: not self.operator.dense,
            Equation.UNEQUAL_LAM: (self.group_lam[intact] != self.group_lam.dtype.type(self.lam)).any(),
            Equation.UNEQUAL_TAU: self.rates.min() != self.rates.max(),
            Equation.LESION: not intact.all(),
            Equation.CURRENT: self.current is not None,
            Equation.OWN_WEIGHTS: self.weights is not None,
        }
        return frozenset(feature for feature, needed in present.items() if needed)

    def grouped(self, flat: Array) -> Array:
        return flat.reshape(len(flat), self.operator.groups, self.operator.members)

    def activate(self, u: Array) -> Array:
        return self.threshold.activate(self.grouped(u), self.group_lam).reshape(u.shape)

    def sigma(self, u: Array) -> Array:
        """Amplitudes in their natural shape, (samples, [rows, cols,] groups)."""
        return self.threshold.sigma(self.grouped(u), self.group_lam).reshape(len(u), *self.operator.state_shape[:-1])

    def derivative(self, u: Array, vector: Array) -> Array:
        """`J v`, with `J = ∂a/∂u`."""
        return self.threshold.derivative(self.grouped(u), self.group_lam, self.grouped(vector)).reshape(vector.shape)

    def drive(self, x: Array) -> Array:
        """`Φx` and any current: where `u` is heading while no group is active."""
        return self._with_current(self.operator.analyse(x))

    def target(self, a: Array, x: Array) -> Array:
        """The drive less `W a`: where `u` is heading."""
        if self.weights is not None:
            return self.drive(x) - a @ self.weights.T
        return self._with_current(self.operator.analyse(x - self.operator.synthesise(a)) + a)

    def slope(self, u: Array, target: Array) -> Array:
        """`du/dt`: each neuron relaxes towards its target."""
        return (target - u) * self.rates

    def energy(self, a: Array, x: Array) -> Array:
        """`½‖x − Φᵀa‖²` plus the penalty, in float64. It scores `a` by the ideal network's standard."""
        return self._energy_and_residual(a, x)[0]

    def certificate(self, a: Array, x: Array) -> Certificate:
        energy, residual = self._energy_and_residual(a, x)
        correlation = self.operator.double.analyse(residual)
        gap = self.threshold.gap(energy, x, residual, self.grouped(correlation), self.lam)
        return Certificate(energy, gap, correlation)

    def mapped(self, convert: Callable[[Array], Array]) -> "Population":
        """The same population with every array converted, for instance to the GPU."""
        return replace(
            self,
            operator=self.operator.mapped(convert),
            group_lam=convert(self.group_lam),
            rates=convert(self.rates),
            current=None if self.current is None else convert(self.current),
            weights=None if self.weights is None else convert(self.weights),
        )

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

    def _with_current(self, drive: Array) -> Array:
        return drive if self.current is None else drive + self.current

    def _energy_and_residual(self, a: Array, x: Array) -> tuple[Array, Array]:
        a = a.astype(np.float64, copy=False)
        residual = x - self.operator.double.synthesise(a)
        error = 0.5 * (residual * residual).sum(axis=1)
        return error + self.threshold.penalty(self.grouped(a), self.lam), residual
