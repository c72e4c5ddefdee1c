"""What a layer's residual does to the layer below, through a link with `feedback=k`.

The layer above sees `y = link(σ)` and leaves `r = y − Φᵀa`. Each group below gains the term `−k·g_i·s_i` in its
`τ du/dt`, where `g = (∂y/∂σ)ᵀ r` and `s_i` is `Activation.subgradient`. So the two descend `E_below + k·E_above`,
and the group comes to rest as if its threshold were higher by `k·g_i`.
"""

from dataclasses import dataclass
from functools import cached_property

from slca_sim.model.arrays import Array
from slca_sim.model.link import Link, link_curvature, link_derivative, link_transposed, output_shape
from slca_sim.model.population import Population


@dataclass(frozen=True, eq=False)
class Feedback:
    """One link's feedback at some states. Changes to them have as many rows, or any number if there is one state."""

    link: Link
    below: Population
    above: Population
    u: Array  # of the layer below, (samples, neurons)
    a: Array  # of the layer above

    @cached_property
    def sigma(self) -> Array:
        return self.below.sigma(self.u)

    @cached_property
    def residual(self) -> Array:
        """`r`, shaped like `y`. The ideal basis gives it, whatever lateral weights the layer above has."""
        return self.link.apply(self.sigma) - self._drawn(self.a)

    @cached_property
    def shift(self) -> Array:
        """`k·g`, by which each group's threshold is raised: (samples, groups, 1)."""
        return self._weighted(link_transposed(self.link, self.sigma, self.residual))

    @cached_property
    def direction(self) -> Array:
        """`s`, as (samples, groups, members)."""
        return self.below.threshold.subgradient(self.below.grouped(self.u), self.below.group_lam)

    @property
    def term(self) -> Array:
        """What is added to the target of the layer below."""
        return -(self.shift * self.direction).reshape(self.u.shape)

    def derivative(self, u_changes: Array, a_changes: Array) -> Array:
        """How `term` changes with `u` below and `a` above."""
        sigma_changes = self.below.sigma_derivative(self.u, u_changes)
        residual_changes = link_derivative(self.link, self.sigma, sigma_changes) - self._drawn(a_changes)
        shift_changes = self._weighted(self.error_changes(sigma_changes, residual_changes))
        return -(shift_changes * self.direction).reshape(u_changes.shape) - self.extra_leak(u_changes)

    def error_changes(self, sigma_changes: Array, residual_changes: Array) -> Array:
        """How `g` changes, shaped like `sigma`."""
        bending = link_curvature(self.link, self.sigma, self.residual, sigma_changes)
        return link_transposed(self.link, self.sigma, residual_changes) + bending

    def extra_leak(self, u_changes: Array) -> Array:
        """`k·g·(∂s/∂u)` times the changes. It is symmetric, and all that a silent group's own state does to `term`."""
        below = self.below
        turned = below.threshold.subgradient_derivative(
            below.grouped(self.u), below.group_lam, below.grouped(u_changes)
        )
        return (self.shift * turned).reshape(u_changes.shape)

    def _drawn(self, a: Array) -> Array:
        """`Φᵀa` of the layer above, shaped like `y`."""
        operator = self.above.operator
        return operator.trim(operator.synthesise(a)).reshape(len(a), *output_shape(self.link, self.sigma.shape[1:]))

    def _weighted(self, errors: Array) -> Array:
        return self.link.feedback * errors.reshape(len(errors), -1, 1)
