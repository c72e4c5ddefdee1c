"""The thresholds. Each carries its map from `u` to `a`, its derivative, its penalty and its optimality measure.

Arrays end in the axes (groups, members). `lam` is a number or one value a group; an infinite one silences the group.
"""

from dataclasses import dataclass

from slca_sim.checks import Array
from slca_sim.model.arrays import length, namespace, ratio


@dataclass(frozen=True)
class Threshold:
    name: str
    code: int  # how kernels tell the thresholds apart

    @property
    def convex(self) -> bool:
        return self.name != "hard"

    def rectify(self, u: Array) -> Array:
        """The part of `u` that counts towards the threshold."""
        return namespace(u).maximum(u, 0) if self.name == "nonnegative" else u

    def strength(self, u: Array) -> Array:
        """The quantity that a group compares with `lam`."""
        return length(self.rectify(u))

    def sigma(self, u: Array, lam: Array) -> Array:
        """The amplitudes `‖a_i‖`."""
        strength = self.strength(u)
        return namespace(u).maximum(strength - lam, 0) if self.convex else strength * (strength > lam)

    def theta(self, u: Array) -> Array:
        """The unit deformations. A silent group has one too, unless its `u` is zero."""
        return ratio(self.rectify(u), self.strength(u)[..., None])

    def activate(self, u: Array, lam: Array) -> Array:
        """The code `a = σ θ`."""
        strength = self.strength(u)
        gain = ratio(namespace(u).maximum(strength - lam, 0), strength) if self.convex else strength > lam
        return self.rectify(u) * gain[..., None]

    def derivative(self, u: Array, lam: Array, vector: Array) -> Array:
        """`J v` for the symmetric `J = ∂a/∂u`, which is `(1 − λ/‖u‖) I + (λ/‖u‖) θθᵀ` on an active soft group."""
        strength = self.strength(u)
        active = (strength > lam)[..., None]
        if not self.convex:
            return vector * active
        if self.name == "nonnegative":
            vector = vector * (u > 0)
        share, theta = ratio(namespace(u).minimum(strength, lam), strength)[..., None], self.theta(u)
        return ((1 - share) * vector + share * theta * (theta * vector).sum(axis=-1, keepdims=True)) * active

    def penalty(self, a: Array, lam: float) -> Array:
        """The sparsity term of the energy, summed over the groups."""
        sigma = length(a)
        return lam * sigma.sum(axis=-1) if self.convex else 0.5 * lam**2 * namespace(a).sign(sigma).sum(axis=-1)

    def gap(self, energy: Array, x: Array, residual: Array, correlation: Array, lam: float) -> Array:
        """The duality gap over the energy. `correlation` is `Φr`, from which the dual point is scaled."""
        xp = namespace(x)
        if not self.convex:
            return xp.full_like(energy, float("nan"))
        largest = xp.maximum(self.strength(correlation).max(axis=-1), lam)
        z = residual * (1 - ratio(largest - lam, largest))[..., None]
        dual = (x * z).sum(axis=-1) - 0.5 * (z * z).sum(axis=-1)
        return ratio(xp.maximum(energy - dual, 0), energy)


THRESHOLDS = {name: Threshold(name, code) for code, name in enumerate(("soft", "nonnegative", "hard"))}
