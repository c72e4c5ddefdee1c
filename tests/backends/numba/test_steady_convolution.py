"""`encode` of a convolution: tile by tile, or through `W` where there are few positions."""

import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.numba.steady import lateral
from slca_sim.backends.numba.steady.tiled import solver, tiling
from slca_sim.model.experiment import Experiment
from slca_sim.model.layers import population_of
from tests.support.problems import close, conv_problem, unit_atoms
from tests.support.thresholds import OWN

WEIGHTS_PAY = lateral.weights_pay
BOUNDARIES = ["crop", "zeros", "periodic"]
GEOMETRIES = {
    "strides": {"kernel": (3, 4), "image": (12, 24), "stride": (1, 2), "padding": (2, 1), "channels": 2},
    "groups of one": {"kernel": (5, 3), "image": (11, 19), "padding": 1, "channels": 1, "groups": 5, "members": 1},
    "long lines, groups of three": {"kernel": (2, 7), "image": (9, 16), "padding": (0, 3), "channels": 3, "members": 3},
    "gaps between windows": {"kernel": (2, 2), "image": (9, 12), "stride": 3, "padding": 1, "members": 4},
    "many kernels": {"kernel": (3, 3), "image": (5, 4), "groups": 70, "members": 1, "padding": 1, "lam": 1.5},
    "an image of one window": {"kernel": (4, 3), "image": (4, 3), "padding": (3, 1)},
}
THRESHOLDS = {
    "nonnegative": "nonnegative",
    "elastic": "elastic:3",
    "curved": slca.Threshold(OWN["root"]),
    "clipped": slca.Threshold(OWN["clipped"]),
    "bounded shrinkage": slca.Threshold(lambda r: np.maximum(r - 1, 0) / 2 + np.maximum(r - 2, 0) / 2),
}


@pytest.fixture(autouse=True)
def smallest_tiles(monkeypatch):
    """Small problems then have seams, and tiles of one colour come as close as they ever may."""
    monkeypatch.setattr(tiling, "TILE_POSITIONS", 1)
    monkeypatch.setattr(lateral, "weights_pay", lambda population, samples: False)


def encode(layer, x, **options):
    return slca.encode(layer, x, backend="numba", **options)


def check_against_array_code(layer, x, tol, **options):
    """The certificate is the one that the array code gives, and the energy is the least that its descent finds."""
    code = encode(layer, x, tol=tol, **options)
    experiment = Experiment(layer, x, options.get("dtype"), mask=options.get("mask"))
    population = experiment.ideal.populations[0]
    expected = population.certificate(code.a.reshape(len(x), -1), experiment.x_at(0.0))
    assert code.a.any()
    assert expected.gap.max() <= tol + 1e-13
    np.testing.assert_allclose(code.gap, expected.gap, rtol=0, atol=1e-13)
    np.testing.assert_allclose(code.energy, expected.energy, rtol=1e-12)

    precision = 10 * np.finfo(code.a.dtype).eps
    close(code.sigma, np.linalg.norm(code.a, axis=-1), precision)
    u = np.where(code.sigma[..., None] > 0, code.a, expected.correlation.reshape(code.a.shape))
    close(code.theta, population.threshold.theta(u), max(precision, 1e-9))

    theirs = slca.encode(layer, x, tol=max(tol, 1e-5), backend="numpy", **options)
    assert (code.energy * (1 - tol) <= theirs.energy * (1 + 1e-13)).all()
    np.testing.assert_allclose(code.energy, theirs.energy, rtol=max(tol, 1e-5))
    return code


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_every_geometry_is_solved_and_certified(geometry, boundary):
    layer, x = conv_problem(**GEOMETRIES[geometry], boundary=boundary)
    check_against_array_code(layer, x, 1e-9)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("threshold", THRESHOLDS)
def test_every_threshold_under_a_mask(threshold, boundary):
    layer, x = conv_problem(**GEOMETRIES["strides"], threshold=THRESHOLDS[threshold], lam=[0.5, 0.9], boundary=boundary)
    mask = np.random.default_rng(1).choice([0, 0.3, 1], x.shape)
    mask[0, :5, :9] = 0
    for tol in (1e-3, 1e-8):
        check_against_array_code(layer, np.where(mask > 0, x, np.nan), tol, mask=mask)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_signals_in_float32(boundary):
    rng = np.random.default_rng(0)
    layer = slca.ConvLayer(unit_atoms(rng, 3, 2, 11, 2), 0.8, padding=4, boundary=boundary, dims=1)
    code = check_against_array_code(layer, rng.standard_normal((2, 90, 2)), 1e-5, dtype="float32")
    assert code.a.dtype == code.sigma.dtype == code.theta.dtype == np.float32


def test_faint_regions_are_passed_over_but_still_get_their_directions():
    layer, x = conv_problem(**GEOMETRIES["strides"], threshold="elastic:1")
    code = check_against_array_code(layer, x * np.geomspace(2, 1e-3, x.shape[2])[:, None], 1e-9)
    np.testing.assert_allclose(np.linalg.norm(code.theta[:, :, -1], axis=-1), 1)


