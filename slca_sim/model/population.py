"""One layer's equation, `τ du/dt = Φx − W a − u`, on flat arrays of (samples, neurons)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slca_sim.model.arrays import Array, namespace
from slca_sim.model.features import Equation, Features
from slca_sim.model.imperfections import ImperfectWeights
from slca_sim.model.lanczos import eigenvalue_bound, largest_eigenvalue
from slca_sim.model.link import Link, mapped_link
from slca_sim.model.operators import Operator
from slca_sim.model.thresholds.activation import Activation, Lam


class Certificate(NamedTuple):
    """How good a code is, for each sample, in float64."""

    energy: Array
    gap: Array  # over the energy
    correlation: Array  # Φr, (samples, neurons)


class Given(NamedTuple):
    """What each sample brings, taken apart."""

    x: Array  # (samples, inputs)
    mask: Array | None  # like `x`
    current: Array | None  # (samples, neurons)

    def weighted(self, values: Array) -> Array:
        """Something shaped like `x`, times the mask."""
        return values if self.mask is None else values * self.mask


@dataclass(frozen=True, eq=False)
class Population:
    """A layer's neurons as they are simulated: bound to an input size and a dtype, and under the current conditions.

    `lam` and `tau` are nominal, and the energy uses them. `group_lam` and `rates` are what acts.

    A row of `x` holds all that differs between samples, so that nothing is left behind when samples are chosen or
    repeated: the input, then its mask if `masked`, then the sample's own current if `has_sample_current`.
    """

    operator: Operator
    threshold: Activation
    lam: Lam  # a number, or (groups,) in float64
    tau: float | np.ndarray  # a number, or (neurons,) on the host
    group_lam: Array  # (groups,); infinite for a lesioned group
    rates: Array  # (neurons,) 1/τ
    current: Array | None = None  # (neurons,) added to the drive
    own_weights: Array | ImperfectWeights | None = None  # in place of ΦΦᵀ − I
    link: Link | None = None  # makes this layer's input from the amplitudes below
    real: Array | None = None  # (neurons,) 1, but 0 for the padding of smaller groups, which nothing may move
    masked: bool = False
    has_sample_current: bool = False

    @cached_property
    def features(self) -> Features:
        """What a path must support to follow this population, once it is given its input."""
        intact = np.isfinite(self.group_lam)
        present = {
            Equation.CONVOLUTION: not self.operator.dense,
            Equation.ZERO_BOUNDARY: self.operator.boundary == "zeros",
            Equation.PERIODIC_BOUNDARY: self.operator.periodic,
            Equation.LAM_BY_GROUP: np.ndim(self.lam) > 0,
            Equation.FREE_GROUPS: np.ndim(self.lam) > 0 and np.min(self.lam) == 0,
            Equation.UNEQUAL_LAM: ((self.group_lam != np.asarray(self.lam, self.group_lam.dtype)) & intact).any(),
            Equation.UNEQUAL_SIZES: self.real is not None,
            Equation.UNEQUAL_TAU: self.rates.min() != self.rates.max(),
            Equation.LESION: not intact.all(),
            Equation.CURRENT: self.current is not None,
            Equation.SAMPLE_CURRENT: self.has_sample_current,
            Equation.MASK: self.masked,
            Equation.OWN_WEIGHTS: self.own_weights is not None,
        }
        return self.threshold.features | {feature for feature, needed in present.items() if needed}

    @property
    def weights(self) -> Array | None:
        """Any own or imperfect synapses, spelt out: (neurons, neurons), target first."""
        return self.own_weights.matrix if isinstance(self.own_weights, ImperfectWeights) else self.own_weights

    @property
    def input_width(self) -> int:
        """The columns of `x` that the input and its mask take."""
        return self.operator.given_inputs * (2 if self.masked else 1)

    @property
    def current_width(self) -> int:
        return self.operator.neurons if self.has_sample_current else 0

    def given(self, x: Array) -> Given:
        """The parts of some rows. Under a boundary of zeros, the input and its mask gain their margin here."""
        operator = self.operator
        inputs = operator.given_inputs
        if x.shape[1] != self.input_width + self.current_width:
            raise ValueError(f"rows of {x.shape[1]} numbers are not this population's; `Experiment.x_at` makes them")
        if x.shape[1] == inputs:
            return Given(operator.extend(x), None, None)
        mask = operator.extend(x[:, inputs : 2 * inputs], fill=1) if self.masked else None
        current = x[:, self.input_width :] if self.has_sample_current else None
        return Given(operator.extend(x[:, :inputs]), mask, current)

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

    def sigma_derivative(self, u: Array, vector: Array) -> Array:
        """`(∂σ/∂u) v`, in the natural shape of the amplitudes."""
        groups = self.grouped(u)
        steepness = self.threshold.steepness(self.threshold.strength(groups), self.group_lam)
        along = (self.threshold.theta(groups) * self.grouped(vector)).sum(axis=-1)
        return (steepness * along).reshape(len(vector), *self.operator.state_shape[:-1])

    def drive(self, x: Array) -> Array:
        """`Φx` and any current: where `u` is heading while no group is active."""
        given = self.given(x)
        return self._with_currents(self.operator.analyse(given.weighted(given.x)), given)

    def target(self, a: Array, x: Array) -> Array:
        """The drive less `W a`: where `u` is heading."""
        if self.weights is not None:
            return self.drive(x) - a @ self.weights.T
        given = self.given(x)
        residual = given.x - self.operator.synthesise(a)
        return self._with_currents(self.operator.analyse(given.weighted(residual)) + a, given)

    def inhibition(self, a: Array, x: Array) -> Array:
        """`W a` alone. The rows of `x` matter only for their masks."""
        if self.weights is not None:
            return a @ self.weights.T
        return self.operator.analyse(self.given(x).weighted(self.operator.synthesise(a))) - a

    def slope(self, u: Array, target: Array) -> Array:
        """`du/dt`: each neuron relaxes towards its target."""
        return (target - u) * self.rates

    def residual(self, a: Array, x: Array) -> Array:
        """`x − Φᵀa` in float64, with any margin. Where the mask is 0 there is no `x`, and so no residual."""
        given = self.given(x)
        residual = given.x - self.operator.double.synthesise(a.astype(np.float64, copy=False))
        return residual if given.mask is None else residual * (given.mask > 0)

    def energy(self, a: Array, x: Array) -> Array:
        """`½ Σ m r²` plus the penalty, in float64. It scores `a` by the ideal network's standard."""
        return self._energy(a, self.given(x), self.residual(a, x))

    def certificate(self, a: Array, x: Array) -> Certificate:
        given = self.given(x)
        residual = self.residual(a, x)
        energy = self._energy(a, given, residual)
        correlation = self.operator.double.analyse(given.weighted(residual))
        values = given.x
        if given.mask is not None:
            # With the mask's root on the input and on the atoms, the problem is one without a mask.
            root = namespace(x).sqrt(given.mask.astype(np.float64))
            values = values * root
            residual = residual * root
        gap = self.threshold.gap(energy, values, residual, self.grouped(correlation), self.lam)
        return Certificate(energy, gap, correlation)

    def mapped(self, convert: Callable[[Array], Array]) -> "Population":
        """The same population with every array converted, for instance to the GPU."""
        return replace(
            self,
            operator=self.operator.mapped(convert),
            threshold=self.threshold.mapped(convert),
            lam=self.lam if isinstance(self.lam, float) else convert(self.lam),
            group_lam=convert(self.group_lam),
            rates=convert(self.rates),
            current=None if self.current is None else convert(self.current),
            own_weights=None if self.weights is None else convert(self.weights),
            link=None if self.link is None else mapped_link(self.link, convert),
            real=None if self.real is None else convert(self.real),
        )

    @cached_property
    def lateral(self) -> np.ndarray:
        """The `W` that acts, spelt out in float64. Under a mask each sample has its own: see `lateral_for`."""
        if self.masked:
            raise ValueError("under a mask, each sample has a W of its own")
        return self.operator.weights() if self.weights is None else self.weights.astype(np.float64)

    def lateral_for(self, x: np.ndarray | None) -> np.ndarray:
        """The `W` that acts on one sample, whose row `x` is needed only under a mask."""
        mask = self.given(x).mask if self.masked and x is not None else None
        return self.lateral if mask is None else self.operator.weights(mask[0])

    @cached_property
    def fastest_rate(self) -> float:
        """A quick estimate of `rate_bound`, for steps that have room to spare."""
        return self._highest_rate(surely=False)

    @cached_property
    def rate_bound(self) -> float:
        """A bound on the decay rate of any mode at any state: `max(1, L) / τ` in the ideal network."""
        return self._highest_rate(surely=True)

    def _highest_rate(self, surely: bool) -> float:
        """A mask only lowers `L`. A threshold whose slope passes 1 strengthens the coupling by as much."""
        steepest = self.threshold.steepest
        if self.weights is None:
            lipschitz = self.operator.lipschitz_bound if surely else self.operator.lipschitz
            gain = 1 + steepest * max(0.0, lipschitz - 1)
        else:
            gain = 1 + steepest * max(0.0, _norm(self.lateral + np.eye(len(self.lateral)), surely) - 1)
            # Asymmetric weights make modes turn, and Euler follows one that turns at `ω` like one that decays at this.
            gain = max(gain, 1 + (steepest * _norm(self.lateral - self.lateral.T, surely) / 2) ** 2)
        return gain * float(self.rates.max())

    def _with_currents(self, drive: Array, given: Given) -> Array:
        for current in (self.current, given.current):
            if current is not None:
                drive = drive + current
        return drive

    def _energy(self, a: Array, given: Given, residual: Array) -> Array:
        error = 0.5 * (given.weighted(residual) * residual).sum(axis=1)
        return error + self.threshold.penalty(self.grouped(a.astype(np.float64, copy=False)), self.lam)


def _norm(matrix: np.ndarray, surely: bool) -> float:
    top_of = eigenvalue_bound if surely else largest_eigenvalue
    return top_of(lambda rows: rows @ matrix.T @ matrix, len(matrix)) ** 0.5
