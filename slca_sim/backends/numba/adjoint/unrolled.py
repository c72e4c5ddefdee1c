"""`Differentiator.unroll`: a forward pass now, and its pull-back later.

A layer with `W` keeps no step. The working set, which is the fastest way forward, notes the groups that were ever
active, and the pull-back takes the steps again on those alone. Any other layer keeps the tapes that it has room for.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.numba.adjoint.gradient import NOTHING, Unroller
from slca_sim.backends.numba.adjoint.tape import FORWARD, PULL_BACK, Kept
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.runtime.structs import aligned, integers
from slca_sim.backends.numba.stepping.job import Firing
from slca_sim.backends.numba.stepping.stepper import NumbaStepper
from slca_sim.backends.protocol import FAILED, Backend, Derivatives, FixedSteps, Leg, State, Stepper, Unrolled, Wanted
from slca_sim.integrators.control import Control
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network

PullBack: TypeAlias = Callable[[np.ndarray, Wanted], Derivatives]


def without_keeping(backend: Backend, network: Network, x: np.ndarray, steps: FixedSteps, later: PullBack) -> Unrolled:
    """By the path that `simulate` would take. `later` must take the steps again."""
    control = _control(network, steps)
    stepper = backend.stepper(paths.stepping_path(backend, network.features, control, network, len(x)), control)
    return _ended(network, _step(stepper, network, x, steps), later)


def keeping(network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int, threads: int) -> Unrolled:
    """For the single layers that the adjoint's kernel supports."""
    (population,) = network.populations
    unroller = Unroller(PreparedLayer(population.operator, x.dtype, threads), population, x, steps)
    if unroller.layer.has_weights:
        firing = Firing(present=True, neurons=np.zeros((len(x), network.size), x.dtype), steps=integers(len(x)))
        stepper = NumbaStepper(paths.WORKING_SET, _control(network, steps), threads)
        stepper.serve_gradient(unroller.prepared, firing)
        return _ended(network, _step(stepper, network, x, steps), partial(_pull_back, unroller, Kept(), firing))

    numbers = (steps.steps * steps.table.stages + 1) * unroller.layer.padded
    samples = min(len(x), kept_bytes // (numbers * x.itemsize)) if unroller.tapes_whole_run else 0
    kept = Kept(samples, aligned(samples * numbers, x.dtype, zeroed=False))
    batch = unroller.batch(FORWARD, NOTHING, unroller.longest_span if samples else 1)._replace(kept=kept)
    unroller.run(batch)
    return Unrolled(
        batch.a, np.isfinite(batch.loss), batch.unstable_steps, partial(_pull_back, unroller, kept, Firing())
    )


def _control(network: Network, steps: FixedSteps) -> Control:
    return Control(steps.table, steps.dt, steepest=network.steepest)


def _step(stepper: Stepper, network: Network, x: np.ndarray, steps: FixedSteps) -> State:
    end = steps.steps * steps.dt
    state = State.start(np.zeros((len(x), network.size), x.dtype))
    no_saves = Leg(end, times=np.empty(0), out=np.empty((0, *state.u.shape), x.dtype))
    stepper.advance(Segment(0.0, end, network, x, final=True), state, no_saves)
    return state


def _ended(network: Network, state: State, pull_back: PullBack) -> Unrolled:
    layers = zip(network.populations, network.slices, strict=True)
    with np.errstate(over="ignore", invalid="ignore"):
        a = np.hstack([population.activate(state.u[:, part]) for population, part in layers])
    return Unrolled(a, state.status != FAILED, state.unstable_steps, pull_back)


def _pull_back(unroller: Unroller, kept: Kept, firing: Firing, cotangent: np.ndarray, wanted: Wanted) -> Derivatives:
    operator = unroller.prepared.operator
    batch = unroller.batch(PULL_BACK, wanted, unroller.longest_span)._replace(
        kept=kept,
        firing=firing if unroller.tapes_whole_run else Firing(),
        cotangent=np.ascontiguousarray(cotangent),
        of_x=np.empty((len(cotangent), operator.inputs), cotangent.dtype) if wanted.x else None,
    )
    shares = unroller.run(batch)
    by_neurons = np.sum([share.adjoints.of_lam[: operator.neurons] for share in shares], axis=0, dtype=np.float64)
    return Derivatives(
        x=operator.trim(batch.of_x) if wanted.x else None,
        atoms=[unroller.of_atoms(shares)] if wanted.basis else None,
        lam=[by_neurons.reshape(operator.groups, operator.members).sum(axis=1)] if wanted.lam else None,
    )
