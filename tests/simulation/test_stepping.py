"""Save times, settling, caps and instability."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.errors import DivergenceError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.experiment import Experiment
from slca_sim.simulation import recorder, stability
from tests.support import problems
from tests.support.problems import INTERLEAVING_SCIPY, P_X, SCIPY, close, p_layer, random_problem, rounding


@pytest.mark.parametrize("method", ["euler", "rk4", "rk23", "rk45"])
def test_save_times_never_change_the_steps(backend, dtype, method):
    layer, x = random_problem(dtype=dtype)
    times = np.sort(np.random.default_rng(0).uniform(0, 1, 30))
    few, many = (
        slca.simulate(layer, x, 1.05, method=method, save_at=at, backend=backend) for at in (times[::9], times)
    )
    close(few.u, many.u[::9], rounding(dtype) / 10)
    close(few.final_u, many.final_u, rounding(dtype) / 10)
    assert few.stats.steps.tolist() == many.stats.steps.tolist()


def _blocks_change_nothing(backend, method, tmp_path, monkeypatch):
    layer, x = random_problem(samples=2)
    frames = slca.Frames([x, -x], [0, 0.5])
    options = {"method": method, "backend": backend}
    options |= {"save_at": [0, 0.01, 0.02, 0.25, 0.5, 0.51, 0.9], "lesions": slca.Lesion(1, 0.77)}
    whole = slca.simulate(layer, frames, 1, **options)
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 1)
    for extra in ({"out": tmp_path / "run.h5"}, {"record_samples": [0, 1]}):
        blocked = slca.simulate(layer, frames, 1, **options, **extra)
        for name in ("t", "u", "energy", "final_u"):
            close(getattr(blocked, name), getattr(whole, name), 1e-12)
        for name in ("steps", "rejected", "evaluations"):
            assert blocked.stats[name].tolist() == whole.stats[name].tolist()


@pytest.mark.parametrize("method", ["euler", "heun", "rk23"])
def test_blocks_files_and_segments_never_change_the_steps(backend, method, tmp_path, monkeypatch):
    _blocks_change_nothing(backend, method, tmp_path, monkeypatch)


@pytest.mark.parametrize("method", INTERLEAVING_SCIPY)
def test_blocks_never_change_scipys_steps(method, tmp_path, monkeypatch):
    _blocks_change_nothing("numpy", method, tmp_path, monkeypatch)


def test_every_fixed_step_is_saved_and_euler_is_linear_between(backend):
    layer, x = random_problem()
    options = {"method": "euler", "dt": 0.1, "backend": backend}
    run = slca.simulate(layer, x, 0.75, save_at="steps", **options)
    close(run.t, [*np.arange(8) / 10, 0.75], 1e-15)
    between = slca.simulate(layer, x, 0.75, save_at=run.t[:-1] + np.diff(run.t) / 4, **options)
    close(between.u, 0.75 * run.u[:-1] + 0.25 * run.u[1:], 1e-13)


@pytest.mark.parametrize(("t_end", "dt", "steps"), [(0.3, 0.1, 3), (0.7, 0.1, 7), (0.2, 1 / 30, 6), (0.05, 9, 1)])
def test_rounding_adds_no_sliver_of_a_step(backend, t_end, dt, steps):
    run = slca.simulate(p_layer(), P_X, t_end, method="euler", dt=dt, save_at="steps", backend=backend)
    assert run.stats.steps.tolist() == [steps] and len(run.t) == steps + 1 and run.t[-1] == t_end


@pytest.mark.parametrize("method", ["rk23", "scipy:BDF"])
def test_every_adaptive_step_of_one_sample_is_saved(backend, method):
    run = slca.simulate(p_layer(), P_X, 2, method=method, save_at="steps", backend=backend)
    assert len(run.t) == run.stats.steps[0] + 1 and (np.diff(run.t) > 0).all() and run.t[[0, -1]].tolist() == [0, 2]
    close(run.u, problems.p_states(run.t), 1e-3)


@pytest.mark.parametrize("method", ["euler", "rk23", "scipy:RK45"])
def test_a_run_of_no_length(backend, method):
    run = slca.simulate(p_layer(), P_X, 0, method=method, u0=P_X, backend=backend)
    assert run.t.tolist() == [0] and run.u.ravel().tolist() == P_X.tolist() and run.stats.steps[0] == 0


@pytest.mark.parametrize("start", ["zero", "u0"])
def test_settling_time_in_closed_form(backend, dtype, start):
    """In P, Euler's `tau·‖du/dt‖` halves with each step of `tau/2`."""
    x, u0 = (P_X, None) if start == "zero" else (0 * P_X, P_X)
    options = {"method": "euler", "dt": 1, "settle_tol": 0.01, "save_at": 21, "backend": backend}
    run = slca.simulate(p_layer(dtype, tau=2), x, 20, u0=u0, **options)
    assert run.stats.settle_time.tolist() == [7] and run.stats.steps.tolist() == [7]
    assert (run.u[7:] == run.final_u).all() and (run.u[6] != run.final_u).all()
    assert np.ptp(run.energy[7:]) <= 1e-12


