"""The back end and the dtype are fixtures, so that one suite checks every combination.

The CuPy back end takes each of its two paths in turn: over the stand-in of tests/support/cuda, except in tests that
are marked `long`, and on a real GPU under `pytest -m gpu`.
"""

import os
import re
import signal

import pytest

from slca_sim import backends
from slca_sim.backends import cupy as gpu
from slca_sim.backends import paths
from slca_sim.simulation import brief_jobs
from tests.support.cuda.stand_in import StandIn
from tests.support.real_card import CardSession

os.environ.setdefault("MPLBACKEND", "Agg")

# What the back end offers for stepping. Left to itself, it takes the block path wherever it can.
OFFERS = {"block": gpu.CupyBackend.stepping_paths, "array": lambda *job: (paths.GPU_ARRAY,)}
CARDS = [
    *(pytest.param(f"stand_in-{path}", marks=pytest.mark.stand_in) for path in OFFERS),
    *(pytest.param(f"gpu-{path}", marks=pytest.mark.gpu) for path in OFFERS),
]


def pytest_configure(config):
    config.addinivalue_line("markers", "stand_in: runs the CuPy back end on the CPU")
    if _asks_for_a_gpu(config):
        config.pluginmanager.register(CardSession(config))


def _asks_for_a_gpu(config):
    return re.search(r"(?<!not )\bgpu\b", config.option.markexpr) is not None


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        return not {"long", "stand_in"} <= marks and ("gpu" not in marks or _asks_for_a_gpu(config))

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session", autouse=True)
def _auto_is_numba():
    """Tests that name no back end do the same on every machine, whether or not it has CuPy, and however brief."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "_automatic", lambda job, threads: "numba")
        patch.setattr(brief_jobs, "MOST_WORK", -1)
        yield


@pytest.fixture
def stand_in(monkeypatch):
    """A function that puts a `StandIn` with these options in CuPy's place. `path` is that of its steps."""

    def install(path=None, **options):
        _trust_the_card(monkeypatch, path or "block")
        return StandIn(**options).install(monkeypatch)

    return install


def _trust_the_card(monkeypatch, path):
    """The probe has tests of its own, and its failure would hide what all the others have to say."""
    monkeypatch.setattr(gpu, "obstacle", lambda: None)
    monkeypatch.setattr(gpu.CupyBackend, "stepping_paths", OFFERS[path])


def _cupy(request, **options):
    kind, path = request.param.split("-")
    if kind == "stand_in":
        request.getfixturevalue("stand_in")(path, **options)
    else:
        _trust_the_card(request.getfixturevalue("monkeypatch"), path)
    return "cupy"


@pytest.fixture(params=["numpy", "numba", *CARDS])
def backend(request):
    return request.param if request.param in backends.BACKENDS else _cupy(request)


@pytest.fixture(params=CARDS)
def cupy_backend(request):
    """As `backend`, but CuPy alone, and the stand-in has whole warps, two to a block."""
    return _cupy(request, warp=32, threads=64)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_is_heard():
    """A shell starts a background job with Ctrl-C ignored, which its children inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
