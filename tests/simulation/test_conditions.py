"""Changing inputs, schedules, lesions, currents, noise, quantisation and mismatch."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.model import noise
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from tests.support import problems
from tests.support.problems import P_X, close, p_layer, random_problem, rounding


@pytest.mark.parametrize("method", ["euler", "rk4", "rk23", "scipy:Radau"])
def test_frames_and_a_schedule_equal_runs_laid_end_to_end(backend, method):
    layer, x = random_problem(samples=2, lam=0.2)
    options = {"method": method, "backend": backend} | ({"dt": 0.2} if method in problems.FIXED else {})
    frames = slca.Frames([x, 2 * x[::-1]], [0.1, 0.85])
    run = slca.simulate(layer, frames, 1.6, lam_schedule=[(1.3, 0.05)], save_at=[0.1, 0.85, 1.3, 1.6], **options)
    assert not run.u[0].any()
    for row, seen, lam, span in [(1, x, 0.2, 0.75), (2, 2 * x[::-1], 0.2, 0.45), (3, 2 * x[::-1], 0.05, 0.3)]:
        piece = slca.simulate(replace(layer, lam=lam), seen, span, u0=run.u[row - 1], save_at=2, **options)
        close(run.u[row], piece.u[1], 1e-11 if method in problems.FIXED else 1e-3)
        # At a change, the new input and threshold hold.
        for name in ("a", "energy", "gap"):
            close(getattr(run, name)[row - 1], getattr(piece, name)[0], 1e-11)


def test_a_fixed_grid_restarts_at_each_change(backend):
    frames = slca.Frames([P_X, -P_X, P_X], [0, 0.25, 7])
    run = slca.simulate(p_layer(), frames, 0.5, method="euler", dt=0.1, save_at="steps", backend=backend)
    close(run.t, [0, 0.1, 0.2, 0.25, 0.35, 0.45, 0.5], 1e-15)
    assert run.stats.steps.tolist() == [6]


@pytest.mark.parametrize("threshold", problems.THRESHOLDS)
def test_lesions_and_currents_equal_a_plain_loop(backend, dtype, threshold):
    layer, x = random_problem(samples=1, lam=0.2, tau=0.8, threshold=threshold)
    phi = problems.plain_matrix(layer)
    push = np.random.default_rng(0).normal(size=(6, 2))
    u = np.zeros(12)
    codes = []
    for step in range(11):
        a = problems.plain_code(u.reshape(6, 2), 0.2, threshold) * (step < np.array([[4], [99], [4], [99], [99], [0]]))
        current = push.ravel() * (2 <= step < 6) + 0.5 * (step >= 8)
        u = u + 0.125 / 0.8 * (phi @ x[0] - (phi @ phi.T - np.eye(12)) @ a.ravel() - u + current)
        codes.append(a)
    options = {
        "lesions": [slca.Lesion([0, 2], start=0.5), {"groups": -1}],
        "currents": [slca.Current(push, 0.25), slca.Current(-push, 0.75), slca.Current(0.5, 1.0)],
    }
    run = slca.simulate(
        layer, x, 1.375, method="euler", dt=0.125, save_at="steps", backend=backend, dtype=dtype, **options
    )
    close(run.a[:-1, 0], codes, rounding(dtype))
    close(run.final_u.ravel(), u, rounding(dtype))
    assert run.a[3, 0, [0, 2]].any()


def test_conditions_reach_the_right_layer_at_every_position(backend):
    model, x = problems.hierarchy_problem()
    options = {"method": "euler", "dt": 0.25, "save_at": 3}
    changes = {"lesions": slca.Lesion(1, layer=1), "currents": slca.Current([[0], [2], [0]], layer=1)}
    changes["lam_schedule"] = [(1, [0.5, 0.1, 50])]
    plain = slca.simulate(model, x, 2, backend="numpy", **options).layers
    run = slca.simulate(model, x, 2, backend=backend, **options, **changes).layers
    close(run[0].u, plain[0].u, 1e-12)
    assert not run[1].a[..., 1, :].any() and (run[1].u[-1, ..., 1, :] > 0.5).all() and run[1].a.any()
    assert not run[2].a[1:].any() and run[2].u.any()
    close(run[2].u, slca.simulate(model, x, 2, backend="numpy", **options, **changes).layers[2].u, 1e-11)


def test_noise_has_the_closed_form_variance(backend, dtype):
    layer = slca.Layer(np.ones((100, 4, 1), dtype), lam=1e3, tau=2)
    options = {"method": "euler", "dt": 1, "noise": 0.3, "record": "u", "backend": backend}
    u = slca.simulate(layer, np.zeros((40, 1)), 16, save_at=[15, 16], **options).u.reshape(2, 40, 400)
    variance = 0.3**2 / (2 - 0.5)
    assert u[1].var() == pytest.approx(variance, rel=0.04) and abs(u[1].mean()) < 0.01
    assert (u[0] * u[1]).mean() / variance == pytest.approx(0.5, abs=0.04)
    assert abs((u[1, 1:] * u[1, :-1]).mean()) < 0.04 * variance
    assert abs((u[1, :, 1:] * u[1, :, :-1]).mean()) < 0.04 * variance


@pytest.mark.parametrize("problem", [random_problem, problems.hierarchy_problem])
def test_noise_is_the_same_on_every_back_end_and_follows_the_seed(backend, dtype, problem):
    model, x = problem()
    options = {"method": "euler", "dt": 0.125, "noise": 0.4, "save_at": [0.3, 0.7], "seed": 7}
    run = slca.simulate(model, x, 0.7, backend=backend, dtype=dtype, **options)
    same = slca.simulate(model, x, 0.7, backend="numpy", **options)
    other = slca.simulate(model, x, 0.7, backend="numpy", **options | {"seed": 8})
    for one, two, three in zip(run.layers, same.layers, other.layers, strict=True):
        close(one.u, two.u, rounding(dtype))
        assert np.abs(one.u - three.u).max() > 0.1


def test_the_draws_are_gaussian_and_their_hash_is_splitmix64():
    from scipy import stats

    assert noise._hash(np.zeros(1, np.uint64), np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    draws = (
        noise.gaussian(noise.sample_keys(0, 50), np.zeros(50, int), 400),
        noise.fixed_draws(0, 0, np.arange(50), 400),
    )
    assert all(stats.kstest(one.ravel(), "norm").pvalue > 0.01 for one in draws)
    assert abs(np.corrcoef(draws[0].ravel(), draws[1].ravel())[0, 1]) < 0.03


def test_the_draws_are_box_muller_on_the_halves_of_the_hash():
    keys = noise.sample_keys(0, 50)
    steps = np.arange(50)
    upper, lower = np.divmod(noise._hash(noise._hash(keys, steps)[:, None], np.arange(400)), np.uint64(2**32))
    expected = np.sqrt(-2 * np.log((upper + 0.5) / 2**32)) * np.cos(2 * np.pi * lower / 2**32)
    np.testing.assert_allclose(noise.gaussian(keys, steps, 400), expected, rtol=0, atol=5e-15)


@pytest.mark.parametrize("bits", [2, 4])
def test_quantised_weights_equal_a_plain_loop(backend, dtype, bits):
    layer, x = random_problem(samples=1, lam=0.2)
    phi = problems.plain_matrix(layer)
    ideal = phi @ phi.T - np.eye(12)
    levels = np.linspace(-1, 1, 2**bits - 1) * np.abs(ideal).max()
    weights = levels[np.abs(ideal[..., None] - levels).argmin(axis=-1)]
    u = np.zeros(12)
    for _ in range(8):
        u += 0.2 * (phi @ x[0] - weights @ problems.plain_code(u.reshape(6, 2), 0.2).ravel() - u)
    run = slca.simulate(layer, x, 1.6, method="euler", dt=0.2, weight_bits=bits, backend=backend, dtype=dtype)
    close(run.final_u.ravel(), u, rounding(dtype))
    assert run.energy[-1, 0] == pytest.approx(problems.plain_energy(layer, run.a[-1, 0], x), rel=rounding(dtype))


def test_mismatch_has_the_spreads_asked_for():
    layer, x = random_problem(groups=400, members=1, tau=2)
    conditions = Conditions(mismatch={"weights": 0.1, "thresholds": 0.2, "taus": 0.3}, seed=1)
    experiment = Experiment(layer, x, conditions=conditions)
    real = experiment.network_at(0).populations[0]
    ideal = experiment.ideal.populations[0]
    factors = (real.lateral + np.eye(400)) / (ideal.lateral + np.eye(400))
    spreads = [factors, np.log(real.group_lam / 0.6), np.log(1 / real.rates / 2)]
    assert [one.std() for one in spreads] == pytest.approx([0.1, 0.2, 0.3], rel=0.1)
    assert abs(np.corrcoef(*spreads[1:])[0, 1]) < 0.15 and (factors - factors.T).std() > 0.13


@pytest.mark.parametrize("kind", ["weights", "thresholds", "taus"])
@pytest.mark.parametrize("problem", [random_problem, problems.conv_problem])
def test_mismatch_equals_a_plain_loop(backend, dtype, kind, problem):
    layer, x = problem(samples=1, lam=0.2)
    changes = {"mismatch": slca.Mismatch(**{kind: 0.3}), "seed": 3}
    real = Experiment(layer, x, conditions=Conditions(**changes)).network_at(0).populations[0]
    phi = problems.plain_matrix(layer if problem is random_problem else problems.spelt_out(layer, (5, 6)))
    weights = real.weights if kind == "weights" else phi @ phi.T - np.eye(len(phi))
    u = np.zeros(len(phi))
    for _ in range(8):
        a = problems.plain_code(u.reshape(-1, 2), real.group_lam).ravel()
        u += 0.125 * real.rates * (phi @ x.ravel() - weights @ a - u)
    run = slca.simulate(layer, x, 1, method="euler", dt=0.125, save_at=1, backend=backend, dtype=dtype, **changes)
    close(run.u.ravel(), u, rounding(dtype))
    close(run.a.ravel(), problems.plain_code(u.reshape(-1, 2), real.group_lam).ravel(), rounding(dtype))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"noise": 0.1}, "^noise needs method='euler'.*adaptive"),
        ({"noise": 0.1, "method": "scipy:BDF"}, "^noise needs"),
        ({"noise": 0.1, "method": "rk4"}, "^noise needs"),
        ({"noise": 0.1, "method": "euler", "settle_tol": 1e-3}, "^settle_tol can't"),
        ({"noise": -1}, "^noise "),
        ({"seed": -1}, "^seed "),
        ({"weight_bits": 1}, "^weight_bits "),
        ({"mismatch": 0.1}, "^mismatch must be a Mismatch"),
        ({"mismatch": {"tau": 0.1}}, "mismatch .*Did you mean 'taus'"),
        ({"lam_schedule": [1, 2]}, "^lam_schedule must be a list of"),
        ({"lam_schedule": [(2, 1), (1, 1)]}, "^lam_schedule must increase"),
        ({"lam_schedule": [(1, -1)]}, "^lam_schedule"),
        ({"lam_schedule": [(1, [1, 2, 3])]}, "^lam_schedule"),
        ({"lesions": [0]}, "^lesions must be a Lesion"),
        ({"lesions": slca.Lesion(2, start=99)}, "^groups of a Lesion has index 2"),
        ({"lesions": slca.Lesion(0, layer=1)}, "^layer of a Lesion"),
        ({"currents": slca.Current([1, 2, 3], start=99)}, "^values of a Current"),
    ],
)
def test_wrong_conditions_are_refused_at_once(changes, message):
    with pytest.raises(ValueError, match=message):
        slca.simulate(p_layer(), P_X, 1, backend="numpy", **changes)


@pytest.mark.parametrize(
    ("frames", "times", "message"),
    [
        ([P_X], [0, 1], "^frames has shape"),
        ([P_X, P_X], [1, 1], "^times must increase"),
        ([P_X], [-1], "^times starts at -1"),
        ([P_X, P_X * np.nan], [0, 1], "^frames .*frame 1"),
    ],
)
def test_wrong_frames_are_refused(frames, times, message):
    with pytest.raises(ValueError, match=message):
        slca.simulate(p_layer(), slca.Frames(frames, times), 1, backend="numpy")
