"""The Jacobian's spectrum, and what follows from it: stiffness, stable steps and the rate of decay."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import RunOrPath, one_sample, open_run
from slca_sim.analysis.dynamics.modes import Rates, coupled_rates, decay_rates
from slca_sim.analysis.dynamics.relaxation import Relaxation
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import TABLEAUS, ButcherTable
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.inputs import as_samples, as_states
from slca_sim.model.layers import BaseLayer
from slca_sim.model.network import Network
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.start import StartingState, initial_state

REAL = 1e-9  # relative to the fastest rate; a smaller imaginary part is rounding

# The decay is fitted between these speeds.
FIT_FROM_SPEED = 1e-8
FIT_TO_SPEED = 1e-10
FEWEST_FIT_POINTS = 4

# The search for the largest stable step among complex modes.
SEARCH_REACH = 3  # in units of the step that is stable for real modes
SEARCH_POINTS = 65
SEARCH_ROUNDS = 6
AMPLIFYING = 1 + 1e-13


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The linearised dynamics at one state. Rates are in 1/time, and positive for decay."""

    eigenvalues: np.ndarray  # of the Jacobian, slowest first, without padding; complex only under asymmetric weights
    slowest_rate: float  # negative if the state is unstable, 0 if it is one of a continuum
    fastest_rate: float
    stiffness: float  # their ratio; infinite unless every mode decays
    stable_dt: dict[str, float]  # each explicit method's largest step that is stable at this state
    safe_dt: dict[str, float]  # the same from a bound that holds at every state: ideally `max(1, L) / τ`; 0 if none
    active: int  # groups
    silent: np.ndarray  # a bool for each eigenvalue: it is only the leak of a silent neuron, ideally `−1 / τ`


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


class _Point(NamedTuple):
    """Where one sample's dynamics are linearised."""

    network: Network
    u: np.ndarray  # flat
    x: np.ndarray  # the sample's row, of which only a mask matters


def spectrum(
    source: RunOrPath | Model,
    u: StartingState = None,
    *,
    sample: int = 0,
    time: float | None = None,
    x: ArrayLike | None = None,
    mask: ArrayLike | None = None,
) -> Spectrum:
    """The spectrum at one sample of a run at `time` (by default its end), or of a model at the state `u`.

    Under a run's conditions it is that of the network as it acts, lesions and imperfections included. A hierarchy's
    spectrum is the union of its layers', and `run.layers[k]` gives one of them. Layers that feedback joins share their
    modes, so each gives those of all. A hierarchy with a convolutional layer, given as a model, needs an input `x` to
    tell its size. A model's `mask` is as in `simulate`, and a run brings its own.
    """
    if isinstance(source, BaseLayer | Hierarchy):
        if u is None or time is not None:
            raise ArgumentError("u must give the state when the source is a model, and time is only for a run")
        return _spectrum(_model_point(source, u, sample, x, mask), range(len(source.layers)))
    run = open_run(source)
    if u is not None or x is not None:
        raise ArgumentError("u and x are for a model; choose a state of a run with sample and time")
    if mask is not None:
        raise ArgumentError("mask is for a model; a run has the one that it was simulated with")
    layer = contents_of(run).layer
    return _spectrum(_run_point(run, sample, time), range(len(run.layers)) if layer is None else [layer])


def decay_rate(run: RunOrPath, *, sample: int = 0) -> DecayRate:
    """How fast one sample finally converges, as predicted and as fitted.

    The slowest mode dominates only after the last switch and long after most runs end. So the ODE is followed from
    the run's last change, in float64 and without noise, and the fit is to `‖du/dt‖` as it falls from 1e-8 to 1e-10 of
    the drive. A layer of a hierarchy is taken together with those that drive it, from below or by feedback.
    """
    run = open_run(run)
    replay = Replay(run, one_sample(run, sample))
    relaxation = Relaxation(replay)
    network = relaxation.network
    layer = contents_of(run).layer
    top = len(network.populations) - 1 if layer is None else network.coupled(layer)[-1]
    start = replay.state_at(relaxation.origin)[0]
    if not np.isfinite(start).all():
        raise ArgumentError(f"run reached max_steps in sample {sample} before its last change, so it has no decay")
    rest = relaxation.follow(0, start, FIT_TO_SPEED, slice(network.slices[top].stop))
    if rest.failure:
        raise ArgumentError(f"run has no decay rate in sample {sample}, which reaches no steady state: {rest.failure}")

    late = (rest.speed <= FIT_FROM_SPEED) & (rest.speed >= FIT_TO_SPEED) & (rest.t >= rest.last_switch)
    if late.sum() < FEWEST_FIT_POINTS:
        starts_at_rest = rest.speed[0] <= FIT_FROM_SPEED
        cause = "starts at its steady state" if starts_at_rest else "has a group that ends on its threshold"
        raise ArgumentError(f"run has no decay to fit in sample {sample}, which {cause}")
    predicted = _spectrum(_Point(network, rest.u, relaxation.x), range(top + 1)).slowest_rate
    if predicted <= 0:
        raise ArgumentError(
            f"run has no predicted decay rate in sample {sample}: its steady state is not isolated and stable, as when "
            "active atoms are linearly dependent"
        )
    fitted = -float(np.polyfit(rest.t[late], np.log(rest.speed[late]), 1)[0])
    t = relaxation.origin + rest.t
    return DecayRate(
        predicted=predicted,
        fitted=fitted,
        ratio=fitted / predicted,
        window=(float(t[late][0]), float(t[late][-1])),
        t=t,
        speed=rest.speed,
        sample=int(sample),
    )


