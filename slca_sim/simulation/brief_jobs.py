"""What `backend="auto"` takes for `simulate` and `encode`.

It leaves to NumPy a brief job, which that finishes before Numba could be imported, let alone compile. Any other is
described to `backends.workload`, which chooses between Numba and the GPU.

The work is counted from the job alone, never timed, so that a job always goes the same way. The unit of a brief job is
one evaluation of `du/dt` for a tiny network, which is all NumPy's overhead: about a tenth of a millisecond.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from operator import length_hint

import numpy as np

from slca_sim.backends import get_backend, paths
from slca_sim.backends.protocol import Backend
from slca_sim.backends.workload import Job
from slca_sim.model.experiment import Experiment
from slca_sim.model.features import Stepping
from slca_sim.model.network import Network
from slca_sim.simulation.clock import SaveTimes
from slca_sim.simulation.method import MOST_STEPS, Method

MOST_WORK = 2000
MOST_MULTIPLY_ADDS = 2**13  # of one sample's drives; a larger network is never brief
NUMBERS_PER_UNIT = 2048  # that NumPy goes through in the time of its overhead
SAMPLE_OVERHEAD = 64  # numbers
DESCENT_EVALUATIONS = 200  # that a steady state usually takes
SCIPY_EVALUATIONS = 100  # as dear as scoring a run's rows, which is all that those solvers ask of a back end
SETTLING_TIME_CONSTANTS = 100  # that a run with `settle_tol` is counted for, at most

_size_decides: ContextVar[bool] = ContextVar("the size of a job chooses its back end", default=True)


@contextmanager
def whatever_the_size() -> Iterator[None]:
    """Within this, `auto` takes Numba for all jobs: for those that are repeated, or compared with each other."""
    token = _size_decides.set(False)
    try:
        yield
    finally:
        _size_decides.reset(token)


def simulating_backend(
    name: str, threads: int | None, experiment: Experiment, method: Method, t_end: float, save_at: SaveTimes
) -> Backend:
    """The work is counted from time 0, so that an interrupted run is resumed as it began."""
    network = experiment.ideal
    if _may_be_brief(name, network):
        evaluations = _most_evaluations(experiment, method, t_end)
        if _is_brief(network, evaluations, experiment.samples):
            return get_backend("numpy", threads)
        if method.table and method.table.adaptive and _is_brief(network, evaluations, samples=1):
            # Each sample must take the steps that it would take alone, on NumPy. A working set chooses others.
            return get_backend(name, threads, reference_steps=True)
    return get_backend(name, threads, job=_stepping_job(experiment, method, t_end, save_at))


def encoding_backend(name: str, threads: int | None, experiment: Experiment) -> Backend:
    """Nobody can count how long the ODE takes to settle, so only a layer that is minimised directly can be brief."""
    network = experiment.ideal
    may_be_brief = _may_be_brief(name, network) and not network.fed_back
    if may_be_brief and _is_brief(network, DESCENT_EVALUATIONS, experiment.samples):
        numpy = get_backend("numpy", threads)
        if all(paths.steady_path(numpy, population) is not paths.SETTLING for population in network.populations):
            return numpy
    job = Job(network, network.features, experiment.samples, DESCENT_EVALUATIONS, rows=2, in_float64=True)
    return get_backend(name, threads, job=job if _size_decides.get() else None)


def _stepping_job(experiment: Experiment, method: Method, t_end: float, save_at: SaveTimes) -> Job | None:
    """None for one that stays on the CPU: SciPy's solvers compute there, and only Numba skips between spikes."""
    table = method.table
    if table is None or experiment.conditions.clocked or not _size_decides.get():
        return None
    network = experiment.ideal
    if method.settle_tol is not None:
        t_end = min(t_end, SETTLING_TIME_CONSTANTS / float(network.rates.max()))
    # The leak's rate costs nothing to find, and errs towards the CPU.
    steps = min(_steps(experiment, method, t_end, float(network.rates.max())), method.max_steps or math.inf)
    features = experiment.features | {Stepping.ADAPTIVE if table.adaptive else Stepping.FIXED}
    return Job(network, features, experiment.samples, table.stages * steps, _saved_rows(save_at, steps))


def _saved_rows(save_at: SaveTimes, steps: float) -> float:
    """`save_at` has yet to be checked, which needs the back end."""
    if isinstance(save_at, str):
        return steps
    return min(int(save_at), MOST_STEPS) if isinstance(save_at, Integral) else length_hint(save_at, 1)


def _may_be_brief(name: str, network: Network) -> bool:
    if not (isinstance(name, str) and name == "auto" and _size_decides.get()):
        return False
    operators = [population.operator for population in network.populations]
    return sum(operator.neurons * operator.atoms.shape[1] for operator in operators) <= MOST_MULTIPLY_ADDS


def _is_brief(network: Network, evaluations: float, samples: int) -> bool:
    numbers = samples * (SAMPLE_OVERHEAD + network.footprint)
    return evaluations * (1 + numbers / NUMBERS_PER_UNIT) <= MOST_WORK


def _most_evaluations(experiment: Experiment, method: Method, t_end: float) -> float:
    """Of one sample. For an adaptive method it is an estimate."""
    network = experiment.ideal
    if method.table is None:
        return SCIPY_EVALUATIONS * _segments(experiment, t_end)
    if method.dt is None and network.can_chatter:
        return math.inf
    return method.table.stages * _steps(experiment, method, t_end, 0.0 if method.dt else network.fastest_rate)


def _steps(experiment: Experiment, method: Method, t_end: float, fastest_rate: float) -> float:
    """Of one sample, under a table. The rate matters only to an adaptive one."""
    segments = _segments(experiment, t_end)
    if method.dt is not None:
        return t_end / method.dt + segments
    assert method.table is not None
    steps_at_rest = t_end * fastest_rate / method.table.stability_limit
    steps_after_a_change = 2 * method.rtol ** (-1 / method.table.order)
    return steps_at_rest + segments * steps_after_a_change


def _segments(experiment: Experiment, t_end: float) -> int:
    return int(np.count_nonzero(experiment.changes <= t_end))
