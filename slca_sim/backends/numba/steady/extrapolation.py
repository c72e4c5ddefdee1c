"""Anderson's extrapolation: a jump along the slow directions, in which coordinate descent only creeps."""

from slca_sim.backends.numba.equation.threshold import cost_change, rectify
from slca_sim.backends.numba.linalg.groups import group_length
from slca_sim.backends.numba.linalg.vectors import add_scaled, copy, dot
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.steady.memory import SWEEPS
from slca_sim.backends.numba.steady.sweeps import Subproblem, apply_change

RIDGE = 1e-10  # of the diagonal: the moves are nearly parallel
MOST_WEIGHT = 1e8  # a mix with a larger one is all rounding
_WIDTH = SWEEPS + 1  # of the equations, whose last column is the right-hand side


@section
def extrapolate(problem: Subproblem) -> None:
    """Move to the mix of the last iterates whose mixed moves are shortest, if that lowers the energy."""
    descent = problem.descent
    size = problem.chosen.padded
    if mix_iterates(descent.trial.a, descent.current.a, descent.moves, descent.equations, size):
        rectify(problem.layer.threshold, descent.trial.a, size)
        _accept_if_lower(problem)


@routine
def _solve_for_mix(equations: Reals, moves: Reals, size: int) -> None:
    """Solve `(moves · movesᵀ) weights = 1` by Gauss-Jordan elimination, and leave the weights in the last column."""
    for i in range(SWEEPS):
        for j in range(i + 1):
            overlap = dot(at(moves, i * size), at(moves, j * size), size)
            equations[i * _WIDTH + j] = overlap
            equations[j * _WIDTH + i] = overlap
        equations[i * _WIDTH + i] *= 1 + RIDGE
        equations[i * _WIDTH + SWEEPS] = 1
    for pivot in range(SWEEPS):
        for i in range(SWEEPS):
            if i != pivot:
                factor = equations[i * _WIDTH + pivot] / equations[pivot * _WIDTH + pivot]
                for j in range(_WIDTH):
                    equations[i * _WIDTH + j] -= factor * equations[pivot * _WIDTH + j]
    for i in range(SWEEPS):
        equations[i * _WIDTH + SWEEPS] /= equations[i * _WIDTH + i]


@routine
def mix_iterates(trial: Reals, a: Reals, moves: Reals, equations: Reals, size: int) -> bool:
    """Each move is taken back from `a` by the share of the iterates before it. False if the weights are of no use."""
    _solve_for_mix(equations, moves, size)
    weights = at(equations, SWEEPS)
    summed = 0.0
    for i in range(SWEEPS):
        summed += weights[i * _WIDTH]
    copy(trial, a, size)
    earlier_share = 0.0
    for i in range(1, SWEEPS):
        earlier_share += weights[(i - 1) * _WIDTH] / summed
        add_scaled(trial, trial, -earlier_share, at(moves, i * size), size)
    return abs(earlier_share) < MOST_WEIGHT


@section
def _accept_if_lower(problem: Subproblem) -> None:
    """The change of the energy is formed directly, since it is far below the rounding of the energy itself."""
    layer, chosen, has_gram, descent = problem
    current = descent.current
    trial = descent.trial
    change = descent.change
    size = chosen.padded
    penalty_rise = 0.0
    for first in range(0, chosen.neurons, chosen.members):
        if group_length(at(current.a, first), chosen.members):
            penalty_rise += cost_change(layer.threshold, at(current.a, first), at(trial.a, first), descent.lam[first])
        else:
            # A group that has just been switched off stays off.
            for i in range(first, first + chosen.members):
                trial.a[i] = 0
    add_scaled(change, trial.a, -1.0, current.a, size)
    copy(trial.correlation, current.correlation, size)
    apply_change(problem, change, trial.correlation)
    error_fall = 0.5 * (dot(change, current.correlation, size) + dot(change, trial.correlation, size))
    if penalty_rise < error_fall:
        copy(current.a, trial.a, size)
        copy(current.correlation, trial.correlation, size)
    elif not has_gram:
        # The residual has moved, and must go back.
        add_scaled(change, current.a, -1.0, trial.a, size)
        apply_change(problem, change, current.correlation)
