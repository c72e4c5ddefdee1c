"""SLCA beside the optimisers that it is meant to replace: gradient descent on (σ, θ), ISTA and FISTA."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import length, ratio
from slca_sim.model.experiment import Experiment
from slca_sim.model.layers import BaseLayer
from slca_sim.model.population import Population
from slca_sim.model.stimulus import Frames
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import encode

# Each yields the code and its residual before the first iteration and after every one.
Iterates = Iterator[tuple[np.ndarray, np.ndarray]]


def _slca(population: Population, x: np.ndarray, step: float) -> Iterates:
    """Euler steps of `dt = step·τ`. Unlike `simulate`, it goes on when they are unstable, to show what happens."""
    operator = population.operator
    u = np.zeros((len(x), population.operator.neurons))
    while True:
        a = population.activate(u)
        residual = x - operator.synthesise(a)
        yield a, residual
        u = u + step * (operator.analyse(residual) + a - u)


def _shrink(population: Population, a: np.ndarray, residual: np.ndarray, step: float) -> np.ndarray:
    moved = a + step * population.operator.analyse(residual)
    return population.threshold.activate(population.grouped(moved), step * population.lam).reshape(a.shape)


def _ista(population: Population, x: np.ndarray, step: float) -> Iterates:
    a = np.zeros((len(x), population.operator.neurons))
    residual = x
    while True:
        yield a, residual
        a = _shrink(population, a, residual, step)
        residual = x - population.operator.synthesise(a)


def _fista(population: Population, x: np.ndarray, step: float) -> Iterates:
    """Beck and Teboulle's momentum, without restarts."""
    a = np.zeros((len(x), population.operator.neurons))
    residual = x
    old_a = a
    old_residual = residual
    weight = 1.0
    momentum = 0.0
    while True:
        yield a, residual
        ahead = a + momentum * (a - old_a), residual + momentum * (residual - old_residual)
        old_a = a
        old_residual = residual
        a = _shrink(population, *ahead, step)
        residual = x - population.operator.synthesise(a)
        following = (1 + np.sqrt(1 + 4 * weight**2)) / 2
        weight, momentum = following, (weight - 1) / following


def _gradient(population: Population, x: np.ndarray, step: float) -> Iterates:
    """Projected descent with `σ ≥ 0` and `θ` on its sphere, from `σ = 0` with `θ` along each group's drive."""
    operator = population.operator
    threshold = population.threshold
    theta = threshold.theta(population.grouped(operator.analyse(x)))
    sigma = np.zeros((*theta.shape[:2], 1))
    while True:
        a = (sigma * theta).reshape(len(x), -1)
        residual = x - operator.synthesise(a)
        yield a, residual
        pull = population.grouped(operator.analyse(residual))
        along = (pull * theta).sum(axis=2, keepdims=True)
        turned = threshold.rectify(theta + step * sigma * (pull - along * theta))
        sigma = np.maximum(sigma + step * (along - population.lam), 0)
        theta = ratio(turned, length(turned)[..., None])


OPTIMISERS: dict[str, Callable[[Population, np.ndarray, float], Iterates]] = {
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
    least_energy: np.ndarray  # (samples,)
    excess: np.ndarray  # (optimisers, steps, samples): the last energy over the least, minus 1
    diverged: np.ndarray  # (optimisers, steps, samples) bool: in its last tenth, it did worse than the zero code
    lipschitz: float  # L = ‖Φ‖₂²


def compare_optimisers(
    layer: Any,
    x: Any,
    *,
    steps: Any = None,
    iterations: int = 300,
    optimisers: Any = tuple(OPTIMISERS),
    progress: bool | None = None,
) -> OptimiserComparison:
    """Run "slca", "ista", "fista" and "gradient" (descent on σ and θ) from the zero code at each step size.

    `steps` are plain step sizes, which for SLCA are `dt/τ`; by default they run from `0.25/L` to `32/L`.
    All of them work in float64 on the NumPy reference.
    """
    population, seen = problem(layer, x)
    names = tuple(checks.choice("optimisers", name, OPTIMISERS) for name in np.atleast_1d(optimisers).tolist())
    iterations = checks.integer("iterations", iterations)
    lipschitz = population.operator.lipschitz
    steps = 2.0 ** np.arange(-2, 5.5, 0.5) / (lipschitz or 1) if steps is None else checks.real_array("steps", steps)
    steps = np.array([checks.number("steps", step, above=0) for step in steps.ravel()])
    if not names or not steps.size:
        raise ArgumentError("optimisers and steps must each hold at least one entry")
    least = encode(layer, x, tol=1e-9, dtype="float64", progress=False).energy
    energy = np.empty((len(names), len(steps), iterations + 1, len(seen)))
    with progress_bar(progress, "optimising") as report:
        for done, (row, column) in enumerate(np.ndindex(energy.shape[:2])):
            energy[row, column] = descend(names[row], population, seen, steps[column], iterations)[0]
            report((done + 1) / (len(names) * len(steps)))
    last = energy[:, :, -1]
    with np.errstate(over="ignore"):
        excess = ratio(last - least, least)
    return OptimiserComparison(names, steps, energy, least, excess, diverged(energy), lipschitz)


def diverged(energy: np.ndarray) -> np.ndarray:
    """Of energies (..., iterations + 1, samples). An unstable iteration can cycle, so the last is not enough."""
    late = energy[..., -max(2, energy.shape[-2] // 10) :, :]
    return late.max(axis=-2) > energy[..., 0, :]


def problem(layer: Any, x: Any) -> tuple[Population, np.ndarray]:
    """The layer in float64 and its preprocessed input, if they pose a convex problem."""
    if not isinstance(layer, BaseLayer):
        raise ArgumentError(f"layer must be a Layer or ConvLayer, which has one energy, not {type(layer).__name__}")
    if isinstance(x, Frames):
        raise ArgumentError("x changes over time, but these optimisers minimise one energy; pass one frame")
    if layer.threshold == "hard":
        raise ArgumentError("layer has the hard threshold, whose penalty has no gradient and no certified minimum")
    experiment = Experiment(layer, x, np.float64, warn=False)
    return experiment.ideal.populations[0], experiment.seen[0]


def descend(
    name: str, population: Population, x: np.ndarray, step: float, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """The energy (iterations + 1, samples), and the last code."""
    energy = np.full((iterations + 1, len(x)), np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        for row, (a, residual) in enumerate(islice(OPTIMISERS[name](population, x, step), iterations + 1)):
            energy[row] = 0.5 * (residual**2).sum(axis=1) + population.threshold.penalty(
                population.grouped(a), population.lam
            )
            if not np.isfinite(energy[row]).any():
                break
    overflowed = np.logical_or.accumulate(~np.isfinite(energy), axis=0)
    return np.where(overflowed, np.inf, energy), a
