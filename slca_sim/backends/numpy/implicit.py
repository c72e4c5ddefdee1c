"""Gradients at a steady state, by the implicit function theorem, in plain array code for NumPy and CuPy alike.

With `S` the root of the threshold's Jacobian and `g` the cotangent, the adjoint is `p = S y`, where

    (I + S Wᵀ S) y = S g

docs/derivation.md derives it. The matrix is symmetric unless the weights are the user's own, and its eigenvalues are
the decay rates of the network's modes. Nothing is kept from one iteration to the next but four vectors.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from slca_sim.backends.numpy.transposes import HOST, Device, Sums, add_lam_share, downloaded, through_target
from slca_sim.backends.protocol import SADDLE, SINGULAR, SOLVED, Derivatives, Rest, Wanted
from slca_sim.model.arrays import Array, batches, length, namespace, ratio
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import Soft

ITERATIONS_PER_NEURON = 10  # without rounding, conjugate gradients end after one for each active neuron
SPARE_ITERATIONS = 100
MOST_ITERATIONS = 50_000
MOST_MAGNIFICATION = 1e9  # of `y` over `S g`, for unit atoms: beyond it, a mode's rate is 0 but for the code's error
MOST_TRUE_RESIDUAL = 1e-5  # relative; it is computed afresh, since the iteration's own can drift from it
LEAST_SINGULAR_VALUE = 1e-12  # over the largest, in a direct solve
NEWTON_TOL = 1e-7  # of the solve for a step that is itself tiny
ROUND = 4  # iterations between two looks at which samples have finished


class Root(NamedTuple):
    """`S = across·I + radial·θᵀ` within each group. Each array is (samples, neurons)."""

    across: Array
    radial: Array
    theta: Array

    @classmethod
    def at(cls, population: Population, u: Array) -> "Root":
        xp = namespace(u)
        threshold = population.threshold
        groups = population.grouped(u)
        theta = threshold.theta(groups)
        gains = threshold.jacobian_gains(groups, population.group_lam)
        # A fitted slope can be a rounding below 0.
        along, across = (xp.sqrt(xp.maximum(gain, 0)) for gain in gains)
        counts = groups > 0 if threshold.nonnegative else xp.full_like(groups, 1)
        return cls(*(array.reshape(u.shape) for array in (across * counts, (along - across) * theta, theta)))

    def times(self, population: Population, vector: Array) -> Array:
        overlaps = population.grouped(self.theta * vector).sum(axis=-1, keepdims=True)
        return self.across * vector + (population.grouped(self.radial) * overlaps).reshape(vector.shape)


class System(NamedTuple):
    """The equations of a batch."""

    x: Array  # the population's rows, for the mask
    root: Root
    right: Array  # S g
    longest_y: Array  # (samples,): a longer solution shows that the matrix is singular
    most_iterations: Array  # (samples,)

    @classmethod
    def of(cls, x: Array, root: Root, right: Array, magnification: float) -> "System":
        iterations = SPARE_ITERATIONS + ITERATIONS_PER_NEURON * (root.across > 0).sum(axis=1)
        return cls(x, root, right, magnification * length(right), namespace(x).minimum(iterations, MOST_ITERATIONS))

    def part(self, samples: Array) -> "System":
        root = Root(*(array[samples] for array in self.root))
        return System(
            self.x[samples], root, self.right[samples], self.longest_y[samples], self.most_iterations[samples]
        )

    def times(self, population: Population, y: Array) -> Array:
        """`(I + S Wᵀ S) y`."""
        p = self.root.times(population, y)
        by_code, _ = through_target(population, self.x, p, p, Sums(atoms=None, lam=None))
        return y - self.root.times(population, by_code)


# From a system and `tol` to `y`, and how each sample's solve ended.
Solver: TypeAlias = Callable[[Population, System, float], tuple[Array, Array]]


class Linearisation:
    """One layer's equations about its steady states. `solver` replaces conjugate gradients."""

    def __init__(self, population: Population, device: Device = HOST, solver: Solver | None = None) -> None:
        self.magnification = MOST_MAGNIFICATION / min(1.0, population.operator.longest_atom or 1.0) ** 2
        # Own weights are solved for directly, on the host.
        own_weights = population.weights is not None
        self.device = HOST if own_weights else device
        self.solver = _solve_directly if own_weights else solver or _conjugate_gradients
        with self.device.memory_guard():
            self.population = population.mapped(self.device.upload)

    def pull_back(self, rest: Rest, wanted: Wanted, tol: float) -> tuple[Derivatives, np.ndarray]:
        """As in `protocol.AtRest`."""
        population = self.population
        by_x = []
        outcomes = []
        with self.device.memory_guard():
            sums = Sums.zeros(population, wanted)
            for part in batches(len(rest.x), population.operator.footprint):
                x, a, cotangent = (self.device.upload(array[part]) for array in rest)
                u = _resting_state(population, a, x)
                adjoint, outcome = self._solve(population, x, u, cotangent, tol)
                by_code, by_input = through_target(population, x, a, adjoint, sums)
                add_lam_share(population, u, by_code + cotangent * (outcome != SINGULAR)[:, None], sums)
                by_x.append(self.device.download(by_input))
                outcomes.append(self.device.download(outcome))
        return downloaded(by_x, [sums], wanted, self.device), np.concatenate(outcomes)

    def polish(self, x: np.ndarray, a: np.ndarray) -> np.ndarray:
        """As in `protocol.AtRest`. Newton's matrix is the transpose of the adjoint's."""
        population = self.population
        transposed = population if population.weights is None else replace(population, own_weights=population.weights.T)
        results = []
        with self.device.memory_guard():
            for part in batches(len(x), population.operator.footprint):
                rows = self.device.upload(x[part])
                old = self.device.upload(a[part])
                u = _resting_state(population, old, rows)
                code = population.activate(u)
                change, _ = self._solve(transposed, rows, u, population.target(code, rows) - u, NEWTON_TOL)
                new = population.threshold.rectify(code + change)
                nearer = _unrest(population, new, rows) < _unrest(population, old, rows)
                results.append(self.device.download(namespace(u).where(nearer[:, None], new, old)))
        return np.concatenate(results)

    def _solve(self, population: Population, x: Array, u: Array, right: Array, tol: float) -> tuple[Array, Array]:
        """The `p` of `(I + J Wᵀ) p = J right`, and how each sample's solve ended."""
        root = Root.at(population, u)
        system = System.of(x, root, root.times(population, right), self.magnification)
        # A singular matrix can divide by zero, before it is reported as such.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            y, outcome = self.solver(population, system, tol)
            y, outcome = _checked(population, system, y, outcome)
        return root.times(population, y), outcome


