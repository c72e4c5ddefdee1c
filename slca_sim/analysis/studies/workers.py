"""Running the points of a sweep on this machine: in this process, or in others whose death it survives."""

import os
import re
import signal
import threading
import warnings
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from slca_sim.analysis.studies.point import Collector, Outcome, Task, run_point
from slca_sim.errors import BackendError
from slca_sim.interrupts import uninterrupted
from slca_sim.machine import thread_count

ATTEMPTS = 2  # a point that ends this many workers is taken for the cause


def run_here(tasks: Sequence[Task], collect: Collector) -> None:
    for task in tasks:
        collect(task, run_point(task))


def run_in_workers(tasks: Sequence[Task], collect: Collector, workers: int) -> None:
    """The points for the GPU come last, in one worker: each worker would hold a context on the same card."""
    _run_pool([task for task in tasks if not task.needs_gpu], collect, workers)
    _run_pool([task for task in tasks if task.needs_gpu], collect, workers=1)


def _run_pool(tasks: Sequence[Task], collect: Collector, workers: int) -> None:
    """The cores are shared out among the workers."""
    if not tasks:
        return
    workers = min(workers, len(tasks))
    threads = max(1, thread_count() // workers)
    pool = _Pool([replace(task, threads=threads) for task in tasks], collect)
    with warnings.catch_warnings():
        # loky replaces a worker whose memory has grown, which after a large point is no fault.
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted)", UserWarning)
        pool.run(workers)


class _Worker:
    """A process with an executor of its own. In a shared one, a death would fail every point under way."""

    def __init__(self) -> None:
        from loky import ProcessPoolExecutor

        self.executor = ProcessPoolExecutor(1, initializer=_prepare_worker, initargs=(os.getpid(),))

    def start(self, task: Task) -> None:
        from loky import BrokenProcessPool

        self.task = task
        try:
            self.future: Future[Outcome] = self.executor.submit(run_point, task)
        except BrokenProcessPool as death:  # between two points
            self.future = Future()
            self.future.set_exception(death)

    def stop(self) -> None:
        self.executor.shutdown(kill_workers=True)


class _Pool:
    def __init__(self, tasks: Sequence[Task], collect: Collector) -> None:
        self._waiting = deque(tasks)
        self._collect = collect
        self._busy: list[_Worker] = []
        self._ended: SimpleQueue[_Worker] = SimpleQueue()
        self._deaths: Counter[str] = Counter()  # by the key of the point

    def run(self, workers: int) -> None:
        """An interrupt gets through only between two steps, when every worker and result is accounted for."""
        try:
            for _ in range(workers):
                with uninterrupted():
                    self._employ(_Worker())
            while self._busy:
                worker = self._ended.get()
                with uninterrupted():
                    self._relieve(worker)
        finally:
            with uninterrupted():
                self._dismiss_all()

    def _dismiss_all(self) -> None:
        """Points under way are dropped, and are not failures. Those that had just ended are kept."""
        for worker in self._busy:
            worker.stop()
        for worker in self._busy:
            if worker.future.done() and worker.future.exception() is None:
                self._collect(worker.task, worker.future.result())

    def _employ(self, worker: _Worker) -> None:
        worker.start(self._waiting.popleft())
        self._busy.append(worker)
        worker.future.add_done_callback(lambda _: self._ended.put(worker))

    def _relieve(self, worker: _Worker) -> None:
        """Take what has become of the worker's point, and give the next one to it or to its successor."""
        task = worker.task
        future = worker.future
        fault = future.exception()
        self._busy.remove(worker)
        if fault or not self._waiting:
            worker.stop()
        else:
            self._employ(worker)
        if fault is None:
            self._collect(task, future.result())
            return
        self._note_death(task, fault)
        if self._waiting:
            self._employ(_Worker())

    def _note_death(self, task: Task, fault: BaseException) -> None:
        from loky.process_executor import TerminatedWorkerError

        if not isinstance(fault, TerminatedWorkerError):
            raise BackendError(
                f"workers: a worker process could not take a point ({fault}). Pass workers=0 (--workers 0) to run "
                "the points in this process."
            ) from fault
        self._deaths[task.key] += 1
        if self._deaths[task.key] < ATTEMPTS:
            self._waiting.appendleft(task)
            return
        # loky tells the exit code only in its message, as in "{SIGKILL(-9)}".
        code = re.search(r"\((-?\d+)\)\}", str(fault))
        how = f" (exit code {code[1]})" if code else ""
        self._collect(task, Outcome(failure=f"its worker died {ATTEMPTS} times{how}; it may have run out of memory"))


def _prepare_worker(parent: int) -> None:
    # A terminal and a scheduler signal every process of the job. Stopping is the parent's to do.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed can't stop its workers, and loky's would wait for ever."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)
