"""Going on from a run, however it ended."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.results.run import contents_of
from slca_sim.simulation import recorder
from slca_sim.storage.runs.writer import recover
from tests.support import problems
from tests.support.problems import P_X, close, p_layer, random_problem, rounding

NOISY = {"method": "euler", "dt": 0.1, "noise": 0.3, "seed": 5, "lesions": slca.Lesion(0, 0.25)}


@pytest.mark.parametrize("problem", [random_problem, problems.hierarchy_problem])
def test_a_finished_run_goes_on_with_its_settings_and_its_noise(backend, dtype, problem, tmp_path):
    model, x = problem()
    options = NOISY | {"mismatch": slca.Mismatch(taus=0.1), "dtype": dtype, "backend": backend, "save_at": "steps"}
    whole = slca.simulate(model, x, 0.85, **options)
    slca.simulate(model, x, 0.45, record="energy", labels=range(len(x)), out=tmp_path / "a.h5", **options)
    rest = slca.simulate(model, x, 0.85, resume=tmp_path / "a.h5", save_at="steps", backend=backend)
    close(rest.t, whole.t[5:], 1e-15)
    for one, other in zip(rest.layers, whole.layers, strict=True):
        assert one.u.dtype == dtype
        close(one.u, other.u[5:], rounding(dtype) / 10)
    assert rest.stats.steps.tolist() == whole.stats.steps.tolist() and rest.labels.tolist() == list(range(len(x)))


@pytest.mark.parametrize("method", ["rk4", "rk23", "scipy:BDF", slca.ButcherTable([[0, 0], [0.5, 0]], [0, 1])])
def test_off_the_grid_it_agrees_within_the_tolerance(backend, method):
    first = slca.simulate(p_layer(), P_X, 0.333, method=method, backend=backend)
    rest = slca.simulate(p_layer(), P_X, 1, resume=first, save_at=4, backend=backend)
    assert rest.t[0] == 0.333 and rest.config["method"] == first.config["method"]
    close(rest.u, problems.p_states(rest.t), 2e-3)


@pytest.mark.parametrize("method", ["rk23", "scipy:RK45"])
def test_capped_samples_go_on_each_from_its_own_time(backend, method):
    layer, x = random_problem()
    frames = slca.Frames([x * [[1], [0], [5]]] * 2, [0, 0.6])
    options = {"method": method, "rtol": 1e-5, "backend": backend}
    with pytest.warns(slca.SlcaWarning, match="^max_steps"):
        first = slca.simulate(layer, frames, 1.5, max_steps=5, **options)
    rest = slca.simulate(layer, frames, 2, resume=first, save_at=3, backend=backend)
    assert np.ptp(contents_of(first).source.ending().t) > 0.1 and (rest.stats.status == "finished").all()
    close(rest.u, slca.simulate(layer, frames, 2, save_at=rest.t, **options).u, 1e-3)


@pytest.mark.parametrize("stop", [3, 10])
def test_settling_is_judged_as_in_an_unbroken_run(backend, stop):
    options = {"method": "euler", "dt": 0.5, "settle_tol": 0.01, "u0": P_X, "backend": backend}
    first = slca.simulate(p_layer(), 0 * P_X, stop, **options)
    rest = slca.simulate(p_layer(), 0 * P_X, 20, resume=first, backend=backend)
    assert rest.stats.settle_time.tolist() == [3.5]
    close(rest.final_u.ravel(), P_X / 128, 1e-12)


def test_a_new_settle_tol_tightens_the_inherited_tolerances():
    layer, x = random_problem(lam=0.9)
    first = slca.simulate(layer, x, 1, backend="numpy")
    assert (slca.simulate(layer, x, 99, resume=first, settle_tol=1e-6, backend="numpy").stats.status == "settled").all()


def test_a_run_that_ended_on_a_sliver_of_a_step_goes_on(backend):
    reached = slca.simulate(p_layer(), P_X, 1, save_at="steps", backend=backend).t[3]
    first = slca.simulate(p_layer(), P_X, np.nextafter(reached, 1), backend=backend)
    close(slca.simulate(p_layer(), P_X, 1, resume=first, save_at=1, backend=backend).u, problems.p_states([1]), 1e-3)


def break_at_block(monkeypatch, block, error):
    calls = []
    measure = recorder.measure

    def failing(*arguments):
        calls.append(None)
        if len(calls) == block:
            raise error
        return measure(*arguments)

    monkeypatch.setattr(recorder, "BLOCK_BYTES", 1)
    monkeypatch.setattr(recorder, "measure", failing)


@pytest.mark.parametrize("options", [NOISY, {"method": "rk23"}], ids=["noisy", "adaptive"])
def test_an_interrupted_run_goes_on_as_if_unbroken(backend, options, tmp_path, monkeypatch):
    layer, x = random_problem()
    whole = slca.simulate(layer, x, 1, save_at=8, backend=backend, **options)
    break_at_block(monkeypatch, 5, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        slca.simulate(layer, x, 1, save_at=8, out=tmp_path / "a.h5", backend=backend, **options)
    first = slca.load_run(tmp_path / "a.h5")
    assert first.status == "interrupted" and set(first.stats.status) == {"interrupted"}
    close(first.u, whole.u[:4], 1e-12)
    rest = slca.simulate(layer, x, 1, resume=first, save_at=whole.t[3:], backend=backend)
    close(rest.u, whole.u[3:], 1e-12)


@pytest.mark.parametrize("block", [3, 5, 8])
def test_an_interrupted_working_set_takes_the_same_adaptive_steps(block, tmp_path, monkeypatch):
    """They depend on the length of a block, and on whether the sample is crowded."""
    layer, x = random_problem(groups=100, features=40, samples=4, lam=1.0)
    x = x * np.array([[0.5], [1], [3], [6]])
    whole = slca.simulate(layer, x, 4, save_at=9, backend="numba")
    break_at_block(monkeypatch, block, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        slca.simulate(layer, x, 4, save_at=9, out=tmp_path / "a.h5", backend="numba")
    rest = slca.simulate(layer, x, 4, resume=tmp_path / "a.h5", save_at=1, backend="numba")
    close(rest.final_u, whole.final_u, 1e-12)
    np.testing.assert_array_equal(rest.stats.steps, whole.stats.steps)


def test_a_recovered_run_goes_on_from_its_last_row(backend, tmp_path, monkeypatch):
    layer, x = random_problem()
    options = NOISY | {"save_at": "steps", "backend": backend}
    whole = slca.simulate(layer, x, 0.85, **options)
    break_at_block(monkeypatch, 7, MemoryError)
    with pytest.raises(MemoryError):
        slca.simulate(layer, x, 0.85, out=tmp_path / "a.h5", **options)
    rest = slca.simulate(layer, x, 0.85, resume=recover(tmp_path / "a.h5.partial"), save_at="steps", backend=backend)
    close(rest.u, whole.u[5:], 1e-12)


def test_what_cannot_be_resumed_is_refused(tmp_path):
    run = slca.simulate(p_layer(), P_X, 1, out=tmp_path / "a.h5", backend="numpy")
    for changes, message in [
        ({"u0": P_X}, "^u0 and resume"),
        ({"t_end": 0.5}, "^t_end is 0.5, but"),
        ({"x": [P_X, P_X]}, "^resume has states"),
        ({"out": tmp_path / "a.h5", "overwrite": True}, "^out is the run to resume"),
    ]:
        with pytest.raises(ValueError, match=message):
            slca.simulate(**{"model": p_layer(), "x": P_X, "t_end": 2, "resume": run, "backend": "numpy"} | changes)
