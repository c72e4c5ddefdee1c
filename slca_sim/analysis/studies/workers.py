"""Where the points of a sweep run: in local processes, or on a Dask cluster. Both survive the death of a worker."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from queue import Empty, SimpleQueue
from typing import Any

from slca_sim import checks
from slca_sim.analysis.studies.inputs import Problem
from slca_sim.analysis.studies.point import Outcome, Task, run_point
from slca_sim.errors import ArgumentError, BackendError
from slca_sim.machine import thread_count

Job = tuple[Task, Problem]
Results = Generator[tuple[Task, Outcome], None, None]
ATTEMPTS = 2  # a point that ends this many workers is taken for the cause
CONNECT_SECONDS = 10
PATIENCE = 20  # seconds without any worker, before the user is told


def run_here(jobs: Sequence[Job]) -> Results:
    for task, problem in jobs:
        yield task, run_point(task, problem)


class _Worker:
    """A process with a pipe of its own. In a shared pool, one death would fail every point under way."""

    def __init__(self) -> None:
        # A forked process would inherit neither CUDA nor the threads of BLAS and Numba in working order.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.job: tuple[Job, int] | None = None  # with its attempt

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        pipe.send(None)
        while True:
            pipe.send(run_point(*pipe.recv()))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def run_locally(jobs: Sequence[Job], workers: int) -> Results:
    """The cores are shared out among the workers."""
    queue = deque((job, 1) for job in jobs)
    pool = list[_Worker]()
    threads = max(1, thread_count() // max(1, min(workers, len(jobs))))
    try:
        while queue or any(worker.job for worker in pool):
            while len(pool) < workers and len(queue) > sum(worker.job is None for worker in pool):
                pool.append(_Worker())
            ready = wait([worker.pipe for worker in pool])
            for worker in [worker for worker in pool if worker.pipe in ready]:
                try:
                    outcome = worker.pipe.recv()
                except (EOFError, OSError):
                    outcome = _died(worker, queue)
                    pool.remove(worker)
                finished = worker.job
                worker.job = None
                if worker in pool and queue:
                    worker.job = queue.popleft()
                    task, problem = worker.job[0]
                    with suppress(OSError):  # the next read tells of its death
                        worker.pipe.send((replace(task, threads=threads), problem))
                elif worker in pool:
                    worker.stop()
                    pool.remove(worker)
                if finished and outcome:
                    yield finished[0][0], outcome
    finally:
        for worker in pool:
            worker.stop()


def _died(worker: _Worker, queue: deque[tuple[Job, int]]) -> Outcome | None:
    worker.process.join(5)
    code = worker.process.exitcode
    worker.stop()
    if worker.job is None:
        if code is not None and code < 0:
            return None  # killed from outside while it started
        raise BackendError(
            "workers: a worker process could not start. In a script, call sweep under `if __name__ == '__main__':`, "
            "or pass workers=0 to run the points in this process."
        )
    job, attempt = worker.job
    if attempt < ATTEMPTS:
        queue.appendleft((job, attempt + 1))
        return None
    return Outcome(f"its worker died {ATTEMPTS} times (exit code {code}); it may have run out of memory")


class _Parcel:
    """Keeps Dask from looking into, and rebuilding, the dataclasses that a task carries."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _deliver(parcel: _Parcel) -> _Parcel:
    return parcel


def _run_parcels(task: _Parcel, problem: _Parcel) -> Outcome:
    return run_point(task.value, problem.value)


def run_on_dask(jobs: Sequence[Job], scheduler: str) -> Results:
    """Dask reruns the work of a worker that dies, and gives up on a point that ends several."""
    client = _connect(scheduler)
    from distributed import KilledWorker

    with client:
        shared = {}
        pending = {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            for task, problem in jobs:
                # As a task, a problem outlives the workers that hold it. Scattered data would not.
                if problem not in shared:
                    shared[problem] = client.submit(_deliver, _Parcel(problem), pure=False)
                pending[
                    client.submit(_run_parcels, _Parcel(replace(task, remote=True)), shared[problem], pure=False)
                ] = task
        done: SimpleQueue[Any] = SimpleQueue()
        for future in pending:
            future.add_done_callback(done.put)
        while pending:
            try:
                future = done.get(timeout=PATIENCE)
            except Empty:
                _check_cluster(client, scheduler)
                continue
            try:
                outcome = future.result()
            except KilledWorker:
                outcome = Outcome("every worker that took it died; it may have run out of memory")
            except Exception as error:
                if client.status != "running" or future.cancelled():
                    raise _lost(scheduler) from None
                outcome = Outcome(f"{type(error).__name__} on a worker: {error}. Is this slca_sim installed there?")
            yield pending.pop(future), outcome
            future.release()


def _check_cluster(client: Any, scheduler: str) -> None:
    if client.status != "running":
        raise _lost(scheduler)
    with suppress(OSError):
        if not client.nthreads():
            checks.warn(f"scheduler {scheduler} has no workers; the sweep waits for one")


def _connect(scheduler: str) -> Any:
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
