"""A second process that generates machine code while this one, which Numba keeps busy in Python, writes the next unit.

It runs `machine_code.py` as a script, so it imports neither this package nor the user's `__main__`, and it writes no
file. Whatever goes wrong with it costs only time, since what it does not deliver is generated here.
"""

import os
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from slca_sim.backends.numba.runtime import machine_code
from slca_sim.backends.numba.runtime.machine_code import Processor, Unit


class Helper:
    """Units are offered one by one and collected at the end. The process starts with the first offer."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._process: subprocess.Popen[bytes] | None = None
        self._courier = ThreadPoolExecutor(1)
        self._offers: dict[str, Future[bytes | None]] = {}
        self._is_lost = not _can_start_python()

    def offer(self, unit: Unit) -> None:
        if self._process is None and not self._is_lost:
            self._start()
        if not self._is_lost:
            self._offers[unit.symbol] = self._courier.submit(self._exchange, unit)

    def collect(self, units: list[Unit]) -> dict[str, bytes]:
        """The object file of each. Those that the helper has not begun are generated here, the latest offer first."""
        order = {symbol: place for place, symbol in enumerate(self._offers)}
        objects = {}
        for unit in sorted(units, key=lambda unit: -order.get(unit.symbol, len(order))):
            offer = self._offers.get(unit.symbol)
            delivered = None if offer is None or offer.cancel() else offer.result()
            objects[unit.symbol] = delivered or machine_code.generate(unit, self._processor)
        return objects

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
        self._courier.shutdown(cancel_futures=True)
        if self._process is not None:
            with suppress(OSError):  # a request that was cut short can't be flushed
                self._process.__exit__(None, None, None)
            self._process.wait()

    def _start(self) -> None:
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", machine_code.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, map(str, sys.path)))},
            )
        except OSError:
            self._is_lost = True

    def _exchange(self, unit: Unit) -> bytes | None:
        assert self._process and self._process.stdin and self._process.stdout
        if self._is_lost:
            return None
        with suppress(OSError):
            pickle.dump((tuple(unit), tuple(self._processor)), self._process.stdin)
            self._process.stdin.flush()
            if content := machine_code.read_answer(self._process.stdout):
                return content
        self._is_lost = True
        return None


def _can_start_python() -> bool:
    """Where Python is embedded or frozen, `sys.executable` is the application itself."""
    return Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
