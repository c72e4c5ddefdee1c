"""Boundaries and signals, against networks that are spelt out tap by tap."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import slca_sim as slca
from slca_sim.model.layers import population_of
from tests.support.problems import close, plain_code, unit_atoms

BOUNDARIES = ("crop", "zeros", "periodic")
# (window, size, stride, padding, channels): uneven borders, a stride past the window, and inputs of one window.
GEOMETRIES = [
    ((3, 4), (5, 6), (1, 2), (2, 1), 2),
    ((3, 3), (3, 4), (1, 1), (0, 0), 1),
    ((2, 2), (6, 6), (3, 3), (1, 0), 1),
    ((5,), (12,), (2,), (2,), 3),
    ((4,), (4,), (1,), (3,), 1),
]
everywhere = pytest.mark.parametrize(("geometry", "boundary"), list(itertools.product(GEOMETRIES, BOUNDARIES)))


def problem(geometry, boundary, **options):
    window, size, stride, padding, channels = geometry
    rng = np.random.default_rng(0)
    basis = unit_atoms(rng, 2, 2, *window, channels)
    layer = slca.ConvLayer(basis, 0.5, stride=stride, padding=padding, boundary=boundary, dims=len(size), **options)
    return layer, rng.standard_normal((2, *size, channels))


def margin_of(layer):
    return np.broadcast_to(layer.padding, layer.dims) * (layer.boundary == "zeros")


def widened(layer, x, fill=0):
    return np.pad(x, [(0, 0), *((side, side) for side in margin_of(layer)), (0, 0)], constant_values=fill)


def placed_atoms(layer, size):
    """Each neuron's atom on the whole image and its margin: (*grid, groups, members, *size, channels)."""
    window = layer.basis.shape[2:-1]
    size = np.array(size)
    grid = (size + 2 * np.array(layer.padding) - window) // layer.stride + 1
    if layer.boundary == "periodic":
        grid = size // layer.stride
    size = size + 2 * margin_of(layer)
    atoms = np.zeros((*grid, layer.groups, layer.members, *size, layer.basis.shape[-1]))
    for position, tap in itertools.product(np.ndindex(*grid), np.ndindex(window)):
        pixel = np.multiply(position, layer.stride) + tap - layer.padding + margin_of(layer)
        if layer.boundary == "periodic":
            pixel %= size
        if ((pixel >= 0) & (pixel < size)).all():
            atoms[*position, :, :, *pixel] += layer.basis[:, :, *tap]
    return atoms


def dense_twin(layer, x):
    atoms = placed_atoms(layer, x.shape[1:-1])
    return slca.Layer(atoms.reshape(-1, *atoms.shape[layer.dims + 1 :]), layer.lam, threshold=layer.threshold)


@everywhere
@pytest.mark.parametrize("masked", [False, True])
def test_a_trajectory_is_that_of_the_dense_twin(geometry, boundary, masked, backend):
    layer, x = problem(geometry, boundary)
    mask = np.random.default_rng(1).choice([0, 0.5, 1], x.shape) if masked else None
    options = {"method": "euler", "dt": 0.05, "save_at": 2, "record": ("u", "energy", "gap", "residual")}
    found = slca.simulate(layer, x, 1, mask=mask, backend=backend, **options)
    wide_mask = widened(layer, mask, fill=1) if masked else None
    expected = slca.simulate(dense_twin(layer, x), widened(layer, x), 1, mask=wide_mask, backend="numpy", **options)
    assert found.u.shape[2:] == placed_atoms(layer, x.shape[1:-1]).shape[: layer.dims + 2]
    close(np.reshape(found.u, expected.u.shape), expected.u, 1e-10)
    close(found.energy, expected.energy, 1e-10)
    close(found.gap, expected.gap, 1e-9)
    inside = [slice(side, side + size) for side, size in zip(margin_of(layer), x.shape[1:-1], strict=True)]
    close(found.residual, np.asarray(expected.residual)[:, :, *inside], 1e-10)
    assert plain_code(expected.u[-1, 0], layer.lam).any()


@everywhere
@pytest.mark.parametrize("threshold", ["soft", "garrote"])
@pytest.mark.parametrize("engine", ["numpy", "numba"])
def test_the_steady_state_is_that_of_the_dense_twin(geometry, boundary, threshold, engine):
    layer, x = problem(geometry, boundary, threshold=threshold)
    twin = dense_twin(layer, x)
    code = slca.encode(layer, x, tol=1e-6, backend=engine)
    close(code.energy, slca.encode(twin, widened(layer, x), tol=1e-6, backend="numba").energy, 1e-5)
    whole = twin.decode(code.a.reshape(len(x), -1, layer.members))
    close(widened(layer, layer.decode(code.a, like=x)), whole * widened(layer, np.ones_like(x)), 1e-12)


