"""Cases with known answers, each standing for a kind of fault, on every back end and integrator."""

import re

import numpy as np
import pytest

import slca_sim as slca
from tests.support import problems
from tests.support.problems import ADAPTIVE, FIXED, P_CODE, P_ENERGY, P_X, SCIPY, close, p_layer, p_states, rounding

TABLES = FIXED + ADAPTIVE


@pytest.mark.parametrize(
    ("method", "error"), [("euler", 3e-2), ("heun", 1e-3), ("rk4", 3e-6), ("rk23", 5e-4), ("rk45", 5e-4)]
)
def test_p_follows_its_closed_form(backend, dtype, method, error):
    run = slca.simulate(p_layer(dtype), P_X, 1.5, method=method, save_at=7, backend=backend)
    assert run.u.dtype == dtype and run.config["backend"] == backend
    close(run.u, p_states(run.t), error)
    assert run.active[:, 0].tolist() == [0, 1, 1, 1, 1, 1, 1]
    assert run.stats.status.tolist() == ["finished"]


@pytest.mark.parametrize("method", SCIPY)
def test_p_follows_its_closed_form_with_scipy(dtype, method):
    run = slca.simulate(p_layer(dtype), P_X, 20, method=method, save_at=41, backend="numpy")
    assert run.u.dtype == dtype
    close(run.u, p_states(run.t), 1e-3)
    assert run.energy[-1, 0] == pytest.approx(P_ENERGY, rel=1e-5)


def test_p_steady_state(backend, dtype):
    code = slca.encode(p_layer(dtype), P_X, tol=1e-9, backend=backend, dtype="float64")
    close(code.a, P_CODE[None], 1e-4)
    close(code.theta, [[[0.6, 0.8], [0.6, 0.8]]], 1e-4)
    assert code.energy[0] == pytest.approx(P_ENERGY, rel=1e-8) and code.converged.all()


