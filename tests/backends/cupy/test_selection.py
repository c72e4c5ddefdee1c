"""Choosing a back end: what `auto` takes and says, and what `cupy` says when it can't run."""

import subprocess
import sys

import pytest

import slca_sim as slca
from slca_sim import backends
from slca_sim.backends import _automatic, cupy, get_backend, list_backends
from slca_sim.backends.cupy import kernels
from slca_sim.errors import BackendError
from tests.support.cuda.stand_in import StandIn
from tests.support.cuda.strict_array import ndarray


@pytest.fixture(autouse=True)
def undecided(monkeypatch):
    monkeypatch.setattr(backends, "_automatic", _automatic)
    caches = _automatic, cupy.obstacle
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


def raising(error):
    def fail(*args, **options):
        raise error

    return fail


def test_auto_without_cupy_is_quiet_and_loads_nothing():
    script = """
import sys, warnings
from slca_sim.backends import _automatic
sys.modules["cupy"] = None
warnings.simplefilter("error")
assert _automatic() == "numba" and "slca_sim.backends.cupy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendError, match="^backend 'cupy' is not available: CuPy is not installed.*cupy-cuda13x"):
        get_backend("cupy")
    listed = {one.name: one for one in list_backends()}
    assert [one.available for one in listed.values()] == [True, True, False]
    assert listed["cupy"].reason.startswith("CuPy is not installed") and listed["numba"].hardware["cpu"]


def test_a_cupy_that_fails_to_import(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('\\n=====\\nlibcudart.so.13 is missing\\n=====')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(slca.SlcaWarning, match=r"can't be imported \(ImportError: libcudart.so.13 is missing\)"):
        assert _automatic() == "numba"


def test_auto_takes_a_card_that_matches_the_reference_on_both_paths(monkeypatch):
    card = StandIn(warp=32, threads=512).install(monkeypatch)
    assert get_backend("auto").name == "cupy"
    launches = dict(card.launches)
    assert launches["block_steps"] and launches["array_stage"]
    assert list_backends()[2].available and card.launches == launches


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "message"),
    [
        (lambda cuda: cuda.runtime, "getDeviceCount", raising(RuntimeError("InsufficientDriver")), "NVIDIA driver"),
        (lambda cuda: cuda.runtime, "getDeviceCount", lambda: 0, "no GPU"),
        (lambda cuda: cuda.nvrtc, "getVersion", raising(OSError("no libnvrtc")), r"NVRTC.*\[ctk\]"),
        (lambda cuda: ndarray, "dot", raising(ImportError("no libcublas")), r"cuBLAS.*\[ctk\]"),
        (lambda cuda: kernels, "source", raising(RuntimeError("no compile")), "failed on a test problem"),
        (
            lambda cuda: cupy.wiring.DenseWiring,
            "inflow",
            lambda *args: args[-1].__setitem__(..., 0),
            "array path differs",
        ),
    ],
    ids=["driver", "device", "nvrtc", "cublas", "compile", "wrong"],
)
def test_a_broken_card(monkeypatch, owner, name, replacement, message):
    monkeypatch.setattr(owner(StandIn().install(monkeypatch).cupy.cuda), name, replacement)
    with pytest.warns(slca.SlcaWarning, match=f"^backend: using Numba.*{message}.*backend='numba'") as said:
        chosen = [type(get_backend("auto")) for _ in range(2)]
    assert len(said) == 1 and chosen == [type(get_backend("numba"))] * 2
    with pytest.raises(slca.SlcaError, match=f"^backend 'cupy' is not available.*{message}"):
        get_backend("cupy")
