import numpy as np
import pytest
from numpy.testing import assert_allclose

import slca_sim as slca
from tests.support.problems import P_CODE, P_X, hierarchy_problem, p_layer

pytest.importorskip("sklearn")

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from slca_sim.sklearn import SubspaceLCA


# Some checks feed data on which there is nothing to learn, and training says so.
@pytest.mark.filterwarnings("ignore::slca_sim.errors.SlcaWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_checks():
    results = check_estimator(SubspaceLCA(groups=3, updates=2))
    assert sum(result["status"] == "passed" for result in results) > 35


def test_problem_p(backend, dtype):
    x = np.array([P_X], dtype)
    codes = SubspaceLCA(p_layer(), output="a", tol=1e-6, backend=backend).fit_transform(x)
    assert codes.dtype == dtype
    assert_allclose(codes, P_CODE.reshape(1, 4), atol=1e-4)
    assert_allclose(SubspaceLCA(p_layer(), lam=0.25, backend=backend).fit_transform(x), [[4.75, 0.25]], atol=1e-3)


def test_a_layer_of_a_stored_hierarchy(tmp_path):
    model, x = hierarchy_problem()
    slca.save_model(model, tmp_path / "h.h5")
    transformer = SubspaceLCA(tmp_path / "h.h5", layer=1, tol=1e-8).fit(x)
    expected = slca.encode(model, x, tol=1e-8, backend="numpy")[1].sigma.reshape(len(x), -1)
    assert_allclose(transformer.transform(x), expected, atol=1e-3)
    assert expected.any() and len(transformer.get_feature_names_out()) == expected.shape[1]


def test_learned_amplitudes_separate_subspaces_that_no_plane_does():
    rng = np.random.default_rng(0)
    planes = np.linalg.qr(rng.standard_normal((8, 4)))[0].T.reshape(2, 2, 8)
    y = np.arange(200) % 2
    angles = rng.uniform(0, 2 * np.pi, 200)
    x = np.cos(angles)[:, None] * planes[y, 0] + np.sin(angles)[:, None] * planes[y, 1]
    pipeline = make_pipeline(SubspaceLCA(groups=4, updates=20), LogisticRegression())
    search = GridSearchCV(pipeline, {"subspacelca__lam": [0.1, 0.3]}, cv=2, error_score="raise").fit(x[:100], y[:100])
    assert search.score(x[100:], y[100:]) > 0.95
    assert LogisticRegression().fit(x[:100], y[:100]).score(x[100:], y[100:]) < 0.75


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": p_layer(), "groups": 5}, "groups is for a layer that fit learns"),
        ({"model": p_layer(), "layer": 1}, "layer must be at most 0"),
        ({"model": slca.Layer(np.ones((1, 1, 5)), 1)}, r"X has shape \(3, 4\)"),
        ({"model": slca.ConvLayer(np.ones((1, 1, 2, 2, 1)), 1)}, "takes for one image"),
        ({"output": "theta"}, "output must be one of"),
    ],
)
def test_mistakes_are_refused_in_fit(options, message):
    with pytest.raises(ValueError, match=message):
        SubspaceLCA(**options).fit(np.ones((3, 4)))


@pytest.mark.parametrize("form", [lambda rows: rows, list])
@pytest.mark.parametrize("hidden", [-999, np.nan])
def test_a_mask_is_honoured(form, hidden):
    masked = form(np.ma.array([[3, 4, hidden, 0.4]], mask=[[0, 0, 1, 0]]))
    features = SubspaceLCA(p_layer(), output="a", backend="numpy").fit_transform(masked)
    np.testing.assert_allclose(features, [[2.4, 3.2, 0, 0]], atol=1e-4)


def test_a_masked_value_is_not_taken_for_zero():
    layer = slca.Layer(np.array([[[0.6, 0.8]]]), 0.36)
    masked = np.ma.masked_invalid([[3, np.nan]])
    features = SubspaceLCA(layer, tol=1e-10, backend="numpy").fit_transform(masked)
    np.testing.assert_allclose(features, [[(0.6 * 3 - 0.36) / 0.6**2]], atol=1e-3)


def test_a_threshold_and_a_lam_by_group_replace_the_models():
    transformer = SubspaceLCA(p_layer(), lam=[1, 0.1], threshold="elastic:1", tol=1e-10, backend="numpy")
    np.testing.assert_allclose(transformer.fit_transform([P_X]), [[2, 0.2]], atol=1e-4)


@pytest.mark.parametrize("threshold", ["elastic:1", "scad", "hard", lambda r: np.maximum(r - 1, 0) / 2])
def test_fit_learns_with_any_threshold_and_never_reads_what_is_masked(threshold):
    x = np.random.default_rng(0).normal(size=(40, 6))
    hidden = x > 1
    lam = np.array([0.5, 1, 2])
    transformer = SubspaceLCA(groups=3, lam=lam, threshold=threshold, updates=3, backend="numpy")
    one, other = (transformer.fit(np.ma.array(np.where(hidden, fill, x), mask=hidden)).model_ for fill in (9, np.nan))
    np.testing.assert_array_equal(one.basis, other.basis)
    np.testing.assert_array_equal(one.lam, lam)
    assert str(one.threshold) == str(slca.Layer(one.basis, 1, threshold=threshold).threshold)