def _settles(backend, dtype, method, settle_tol, scale):
    layer, x = random_problem(samples=2, lam=0.9 * scale, dtype=dtype)
    run = slca.simulate(layer, scale * x, 300, method=method, settle_tol=settle_tol, save_at=1, backend=backend)
    drive = np.linalg.norm(layer.rhs(np.zeros((2, 6, 2)), scale * x), axis=(1, 2))
    speed = np.linalg.norm(layer.rhs(run.final_u.astype(float), scale * x), axis=(1, 2))
    assert (run.stats.status == "settled").all() and (run.stats.settle_time < 100).all()
    assert (speed <= (settle_tol + 4 * np.finfo(dtype).eps) * drive).all()


@pytest.mark.long
@pytest.mark.parametrize("method", ["rk23", "rk45"])
@pytest.mark.parametrize(("settle_tol", "scale"), [(1e-3, 1e-4), (1e-4, 1e3), (2e-6, 1)])
def test_the_default_tolerances_let_samples_settle(backend, dtype, method, settle_tol, scale):
    _settles(backend, dtype, method, settle_tol, scale)


@pytest.mark.parametrize("method", SCIPY)
def test_scipys_solvers_settle(method):
    _settles("numpy", "float64", method, 1e-4, 1e-3)


@pytest.mark.parametrize(
    "change", [{"lam_schedule": [(9, 2)]}, {"lesions": slca.Lesion(1, 9)}, {"currents": slca.Current(0, 9)}]
)
def test_nothing_settles_before_the_last_change(backend, change):
    options = {"method": "euler", "dt": 1, "settle_tol": 0.1, "backend": backend} | change
    assert slca.simulate(p_layer(), P_X, 12, **options).stats.settle_time.tolist() == [9]
    assert slca.simulate(p_layer(), P_X, 5, **options).stats.status.tolist() == ["finished"]


def test_each_sample_ends_in_its_own_way(backend):
    options = {"method": "euler", "dt": 0.25, "max_steps": 4, "record": ("u", "gap", "active"), "backend": backend}
    with pytest.warns(slca.SlcaWarning, match="1 of 2 samples .*sample 1 at t=1"):
        run = slca.simulate(p_layer(), [0 * P_X, P_X], 2, settle_tol=1e-3, save_at=5, **options)
    assert run.stats.status.tolist() == ["settled", "capped"]
    for name in ("u", "a", "sigma", "theta", "energy", "gap", "active"):
        values = getattr(run, name)
        assert np.isnan(values[3:, 1]).all() and np.isfinite(values[:3, 1]).all() and not values[:, 0].any()
    assert slca.simulate(p_layer(), P_X, 1, **options).stats.status.tolist() == ["finished"]


@pytest.mark.parametrize("method", problems.FIXED)
@pytest.mark.parametrize("dt", [0.03, 0.2, 1.5, 3])
def test_an_unstable_step_is_never_quiet(backend, dtype, method, dt):
    """Heun and RK4 can even come to rest at a false steady state."""
    with pytest.raises(DivergenceError, match=f"^dt: a step of {dt:g} is unstable for {method}"):
        slca.simulate(*problems.duplicates(dtype), 400 * dt, method=method, dt=dt, save_at=2, backend=backend)


@pytest.mark.parametrize("method", problems.FIXED)
def test_the_step_that_is_offered_is_the_one_chosen_and_works(backend, method):
    layer, x = problems.duplicates()
    with pytest.raises(DivergenceError) as caught:
        slca.simulate(layer, x, 10, method=method, dt=5, backend=backend)
    run = slca.simulate(layer, x, 0.45, method=method, save_at=1, backend=backend)
    assert run.config["dt"] == float(re.search(r"Use dt=([^,]+),", str(caught.value))[1])
    assert run.a.sum() == pytest.approx(4, rel=1e-3)


def test_brief_instability_gets_one_warning_however_many_segments(backend):
    layer, x = problems.duplicates()
    frames = slca.Frames([x] * 3, [0, 0.5, 0.8])
    with pytest.warns(slca.SlcaWarning, match="^dt: .*was unstable.*Use dt=") as caught:
        slca.simulate(layer, frames, 1.1, method="euler", dt=0.05, backend=backend)
    assert len(caught) == 1


def test_a_short_run_that_is_unstable_throughout_is_an_error(backend):
    with pytest.raises(DivergenceError, match="oscillates"):
        slca.simulate(*problems.duplicates(), 8, method="heun", dt=1, backend=backend)