@everywhere
def test_the_weights_and_their_bound(geometry, boundary):
    layer, x = problem(geometry, boundary)
    weights = dense_twin(layer, x).weights()
    close(layer.weights(shape=x.shape[1:]), weights, 1e-12)
    largest = np.linalg.eigvalsh(weights)[-1] + 1
    assert population_of(layer, x.shape[1:], x.dtype).operator.lipschitz == pytest.approx(largest, rel=0.01)


@everywhere
@pytest.mark.parametrize("engine", ["numpy", "numba"])
def test_the_gradient_matches_differences_of_the_dense_twin(geometry, boundary, engine):
    layer, x = problem(geometry, boundary)
    direction = np.random.default_rng(2).standard_normal(layer.basis.shape)

    def loss(shift):
        twin = dense_twin(replace(layer, basis=layer.basis + shift * direction), x)
        a = slca.simulate(twin, widened(layer, x), 0.5, method="euler", dt=0.05, save_at=1, backend="numpy").a[-1]
        return 0.5 * ((widened(layer, x) - twin.decode(a)) ** 2).sum() / len(x)

    found, gradient = slca.basis_gradient(layer, x, steps=10, dt=0.05, rule="unrolled", backend=engine)
    assert found == pytest.approx(loss(0), rel=1e-10)
    assert (gradient * direction).sum() == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5)


def test_a_periodic_reconstruction_is_a_product_of_spectra():
    layer, _ = problem(((3, 4), (5, 6), 1, 0, 1), "periodic")
    a = np.random.default_rng(3).standard_normal((1, 5, 6, 2, 2))
    spectra = np.fft.fft2(a[0].transpose(2, 3, 0, 1)) * np.fft.fft2(layer.basis[..., 0], (5, 6))
    close(layer.decode(a)[0], np.fft.ifft2(spectra.sum(axis=(0, 1))).real, 1e-12)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(("size", "pool"), [((4, 6), 3), ((8,), 3), ((6,), 9)])
def test_an_upper_layer_rests_on_the_pooled_amplitudes(size, pool, boundary, backend):
    rng = np.random.default_rng(4)
    window = (3,) * len(size)
    options = {"padding": 1, "boundary": boundary, "dims": len(size)}
    lower = slca.ConvLayer(unit_atoms(rng, 2, 2, *window, 1), 0.5, **options)
    upper = slca.ConvLayer(unit_atoms(rng, 2, 1, *window, 2), 0.005, **options)
    model = slca.Hierarchy([lower, upper], links=[slca.Link(pool=pool)])
    x = rng.standard_normal((2, *size))
    run = slca.simulate(model, x, 1, method="euler", dt=0.125, save_at=[0.875, 1], backend=backend)
    mode = "wrap" if boundary == "periodic" else "constant"
    pooled = ndimage.uniform_filter(np.asarray(run.layers[0].sigma[-2]), (1, *[pool] * len(size), 1), mode=mode)
    twin = dense_twin(upper, pooled)
    before, after = np.reshape(run.layers[1].u[-2:], (2, len(x), -1, 1))
    close(after, before + 0.125 * twin.rhs(before, widened(upper, pooled)), 1e-10)
    assert run.layers[1].active[-2].all()


@pytest.mark.parametrize(
    ("size", "message"), [((5, 7), "a multiple of the stride, 1×2. Crop to 5×6"), ((2, 6), "wrap on themselves")]
)
def test_a_periodic_image_must_fit(size, message):
    layer, _ = problem(GEOMETRIES[0], "periodic")
    with pytest.raises(slca.SlcaError, match=message):
        slca.encode(layer, np.ones((1, *size, 2)))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 1, 3, 3, 1), {"boundary": "reflect"}, "boundary"),
        ((2, 1, 3, 3, 1), {"boundary": "periodic", "padding": 3}, "only shifts the atoms"),
        ((2, 1, 3, 3, 1), {"dims": 3}, "dims"),
        ((2, 1, 3, 3, 1), {"dims": 1}, "with dims=1 it needs"),
        ((2, 1, 3, 1), {}, "pass dims=1"),
        ((2, 1, 3, 1), {"dims": 1, "stride": (1, 2)}, "stride"),
    ],
)
def test_a_geometry_that_makes_no_sense_is_refused(shape, options, message):
    with pytest.raises(slca.SlcaError, match=message):
        slca.ConvLayer(np.ones(shape), 1.0, **options)


@pytest.mark.parametrize(("shape", "samples"), [((8,), 1), ((8, 1), 1), ((3, 8), 3), ((3, 8, 1), 3)])
def test_signals_of_one_channel_may_leave_out_axes(shape, samples):
    layer, _ = problem(GEOMETRIES[4], "periodic")
    assert slca.encode(layer, np.ones(shape), backend="numpy").a.shape == (samples, 8, 2, 2)


def test_a_hierarchy_does_not_mix_signals_and_images():
    with pytest.raises(slca.SlcaError, match="has dims=1, but the layer below has dims=2"):
        slca.Hierarchy([slca.ConvLayer(np.ones((2, 1, 3, 3, 1)), 1), slca.ConvLayer(np.ones((2, 1, 3, 2)), 1, dims=1)])
