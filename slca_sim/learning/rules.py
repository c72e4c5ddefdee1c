"""What a phase's rule makes of one batch: the codes, the loss and its gradient."""

import math
from dataclasses import dataclass

import numpy as np

from slca_sim.backends.protocol import Backend, Unrolling
from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.learning.gradient import MOST_TRAINING_STEPS
from slca_sim.learning.recipe import Phase
from slca_sim.model.arrays import length
from slca_sim.model.population import Population

DEFAULT_DT = 0.1  # in time constants
SAFETY = 0.95  # of the longest stable step


@dataclass(frozen=True, eq=False)
class BatchGradient:
    losses: np.ndarray  # (samples,)
    total: np.ndarray  # like the operator's atoms: the gradient summed over the samples
    a: np.ndarray  # (samples, neurons)
    dt: float  # NaN at the steady state
    sound: bool  # the solver converged, or no step looked unstable

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.losses).all() and np.isfinite(self.total).all())


def batch_gradient(
    engine: Backend, population: Population, phase: Phase, x: np.ndarray, lipschitz: float
) -> BatchGradient:
    """`lipschitz` is the `L` at which the steps must be stable."""
    if phase.steps is None:
        return _at_steady_state(engine, population, phase, x)
    unrolling = _stable_unrolling(phase, phase.steps, population, lipschitz)
    result = engine.gradient(population, x, unrolling)
    return BatchGradient(result.loss, result.total, result.a, unrolling.dt, sound=not result.unstable_steps.any())


def _at_steady_state(engine: Backend, population: Population, phase: Phase, x: np.ndarray) -> BatchGradient:
    solution = engine.solve(population, x, phase.tol)
    given = population.given(x)
    residual = given.x - population.operator.synthesise(solution.a)
    rooted = residual if given.mask is None else residual * np.sqrt(given.mask)
    return BatchGradient(
        losses=solution.energy if phase.loss == "energy" else 0.5 * length(rooted) ** 2,
        total=-population.operator.outer(solution.a, given.weighted(residual)),
        a=solution.a,
        dt=math.nan,
        sound=bool((solution.gap <= phase.tol).all()),
    )


def _stable_unrolling(phase: Phase, steps: int, population: Population, lipschitz: float) -> Unrolling:
    """The phase's span of time, in more and shorter steps if its own could be unstable at any state."""
    table = TABLEAUS[phase.method]
    tau = float(np.min(population.tau))
    span = steps * (phase.dt or DEFAULT_DT * tau)
    # A threshold whose slope passes 1 strengthens the coupling by as much.
    gain = lipschitz + (population.threshold.steepest - 1) * (lipschitz - 1)
    stable_dt = SAFETY * table.stability_limit * tau / max(1.0, gain)
    steps = max(steps, math.ceil(span / stable_dt))
    if steps > MOST_TRAINING_STEPS:
        raise ArgumentError(
            f"steps·dt is {span:g}, which takes {steps:,} stable steps at L = {lipschitz:.3g}; the most is "
            f"{MOST_TRAINING_STEPS:,}. Use a shorter time, or the fixed-code rule without steps."
        )
    return Unrolling(table, steps, span / steps, penalised=phase.loss == "energy", unrolled=phase.rule == "unrolled")
