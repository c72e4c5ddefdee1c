"""The Jacobian's spectrum, and what follows from it: stiffness, stable steps and the rate of decay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.relaxation import Relaxation
from slca_sim.analysis.dynamics.replay import Replay, as_run, one_sample
from slca_sim.errors import ArgumentError, ResourceError
from slca_sim.integrators.tableau import TABLEAUS, ButcherTable
from slca_sim.model.arrays import batches
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.layers import BaseLayer, as_samples, as_states
from slca_sim.model.network import Network
from slca_sim.model.population import Population
from slca_sim.results.run import contents_of
from slca_sim.simulation.start import initial_state

MOST_ACTIVE = 6000  # neurons; a dense eigenproblem of this size takes about a minute
FLAT = 1e-10  # relative to the fastest rate; a slower mode is a direction along which nothing moves
WINDOW = 1e-8, 1e-10  # the speeds between which the decay is fitted


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The linearised dynamics at one state. Rates are in 1/time, and positive for decay."""

    eigenvalues: np.ndarray  # of the Jacobian, slowest first; complex only where mismatch makes them so
    slowest_rate: float  # negative if the state is unstable, 0 if it is one of a continuum
    fastest_rate: float
    stiffness: float  # their ratio; infinite unless every mode decays
    stable_dt: dict[str, float]  # each explicit method's largest step that is stable at this state
    safe_dt: dict[str, float]  # the same from the bound `max(1, L) / τ`, which holds at every state
    active: int  # groups


@dataclass(frozen=True, eq=False)
class DecayRate:
    """The slowest rate that the Jacobian predicts at the steady state, beside a fit to the trajectory."""

    predicted: float
    fitted: float
    ratio: float  # fitted / predicted
    window: tuple[float, float]  # of the fit, on the run's clock; usually far beyond its end
    t: np.ndarray
    speed: np.ndarray  # ‖τ du/dt‖, relative to the larger of the drive and the first state
    sample: int


def spectrum(source: Any, u: Any = None, *, sample: int = 0, time: float | None = None, x: Any = None) -> Spectrum:
    """The spectrum at one sample of a run at `time` (by default its end), or of a model at the state `u`.

    Under a run's conditions it is that of the network as it acts, lesions and imperfections included. A hierarchy
    feeds forward, so its spectrum is the union of its layers'; `run.layers[k]` gives one of them. A hierarchy with
    a convolutional layer, given as a model, needs an input `x` to tell its size.
    """
    if isinstance(source, BaseLayer | Hierarchy):
        if u is None or time is not None:
            raise ArgumentError("u must give the state when the source is a model, and time is only for a run")
        network, states = _model_states(source, u, x)
        state = states[checks.integer("sample", sample, at_least=0, at_most=len(states) - 1)]
        return _spectrum(network, state, range(len(network.populations)))
    run = as_run(source)
    if u is not None or x is not None:
        raise ArgumentError("u and x are for a model; choose a state of a run with sample and time")
    replay = Replay(run, one_sample(run, sample))
    if time is None:
        state = replay.final_states()[0]
        time = min(replay.last_segment.origin, float(replay.ends[0]))
    else:
        time = checks.number("time", time)
        if not replay.t_start <= time <= replay.reached:
            raise ArgumentError(f"time is {time:g}, outside the run's {replay.t_start:g} to {replay.reached:g}")
        state = replay.states([time])[0, 0]
    if not np.isfinite(state).all():
        raise ArgumentError(f"run has no state of sample {sample} at that time: it reached max_steps before")
    network = replay.experiment.network_at(time)
    return _spectrum(
        network, state, range(len(network.populations)) if contents_of(run).layer is None else [contents_of(run).layer]
    )


def decay_rate(run: Any, *, sample: int = 0) -> DecayRate:
    """How fast one sample finally converges, as predicted and as fitted.

    The slowest mode dominates only after the last switch and long after most runs end. So the ODE is followed from
    the run's last change, in float64 and without noise, and the fit is to `‖du/dt‖` as it falls from 1e-8 to 1e-10 of
    the drive. A layer of a hierarchy is taken together with those below it, which drive it.
    """
    run = as_run(run)
    replay = Replay(run, one_sample(run, sample))
    relaxation = Relaxation(replay)
    network = relaxation.network
    origin = relaxation.origin
    top = len(network.populations) - 1 if contents_of(run).layer is None else contents_of(run).layer
    start = replay.u0[0] if origin == replay.t_start else replay.states([origin])[0, 0]
    if not np.isfinite(start).all():
        raise ArgumentError(f"run reached max_steps in sample {sample} before its last change, so it has no decay")
    rest = relaxation.follow(0, start, WINDOW[1], slice(network.slices[top].stop))
    if rest.failure:
        raise ArgumentError(f"run has no decay rate in sample {sample}, which reaches no steady state: {rest.failure}")
    late = (rest.speed <= WINDOW[0]) & (rest.speed >= WINDOW[1]) & (rest.t >= rest.last_switch)
    if late.sum() < 4:
        cause = "starts at its steady state" if rest.speed[0] <= WINDOW[0] else "has a group that ends on its threshold"
        raise ArgumentError(f"run has no decay to fit in sample {sample}, which {cause}")
    predicted = _spectrum(network, rest.u, range(top + 1)).slowest_rate
    if predicted <= 0:
        raise ArgumentError(
            f"run has no predicted decay rate in sample {sample}: its steady state is not isolated and stable, as when "
            "active atoms are linearly dependent"
        )
    t = origin + rest.t
    fitted = -float(np.polyfit(rest.t[late], np.log(rest.speed[late]), 1)[0])
    window = float(t[late][0]), float(t[late][-1])
    return DecayRate(predicted, fitted, fitted / predicted, window, t, rest.speed, int(sample))


