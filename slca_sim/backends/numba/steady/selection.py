"""How far a code is from the steady state, and which groups to work on next."""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.threshold import ThresholdData, conjugate, cost, has_conjugate, relative_strength
from slca_sim.backends.numba.linalg.groups import Selection, group_length, select
from slca_sim.backends.numba.linalg.vectors import dot, round_up
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Reals
from slca_sim.backends.numba.steady.memory import Iterate

LEAST_SCORE = 0.9  # of the threshold: a weaker group never joins the set
LEAST_CANDIDATES = 12  # silent groups that may join
GROUPS_PER_CANDIDATE = 100  # in a large layer
MOST_BISECTIONS = 12


class Certificate(NamedTuple):
    energy: float
    gap: float  # absolute


@inlined
def dual_scale(threshold: ThresholdData, strongest: float) -> float:
    """The dual point is the residual, scaled down by this so that every group's conjugate is finite."""
    return threshold.most_shrinkage / strongest if strongest > threshold.most_shrinkage else 1.0


@routine
def certify(
    threshold: ThresholdData, code: Iterate, lam: Reals, neurons: int, squared_residual: float, scores: Reals
) -> Certificate:
    """The energy and the duality gap over the first `neurons`. It also fills in each group's score."""
    members = threshold.members
    summed_cost = 0.0
    strongest = 0.0
    for group in range(neurons // members):
        sigma = group_length(at(code.a, group * members), members)
        strength = relative_strength(threshold, at(code.correlation, group * members), lam[group * members])
        strongest = max(strongest, strength)
        if sigma:
            summed_cost += cost(threshold, sigma, lam[group * members])
        scores[group] = math.inf if sigma else strength
    overlap = dot(code.a, code.correlation, round_up(neurons, code.a))
    scale = dual_scale(threshold, strongest)
    gap = 0.5 * (1 - scale) ** 2 * squared_residual + summed_cost - scale * overlap
    if has_conjugate(threshold):
        for first in range(0, neurons, members):
            strength = relative_strength(threshold, at(code.correlation, first), lam[first])
            gap += conjugate(threshold, scale * strength, lam[first])
    return Certificate(energy=0.5 * squared_residual + summed_cost, gap=max(0.0, gap))


@routine
def choose_set(threshold: ThresholdData, scores: Reals, neurons: int, first_neurons: Ints) -> Selection:
    """The active groups and about as many of the others, those nearest to firing."""
    groups = neurons // threshold.members
    cut = _find_cut(scores, groups, LEAST_SCORE * threshold.silent_up_to)
    count = 0
    for group in range(groups):
        if scores[group] > cut:
            first_neurons[count] = group * threshold.members
            count += 1
    return select(first_neurons, count, threshold.members, scores)


@section
def _find_cut(scores: Reals, groups: int, lowest: float) -> float:
    """A score that about the right number of groups pass. A few passes of bisection are quicker than sorting."""
    active = 0
    high = 0.0
    for group in range(groups):
        active += scores[group] == math.inf
        high = max(high, scores[group] if scores[group] < math.inf else 0.0)
    most = active + max(active, LEAST_CANDIDATES, groups // GROUPS_PER_CANDIDATE)
    enough = (active + most) // 2
    low = lowest
    cut = lowest
    for _ in range(MOST_BISECTIONS):
        passing = 0
        for group in range(groups):
            passing += scores[group] > cut
        if passing > most:
            low = cut
        elif passing > enough or cut == low:
            return cut
        else:
            high = cut
        cut = (low + high) / 2
    return low
