"""SLCA beside the optimisers that it is meant to replace: gradient descent on (σ, θ), ISTA and FISTA."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks, machine
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import ratio
from slca_sim.model.experiment import Experiment
from slca_sim.model.features import Equation
from slca_sim.model.layers import BaseLayer
from slca_sim.model.population import Population
from slca_sim.model.stimulus import Frames, Input
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import encode

# The network must descend a convex energy, whose least value a duality gap certifies.
SUPPORTS = frozenset(
    [
        Equation.SOFT,
        Equation.CONVEX_TABLE,
        Equation.NONNEGATIVE,
        Equation.NEVER_SILENT,
        Equation.CONVOLUTION,
        Equation.ZERO_BOUNDARY,
        Equation.PERIODIC_BOUNDARY,
        Equation.LAM_BY_GROUP,
        Equation.UNEQUAL_SIZES,
        Equation.UNEQUAL_TAU,
        Equation.MASK,
    ]
)
BOUNDLESS_STRENGTH = 1e100  # gives the amplitude at which a threshold saturates, if it does
DEFAULT_STEPS = 2.0 ** np.arange(-2, 5.5, 0.5)  # in units of 1/L
LEAST_ENERGY_GAP = 1e-9
MOST_ITERATIONS = 10**8
LATE_SHARE = 10  # one iteration in so many, at the end, is judged for divergence


class Iterate(NamedTuple):
    """An optimiser yields one before its first iteration, and one after each."""

    a: np.ndarray
    energy: np.ndarray


def _slca(population: Population, x: np.ndarray, step: float) -> Iterator[Iterate]:
    """Euler steps of `step` times the shortest `τ`. Unlike `simulate`, it goes on when they are unstable."""
    dt = step / population.rates.max()
    u = np.zeros((len(x), population.operator.neurons))
    while True:
        a = population.activate(u)
        yield Iterate(a, population.energy(a, x))
        u = u + dt * population.slope(u, population.target(a, x))


def _proximal_step(population: Population, a: np.ndarray, correlation: np.ndarray, step: float) -> np.ndarray:
    moved = population.grouped(a + step * correlation)
    return population.threshold.proximal(moved, population.lam, step).reshape(a.shape)


def _ista(population: Population, x: np.ndarray, step: float) -> Iterator[Iterate]:
    a = np.zeros((len(x), population.operator.neurons))
    while True:
        certificate = population.certificate(a, x)
        yield Iterate(a, certificate.energy)
        a = _proximal_step(population, a, certificate.correlation, step)


def _fista(population: Population, x: np.ndarray, step: float) -> Iterator[Iterate]:
    """Beck and Teboulle's momentum, without restarts."""
    a = np.zeros((len(x), population.operator.neurons))
    previous_a = a
    previous_correlation = a
    weight = 1.0
    momentum = 0.0
    while True:
        certificate = population.certificate(a, x)
        yield Iterate(a, certificate.energy)
        # The correlation is affine in the code, so it can be extrapolated with it.
        a_ahead = a + momentum * (a - previous_a)
        correlation_ahead = certificate.correlation + momentum * (certificate.correlation - previous_correlation)
        previous_a = a
        previous_correlation = certificate.correlation
        a = _proximal_step(population, a_ahead, correlation_ahead, step)
        next_weight = (1 + np.sqrt(1 + 4 * weight**2)) / 2
        momentum = (weight - 1) / next_weight
        weight = next_weight


def _gradient(population: Population, x: np.ndarray, step: float) -> Iterator[Iterate]:
    """Projected descent with `σ ≥ 0` and `θ` on its sphere, from `σ = 0` with `θ` along each group's drive."""
    threshold = population.threshold
    theta = threshold.theta(population.grouped(population.drive(x)))
    sigma = np.zeros(theta.shape[:2])
    most_sigma = threshold.amplitude(np.full(sigma.shape, BOUNDLESS_STRENGTH), population.lam)
    while True:
        a = (sigma[..., None] * theta).reshape(len(x), -1)
        certificate = population.certificate(a, x)
        yield Iterate(a, certificate.energy)
        correlation = population.grouped(certificate.correlation)
        along = (correlation * theta).sum(axis=2)
        across = correlation - along[..., None] * theta
        theta = threshold.theta(theta + step * sigma[..., None] * across)
        sigma = np.clip(sigma + step * (along - threshold.marginal_cost(sigma, population.lam)), 0, most_sigma)


OPTIMISERS: dict[str, Callable[[Population, np.ndarray, float], Iterator[Iterate]]] = {
    "slca": _slca,
    "ista": _ista,
    "fista": _fista,
    "gradient": _gradient,
}