def outgoing(population: Population, neurons: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    """The lateral weights (len(neurons), all neurons) that leave these neurons, or with `transposed` reach them."""
    if population.weights is not None:
        return (population.weights if transposed else population.weights.T)[neurons].astype(np.float64)
    operator = population.operator.double
    units = np.zeros((len(neurons), operator.neurons))
    units[np.arange(len(neurons)), neurons] = 1
    return operator.analyse(operator.synthesise(units)) - units


def _model_states(model: BaseLayer | Hierarchy, u: Any, x: Any) -> tuple[Network, np.ndarray]:
    lowest = model.layers[0]
    states = u if isinstance(model, Hierarchy) else [u]
    if not isinstance(states, list | tuple) or len(states) != len(model.layers):
        raise ArgumentError(f"u of this hierarchy must be a list of {len(model.layers)} states")
    flat, _, shape = as_states(lowest, "u", states[0], None if x is None else as_samples(lowest, x).shape[1:])
    experiment = Experiment(model, np.zeros((len(flat), *shape)), np.float64, warn=False)
    return experiment.ideal, initial_state(experiment, [flat, *states[1:]] if states is u else flat).u


def _spectrum(network: Network, state: np.ndarray, layers: Any) -> Spectrum:
    populations = [(network.populations[index], state[None, network.slices[index]]) for index in layers]
    rates = np.concatenate([_rates(population, u) for population, u in populations])
    fastest = float(np.abs(rates).max())
    rates[np.abs(rates) < FLAT * fastest] = 0
    rates = np.sort(rates.real if np.abs(rates.imag).max() <= 1e-9 * fastest else rates)
    slowest = float(rates[0].real)
    bound = max(population.fastest_rate for population, _ in populations)
    tables = _explicit_methods()
    return Spectrum(
        eigenvalues=-rates,
        slowest_rate=slowest,
        fastest_rate=fastest,
        stiffness=fastest / slowest if slowest > 0 else np.inf,
        stable_dt={name: _largest_step(table, rates[rates.real > 0]) for name, table in tables.items()},
        safe_dt={name: table.stability_limit / bound for name, table in tables.items()},
        active=sum(int(np.count_nonzero(population.sigma(u))) for population, u in populations),
    )


def _rates(population: Population, u: np.ndarray) -> np.ndarray:
    """The eigenvalues of `(I + W J) / τ`. A silent neuron sends nothing, so it contributes its own leak alone."""
    operator = population.operator
    leak = population.rates.astype(np.float64)
    on = population.sigma(u).ravel() > 0
    awake = np.repeat(on, operator.members)
    neurons = np.flatnonzero(awake)
    if len(neurons) > MOST_ACTIVE:
        raise ResourceError(f"the state has {len(neurons):,} active neurons; a spectrum takes at most {MOST_ACTIVE:,}")
    if not len(neurons):
        return leak
    parts = batches(len(neurons), operator.footprint)
    weights = np.vstack([outgoing(population, neurons[part], transposed=True)[:, neurons] for part in parts])
    states = population.grouped(u)[0, on]
    limits = population.group_lam[on].astype(np.float64)
    gains = population.threshold.derivative(states, limits, np.eye(operator.members)[:, None]).transpose(1, 0, 2)
    symmetric = np.ptp(leak) == 0 and np.abs(weights - weights.T).max() <= 1e-12 * (1 + np.abs(weights).max())
    if symmetric:
        # `W J` is similar to `√J W √J`, whose eigenvalues are real and quicker to find.
        values, vectors = np.linalg.eigh(gains)
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.transpose(0, 2, 1)
        inner = leak[0] * (1 + np.linalg.eigvalsh(_times_blocks(_times_blocks(weights, root).T, root)))
    else:
        inner = np.linalg.eigvals(leak[awake, None] * (np.eye(len(neurons)) + _times_blocks(weights, gains)))
    return np.concatenate([inner, leak[~awake]])


def _times_blocks(matrix: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """`matrix` times the block-diagonal matrix of `blocks`."""
    return np.einsum("rgm,gmn->rgn", matrix.reshape(len(matrix), *blocks.shape[:2]), blocks).reshape(matrix.shape)


def _explicit_methods() -> dict[str, ButcherTable]:
    from scipy.integrate import DOP853

    scipy = {"RK23": TABLEAUS["rk23"], "RK45": TABLEAUS["rk45"], "DOP853": ButcherTable(DOP853.A, DOP853.B)}
    return TABLEAUS | {f"scipy:{name}": table for name, table in scipy.items()}


def _largest_step(table: ButcherTable, rates: np.ndarray) -> float:
    """The first step at which the method amplifies a mode that ought to decay."""
    if not rates.size:
        return np.inf
    if not np.iscomplexobj(rates):
        return table.stability_limit / float(rates.max())
    terms = [table.b @ np.linalg.matrix_power(table.a, power).sum(axis=1) for power in range(table.stages)]
    growth = np.polynomial.Polynomial([1.0, *terms])
    low = 0.0
    high = 3 * table.stability_limit / np.abs(rates).max()
    for _ in range(6):
        grid = np.linspace(low, high, 65)
        first = max(1, int(np.argmax(np.abs(growth(-np.outer(grid, rates))).max(axis=1) > 1 + 1e-13)))
        low = grid[first - 1]
        high = grid[first]
    return float(low)
