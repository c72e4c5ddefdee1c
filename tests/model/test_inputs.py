"""What an input says of itself is honoured or refused, and a reconstruction comes back as the input was."""

import h5py
import numpy as np
import pytest
import xarray

import slca_sim as slca
from tests.support.problems import P_X, close, p_layer, unit_atoms

MASKED = np.ma.masked_equal([[3, 4, -999, 0.4]], -999)


class LikeNetcdf:
    """As a variable of netCDF4, it gives a masked array when it is converted."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize("masked", [MASKED, list(MASKED), [list(MASKED)], LikeNetcdf()])
def test_a_mask_that_has_no_meaning_is_refused(masked):
    with pytest.raises(slca.SlcaError, match="u0 has masked entries"):
        slca.simulate(p_layer(), P_X, 1, u0=masked)


def test_masked_labels_are_refused():
    with pytest.raises(slca.SlcaError, match="labels has masked entries"):
        slca.simulate(p_layer(), P_X, 1, labels=np.ma.masked_equal([-1], -1))


def test_packed_numbers_are_not_taken_as_they_are(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = np.array([[300, 400, 30, 40]], np.int16)
        assert slca.encode(p_layer(), file["x"], backend="numpy").converged.all()
        file["x"].attrs["scale_factor"] = 0.01
        with pytest.raises(slca.SlcaError, match="x has the attribute 'scale_factor'.*load_data"):
            slca.encode(p_layer(), file["x"])


def test_a_fill_value_is_refused_only_where_it_occurs():
    filled = xarray.DataArray([[3, 4, -999, 0.4]], attrs={"_FillValue": -999})
    with pytest.raises(slca.SlcaError, match="x holds -999, its _FillValue"):
        slca.encode(p_layer(), filled)
    assert slca.encode(p_layer(), filled.clip(0), backend="numpy").converged.all()


def test_samples_that_are_named_on_another_axis_are_refused():
    with pytest.raises(slca.SlcaError, match="x has its samples on axis 1"):
        slca.encode(p_layer(), xarray.DataArray(np.eye(4), dims=("feature", "sample")))


def test_signals_are_not_taken_for_one_image():
    layer = slca.ConvLayer(unit_atoms(np.random.default_rng(0), 2, 2, 5, 1, 1), lam=0.5)
    x = np.ones((5, 40, 1))
    with pytest.raises(slca.SlcaError, match="5 signals of length 40.*one image of 5×40"):
        slca.simulate(layer, x, 0)
    assert slca.simulate(layer, x.reshape(5, 40, 1, 1), 0, backend="numpy").u.shape == (1, 5, 36, 1, 2, 2)
    assert slca.simulate(layer, x[None], 0, backend="numpy").u.shape == (1, 1, 1, 40, 2, 2)


def test_decoding_like_the_input_restores_each_samples_mean():
    layer = p_layer(lam=1e-9, preprocessing=slca.Preprocessing(remove_dc=True, mean=0.5, scale=3))
    x = P_X + np.array([[0], [10], [-7]])
    a = slca.encode(layer, x, backend="numpy").a
    close(layer.decode(a, like=x), x, 1e-8)
    close(layer.decode([a, a], like=x), [x, x], 1e-8)
    close(layer.decode(a), x - x.mean(axis=1, keepdims=True), 1e-8)
    with pytest.raises(slca.SlcaError, match="like has 2 samples, but a has 3"):
        layer.decode(a, like=x[:2])


def test_decoding_like_the_input_restores_the_images_size():
    layer = slca.ConvLayer(unit_atoms(np.random.default_rng(0), 2, 2, 4, 4, 1), lam=0.5, stride=4)
    x = np.ones((1, 11, 8))
    a = slca.encode(layer, x, backend="numpy").a
    assert layer.decode(a).shape == (1, 8, 8)
    assert layer.decode(a, like=x).shape == x.shape


def test_a_flat_sample_without_its_mean_is_exactly_zero():
    assert not slca.Preprocessing(remove_dc=True).apply(np.full((1, 7), 0.1)).any()