def _unrest(population: Population, a: Array, x: Array) -> Array:
    """How far each code is from the one that it drives the network to."""
    return length(population.activate(population.target(a, x)) - a)


def _resting_state(population: Population, a: Array, x: Array) -> Array:
    """At rest, `u` is its target. The soft threshold's also follows from the code alone, free of the solver's error."""
    if not isinstance(population.threshold, Soft):
        return population.target(a, x)
    groups = population.grouped(a)
    return a + population.threshold.penalty_gradient(groups, population.lam).reshape(a.shape)


def _checked(population: Population, system: System, y: Array, outcome: Array) -> tuple[Array, Array]:
    """Hold a solver's answer to the equations. Where it fails them, `y` becomes 0."""
    xp = namespace(y)
    residual = length(system.times(population, y) - system.right)
    sound = (residual <= MOST_TRUE_RESIDUAL * length(system.right)) & (length(y) <= system.longest_y)
    outcome = xp.where(sound, outcome, SINGULAR)
    return xp.where((outcome == SINGULAR)[:, None], 0, y), outcome


class _Search(NamedTuple):
    """The samples that are still being solved for. Each array has them first."""

    samples: Array
    y: Array
    residual: Array
    direction: Array
    aim: Array  # for the squared residual
    curves_down: Array  # bool: the matrix has shown a negative eigenvalue


def _conjugate_gradients(population: Population, system: System, tol: float) -> tuple[Array, Array]:
    """They also serve an indefinite matrix, unless a curvature happens to be 0."""
    xp = namespace(system.right)
    count = len(system.right)
    y = xp.zeros_like(system.right)
    outcome = xp.full(count, SINGULAR)
    search = _Search(
        samples=xp.arange(count),
        y=xp.zeros_like(y),
        residual=system.right,
        direction=system.right,
        aim=tol**2 * _dots(system.right, system.right),
        curves_down=xp.zeros(count, bool),
    )
    for iterations in range(ROUND, MOST_ITERATIONS + 1, ROUND):
        for _ in range(ROUND):
            search = _iterate(population, system, search)
        square = _dots(search.residual, search.residual)
        y[search.samples] = search.y
        outcome[search.samples] = xp.where(square <= search.aim, xp.where(search.curves_down, SADDLE, SOLVED), SINGULAR)
        hopeful = (length(search.y) <= system.longest_y) & (system.most_iterations > iterations)
        going = xp.flatnonzero((square > search.aim) & hopeful)
        if not len(going):
            break
        if len(going) < len(search.samples):
            search = _Search(*(array[going] for array in search))
            system = system.part(going)
    return y, outcome


def _iterate(population: Population, system: System, search: _Search) -> _Search:
    """A sample that has met its aim stands still."""
    xp = namespace(search.y)
    square = _dots(search.residual, search.residual)
    going = square > search.aim
    image = system.times(population, search.direction)
    curvature = _dots(search.direction, image)
    step = xp.where(going, square / curvature, 0)[:, None]
    residual = search.residual - step * image
    turn = ratio(_dots(residual, residual), square)[:, None]
    return search._replace(
        y=search.y + step * search.direction,
        residual=residual,
        direction=residual + turn * search.direction,
        curves_down=search.curves_down | (going & (curvature < 0)),
    )


def _dots(left: Array, right: Array) -> Array:
    return (left * right).sum(axis=1)


def _solve_directly(population: Population, system: System, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """For weights that may be asymmetric: each sample's matrix is spelt out over its active groups."""
    from scipy.linalg import block_diag, lstsq

    members = population.operator.members
    y = np.zeros_like(system.right)
    across, radial, theta = map(population.grouped, system.root)
    for sample in range(len(y)):
        groups = np.flatnonzero(across[sample].any(axis=1))
        if not groups.size:
            continue
        blocks = (np.diag(across[sample, i]) + np.outer(radial[sample, i], theta[sample, i]) for i in groups)
        root = block_diag(*blocks)
        neurons = (members * groups[:, None] + np.arange(members)).ravel()
        matrix = np.eye(len(neurons)) + root @ population.lateral[np.ix_(neurons, neurons)].T @ root
        y[sample, neurons] = lstsq(matrix, system.right[sample, neurons], LEAST_SINGULAR_VALUE, lapack_driver="gelsy")[
            0
        ]
    return y, np.full(len(y), SOLVED)
