import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import drifting_gratings
from tests.support.problems import unit_atoms

FEW = {"orientations": 3, "frequencies": [0.1, 0.3], "phases": 6, "backend": "numpy"}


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


@pytest.mark.parametrize("shape", [None, (15, 9)])
def test_windows_that_do_not_overlap_answer_as_a_dense_layer(shape):
    basis = unit_atoms(np.random.default_rng(0), 3, 2, 4, 3, 2)
    dense = drifting_gratings(slca.Layer(basis, 0.5), **FEW)
    layer = slca.ConvLayer(basis, 0.5, stride=(4, 3), padding=1, boundary="periodic")
    tiled = drifting_gratings(layer, shape=shape, **FEW)
    assert dense.responsive.all()
    np.testing.assert_array_equal(tiled.orientation, dense.orientation)
    np.testing.assert_allclose(tiled.a, dense.a, atol=0.02)


def test_overlapping_neighbours_compete_with_the_middle_position():
    layer = slca.ConvLayer(unit_atoms(np.random.default_rng(1), 2, 2, 4, 4, 1), 0.5, stride=2, threshold="elastic:1")
    result = drifting_gratings(layer, orientations=1, frequencies=0.25, phases=6, backend="numpy")
    # The image has 5 × 5 positions, and a window holds one whole cycle, whose length is √8.
    waves = np.cos(np.pi / 2 * (np.arange(12) - 4) - result.phase[:, None]) * 8 * 0.5 / np.sqrt(8)
    images = np.repeat(waves[:, None], 12, axis=1)
    together = slca.encode(layer, images, backend="numpy").a[:, 2, 2]
    alone = slca.encode(layer, images[:, 4:8, 4:8], backend="numpy").a[:, 0, 0]
    np.testing.assert_allclose(result.a, together.swapaxes(0, 1), atol=0.02)
    assert np.abs(together - alone).max() > 0.1


def test_a_layer_on_signals_gets_sinusoids():
    along = np.arange(8) * np.pi / 2
    basis = np.array([[np.cos(along), np.sin(along)]])[..., None] / 2
    blur = slca.Preprocessing(whitening_filter=np.reshape([0.1, 1, 0.1], (3, 1, 1)))
    layer = slca.ConvLayer(basis, 1.0, stride=8, dims=1, preprocessing=blur)
    result = drifting_gratings(layer, frequencies=[0.125, 0.25], shape=24, backend="numpy")
    assert (result.frequency[0], result.orientation[0]) == (0.25, 0)
    np.testing.assert_allclose(result.sigma, 7, rtol=1e-3)


def test_an_image_must_hold_a_kernel():
    with pytest.raises(ValueError, match=r"at least that of a kernel, \(3, 3\)"):
        drifting_gratings(slca.ConvLayer(np.ones((1, 1, 3, 3, 1)), 1), shape=(2, 9))
