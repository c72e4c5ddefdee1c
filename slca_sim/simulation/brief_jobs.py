"""`backend="auto"` leaves to NumPy a job that it finishes before Numba could be imported, let alone compile.

The work is counted from the job alone, never timed, so that a job always goes the same way. Its unit is one evaluation
of `du/dt` for a tiny network, which is all NumPy's overhead: about a tenth of a millisecond.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from slca_sim.backends import get_backend, paths
from slca_sim.backends.protocol import Backend
from slca_sim.model.experiment import Experiment
from slca_sim.model.network import Network
from slca_sim.simulation.method import Method

MOST_WORK = 2000
MOST_MULTIPLY_ADDS = 2**13  # of one sample's drives; a larger network is never brief
NUMBERS_PER_UNIT = 2048  # that NumPy goes through in the time of its overhead
SAMPLE_OVERHEAD = 64  # numbers
DESCENT_EVALUATIONS = 200  # that a steady state usually takes
SCIPY_EVALUATIONS = 100  # as dear as scoring a run's rows, which is all that those solvers ask of a back end

_is_allowed: ContextVar[bool] = ContextVar("brief jobs go to NumPy", default=True)


@contextmanager
def whatever_the_size() -> Iterator[None]:
    """Within this, `auto` takes one back end for all jobs: for those that are repeated, or compared with each other."""
    token = _is_allowed.set(False)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def simulating_backend(name: str, threads: int | None, experiment: Experiment, method: Method, t_end: float) -> Backend:
    """The work is counted from time 0, so that an interrupted run is resumed as it began."""
    network = experiment.ideal
    if not _may_be_brief(name, network):
        return _usual_backend(name, threads, experiment)
    evaluations = _evaluations(experiment, method, t_end)
    if _is_brief(network, evaluations, experiment.samples):
        return get_backend("numpy", threads)
    if method.table and method.table.adaptive and _is_brief(network, evaluations, samples=1):
        # Each sample must take the steps that it would take alone, on NumPy. A working set chooses others.
        return get_backend(name, threads, reference_steps=True)
    return _usual_backend(name, threads, experiment)


def encoding_backend(name: str, threads: int | None, experiment: Experiment) -> Backend:
    """Nobody can count how long the ODE takes to settle, so only a layer that is minimised directly can be brief."""
    network = experiment.ideal
    may_be_brief = _may_be_brief(name, network) and not network.fed_back
    if may_be_brief and _is_brief(network, DESCENT_EVALUATIONS, experiment.samples):
        numpy = get_backend("numpy", threads)
        if all(paths.steady_path(numpy, population) is not paths.SETTLING for population in network.populations):
            return numpy
    return get_backend(name, threads)


def _usual_backend(name: str, threads: int | None, experiment: Experiment) -> Backend:
    return get_backend("numba" if experiment.conditions.clocked and name == "auto" else name, threads)


def _may_be_brief(name: str, network: Network) -> bool:
    if not (isinstance(name, str) and name == "auto" and _is_allowed.get()):
        return False
    operators = [population.operator for population in network.populations]
    return sum(operator.neurons * operator.atoms.shape[1] for operator in operators) <= MOST_MULTIPLY_ADDS


def _is_brief(network: Network, evaluations: float, samples: int) -> bool:
    numbers = samples * (SAMPLE_OVERHEAD + network.footprint)
    return evaluations * (1 + numbers / NUMBERS_PER_UNIT) <= MOST_WORK


def _evaluations(experiment: Experiment, method: Method, t_end: float) -> float:
    """Of one sample. For an adaptive method it is an estimate."""
    table = method.table
    network = experiment.ideal
    segments = int(np.count_nonzero(experiment.changes <= t_end))
    if table is None:
        return SCIPY_EVALUATIONS * segments
    if method.dt is not None:
        return table.stages * (t_end / method.dt + segments)
    if network.can_chatter:
        return math.inf
    steps_at_rest = t_end * network.fastest_rate / table.stability_limit
    steps_after_a_change = 2 * method.rtol ** (-1 / table.order)
    return table.stages * (steps_at_rest + segments * steps_after_a_change)
