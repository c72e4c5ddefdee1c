"""What is asked of the card once and kept, and what happens when CUDA has no memory outside CuPy's pool."""

import configparser
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.cupy import keeping
from slca_sim.errors import ResourceError
from tests.support.problems import close, random_problem

EULER = {"method": "euler", "dt": 0.1, "record": "u", "save_at": 3}
ROOT = Path(__file__).parents[3]


def cuda_error(status):
    def fail(*arguments, **options):
        error = RuntimeError(f"CUDA's error {status}")
        error.status = status
        raise error

    return fail


def test_the_driver_describes_the_card_once(stand_in, monkeypatch):
    runtime = stand_in().cupy.cuda.runtime
    first = slca.simulate(*random_problem(), 0.2, backend="cupy", **EULER)
    monkeypatch.delattr(runtime, "getDeviceProperties")
    second = slca.simulate(*random_problem(), 0.2, backend="cupy", **EULER)
    assert second.config["hardware"] == first.config["hardware"]


JOBS = {
    "simulate": lambda layer, x, backend: slca.simulate(layer, x, 0.5, backend=backend, **EULER).u,
    "encode": lambda layer, x, backend: slca.encode(layer, x, tol=1e-12, backend=backend).a,
    "gradient": lambda layer, x, backend: slca.basis_gradient(layer, x, steps=9, dt=0.2, backend=backend)[1],
}


@pytest.mark.parametrize("path", ["block", "array"])
@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_the_weights_stay_on_the_card_for_as_long_as_the_basis_is_the_same(stand_in, monkeypatch, path, job):
    cupy = stand_in(path).cupy
    layer, x = random_problem()
    other, _ = random_problem(seed=1)
    job(layer, x, "cupy")
    uploads = []
    monkeypatch.setattr(cupy, "array", lambda a, up=cupy.array, **how: uploads.append(a.size) or up(a, **how))
    for model, is_new in ((layer, False), (replace(layer, lam=0.5), False), (other, True), (layer, False)):
        uploads.clear()
        close(job(model, x, "cupy"), job(model, x, "numpy"), 1e-5)
        assert (layer.basis.size in uploads) == is_new


def test_what_is_kept_follows_the_values_of_its_source():
    store = keeping.Store()
    source = np.ones(3)
    view = source[:]
    view.flags.writeable = False
    assert store.get("sum", view, source.sum) == 3
    assert store.get("sum", np.ones(3), pytest.fail) == 3
    source[0] = 5
    assert store.get("sum", view, source.sum) == 7
    assert store.get("most", view, source.max) == 5
    assert store.get("sum", source.astype(np.float32), lambda: "single") == "single"


def test_the_least_recently_used_gives_way(monkeypatch):
    sources = [np.full(10, value) for value in (1.0, 2.0, 3.0)]
    monkeypatch.setattr(keeping, "MOST_BYTES", 4 * sources[0].nbytes)
    store = keeping.Store()
    built = []
    for index in (0, 1, 0, 2, 0, 1):
        store.get("copy", sources[index], lambda index=index: built.append(index) or sources[index].copy())
    assert built == [0, 1, 2, 1]


@pytest.mark.parametrize("path", ["block", "array"])
def test_a_run_goes_on_without_pinned_memory(stand_in, monkeypatch, path):
    monkeypatch.setattr(stand_in(path).cupyx, "empty_pinned", cuda_error(2))
    found, expected = (slca.simulate(*random_problem(), 0.5, backend=name, **EULER) for name in ("cupy", "numpy"))
    close(found.u, expected.u, 1e-12)
    close(found.final_u, expected.final_u, 1e-12)


@pytest.mark.parametrize(("status", "kind"), [(2, ResourceError), (700, RuntimeError)])
def test_only_cudas_lack_of_memory_is_called_that(stand_in, monkeypatch, status, kind):
    monkeypatch.setattr(stand_in().cupy.cuda, "Stream", cuda_error(status))
    with pytest.raises(kind, match=f"CUDA's error {status}") as raised:
        slca.simulate(*random_problem(), 0.5, backend="cupy", **EULER)
    assert type(raised.value) is kind


def test_the_extras_ask_for_the_cupy_that_ci_checks_against():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", "utf-8")
    checked = re.search(r"cupy-cuda13x==(\d+\.\d+)", (ROOT / ".ci/run").read_text("utf-8"))[1]
    assert all(setup["options.extras_require"][extra].endswith(f">={checked}") for extra in ("cuda12", "cuda13"))
