"""Threads that work on one sample. All run the same code: they share out each stage's tasks, and meet after it."""

from typing import NamedTuple

from slca_sim.backends.numba.runtime.counters import add_to, read_counter, wait
from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.structs import Ints, integers
from slca_sim.backends.numba.runtime.threads import Queue, is_set, take


class Team(NamedTuple):
    """One thread's view of its team."""

    size: int
    leads: bool  # this thread does what can't be shared
    taken: Ints  # one counter, of the stage's tasks
    arrived: Ints  # one counter, of the threads that have finished the stage
    stages: Ints  # one counter, of the stages that all have finished
    stop: Ints  # the flag of the job's queue

    @classmethod
    def views(cls, size: int, queue: Queue) -> list["Team"]:
        leader = cls(size=size, leads=True, taken=integers(1), arrived=integers(1), stages=integers(1), stop=queue.stop)
        return [leader, *[leader._replace(leads=False)] * (size - 1)]


@inlined
def claim(team: Team, tasks: int) -> int:
    """The next of the stage's tasks, or NO_WORK."""
    return take(Queue(length=tasks, taken=team.taken, stop=team.stop), 1)


@routine
def meet(team: Team) -> None:
    """End a stage: wait for the others, unless the job is stopped."""
    stage = read_counter(team.stages)
    if add_to(team.arrived, 1) == team.size - 1:
        team.arrived[0] = 0
        team.taken[0] = 0
        add_to(team.stages, 1)
    waits = 0
    while read_counter(team.stages) == stage and not is_set(team.stop):
        waits = wait(waits)