@pytest.mark.parametrize("image", [(20, 37), (5, 6), (5, 4)])
def test_a_periodic_code_is_optimal_by_fourier_transforms(image):
    """In the smallest image, each window's ends meet."""
    layer, x = conv_problem(kernel=(5, 4), image=image, channels=1, groups=3, samples=1, boundary="periodic")
    code = encode(layer, x, tol=1e-12)
    a = np.moveaxis(code.a[0], (0, 1), (2, 3))
    spectra = np.fft.rfft2(layer.basis[..., 0], image)
    residual = x[0, :, :, 0] - np.fft.irfft2((spectra * np.fft.rfft2(a)).sum(axis=(0, 1)), image)
    correlation = np.fft.irfft2(spectra.conj() * np.fft.rfft2(residual), image)

    sigma = np.linalg.norm(a, axis=1, keepdims=True)
    assert 0 < np.count_nonzero(sigma) < sigma.size
    assert np.linalg.norm(correlation, axis=1).max() <= layer.lam * (1 + 1e-10)
    close(correlation * sigma, layer.lam * a, 1e-9)
    close(code.energy[0], 0.5 * np.square(residual).sum() + layer.lam * sigma.sum(), 1e-12)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_neither_threads_nor_other_samples_change_a_bit(boundary):
    options = {"kernel": (3, 3), "image": (26, 50), "channels": 1, "padding": 1, "threshold": "elastic:0.1"}
    layer, x = conv_problem(**options, samples=3, boundary=boundary)
    assert tiling.Tiling.of(population_of(layer, x.shape[1:], x.dtype).operator).most_at_once >= 5
    alone = encode(layer, x, tol=1e-4, threads=1)
    for threads, samples in [(2, slice(None)), (5, slice(None)), (3, slice(2, 3))]:
        shared = encode(layer, x[samples], tol=1e-4, threads=threads)
        for name, array in vars(shared).items():
            np.testing.assert_array_equal(array, getattr(alone, name)[samples])


def test_a_start_is_kept_if_it_is_good_enough_and_else_comes_to_rest():
    """Even where a group has atoms of length zero, or sees nothing through the mask."""
    layer, x = conv_problem(**GEOMETRIES["strides"], groups=3)
    layer = replace(layer, basis=layer.basis * np.reshape([1, 0, 1], (3, 1, 1, 1, 1)))
    mask = np.ones(x.shape)
    mask[:, :6] = 0
    exact = check_against_array_code(layer, x, 1e-10, mask=mask)
    np.testing.assert_array_equal(encode(layer, x, mask=mask, tol=1e-2, start=exact).a, exact.a)
    close(encode(layer, x, mask=mask, tol=1e-10, start=np.ones(exact.a.shape)).energy, exact.energy, 1e-9)


@pytest.mark.parametrize(("atoms", "inputs"), [(1e-12, 1), (1e12, 1), (1, 1e-30), (1, 1e30)])
def test_units_change_nothing(atoms, inputs):
    layer, x = conv_problem(**GEOMETRIES["strides"])
    scaled = replace(layer, basis=atoms * layer.basis, lam=atoms * inputs * layer.lam)
    close(encode(scaled, inputs * x, tol=1e-10).a * atoms / inputs, encode(layer, x, tol=1e-10).a, 1e-6)


def test_a_tolerance_out_of_reach_is_marked():
    layer, x = conv_problem(**GEOMETRIES["strides"])
    with pytest.warns(slca.SlcaWarning, match="progress stopped in float32"):
        code = encode(layer, x, tol=1e-13, dtype="float32")
    assert not code.converged.any()
    assert code.gap.max() < 1e-6


def test_ctrl_c_ends_a_whole_team(monkeypatch):
    layer, x = conv_problem(kernel=(3, 3), image=(80, 80), groups=20, samples=1, lam=1e-4)
    encode(layer, x, tol=1e3)
    run_kernel = solver.run_kernel
    monkeypatch.setattr(
        solver, "run_kernel", lambda *call: run_kernel(*call, lambda: signal.raise_signal(signal.SIGINT))
    )
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        encode(layer, x, tol=1e-12, threads=3, progress=False)
    assert threading.active_count() <= before


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_few_positions_of_long_atoms_are_solved_through_their_weights(boundary, monkeypatch):
    monkeypatch.setattr(lateral, "weights_pay", WEIGHTS_PAY)
    monkeypatch.delattr(solver, "solve")
    options = {"kernel": (3, 4), "image": (4, 6), "stride": (1, 2), "padding": (2, 1), "channels": 5, "samples": 3}
    layer, x = conv_problem(**options, boundary=boundary)
    operator = population_of(layer, x.shape[1:], x.dtype).operator
    close(lateral.minus_weights(operator).values[:, : operator.neurons], -operator.weights(), 1e-14)
    check_against_array_code(layer, x, 1e-9)
