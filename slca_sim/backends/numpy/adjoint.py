"""The discrete adjoint of a fixed-step Runge-Kutta run, in plain array code, for NumPy and CuPy alike.

docs/derivation.md derives it. The adjoint is the loss's gradient with respect to the state at the start of a step, and
each name that begins with `by_` is the loss's gradient with respect to what follows.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numpy.stages import Point, looks_unstable, runge_kutta_step
from slca_sim.backends.numpy.transposes import HOST, Device, Sums, downloaded, through_network, through_threshold
from slca_sim.backends.protocol import Derivatives, FixedSteps, Gradient, Unrolled, Unrolling, Wanted
from slca_sim.model.arrays import Array, batches, namespace
from slca_sim.model.network import Network
from slca_sim.model.population import Population

TAPE_NUMBERS = 2**25  # stage states in one batch; a larger one is split
TEMPORARIES = 8  # of the network's footprint, that a sample needs beside its tape


class Pass(NamedTuple):
    """One batch's steps."""

    x: Array
    last: Point
    tape: list[list[Array]]  # the state at every stage of every step
    unstable_steps: Array


def unroll(network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int, device: Device = HOST) -> Unrolled:
    """`Differentiator.unroll`."""
    with device.memory_guard():
        network = network.mapped(device.upload)
    taped = steps.steps * steps.table.stages * network.size
    parts = _batches(network, len(x), taped)
    kept: list[Pass | None] = []
    results = []
    for part in parts:
        fits = part.stop * taped * x.dtype.itemsize <= kept_bytes
        with device.memory_guard(), np.errstate(over="ignore", invalid="ignore"):
            taken = _forward(network, device.upload(x[part]), steps, taping=fits)
            finite = (taken.last.u * taken.last.u).sum(axis=1) < np.inf
        kept.append(taken if fits else None)
        results.append([device.download(array) for array in (taken.last.a, finite, taken.unstable_steps)])

    def pull_back(cotangent: np.ndarray, wanted: Wanted) -> Derivatives:
        by_x = []
        with device.memory_guard():
            sums = [Sums.zeros(population, wanted) for population in network.populations]
            for part, held in zip(parts, kept, strict=True):
                taken = held or _forward(network, device.upload(x[part]), steps, taping=True)
                by_x.append(device.download(_backward(network, steps, taken, device.upload(cotangent[part]), sums)))
        return downloaded(by_x, sums, wanted, device)

    a, finite, unstable_steps = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return Unrolled(a, finite, unstable_steps, pull_back)


def gradient(
    population: Population, x: Array, unrolling: Unrolling, to_host: Callable[[Array], np.ndarray] = np.asarray
) -> Gradient:
    """`Backend.gradient`. Each batch's cotangent follows from its own code, so it is pulled back at once."""
    network = Network((population,))
    taped = unrolling.steps * unrolling.table.stages * network.size if unrolling.unrolled else 0
    by_atoms = namespace(x).zeros_like(population.operator.atoms)
    results = []
    for part in _batches(network, len(x), taped):
        with np.errstate(over="ignore", invalid="ignore"):
            taken = _forward(network, x[part], unrolling, taping=unrolling.unrolled)
            loss, by_code = _loss(population, taken, unrolling.penalised, by_atoms)
            if unrolling.unrolled:
                _backward(network, unrolling, taken, by_code, [Sums(by_atoms, lam=None)])
        results.append([to_host(array) for array in (loss, taken.last.a, taken.unstable_steps)])
    loss, a, unstable_steps = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return Gradient(loss, to_host(by_atoms), a, unstable_steps)


def _batches(network: Network, samples: int, taped: int) -> list[slice]:
    return batches(samples, taped + TEMPORARIES * network.footprint, TAPE_NUMBERS)


def _loss(population: Population, taken: Pass, penalised: bool, by_atoms: Array) -> tuple[Array, Array]:
    """Each sample's loss, and its gradient with respect to the code. That at a fixed code is added to `by_atoms`."""
    operator = population.operator
    a = taken.last.a
    given = population.given(taken.x)
    residual = given.x - operator.synthesise(a)
    weighted = given.weighted(residual)
    loss = 0.5 * (weighted.astype(np.float64) * residual).sum(axis=1)
    by_code = -operator.analyse(weighted)
    by_atoms -= operator.outer(a, weighted)
    if penalised:
        groups = population.grouped(a)
        loss += population.threshold.penalty(groups, population.lam)
        by_code += population.threshold.penalty_gradient(groups, population.lam).reshape(by_code.shape)
    return loss, by_code


def _forward(network: Network, x: Array, steps: FixedSteps, taping: bool) -> Pass:
    xp = namespace(x)
    here = Point.at(network, xp.zeros((len(x), network.size), x.dtype), x)
    tape = []
    unstable_steps = xp.zeros(len(x), np.int64)
    for _ in range(steps.steps):
        points = runge_kutta_step(network, [x] * steps.table.stages, steps.table, here, steps.dt)
        unstable_steps += looks_unstable(points, steps.dt, steps.table, network.steepest)
        here = points[-1]
        if taping:
            tape.append([point.u for point in points[:-1]])
    return Pass(x, here, tape, unstable_steps)


def _backward(network: Network, steps: FixedSteps, taken: Pass, by_code: Array, sums: Sequence[Sums]) -> Array:
    """Add the parameters' gradients to `sums`, and return that of the input."""
    xp = namespace(by_code)
    adjoint = xp.empty_like(by_code)
    for population, part, own in zip(network.populations, network.slices, sums, strict=True):
        adjoint[:, part] = through_threshold(population, taken.last.u[:, part], by_code[:, part], own)

    weights = steps.table.extended.tolist()
    by_x = xp.zeros((len(by_code), network.populations[0].operator.given_inputs), by_code.dtype)
    for stages in reversed(taken.tape):
        by_stage = {len(stages): adjoint}
        for stage, u in reversed(list(enumerate(stages))):
            # This stage's slope went into every later stage.
            by_slope = steps.dt * reduce(add, (weights[later][stage] * value for later, value in by_stage.items()))
            by_stage[stage], by_input = through_network(network, u, taken.x, by_slope, sums)
            by_x += by_input
        adjoint = reduce(add, by_stage.values())
    return by_x
