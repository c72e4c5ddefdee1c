"""Links, and hierarchies as one system."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter

import slca_sim as slca
from slca_sim.model.experiment import Experiment
from tests.support import problems
from tests.support.problems import close, hierarchy_problem, rounding

FULL = slca.Link(pool=3, power=0.5, normalize=True, soften=0.05)
LINKS = pytest.mark.parametrize("link", [None, FULL], ids=["plain", "full"])


def plain_link(link, sigma):
    if link is None:
        return sigma
    pooled = uniform_filter(sigma, (1, link.pool, link.pool, 1), mode="constant")
    bent = (pooled + link.soften) ** link.power - link.soften**link.power
    return bent / np.sqrt((bent**2).sum(axis=(1, 2, 3), keepdims=True) + link.soften**2)


def test_a_link_pools_bends_and_normalises():
    sigma = np.random.default_rng(0).uniform(size=(2, 4, 5, 3))
    close(FULL.apply(sigma), plain_link(FULL, sigma), 1e-13)
    assert not FULL.apply(np.zeros((1, 2, 2, 1), np.float32)).any()


@LINKS
def test_euler_equals_a_loop_over_the_layers(backend, dtype, link):
    model, x = hierarchy_problem(link=link)
    run = slca.simulate(model, x, 2, method="euler", dt=0.2, save_at=1, backend=backend, dtype=dtype)
    states = [np.zeros(one.final_u.shape) for one in run.layers]

    def inputs():
        below = [np.linalg.norm(u, axis=-1) - layer.lam for u, layer in zip(states, model.layers, strict=True)]
        return [x, *(plain_link(link, np.maximum(sigma, 0)) for sigma in below[:-1])]

    for _ in range(10):
        states = [u + 0.2 * layer.rhs(u, seen) for layer, u, seen in zip(model.layers, states, inputs(), strict=True)]
    for one, layer, u, seen in zip(run.layers, model.layers, states, inputs(), strict=True):
        close(one.u[0], u, rounding(dtype))
        close(one.energy, slca.simulate(layer, seen, 0, u0=u, backend="numpy").energy, rounding(dtype))
        assert one.model is layer and one.active.any()


@pytest.mark.long
@LINKS
def test_simulate_ends_at_the_codes_of_encode(backend, dtype, link):
    model, x = hierarchy_problem(link=link)
    run = slca.simulate(model, x, 500, method="rk45", settle_tol=3e-5, save_at=1, backend=backend, dtype=dtype)
    assert (run.stats.status == "settled").all()
    for one, code in zip(run.layers, slca.encode(model, x, tol=1e-10, backend=backend), strict=True):
        assert code.a.any()
        close(one.a[0], code.a, 3e-3)


@LINKS
def test_adaptive_steps_mind_every_layer(backend, link):
    model, x = hierarchy_problem(link=link, samples=1)
    run = slca.simulate(model, x, 1.5, rtol=1e-3, save_at=4, backend=backend)
    exact = slca.simulate(model, x, 1.5, method="scipy:LSODA", rtol=1e-7, atol=1e-9, save_at=4, backend="numpy")
    for one, other in zip(run.layers, exact.layers, strict=True):
        close(one.u, other.u, 1e-2)


@LINKS
def test_the_jacobian_by_finite_differences(link):
    experiment = Experiment(*hierarchy_problem(link=link, samples=1))
    network = experiment.ideal
    x = experiment.seen[0]
    u = np.random.default_rng(0).normal(0, 0.5, network.size)
    nudges = 1e-6 * np.eye(network.size)
    x = np.repeat(x, network.size, axis=0)
    close(network.jacobian(u), (network.evaluate(u + nudges, x)[0] - network.evaluate(u - nudges, x)[0]).T / 2e-6, 1e-7)


def test_dense_layers_stack_and_start_where_they_are_told(backend):
    lower, x = problems.random_problem()
    upper = problems.random_problem(groups=3, features=6, lam=0.2, threshold="nonnegative")[0]
    options = {"method": "heun", "dt": 0.25, "save_at": 2, "backend": backend}
    run = slca.simulate(slca.Hierarchy([lower, upper]), x, 1, u0=[None, np.ones((3, 2))], **options)
    close(run.layers[0].u, slca.simulate(lower, x, 1, **options).u, 1e-12)
    assert (run.layers[1].u[0] == 1).all()
    with pytest.raises(AttributeError, match=r"run.layers\[k\].u"):
        _ = run.u


def test_layers_that_do_not_fit_are_refused():
    model, x = hierarchy_problem()
    first, second, top = model.layers
    for layers, options, message in [
        ([], {}, "^layers must"),
        ([first, first], {}, r"^layers\[1\] has 1 channels"),
        ([top, top], {}, r"^layers\[1\] takes 12 inputs"),
        ([first, second], {"links": []}, "^links needs 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            slca.Hierarchy(layers, **options)
    with pytest.raises(ValueError, match=r"^x .*layers\[2\]"):
        slca.encode(model, np.ones((1, 9, 9)))
    with pytest.raises(ValueError, match="^u0 of this hierarchy"):
        slca.simulate(model, x, 1, u0=np.zeros(3))
    with pytest.raises(ValueError, match="^pool must be odd"):
        slca.Link(pool=2)
