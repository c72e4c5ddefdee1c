"""`delay=` in the ordinary network."""

import numpy as np
import pytest

import slca_sim as slca
from tests.support.problems import close, duplicates, hierarchy_problem, plain_code, plain_matrix, random_problem


def self_inhibiting():
    """`du/dt = 1 − u − 3u(t − ½)`, whose solution up to t = 1 has a closed form."""
    return slca.Layer(np.ones((1, 1, 1)), lam=0.0, lateral=[[3.0]])


def exact(t):
    late = np.maximum(t - 0.5, 0)
    return 1 - np.exp(-t) - 3 * (1 - np.exp(-late) - late * np.exp(-late))


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("heun", 2), ("rk4", 4)])
def test_a_method_keeps_its_order_on_and_between_its_steps(method, order, host):
    times = np.array([0.3, 0.5, 0.7, 0.9, 1])
    errors = []
    for dt in (1 / 8, 1 / 32):
        run = slca.simulate(self_inhibiting(), [1], 1, method=method, dt=dt, delay=0.5, save_at=times, backend=host)
        errors.append(np.abs(run.u.ravel() - exact(times)).max())
    assert np.log(errors[0] / errors[1]) / np.log(4) == pytest.approx(order, abs=0.4)


def test_a_delay_is_rounded_to_whole_steps_and_matches_a_plain_loop(host):
    layer, x = random_problem(samples=1)
    run = slca.simulate(layer, x, 3, dt=0.1, delay=0.27, save_at="steps", backend=host)
    u = np.zeros(12)
    codes = [np.zeros(12)] * 3
    for _ in range(30):
        codes.append(plain_code(u.reshape(6, 2), layer.lam).ravel())
        u = u + 0.1 * (plain_matrix(layer) @ x[0] - layer.weights() @ codes[-4] - u)
    close(run.u[-1].ravel(), u, 1e-12)
    close(run.a[-1, 0], plain_code(u.reshape(6, 2), layer.lam), 1e-12)
    assert (run.config["method"], run.config["delay_steps"]) == ("euler", 3)


def test_the_default_step_divides_the_delay():
    config = slca.simulate(*random_problem(), 1, delay=0.37).config
    assert config["dt"] * config["delay_steps"] == pytest.approx(0.37)


@pytest.mark.parametrize("problem", [random_problem, hierarchy_problem])
def test_a_delay_changes_the_way_but_not_the_end_under_a_mask(problem):
    model, x = problem()
    options = {"mask": np.sin(np.arange(x.size)).reshape(x.shape) > -0.7, "save_at": [1, 150], "dt": 0.2}
    delayed = slca.simulate(model, x, 150, delay=0.2, backend="numpy", **options)
    prompt = slca.simulate(model, x, 150, method="euler", backend="numpy", **options)
    for found, expected in zip(delayed.layers, prompt.layers, strict=True):
        close(found.u[1], expected.u[1], 2e-3)
        assert np.abs(found.u[0] - expected.u[0]).max() > 1e-3


def test_less_than_half_a_step_is_no_delay_and_says_so():
    layer, x = random_problem()
    with pytest.warns(slca.SlcaWarning, match="less than half a step"):
        run = slca.simulate(layer, x, 1, method="heun", dt=0.1, delay=0.04)
    close(run.u, slca.simulate(layer, x, 1, method="heun", dt=0.1).u, 1e-12)


def test_an_oscillation_that_a_delay_causes_is_reported():
    with pytest.warns(slca.SlcaWarning, match="still oscillate or grow.*a shorter delay"):
        slca.simulate(*duplicates(), 8, dt=1 / 200, delay=0.03)
    slca.simulate(*duplicates(), 8, dt=1 / 200, delay=0.005)
