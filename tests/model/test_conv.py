"""`ConvLayer` against the dense layer that spells it out."""

import dataclasses

import numpy as np
import pytest

import slca_sim as slca
from tests.support.problems import close, conv_problem, rounding, spelt_out

GEOMETRIES = {
    "plain": {"kernel": (2, 2), "image": (4, 4), "channels": 1},
    "strided": {"kernel": (3, 2), "image": (6, 7), "stride": 2, "members": 3, "threshold": "nonnegative"},
    "padded": {"kernel": (3, 3), "image": (2, 4), "padding": 2, "channels": 3, "members": 1, "tau": 1.5},
    "uneven": {"kernel": (2, 3), "image": (7, 5), "stride": (3, 1), "padding": (0, 1)},
    "point": {"kernel": (1, 1), "image": (2, 3), "padding": 1, "groups": 3},
}


@pytest.fixture(params=GEOMETRIES)
def pair(request):
    layer, x = conv_problem(lam=0.3, **GEOMETRIES[request.param])
    return layer, spelt_out(layer, x.shape[1:3]), x


@pytest.mark.parametrize("method", ["euler", "rk4", "rk23"])
def test_simulate(backend, dtype, pair, method):
    layer, dense, x = pair
    options = {"method": method, "save_at": 4} | ({} if method == "rk23" else {"dt": 0.125})
    run = slca.simulate(layer, x, 0.75, backend=backend, dtype=dtype, **options)
    expected = slca.simulate(dense, x, 0.75, backend="numpy", **options)
    tolerance = rounding(dtype)
    assert run.u.shape[-2:] == layer.basis.shape[:2] and run.u.ndim == 6 and expected.active[-1].all()
    for name in ("u", "sigma", "energy", "gap"):
        theirs = getattr(expected, name)
        close(getattr(run, name).reshape(theirs.shape), theirs, 1e-3 if method == "rk23" else tolerance)


def test_the_hard_threshold(backend):
    layer, x = conv_problem(stride=2, padding=1, threshold="hard")
    options = {"method": "euler", "dt": 0.2, "save_at": 3}
    run = slca.simulate(layer, x, 1.6, backend=backend, **options)
    expected = slca.simulate(spelt_out(layer, (5, 6)), x, 1.6, backend="numpy", **options)
    close(run.a.reshape(expected.a.shape), expected.a, 1e-11)
    close(run.energy, expected.energy, 1e-11)


@pytest.mark.long
def test_encode(backend, pair):
    layer, dense, x = pair
    code = slca.encode(layer, x, tol=1e-9, backend=backend)
    expected = slca.encode(dense, x, tol=1e-9, backend="numpy")
    close(code.energy, expected.energy, 1e-8)
    close(layer.decode(code.a, shape=x.shape[1:]), dense.decode(expected.a), 1e-3)
    assert code.sigma.shape == code.a.shape[:-1] and code.a.ndim == 5 and (code.gap <= 1e-9).all()


@pytest.mark.parametrize("rule", ["unrolled", "fixed-code"])
def test_gradient(backend, dtype, pair, rule):
    layer, dense, x = pair
    options = {"steps": 5, "dt": 0.15, "method": "heun", "loss": "energy", "rule": rule}
    loss, gradient = slca.basis_gradient(layer, x, backend=backend, dtype=dtype, **options)
    expected, by_atom = slca.basis_gradient(dense, x, backend="numpy", **options)
    # Each weight of a kernel collects the gradient of every dense entry that is a copy of it.
    numbered = dataclasses.replace(layer, basis=np.arange(1.0, layer.basis.size + 1).reshape(layer.basis.shape))
    copies = spelt_out(numbered, x.shape[1:3]).basis.astype(int)
    close(gradient, np.bincount(copies.ravel(), by_atom.ravel())[1:].reshape(layer.basis.shape), rounding(dtype))
    assert loss == pytest.approx(expected, rel=rounding(dtype)) and gradient.any()


def test_rhs_and_jacobian(pair):
    layer, dense, x = pair
    flat = np.random.default_rng(0).standard_normal((2, *dense.basis.shape[:2]))
    u = flat.reshape(slca.simulate(layer, x, 0, backend="numpy").final_u.shape)
    close(layer.rhs(u, x), dense.rhs(flat, x).reshape(u.shape), 1e-13)
    close(layer.jacobian(u, shape=x.shape[1:]), dense.jacobian(flat), 1e-13)


def test_forms_of_input():
    layer, x = conv_problem(channels=1, samples=1, info={"input_shape": (5, 6)})
    expected = slca.simulate(layer, x, 0.2, save_at=1, backend="numpy").u
    assert expected.shape == (1, 1, 3, 5, 2, 2)
    for form in (x[0], x[..., 0], x[0, ..., 0], x.reshape(1, -1), x.ravel()):
        close(slca.simulate(layer, form, 0.2, save_at=1, backend="numpy").u, expected, 0)


@pytest.mark.parametrize(
    ("shape", "message"), [((1, 2, 5, 6), "channels to the last"), ((1, 2, 6, 2), "smaller even with padding")]
)
def test_images_that_do_not_fit(shape, message):
    with pytest.raises(ValueError, match=f"^x .*{message}"):
        slca.encode(conv_problem()[0], np.ones(shape))


@pytest.mark.parametrize(("name", "value"), [("stride", 0), ("stride", 1.5), ("padding", -1), ("padding", "same")])
def test_a_wrong_geometry_is_refused(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        conv_problem(**{name: value})
