from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.analysis.dynamics.rivals import NOBODY, rivals
from slca_sim.results.run import contents_of
from tests.support.problems import bounded_problem, conv_problem, random_problem


def own_weights():
    layer, x = random_problem()
    return replace(layer, lateral=0.2 * np.random.default_rng(1).standard_normal((12, 12))), x


PROBLEMS = {
    "dense": random_problem,
    "own weights": own_weights,
    "convolution": conv_problem,
    "crop": lambda: bounded_problem("crop"),
    "zeros": lambda: bounded_problem("zeros"),
    "periodic": lambda: bounded_problem("periodic"),
}


def check(run, weights_at):
    """Against `θ_i · W_ij a_j` from the whole matrix, for sample 1."""
    members = run.model.members
    a = run.a[:, 1].reshape(len(run.t), -1, members)
    theta = run.theta[:, 1].reshape(a.shape)
    weights = np.array([weights_at(time) for time in run.t]).reshape(len(a), -1, members, *a.shape[1:])
    expected = np.einsum("tim,timjn,tjn->tij", theta, weights, a) * (1 - np.eye(a.shape[1]))

    receivers = np.arange(a.shape[1])[:0:-1]
    found = rivals(contents_of(run).experiment, 0, 1, run.t, a, receivers, theta[:, receivers], 3)
    np.testing.assert_allclose(found.total, expected[:, receivers].sum(axis=2), atol=1e-12)
    assert (found.units != NOBODY).sum() > 3
    for place, receiver in enumerate(receivers):
        summed = expected[:, receiver].sum(axis=0)
        strongest = [unit for unit in np.argsort(-summed)[:3] if summed[unit] > 0]
        assert [unit for unit in found.units[place] if unit != NOBODY] == strongest
        inhibition = found.inhibition[:, place]
        np.testing.assert_allclose(inhibition[:, : len(strongest)], expected[:, receiver, strongest], atol=1e-12)
        assert not inhibition[:, len(strongest) :].any()


@pytest.mark.parametrize("name", PROBLEMS)
def test_rivals_are_those_of_the_whole_matrix(name):
    layer, x = PROBLEMS[name]()
    run = slca.simulate(layer, x, 4.0, save_at=6, backend="numpy")
    check(run, lambda time: layer.weights(shape=x.shape[1:]))


def test_rivals_follow_a_mask_that_changes():
    layer, x = random_problem(lam=0.1)
    masks = np.random.default_rng(2).random((2, *x.shape))
    run = slca.simulate(layer, slca.Frames([x, x], [0, 2]), 4.0, mask=masks, save_at=6, backend="numpy")
    atoms = layer.basis.reshape(12, -1)
    check(run, lambda time: (atoms * masks[int(time >= 2), 1]) @ atoms.T)
