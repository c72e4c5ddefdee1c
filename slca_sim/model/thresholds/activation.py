"""A threshold in the equation: a rule for a group's amplitude, from which its code, Jacobian and energy follow.

Arrays end in the axes (groups, members). `lam` is a number or one value a group; an infinite one silences the group.
The soft and the hard threshold have closed forms, which are faster, and every other is `Tabulated`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from slca_sim.model.arrays import Array, length, namespace, ratio
from slca_sim.model.features import Equation, Features
from slca_sim.model.thresholds.curve import Curve

Lam: TypeAlias = Array | float

# Stands in for a `lam` of 0 as a divisor. Lengths over it lie on a curve's last line, and their squares are finite.
LEAST_LAM = 1e-100


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation(ABC):
    nonnegative: bool = False  # only the positive part of `u` counts

    @property
    @abstractmethod
    def kind(self) -> Equation:
        """The feature that a path needs for this rule."""

    @property
    def convex(self) -> bool:
        """Whether the energy has one minimum, and a duality gap."""
        return self.kind in (Equation.SOFT, Equation.CONVEX_TABLE)

    @property
    def jumps(self) -> bool:
        return False

    @property
    def silent_up_to(self) -> float:
        """The strength, in units of `lam`, up to which a group has no code."""
        return 1.0

    @property
    def steepest(self) -> float:
        """A bound on the Jacobian `J`, and at least 1."""
        return 1.0

    @property
    def outgrows(self) -> bool:
        """Whether `σ` grows faster than `ρ` without end, so that a group can excite itself for ever."""
        return False

    @property
    def features(self) -> Features:
        present = {
            self.kind: True,
            Equation.NONNEGATIVE: self.nonnegative,
            Equation.NEVER_SILENT: self.silent_up_to == 0,
        }
        return frozenset(feature for feature, needed in present.items() if needed)

    @abstractmethod
    def amplitude(self, strength: Array, lam: Lam) -> Array:
        """`σ` as a function of the group's strength `ρ`."""

    def steepness(self, strength: Array, lam: Lam) -> Array:
        """`dσ/dρ`."""
        return (strength > lam).astype(strength.dtype)

    @abstractmethod
    def amplitude_by_lam(self, strength: Array, lam: Lam) -> Array:
        """`∂σ/∂lam`."""

    @abstractmethod
    def cost(self, sigma: Array, lam: Lam) -> Array:
        """What each group's amplitude adds to the energy."""

    @abstractmethod
    def marginal_cost(self, sigma: Array, lam: Lam) -> Lam:
        """The derivative of `cost` for an active group."""

    def mapped(self, convert: Callable[[Array], Array]) -> Self:
        """The same rule with any arrays converted, for instance to the GPU."""
        return self

    def rectify(self, u: Array) -> Array:
        """The part of `u` that counts towards the threshold."""
        return namespace(u).maximum(u, 0) if self.nonnegative else u

    def strength(self, u: Array) -> Array:
        """`ρ`, the quantity that a group compares with `lam`."""
        return length(self.rectify(u))

    def sigma(self, u: Array, lam: Lam) -> Array:
        """The amplitudes `‖a_i‖`."""
        return self.amplitude(self.strength(u), lam)

    def theta(self, u: Array) -> Array:
        """The unit deformations. A silent group has one too, unless its `u` is zero."""
        return ratio(self.rectify(u), self.strength(u)[..., None])

    def activate(self, u: Array, lam: Lam) -> Array:
        """The code `a = σ θ`."""
        return self.rectify(u) * self._gain(self.strength(u), lam)[..., None]

    def derivative(self, u: Array, lam: Lam, vector: Array) -> Array:
        """`J v` for the symmetric `J = ∂a/∂u = (σ/ρ)(I − θθᵀ) + (dσ/dρ) θθᵀ`."""
        theta = self.theta(u)
        along, across = self.jacobian_gains(u, lam)
        if self.nonnegative:
            vector = vector * (u > 0)
        return across * vector + (along - across) * theta * (theta * vector).sum(axis=-1, keepdims=True)

    def jacobian_gains(self, u: Array, lam: Lam) -> tuple[Array, Array]:
        """The eigenvalues of `J` along `θ` and across it, each (..., groups, 1)."""
        strength = self.strength(u)
        along = self.steepness(strength, lam)[..., None]
        # At `u = 0` a threshold that is never silent has its slope in every direction.
        return along, namespace(u).where(strength[..., None] == 0, along, self._gain(strength, lam)[..., None])

    def subgradient(self, u: Array, lam: Lam) -> Array:
        """`∂σ/∂a`, which is `θ`. For a silent group any shorter vector is one: it takes `u` over its zone's radius."""
        return self.rectify(u) / namespace(u).maximum(self.strength(u), self._silent_radius(lam))[..., None]

    def subgradient_derivative(self, u: Array, lam: Lam, vector: Array) -> Array:
        """The symmetric derivative of `subgradient` with respect to `u`, times `vector`."""
        strength = self.strength(u)
        radius = self._silent_radius(lam)
        theta = self.theta(u) * (strength > radius)[..., None]
        if self.nonnegative:
            vector = vector * (u > 0)
        across = vector - theta * (theta * vector).sum(axis=-1, keepdims=True)
        return across / namespace(u).maximum(strength, radius)[..., None]

    def _silent_radius(self, lam: Lam) -> Lam:
        return float(self.silent_up_to) * lam

    def penalty(self, a: Array, lam: Lam) -> Array:
        """The sparsity term of the energy, summed over the groups."""
        return self.cost(length(a), lam).sum(axis=-1)

    def penalty_gradient(self, a: Array, lam: Lam) -> Array:
        """The derivative of `penalty` with respect to `a`, taken as 0 for a silent group."""
        sigma = length(a)
        return a * ratio(self.marginal_cost(sigma, lam), sigma)[..., None]

    def _gain(self, strength: Array, lam: Lam) -> Array:
        return ratio(self.amplitude(strength, lam), strength)

    # What a convex energy has beside.

    def most_shrinkage(self, lam: Lam) -> Lam:
        """The largest `ρ − σ`. At the minimum, no group's `Φr` is stronger."""
        raise NotImplementedError

    def conjugate(self, strength: Array, lam: Lam) -> Array:
        """`max(strength·σ − cost)` for each group, for strengths up to `most_shrinkage`."""
        raise NotImplementedError

    def proximal(self, u: Array, lam: Lam, step: float) -> Array:
        """The `a` that minimises `½‖a − u‖² + step·penalty`."""
        raise NotImplementedError

    def gap(self, energy: Array, x: Array, residual: Array, correlation: Array, lam: Lam) -> Array:
        """The duality gap over the energy, or NaN where there is none. `correlation` is `Φr`."""
        xp = namespace(x)
        if not self.convex:
            return xp.full_like(energy, float("nan"))
        # The dual point is the residual, scaled down until every group's conjugate is finite.
        strength = self.strength(correlation)
        allowed = xp.minimum(strength, self.most_shrinkage(lam))
        scale = xp.where(strength > allowed, ratio(allowed, strength), 1).min(axis=-1)[..., None]
        point = residual * scale
        dual = (x * point).sum(axis=-1) - 0.5 * (point * point).sum(axis=-1)
        dual = dual - self.conjugate(strength * scale, lam).sum(axis=-1)
        return ratio(xp.maximum(energy - dual, 0), energy)


