"""Convergence, spectra, decay rates and group paths, against closed forms and plain linear algebra."""

import math

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import convergence, decay_rate, group_path, spectrum
from slca_sim.results.run import contents_of
from tests.support import problems
from tests.support.problems import P_X, close, p_layer

TIGHT = {"method": "rk45", "rtol": 1e-9, "atol": 1e-11}


def pair(overlap=0.6, **options):
    """Two single neurons that are both active at rest, where the rates are 1 ± overlap."""
    basis = np.array([[[1.0, 0]], [[overlap, math.sqrt(1 - overlap**2)]]])
    return slca.Layer(basis, 0.2, **options), 2 * basis[0, 0] + basis[1, 0]


@pytest.mark.parametrize("record", [{}, {"record": ()}, {"record_groups": [1]}, {"record_samples": [0]}])
def test_p_converges_as_its_closed_form_says_whatever_was_kept(record, tmp_path):
    run = slca.simulate(p_layer(), [2 * P_X, P_X], 10, save_at=3, out=tmp_path / "a.h5", **TIGHT, **record)
    found = convergence(run, samples=[1, 0])
    assert found.settling_time == pytest.approx([math.log(100)] * 2, abs=1e-6)
    close(found.distance[:, 0], np.exp(-run.t), 1e-8)
    close(found.steady_u[0], P_X.reshape(2, 2), 1e-9)
    assert found.steady_energy[0] == pytest.approx(4.625) and found.active[:, 0].tolist() == [0, 1, 1]
    close(found.energy[:, 0], [12.625, *(4.625 + 12.5 * np.exp(-2 * run.t[1:]))], 1e-8)
    assert found.gap[0, 0] == pytest.approx(0.64)


def test_settling_is_the_runs_own_and_is_nan_if_it_ends_too_soon():
    run = slca.simulate(p_layer(), [P_X, 0 * P_X], 5, method="euler", dt=0.5, save_at=2)
    assert convergence(run, tol=0.5**4).settling_time == pytest.approx([2, 0])
    assert np.isnan(convergence(run, tol=1e-4).settling_time[0])


def test_settling_counts_the_last_change_and_the_conditions():
    frames = slca.Frames([[P_X], [0 * P_X]], [0, 20])
    found = convergence(slca.simulate(p_layer(), frames, 30, **TIGHT))
    assert found.last_change == 20 and found.settling_time == pytest.approx([20 + math.log(100)], abs=1e-5)
    layer, x = pair()
    found = convergence(slca.simulate(layer, x, 1, lesions=slca.Lesion([1]), currents=slca.Current([[1], [0]])))
    close(found.steady_u.ravel(), [3.6, 2.2 - 0.6 * 3.4], 1e-9)


@pytest.mark.parametrize("problem", ["soft", "nonnegative", "conv", "hierarchy"])
def test_the_steady_state_is_the_minimiser(problem):
    made = {"conv": lambda: problems.conv_problem(stride=2), "hierarchy": problems.hierarchy_problem}
    model, x = made.get(problem, lambda: problems.random_problem(threshold=problem))()
    code = slca.encode(model, x[:1], tol=1e-12)
    found = convergence(slca.simulate(model, x[:1], 1).layers[-1])
    assert found.steady_energy == pytest.approx((code[-1] if problem == "hierarchy" else code).energy, rel=1e-5)


def test_a_layer_that_is_driven_only_for_a_while_settles_against_its_peak():
    # Below, σ = 4·exp(−t) − 1 until ln 4. Above, u = (4t + 1)·exp(−t) − 1 until then, and it peaks at t = 3/4.
    model = slca.Hierarchy([slca.Layer(np.ones((1, 1, 1)), 1.0), slca.Layer(np.ones((1, 1, 1)), 9.0)])
    run = slca.simulate(model, [[0.0]], 10, u0=[[[4.0]], None], **TIGHT)
    peak = 4 * math.exp(-0.75) - 1
    at_silence = math.log(4) - 0.75
    expected = math.log(4) + math.log(at_silence / (0.01 * peak))
    assert convergence(run.layers[1]).settling_time == pytest.approx([expected], abs=1e-3)


def test_settled_and_capped_samples_hold_or_end():
    found = convergence(slca.simulate(p_layer(), P_X, 1e6, settle_tol=1e-5, record=()))
    assert found.settling_time == pytest.approx([math.log(100)], abs=1e-3) and found.distance[-1, 0] < 2e-5
    with pytest.warns(slca.SlcaWarning, match="max_steps"):
        run = slca.simulate(p_layer(), P_X, 10, method="euler", dt=0.1, max_steps=5, record=(), save_at=21)
    found = convergence(run)
    assert np.isnan(found.settling_time[0]) and np.isfinite(found.active[:, 0]).tolist() == [True] * 2 + [False] * 19
    assert group_path(run).t.tolist() == [0, 0.5]


