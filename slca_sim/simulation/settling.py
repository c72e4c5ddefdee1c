"""Following the ODE until it rests, for a steady state that no solver finds. All of it is in float64."""

from dataclasses import replace

import numpy as np

from slca_sim.backends.protocol import SETTLED, Backend, State
from slca_sim.model.arrays import length, ratio
from slca_sim.model.experiment import Experiment
from slca_sim.model.network import Network
from slca_sim.model.population import Population
from slca_sim.results.record import beginning
from slca_sim.simulation import precision
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.method import MethodOptions, resolve_method

SETTLING_HORIZON = 1e5  # in time constants
SETTLING_STEPS = 10_000  # under a threshold that jumps, whose chatter would use up any number
SMOOTH_SETTLING_STEPS = 100_000
HIGHER_ORDER_BELOW = 1e-7  # for a finer `tol`, the default method would use up its steps on a smooth path
LEAST_DRIVE_SHARE = 1e-3  # of the lowest layer's drive; a higher layer with less is judged as if it had this


def most_steps(can_chatter: bool) -> int:
    return SETTLING_STEPS if can_chatter else SMOOTH_SETTLING_STEPS


def settle(
    experiment: Experiment, start: np.ndarray | None, tol: float, backend: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """The flat state, and which samples reached `tau·‖du/dt‖ ≤ tol·‖Φx‖` in every layer. `start` is a flat code."""
    network = experiment.ideal
    x = experiment.x_at(0.0)
    u = np.zeros((len(x), network.size)) if start is None else _state_of(network, start.astype(np.float64), x)
    state = _follow(experiment, u, tol, backend)
    settled = state.status == SETTLED
    if len(network.populations) == 1 or not settled.any():
        return state.u, settled
    # That was judged by the lowest layer's drive. A higher one's may be far weaker, and is known only now.
    u = state.u
    chosen = np.flatnonzero(settled)
    least_share = max(LEAST_DRIVE_SHARE, precision.finest_settle_tol(u.dtype) / tol)
    shares = np.maximum(_weakest_drive_share(network, u[chosen], x[chosen]), least_share)
    state = _follow(experiment.subset(chosen), u[chosen], tol, backend, np.minimum(shares, 1))
    u[chosen] = state.u
    settled[chosen] = state.status == SETTLED
    return u, settled


def _follow(
    experiment: Experiment, u: np.ndarray, tol: float, backend: Backend, shares: np.ndarray | float = 1.0
) -> State:
    """Until each sample has reached its share of `tol`."""
    span = SETTLING_HORIZON * max(float(np.max(layer.tau)) for layer in experiment.model.layers)
    name = "rk45" if tol < HIGHER_ORDER_BELOW else None
    options = MethodOptions(name, settle_tol=tol, max_steps=most_steps(experiment.ideal.can_chatter))
    # Settling is judged as from zero, wherever the samples start.
    first = replace(beginning(np.zeros_like(u)), u=u)
    driver = Driver(experiment, resolve_method(experiment, span, options), backend, first, span)
    driver.state.rest_speed[:] *= shares
    driver.finish()
    return driver.state


def _weakest_drive_share(network: Network, u: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The least `‖Φx‖` of any layer over that of the lowest, for each sample."""
    drives = [length(one.drive(network.input_of(index, u, x))) for index, one in enumerate(network.populations)]
    return ratio(np.min(drives, axis=0), drives[0])


def _state_of(network: Network, a: np.ndarray, x: np.ndarray) -> np.ndarray:
    u = np.zeros_like(a)
    for index, (population, part) in enumerate(zip(network.populations, network.slices, strict=True)):
        u[:, part] = _layer_state_of(population, a[:, part], network.input_of(index, u, x))
    return u


def _layer_state_of(population: Population, a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A `u` that gives this code. A silent group stands where the code drives it, if that keeps it silent."""
    threshold = population.threshold
    code = population.grouped(a)
    target = population.grouped(population.target(a, x))
    sigma = length(code)
    shrinkage = np.maximum(threshold.marginal_cost(sigma, population.lam), 0)
    stays_silent = threshold.sigma(target, population.group_lam) == 0
    u = np.where(
        sigma[..., None] > 0, code * ratio(sigma + shrinkage, sigma)[..., None], target * stays_silent[..., None]
    )
    return u.reshape(a.shape)
