"""The steady state and the gradient, which run the reference's own code on the card, feature by feature."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import get_backend, paths
from slca_sim.backends.cupy import set_adjoint, set_descent, set_implicit
from slca_sim.model.layers import population_of
from tests.backends.test_paths import claims, job_with, names
from tests.support.problems import close, random_problem

# Neither depends on the path that steps.
pytestmark = pytest.mark.parametrize(
    "cupy_backend",
    [pytest.param("stand_in-array", marks=pytest.mark.stand_in), pytest.param("gpu-array", marks=pytest.mark.gpu)],
    indirect=True,
)


@pytest.fixture(autouse=True)
def _without_sets(monkeypatch):
    """A dense layer would take the kernels that test_sets.py has."""
    for module in (set_adjoint, set_descent, set_implicit):
        monkeypatch.setattr(module, "suits", lambda *job: False)


def each_feature(path, *, stacked=False):
    """Those that one layer has, or else those that need a hierarchy."""
    single = [one for one in claims(path) if len(one) == 1]
    chosen = [one for one in single if isinstance(job_with(one).model, slca.Hierarchy) == stacked]
    return pytest.mark.parametrize("features", chosen, ids=names)


@each_feature(paths.PROXIMAL_DESCENT)
def test_the_steady_state_is_the_references(cupy_backend, features):
    job = job_with(features)
    found, expected = (slca.encode(job.model, job.x, backend=name, **job.options) for name in ("cupy", "numpy"))
    assert expected.a.any()
    close(found.a, expected.a, 1e-9)
    close(found.energy, expected.energy, 1e-10)


@each_feature(paths.FUSED_ADJOINT)
@pytest.mark.parametrize("loss", ["reconstruction", "energy"])
def test_the_gradient_is_the_references(cupy_backend, dtype, features, loss):
    job = job_with(features)
    layer = replace(job.model, basis=job.model.basis.astype(dtype))
    rule = "fixed-code" if layer.threshold == "hard" else "unrolled"
    options = {"steps": 6, "dt": 0.2, "rule": rule, "loss": loss} | job.options
    found, expected = (slca.basis_gradient(layer, job.x, backend=name, **options) for name in ("cupy", "numpy"))
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    assert found[0] == pytest.approx(expected[0], rel=tolerance)
    assert expected[1].any()
    close(found[1], expected[1], tolerance)


@each_feature(paths.FUSED_ADJOINT, stacked=True)
def test_a_hierarchys_gradient_is_the_references(cupy_backend, features):
    job = job_with(features)
    cotangents = [np.ones_like(layer.final_u) for layer in slca.simulate(job.model, job.x, 0, backend="numpy").layers]
    options = {"steps": 20, "dt": 0.125} | job.options
    found, expected = (slca.vjp(job.model, job.x, cotangents, backend=name, **options) for name in ("cupy", "numpy"))
    close(found.x, expected.x, 1e-10)
    for found_basis, expected_basis in zip(found.basis, expected.basis, strict=True):
        assert expected_basis.any()
        close(found_basis, expected_basis, 1e-10)


def test_a_start_that_is_good_enough_is_returned(cupy_backend):
    layer, x = random_problem(threshold="elastic:1", lam=np.linspace(0.3, 0.8, 6))
    population = population_of(layer, x.shape[1:], x.dtype)
    start = 1.001 * get_backend("numpy").solve(population, x, 1e-12).a
    np.testing.assert_array_equal(get_backend("cupy").solve(population, x, 1e-2, start).a, start)
