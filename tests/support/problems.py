"""Small problems that many tests share, and the equations written out again without the package's help."""

import itertools
from dataclasses import replace

import numpy as np
import scipy

import slca_sim as slca

FIXED = ("euler", "heun", "rk4")
ADAPTIVE = ("rk23", "rk45")
SCIPY = tuple(f"scipy:{name}" for name in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"))
# Before SciPy 1.17, LSODA can't interleave samples.
INTERLEAVING_SCIPY = SCIPY if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0" else SCIPY[:-1]
THRESHOLDS = ("soft", "nonnegative", "hard")

# Problem P: two orthogonal groups, of which the first switches on at ln 1.25 and the second never does.
P_X = np.array([3, 4, 0.3, 0.4])
P_CODE = np.array([[2.4, 3.2], [0, 0]])
P_ENERGY = 4.625


def p_layer(dtype="float64", **options):
    return slca.Layer(np.eye(4, dtype=dtype).reshape(2, 2, 4), **{"lam": 1.0} | options)


def p_states(times):
    """P's exact `u`, as (times, 1, 2, 2)."""
    return (-np.expm1(-np.asarray(times, float))[:, None] * P_X).reshape(-1, 1, 2, 2)


def duplicates(dtype="float64"):
    """100 copies of one atom, on which Euler with a step of 1/30 oscillates but stays finite."""
    atom = np.array([0.6, 0.8], dtype)
    return slca.Layer(np.tile(atom, (100, 1, 1)), lam=1.0), 5 * atom


def chattering():
    return slca.Layer(2 * np.eye(2)[None], lam=1.0, threshold="hard"), np.array([0.9, 1.2])


def pulse():
    """A layer, and an input that is on only for 50 ≤ t < 50.1."""
    return slca.Layer(np.eye(2)[None], lam=1.0), slca.Frames([[[30, 40]], [[0, 0]]], [50, 50.1])


def unit_atoms(rng, *shape):
    basis = rng.standard_normal(shape)
    return basis / np.sqrt((basis**2).sum(axis=tuple(range(2, len(shape))), keepdims=True))


def random_problem(seed=0, *, groups=6, members=2, features=7, samples=3, dtype="float64", **options):
    """An overcomplete dense layer and samples that activate some of its groups."""
    rng = np.random.default_rng(seed)
    layer = slca.Layer(unit_atoms(rng, groups, members, features).astype(dtype), **{"lam": 0.6} | options)
    return layer, rng.standard_normal((samples, features)).astype(dtype)


def conv_problem(seed=0, *, kernel=(3, 2), image=(5, 6), channels=2, groups=2, members=2, samples=2, **options):
    rng = np.random.default_rng(seed)
    layer = slca.ConvLayer(unit_atoms(rng, groups, members, *kernel, channels), **{"lam": 0.8} | options)
    return layer, rng.standard_normal((samples, *image, channels))


def hierarchy_problem(seed=0, *, link=None, samples=2):
    """Two convolutional layers under a dense one, each with its own `tau` and with some groups active."""
    rng = np.random.default_rng(seed)
    layers = [
        slca.ConvLayer(unit_atoms(rng, 2, 2, 3, 3, 1), lam=0.5, stride=2, padding=1, tau=0.5),
        slca.ConvLayer(unit_atoms(rng, 3, 1, 2, 2, 2), lam=0.1, tau=0.8),
        slca.Layer(unit_atoms(rng, 4, 2, 2, 2, 3), lam=0.15, tau=1.25),
    ]
    return slca.Hierarchy(layers, links=[link, link]), rng.standard_normal((samples, 6, 5))


def feedback_problem(strengths, **stages):
    """With this feedback and these stages in its two links, and a lower `lam` above, for what those stages weaken."""
    model, x = hierarchy_problem()
    lowest, middle, top = model.layers
    layers = [lowest, replace(middle, lam=0.05), replace(top, lam=0.01)]
    return slca.Hierarchy(layers, links=[slca.Link(feedback=k, **stages) for k in strengths]), x


def bounded_problem(boundary):
    """A convolution whose atoms overhang the image by a different amount on each side."""
    return conv_problem(1, kernel=(3, 4), image=(4, 4), stride=(1, 2), padding=(2, 1), boundary=boundary)


def signal_hierarchy_problem(seed=0, *, boundary="crop", samples=2):
    """Two layers on signals, joined by a link that pools."""
    rng = np.random.default_rng(seed)
    layers = [
        slca.ConvLayer(unit_atoms(rng, 2, 2, 4, 1), lam=0.5, stride=2, padding=1, boundary=boundary, dims=1),
        slca.ConvLayer(unit_atoms(rng, 3, 1, 3, 2), lam=0.1, padding=1, boundary=boundary, dims=1),
    ]
    return slca.Hierarchy(layers, links=[slca.Link(pool=3)]), rng.standard_normal((samples, 12))


def spelt_out(layer, image):
    """The dense layer that equals a `ConvLayer` on images of this (height, width), built pixel by pixel."""
    groups, members, height, width, channels = layer.basis.shape
    (down, across) = np.broadcast_to(layer.stride, 2)
    (top, left) = np.broadcast_to(layer.padding, 2)
    rows = (image[0] + 2 * top - height) // down + 1
    cols = (image[1] + 2 * left - width) // across + 1
    basis = np.zeros((rows, cols, groups, members, *image, channels), layer.dtype)
    for row, col, i, j in itertools.product(range(rows), range(cols), range(height), range(width)):
        y = row * down + i - top
        x = col * across + j - left
        if 0 <= y < image[0] and 0 <= x < image[1]:
            basis[row, col, :, :, y, x] = layer.basis[:, :, i, j]
    flat = basis.reshape(rows * cols * groups, members, *image, channels)
    return slca.Layer(flat, layer.lam, tau=layer.tau, threshold=layer.threshold)


def plain_code(u, lam, threshold="soft"):
    """The thresholded code of one sample's (groups, members). `lam` may have one value a group."""
    a = np.zeros(np.shape(u))
    for group, (state, limit) in enumerate(zip(u, np.broadcast_to(lam, len(u)), strict=True)):
        state = np.maximum(state, 0) if threshold == "nonnegative" else state
        size = float(np.sqrt(state @ state))
        if size > limit:
            a[group] = state if threshold == "hard" else (size - limit) * state / size
    return a


def plain_matrix(layer):
    return layer.basis.reshape(layer.groups * layer.members, -1).astype(float)


def plain_slope(layer, u, x):
    """`du/dt` of a dense layer for one flat state."""
    phi = plain_matrix(layer)
    a = plain_code(u.reshape(layer.groups, -1), layer.lam, layer.threshold).ravel()
    return (phi @ np.ravel(x) - (phi @ phi.T - np.eye(len(phi))) @ a - u) / layer.tau


def plain_energy(layer, a, x):
    sigma = np.linalg.norm(a, axis=-1)
    residual = np.ravel(x) - np.ravel(a) @ plain_matrix(layer)
    penalty = layer.lam**2 / 2 * np.count_nonzero(sigma) if layer.threshold == "hard" else layer.lam * sigma.sum()
    return residual @ residual / 2 + penalty


def outside_solution(layer, x, times, u0=None, rtol=1e-11):
    """A dense layer's states by SciPy's DOP853 on `plain_slope`, as (times, samples, groups, members)."""
    from scipy.integrate import solve_ivp

    starts = np.zeros((len(x), layer.groups * layer.members)) if u0 is None else np.reshape(u0, (len(x), -1))
    options = {"method": "DOP853", "t_eval": times, "rtol": rtol, "atol": rtol / 10}
    paths = [
        solve_ivp(lambda t, u, one=one: plain_slope(layer, u, one), (0, times[-1]), start, **options).y.T
        for one, start in zip(x, starts, strict=True)
    ]
    return np.stack(paths, axis=1).reshape(len(times), len(x), layer.groups, layer.members)


def rounding(dtype):
    """A tolerance for results that differ only by the rounding of a short run."""
    return 2e-5 if np.dtype(dtype) == np.float32 else 1e-11


def close(actual, expected, tolerance):
    """Assert equal shapes, and a difference within `tolerance` of the largest expected value."""
    actual = np.asarray(actual)
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
