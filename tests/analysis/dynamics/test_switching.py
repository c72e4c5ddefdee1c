"""Switches, against closed forms and against SciPy's event finder on equations written out again."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import slca_sim as slca
from slca_sim.analysis import convergence, switches
from slca_sim.analysis.dynamics.crossings import crossings
from slca_sim.model.thresholds.threshold import activation_of
from tests.support import problems
from tests.support.problems import P_X, p_layer

LN = math.log(1.25)


@pytest.mark.long
@pytest.mark.parametrize("method", problems.FIXED + problems.ADAPTIVE + problems.SCIPY)
def test_p_saved_only_at_its_ends_has_one_switch(method, backend):
    found = switches(slca.simulate(p_layer(), P_X, 10, method=method, save_at=[0, 10], backend=backend))
    assert (found.group.tolist(), found.on.tolist(), found.active.tolist()) == ([0], [True], [1])
    assert found.t[0] == found.last_switch == pytest.approx(LN, abs=1e-9)
    assert found.complete and found.span == (0, 10)


def test_a_stored_float32_run_that_kept_no_state_serves(tmp_path):
    x = np.array([P_X[::-1], P_X, 0 * P_X])
    slca.simulate(p_layer("float32", tau=2.0), x, 5, record="energy", record_samples=[2], out=tmp_path / "a.h5")
    found = [switches(tmp_path / "a.h5", sample=sample) for sample in range(3)]
    assert [one.group.tolist() for one in found] == [[1], [0], []]
    assert found[0].t[0] == pytest.approx(2 * LN, abs=1e-8) and found[2].last_switch == 0


def test_the_runs_own_steps_give_eulers_switch():
    # u is 0.95 after two steps, and then rises at the rate 5 − 0.95.
    found = switches(slca.simulate(p_layer(), P_X, 1, method="euler", dt=0.1, save_at=2), exact=False)
    assert found.t == pytest.approx([0.2 + 0.05 / 4.05], abs=1e-12)


def test_a_switch_far_briefer_than_any_step_is_found():
    # Group 1 is silent while the neuron that inhibits it wakes, so its peak is known: put lam just below that.
    x = np.array([3.0, 0.0])
    w = 0.6
    layer = slca.Layer(np.array([[[1.0, 0]], [[w, 0.8]]]), 1.0)

    def follower(t, current):
        start = math.log(1.5)
        at_start = (3 * w + current) / 3
        s = t - start
        return at_start * math.exp(-s) + (w + current) * (1 - math.exp(-s)) + 2 * w * s * math.exp(-s)

    def peak(current):
        return math.log(1.5) + 1 + current / (3 * w)

    current = brentq(lambda current: follower(peak(current), current) - (1 + 2e-7), -0.5, 0.3, xtol=1e-15)
    run = slca.simulate(layer, x, 10, currents=slca.Current([[0], [current]]), save_at=2)
    found = switches(run)
    top = peak(current)
    assert (found.group.tolist(), found.on.tolist()) == ([0, 1, 1], [True, True, False])
    edges = [brentq(lambda t: follower(t, current) - 1, *sorted([top, end])) for end in (top - 0.1, top + 0.1)]
    assert edges[1] - edges[0] < 3e-3
    assert found.t[1:] == pytest.approx(edges, abs=5e-6)


def test_a_dip_within_one_step_is_found():
    # One Euler step carries u from 5 to −5, through the threshold's interior.
    layer = slca.Layer(np.ones((1, 1, 1)), 0.001)
    run = slca.simulate(layer, [[-15.0]], 0.5, u0=[[[5.0]]], method="euler", dt=0.5, save_at=2)
    found = switches(run, exact=False)
    assert found.initially_active == 1 and found.on.tolist() == [False, True]
    assert found.t == pytest.approx([4.999 / 20, 5.001 / 20], abs=1e-12)


def test_crossings_are_all_the_roots_of_the_polynomial():
    rng = np.random.default_rng(0)
    knots = np.array([2.0, 3.0])
    level = 0.6
    control = rng.standard_normal((1, 5, 200, 2))
    times, groups, _ = crossings(knots, control, np.full(200, level), activation_of("soft"))
    s = np.polynomial.Polynomial([0, 1])
    basis = [math.comb(4, k) * s**k * (1 - s) ** (4 - k) for k in range(5)]
    for group in range(200):
        path = [sum(weight * one for weight, one in zip(row, basis, strict=True)) for row in control[0, :, group].T]
        roots = (path[0] ** 2 + path[1] ** 2 - level**2).roots()
        real = np.sort(roots.real[(roots.imag == 0) & (roots.real > 0) & (roots.real < 1)])
        assert times[groups == group] == pytest.approx(2 + real, abs=1e-7)
    assert np.bincount(groups).max() >= 4


@pytest.mark.parametrize("threshold", problems.THRESHOLDS)
def test_switches_match_scipys_events(threshold):
    layer, x = problems.random_problem(3, members=1 if threshold == "hard" else 2, threshold=threshold)

    def event(group):
        low = 0 if threshold == "nonnegative" else None
        return lambda t, u: np.linalg.norm(np.clip(u.reshape(6, -1)[group], low, np.inf)) - layer.lam

    options = {"events": [event(group) for group in range(6)], "rtol": 1e-10, "atol": 1e-12}
    outside = solve_ivp(
        lambda t, u: problems.plain_slope(layer, u, x[1]), (0, 8), np.zeros(layer.basis[..., 0].size), **options
    )
    expected = sorted((time, group) for group, times in enumerate(outside.t_events) for time in times)
    found = switches(slca.simulate(layer, x, 8, save_at=2), sample=1)
    assert len(expected) >= 2 and found.group.tolist() == [group for _, group in expected]
    assert found.t == pytest.approx([time for time, _ in expected], abs=1e-6)


def test_a_group_that_only_approaches_its_threshold_never_switches():
    assert len(switches(slca.simulate(p_layer(lam=5.0), P_X, 200))) == 0


def test_a_pulse_switches_on_and_off():
    found = switches(slca.simulate(*problems.pulse(), 100, save_at=2))
    assert found.t == pytest.approx([50 + math.log(50 / 49), 50.1 + math.log(50 * -math.expm1(-0.1))], abs=1e-8)


def test_lesions_and_a_new_lam_switch_at_their_own_time():
    run = slca.simulate(p_layer(), P_X, 6, lam_schedule=[(3, 0.25)], lesions=slca.Lesion([0], 4), save_at=2)
    found = switches(run)
    assert found.t == pytest.approx([LN, 3, 4]) and found.group.tolist() == [0, 1, 0]
    assert found.active.tolist() == [1, 2, 1]


def test_with_lam_zero_groups_switch_on_at_once():
    found = switches(slca.simulate(p_layer(lam=0.0), P_X, 1))
    assert found.t == pytest.approx([0, 0], abs=1e-9) and found.on.all()


def test_a_resumed_run_has_the_switches_of_its_own_span():
    first = slca.simulate(p_layer(), P_X, 0.1, rtol=1e-9, atol=1e-12)
    found = switches(slca.simulate(p_layer(), P_X, 1, resume=first, record=()))
    assert found.span == (0.1, 1) and found.t == pytest.approx([LN], abs=1e-7)


def test_samples_that_were_capped_at_different_times_resume_from_their_own():
    x = [P_X, P_X / 1000]
    options = {"rtol": 1e-8, "atol": 1e-8, "record": ()}
    with pytest.warns(slca.SlcaWarning, match="max_steps"):
        first = slca.simulate(p_layer(lam=4.0), x, 10, max_steps=8, **options)
    run = slca.simulate(p_layer(lam=4.0), x, 10, resume=first, **options)
    assert run.config["start_times"][0] < 0.5 * run.t[0]
    assert switches(run).t == pytest.approx([math.log(5)], abs=1e-6)
    assert convergence(run).distance[0] == pytest.approx([math.exp(-run.t[0])] * 2, abs=1e-4)


def _counts(found, times):
    return np.append(found.initially_active, found.active)[np.searchsorted(found.t, times, side="right")]


def test_noisy_switches_are_those_of_that_samples_path(backend):
    options = {"method": "euler", "dt": 0.05, "noise": 0.5, "seed": 4, "backend": backend}
    first = slca.simulate(p_layer(), [P_X, P_X], 1, **options)
    run = slca.simulate(p_layer(), [P_X, P_X], 12, resume=first, save_at="steps", backend=backend)
    found = switches(run, sample=1)
    assert len(found) > 5 and not found.exact
    assert _counts(found, run.t).tolist() == run.active[:, 1].tolist() != run.active[:, 0].tolist()
    with pytest.raises(ValueError, match="^exact"):
        switches(run, exact=True)


def test_a_convolution_switches_like_the_dense_layer_that_equals_it():
    layer, x = problems.conv_problem(stride=2, padding=1)
    found, dense = (switches(slca.simulate(one, x, 3)) for one in (layer, problems.spelt_out(layer, x.shape[1:3])))
    shape = slca.simulate(layer, x, 0).sigma.shape[2:]
    assert len(found) > 5 and found.t == pytest.approx(dense.t, abs=1e-7)
    assert np.ravel_multi_index((*found.position.T, found.group), shape).tolist() == dense.group.tolist()


def test_a_hierarchys_layers_each_have_their_switches():
    run = slca.simulate(*problems.hierarchy_problem(), 3, method="rk45", rtol=1e-8, atol=1e-10, save_at=300)
    found = switches(run.layers[1])
    assert len(found) > 2 and _counts(found, run.t).tolist() == run.layers[1].active[:, 0].tolist()
    with pytest.raises(ValueError, match=r"run.layers\[k\]"):
        switches(run)


def test_chatter_ends_the_search_and_says_so():
    run = slca.simulate(*problems.chattering(), 3, method="euler", dt=0.05)
    with pytest.warns(slca.SlcaWarning, match="chatters"):
        found = switches(run)
    assert not found.complete and found.span[1] == pytest.approx(math.log(1.5), abs=1e-3)
    assert len(switches(run, exact=False)) > 10
