"""A code against the true one."""

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import slca_sim as slca
from slca_sim import analysis, plots

LAYER = slca.Layer(np.eye(6).reshape(3, 2, 6), lam=1.0)
TRUTH = np.array([[[3.0, 4], [0, 0], [0, 0]], [[0, 0], [0, 2], [0.5, 0]]])
X = TRUTH.reshape(2, 6)


def test_the_measures_count_groups():
    truth = np.array([[[3.0, 0], [0, 4], [0, 0], [0, 0]]] * 2 + [np.zeros((4, 2))])
    a = np.array([[[3.0, 0], [0, 0], [2, 2], [0, 1]], np.zeros((4, 2)), np.zeros((4, 2))])
    found = analysis.recovery(a, truth)
    assert_allclose(found.error, [1, 1, np.nan])
    assert_allclose(found.precision, [1 / 3, np.nan, np.nan])
    assert_allclose(found.recall, [0.5, 0, np.nan])
    assert found.exact.tolist() == [False, False, True]
    assert analysis.recovery(a, truth, active_above=1).precision[0] == 0.5


def test_a_code_of_orthogonal_atoms_errs_by_its_shrinkage():
    found = analysis.recovery(slca.encode(LAYER, X, backend="numpy"), TRUTH)
    assert_allclose(found.error, [1 / 5, np.hypot(1, 0.5) / np.hypot(2, 0.5)], rtol=1e-5)
    assert found.exact.tolist() == [True, False]
    assert found.t is None
    assert_array_equal(plots.recovery(found).axes[1].lines[1].get_ydata(), [1, 0.5])
    pyplot.close("all")


@pytest.mark.parametrize("stored", [False, True])
def test_a_run_is_measured_at_each_time_on_its_recorded_samples(tmp_path, stored):
    run = slca.simulate(LAYER, X[::-1], 6, save_at=13, record_samples=[1], rtol=1e-9, backend="numpy")
    if stored:
        run = slca.load_run(run.save(tmp_path / "run.h5"))
    found = analysis.recovery(run, TRUTH[::-1])
    sigma = np.maximum(5 * (1 - np.exp(-run.t)) - 1, 0)
    assert_allclose(found.error[:, 0], 1 - sigma / 5, atol=1e-6)
    assert_array_equal(found.exact[:, 0], sigma > 0)
    assert found.samples.tolist() == [1]
    assert_array_equal(plots.recovery(found).axes[0].lines[-1].get_ydata(), found.error[:, 0])
    pyplot.close("all")


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(slca.SlcaError, match=r"truth has shape \(2, 6\).*\(2, 3, 2\)"):
        analysis.recovery(TRUTH, X)
    with pytest.raises(slca.SlcaError, match="result has shape"):
        analysis.recovery(X, X)
    with pytest.raises(slca.SlcaError, match="truth has a non-finite"):
        analysis.recovery(TRUTH, TRUTH * np.nan)
    with pytest.raises(slca.SlcaError, match="1 of 3 groups"):
        analysis.recovery(slca.simulate(LAYER, X, 1, record_groups=[0], backend="numpy"), TRUTH)
