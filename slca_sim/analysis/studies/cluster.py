"""Running the points of a sweep on a Dask cluster, which reruns the work of a worker that dies."""

import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from slca_sim import checks
from slca_sim.analysis.studies.inputs import Problem
from slca_sim.analysis.studies.point import Collector, Outcome, Task, run_point
from slca_sim.errors import ArgumentError, BackendError
from slca_sim.interrupts import uninterrupted
from slca_sim.storage import files

if TYPE_CHECKING:
    from distributed import Client, Future

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 20  # without any worker, before the user is told
STOPPING_SECONDS = 5  # to fetch a finished point after an interrupt

Value = TypeVar("Value")


class _Parcel(Generic[Value]):
    """Keeps Dask from looking into, and rebuilding, the dataclasses that a task carries."""

    def __init__(self, value: Value) -> None:
        self.value = value


class _Reply(NamedTuple):
    outcome: Outcome
    trajectory: bytes | None = None  # a worker may not see the sweep's folder, so it sends the file back


def run_on_cluster(tasks: Sequence[Task], collect: Collector, scheduler: str) -> None:
    with _connect(scheduler) as client:
        pending = _submit(client, tasks)
        ended: SimpleQueue[Future] = SimpleQueue()
        for future in pending:
            future.add_done_callback(ended.put)

        def take(future: "Future", timeout: float | None = None) -> None:
            reply = _reply(client, future, scheduler, timeout)
            with uninterrupted():
                _deliver(pending.pop(future), reply, collect)
                future.release()

        try:
            while pending:
                try:
                    take(ended.get(timeout=PATIENCE_SECONDS))
                except Empty:
                    _check_cluster(client, scheduler)
        except KeyboardInterrupt:
            # Keep what has ended, unless the cluster has been stopped as well.
            with suppress(BackendError):
                for future in [future for future in pending if future.status == "finished"]:
                    take(future, STOPPING_SECONDS)
            raise


def _submit(client: "Client", tasks: Sequence[Task]) -> "dict[Future, Task]":
    """Each problem is sent once, however many points share it."""
    problems = {}
    pending = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        for task in tasks:
            # As the result of a task, a problem outlives the workers that hold it. Scattered data would not.
            if task.problem not in problems:
                problems[task.problem] = client.submit(_hold, _Parcel(task.problem), pure=False)
            bare = replace(task, problem=None)  # type: ignore[arg-type]
            pending[client.submit(_run_remotely, _Parcel(bare), problems[task.problem], pure=False)] = task
    return pending


def _hold(problem: _Parcel[Problem]) -> _Parcel[Problem]:
    return problem


def _run_remotely(bare: _Parcel[Task], problem: _Parcel[Problem]) -> _Reply:
    task = replace(bare.value, problem=problem.value)
    if task.trajectory is None:
        return _Reply(run_point(task))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.h5")
        outcome = run_point(replace(task, trajectory=path))
        return _Reply(outcome, None if outcome.failure else path.read_bytes())


def _reply(client: "Client", future: "Future", scheduler: str, timeout: float | None) -> _Reply:
    from distributed import KilledWorker

    try:
        return future.result(timeout)
    except KilledWorker:
        failure = "every worker that took it died; it may have run out of memory"
    except Exception as error:
        if client.status != "running" or future.cancelled() or isinstance(error, TimeoutError):
            raise _lost(scheduler) from None
        failure = f"{type(error).__name__} on a worker: {error}. Is this slca_sim installed there?"
    return _Reply(Outcome(failure=failure))


def _deliver(task: Task, reply: _Reply, collect: Collector) -> None:
    if task.trajectory and reply.trajectory:
        with files.atomic_path(task.trajectory, overwrite=True) as path:
            path.write_bytes(reply.trajectory)
    collect(task, reply.outcome)


def _check_cluster(client: "Client", scheduler: str) -> None:
    if client.status != "running":
        raise _lost(scheduler)
    with suppress(OSError):
        if not client.nthreads():
            checks.warn(f"scheduler {scheduler} has no workers; the sweep waits for one")


def _connect(scheduler: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise BackendError("scheduler needs Dask: pip install 'dask[distributed]'") from None
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise ArgumentError(f"scheduler must be an address such as tcp://HOST:8786, not {scheduler!r}")
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BackendError(f"scheduler {scheduler} can't be reached: {error}") from None


def _lost(scheduler: str) -> BackendError:
    return BackendError(f"scheduler {scheduler} was lost. The finished points are kept; run the sweep again.")