@dataclass(frozen=True, eq=False)
class OptimiserComparison:
    """An iteration of any of them costs one product with `Φ` and one with `Φᵀ`."""

    optimisers: tuple[str, ...]
    steps: np.ndarray
    energy: np.ndarray  # (optimisers, steps, iterations + 1, samples); infinite once it has overflowed
    least_energy: np.ndarray  # (samples,); certified to 1e-9 of itself, so a smaller excess means nothing
    excess: np.ndarray  # (optimisers, steps, samples): the last energy over the least, minus 1
    diverged: np.ndarray  # (optimisers, steps, samples) bool: in its last tenth, it did worse than the zero code
    lipschitz: float  # L = ‖Φ‖₂²


def compare_optimisers(
    layer: BaseLayer,
    x: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    steps: ArrayLike | None = None,
    iterations: int = 300,
    optimisers: str | Sequence[str] = tuple(OPTIMISERS),
    progress: bool | None = None,
) -> OptimiserComparison:
    """Run "slca", "ista", "fista" and "gradient" (descent on σ and θ) from the zero code at each step size.

    `steps` are plain step sizes, which for SLCA are `dt` over the shortest `τ`; by default they run from `0.25/L` to
    `32/L`. All of them work in float64 on the NumPy reference. The energy must be convex, and `mask` is as in `encode`.
    """
    population, rows = problem(layer, x, mask)
    names = tuple(checks.choice("optimisers", name, OPTIMISERS) for name in np.atleast_1d(optimisers).tolist())
    iterations = checks.integer("iterations", iterations, at_most=MOST_ITERATIONS)
    lipschitz = population.operator.lipschitz
    given = DEFAULT_STEPS / (lipschitz or 1) if steps is None else checks.real_array("steps", steps)
    sizes = np.array([checks.number("steps", step, above=0) for step in given.ravel()])
    if not names or not sizes.size:
        raise ArgumentError("optimisers and steps must each hold at least one entry")

    shape = (len(names), len(sizes), iterations + 1, len(rows))
    needed = math.prod(shape) * np.dtype(np.float64).itemsize
    machine.require_memory(needed, "iterations: keeping every energy", "Use fewer iterations, steps or samples.")

    least = encode(layer, x, mask=mask, tol=LEAST_ENERGY_GAP, dtype="float64", progress=False).energy
    energy = np.empty(shape)
    with progress_bar(progress, "optimising") as report:
        for done, (row, column) in enumerate(np.ndindex(energy.shape[:2]), 1):
            energy[row, column], _ = descend(names[row], population, rows, sizes[column], iterations)
            report(done / (len(names) * len(sizes)))
    # An optimiser may beat the solver within its gap. That is the solver's error, and no negative excess.
    least = np.minimum(least, energy.min(axis=(0, 1, 2)))
    with np.errstate(over="ignore"):
        excess = ratio(energy[:, :, -1] - least, least)
    return OptimiserComparison(
        optimisers=names,
        steps=sizes,
        energy=energy,
        least_energy=least,
        excess=excess,
        diverged=diverged(energy),
        lipschitz=lipschitz,
    )


def diverged(energy: np.ndarray) -> np.ndarray:
    """Of energies (..., iterations + 1, samples). An unstable iteration can cycle, so the last is not enough."""
    late = energy[..., -max(2, energy.shape[-2] // LATE_SHARE) :, :]
    return late.max(axis=-2) > energy[..., 0, :]


def problem(layer: object, x: Input, mask: ArrayLike | None = None) -> tuple[Population, np.ndarray]:
    """The layer in float64 and the rows of its input, if they pose a problem that every optimiser can solve."""
    if not isinstance(layer, BaseLayer):
        raise ArgumentError(f"layer must be a Layer or ConvLayer, which has one energy, not {type(layer).__name__}")
    if isinstance(x, Frames):
        raise ArgumentError("x changes over time, but these optimisers minimise one energy; pass one frame")
    experiment = Experiment(layer, x, np.float64, mask=mask, warn=False)
    if unsupported := sorted(experiment.features - SUPPORTS):
        raise ArgumentError(
            f"layer has {' and '.join(unsupported)}, but these optimisers need a network that descends a convex "
            "energy, and a duality gap to certify its least value"
        )
    return experiment.ideal.populations[0], experiment.x_at(0.0)


def descend(
    name: str, population: Population, x: np.ndarray, step: float, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """The energy (iterations + 1, samples), and the last code."""
    energy = np.full((iterations + 1, len(x)), np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        for row, iterate in enumerate(islice(OPTIMISERS[name](population, x, step), iterations + 1)):
            energy[row] = iterate.energy
            if not np.isfinite(iterate.energy).any():
                break
    overflowed = np.logical_or.accumulate(~np.isfinite(energy), axis=0)
    return np.where(overflowed, np.inf, energy), iterate.a
