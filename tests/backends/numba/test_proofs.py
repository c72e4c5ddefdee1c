"""Attempts to get a group past the working set's proofs: for any weights, for unequal tau, and under noise."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slca_sim as slca
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.stepping.filters import MOST_EVALUATIONS
from slca_sim.integrators.tableau import TABLEAUS
from tests.backends.numba.test_skipping import both, problems, seeded
from tests.support.problems import ADAPTIVE, FIXED, THRESHOLDS, random_problem, unit_atoms

# Its nodes lie before and beyond the step, and its last stage leaps further than any built-in method's.
ODD_TABLE = slca.ButcherTable([[0, 0, 0], [-0.5, 0, 0], [1.0, 0.5, 0]], [0.5, 0.125, 0.375])


@settings(seeded, max_examples=40)
@given(problems(THRESHOLDS[:2]), st.sampled_from([*FIXED, ODD_TABLE]), st.sampled_from([0.01, 0.3, 1.0]), st.booleans())
def test_unequal_tau_equals_the_dense_reference(problem, method, spread, gram):
    layer, x, u0, dt = problem
    dt *= np.exp(-3.5 * spread)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PreparedLayer, "gram_pays", lambda self, samples: gram)
        options = {"method": method, "dt": dt, "u0": u0, "save_at": 24, "record": "u", "mismatch": {"taus": spread}}
        fast, dense = both(layer, x, 90.4 * dt, **options)
    assert fast.config["path"] == "filtered working set"
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-11)


@pytest.mark.parametrize("method", FIXED)
@pytest.mark.parametrize("dt", [0.002, 0.02, 0.15])
def test_rates_a_hundred_times_apart_are_followed_to_rounding(method, dt, dtype):
    """The longest step is near the limit of stability for the fastest neurons, which are silent."""
    layer, x = random_problem(groups=60, members=2, features=40, lam=1.5)
    layer = replace(layer, lam=0.4, tau=np.geomspace(0.1, 10, 60))
    options = {"method": method, "dt": dt, "save_at": 12, "record": "u", "lesions": slca.Lesion(range(20))}
    fast = slca.simulate(layer, x, 250 * dt, backend="numba", dtype=dtype, **options)
    dense = slca.simulate(layer, x, 250 * dt, backend="numpy", **options)
    assert dense.a.any()
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-12 if dtype == np.float64 else 5e-6)


PERIOD = 0.2  # of the turning network, in time constants


def turning_network(strength, tau):
    """Groups 0 and 1 circle each other without ever falling silent, and 0 drives group 2, which has no effect at first.

    Once active, group 2 inhibits the others hard. It starts at rest, and is back there after one turn.
    """
    speed = 2 * np.pi / PERIOD
    lateral = np.array([[-0.9, speed, 50], [-speed, -0.9, 50], [-strength, 0, 0]])
    layer = slca.Layer(np.eye(3)[:, None], 1.0, tau=tau, threshold="nonnegative", lateral=lateral)
    rest = np.array([11, 11, 0.5])
    x = rest + lateral @ [10, 10, 0]
    return layer, x, rest - [0, 1, 0]


@pytest.mark.parametrize("method", FIXED)
@pytest.mark.parametrize("tau", [1.0, [1.0, 1.0, 0.8], [1.0, 1.0, 3.0]])
def test_a_group_that_only_just_crosses_between_the_ends_of_a_block_is_caught(method, tau):
    """The turn is one block, so that neither its ends nor a forecast show anything."""
    dt = PERIOD * TABLEAUS[method].stages / MOST_EVALUATIONS

    def run(strength, backend):
        layer, x, u0 = turning_network(strength, tau)
        options = {"method": method, "dt": dt, "save_at": "steps", "record": "u", "backend": backend}
        return slca.simulate(layer, x, PERIOD, u0=u0[:, None], **options)

    # While it is silent, its height above its rest is in proportion to the strength.
    weak = 0.01
    heights = np.sort(run(weak, "numpy").u[:, 0, 2, 0] - 0.5)
    strength = weak * 0.5 / heights[-2:].mean()
    dense = run(strength, "numpy")
    assert np.count_nonzero(dense.sigma[:, 0, 2]) == 1
    fast = run(strength, "numba")
    assert "working set" in fast.config["path"]
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-11)


@pytest.mark.parametrize("method", ["euler", "rk4"])
@pytest.mark.parametrize("taus", [0, 0.3])
@pytest.mark.parametrize("own", [False, True])
def test_listeners_at_every_height_are_caught(method, taus, own):
    """A few groups swing, and many listen through large weights. Each sample puts a listener's peak just over."""
    rng = np.random.default_rng(3)
    speakers = 6
    basis = unit_atoms(rng, 40, 2, 90)
    basis[:speakers] = unit_atoms(rng, speakers, 2, 90) + 0.15
    layer = slca.Layer(basis, 1.0)
    if own:
        lateral = 0.1 * rng.standard_normal((80, 80))
        lateral[: 2 * speakers, : 2 * speakers] += np.kron(np.eye(speakers), [[0, 3], [-3, 0]])
        lateral[2 * speakers :, : 2 * speakers] *= 30
        layer = replace(layer, lateral=lateral)
    x = 8 * basis[:speakers].sum(axis=(0, 1)) / speakers
    options = {"method": method, "dt": 0.02, "save_at": "steps", "record": "u", "mismatch": {"taus": taus}}
    deaf = np.where(np.arange(40) < speakers, 1.0, 1e6)
    lengths = np.linalg.norm(slca.simulate(replace(layer, lam=deaf), x, 5, backend="numpy", **options).u[:, 0], axis=2)
    peaking = [group for group in range(speakers, 40) if 5 < lengths[:, group].argmax() < len(lengths) - 5]
    assert len(peaking) >= 8
    for group in peaking[:8]:
        lam = deaf.copy()
        lam[group] = np.sort(lengths[:, group])[-2:].mean()
        fast, dense = both(replace(layer, lam=lam), x, 5, **options)
        assert dense.sigma[:, 0, group].any()
        np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-11)


