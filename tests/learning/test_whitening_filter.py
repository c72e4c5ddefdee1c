"""The whitening filter of a convolutional layer: what it computes, what it learns, and how it is kept."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import ndimage, signal

import slca_sim as slca
from slca_sim.data.loading import load_images
from tests.support.problems import close, unit_atoms

FIXTURE = Path(__file__).parents[1] / "storage" / "formats" / "model-v2-signals.h5"
EDGES = {"crop": "reflect", "zeros": "reflect", "periodic": "wrap"}
everywhere = pytest.mark.parametrize("boundary", EDGES)


def filtered_layer(size, boundary):
    """Two channels, which the filter mixes unevenly."""
    rng = np.random.default_rng(0)
    window = (3, 5)[-len(size) :]
    kernel = 0.05 * rng.standard_normal((*window, 2, 2))
    for axis in range(len(size)):
        kernel = kernel + np.flip(kernel, axis)
    kernel[*np.floor_divide(window, 2)] += [[3, 1], [0, 2]]
    preprocessing = slca.Preprocessing(remove_dc=True, whitening_filter=kernel, scale=0.5)
    basis = unit_atoms(rng, 2, 2, *[2] * len(size), 2)
    layer = slca.ConvLayer(basis, 0.5, padding=1, boundary=boundary, dims=len(size), preprocessing=preprocessing)
    return layer, rng.standard_normal((2, *size, 2))


def by_scipy(kernel, x, boundary):
    def channel(out):
        parts = [ndimage.correlate(x[..., one], kernel[None, ..., one, out], mode=EDGES[boundary]) for one in (0, 1)]
        return sum(parts)

    return np.stack([channel(0), channel(1)], axis=-1)


def centred(x):
    return x - x.mean(axis=tuple(range(1, x.ndim)), keepdims=True)


@everywhere
@pytest.mark.parametrize("size", [(6, 7), (2, 4), (9,)])
def test_the_neurons_see_the_correlation_and_decode_undoes_it(size, boundary):
    layer, x = filtered_layer(size, boundary)
    kernel = layer.preprocessing.whitening_filter
    bare = replace(layer, preprocessing=None)
    code = slca.encode(layer, x, tol=1e-9, backend="numpy")
    expected = slca.encode(bare, 0.5 * by_scipy(kernel, centred(x), boundary), tol=1e-9, backend="numpy")
    close(code.energy, expected.energy, 1e-8)
    drawn = layer.decode(code.a, shape=x.shape[1:])
    close(0.5 * by_scipy(kernel, drawn, boundary), bare.decode(code.a, like=x), 1e-9)
    assert drawn.any()


@everywhere
@pytest.mark.parametrize("size", [(4, 5), (9,)])
def test_the_gradient_passes_through_the_filter(size, boundary):
    layer, x = filtered_layer(size, boundary)
    rng = np.random.default_rng(1)
    move = rng.standard_normal(x.shape)

    def code(shift):
        return slca.simulate(layer, x + shift * move, 1, method="euler", dt=0.1, save_at=1, backend="numpy").a[-1]

    change = (code(1e-6) - code(-1e-6)) / 2e-6
    cotangent = rng.standard_normal(change.shape)
    found = slca.vjp(layer, x, cotangent, steps=10, dt=0.1, backend="numpy")
    assert np.vdot(found.x, move) == pytest.approx(np.vdot(change, cotangent), rel=1e-6)


def octave_powers(image):
    """The mean power in each octave from 1/16 to 1/2 of a cycle a pixel."""
    taper = np.outer(*map(np.hanning, image.shape))
    power = np.abs(np.fft.fft2(image * taper)) ** 2
    frequency = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, image.shape), indexing="ij"))
    return np.array([power[(low <= frequency) & (frequency < 2 * low)].mean() for low in (1 / 16, 1 / 8, 1 / 4)])


def test_it_flattens_the_spectrum_of_a_photograph_that_it_never_saw():
    photos = centred(np.array([photo[:192, :192] for photo in load_images("photos", grey=True)], float))
    unseen = photos[0]
    kernel = slca.fit_whitening_filter(photos[1:], 11, noise_floor=1e-4)
    preprocessing = slca.Preprocessing(whitening_filter=kernel)
    white = preprocessing.apply(unseen.reshape(1, -1), shape=unseen.shape)
    before = octave_powers(unseen)
    after = octave_powers(white.reshape(unseen.shape))
    assert before.max() > 300 * before.min()
    assert after.max() < 5 * after.min()  # what is left is how this photograph differs from the others
    close(preprocessing.invert(white, shape=unseen.shape), unseen.reshape(1, -1), 1e-5)


def test_it_whitens_signals_across_time_and_channels():
    noise = np.random.default_rng(0).standard_normal((8, 4000, 2))
    x = signal.lfilter([1], [1, -0.7], noise, axis=1) @ [[1, 0.8], [0, 0.5]]
    kernel = slca.fit_whitening_filter(x, 15, dims=1, noise_floor=1e-6)
    white = slca.Preprocessing(whitening_filter=kernel).apply(x.reshape(8, -1), shape=x.shape[1:]).reshape(x.shape)
    neighbours = np.concatenate([white[:, 1:], white[:, :-1]], axis=2).reshape(-1, 4)
    close(np.cov(neighbours.T), np.eye(4), 0.03)


@everywhere
def test_a_recipe_learns_it_and_a_file_keeps_it(boundary, tmp_path):
    x = np.random.default_rng(0).standard_normal((12, 8, 8)).cumsum(axis=1)
    layer = {"groups": 2, "members": 2, "lam": 0.5, "kernel": 3, "padding": 1, "boundary": boundary, "phases": []}
    preprocessing = {"remove_dc": True, "whitening_filter": 3, "scale": "unit-variance"}
    recipe = {"dtype": "float64", "preprocessing": preprocessing, "layers": [layer]}
    slca.train(recipe, x, out=tmp_path / "model.h5", backend="numpy")
    stored = slca.load_model(tmp_path / "model.h5").preprocessing
    close(stored.whitening_filter, slca.fit_whitening_filter(centred(x), 3), 1e-9)
    white = ndimage.correlate(centred(x), stored.whitening_filter[None, :, :, 0, 0], mode=EDGES[boundary])
    assert np.mean((stored.scale * white) ** 2) == pytest.approx(1)
    with h5py.File(tmp_path / "model.h5") as file:
        assert file.attrs["format_version"] == 2


def test_a_stored_model_of_version_2_keeps_opening():
    layer = slca.load_model(FIXTURE)
    assert (layer.dims, layer.boundary, layer.stride, layer.padding) == (1, "periodic", 2, 1)
    assert layer.basis.ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert layer.preprocessing.whitening_filter.ravel().tolist() == [-1, 3, -1]


def conv_layer(kernel):
    return slca.ConvLayer(np.ones((1, 1, 2, 2, 1)), 1, preprocessing=slca.Preprocessing(whitening_filter=kernel))


EVEN = np.ones((3, 3, 1, 1))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: conv_layer(np.ones((3, 3))), "it needs"),
        (lambda: conv_layer(np.ones((3, 4, 1, 1))), "odd"),
        (lambda: conv_layer(0 * EVEN), "all zeros"),
        (lambda: conv_layer(EVEN.cumsum(axis=0)), "mirror image"),
        (lambda: conv_layer(np.ones((3, 1, 1))), r"the layer needs \(height, width, 1, 1\)"),
        (lambda: slca.Layer(np.ones((1, 1, 4)), 1, preprocessing=conv_layer(EVEN).preprocessing), "for a ConvLayer"),
        (lambda: slca.Preprocessing(whitening=np.eye(2), whitening_filter=EVEN), "give one"),
        (lambda: conv_layer(EVEN).preprocessing.apply(np.ones((1, 9))), "shape is needed"),
        (lambda: conv_layer(EVEN).preprocessing.apply(np.ones((1, 9)), shape=9), "does not fit"),
        (lambda: conv_layer(EVEN).preprocessing.invert(np.ones((1, 9)), shape=(-3, -3)), "shape must be at least 1"),
        (lambda: slca.encode(conv_layer(EVEN), np.ones((4, 4)), mask=np.eye(4)), "mixes known values"),
        (lambda: slca.fit_whitening_filter(np.eye(4)[None], 5), "larger than the samples"),
        (lambda: slca.fit_whitening_filter(np.ones((1, 4, 4)), 3), "does not vary"),
    ],
)
def test_a_filter_that_makes_no_sense_is_refused(mistake, message):
    with pytest.raises(slca.SlcaError, match=message):
        mistake()
