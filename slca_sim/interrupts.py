"""Ctrl-C and SIGTERM: making them one thing, and keeping both out of work that must not be cut in two.

Only the main thread gets signals, so on any other thread these do nothing.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import NoReturn


class Terminated(KeyboardInterrupt):
    """SIGTERM, as a scheduler sends it. Whatever keeps work on Ctrl-C keeps it on this too."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Let SIGTERM raise `Terminated` instead of ending the process on the spot, unless the program handles it."""
    if not _is_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    with _handling(signal.SIGTERM, _terminate):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the block ends."""
    held: list[int] = []
    try:
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM) if _is_main_thread() else ():
                # None stands for a handler that was set outside Python, and could not be put back.
                if signal.getsignal(number) is not None:
                    stack.enter_context(_handling(number, lambda number, frame: held.append(number)))
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def _handling(number: int, handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    previous = signal.getsignal(number)
    try:
        signal.signal(number, handler)
        yield
    finally:
        signal.signal(number, previous)


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise Terminated


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
