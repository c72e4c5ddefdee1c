import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import drifting_gratings


def test_a_quadrature_pair_is_invariant_and_a_lone_atom_is_not(tmp_path):
    rows, cols = np.indices((8, 8)) * np.pi / 2
    basis = np.array([[np.cos(cols), np.sin(cols)], [np.cos(rows), 0 * rows], np.zeros((2, 8, 8))]) / 32**0.5
    result = drifting_gratings(
        slca.Layer(basis, 0.5), strength=1000, orientations=4, frequencies=[0.125, 0.25], phases=64
    )
    assert result.responsive.tolist() == [True, True, False]
    np.testing.assert_allclose(result.orientation, [0, np.pi / 2, np.nan])
    np.testing.assert_allclose(result.frequency, [0.25, 0.25, np.nan])
    np.testing.assert_allclose(result.sigma[0], 499.5, rtol=1e-3)
    np.testing.assert_allclose(result.sigma_f1, [0, 0, np.nan], atol=1e-3)
    np.testing.assert_allclose(result.sigma_f2, [0, 2 / 3, np.nan], atol=5e-3)
    np.testing.assert_allclose(result.member_f1[0], np.pi / 2, atol=5e-3)
    figure = plots.gratings(result, groups=[1])
    np.testing.assert_array_equal(figure.axes[0].lines[-1].get_ydata(), result.sigma[1])
    plots.save_figure(figure, tmp_path / "gratings.png")


def test_the_shipped_groups_are_complex_cells():
    result = drifting_gratings(slca.load_model("natural-slca"))
    assert result.responsive.all()
    assert np.median(result.sigma_f2) < 1 / 3  # half of a lone atom's
    assert np.nanmedian(result.member_f1) > 1.5
    assert np.median(result.circular_variance) < 0.2


def test_atoms_must_be_pictures():
    with pytest.raises(ValueError, match="pictures"):
        drifting_gratings(slca.Layer(np.eye(4).reshape(2, 2, 4), 1))