class Soft(Activation):
    """Shrinks a group's length by `lam`. Its energy is that of the group lasso."""

    @property
    def kind(self) -> Equation:
        return Equation.SOFT

    def amplitude(self, strength: Array, lam: Lam) -> Array:
        return namespace(strength).maximum(strength - lam, 0)

    def amplitude_by_lam(self, strength: Array, lam: Lam) -> Array:
        return -self.steepness(strength, lam)

    def cost(self, sigma: Array, lam: Lam) -> Array:
        return lam * sigma

    def marginal_cost(self, sigma: Array, lam: Lam) -> Lam:
        return lam

    def most_shrinkage(self, lam: Lam) -> Lam:
        return lam

    def conjugate(self, strength: Array, lam: Lam) -> Array:
        return namespace(strength).zeros_like(strength)

    def proximal(self, u: Array, lam: Lam, step: float) -> Array:
        return self.activate(u, step * lam)


class Hard(Activation):
    """Passes a group whole once it is longer than `lam`. Its energy counts the active groups."""

    @property
    def kind(self) -> Equation:
        return Equation.HARD

    @property
    def jumps(self) -> bool:
        return True

    def amplitude(self, strength: Array, lam: Lam) -> Array:
        return strength * (strength > lam)

    def amplitude_by_lam(self, strength: Array, lam: Lam) -> Array:
        return namespace(strength).zeros_like(strength)

    def cost(self, sigma: Array, lam: Lam) -> Array:
        return 0.5 * lam**2 * namespace(sigma).sign(sigma)

    def marginal_cost(self, sigma: Array, lam: Lam) -> Lam:
        return 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Tabulated(Activation):
    """Any threshold, as `σ = lam·g(ρ/lam)` with `g` from a table."""

    curve: Curve

    @property
    def kind(self) -> Equation:
        return Equation.CONVEX_TABLE if self.curve.convex else Equation.OTHER_TABLE

    @property
    def jumps(self) -> bool:
        return self.curve.jumps

    @property
    def silent_up_to(self) -> float:
        return self.curve.silent_up_to

    @property
    def steepest(self) -> float:
        return max(1.0, self.curve.steepest)

    @property
    def outgrows(self) -> bool:
        return bool(self.curve.amplitudes[-1, 1] > 1)

    def mapped(self, convert: Callable[[Array], Array]) -> Self:
        return replace(self, curve=self.curve.mapped(convert))

    def amplitude(self, strength: Array, lam: Lam) -> Array:
        r = strength / _unit(strength, lam)
        # Not `lam·g`, which an infinite `lam` would turn into NaN.
        return (strength * ratio(self.curve.amplitude(r), r)).astype(strength.dtype, copy=False)

    def steepness(self, strength: Array, lam: Lam) -> Array:
        unit = _unit(strength, lam)
        return (self.curve.slope(strength / unit) * (unit < np.inf)).astype(strength.dtype, copy=False)

    def amplitude_by_lam(self, strength: Array, lam: Lam) -> Array:
        return self.curve.intercept(strength / _unit(strength, lam)).astype(strength.dtype, copy=False)

    def cost(self, sigma: Array, lam: Lam) -> Array:
        unit = _unit(sigma, lam)
        return unit**2 * self.curve.cost(sigma / unit)

    def marginal_cost(self, sigma: Array, lam: Lam) -> Array:
        unit = _unit(sigma, lam)
        return (unit * self.curve.marginal_cost(sigma / unit)).astype(sigma.dtype, copy=False)

    def most_shrinkage(self, lam: Lam) -> Lam:
        return lam * self.curve.most_shrinkage if self.curve.most_shrinkage < np.inf else np.inf

    def conjugate(self, strength: Array, lam: Lam) -> Array:
        unit = _unit(strength, lam)
        return unit**2 * self.curve.conjugate(strength / unit)

    def proximal(self, u: Array, lam: Lam, step: float) -> Array:
        r = self.strength(u) / _unit(u, lam)
        return self.rectify(u) * ratio(self.curve.proximal(r, step), r)[..., None]


def _unit(beside: Array, lam: Lam) -> Array:
    """`lam` as a divisor, in float64."""
    xp = namespace(beside)
    return xp.maximum(xp.asarray(lam, np.float64).reshape(np.shape(lam) or (1,)), LEAST_LAM)
