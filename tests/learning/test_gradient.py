"""`basis_gradient` against central differences."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.numpy import adjoint
from tests.support import problems
from tests.support.problems import close, random_problem, rounding

TABLES = {
    "euler": ([[0]], [1]),
    "heun": ([[0, 0], [1, 0]], [1 / 2, 1 / 2]),
    "rk4": ([[0, 0, 0, 0], [1 / 2, 0, 0, 0], [0, 1 / 2, 0, 0], [0, 0, 1, 0]], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
    "kutta": ([[0, 0, 0], [1 / 2, 0, 0], [-1, 2, 0]], [1 / 6, 2 / 3, 1 / 6]),
}
STEPS = 4
DT = 0.3


def problem(threshold):
    layer, x = random_problem(groups=3, members=2, features=3, samples=3, threshold=threshold, tau=0.9, lam=0.2)
    return replace(layer, basis=layer.basis * np.array([0.7, 1.0, 1.1])[:, None, None]), x


def final_codes(layer, x, table):
    codes = []
    for sample in x:
        u = np.zeros(layer.groups * layer.members)
        for _ in range(STEPS):
            slopes = np.zeros((len(table[1]), len(u)))
            for stage, weights in enumerate(table[0]):
                slopes[stage] = problems.plain_slope(layer, u + DT * np.dot(weights, slopes), sample)
            u = u + DT * np.dot(table[1], slopes)
        codes.append(problems.plain_code(u.reshape(layer.groups, -1), layer.lam, layer.threshold))
    return codes


@cache
def by_differences(method, threshold, rule):
    """Both losses, reconstruction first, and their gradients."""
    layer, x = problem(threshold)
    held = final_codes(layer, x, TABLES[method])

    def losses(basis):
        moved = replace(layer, basis=basis)
        codes = final_codes(moved, x, TABLES[method]) if rule == "unrolled" else held
        pairs = list(zip(codes, x, strict=True))
        return np.mean(
            [[problems.plain_energy(one, *pair) for pair in pairs] for one in (replace(moved, lam=0), moved)], 1
        )

    nudges = 1e-6 * np.eye(layer.basis.size).reshape(-1, *layer.basis.shape)
    slopes = np.array([losses(layer.basis + nudge) - losses(layer.basis - nudge) for nudge in nudges]) / 2e-6
    return losses(layer.basis), slopes.T.reshape(2, *layer.basis.shape)


@pytest.mark.parametrize("method", TABLES)
@pytest.mark.parametrize(
    ("threshold", "rule"),
    [("soft", "unrolled"), ("nonnegative", "unrolled"), *((name, "fixed-code") for name in problems.THRESHOLDS)],
)
def test_against_central_differences(backend, method, threshold, rule):
    options = {"steps": STEPS, "dt": DT, "method": TABLES[method] if method == "kutta" else method, "rule": rule}
    for loss, value, slope in zip(("reconstruction", "energy"), *by_differences(method, threshold, rule), strict=True):
        result, gradient = slca.basis_gradient(*problem(threshold), loss=loss, backend=backend, **options)
        assert result == pytest.approx(value, rel=1e-12) and np.abs(slope).max() > 0.01
        close(gradient, slope, 1e-6)


@pytest.mark.parametrize("members", [1, 3, 4])
def test_every_group_size_and_dtype_along_one_direction(backend, dtype, members):
    layer, x = random_problem(groups=9, members=members, samples=5)
    layer = replace(layer, basis=layer.basis[..., None])
    options = {"steps": 8, "dt": 0.125}
    gradient = slca.basis_gradient(layer, x, backend=backend, dtype=dtype, **options)[1]
    nudge = 1e-6 * np.sign(gradient).astype(float)
    up, down = (
        slca.basis_gradient(replace(layer, basis=layer.basis + one), x, backend="numpy", **options)[0]
        for one in (nudge, -nudge)
    )
    assert gradient.dtype == dtype and gradient.shape == layer.basis.shape
    assert np.abs(gradient).sum() == pytest.approx((up - down) / 2e-6, rel=max(1e-6, rounding(dtype)))


def test_a_batch_that_is_split_gives_the_same(monkeypatch):
    options = {"steps": 6, "dt": 0.2, "backend": "numpy"}
    whole = slca.basis_gradient(*random_problem(), **options)
    monkeypatch.setattr(adjoint, "TAPE_NUMBERS", 1)
    for part, expected in zip(slca.basis_gradient(*random_problem(), **options), whole, strict=True):
        close(part, expected, 1e-13)


def test_an_unstable_step_is_an_error(backend):
    with pytest.raises(slca.SlcaError, match="^dt: .*unstable.*Use dt="):
        slca.basis_gradient(*problems.duplicates(), steps=60, dt=1 / 20, backend=backend)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "rk23"}, "^method must take fixed steps"),
        ({"method": "scipy:BDF"}, "^method must take fixed steps"),
        ({"layer": problems.p_layer(threshold="hard")}, "^rule='unrolled' needs a continuous"),
        ({"layer": problems.hierarchy_problem()[0]}, "^layer must be"),
        ({"x": slca.Frames([problems.P_X], [0])}, "^x must be constant"),
        ({"steps": 0}, "^steps "),
        ({"dt": 0}, "^dt "),
        ({"loss": "l2"}, "^loss "),
        ({"rule": "fixed"}, "^rule .*Did you mean 'fixed-code'"),
    ],
)
def test_wrong_options_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        slca.basis_gradient(**{"layer": problems.p_layer(), "x": problems.P_X, "steps": 2, "dt": 0.1} | changes)
