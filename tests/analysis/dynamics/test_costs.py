"""Synaptic operations, the cost of imperfections, the baseline optimisers and work against precision."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import compare_optimisers, imperfection_cost, synaptic_cost, work_precision
from slca_sim.plots.style import close as close_figure
from tests.support import problems
from tests.support.problems import P_X, close, p_layer


def test_operations_of_a_pair_counted_by_hand():
    # Neuron 0 is active from the third step on, and has one synapse. Neuron 1 stays silent; one input feeds both.
    layer = slca.Layer(np.array([[[1.0, 0]], [[0.1, np.sqrt(0.99)]]]), 1.0)
    found = synaptic_cost(slca.simulate(layer, [5.0, 0], 1, method="euler", dt=0.1, record=()))
    assert found.lateral.tolist() == [0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7] and found.feedforward.tolist() == [0] + [2] * 10
    assert found.energy[-1] == pytest.approx(4.5 + 12.5 * 0.9**20)


@pytest.mark.parametrize("bits", [None, 3])
def test_operations_of_a_convolution_follow_its_spelt_out_weights(bits):
    layer, x = problems.conv_problem(stride=2, padding=1)
    frames = slca.Frames(x[:, None], [0, 1])
    phi = problems.plain_matrix(problems.spelt_out(layer, x.shape[1:3]))
    weights = phi @ phi.T - np.eye(len(phi))
    synapses = np.abs(weights) > (np.abs(weights).max() / 6 if bits else 1e-9)
    found = synaptic_cost(slca.simulate(layer, frames, 2, weight_bits=bits), dt=0.125)
    euler = slca.simulate(layer, frames, 2, weight_bits=bits, method="euler", dt=0.125, save_at="steps")
    assert found.lateral[1:].tolist() == np.cumsum((euler.a[:-1] != 0).reshape(16, -1) @ synapses.sum(axis=0)).tolist()
    assert found.feedforward[[8, 9, 16]].tolist() == [np.count_nonzero(phi) * count for count in (1, 2, 2)]
    close(found.gap, euler.gap[:, 0], 1e-9)


def test_an_upper_layer_pays_for_its_input_at_every_step():
    run = slca.simulate(*problems.hierarchy_problem(), 30, method="euler", dt=0.05, save_at="steps")
    found = synaptic_cost(run.layers[2])
    inputs = run.layers[1].active[:-1, 0]
    rows = np.searchsorted(run.t, found.t)
    assert len(rows) <= 400 < len(run.t) and found.t[-1] == 30
    assert found.feedforward.tolist() == (8 * np.append(0, np.cumsum(inputs)))[rows].tolist()


def test_threshold_mismatch_costs_what_the_closed_form_says():
    run = slca.simulate(p_layer(), P_X, 40, mismatch=slca.Mismatch(thresholds=0.3), seed=2, rtol=1e-8, atol=1e-10)
    limit = 5 - run.sigma[-1, 0, 0]
    found = imperfection_cost(run)
    assert abs(limit - 1) > 0.05 and found.excess == pytest.approx([(limit - 1) ** 2 / 2], rel=1e-5)
    assert found.relative_excess == pytest.approx(found.excess / 4.625)


def test_noise_costs_half_its_variance_in_each_active_neuron():
    options = {"method": "euler", "dt": 0.2, "noise": 0.1, "record": ()}
    run = slca.simulate(slca.Layer(np.eye(3)[:, None], 1.0), np.tile([4.0, -4, 0], (300, 1)), 80, **options)
    assert imperfection_cost(run).excess.mean() == pytest.approx(2 * 0.5 * 0.1**2 / (2 - 0.2), rel=0.06)


def test_quantisation_costs_what_a_linear_solve_says():
    layer, x = problems.random_problem(2, groups=3, members=1, features=12, samples=1, lam=0.001)
    phi = problems.plain_matrix(layer)
    weights = phi @ phi.T - np.eye(3)
    signs = np.sign(np.linalg.solve(phi @ phi.T, phi @ x[0]))
    quantum = np.abs(weights).max() / 3
    coarse, ideal = (
        problems.plain_energy(layer, np.linalg.solve(np.eye(3) + one, phi @ x[0] - 0.001 * signs)[:, None], x[0])
        for one in (np.round(weights / quantum) * quantum, weights)
    )
    run = slca.simulate(layer, x, 80, weight_bits=3, method="euler", dt=0.2)
    assert imperfection_cost(run).excess == pytest.approx([coarse - ideal], rel=1e-6) and coarse > ideal + 1e-5
    with pytest.raises(ValueError, match="ideal network itself"):
        imperfection_cost(slca.simulate(layer, x, 1))


def test_optimisers_on_p_follow_their_closed_forms():
    found = compare_optimisers(p_layer(), P_X, steps=[0.5, 1, 2.5], iterations=30)
    slca_, ista, fista, gradient = found.energy[..., 0]
    k = np.arange(31)
    close(slca_[0, 1:], 4.625 + 12.5 * 0.25 ** k[1:], 1e-12)
    close(ista[0], 4.625 + 8 * 0.25**k, 1e-12)
    close(gradient[0, :8], ista[0, :8], 1e-12)
    # The errors in σ are 4, 2, 1, and then half of 1 less the momentum.
    momentum = (1.618033988749895 - 1) / 2.193527085331054
    close(fista[0, :4], 4.625 + np.array([4, 2, 1, (1 - momentum) / 2]) ** 2 / 2, 1e-12)
    assert found.diverged[:3, :, 0].tolist() == [[False, False, True]] * 3 and found.least_energy == pytest.approx(
        4.625
    )


def test_descent_on_theta_is_unstable_beyond_two_over_its_curvature():
    # On the sphere, the curvature at P's minimum is σ·(σ + λ) = 20, where ISTA's is 1. The slant seeds the motion.
    basis = p_layer().basis * [1, 1 + 1e-6, 1, 1]
    found = compare_optimisers(slca.Layer(basis, 1.0), P_X, steps=[0.095, 0.105], iterations=600)
    assert (found.excess[..., 0] > 1e-3).tolist() == [[False, False]] * 3 + [[False, True]]


def test_descent_on_sigma_and_theta_follows_the_energys_gradient():
    layer, x = problems.random_problem(samples=1)
    drive = layer.basis @ x[0]
    point = np.hstack([np.zeros((6, 1)), drive / np.linalg.norm(drive, axis=1, keepdims=True)])

    def energy(point):
        theta = point[:, 1:] / np.linalg.norm(point[:, 1:], axis=1, keepdims=True)
        residual = x[0] - (point[:, :1] * theta).ravel() @ problems.plain_matrix(layer)
        return residual @ residual / 2 + layer.lam * point[:, 0].sum()

    for _ in range(6):
        nudges = 1e-6 * np.eye(18).reshape(18, 6, 3)
        point = point - 0.2 * np.reshape([energy(point + e) - energy(point - e) for e in nudges], (6, 3)) / 2e-6
        point[:, 0] = np.maximum(point[:, 0], 0)
        point[:, 1:] /= np.linalg.norm(point[:, 1:], axis=1, keepdims=True)
    found = compare_optimisers(layer, x, steps=0.2, iterations=6, optimisers="gradient")
    assert found.energy[0, 0, -1, 0] == pytest.approx(energy(point), rel=1e-8)


@pytest.mark.parametrize("threshold", ["soft", "nonnegative"])
def test_optimisers_on_a_convolution(threshold):
    layer, x = problems.conv_problem(stride=2, threshold=threshold)
    found = compare_optimisers(layer, x, steps=[0.2, 40], iterations=300)
    euler = slca.simulate(layer, x, 60, method="euler", dt=0.2, save_at="steps")
    close(found.energy[0, 0], euler.energy, 1e-10)
    assert np.abs(found.excess[:3, 0]).max() < 1e-6 and found.diverged[:3, 1].all()
    assert (np.diff(found.energy[1, 0], axis=0) <= 1e-12).all()
    figure = plots.optimisers(found)
    assert figure.axes[0].lines[0].get_xdata() == pytest.approx(found.steps * found.lipschitz)
    close_figure(figure)


def test_optimisers_refuse_what_has_no_one_convex_energy():
    for model, x in (problems.hierarchy_problem(), problems.chattering(), problems.pulse()):
        with pytest.raises(ValueError, match="^(layer|x) "):
            compare_optimisers(model, x)


def test_work_and_precision_of_every_integrator_on_p():
    found = work_precision(p_layer(), P_X, 2, dts=[0.2, 0.1], rtols=[1e-3, 1e-7], repeats=1)
    assert set(found.method) == {*problems.FIXED, *problems.ADAPTIVE, *problems.SCIPY}
    error = dict(zip(found.method[::2], found.error.reshape(-1, 2), strict=True))
    t = np.linspace(0, 2, 11)
    assert error["euler"][1] == pytest.approx(np.abs(0.9 ** (10 * t) - np.exp(-t)).max() / (1 - np.exp(-2)))
    assert [np.log2(np.divide(*error[name])) for name in problems.FIXED] == pytest.approx([1, 2, 4], abs=0.15)
    assert all(error[name][1] < min(error[name][0], 1e-5) for name in (*problems.ADAPTIVE, *problems.SCIPY))
    assert found.evaluations[:6].tolist() == [10, 20, 20, 40, 40, 80] and (found.seconds > 0).all()
    figure = plots.work_precision(found)
    assert figure.axes[1].lines[0].get_xydata().tolist() == [[10, error["euler"][0]], [20, error["euler"][1]]]
    close_figure(figure)


def test_an_unstable_trial_is_noted_and_the_rest_go_on():
    found = work_precision(p_layer(), P_X, 20, methods="euler", dts=[2.5, 0.5], repeats=1)
    assert np.isnan(found.error[0]) and "unstable" in found.note[0] and found.error[1] < 0.2
    with pytest.raises(ValueError, match="^noise"):
        work_precision(p_layer(), P_X, 1, noise=0.1)
