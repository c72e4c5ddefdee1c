"""Any power of ten in the basis, `x`, `lam` or `tau` scales the answer as the mathematics says, or is refused."""

import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slca_sim as slca
from tests.support.problems import P_CODE, P_X, close, conv_problem, p_layer, plain_matrix, random_problem

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
powers = st.integers(-9, 9).map(lambda power: 10.0**power)
problems = st.tuples(st.sampled_from([random_problem, conv_problem]), st.integers(0, 50)).map(
    lambda drawn: drawn[0](drawn[1])
)
dtypes = st.sampled_from(["float32", "float64"])
HOSTS = pytest.mark.parametrize("engine", ["numpy", "numba"])


@contextmanager
def right_or_refused(dtype):
    """float64 has the range for every case, and float32 may say that it has not."""
    try:
        yield
    except (slca.SlcaError, slca.SlcaWarning) as refusal:
        assert dtype == "float32" and "float64" in str(refusal)


@HOSTS
@seeded
@given(problem=problems, size=powers, time=powers, dtype=dtypes, method=st.sampled_from(["euler", "rk23", "rk45"]))
def test_a_trajectory_scales_with_the_input_and_with_tau(engine, problem, size, time, dtype, method):
    layer, x = problem
    options = {"method": method, "save_at": 4, "backend": engine}
    fixed = method == "euler"
    plain = slca.simulate(layer, x, 3, dt=0.05 if fixed else None, **options)
    scaled = replace(layer, lam=layer.lam * size, tau=time)
    with right_or_refused(dtype):
        run = slca.simulate(scaled, x * size, 3 * time, dt=0.05 * time if fixed else None, dtype=dtype, **options)
        close(run.u / size, plain.u, 1e-5 if fixed else 5e-3)
        close(run.energy / size**2, plain.energy, 1e-5 if fixed else 5e-3)


@HOSTS
@seeded
@given(problem=problems, size=powers, atoms=powers, dtype=dtypes)
def test_the_steady_state_scales_with_the_input_and_the_basis(engine, problem, size, atoms, dtype):
    layer, x = problem
    plain = slca.encode(layer, x, tol=1e-9, backend=engine)
    scaled = replace(layer, basis=layer.basis * atoms, lam=layer.lam * size * atoms)
    with right_or_refused(dtype):
        code = slca.encode(scaled, x * size, dtype=dtype, backend=engine)
        close(code.energy / size**2, plain.energy, 2e-5)
        close(code.a * (atoms / size), plain.a, 2e-2)
        close(code.sigma * (atoms / size), plain.sigma, 2e-2)
        close(code.theta, plain.theta, 5e-2)


def true_gap(layer, a, x):
    """By the manual's formula, in extended precision."""
    phi = plain_matrix(layer).astype(np.longdouble)
    a = a.astype(np.longdouble)
    residual = x - a.reshape(len(a), -1) @ phi
    energy = (residual**2).sum(axis=1) / 2 + layer.lam * np.sqrt((a**2).sum(axis=2)).sum(axis=1)
    strongest = np.sqrt(((residual @ phi.T).reshape(a.shape) ** 2).sum(axis=2)).max(axis=1)
    z = residual / np.maximum(1, strongest / layer.lam)[:, None]
    return ((energy - (x * z).sum(axis=1) + (z**2).sum(axis=1) / 2) / energy).astype(float)


@HOSTS
@settings(seeded, max_examples=15)
@given(seed=st.integers(0, 50), atoms=powers, lam=powers, only_some=st.booleans())
def test_a_reported_gap_is_that_of_the_returned_code(engine, seed, atoms, lam, only_some):
    layer, x = random_problem(seed, groups=3, features=6)
    # The reference takes one step size for all groups, and so would spend its whole budget on unequal ones.
    lengths = np.array([atoms, atoms, 1 if only_some and engine == "numba" else atoms])
    orthogonal = np.linalg.qr(layer.basis.reshape(6, 6))[0].reshape(3, 2, 6)
    layer = replace(layer, basis=(orthogonal + 0.2 * layer.basis) * lengths[:, None, None], lam=lam * atoms)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", slca.SlcaWarning)
        code = slca.encode(layer, x, backend=engine)
    expected = true_gap(layer, code.a, x)
    assert bool(caught) != code.converged.all()
    assert (expected[code.converged] <= 1.2e-5).all()
    np.testing.assert_allclose(code.gap[code.converged], expected[code.converged], rtol=0.2, atol=2e-6)


@pytest.mark.parametrize("atoms", [1e-6, 1e-9, 1e9])
def test_short_atoms_are_not_lost_beside_the_identity(backend, atoms):
    code = slca.encode(slca.Layer(p_layer().basis * atoms, lam=atoms), P_X, tol=1e-12, backend=backend)
    close(code.a[0] * atoms, P_CODE, 1e-9)


def test_a_code_that_is_lost_beside_lam_is_reported():
    def simulate(atoms):
        layer = slca.Layer((p_layer().basis * atoms).astype("float32"), lam=atoms)
        slca.simulate(layer, P_X, 1, method="scipy:Radau", backend="numpy")

    with pytest.raises(slca.SlcaError, match="code is tiny beside lam.*float64"):
        simulate(1e5)
    with pytest.raises(slca.SlcaWarning, match="code is tiny beside lam"):
        simulate(1e3)


@pytest.mark.parametrize("method", ["rk23", "rk45", "scipy:RK45"])
def test_no_sample_depends_on_a_fainter_one(backend, method):
    layer, x = random_problem(samples=1)
    batch = np.vstack([x, 1e-9 * x])
    together = slca.simulate(layer, batch, 5, method=method, save_at=3, backend=backend)
    for sample in range(2):
        alone = slca.simulate(layer, batch[sample], 5, method=method, save_at=3, backend=backend)
        close(together.u[:, sample], alone.u[:, 0], 1e-9)
        assert together.stats.steps[sample] == alone.stats.steps[0]


def test_a_faint_sample_in_a_batch_gets_the_refusal_that_it_gets_alone():
    with pytest.raises(slca.SlcaError, match="in sample 1.*squares underflow float32"):
        slca.simulate(p_layer("float32"), [P_X, 1e-20 * P_X], 10)


def test_a_resumed_faint_sample_keeps_its_tolerance():
    first = slca.simulate(p_layer(), 1e-9 * P_X, 1, backend="numpy")
    rest = slca.simulate(p_layer(), 1e-9 * P_X, 8, resume=first, backend="numpy")
    close(rest.u[-1, 0].ravel() / 1e-9, -np.expm1(-8) * P_X, 5e-4)


@pytest.mark.parametrize("method", ["rk23", "rk45"])
def test_near_rest_the_gap_falls_smoothly_far_below_the_tolerance(backend, method):
    run = slca.simulate(*random_problem(samples=1), 120, method=method, save_at=121, record="gap", backend=backend)
    gap = run.gap[10:, 0]
    falling = gap[: np.argmax(gap < 1e-8)]
    assert len(falling) > 10
    assert (np.diff(falling) < 0).all()
