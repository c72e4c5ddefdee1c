from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import slca_sim as slca
from slca_sim.analysis import iso_response


def two_atoms(degrees, lam=0.5):
    angle = np.radians(degrees)
    return slca.Layer(np.array([[[1.0, 0, 0]], [[np.cos(angle), np.sin(angle), 0]]]), lam)


def test_a_group_of_two_has_circles_about_the_origin():
    result = iso_response(slca.Layer(np.eye(4).reshape(2, 2, 4), 0.5), 0, other=(0, 1))
    assert result.distances == pytest.approx([1.2, 2.0, 2.8])
    assert result.levels == pytest.approx(result.distances - 0.5)
    assert result.curvature == pytest.approx(-1 / result.distances, rel=5e-3)
    assert result.feedforward_curvature == pytest.approx(result.curvature)


def test_atoms_at_right_angles_have_straight_contours():
    result = iso_response(two_atoms(90), 0)
    assert np.degrees(result.angle) == pytest.approx(90)
    assert result.curvature == pytest.approx([0, 0, 0], abs=1e-6)


def test_a_rival_bends_the_contours_away_from_the_origin():
    result = iso_response(two_atoms(50), 0)
    assert result.other == (1, 0)
    assert (result.curvature > 0.05).all()
    assert result.feedforward_curvature == pytest.approx([0, 0, 0], abs=1e-9)

    # Where both are active, the code solves ΦΦᵀa = Φx − lam.
    row = 42
    column = 55
    atoms = two_atoms(50).basis[:, 0, :2]
    a = np.linalg.solve(atoms @ atoms.T, atoms @ result.axis[[column, row]] - 0.5)
    assert (a > 0).all()
    assert result.response[row, column] == pytest.approx(a[0], rel=1e-3)
    assert result.feedforward[row, column] == pytest.approx(result.axis[column] - 0.5)


def test_the_units_of_the_input_only_scale_the_curvature():
    plain = iso_response(two_atoms(50), 0, points=31)
    faint = iso_response(two_atoms(50, lam=0.5e-6), 0, points=31)
    assert faint.curvature * 1e-6 == pytest.approx(plain.curvature, rel=1e-3)


def test_preprocessing_is_left_out():
    layer = replace(two_atoms(50), preprocessing=slca.Preprocessing(mean=3.0, scale=7.0))
    assert np.array_equal(
        iso_response(layer, 0, points=11).response, iso_response(two_atoms(50), 0, points=11).response
    )


def test_the_default_rival_is_the_likest_of_either_sign_that_is_not_a_copy():
    atoms = np.array([[1.0, 0, 0], [0.99, 0.1, 0], [0.5, 0.8, 0], [-2.7, 0, 1], [2, 0, 0]])
    layer = slca.Layer.from_atoms(atoms, 0.5, groups=[0, 0, 1, 2, 3])
    assert iso_response(layer, 0, points=11).other == (2, 0)


def test_a_convolution_whose_windows_do_not_overlap_is_the_dense_layer():
    basis = np.random.default_rng(0).normal(size=(3, 2, 2, 2, 1))
    dense = iso_response(slca.Layer(basis, 0.5), 1, points=15)
    tiled = iso_response(slca.ConvLayer(basis, 0.5, stride=2), 1, points=15)
    assert tiled.other == dense.other
    assert tiled.response == pytest.approx(dense.response, abs=1e-3)
    assert tiled.feedforward == pytest.approx(dense.feedforward)


def test_a_silent_group_has_no_curvature_and_can_still_be_drawn():
    result = iso_response(two_atoms(50), 0, reach=0.5, points=11)
    assert np.isnan(result.curvature).all()
    labels = [text.get_text() for text in slca.plots.iso_response(result).axes[0].get_legend().get_texts()]
    assert labels == ["competing", "feed-forward"]


def test_the_figure_goes_on_given_axes():
    result = iso_response(two_atoms(50), 0, points=31)
    figure = Figure()
    assert slca.plots.iso_response(result, ax=figure.add_subplot()) is figure
    assert f"{result.curvature[1]:+.2g}" in figure.axes[0].get_legend().get_texts()[0].get_text()


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (two_atoms(50), {"other": (0, 0)}, "parallel"),
        (two_atoms(50), {"other": 1}, "must be a pair"),
        (two_atoms(50), {"other": (2, 0)}, "other's group must be at most 1"),
        (two_atoms(50), {"member": 1}, "member must be at most 0"),
        (two_atoms(50), {"points": 20}, "must be odd"),
        (two_atoms(0), {}, "no other group"),
        (two_atoms(50, lam=0.0), {}, "lam of 0"),
        (slca.Layer(np.zeros((2, 1, 3)), 1.0), {}, "all zeros"),
        ("mnist-slca", {}, "must be a Layer"),
    ],
)
def test_bad_arguments_are_named(layer, options, message):
    with pytest.raises(slca.SlcaError, match=message):
        iso_response(layer, 0, **options)
