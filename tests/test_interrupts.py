"""SIGTERM acts as Ctrl-C, and both wait for a critical section."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from slca_sim.interrupts import Terminated, stoppable, uninterrupted


def test_sigterm_raises_only_while_it_is_asked_to():
    with pytest.raises(Terminated), stoppable():
        signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_programs_own_handler_is_left_in_place():
    heard = []
    previous = signal.signal(signal.SIGTERM, lambda *arguments: heard.append(True))
    try:
        with stoppable():
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert heard


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_outermost_critical_section(number):
    done = []
    with pytest.raises(KeyboardInterrupt), stoppable(), uninterrupted():
        with uninterrupted():
            signal.raise_signal(number)
            done.append("inner")
        done.append("outer")
    assert done == ["inner", "outer"]


def test_other_threads_may_use_both():
    def work():
        with stoppable(), uninterrupted():
            return signal.getsignal(signal.SIGTERM)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == signal.SIG_DFL
