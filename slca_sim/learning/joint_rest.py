"""The gradient at the steady state of layers that feedback joins, which can't be pulled back one at a time.

At rest `du/dt = 0`, so the cotangent of `du/dt` is the `p` that solves `Jacobianᵀ p = −by_u`. A silent group acts on
nothing, so `p` is 0 there, and each sample's system holds its active neurons alone.
"""

import numpy as np

from slca_sim.backends.numpy.transposes import HOST, Sums, downloaded, through_network, through_threshold
from slca_sim.backends.protocol import SADDLE, SINGULAR, SOLVED, Derivatives, Wanted
from slca_sim.errors import ResourceError
from slca_sim.model.network import Network

MOST_ACTIVE = 6000  # neurons of one sample; a dense problem of this size takes minutes


def pull_back_jointly(
    network: Network, u: np.ndarray, x: np.ndarray, cotangent: np.ndarray, wanted: Wanted, tol: float
) -> tuple[Derivatives, np.ndarray]:
    """The derivatives at states of rest, on the host in float64, and how each sample's solve ended."""
    sums = [Sums.zeros(population, wanted) for population in network.populations]
    by_x = []
    outcomes = np.empty(len(u), int)
    for sample in range(len(u)):
        own = slice(sample, sample + 1)
        active = _active_neurons(network, u[own])
        jacobian = network.jacobian_among(u[own], x[own], active)
        outcomes[sample] = _outcome(jacobian, least_rate=tol * float(network.rates.min()))
        by_slope = np.zeros((1, network.size))
        if outcomes[sample] != SINGULAR:
            layers = zip(network.populations, network.slices, sums, strict=True)
            by_u = np.hstack(
                [through_threshold(one, u[own, part], cotangent[own, part], to) for one, part, to in layers]
            )
            by_slope[0, active] = np.linalg.solve(jacobian.T, -by_u[0, active])
        _, by_input = through_network(network, u[own], x[own], by_slope, sums)
        by_x.append(by_input)
    return downloaded(by_x, sums, wanted, HOST), outcomes


def _active_neurons(network: Network, u: np.ndarray) -> np.ndarray:
    layers = zip(network.populations, network.slices, strict=True)
    sigma = np.concatenate([np.repeat(one.sigma(u[:, part]), one.operator.members) for one, part in layers])
    active = np.flatnonzero(sigma * network.real)
    if len(active) > MOST_ACTIVE:
        raise ResourceError(
            f"x: a sample has {len(active):,} active neurons, and under feedback the steady state's gradient takes "
            f"at most {MOST_ACTIVE:,}. Use steps."
        )
    return active


def _outcome(jacobian: np.ndarray, least_rate: float) -> int:
    eigenvalues = np.linalg.eigvals(jacobian)
    if (np.abs(eigenvalues) < least_rate).any():
        return SINGULAR
    return SADDLE if (eigenvalues.real > 0).any() else SOLVED