def test_one_unstable_step_is_worth_a_warning_only_with_several_stages():
    network = Experiment(*problems.duplicates()).ideal
    counts = (np.array([0, 1]), np.array([40, 40]))
    with pytest.warns(slca.SlcaWarning, match="during 1 of the steps of sample 1"):
        stability.check_oscillation(network, TABLEAUS["heun"], 0.025, *counts)
    assert not stability.check_oscillation(network, TABLEAUS["euler"], 0.025, *counts)
    assert not stability.check_oscillation(network, TABLEAUS["heun"], 0.015, *counts)


@pytest.mark.long
@pytest.mark.parametrize("method", problems.FIXED)
def test_no_false_alarm_beyond_the_safe_bound_or_at_rest(backend, dtype, method):
    """Silent duplicates make `L` 60, but the step is stable wherever the state goes, down to rounding."""
    layer, x = random_problem(features=3, groups=3, members=1, lam=0.3, samples=4)
    basis = np.concatenate([np.pad(layer.basis, ((0, 0), (0, 0), (0, 1))), np.tile([0, 0, 0, 1], (60, 1, 1))])
    layer = replace(layer, basis=basis.astype(dtype))
    x = np.pad(x, ((0, 0), (0, 1)), constant_values=0.1)
    with warnings.catch_warnings(action="error"):
        run = slca.simulate(layer, x, 250, method=method, dt=0.6, save_at=1, backend=backend)
    assert run.active.any() and (run.gap < 1e-4).all()


def test_an_input_that_overflows_is_named(backend):
    with pytest.raises(DivergenceError, match="^x: sample 1 overflowed float32"):
        slca.simulate(p_layer("float32"), [P_X, 5e37 * P_X], 1, backend=backend)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "mnist"}, "^model must .*load_model"),
        ({"x": np.empty((0, 4))}, "^x is empty"),
        ({"x": "digits.npy"}, "^x must hold real numbers"),
        ({"x": 1e39 * P_X, "dtype": "float32"}, "^x has a value too large for float32"),
        ({"t_end": -1}, "^t_end "),
        ({"t_end": np.inf}, "^t_end "),
        ({"method": "RK45"}, "^method .*Did you mean 'rk45'"),
        ({"dt": 0.1}, "^dt is for fixed-step"),
        ({"method": "euler", "dt": 0}, "^dt must be greater"),
        ({"method": "euler", "dt": 1e-12}, "^dt=1e-12 would take"),
        ({"rtol": 0}, "^rtol "),
        ({"atol": -1}, "^atol "),
        ({"save_at": 0}, "^save_at"),
        ({"save_at": 0.1}, "^save_at, as a count"),
        ({"save_at": "all"}, "^save_at "),
        ({"save_at": []}, "^save_at "),
        ({"save_at": [0, 2]}, "^save_at runs from"),
        ({"save_at": [0.5, 0.2]}, "^save_at must increase"),
        ({"save_at": "steps", "x": [P_X, P_X]}, "^save_at='steps' needs"),
        ({"record": "sigmas"}, "^record .*Did you mean 'sigma'"),
        ({"record_groups": [2]}, "^record_groups has index 2"),
        ({"record_samples": []}, "^record_samples chooses nothing"),
        ({"u0": np.zeros(3)}, "^u0 has shape"),
        ({"settle_tol": 0}, "^settle_tol "),
        ({"max_steps": 0}, "^max_steps "),
        ({"labels": [1, 2]}, "^labels has shape"),
        ({"dtype": "float16"}, "^dtype "),
        ({"backend": "jax"}, "^backend "),
        ({"threads": 0}, "^threads "),
        ({"out": 3}, "^out "),
        ({"out": "run.h5.partial"}, "^out ends in .partial"),
    ],
)
def test_wrong_options_are_named(changes, message):
    with pytest.raises(slca.SlcaError, match=message) as caught:
        slca.simulate(**{"model": p_layer(), "x": P_X, "t_end": 1, "backend": "numpy"} | changes)
    assert isinstance(caught.value, ValueError)


def test_a_tolerance_finer_than_the_dtype_is_announced(backend):
    with pytest.warns(slca.SlcaWarning, match="^rtol=1e-12 is finer than float32"):
        run = slca.simulate(p_layer("float32"), P_X, 0.1, rtol=1e-12, backend=backend)
    assert run.stats.status[0] == "finished"


def test_progress_is_drawn_only_on_request(capsys):
    slca.simulate(p_layer(), P_X, 1, backend="numpy")
    assert capsys.readouterr() == ("", "")
    slca.simulate(p_layer(), P_X, 1, backend="numpy", progress=True)
    assert "simulating: 100%" in capsys.readouterr().err
