"""The four spike codes, against known answers and against what they must converge to."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from tests.support.problems import (
    P_X,
    close,
    conv_problem,
    p_layer,
    plain_energy,
    random_problem,
    spelt_out,
    unit_atoms,
)

H = 1 / 32
CODES = ("rate", "count", "delta", "graded")
FINE = {"rate": 0.05, "count": 0.05, "delta": 1 / 512, "graded": 0.01}


def spiking(layer, x, t_end, code, size=None, **options):
    return slca.simulate(layer, x, t_end, neuron=slca.Spiking(code, size=size), **{"dt": H} | options)


def problem_for(code, **options):
    return random_problem(**{"groups": 9, "members": 1} | options if code == "rate" else options)


def net_amounts(run):
    total = np.zeros(run.final_u.shape)
    np.add.at(total, (run.spikes.sample, run.spikes.group, run.spikes.member), run.spikes.size)
    return total


def test_the_rate_code_fires_as_in_the_example_of_tang_lin_and_davies():
    atoms = np.array([[3, 8, 3], [9, 4, 5], [2, 1, 4]], float)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    layer = slca.Layer(atoms[:, None], lam=0.1, threshold="nonnegative")
    spikes = spiking(layer, [0.5, 1, 1.5], 12, "rate", dt=4e-5).spikes
    first_times = [spikes.time[spikes.group == group][0] for group in range(3)]
    assert first_times == pytest.approx([0.748463, 1.248620, 0.607628], abs=2e-4)
    assert np.bincount(spikes.group, spikes.size).tolist() == [8, 1, 14]
    late = spiking(layer, [0.5, 1, 1.5], 2000, "rate", save_at=1)
    assert late.a[-1].ravel() == pytest.approx([0.683036, 0, 1.217786], abs=2e-3)


def test_the_count_code_on_p(host, dtype):
    run = spiking(p_layer(dtype), P_X, 10, "count", backend=host)
    assert net_amounts(run).ravel().tolist() == [24, 32, 0, 0]
    assert run.a.dtype == dtype and run.a[-1].ravel() == pytest.approx([2.4, 3.2, 0, 0])
    assert run.config["method"] == "euler"


def test_the_delta_code_on_p(host):
    run = spiking(p_layer(), P_X, 100, "delta", 1 / 8, backend=host)
    assert run.stats.spikes.tolist() == [44] == [np.abs(run.spikes.size).sum() * 8]
    assert run.a[-1].ravel().tolist() == [2.375, 3.125, 0, 0]
    assert run.spikes.time[-1] < 10 and run.spikes.position is None


@pytest.mark.parametrize("delay", [0, 2 * H])
def test_a_soft_rate_network_is_a_nonnegative_one_with_each_atom_twice(host, delay):
    layer, x = problem_for("rate")
    doubled = slca.Layer(np.concatenate([layer.basis, -layer.basis]), layer.lam, threshold="nonnegative")
    found = spiking(layer, x, 20, "rate", 0.3, backend=host, delay=delay)
    expected = spiking(doubled, x, 20, "rate", 0.3, backend="numpy", delay=delay)
    close(found.a, expected.a[:, :, :9] - expected.a[:, :, 9:], 1e-12)
    close(found.u, expected.u[:, :, :9], 1e-12)
    assert found.spikes.size.min() < 0 < found.spikes.size.max()


VARIANTS = {
    "plain": {},
    "slow": {"tau": 2.0},
    "unequal tau": {"tau": np.linspace(0.7, 1.4, 9)},
    "nonnegative": {"threshold": "nonnegative"},
    "lam by group": {"lam": np.linspace(0.4, 0.8, 9)},
    "lesion": {"lesions": slca.Lesion([0, 3])},
    "current": {"currents": slca.Current(0.3)},
    "mask": {"mask": np.array([1, 0, 1, 0.5, 1, 1, 0])},
    "coarse weights": {"weight_bits": 6},
    "mismatch": {"mismatch": slca.Mismatch(weights=0.05, thresholds=0.2, taus=0.2)},
    "delay": {"delay": 2 * H},
    "noise": {"noise": 1e-3},
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("code", CODES)
def test_a_code_ends_where_the_ordinary_network_does(code, variant):
    options = dict(VARIANTS[variant])
    of_layer = {name: options.pop(name) for name in ("tau", "threshold", "lam") if name in options}
    layer, x = problem_for(code, groups=9, **of_layer)
    t_end = 60 if variant == "mask" else 400  # which runs on array code
    ordinary = slca.simulate(layer, x, t_end, method="euler", dt=1 / 16, save_at=1, **options)
    run = spiking(layer, x, t_end, code, FINE[code], dt=1 / 16, save_at=1, **options)
    close(run.a, ordinary.a, 0.01 if code in ("delta", "graded") else 8 / t_end)


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "mask"])
def test_the_kernel_fires_at_the_rates_of_the_reference(variant):
    options = dict(VARIANTS[variant])
    of_layer = {name: options.pop(name) for name in ("tau", "threshold", "lam") if name in options}
    layer, x = problem_for("rate", **of_layer)
    found, expected = (spiking(layer, x, 3, "rate", 0.1, backend=name, **options) for name in ("numba", "numpy"))
    assert (found.config["path"], expected.config["path"]) == ("event-driven", "clocked reference")
    close(found.u, expected.u, 1e-10)
    for name, values in dict(expected.spikes).items():
        assert found.spikes[name].tolist() == values.tolist()


@pytest.mark.parametrize("code", ["count", "delta", "graded"])
def test_a_code_follows_a_lesion_and_a_lam_that_come_later_under_any_threshold(code):
    layer, x = random_problem(threshold="elastic:0.5")
    changes = {"lesions": slca.Lesion([1, 4], start=3.01), "lam_schedule": [(5, 0.3)], "save_at": 1}
    run = spiking(layer, x, 400, code, FINE[code], **changes)
    close(run.a, slca.simulate(layer, x, 400, **changes).a, 0.02)
    assert not run.a[-1, :, [1, 4]].any() and np.isin(run.spikes.group, [1, 4]).any()


@pytest.mark.parametrize("between", ["hold", "linear"])
@pytest.mark.parametrize("code", ["delta", "graded"])
def test_a_tracking_code_follows_frames(code, between):
    layer, x = random_problem()
    frames = slca.Frames([x, -x[::-1]], [0, 4], between=between)
    ordinary = slca.simulate(layer, frames, 8, method="euler", dt=H, save_at=9)
    close(spiking(layer, frames, 8, code, 1 / 512, save_at=9).u, ordinary.u, 0.005)


def test_noise_is_the_ordinary_networks_own(host):
    layer, x = random_problem()
    noisy = {"noise": 0.2, "seed": 3, "dt": H, "save_at": 3}
    ordinary = slca.simulate(layer, x, 2, method="euler", backend="numpy", **noisy)
    close(spiking(layer, x, 2, "graded", 1e-14, backend=host, **noisy).u, ordinary.u, 1e-10)


@pytest.mark.parametrize("code", CODES)
def test_a_convolution_fires_as_the_dense_layer_that_spells_it_out(code):
    layer, x = conv_problem(members=1 if code == "rate" else 2, stride=(2, 1), padding=1)
    run = spiking(layer, x, 2, code, 0.05)
    dense = spiking(spelt_out(layer, x.shape[1:3]), x, 2, code, 0.05, backend="numpy")
    assert run.spikes.time.tolist() == dense.spikes.time.tolist()
    assert (run.spikes.position * layer.groups + run.spikes.group).tolist() == dense.spikes.group.tolist()
    close(run.energy, dense.energy, 1e-10)


@pytest.mark.parametrize("boundary", ["crop", "zeros", "periodic"])
def test_spikes_follow_signals_under_each_boundary(boundary):
    rng = np.random.default_rng(0)
    layer = slca.ConvLayer(unit_atoms(rng, 2, 2, 4, 1), lam=0.5, dims=1, padding=1, boundary=boundary)
    x = rng.standard_normal((2, 5, 1))
    ordinary = slca.simulate(layer, x, 2, method="euler", dt=H, save_at=3, backend="numpy")
    run = spiking(layer, x, 2, "graded", 1e-14, save_at=3)
    close(run.u, ordinary.u, 1e-10)
    assert run.residual.shape == ordinary.residual.shape and run.spikes.position.max() == run.u.shape[2] - 1


@pytest.mark.parametrize("code", CODES)
def test_the_code_is_what_the_spikes_add_up_to_and_every_variable_scores_it(code):
    layer, x = problem_for(code)
    names = ("a", "theta", "sigma", "energy", "gap", "active", "residual")
    derived = spiking(layer, x, 4, code, 0.1, save_at=5, record=("u", "spikes"))
    recorded = spiking(layer, x, 4, code, 0.1, save_at=5, record=names)
    a = derived.a[-1]
    close(a, net_amounts(derived) / (4 if code in ("rate", "count") else 1), 1e-12)
    for name in names:
        close(getattr(derived, name), getattr(recorded, name), 1e-12)
    assert recorded.energy[-1] == pytest.approx([plain_energy(layer, *pair) for pair in zip(a, x, strict=True)])
    close(recorded.sigma[-1, :, :, None] * recorded.theta[-1], a, 1e-12)
    assert recorded.active[-1].tolist() == a.any(axis=2).sum(axis=1).tolist()
    assert derived.stats.messages.tolist() == np.bincount(derived.spikes.sample).tolist()
    assert (np.diff(derived.spikes.time) >= 0).all()
    with pytest.raises(slca.SlcaError, match="spikes were not recorded"):
        _ = recorded.spikes


def test_neither_threads_nor_save_times_nor_what_is_kept_change_a_spike():
    layer, x = random_problem(groups=64, features=20, samples=9)
    whole = spiking(layer, x, 16, "count", threads=1, save_at=1)
    part = spiking(
        layer, x, 16, "count", threads=3, save_at=[0.1, 15.9], record_samples=[7, 2], record_groups=slice(30)
    )
    expected = whole.spikes[np.isin(whole.spikes.sample, [2, 7]) & (whole.spikes.group < 30)]
    assert len(expected) and all(np.array_equal(part.spikes[name], expected[name]) for name in dict(expected))
    assert np.array_equal(part.final_u, whole.final_u) and np.array_equal(part.stats.spikes, whole.stats.spikes)


def test_the_clock_ticks_on_through_a_change_and_rows_between_ticks_hold():
    options = {"dt": 0.25, "lesions": slca.Lesion([1], start=0.6)}
    ticks = spiking(p_layer(), P_X, 1.1, "delta", save_at="steps", **options)
    assert ticks.t.tolist() == [0, 0.25, 0.5, 0.75, 1, 1.1] and ticks.stats.steps.tolist() == [4]
    between = spiking(p_layer(), P_X, 1.1, "delta", save_at=[0.3, 0.99], **options)
    assert np.array_equal(between.u, ticks.u[[1, 3]]) and np.array_equal(between.a, ticks.a[[1, 3]])
    with pytest.warns(slca.SlcaWarning, match="from t=0.55 never acts"):
        spiking(p_layer(), P_X, 1, "delta", dt=0.25, currents=slca.Current(1.0, 0.55, stop=0.6))


@pytest.mark.parametrize("code", CODES)
def test_a_network_that_spikes_without_bound_is_stopped(code, host):
    layer, x = problem_for(code)
    excitatory = replace(layer, lateral=-2 * np.eye(layer.groups * layer.members))
    with pytest.raises(slca.SlcaError, match="spikes without bound, and the run was stopped"):
        spiking(excitatory, x, 1e6, code, backend=host)


def test_spikes_that_would_not_fit_in_memory_stop_the_run(monkeypatch):
    monkeypatch.setattr("slca_sim.simulation.clocked_recorder.BLOCK_SPIKES", 100)
    monkeypatch.setattr("slca_sim.machine.SURE_TO_FIT_BYTES", 0)
    monkeypatch.setattr("slca_sim.machine.free_memory", lambda: 10**6)
    with pytest.raises(slca.SlcaError, match="spikes that were sent by t=.* The run was stopped"):
        spiking(p_layer(), P_X, 1e7, "count")
