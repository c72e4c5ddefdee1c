"""The transposed derivative of each part of the equation, in plain array code, for NumPy and CuPy alike.

A name that begins with `by_` is the loss's gradient with respect to what follows. docs/derivation.md derives them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slca_sim.backends.protocol import Derivatives, Wanted
from slca_sim.model.arrays import Array, length, namespace, ratio
from slca_sim.model.feedback import Feedback
from slca_sim.model.link import Link, link_derivative, link_transposed
from slca_sim.model.network import Network
from slca_sim.model.population import Population


class Device(NamedTuple):
    """How arrays get to where the arithmetic runs, and back."""

    upload: Callable[[np.ndarray], Array]
    download: Callable[[Array], np.ndarray]
    memory_guard: Callable[[], AbstractContextManager[None]]


HOST = Device(np.asarray, np.asarray, nullcontext)


@dataclass(eq=False)
class Sums:
    """One layer's gradients, summed over samples and steps. Each is None unless it is wanted."""

    atoms: Array | None
    lam: Array | None

    @classmethod
    def zeros(cls, population: Population, wanted: Wanted) -> "Sums":
        operator = population.operator
        xp = namespace(operator.atoms)
        return cls(
            atoms=xp.zeros_like(operator.atoms) if wanted.basis else None,
            lam=xp.zeros(operator.groups) if wanted.lam else None,
        )


def downloaded(by_x: Sequence[np.ndarray], sums: Sequence[Sums], wanted: Wanted, device: Device) -> Derivatives:
    """`by_x` has the batches, already on the host, and `sums` the layers."""
    return Derivatives(
        x=np.concatenate(by_x) if wanted.x else None,
        atoms=[device.download(one.atoms) for one in sums if one.atoms is not None] or None,
        lam=[device.download(one.lam) for one in sums if one.lam is not None] or None,
    )


def through_target(population: Population, x: Array, a: Array, by_target: Array, sums: Sums) -> tuple[Array, Array]:
    """The transpose of `Population.target`. Adds the atoms' share, and returns those of the code and the input."""
    operator = population.operator
    given = population.given(x)
    by_input = given.weighted(operator.synthesise(by_target))
    if population.weights is not None:
        if sums.atoms is not None:
            sums.atoms += operator.outer(by_target, given.x)
        return -by_target @ population.weights, operator.trim(by_input)
    if sums.atoms is not None:
        residual = given.weighted(given.x - operator.synthesise(a))
        sums.atoms += operator.outer(by_target, residual) - operator.outer(a, by_input)
    return by_target - operator.analyse(by_input), operator.trim(by_input)


def add_lam_share(population: Population, u: Array, by_code: Array, sums: Sums) -> None:
    """`lam` moves a group's code along its `θ`."""
    if sums.lam is None:
        return
    threshold = population.threshold
    groups = population.grouped(u)
    by_sigma = (threshold.theta(groups) * population.grouped(by_code)).sum(axis=-1)
    shares = by_sigma * threshold.amplitude_by_lam(threshold.strength(groups), population.group_lam)
    sums.lam += shares.astype(np.float64, copy=False).sum(axis=0)


def through_threshold(population: Population, u: Array, by_code: Array, sums: Sums) -> Array:
    """The transpose of `Population.activate`. Adds the share of `lam`, and returns that of `u`."""
    add_lam_share(population, u, by_code, sums)
    return population.derivative(u, by_code)


def through_link(link: Link, below: Population, a: Array, by_input: Array) -> Array:
    """From a layer's input to the code `a` of the layer `below`, whose amplitudes are `‖a_i‖`."""
    groups = below.grouped(a)
    sigma = length(groups)
    shape = (len(a), *below.operator.state_shape[:-1])
    by_sigma = link_transposed(link, sigma.reshape(shape), by_input).reshape(sigma.shape)
    return (ratio(groups, sigma[..., None]) * by_sigma[..., None]).reshape(a.shape)


def through_feedback(feedback: Feedback, by_term: Array, lower: Sums, upper: Sums) -> tuple[Array, Array]:
    """The transpose of `Feedback.term`. Adds the parameters' shares, and returns those of `u` below and `a` above."""
    below = feedback.below
    along = (below.grouped(by_term) * feedback.direction).sum(axis=-1)
    if lower.lam is not None:
        # A silent group's direction is its `u` over a multiple of `lam`.
        is_silent = feedback.sigma.reshape(along.shape) == 0
        shares = is_silent * along * feedback.shift[..., 0] / below.group_lam
        lower.lam += shares.astype(np.float64, copy=False).sum(axis=0)

    by_error = -feedback.link.feedback * along.reshape(feedback.sigma.shape)
    by_residual = link_derivative(feedback.link, feedback.sigma, by_error)
    # `g` is a gradient with respect to `σ`, so its derivative is its own transpose.
    by_sigma = feedback.error_changes(by_error, by_residual).reshape(feedback.shift.shape)
    by_code = (feedback.direction * by_sigma).reshape(by_term.shape)
    by_u = through_threshold(below, feedback.u, by_code, lower) - feedback.extra_leak(by_term)

    operator = feedback.above.operator
    by_drawn = -operator.extend(by_residual.reshape(len(by_term), -1))
    if upper.atoms is not None:
        upper.atoms += operator.outer(feedback.a, by_drawn)
    return by_u, operator.analyse(by_drawn)


def through_network(network: Network, u: Array, x: Array, by_slope: Array, sums: Sequence[Sums]) -> tuple[Array, Array]:
    """The transpose of `Network.evaluate`. Adds the parameters' shares, and returns those of `u` and the input."""
    populations = network.populations
    states = [u[:, part] for part in network.slices]
    codes = [population.activate(state) for population, state in zip(populations, states, strict=True)]
    by_u = namespace(u).empty_like(u)
    from_above = None
    for index, population in reversed(list(enumerate(populations))):
        part = network.slices[index]
        by_target = by_slope[:, part] * population.rates
        rows = network.input_of(index, u, x)
        by_code, by_input = through_target(population, rows, codes[index], by_target, sums[index])
        if from_above is not None:
            by_code += from_above
        by_u[:, part] = through_threshold(population, states[index], by_code, sums[index]) - by_target
        if population.link is not None:
            from_above = through_link(population.link, populations[index - 1], codes[index - 1], by_input)
    for index in network.fed_back:
        lower, upper = network.slices[index : index + 2]
        feedback = network.feedback(index, u, namespace(u).concatenate(codes, axis=1))
        by_term = by_slope[:, lower] * populations[index].rates
        by_lower, by_code = through_feedback(feedback, by_term, sums[index], sums[index + 1])
        by_u[:, lower] += by_lower
        by_u[:, upper] += through_threshold(populations[index + 1], states[index + 1], by_code, sums[index + 1])
    return by_u, by_input
