"""Measures one library's rows in a process of its own, so that a crash or a hang loses one row and no time limit."""

import multiprocessing
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

from gpu_entrants import Entry, Row, measure

MOST_ROW_SECONDS = 90
REASON_LENGTH = 200
OUT_OF_TIME = "out of time; raise --minutes"
# After one of these, CUDA answers every call of that process with the same error.
LASTING_FAULTS = ("illegal", "misaligned", "launch failure", "launch_failed", "device-side assert", "capture")


def measured(entries: Sequence[Entry], on_gpu: bool, deadline: float) -> Iterator[Row]:
    """A row for each entry, with a `reason` if it failed. `deadline` is by `time.monotonic`."""
    waiting = deque(entries)
    while waiting and time.monotonic() < deadline:
        yield from _in_one_process(waiting, on_gpu, deadline)
    for entry in waiting:
        yield entry.heading | {"reason": OUT_OF_TIME}


def _in_one_process(waiting: deque[Entry], on_gpu: bool, deadline: float) -> Iterator[Row]:
    """Takes entries from `waiting` for as long as the process is of use."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(list(waiting), on_gpu, sender))
    process.start()
    sender.close()
    try:
        is_usable = True
        while waiting and is_usable:
            row, is_usable = _receive(receiver, process, deadline)
            yield waiting.popleft().heading | row
    finally:
        process.kill()
        process.join()


def _receive(receiver: Connection, process: multiprocessing.Process, deadline: float) -> tuple[Row, bool]:
    """The next row, and whether the process can go on."""
    left = max(deadline - time.monotonic(), 0)
    if not receiver.poll(min(left, MOST_ROW_SECONDS)):
        return {"reason": OUT_OF_TIME if left < MOST_ROW_SECONDS else f"stopped after {MOST_ROW_SECONDS} s"}, False
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        return {"reason": f"its process died with exit code {process.exitcode}"}, False


def _serve(entries: list[Entry], on_gpu: bool, sender: Connection) -> None:
    sys.stdout = sys.stderr  # the report alone goes to standard output
    for entry in entries:
        try:
            sender.send((measure(entry, on_gpu), True))
        except Exception as fault:
            traceback.print_exc()
            message = " ".join(f"{type(fault).__name__}: {fault}".split())
            is_lasting = any(words in message.lower() for words in LASTING_FAULTS)
            sender.send(({"reason": message[:REASON_LENGTH]}, not is_lasting))
