"""What `pytest -m gpu` adds, so that one try on a cluster's GPU node tells all that it can.

Such a node has few libraries and a short lease, and a kernel that faults or hangs takes its process with it.
"""

import faulthandler
import os
import sys
import time
from collections import defaultdict

import pytest

from slca_sim.backends.cupy import probe
from slca_sim.errors import BackendError

# The last test to start may take its whole time, which keeps the session under 9 minutes.
SESSION_SECONDS = 420
TEST_SECONDS = 100
DEADLINE = "SLCA_TEST_DEADLINE"  # the workers inherit it
OUT_OF_TIME = f"not started within {SESSION_SECONDS} s"
MOST_RESTARTS = 200
MESSAGE_LENGTH = 160
NEEDED = ("slca_sim", "tests", "cupy", "cupyx", "numpy", "scipy", "numba", "h5py")


class CardSession:
    def __init__(self, config):
        self.is_worker = hasattr(config, "workerinput")
        self.stderr = os.dup(sys.__stderr__.fileno())  # while a test runs, the real one is captured
        self.failures = defaultdict(list)
        self.late = 0
        self.has_failed = False
        config.option.continue_on_collection_errors = True
        if config.option.tbstyle == "auto":
            config.option.tbstyle = "short"
        if not self.is_worker:
            config.option.maxworkerrestart = MOST_RESTARTS
            os.environ[DEADLINE] = str(time.time() + SESSION_SECONDS)
            os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers already fill the cores

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session):
        if self.is_worker or session.config.option.collectonly:
            return
        try:
            probe.check_installation()
        except BackendError as error:
            pytest.exit(f"-m gpu needs a working GPU. {error}", returncode=1)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        if isinstance(collector, pytest.Module):
            collector.collect = _skipping_without_libraries(collector.collect, collector.nodeid)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.has_failed = False
        faulthandler.dump_traceback_later(TEST_SECONDS, file=self.stderr, exit=True)
        try:
            result = yield
        finally:
            faulthandler.cancel_dump_traceback_later()
        if self.is_worker and self.has_failed and _context_is_lost():
            os._exit(1)  # xdist starts another worker; here every later test would fail too
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self):
        if time.time() > float(os.environ[DEADLINE]):
            pytest.skip(OUT_OF_TIME)
        return (yield from _unless_a_library_is_missing())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        return (yield from _unless_a_library_is_missing())

    def pytest_collectreport(self, report):
        self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.has_failed = True
            self.failures[_message_of(report)].append(report.nodeid)
        elif report.skipped and OUT_OF_TIME in str(report.longrepr):
            self.late += 1

    def pytest_sessionfinish(self, session):
        if self.late and not self.is_worker:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter):
        """Last of all, since only the end of a long log may be kept."""
        yield
        if self.failures:
            terminalreporter.section("failures by message")
        for message, tests in sorted(self.failures.items(), key=lambda entry: len(entry[1])):
            terminalreporter.line(f"{len(tests)} x {message}\n    first in {tests[0]}")
        if self.late:
            terminalreporter.line(f"{self.late} tests were {OUT_OF_TIME}", red=True)


def _missing_library(error):
    """The name of one that the back end can do without, if its absence led to this error."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name:
            library = error.name.partition(".")[0]
            return None if library in NEEDED else library
        error = error.__cause__ or error.__context__
    return None


def _unless_a_library_is_missing():
    try:
        return (yield)
    except Exception as error:
        if library := _missing_library(error):
            pytest.skip(f"needs {library}")
        raise


def _skipping_without_libraries(collect, name):
    def collected():
        try:
            return collect()
        except Exception as error:
            if library := _missing_library(error):
                pytest.skip(f"{name} needs {library}", allow_module_level=True)
            raise

    return collected


def _context_is_lost():
    """After a fault in a kernel, CUDA answers every call with that same error."""
    try:
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()
    except (KeyError, AttributeError):  # the test failed before it came to the card
        return False
    except RuntimeError:
        return True
    return False


def _message_of(report):
    crash = getattr(report.longrepr, "reprcrash", None)
    text = str(report.longrepr).strip().splitlines()[-1] if crash is None else crash.message
    return " ".join(text.split())[:MESSAGE_LENGTH]
