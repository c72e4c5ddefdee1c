"""The decay rates of one layer's modes: the eigenvalues of the model's Jacobian, negated.

A silent group sends nothing, so its neurons only leak, and the eigenproblem holds the others alone.
"""

from typing import NamedTuple

import numpy as np

from slca_sim.analysis.dynamics.resolution import rounding_error
from slca_sim.analysis.dynamics.synapses import Synapses, in_double, real_neurons
from slca_sim.errors import ArgumentError, ResourceError
from slca_sim.model.arrays import batches, length, ratio
from slca_sim.model.network import Network
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

MOST_ACTIVE = 6000  # neurons; a dense eigenproblem of this size takes about a minute
ROUNDING = 1e-12  # relative to a matrix's largest entry
FLAT = 1e-10  # relative to the fastest rate; a slower mode is a direction along which nothing moves
USUAL_LENGTHS = (1e-2, 1e2)  # of atoms; with others, a mode that does decay can be as slow as that


class Rates(NamedTuple):
    interacting: np.ndarray
    silent: np.ndarray  # each is one neuron's leak


def decay_rates(network: Network, layer: int, u: np.ndarray, x: np.ndarray) -> Rates:
    """One rate for each neuron that is not padding, at the layer's state (1, neurons) and the sample's row `x`."""
    flat_share = _flat_share(network.populations[layer])
    synapses = Synapses(network, layer, x)
    population = synapses.population
    real = real_neurons(population)
    gains = _gains(population, u)
    sending = np.abs(gains).max(axis=(1, 2)) > 0
    awake = np.repeat(sending, population.operator.members)
    _check_size(awake)
    if not awake.any():
        return Rates(np.empty(0), population.rates[real])
    part = _active_part(synapses, sending)
    jacobian = Network((part,)).jacobian(u[0, awake])
    if _has_real_modes(part, gains[sending]):
        eigenvalues = _real_eigenvalues(jacobian, gains[sending])
        # Padding has no synapses, so each of its neurons has added one mode that only leaks.
        leaking_first = np.argsort(np.abs(eigenvalues + part.rates[0]))
        eigenvalues = eigenvalues[leaking_first[np.count_nonzero(awake & ~real) :]]
    else:
        eigenvalues = np.linalg.eigvals(jacobian[np.ix_(real[awake], real[awake])])
    flat = np.abs(eigenvalues) < flat_share * max(np.abs(eigenvalues).max(), part.rates.max())
    if flat.any():
        _check_flat_is_not_slow(population.operator)
    eigenvalues[flat] = 0
    return Rates(-eigenvalues, population.rates[real & ~awake])


def coupled_rates(network: Network, layers: range, u: np.ndarray, x: np.ndarray) -> Rates:
    """The same for layers that feedback joins, at the whole network's state. It changes how silent groups leak."""
    populations = [network.populations[layer] for layer in layers]
    flat_share = max(map(_flat_share, populations))
    network = Network(tuple(map(in_double, network.populations)))
    awake = np.zeros(network.size, bool)
    counted = np.zeros(network.size, bool)
    leaks = np.ones_like(u)
    for layer in layers:
        population = network.populations[layer]
        part = network.slices[layer]
        counted[part] = real_neurons(population)
        sending = np.abs(_gains(population, u[:, part])).max(axis=(1, 2)) > 0
        awake[part] = np.repeat(sending, population.operator.members) & counted[part]
        if layer in network.fed_back:
            leaks[:, part] += network.feedback(layer, u, network.activate(u)).extra_leak(np.ones_like(u[:, part]))
    _check_size(awake)
    eigenvalues = np.linalg.eigvals(network.jacobian_among(u, x, np.flatnonzero(awake)))
    flat = np.abs(eigenvalues) < flat_share * np.abs(eigenvalues).max(initial=network.rates[counted].max())
    if flat.any():
        for population in populations:
            _check_flat_is_not_slow(population.operator)
    eigenvalues[flat] = 0
    return Rates(-eigenvalues, (leaks[0] * network.rates)[counted & ~awake])


def _check_size(awake: np.ndarray) -> None:
    if awake.sum() > MOST_ACTIVE:
        raise ResourceError(f"the state has {awake.sum():,} active neurons; a spectrum takes at most {MOST_ACTIVE:,}")


def _flat_share(population: Population) -> float:
    """Weights that are spelt out have been rounded to the run's dtype."""
    if population.weights is not None:
        return max(FLAT, rounding_error(population.rates.dtype))
    return FLAT


def _check_flat_is_not_slow(operator: Operator) -> None:
    lengths = length(operator.atoms)
    shortest, longest = USUAL_LENGTHS
    unusual = lengths[(lengths > 0) & ((lengths < shortest) | (lengths > longest))]
    if unusual.size:
        raise ArgumentError(
            f"basis has an atom of length {unusual[0]:.3g}, which spreads the rates too widely to tell the slowest "
            "from rounding. Scale the atoms to a length near 1."
        )


def _gains(population: Population, u: np.ndarray) -> np.ndarray:
    """Each group's block of `J = ∂a/∂u`, as (groups, members, members)."""
    operator = population.operator
    each_member = np.tile(np.eye(operator.members), operator.groups)
    return population.grouped(population.derivative(u, each_member)).transpose(1, 0, 2)


def _active_part(synapses: Synapses, sending: np.ndarray) -> Population:
    """These groups as a layer of their own, with their weights among each other spelt out, and no input."""
    population = synapses.population
    operator = population.operator
    neurons = np.flatnonzero(np.repeat(sending, operator.members))
    parts = batches(len(neurons), operator.footprint)
    by_source = np.vstack([synapses.outgoing(neurons[part])[:, neurons] for part in parts])
    return Population(
        operator=Operator(np.zeros((sending.sum(), operator.members, 1))),
        threshold=population.threshold,
        lam=population.group_lam[sending],
        tau=1 / population.rates[neurons],
        group_lam=population.group_lam[sending],
        rates=population.rates[neurons],
        own_weights=by_source.T,
    )


def _has_real_modes(population: Population, gains: np.ndarray) -> bool:
    """With one `τ`, a symmetric `W` and a threshold that never falls, the Jacobian is similar to a symmetric matrix."""
    weights = population.lateral
    symmetric = np.abs(weights - weights.T).max() <= ROUNDING * (1 + np.abs(weights).max())
    rising = np.linalg.eigvalsh(gains).min() >= -ROUNDING
    return bool(np.ptp(population.rates) == 0 and symmetric and rising)


def _real_eigenvalues(jacobian: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Those of the symmetric `√J · jacobian · √J⁻¹`, which are far quicker to find.

    In the axes of `J`, sorted by gain, the upper triangle is scaled by ratios of at most 1. So a gain near zero, as
    in a group that is barely active, amplifies no rounding.
    """
    values, axes = np.linalg.eigh(gains)
    turned = _times_blocks(_times_blocks(jacobian, axes).T, axes).T
    order = np.argsort(values.ravel())
    roots = np.sqrt(np.maximum(values.ravel()[order], 0))
    factors = ratio(roots[:, None], roots)
    np.fill_diagonal(factors, 1)
    return np.linalg.eigvalsh(turned[np.ix_(order, order)] * factors, UPLO="U")


def _times_blocks(matrix: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """`matrix` times the block-diagonal matrix of `blocks`."""
    return np.einsum("rgm,gmn->rgn", matrix.reshape(len(matrix), *blocks.shape[:2]), blocks).reshape(matrix.shape)