def _model_point(model: Model, u: StartingState, sample: int, x: ArrayLike | None, mask: ArrayLike | None) -> _Point:
    """The ideal network, at one of the user's states."""
    lowest = model.layers[0]
    states = u if isinstance(model, Hierarchy) else [u]
    if not isinstance(states, list | tuple) or len(states) != len(model.layers):
        raise ArgumentError(f"u of this hierarchy must be a list of {len(model.layers)} states")
    input_shape = None if x is None else as_samples(lowest, x).shape[1:]
    first = as_states(lowest, "u", states[0], input_shape)
    sample = checks.integer("sample", sample, at_least=0, at_most=len(first.flat) - 1)
    no_input = np.zeros((len(first.flat), *first.input_shape))
    experiment = Experiment(model, no_input, np.float64, mask=mask, warn=False)
    u0 = [first.flat, *states[1:]] if isinstance(model, Hierarchy) else first.flat
    return _Point(experiment.ideal, initial_state(experiment, u0).u[sample], experiment.x_at(0.0)[[sample]])


def _run_point(run: Run, sample: int, time: float | None) -> _Point:
    """The network that acts at that time, at the sample's state."""
    replay = Replay(run, one_sample(run, sample))
    if time is None:
        state = replay.final_states()[0]
        time = min(replay.last_change, float(replay.ends[0]))
    else:
        time = checks.number("time", time)
        if not replay.t_start <= time <= replay.reached:
            raise ArgumentError(f"time is {time:g}, outside the run's {replay.t_start:g} to {replay.reached:g}")
        state = replay.states([time])[0, 0]
    if not np.isfinite(state).all():
        raise ArgumentError(f"run has no state of sample {sample} at that time: it reached max_steps before")
    return _Point(replay.experiment.network_at(time), state, replay.experiment.x_at(time))


def _spectrum(point: _Point, layers: Iterable[int]) -> Spectrum:
    network = point.network
    blocks = dict.fromkeys(map(network.coupled, layers))
    states = {layer: point.u[None, network.slices[layer]] for block in blocks for layer in block}
    by_block = [_rates(point, block) for block in blocks]
    interacting = np.concatenate([block.interacting for block in by_block])
    rates = np.concatenate([interacting, *(block.silent for block in by_block)])
    fastest = float(np.abs(rates).max())
    if np.abs(rates.imag).max() <= REAL * fastest:
        rates = rates.real
    order = np.argsort(rates)
    rates = rates[order]
    slowest = float(rates[0].real)
    bound = max(network.populations[block[0]].rate_bound if len(block) == 1 else np.inf for block in blocks)
    tables = _explicit_methods()
    return Spectrum(
        eigenvalues=-rates,
        slowest_rate=slowest,
        fastest_rate=fastest,
        stiffness=fastest / slowest if slowest > 0 else np.inf,
        stable_dt={name: _largest_step(table, rates[rates.real > 0]) for name, table in tables.items()},
        safe_dt={name: table.stability_limit / bound for name, table in tables.items()},
        active=sum(int(np.count_nonzero(network.populations[layer].sigma(u))) for layer, u in states.items()),
        silent=order >= len(interacting),
    )


def _rates(point: _Point, layers: range) -> Rates:
    """Of one layer, or of several that feedback joins."""
    network = point.network
    if len(layers) > 1:
        return coupled_rates(network, layers, point.u[None], point.x)
    return decay_rates(network, layers[0], point.u[None, network.slices[layers[0]]], point.x)


def _explicit_methods() -> dict[str, ButcherTable]:
    from scipy.integrate import DOP853

    return TABLEAUS | {
        "scipy:RK23": TABLEAUS["rk23"],
        "scipy:RK45": TABLEAUS["rk45"],
        "scipy:DOP853": ButcherTable(DOP853.A, DOP853.B),
    }


def _largest_step(table: ButcherTable, rates: np.ndarray) -> float:
    """The first step at which the method amplifies a mode that ought to decay."""
    if not rates.size:
        return np.inf
    real_limit = table.stability_limit / float(np.abs(rates).max())
    if not np.iscomplexobj(rates):
        return real_limit
    terms = [table.b @ np.linalg.matrix_power(table.a, power).sum(axis=1) for power in range(table.stages)]
    growth = np.polynomial.Polynomial([1.0, *terms])
    stable = 0.0
    unstable = SEARCH_REACH * real_limit
    for _ in range(SEARCH_ROUNDS):
        steps = np.linspace(stable, unstable, SEARCH_POINTS)
        amplifies = np.abs(growth(-np.outer(steps, rates))).max(axis=1) > AMPLIFYING
        first = max(1, int(amplifies.argmax()))
        stable = steps[first - 1]
        unstable = steps[first]
    return float(stable)
