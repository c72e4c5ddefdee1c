"""Ctrl-C just before a chosen line of the package runs."""

import contextlib
import signal
import sys
from pathlib import Path


class Tripwire:
    """Notes each line that runs in `places`, and sends Ctrl-C before the one with index `at`.

    A place is a module's file and one of its functions, such as "train.py:train".
    """

    def __init__(self, places, at=None):
        self.places = set(places)
        self.at = at
        self.lines = []  # the place of each
        self._functions = {place.partition(":")[2] for place in places}

    @contextlib.contextmanager
    def armed(self):
        before = sys.gettrace()
        sys.settrace(self._enter)
        try:
            yield self
        finally:
            sys.settrace(before)

    def halfway(self, place):
        """A value for `at`: the middle one of the lines that have run in this place."""
        indices = [index for index, other in enumerate(self.lines) if other == place]
        return indices[len(indices) // 2]

    def _enter(self, frame, event, argument):
        return self._step if frame.f_code.co_name in self._functions and _place(frame) in self.places else None

    def _step(self, frame, event, argument):
        if event == "line":
            self.lines.append(_place(frame))
            if len(self.lines) - 1 == self.at:
                signal.raise_signal(signal.SIGINT)
        return self._step


def _place(frame):
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}"