def test_no_steady_state_is_said_rather_than_made_up():
    run = slca.simulate(*problems.chattering(), 2, method="euler", dt=0.05)
    with pytest.warns(slca.SlcaWarning, match="chatters"):
        found = convergence(run)
    assert np.isnan(found.distance).all() and np.isfinite(found.energy).all()
    with pytest.raises(ValueError, match="chatters"):
        decay_rate(run)


def test_a_run_that_does_not_repeat_is_refused(tmp_path):
    slca.simulate(p_layer(), P_X, 3, record=(), out=tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["input"][0, 0] = 7
    with pytest.raises(ValueError, match="does not come out the same"):
        convergence(tmp_path / "a.h5")


def test_the_spectrum_of_a_pair():
    layer, x = pair(tau=2.0)
    found = spectrum(slca.simulate(layer, x, 40))
    assert found.eigenvalues == pytest.approx([-0.2, -0.8]) and found.stiffness == pytest.approx(4)
    assert found.stable_dt["euler"] == pytest.approx(2.5) and found.stable_dt["rk4"] == pytest.approx(2.785293 / 0.8)
    assert spectrum(slca.simulate(layer, x, 40), time=0.01).eigenvalues == pytest.approx([-0.5, -0.5])


@pytest.mark.parametrize("threshold", problems.THRESHOLDS)
def test_the_spectrum_at_any_state_is_that_of_finite_differences(threshold):
    layer, x = problems.random_problem(threshold=threshold, tau=0.7)
    u = np.random.default_rng(1).standard_normal((2, 6, 2))
    nudges = [
        [problems.plain_slope(layer, u[1].ravel() + sign * e, x[0]) for sign in (1, -1)] for e in 1e-6 * np.eye(12)
    ]
    expected = np.linalg.eigvals([(up - down) / 2e-6 for up, down in nudges])
    close(spectrum(layer, u, sample=1).eigenvalues, np.sort(expected.real)[::-1], 1e-7)


def test_a_hierarchys_spectrum_is_that_of_its_whole_jacobian():
    model, x = problems.hierarchy_problem()
    run = slca.simulate(model, x, 3)
    states = [layer.final_u for layer in run.layers]
    whole = contents_of(run).experiment.ideal.jacobian(np.concatenate([u[1].ravel() for u in states]))
    expected = np.sort(np.linalg.eigvals(whole).real)[::-1]
    close(spectrum(run, sample=1).eigenvalues, expected, 1e-6)
    close(spectrum(model, states, sample=1, x=x).eigenvalues, expected, 1e-6)
    assert len(spectrum(run.layers[2]).eigenvalues) == 8


def test_mismatch_gives_complex_modes_and_their_own_stable_step():
    layer, x = problems.random_problem(lam=0.2)
    run = slca.simulate(layer, x, 1, mismatch=slca.Mismatch(weights=0.8, taus=0.3, thresholds=0.2), seed=1)
    found = spectrum(run)
    expected = np.linalg.eigvals(contents_of(run).experiment.network_at(0).jacobian(run.final_u[0].ravel()))
    assert np.abs(expected.imag).max() > 0.01
    close(np.sort(found.eigenvalues.round(9)), np.sort(expected.round(9)), 1e-8)
    figure = plots.spectrum(found)
    close(np.sort(figure.axes[0].lines[0].get_ydata()), np.sort(expected.imag), 1e-8)
    plots.style.close(figure)
    decaying = expected[expected.real < 0]
    assert found.stable_dt["euler"] == pytest.approx((-2 * decaying.real / np.abs(decaying) ** 2).min(), rel=1e-6)


@pytest.mark.parametrize("method", problems.FIXED)
def test_the_largest_stable_step_is_where_simulation_stops_being_stable(method):
    layer, x = pair()
    rest = slca.simulate(layer, x, 60, **TIGHT)
    dt = spectrum(rest).stable_dt[method]
    u0 = rest.final_u + 1e-3
    calm = slca.simulate(layer, x, 200 * dt, u0=u0, method=method, dt=0.95 * dt)
    assert np.abs(calm.final_u - rest.final_u).max() < 1e-6
    with pytest.raises(slca.SlcaError, match="unstable"):
        slca.simulate(layer, x, 200 * dt, u0=u0, method=method, dt=1.05 * dt)


def test_the_decay_of_a_pair_is_fitted_beyond_the_runs_end(dtype):
    layer, x = pair(tau=2.0)
    found = decay_rate(slca.simulate(layer, x, 1, dtype=dtype))
    assert found.predicted == pytest.approx(0.2) and found.fitted == pytest.approx(0.2, rel=1e-4)
    assert found.window[0] > 50


@pytest.mark.parametrize("problem", [problems.random_problem, problems.hierarchy_problem])
def test_predicted_and_fitted_decay_agree(problem):
    assert decay_rate(slca.simulate(*problem(), 1), sample=1).ratio == pytest.approx(1, abs=0.05)


def test_decay_is_refused_where_there_is_none():
    with pytest.raises(ValueError, match="starts at its steady state"):
        decay_rate(slca.simulate(p_layer(), 0 * P_X, 1))
    run = slca.simulate(slca.Layer(np.ones((3, 1, 1)), 1.0), [[5.0]], 10)
    assert spectrum(run).stiffness == np.inf
    with pytest.raises(ValueError, match="linearly dependent"):
        decay_rate(run)


def test_ps_group_moves_along_a_ray():
    run = slca.simulate(p_layer(tau=2.0), P_X, 4, record=(), **TIGHT)
    found = group_path(run, times=9)
    assert found.group == 0 and found.radius.tolist() == [1] * 9 and not found.rivals.size
    close(found.u, problems.p_states(found.t / 2)[:, 0, 0], 1e-7)
    close(found.drive + found.inhibition + found.leak, np.outer(np.exp(-found.t / 2), [1.5, 2]), 1e-7)


def test_a_groups_forces_and_rivals_are_those_of_the_weights():
    layer, x = problems.conv_problem(stride=2, padding=1, tau=0.5)
    run = slca.simulate(layer, x, 2, save_at=9)
    found = group_path(run, 1, position=(1, 2), sample=1)
    shape = run.sigma.shape[2:]
    phi = problems.plain_matrix(problems.spelt_out(layer, x.shape[1:3]))
    index = np.ravel_multi_index((1, 2, 1), shape)
    weights = (phi @ phi.T - np.eye(len(phi))).reshape(-1, 2, len(phi) // 2, 2)[index]
    each = np.einsum("mgn,tgn->tgm", weights, run.a[:, 1].reshape(9, -1, 2)) / 0.5
    close(found.inhibition, -each.sum(axis=1), 1e-10)
    close(found.drive + found.inhibition + found.leak, layer.rhs(run.u[:, 1], x[1])[:, 1, 2, 1], 1e-10)
    along = np.einsum("tgm,tm->tg", each, run.theta[:, 1, 1, 2, 1])
    along[:, index] = 0
    rivals = np.ravel_multi_index((*found.rival_positions.T, found.rivals), shape)
    close(found.rival_inhibition, along[:, rivals], 1e-10)
    assert rivals[0] == (along[1:] + along[:-1]).sum(axis=0).argmax() and len(rivals) == along.any(axis=0).sum()


def test_the_forces_add_up_in_an_imperfect_hierarchy():
    conditions = {
        "weight_bits": 5,
        "mismatch": slca.Mismatch(weights=0.1, taus=0.2),
        "currents": slca.Current(0.1, 0, 2),
    }
    run = slca.simulate(
        *problems.hierarchy_problem(), 2, save_at=[1.999 - 1e-4, 1.999, 1.999 + 1e-4], **TIGHT, **conditions
    )
    found = group_path(run.layers[2])
    assert np.abs(found.inhibition).max() > 1e-3
    close((found.drive + found.inhibition + found.leak)[1], (found.u[2] - found.u[0]) / 2e-4, 1e-5)


@pytest.mark.parametrize(
    ("call", "start"),
    [
        (lambda run: convergence(run, tol=0), "tol"),
        (lambda run: convergence(run, samples=[1]), "samples"),
        (lambda run: convergence(run, times=[0, 5]), "times"),
        (lambda run: convergence(run.u), "run"),
        (lambda run: spectrum(run, time=2), "time"),
        (lambda run: spectrum(run.model), "u"),
        (lambda run: decay_rate(run, sample=1), "sample"),
        (lambda run: group_path(run, 2), "group"),
        (lambda run: group_path(run, position=(0, 0)), "position"),
    ],
)
def test_bad_arguments_are_named(call, start):
    with pytest.raises(ValueError, match=f"^{start}"):
        call(slca.simulate(p_layer(), P_X, 1))
