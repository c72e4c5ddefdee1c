"""The Numba kernels do less work than the dense reference, and must give the same numbers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slca_sim as slca
from slca_sim.backends.numba.adjoint import tape
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.stepping.crowding import MOST_SET_NEURONS
from slca_sim.backends.numba.stepping.stepper import NumbaStepper
from slca_sim.model.layers import population_of
from tests.support.problems import (
    ADAPTIVE,
    FIXED,
    THRESHOLDS,
    conv_problem,
    outside_solution,
    random_problem,
    unit_atoms,
)

seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def both(layer, x, t_end, **options):
    return [slca.simulate(layer, x, t_end, backend=name, **options) for name in ("numba", "numpy")]


@st.composite
def problems(draw, thresholds=THRESHOLDS):
    """Sparse layers with atoms of any length, some duplicated or zero, and starting states near the threshold."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    members = draw(st.sampled_from([1, 2, 3, 4, 5, 8, 9, 16]))
    features = draw(st.integers(2, 40))
    groups = draw(st.integers(1, 160 // members))
    basis = unit_atoms(rng, groups, members, features)
    if draw(st.booleans()):
        basis *= np.exp(rng.uniform(-1.5, 0.7, (groups, members, 1)))
    if draw(st.booleans()):
        basis[rng.integers(groups, size=3)] = basis[0]
        basis[rng.integers(groups), 0] *= draw(st.sampled_from([0, 1]))
    x = rng.standard_normal((3, features))
    lam = np.quantile(np.linalg.norm(basis @ x[0], axis=1), draw(st.sampled_from([0.3, 0.7, 0.9])))
    u0 = rng.standard_normal((3, groups, members)) * lam * draw(st.sampled_from([0, 0.3, 0.8])) / members**0.5
    options = {"tau": draw(st.sampled_from([0.25, 1.0, 3.0])), "threshold": draw(st.sampled_from(thresholds))}
    layer = slca.Layer(basis, lam * draw(st.floats(0.6, 0.95)), **options)
    safe = layer.tau * min(0.3, 1.5 / max(1, np.linalg.norm(basis.reshape(-1, features), 2) ** 2))
    return layer, x, u0, safe * draw(st.sampled_from([0.2, 1]))


@seeded
@given(problems(), st.sampled_from(FIXED))
def test_fixed_steps_equal_the_dense_reference(problem, method):
    layer, x, u0, dt = problem
    fast, dense = both(layer, x, 70.4 * dt, method=method, dt=dt, u0=u0, save_at=12)
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10)
    np.testing.assert_allclose(fast.energy, dense.energy, rtol=1e-10)


@pytest.mark.parametrize("method", FIXED)
@pytest.mark.parametrize("threshold", THRESHOLDS[:2])
def test_a_group_that_is_active_for_a_step_or_two_is_not_missed(method, threshold):
    """A dying group briefly excites another, which has no drive, and which a forecast from the start does not see.

    Its atom's length is bisected until its peak only just clears the threshold.
    """

    def run(length, backend):
        basis = np.array([[[1.0, 0, 0]], [[0, 1, 0]], [[-0.05 * length, -0.3 * length, 0]]])
        options = {"method": method, "dt": 0.05, "save_at": "steps", "record": "u", "backend": backend}
        layer = slca.Layer(basis, 1.0, threshold=threshold)
        return slca.simulate(layer, [0, 0, 1], 3.0, u0=[0, 40, 0], **options)

    low = 0.0
    high = 1.0
    for _ in range(14):
        middle = (low + high) / 2
        if run(middle, "numpy").sigma[:, 0, 2].any():
            high = middle
        else:
            low = middle
    dense = run(high, "numpy")
    assert 1 <= np.count_nonzero(dense.sigma[:, 0, 2]) <= 2
    np.testing.assert_allclose(run(high, "numba").u, dense.u, rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", FIXED)
def test_a_brief_excursion_inside_a_long_block_is_not_missed(method):
    """Blocks grow long while little happens. Then a wave of starting states at every height passes the threshold."""
    rng = np.random.default_rng(1)
    layer = slca.Layer(unit_atoms(rng, 60, 2, 12) * rng.uniform(0.2, 2, (60, 1, 1)), 2.0)
    x = rng.standard_normal((200, 12))
    u0 = rng.standard_normal((200, 60, 2)) * 0.6
    fast, dense = both(layer, x, 4.0, method=method, dt=0.04, u0=u0, save_at="steps", record="u")
    steps_active = np.count_nonzero(dense.sigma[1:], axis=0)[dense.sigma[0] == 0]
    assert np.isin(steps_active, (1, 2)).any()
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", ADAPTIVE)
def test_neurons_that_are_not_stepped_meet_the_tolerance(method):
    """Long silent atoms magnify the error of the few short active ones."""
    rng = np.random.default_rng(2)
    basis = unit_atoms(rng, 40, 2, 10) * np.where(np.arange(40) < 4, 1, 30)[:, None, None]
    layer = slca.Layer(basis, 0.3)
    x = rng.standard_normal((2, 10))
    silent = slca.Lesion(range(4, 40))
    options = {"lesions": silent, "save_at": 21, "record": "u"}
    exact = slca.simulate(layer, x, 6.0, method="scipy:DOP853", rtol=1e-11, atol=1e-12, **options).u
    found = slca.simulate(layer, x, 6.0, method=method, rtol=1e-6, atol=1e-9, backend="numba", **options).u
    assert np.abs(found - exact).max() < 3e-5 * np.abs(exact).max()


@pytest.mark.parametrize("features", [40, 400])
@pytest.mark.parametrize("method", ["euler", "rk4", "rk23"])
def test_crowded_samples_move_to_the_dense_path_and_back(monkeypatch, features, method):
    layer, x = random_problem(groups=100, members=4, features=features, samples=20, lam=1.6)
    x *= np.linspace(0.3, 1.2, 20)[:, None]
    visits = []
    run_dense = NumbaStepper._run_dense

    def counting(self, job, samples, tick):
        run_dense(self, job, samples, tick)
        visits.append((len(samples), np.count_nonzero(job.state.t[samples] < job.until)))

    monkeypatch.setattr(NumbaStepper, "_run_dense", counting)
    u0 = np.random.default_rng(0).standard_normal((20, 100, 4)) * np.linspace(0, 3, 20)[:, None, None]
    options = {"rtol": 1e-7} if method == "rk23" else {"dt": 0.04}
    fast, dense = both(layer, x, 4.0, method=method, u0=u0, save_at=9, record="u", **options)
    assert 0 < visits[0][0] < 20, "some samples start crowded, and some don't"
    assert visits[0][1] > 0, "some come back"
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-4 if method == "rk23" else 1e-10)


@settings(seeded, max_examples=25)
@given(problems(THRESHOLDS[:2]), st.sampled_from(FIXED), st.booleans())
def test_working_from_the_basis_changes_nothing(problem, method, gram):
    """Large layers never spell out W. Long gradients recompute their steps."""
    layer, x, u0, dt = problem
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PreparedLayer, "gram_pays", lambda self, samples: gram)
        patch.setattr(tape, "TAPE_BYTES", 0)
        fast, dense = both(layer, x, 30 * dt, method=method, dt=dt, u0=u0, save_at=7, record="u")
        np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10)
        options = {"steps": 70, "dt": dt, "method": method, "loss": "energy"}
        (loss, gradient), expected = (
            slca.basis_gradient(layer, x, backend=name, **options) for name in ("numba", "numpy")
        )
        assert loss == pytest.approx(expected[0], rel=1e-10)
        np.testing.assert_allclose(gradient, expected[1], rtol=0, atol=1e-9)
        if layer.lam:
            code = slca.encode(layer, x, tol=1e-7, backend="numba")
            energy, gap, _ = population_of(layer, x.shape[1:], np.float64).certificate(code.a.reshape(3, -1), x)
            np.testing.assert_allclose(code.energy, energy, rtol=1e-10)
            np.testing.assert_allclose(code.gap, gap, rtol=0, atol=1e-10)