def _alone_and_among(method, others, backend):
    crowd = np.random.default_rng(0).normal(0, 3, (others + 1, 4))
    crowd[others // 2] = P_X
    options = {"method": method, "settle_tol": 0.1, "save_at": 7, "backend": backend}
    alone, among = (slca.simulate(p_layer(), x, 3, **options) for x in (P_X, crowd))
    tolerance = 1e-12 if method in FIXED else 1e-7
    close(among.u[:, [others // 2]], alone.u, tolerance)
    assert alone.stats.status[0] == "settled"
    assert among.stats.settle_time[others // 2] == pytest.approx(alone.stats.settle_time[0], rel=tolerance)


@pytest.mark.long
@pytest.mark.parametrize("method", TABLES)
def test_a_sample_among_a_thousand_is_as_it_is_alone(backend, method):
    _alone_and_among(method, 1000, backend)


@pytest.mark.parametrize("method", ["euler", "rk23"])
def test_a_sample_among_a_few_is_as_it_is_alone(backend, method):
    _alone_and_among(method, 4, backend)


@pytest.mark.parametrize("method", SCIPY)
def test_scipy_has_a_solver_for_each_sample(method):
    _alone_and_among(method, 4, "numpy")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("threshold", problems.THRESHOLDS)
def test_zero_input_gives_zeros(backend, dtype, threshold):
    layer = p_layer(dtype, threshold=threshold)
    x = np.zeros(4)
    runs = [slca.simulate(layer, x, 0.3, method=method, save_at=3, backend=backend) for method in ("euler", "rk23")]
    for result in (*runs, slca.encode(layer, x, backend=backend)):
        for name in ("a", "sigma", "theta", "energy"):
            assert not getattr(result, name).any()
        assert np.isnan(result.gap).all() if threshold == "hard" else not result.gap.any()
    rule = "fixed-code" if threshold == "hard" else "unrolled"
    loss, gradient = slca.basis_gradient(layer, x, steps=2, dt=0.1, loss="energy", rule=rule, backend=backend)
    assert loss == 0 and not gradient.any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", SCIPY)
def test_zero_input_gives_zeros_with_scipy(method):
    run = slca.simulate(p_layer(), np.zeros(4), 1, method=method, backend="numpy")
    assert not run.u.any() and not run.gap.any()


@pytest.mark.parametrize("method", [*TABLES, "scipy:BDF"])
def test_atoms_that_are_not_unit_length(backend, method):
    layer = slca.Layer(2 * np.eye(2)[None], lam=1)
    run = slca.simulate(layer, [3, 4], 2.5, method=method, save_at=1, backend=backend)
    close(run.a, [[[[1.35, 1.8]]]], 1e-3)
    close(slca.encode(layer, [3, 4], tol=1e-10, backend=backend).a, [[[1.35, 1.8]]], 1e-4)


@pytest.mark.parametrize("method", [*TABLES, "scipy:LSODA"])
def test_a_neuron_with_no_drive_wakes_late(backend, method):
    layer = slca.Layer([[np.array([-1, 1, 1]) / np.sqrt(3)], [[1, 0, 0]]], lam=0.001)
    step = {"dt": 0.8} if method in FIXED else {"rtol": 1e-3}
    run = slca.simulate(layer, [0, 1, 1], 16, method=method, save_at=1, backend=backend, **step)
    assert run.a.ravel() == pytest.approx([1.732, 1], abs=0.01)
    assert slca.encode(layer, [0, 1, 1], backend=backend).a.ravel() == pytest.approx([1.732, 1], abs=0.01)


def test_unstable_yet_finite_is_an_error_with_a_step_that_works(backend, dtype):
    layer, x = problems.duplicates(dtype)
    with pytest.raises(slca.SlcaError, match="^dt: .*unstable") as caught:
        slca.simulate(layer, x, 10, method="euler", dt=1 / 30, backend=backend)
    dt = float(re.search(r"Use dt=([^,]+),", str(caught.value))[1])
    run = slca.simulate(layer, x, 0.6, method="euler", dt=dt, save_at=1, backend=backend)
    assert run.a.sum() == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize("method", [*ADAPTIVE, *SCIPY])
def test_chatter_is_capped_and_called_chatter(backend, method):
    with pytest.warns(slca.SlcaWarning, match="chatter") as caught:
        run = slca.simulate(*problems.chattering(), 10, method=method, max_steps=40, backend=backend)
    assert run.stats.status.tolist() == ["capped"] and "unstable" not in str(caught[0].message)
    assert np.isnan(run.u[-1]).all() and np.isfinite(run.u[:5]).all()


def test_encode_stops_on_chatter(backend, monkeypatch):
    monkeypatch.setattr("slca_sim.simulation.settling.SETTLING_STEPS", 150)
    with pytest.warns(slca.SlcaWarning, match="chatter") as caught:
        code = slca.encode(*problems.chattering(), backend=backend)
    assert not code.converged.any() and "unstable" not in str(caught[0].message)


@pytest.mark.parametrize("method", FIXED)
def test_chatter_with_a_fixed_step_is_not_called_instability(backend, method):
    run = slca.simulate(*problems.chattering(), 3, method=method, dt=0.05, save_at=1, backend=backend)
    assert np.linalg.norm(run.u) == pytest.approx(1, abs=0.15)


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[..., ::-1].copy()[..., ::-1],
    "read-only": _read_only,
    "big-endian": lambda array: array.astype(">f8"),
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_layout_is_of_no_account(backend, layout):
    plain = [p_layer().basis, np.stack([P_X, -P_X]), np.arange(8.0).reshape(2, 2, 2) / 10]

    def results(basis, x, u0):
        layer = slca.Layer(basis, lam=1)
        options = {"backend": backend}
        run = slca.simulate(layer, x, 0.5, method="heun", u0=u0, save_at=2, **options)
        return run.u, slca.encode(layer, x, **options).a, slca.basis_gradient(layer, x, steps=3, dt=0.3, **options)[1]

    given = [LAYOUTS[layout](array.copy()) for array in plain]
    for actual, expected in zip(results(*given), results(*plain), strict=True):
        close(actual, expected, rounding("float64"))
    for after, before in zip(given, plain, strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("method", ["euler", "rk23", "scipy:RK45"])
def test_non_finite_input_is_named(method, bad):
    x = np.ones((3, 4))
    u0 = np.zeros((3, 2, 2))
    basis = np.ones((2, 2, 4))
    x[2, 1] = u0[1, 0, 0] = basis[1, 0, 0] = bad
    with pytest.raises(ValueError, match="^x .*sample 2"):
        slca.simulate(p_layer(), x, 1, method=method)
    with pytest.raises(ValueError, match="^x .*sample 2"):
        slca.encode(p_layer(), x)
    with pytest.raises(ValueError, match="^u0 .*sample 1"):
        slca.simulate(p_layer(), np.ones((3, 4)), 1, method=method, u0=u0)
    with pytest.raises(ValueError, match="^basis .*group 1"):
        slca.Layer(basis, lam=1)


@pytest.mark.parametrize(("name", "value"), [("tau", 0), ("tau", np.nan), ("lam", -0.1), ("lam", np.inf)])
def test_impossible_constants_are_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} "):
        p_layer(**{name: value})


@pytest.mark.parametrize("settle_tol", [None, 1e-2])
@pytest.mark.parametrize("method", ["rk4", *ADAPTIVE, *SCIPY])
def test_a_short_pulse_is_not_stepped_over(backend, method, settle_tol):
    options = {"dt": 2.0} if method in FIXED else {"rtol": 1e-5 if "scipy" in method else 1e-4}
    options |= {"method": method, "settle_tol": settle_tol, "backend": backend}
    run = slca.simulate(*problems.pulse(), 100, save_at=[0, 50, 50.1, 100], **options)
    assert run.u[2].ravel() == pytest.approx([2.85488, 3.80650], rel=1e-4)
    assert not run.u[:2].any()
    assert run.stats.settle_time[0] > 50.1 if settle_tol else run.stats.status[0] == "finished"


@pytest.mark.parametrize("method", [*TABLES, *SCIPY])
def test_a_cap_keeps_the_work(backend, method):
    options = {"dt": 0.001} if method in FIXED else {"rtol": 1e-10, "atol": 1e-12}
    times = np.append(0, np.geomspace(1e-8, 10, 30))
    with pytest.warns(slca.SlcaWarning, match="^max_steps: .*not converged"):
        run = slca.simulate(p_layer(), P_X, 10, method=method, max_steps=5, save_at=times, backend=backend, **options)
    done = np.isfinite(run.u).all(axis=(1, 2, 3))
    count = done.sum()
    assert 2 <= count < 31 and done[:count].all() and np.isnan(run.u[count:]).all()
    close(run.u[:count], p_states(times[:count]), 1e-3)
    assert np.isnan(run.energy[count:]).all() and np.isfinite(run.energy[:count]).all()
    assert run.stats.status.tolist() == ["capped"] and run.stats.steps.tolist() == [5]
    assert np.isfinite(run.final_u).all() and run.final_u.any()
