"""`vjp` against PyTorch's autograd on a plain loop."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import slca_sim as slca
from tests.support.autodiff import CLIPPED, LEAKY, TABLES, PlainLoop
from tests.support.problems import close, conv_problem, hierarchy_problem, random_problem, unit_atoms

RICH_LINK = slca.Link(pool=3, power=0.5, normalize=True, soften=0.1)


def dense(**options):
    return random_problem(groups=5, members=2, features=16, **options)


def orthonormal(threshold):
    """Within each group, so that a jump does not chatter."""
    layer, x = dense(threshold=threshold, lam=1.0)
    return replace(layer, basis=np.linalg.qr(layer.basis.swapaxes(1, 2))[0].swapaxes(1, 2)), x


def asymmetric():
    layer, x = dense()
    return replace(layer, lateral=layer.weights() * np.random.default_rng(1).uniform(0.2, 1.2, (10, 10))), x


def unequal_groups():
    rng = np.random.default_rng(2)
    atoms = unit_atoms(rng, 8, 1, 16)[:, 0]
    return slca.Layer.from_atoms(atoms, 0.5, groups=[0, 0, 0, 1, 2, 2, 3, 3]), rng.standard_normal((3, 16))


def whitened():
    rng = np.random.default_rng(3)
    whitening = np.eye(16) + 0.1 * rng.standard_normal((16, 16))
    return dense(preprocessing=slca.Preprocessing(remove_dc=True, mean=rng.random(16), whitening=whitening, scale=1.5))


def convolution(**options):
    return conv_problem(kernel=(3, 2), image=(5, 5), channels=3, stride=2, padding=(1, 0), **options)


def hierarchy(link):
    """The elastic threshold gives every layer one steady state."""
    model, x = hierarchy_problem(link=link)
    layers = [replace(layer, threshold="elastic:0.5", lam=layer.lam / 3) for layer in model.layers]
    return slca.Hierarchy(layers, links=model.links), x


def masked(problem):
    model, x = problem
    return model, x, np.clip(np.sin(np.arange(x.size)) + 0.9, 0, 1).reshape(x.shape)


DC = slca.Preprocessing(remove_dc=True, scale=2.0)
PROBLEMS = {
    "soft": dense,
    "nonnegative": lambda: dense(threshold="nonnegative", lam=0.3),
    "hard": lambda: orthonormal("hard"),
    "elastic": lambda: dense(threshold="elastic:0.5:nonnegative", lam=0.3),
    "firm": lambda: dense(threshold="firm:3"),
    "scad": lambda: dense(threshold="scad", lam=0.5),
    "never silent": lambda: dense(threshold=LEAKY),
    "flat": lambda: dense(threshold=CLIPPED),
    "lam by group": lambda: dense(lam=np.linspace(0.3, 0.9, 5)),
    "tau by neuron": lambda: dense(tau=np.linspace(0.7, 1.3, 10).reshape(5, 2)),
    "groups of three": lambda: random_problem(groups=7, members=3, features=60),
    "unequal groups": unequal_groups,
    "own weights": asymmetric,
    "preprocessing": whitened,
    "mask": lambda: masked(dense(preprocessing=DC, lam=1.5)),
    "convolution": lambda: convolution(lam=np.array([0.7, 0.9])),
    "masked convolution": lambda: masked(convolution(preprocessing=DC, lam=1.5)),
    "hierarchy": lambda: hierarchy(None),
    "linked hierarchy": lambda: masked(hierarchy(RICH_LINK)),
}


@cache
def by_autograd(name, **stepping):
    model, x, *mask = PROBLEMS[name]()
    options = {"mask": mask[0]} if mask else {}
    loop = PlainLoop(model, x, **stepping, **options)
    assert all(a.any() for a in loop.a)
    rng = np.random.default_rng(5)
    cotangents = [rng.standard_normal(a.shape) for a in loop.a]
    arguments = (model, x, cotangents if len(cotangents) > 1 else cotangents[0])
    return arguments, options, loop.gradients(cotangents)


def assert_matches(found, expected, tolerance):
    parts = [*found.basis, *found.lam] if isinstance(found.basis, tuple) else [found.basis, found.lam]
    assert found.converged.all() and np.abs(expected[0]).max() > 0.01
    for ours, theirs in zip([found.x, *parts], expected, strict=True):
        close(ours, theirs, tolerance)


@pytest.mark.parametrize("name", PROBLEMS)
def test_through_steps(backend, name):
    stepping = {"steps": 9, "dt": 0.25, "method": "heun"}
    arguments, options, expected = by_autograd(name, **stepping)
    assert_matches(slca.vjp(*arguments, backend=backend, **stepping, **options), expected, 1e-9)


@pytest.mark.parametrize("method", TABLES)
@pytest.mark.parametrize("name", ["soft", "convolution", "linked hierarchy"])
def test_through_any_table(backend, name, method):
    arguments, options, expected = by_autograd(name, steps=8, dt=0.25, method=method)
    found = slca.vjp(*arguments, steps=8, dt=0.25, method=TABLES[method], backend=backend, **options)
    assert_matches(found, expected, 1e-9)


@pytest.mark.long
@pytest.mark.parametrize("name", PROBLEMS)
def test_at_the_steady_state(backend, name):
    arguments, options, expected = by_autograd(name)
    assert_matches(slca.vjp(*arguments, backend=backend, **options), expected, 1e-9)


def test_the_steady_state_is_the_limit_of_a_long_loop(backend):
    arguments, _, expected = by_autograd("soft", steps=200, dt=0.6)
    assert_matches(slca.vjp(*arguments, backend=backend), expected, 1e-9)


@pytest.mark.parametrize("name", ["soft", "masked convolution", "linked hierarchy", "own weights"])
def test_at_the_steady_state_on_a_card(cupy_backend, name):
    arguments, options, expected = by_autograd(name)
    assert_matches(slca.vjp(*arguments, tol=1e-9, backend=cupy_backend, **options), expected, 1e-8)
