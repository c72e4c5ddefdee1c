"""The back end and the dtype are fixtures, so that one suite checks every combination.

The CuPy back end takes each of its two paths in turn: over the stand-in of tests/support/cuda, except in tests that
are marked `long`, and on a real GPU under `pytest -m gpu`.
"""

import os
import signal

import pytest

from slca_sim import backends
from slca_sim.backends import cupy as gpu
from slca_sim.simulation import brief_jobs
from tests.support.cuda.stand_in import StandIn

os.environ.setdefault("MPLBACKEND", "Agg")

BLOCK_SAMPLES = {"block": 2**62, "array": 0}
CARDS = [
    *(pytest.param(f"stand_in-{path}", marks=pytest.mark.stand_in) for path in BLOCK_SAMPLES),
    *(pytest.param(f"gpu-{path}", marks=pytest.mark.gpu) for path in BLOCK_SAMPLES),
]


def pytest_configure(config):
    config.addinivalue_line("markers", "stand_in: runs the CuPy back end on the CPU")


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        return not {"long", "stand_in"} <= marks and ("gpu" not in marks or "gpu" in config.option.markexpr)

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session", autouse=True)
def _auto_is_numba():
    """Tests that name no back end do the same on every machine, whether or not it has CuPy, and however brief."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "_automatic", lambda: "numba")
        patch.setattr(brief_jobs, "MOST_WORK", -1)
        yield


@pytest.fixture
def stand_in(monkeypatch):
    """A function that puts a `StandIn` with these options in CuPy's place. `path` overrules the size of the batch."""

    def install(path=None, **options):
        monkeypatch.setattr(gpu, "obstacle", lambda: None)  # the probe has tests of its own
        if path:
            monkeypatch.setattr(gpu.launches, "MOST_BLOCK_SAMPLES", BLOCK_SAMPLES[path])
        return StandIn(**options).install(monkeypatch)

    return install


def _cupy(request, **options):
    kind, path = request.param.split("-")
    if kind == "stand_in":
        request.getfixturevalue("stand_in")(path, **options)
    elif reason := gpu.obstacle():
        pytest.exit(f"-m gpu needs a working GPU. {reason}", returncode=1)
    else:
        request.getfixturevalue("monkeypatch").setattr(gpu.launches, "MOST_BLOCK_SAMPLES", BLOCK_SAMPLES[path])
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
