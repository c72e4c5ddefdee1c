"""The thresholds. Each is a rule for a group's amplitude, from which its code, Jacobian and energy follow.

Arrays end in the axes (groups, members). `lam` is a number or one value a group; an infinite one silences the group.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from slca_sim.model.arrays import Array, length, namespace, ratio
from slca_sim.model.features import Equation


@dataclass(frozen=True)
class Threshold(ABC):
    name: str
    feature: Equation
    nonnegative: bool = False  # only the positive part of `u` counts

    convex: ClassVar[bool]  # the energy has one minimum, and a duality gap

    @abstractmethod
    def amplitude(self, strength: Array, lam: Array | float) -> Array:
        """`σ` as a function of the group's strength `ρ`."""

    @abstractmethod
    def steepness(self, strength: Array, lam: Array | float) -> Array:
        """`dσ/dρ`."""

    @abstractmethod
    def cost(self, sigma: Array, lam: float) -> Array:
        """What each group's amplitude adds to the energy."""

    @abstractmethod
    def marginal_cost(self, sigma: Array, lam: float) -> Array | float:
        """The derivative of `cost` for an active group."""

    def gap(self, energy: Array, x: Array, residual: Array, correlation: Array, lam: float) -> Array:
        """The duality gap over the energy, or NaN where there is none. `correlation` is `Φr`."""
        return namespace(x).full_like(energy, float("nan"))

    def rectify(self, u: Array) -> Array:
        """The part of `u` that counts towards the threshold."""
        return namespace(u).maximum(u, 0) if self.nonnegative else u

    def strength(self, u: Array) -> Array:
        """`ρ`, the quantity that a group compares with `lam`."""
        return length(self.rectify(u))

    def sigma(self, u: Array, lam: Array | float) -> Array:
        """The amplitudes `‖a_i‖`."""
        return self.amplitude(self.strength(u), lam)

    def theta(self, u: Array) -> Array:
        """The unit deformations. A silent group has one too, unless its `u` is zero."""
        return ratio(self.rectify(u), self.strength(u)[..., None])

    def activate(self, u: Array, lam: Array | float) -> Array:
        """The code `a = σ θ`."""
        return self.rectify(u) * self._gain(self.strength(u), lam)[..., None]

    def derivative(self, u: Array, lam: Array | float, vector: Array) -> Array:
        """`J v` for the symmetric `J = ∂a/∂u = (σ/ρ)(I − θθᵀ) + (dσ/dρ) θθᵀ`."""
        strength = self.strength(u)
        theta = self.theta(u)
        across = self._gain(strength, lam)[..., None]
        along = self.steepness(strength, lam)[..., None]
        if self.nonnegative:
            vector = vector * (u > 0)
        return across * vector + (along - across) * theta * (theta * vector).sum(axis=-1, keepdims=True)

    def penalty(self, a: Array, lam: float) -> Array:
        """The sparsity term of the energy, summed over the groups."""
        return self.cost(length(a), lam).sum(axis=-1)

    def penalty_gradient(self, a: Array, lam: float) -> Array:
        """The derivative of `penalty` with respect to `a`, taken as 0 for a silent group."""
        sigma = length(a)[..., None]
        return self.marginal_cost(sigma, lam) * ratio(a, sigma)

    def _gain(self, strength: Array, lam: Array | float) -> Array:
        return ratio(self.amplitude(strength, lam), strength)


class Soft(Threshold):
    """Shrinks a group's length by `lam`. Its energy is that of the group lasso."""

    convex = True

    def amplitude(self, strength: Array, lam: Array | float) -> Array:
        return namespace(strength).maximum(strength - lam, 0)

    def steepness(self, strength: Array, lam: Array | float) -> Array:
        return (strength > lam).astype(strength.dtype)

    def cost(self, sigma: Array, lam: float) -> Array:
        return lam * sigma

    def marginal_cost(self, sigma: Array, lam: float) -> float:
        return lam

    def gap(self, energy: Array, x: Array, residual: Array, correlation: Array, lam: float) -> Array:
        xp = namespace(x)
        # The dual point is the residual, scaled down until no group's correlation passes `lam`.
        largest = xp.maximum(self.strength(correlation).max(axis=-1), lam)
        point = residual * (1 - ratio(largest - lam, largest))[..., None]
        dual = (x * point).sum(axis=-1) - 0.5 * (point * point).sum(axis=-1)
        return ratio(xp.maximum(energy - dual, 0), energy)


class Hard(Threshold):
    """Passes a group whole once it is longer than `lam`. Its energy counts the active groups."""

    convex = False

    def amplitude(self, strength: Array, lam: Array | float) -> Array:
        return strength * (strength > lam)

    def steepness(self, strength: Array, lam: Array | float) -> Array:
        return (strength > lam).astype(strength.dtype)

    def cost(self, sigma: Array, lam: float) -> Array:
        return 0.5 * lam**2 * namespace(sigma).sign(sigma)

    def marginal_cost(self, sigma: Array, lam: float) -> float:
        return 0.0


THRESHOLDS = {
    threshold.name: threshold
    for threshold in (
        Soft("soft", Equation.SOFT),
        Soft("nonnegative", Equation.NONNEGATIVE, nonnegative=True),
        Hard("hard", Equation.HARD),
    )
}
