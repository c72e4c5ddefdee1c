"""`encode` against closed forms, an outside solver and the optimality conditions."""

import numpy as np
import pytest

import slca_sim as slca
from tests.support import problems
from tests.support.problems import P_X, close, p_layer, random_problem, rounding


@pytest.mark.parametrize("threshold", problems.THRESHOLDS)
def test_an_orthonormal_basis_is_just_thresholded(backend, dtype, threshold):
    rng = np.random.default_rng(0)
    layer = slca.Layer(np.linalg.qr(rng.normal(size=(6, 6)))[0].reshape(3, 2, 6), lam=1.0, threshold=threshold)
    x = rng.normal(size=(3, 6))
    drive = np.einsum("gmf,sf->sgm", layer.basis, x)
    code = slca.encode(layer, x, tol=1e-3 if threshold == "hard" else 1e-6, backend=backend, dtype=dtype)
    close(code.a, [problems.plain_code(one, 1.0, threshold) for one in drive], 2e-3)
    close(code.a, code.sigma[..., None] * code.theta, rounding(dtype))
    assert code.a.dtype == dtype and code.converged.all() and 0 < np.count_nonzero(code.sigma) < 9
    if threshold != "nonnegative":
        close(code.theta, drive / np.linalg.norm(drive, axis=-1, keepdims=True), 2e-3)


@pytest.mark.long
@pytest.mark.parametrize("threshold", ["soft", "nonnegative"])
def test_groups_of_one_are_the_lasso(backend, threshold):
    from sklearn.linear_model import Lasso

    layer, x = random_problem(groups=20, members=1, features=10, lam=0.3, threshold=threshold)
    lasso = Lasso(0.3 / 10, fit_intercept=False, positive=threshold == "nonnegative", tol=1e-13, max_iter=10**5)
    close(slca.encode(layer, x, tol=1e-11, backend=backend).a[..., 0], lasso.fit(layer.basis[:, 0].T, x.T).coef_, 1e-4)


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("threshold", ["soft", "nonnegative"])
def test_the_gap_is_what_it_claims_and_bounds_the_excess_energy(backend, dtype, members, threshold):
    layer, x = random_problem(groups=9, members=members, lam=0.4, threshold=threshold, dtype=dtype)
    code = slca.encode(layer, x, tol=1e-3, backend=backend)
    least = slca.encode(layer, x, tol=1e-11, dtype="float64", backend="numpy").energy
    for a, sample, energy, gap in zip(code.a.astype(float), x.astype(float), code.energy, code.gap, strict=True):
        residual = sample - a.ravel() @ problems.plain_matrix(layer)
        pull = np.maximum(layer.basis @ residual, 0 if threshold == "nonnegative" else -np.inf)
        z = residual / max(1, np.linalg.norm(pull, axis=1).max() / 0.4)
        assert energy == pytest.approx(problems.plain_energy(layer, a, sample), rel=1e-12)
        assert gap == pytest.approx(1 - (sample @ z - z @ z / 2) / energy, abs=1e-12)
    assert (code.gap <= 1e-3).all() and (code.energy - least <= code.gap * code.energy + 1e-12).all()


def test_a_large_lam_gives_silence_and_duplicates_share_the_work(backend):
    assert not slca.encode(p_layer(lam=5), P_X, backend=backend).a.any()
    assert slca.encode(*problems.duplicates(), backend=backend).a.sum() == pytest.approx(4, rel=1e-3)
    assert not slca.encode(slca.Layer(np.zeros((2, 1, 4)), lam=1), P_X, backend=backend).a.any()


@pytest.mark.long
def test_a_tolerance_out_of_reach_is_marked(backend):
    layer, x = random_problem(dtype="float32", lam=0.2)
    with pytest.warns(slca.SlcaWarning, match="^tol: .*not converged.*float64"):
        code = slca.encode(layer, x, tol=1e-15, backend=backend)
    assert (code.converged == (code.gap <= 1e-15)).all() and code.gap.max() < 1e-5


def test_batches_change_nothing(monkeypatch):
    model, x = problems.hierarchy_problem(link=slca.Link(normalize=True), samples=3)
    whole = slca.encode(model, x, backend="numpy")
    monkeypatch.setattr("slca_sim.simulation.encode.BATCH_NUMBERS", 1)
    for one, other in zip(slca.encode(model, x, backend="numpy"), whole, strict=True):
        close(one.a, other.a, 1e-9)
    assert "3 of 3 converged" in repr(whole[0])


def test_what_has_no_certified_steady_state_is_refused():
    for layer, x, tol, message in [
        (p_layer(lam=0), P_X, 1e-5, "^lam is 0"),
        (p_layer(), slca.Frames([P_X], [0]), 1e-5, "^x changes"),
        (p_layer(), P_X, 0, "^tol "),
    ]:
        with pytest.raises(ValueError, match=message):
            slca.encode(layer, x, tol=tol)
