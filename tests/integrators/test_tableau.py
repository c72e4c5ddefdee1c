"""Butcher tables: their checks, their stability limits, and each method's measured order."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.integrators.tableau import TABLEAUS
from tests.support.problems import close, outside_solution, random_problem, rounding

RALSTON = slca.ButcherTable([[0, 0], [2 / 3, 0]], [1 / 4, 3 / 4], name="ralston")
KUTTA = slca.ButcherTable([[0, 0, 0], [1 / 2, 0, 0], [-1, 2, 0]], [1 / 6, 2 / 3, 1 / 6], [0, 1 / 2, 1])
METHODS = {**TABLEAUS, "ralston": RALSTON, "kutta": KUTTA}
ORDERS = {"euler": 1, "heun": 2, "rk4": 4, "rk23": 3, "rk45": 5, "ralston": 2, "kutta": 3}


def fixed(table):
    return slca.ButcherTable(table.a, table.b, order=table.order, dense=table.dense)


@pytest.fixture(scope="module")
def smooth():
    """A nonlinear stretch with no threshold crossing: every group is active throughout."""
    layer, x = random_problem(3, groups=2, members=2, features=5, samples=1, lam=0.5)
    u0 = np.array([[[3.0, 1.0], [-1.0, 2.5]]])
    assert (np.linalg.norm(outside_solution(layer, x, np.linspace(0, 0.4, 20), u0), axis=-1) > 0.8).all()
    return layer, x, u0


@pytest.mark.parametrize("name", METHODS)
def test_measured_order(backend, smooth, name):
    layer, x, u0 = smooth
    exact = outside_solution(layer, x, [0.4], u0, rtol=1e-13)
    errors = []
    for steps in (12, 24):
        options = {"method": fixed(METHODS[name]), "dt": 0.4 / steps, "backend": backend}
        errors.append(np.abs(slca.simulate(layer, x, 0.4, u0=u0, save_at=1, record="u", **options).u - exact).max())
    assert METHODS[name].order == ORDERS[name]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(ORDERS[name], abs=0.2)


@pytest.mark.parametrize(("name", "order"), [("euler", 1), ("heun", 2), ("rk4", 3), ("rk23", 3), ("rk45", 4)])
def test_measured_order_of_dense_output(backend, smooth, name, order):
    """Within one step, an interpolant of order p errs by a multiple of `dt^(p + 1)`."""
    layer, x, u0 = smooth
    errors = []
    for dt in (0.04, 0.02):
        times = dt * np.array([0.3, 0.5, 0.8])
        run = slca.simulate(layer, x, dt, method=fixed(TABLEAUS[name]), dt=dt, u0=u0, save_at=times, backend=backend)
        errors.append(np.abs(run.u - outside_solution(layer, x, times, u0)).max())
    assert np.log2(errors[0] / errors[1]) - 1 == pytest.approx(order, abs=0.2)


@pytest.mark.parametrize(("name", "limit"), [("euler", 2), ("heun", 2), ("rk23", 2.5127), ("rk4", 2.7853)])
def test_stability_limits_are_the_textbook_ones(name, limit):
    assert TABLEAUS[name].stability_limit == pytest.approx(limit, abs=1e-4)


@pytest.mark.parametrize(("name", "theirs"), [("rk23", "RK23"), ("rk45", "RK45")])
def test_adaptive_tables_equal_scipys(name, theirs):
    import scipy.integrate

    table = TABLEAUS[name]
    solver = getattr(scipy.integrate, theirs)
    close(table.b, solver.B, 1e-14)
    close(np.abs(table.error), np.abs(solver.E), 1e-14)
    close(table.dense, solver.P, 1e-12)


@pytest.mark.parametrize("form", [(RALSTON.a, RALSTON.b), {"a": [[0, 0], [2 / 3, 0]], "b": [0.25, 0.75]}, RALSTON])
def test_a_users_table_takes_its_own_step(backend, dtype, form):
    layer, x = random_problem(dtype=dtype, lam=0.1)
    first = layer.rhs(np.zeros((3, 6, 2)), x)
    expected = 0.25 * (first / 4 + 3 / 4 * layer.rhs(0.25 * 2 / 3 * first, x))
    run = slca.simulate(layer, x, 0.25, method=form, dt=0.25, save_at=1, backend=backend)
    close(run.u[0], expected, rounding(dtype))


def test_a_users_table_may_adapt(backend):
    layer, x = random_problem(samples=1)
    table = slca.ButcherTable([[0, 0], [1, 0]], [0.5, 0.5], error=[-0.5, 0.5], name="heun-euler")
    run = slca.simulate(layer, x, 1, method=table, rtol=1e-2, atol=1e-3, save_at=5, backend=backend)
    close(run.u, outside_solution(layer, x, run.t), 1e-2)
    assert run.config["method"] == "heun-euler" and run.config["dt"] is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": [[0, 1], [1, 0]]}, "^a must be strictly lower"),
        ({"a": [[0]]}, "^a must be .stages, stages."),
        ({"b": [0.5, 0.6]}, "^b must sum to 1"),
        ({"b": [0.5, np.nan]}, "^b has a non-finite"),
        ({"c": [0, 0.5]}, "^c must equal the row sums"),
        ({"order": 3}, "^order is 3, .* order 2"),
        ({"error": [1, 1]}, "^error must be"),
        ({"dense": [[1], [1], [0]]}, "^dense must have"),
    ],
)
def test_a_wrong_table_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        slca.ButcherTable(**{"a": [[0, 0], [1, 0]], "b": [0.5, 0.5]} | changes)
