"""Choosing a back end: what `auto` takes and says, and what `cupy` says when it can't run."""

import multiprocessing
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import backends
from slca_sim.backends import _automatic, cupy, get_backend, list_backends
from slca_sim.backends.cupy import kernels, probe
from slca_sim.backends.workload import Job
from slca_sim.errors import BackendError
from slca_sim.model.experiment import Experiment
from tests.support.cuda.stand_in import StandIn
from tests.support.cuda.strict_array import ndarray
from tests.support.problems import random_problem


@pytest.fixture(autouse=True)
def undecided(monkeypatch):
    monkeypatch.setattr(backends, "_automatic", _automatic)
    caches = backends._announce_fallback, probe._verdict
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.fixture
def large():
    """A job that would take the CPU days."""
    network = Experiment(*random_problem()).ideal
    return Job(network, network.features, samples=10**6, evaluations=10**9)


def raising(error):
    def fail(*args, **options):
        raise error

    return fail


def test_auto_without_cupy_is_quiet(monkeypatch, large):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert get_backend(job=large).name == "numba"


def test_a_job_that_stays_on_the_cpu_does_not_import_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    script = """
import sys
import numpy as np
import slca_sim as slca
sys.path.insert(0, sys.argv[1])
layer = slca.Layer(np.eye(128)[:, None], lam=0.5)
assert slca.simulate(layer, np.ones(128), 1.0).config["backend"] == "numba"
assert "slca_sim.backends.cupy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


class Chosen(Exception):
    pass


DENSE = slca.Layer(np.ones((256, 4, 784), np.float32) / 28, lam=1.0)
UNEVEN = slca.Layer(DENSE.basis, lam=1.0, tau=np.linspace(1, 2, 256))
STROKES = slca.ConvLayer(np.ones((64, 2, 8, 8, 1), np.float32) / 8, lam=1.0, stride=2)
EULER = {"t_end": 40, "method": "euler", "dt": 0.001, "save_at": 1}
MANY = (1024, 784)


@pytest.mark.parametrize(
    ("model", "shape", "options", "expected"),
    [
        (DENSE, MANY, EULER, "cupy"),
        (DENSE, (1, 784), EULER | {"t_end": 4e4}, "numba"),
        (DENSE, MANY, EULER | {"t_end": 0.4}, "numba"),
        (DENSE, MANY, EULER | {"max_steps": 400}, "numba"),
        (DENSE, MANY, EULER | {"threads": 256}, "numba"),
        (DENSE, MANY, EULER | {"save_at": "steps"}, "numba"),
        (DENSE, MANY, EULER | {"delay": 0.1}, "numba"),
        (DENSE, MANY, {"t_end": 1e6}, "cupy"),
        (DENSE, MANY, {"t_end": 1e6, "settle_tol": 1e-3}, "numba"),
        (DENSE, MANY, {"t_end": 1e6, "method": "scipy:RK45"}, "numba"),
        # Numba skips silent groups in the first, and can't in the second.
        (UNEVEN, MANY, EULER | {"t_end": 0.8}, "numba"),
        (UNEVEN, MANY, {"t_end": 600, "save_at": 1}, "cupy"),
        (STROKES, (1, 28, 28), EULER, "numba"),
        (STROKES, (1, 512, 512), EULER, "cupy"),
        (DENSE, MANY, {}, "numba"),
        (STROKES, (16, 512, 512), {"threads": 1}, "cupy"),
    ],
)
def test_the_counted_work_decides(monkeypatch, model, shape, options, expected):
    """Without a `t_end`, the job is `encode`."""

    def choose_and_stop(job, threads):
        raise Chosen(_automatic(job, threads))

    StandIn().install(monkeypatch)
    monkeypatch.setattr(cupy, "obstacle", lambda: None)
    monkeypatch.setattr(backends, "_automatic", choose_and_stop)
    job = slca.simulate if "t_end" in options else slca.encode
    with pytest.raises(Chosen, match=expected):
        job(model, np.ones(shape, np.float32), **{"threads": 4} | options)


@pytest.mark.parametrize(
    "job",
    [
        lambda *problem: slca.simulate(*problem, 0.2),
        slca.encode,
        lambda *problem: slca.basis_gradient(*problem, steps=2, dt=0.1),
        lambda *problem: slca.vjp(*problem, np.ones((6, 2)), steps=2),
    ],
    ids=["simulate", "encode", "basis_gradient", "vjp"],
)
def test_each_kind_of_job_can_go_to_the_card(stand_in, monkeypatch, job):
    card = stand_in()
    monkeypatch.setattr(Job, "suits_the_card", lambda job, threads: True)
    job(*random_problem())
    assert card.work


def test_a_feature_that_the_card_lacks_stays_on_the_cpu(large):
    assert large.suits_the_card(threads=4)
    assert not replace(large, features=large.features | {"a novel term"}).suits_the_card(threads=4)


def choices(job):
    """What `auto` takes and says, and what `cupy` says."""
    with warnings.catch_warnings(record=True, action="always") as said, pytest.raises(BackendError) as refusal:
        automatic = get_backend(job=job).name
        get_backend("cupy")
    return automatic, str(said[0].message), str(refusal.value)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_worker_that_is_forked_after_cuda_has_started(monkeypatch, large):
    StandIn().install(monkeypatch)
    monkeypatch.setattr(probe, "match_reference", lambda backend: None)
    assert get_backend(job=large).name == "cupy"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        automatic, warning, refusal = pool.apply_async(choices, [large]).get(60)
    assert automatic == "numba" and "using Numba" in warning
    assert "forked after CUDA had started" in refusal and "spawn" in refusal
    assert get_backend(job=large).name == "cupy"


class CUDARuntimeError(RuntimeError):
    status = probe.NOT_INITIALISED


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendError, match="^backend 'cupy' is not available: CuPy is not installed.*cupy-cuda13x"):
        get_backend("cupy")
    listed = {one.name: one for one in list_backends()}
    assert [one.available for one in listed.values()] == [True, True, False]
    assert listed["cupy"].reason.startswith("CuPy is not installed") and listed["numba"].hardware["cpu"]


def test_a_cupy_that_fails_to_import(monkeypatch, tmp_path, large):
    (tmp_path / "cupy.py").write_text("raise ImportError('\\n=====\\nlibcudart.so.13 is missing\\n=====')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(slca.SlcaWarning, match=r"can't be imported \(ImportError: libcudart.so.13 is missing\)"):
        assert get_backend(job=large).name == "numba"


def test_auto_takes_a_card_that_matches_the_reference_on_both_paths(monkeypatch, large):
    card = StandIn(warp=32, threads=512).install(monkeypatch)
    assert get_backend(job=large).name == "cupy"
    launches = dict(card.launches)
    assert launches["block_steps"] and launches["array_stage"]
    assert list_backends()[2].available and card.launches == launches


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "message"),
    [
        (lambda cuda: cuda.runtime, "getDeviceCount", raising(RuntimeError("InsufficientDriver")), "NVIDIA driver"),
        (lambda cuda: cuda.runtime, "getDeviceCount", lambda: 0, "no GPU"),
        (lambda cuda: cuda.runtime, "getDeviceCount", raising(CUDARuntimeError()), "forked after another library"),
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
    ids=["driver", "device", "fork", "nvrtc", "cublas", "compile", "wrong"],
)
def test_a_broken_card(monkeypatch, large, owner, name, replacement, message):
    monkeypatch.setattr(owner(StandIn().install(monkeypatch).cupy.cuda), name, replacement)
    with pytest.warns(slca.SlcaWarning, match=f"^backend: using Numba.*{message}.*backend='numba'") as said:
        chosen = [type(get_backend(job=large)) for _ in range(2)]
    assert len(said) == 1 and chosen == [type(get_backend("numba"))] * 2
    with pytest.raises(slca.SlcaError, match=f"^backend 'cupy' is not available.*{message}"):
        get_backend("cupy")
