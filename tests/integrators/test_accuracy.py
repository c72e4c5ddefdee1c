"""Every method against an outside solver on equations written out anew."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import slca_sim as slca
from slca_sim.integrators.scipy_systems import ActiveSystem
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from tests.support import problems
from tests.support.problems import SCIPY, THRESHOLDS, close, outside_solution, random_problem, rounding

TIMES = np.linspace(0, 2, 6)


@pytest.fixture(scope="module")
def solved():
    layer, x = random_problem(samples=2, tau=0.7)
    return layer, x, outside_solution(layer, x, TIMES)


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "options", "error"),
    [
        ("euler", {"dt": 0.002}, 2e-3),
        ("heun", {"dt": 0.01}, 1e-4),
        ("rk4", {"dt": 0.01}, 2e-5),
        ("rk23", {"rtol": 1e-7, "atol": 1e-9}, 1e-5),
        ("rk45", {"rtol": 1e-7, "atol": 1e-9}, 1e-5),
    ],
)
def test_tight_settings_agree_with_dop853(backend, dtype, solved, method, options, error):
    layer, x, exact = solved
    close(
        slca.simulate(layer, x, 2, method=method, save_at=TIMES, backend=backend, dtype=dtype, **options).u,
        exact,
        error,
    )


@pytest.mark.parametrize("method", SCIPY)
def test_scipys_solvers_agree_with_dop853(solved, method):
    layer, x, exact = solved
    close(
        slca.simulate(layer, x, 2, method=method, save_at=TIMES, rtol=1e-7, atol=1e-9, backend="numpy").u, exact, 1e-5
    )


@pytest.mark.parametrize("method", ["rk23", "rk45"])
def test_default_tolerances_are_met(backend, dtype, solved, method):
    layer, x, exact = solved
    run = slca.simulate(layer, x, 2, method=method, save_at=TIMES, backend=backend, dtype=dtype)
    close(run.u, exact, 2e-3)
    stats = run.stats
    stages = {"rk23": 3, "rk45": 6}[method]
    assert (stats.evaluations == 1 + stages * (stats.steps + stats.rejected)).all() and stats.steps.max() < 60


@pytest.mark.parametrize("threshold", THRESHOLDS)
@pytest.mark.parametrize("members", [1, 2, 3, 5])
def test_euler_equals_a_plain_loop(backend, dtype, threshold, members):
    """Also with atoms of any length, a starting state, and a last step that is shortened."""
    layer, x = random_problem(members, members=members, groups=5, samples=2, threshold=threshold)
    rng = np.random.default_rng(1)
    layer = slca.Layer(layer.basis * rng.uniform(0.5, 1.2, (5, members, 1)), 0.2, tau=1.5, threshold=threshold)
    u0 = rng.normal(0, 0.6, (2, 5, members))
    expected = u0.reshape(2, -1).copy()
    for u, sample in zip(expected, x, strict=True):
        for dt in [0.2] * 6 + [0.1]:
            u += dt * problems.plain_slope(layer, u, sample)
    run = slca.simulate(layer, x, 1.3, method="euler", dt=0.2, u0=u0, save_at=1, backend=backend, dtype=dtype)
    close(run.u[0], expected.reshape(u0.shape), rounding(dtype))
    assert run.active.any() and run.stats.steps.tolist() == [7, 7]
    energy = [problems.plain_energy(layer, a, sample) for a, sample in zip(run.a[0], x, strict=True)]
    close(run.energy[0], energy, rounding(dtype))


@pytest.mark.parametrize("threshold", ["soft", "nonnegative"])
@pytest.mark.parametrize("method", ["euler", "rk4", "rk23"])
def test_energy_falls(backend, dtype, method, threshold):
    layer, x = random_problem(dtype=dtype, threshold=threshold, lam=0.2)
    energy = slca.simulate(layer, x, 2, method=method, save_at=41, backend=backend).energy
    assert (np.diff(energy, axis=0) <= 1e-6 * energy[0]).all() and (energy[-1] < 0.95 * energy[0]).all()


@pytest.mark.parametrize("name", ["RK23", "RK45", "DOP853"])
def test_scipys_steps_are_counted_as_solve_ivp_takes_them(name):
    layer, x = random_problem(samples=1)
    slope = lambda t, u: problems.plain_slope(layer, u, x[0])  # noqa: E731
    theirs = solve_ivp(slope, (0, 3), np.zeros(12), method=name, rtol=1e-6, atol=1e-6)
    run = slca.simulate(layer, x, 3, method=f"scipy:{name}", rtol=1e-6, save_at="steps", backend="numpy")
    close(run.t, theirs.t, 1e-6)
    attempts = (theirs.nfev - 2) // {"RK23": 3, "RK45": 6, "DOP853": 12}[name]
    assert run.stats.rejected[0] == attempts - run.stats.steps[0] > 0


@pytest.mark.parametrize("threshold", THRESHOLDS)
@pytest.mark.parametrize("scale", [0, 0.2, 2])
def test_scipys_sparse_system_is_the_network(threshold, scale):
    layer, x = random_problem(groups=48, members=3, samples=1, threshold=threshold)
    conditions = Conditions(
        mismatch=slca.Mismatch(weights=0.1, thresholds=0.1, taus=0.1),
        lesions=slca.Lesion(2),
        currents=slca.Current(0.1),
    )
    network = Experiment(layer, x, conditions=conditions).network_at(0.0)
    system = ActiveSystem(network)
    u = np.random.default_rng(0).normal(0, scale, network.size)
    close(system.slope(u, system.prepare(x)), network.evaluate(u[None], x)[0][0], 1e-12)
    close(system.jacobian(u).toarray(), network.jacobian(u), 1e-12)


@pytest.mark.parametrize("method", SCIPY[2:])
def test_scipy_on_a_layer_large_enough_for_the_sparse_system(method):
    layer, x = random_problem(groups=64, features=40, samples=1, lam=1.8)
    run = slca.simulate(layer, x, 2, method=method, rtol=1e-5, save_at=3, backend="numpy")
    close(run.u, slca.simulate(layer, x, 2, method="rk45", rtol=1e-8, save_at=3, backend="numpy").u, 5e-4)
    assert run.active.any()
