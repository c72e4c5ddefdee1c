"""The steady state of a dense layer with many more neurons than inputs."""

import pytest

import slca_sim as slca
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from tests.support.problems import close, random_problem


@pytest.mark.parametrize(("features", "builds_weights"), [(10, False), (100, True)])
def test_a_wide_layer_is_solved_without_its_weights(features, builds_weights, monkeypatch):
    layer, x = random_problem(groups=300, members=2, features=features, lam=0.3, threshold="elastic:3")
    x = x[:1].repeat(8, axis=0)
    built = []
    add_gram = PreparedLayer.add_gram
    monkeypatch.setattr(PreparedLayer, "add_gram", lambda self: built.append(add_gram(self)))

    code = slca.encode(layer, x, tol=1e-10, backend="numba", dtype="float64")
    assert bool(built) == builds_weights
    assert code.sigma.any()
    close(code.a, slca.encode(layer, x, tol=1e-10, backend="numpy", dtype="float64").a, 1e-4)