def test_a_set_too_large_for_the_compact_matrix_takes_the_dense_path():
    layer, x = random_problem(groups=MOST_SET_NEURONS // 2 + 50, members=2, features=5, samples=2, lam=1e-3)
    fast, dense = both(layer, x, 0.02, method="euler", dt=1e-3, save_at=3, record="u")
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", ["rk4", "rk23"])
def test_a_sample_depends_on_neither_its_batch_nor_the_threads(method, dtype):
    layer, x = random_problem(groups=60, members=4, features=30, samples=37, lam=2.2, dtype=dtype)
    options = {"method": method, "save_at": 5, "record": "u", "backend": "numba"}
    together = slca.simulate(layer, x, 5.0, threads=3, **options)
    np.testing.assert_array_equal(slca.simulate(layer, x, 5.0, threads=1, **options).u, together.u)
    np.testing.assert_array_equal(slca.simulate(layer, x[11], 5.0, **options).u[:, 0], together.u[:, 11])
    exact = outside_solution(layer, x[11:12], together.t, rtol=1e-7)
    assert np.abs(together.u[:, 11:12] - exact).max() < 1e-2


def test_a_gradient_repeats_bit_for_bit():
    for layer, x in (random_problem(samples=9), conv_problem(samples=9)):
        first, second = (
            slca.basis_gradient(layer, x, steps=15, dt=0.1, backend="numba", threads=2)[1] for _ in range(2)
        )
        assert first.any()
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("method", ["euler", "heun", "rk4"])
def test_a_spike_that_neither_end_of_a_block_shows_is_caught(method):
    """Group 2 rests below its threshold, is lifted over it by group 0, and is pushed back down by group 1."""
    atoms = np.array([[1, 0, 0], [0, 1, 0], [-0.15, 0.15, np.sqrt(1 - 0.045)]])
    layer = slca.Layer(atoms[:, None], 1.0, threshold="nonnegative")
    x = np.linalg.solve(atoms, [100, 1000, 0.9])
    options = {"method": method, "dt": 0.01, "save_at": "steps", "u0": np.array([[0], [-160], [0.9]])}
    fast, plain = both(layer, x, 0.3, **options)
    firing = plain.t[plain.sigma[:, 0, 2] > 0]
    assert 0.1 < firing.min() < firing.max() < 0.24
    np.testing.assert_allclose(fast.u, plain.u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("lam", [0.05, 1.6, 2.5])
def test_a_noisy_sample_has_the_same_sums_alone_and_in_a_batch(lam):
    """Alone it adds its active rows. In a batch it takes the dense or the sparse product, with ragged edges."""
    layer, x = random_problem(groups=101, members=3, features=20, samples=11, lam=lam)
    options = {"method": "euler", "dt": 0.02, "noise": 0.1, "save_at": 3, "record": "u", "threads": 1}
    layer = replace(layer, tau=np.linspace(1, 2, 101))
    batch, dense = both(layer, x, 1.5, **options)
    assert batch.config["path"] == "dense"
    assert dense.a.any()
    np.testing.assert_allclose(batch.u, dense.u, rtol=0, atol=1e-10)
    alone = slca.simulate(layer, x[0], 1.5, backend="numba", **options)
    np.testing.assert_array_equal(alone.u[:, 0], batch.u[:, 0])


@pytest.mark.parametrize("members", [1, 3, 4, 20])
@pytest.mark.parametrize("options", [{}, {"weight_bits": 6}, {"mismatch": {"weights": 1e-6}}], ids=str)
def test_a_triangle_serves_sets_of_every_size_and_only_symmetric_weights(members, options, dtype):
    """From one sample to the next the set grows by a few groups, through every remainder of a vector."""
    layer, x = random_problem(groups=160 // members, members=members, features=400, samples=1, lam=members**0.5)
    x = x * np.geomspace(0.4, 2, 40)[:, None]
    options = options | {"method": "euler", "dt": 0.1, "save_at": 3, "record": "u"}
    fast = slca.simulate(layer, x, 5.0, backend="numba", dtype=dtype, **options)
    dense = slca.simulate(layer, x, 5.0, backend="numpy", **options)
    assert np.count_nonzero(dense.a[-1, -1]) > 64
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10 if dtype == np.float64 else 2e-5)
