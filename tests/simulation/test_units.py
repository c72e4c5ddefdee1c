"""Scaling the input and `lam` together scales the answer: volts and teslas give what unit values give."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import analysis
from tests.support.problems import random_problem

FAINT = 2.0**-38


def scaled(layer, x, scale):
    return replace(layer, lam=layer.lam * scale), x * scale


def exact(layer, x):
    options = {"method": "scipy:DOP853", "rtol": 1e-10, "atol": 1e-12, "dtype": "float64", "backend": "numpy"}
    return slca.simulate(layer, x, 3, save_at=4, **options).u


@pytest.mark.parametrize("scale", [2.0**-17, FAINT])
def test_the_default_tolerances_follow_the_units(backend, dtype, scale):
    layer, x = random_problem(dtype=dtype)
    found = slca.simulate(*scaled(layer, x, scale), 3, save_at=4, backend=backend).u
    np.testing.assert_allclose(found / scale, exact(layer, x), rtol=0, atol=3e-3)


@pytest.mark.parametrize(("method", "scale"), [("rk45", 1e-100), ("scipy:RK45", FAINT), ("scipy:LSODA", FAINT)])
def test_other_methods_follow_the_units(method, scale):
    layer, x = random_problem()
    found = slca.simulate(*scaled(layer, x, scale), 3, method=method, save_at=4).u
    np.testing.assert_allclose(found / scale, exact(layer, x), rtol=0, atol=1e-2)


def test_a_faint_sample_beside_bright_and_blank_ones_is_accurate(backend):
    layer, x = random_problem()
    x *= [[1], [0], [FAINT]]
    run = slca.simulate(layer, x, 8, save_at=5, backend=backend)
    leak = np.multiply.outer(1 - np.exp(-run.t), layer.basis @ x[2])
    np.testing.assert_allclose(run.u[:, 2] / FAINT, leak / FAINT, rtol=0, atol=3e-3)
    assert not run.u[:, 1].any()


def test_ordinary_units_keep_the_usual_atol():
    assert slca.simulate(*random_problem(), 0.1).config["atol"] == 1e-6


@pytest.mark.parametrize("scale", [FAINT, 2.0**48])
def test_the_gradient_scales_with_the_square(backend, scale):
    layer, x = random_problem(dtype="float32")
    options = {"steps": 12, "dt": 0.1, "backend": backend}
    found = slca.basis_gradient(*scaled(layer, x, scale), **options)[1]
    np.testing.assert_allclose(found / scale**2, slca.basis_gradient(layer, x, **options)[1], rtol=0, atol=1e-5)


def test_errors_are_measured_against_a_reference_in_the_same_units():
    layer, x = random_problem()

    def errors(scale):
        problem = scaled(layer, x, scale)
        diagram = analysis.work_precision(*problem, 2, methods=["rk4", "rk23"], dts=0.05, rtols=1e-5, repeats=1)
        return diagram.error

    np.testing.assert_allclose(errors(2.0**-60), errors(2.0**-10), rtol=0.01)
    assert errors(2.0**-60).max() < 1e-3


@pytest.mark.parametrize(
    "call",
    [
        lambda layer, x, **options: slca.simulate(layer, x, 1, **options).u[-1],
        lambda layer, x, **options: slca.encode(layer, x, **options).a,
        lambda layer, x, **options: slca.basis_gradient(layer, x, steps=9, dt=0.1, **options)[1],
    ],
)
def test_an_input_whose_squares_underflow_is_refused_and_the_advice_works(call):
    problem = scaled(*random_problem(dtype="float32"), 1e-15)
    with pytest.raises(slca.SlcaError, match=r"squares underflow float32.*dtype='float64'"):
        call(*problem)
    assert call(*problem, dtype="float64").any()