@settings(seeded, max_examples=40)
@given(problems(THRESHOLDS[:2]), st.sampled_from([*FIXED, ODD_TABLE]), st.sampled_from([0.02, 0.5]))
def test_asymmetric_weights_equal_the_dense_reference(problem, method, size):
    layer, x, u0, dt = problem
    weights = layer.weights()
    skew = np.random.default_rng(0).standard_normal(weights.shape) * size
    layer = replace(layer, lateral=weights + skew - skew.T)
    dt /= 1 + 40 * size
    fast, dense = both(layer, x, 120.4 * dt, method=method, dt=dt, u0=u0, save_at=12, record="u")
    assert fast.config["path"] == "working set"
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", ADAPTIVE)
def test_listeners_with_large_own_weights_meet_the_tolerance(method):
    """Their atoms are short, so that a bound from the basis would miss how they magnify the error of the set."""
    rng = np.random.default_rng(2)
    basis = unit_atoms(rng, 40, 2, 10) * np.where(np.arange(40) < 4, 1, 1e-3)[:, None, None]
    layer = slca.Layer(basis, 0.3)
    lateral = layer.weights()
    # They hear only a swing that is too faint to count for much in the set's own error.
    lateral[8:, :2] = 3000 * rng.standard_normal((72, 2))
    lateral[:2] = 0
    lateral[:2, :2] = [[-0.8, 6], [-6, -0.8]]
    layer = replace(layer, lam=np.where(np.arange(40) == 0, 0, 0.3), lateral=lateral)
    x = rng.standard_normal((2, 10))
    x -= (1 - 1e-4) * x @ np.linalg.pinv(basis[0]) @ basis[0]
    options = {"lesions": slca.Lesion(range(4, 40)), "save_at": 21, "record": "u"}
    exact = slca.simulate(layer, x, 6.0, method="scipy:DOP853", rtol=1e-11, atol=1e-14, **options).u
    found = slca.simulate(layer, x, 6.0, method=method, rtol=1e-6, atol=1e-9, backend="numba", **options)
    assert found.config["path"] == "working set"
    assert np.abs(found.u - exact).max() < 1e-4 * np.abs(exact).max()


@settings(seeded, max_examples=40)
@given(problems(THRESHOLDS[:2]), st.sampled_from([1e-3, 0.05, 0.5]), st.booleans())
def test_noise_equals_the_dense_reference(problem, share, gram):
    layer, x, u0, dt = problem
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PreparedLayer, "gram_pays", lambda self, samples: gram)
        options = {"method": "euler", "dt": dt, "u0": u0, "save_at": 24, "record": "u", "noise": share * layer.lam}
        fast, dense = both(layer, x, 90.4 * dt, **options)
    assert fast.config["path"] == "working set"
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("own", [False, True])
def test_a_group_that_noise_alone_lifts_for_one_step_is_caught(own):
    """Steps this long double the jitter that a forecast expects, so its tails reach over from outside the set."""
    layer = slca.Layer(0.3 * unit_atoms(np.random.default_rng(4), 100, 1, 50), 1.0)
    if own:
        layer = replace(layer, lateral=np.triu(layer.weights(), 1))
    options = {"method": "euler", "dt": 1.5, "noise": 0.2, "save_at": "steps", "record": "u"}
    fast, dense = both(layer, np.zeros((20, 50)), 150.0, **options)
    active = dense.sigma > 0
    assert np.count_nonzero(active[1:-1] & ~active[:-2] & ~active[2:]) > 10
    assert active.mean() < 1e-3
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-12)


def test_unequal_tau_settles_on_the_same_step_whatever_the_save_times():
    layer, x = random_problem(groups=60, members=2, features=40, lam=1.5)
    options = {"method": "euler", "dt": 0.1, "settle_tol": 1e-4, "mismatch": {"taus": 0.4}, "record": "u"}
    fast, dense = both(layer, x, 300.0, save_at=1, **options)
    assert (dense.stats.status == "settled").all()
    np.testing.assert_array_equal(fast.stats.steps, dense.stats.steps)
    np.testing.assert_array_equal(
        slca.simulate(layer, x, 300.0, save_at=3001, backend="numba", **options).u[-1], fast.u[-1]
    )
