"""A figure looks the same in any unit, and its numbers can still be read."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slca_sim as slca
from slca_sim import analysis, plots
from tests.support.problems import P_X, p_layer

pytestmark = pytest.mark.parametrize("scale", [1e-9, 1e9])


def scaled_run(scale, x=P_X, **options):
    layer = p_layer("float32", lam=scale, tau=scale)
    return slca.simulate(layer, scale * x, 4 * scale, method="rk4", dt=scale / 4, backend="numpy", **options)


def colours(figure):
    image = figure.axes[0].images[0]
    return image.to_rgba(image.get_array())


def texts(figure):
    return " ".join(text.get_text() for ax in figure.axes for text in ax.texts)


@pytest.mark.parametrize("x", [P_X, np.full(4, 3.0)], ids=["varied", "flat"])
def test_the_reconstruction_has_the_same_colours(scale, x):
    expected = colours(plots.reconstruction(scaled_run(1, x)))
    assert len(np.unique(expected)) > 3
    assert_allclose(colours(plots.reconstruction(scaled_run(scale, x))), expected, atol=0.01)


def test_a_lone_time_is_as_wide_as_a_time_constant(scale):
    ax = plots.raster(scaled_run(scale, save_at=[4 * scale])).axes[0]
    assert_allclose(ax.get_xlim(), [3.5 * scale, 4.5 * scale])


def test_amounts_keep_their_digits(scale):
    layer = p_layer(lam=scale)
    tree = slca.parse(layer, scale * P_X, backend="numpy")
    assert f"σ {4 * scale:g}," in texts(plots.parse_tree(tree))
    turn = analysis.steer(layer, scale * P_X, angles=[180], backend="numpy")
    assert f"up to {6.4 * scale:g}" in texts(plots.steering(turn))
