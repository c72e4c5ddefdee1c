"""Thresholds, dense layers and preprocessing."""

import copy
import dataclasses
import pickle
import weakref

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.model.experiment import Experiment
from slca_sim.model.layers import population_of
from slca_sim.model.operators import Operator
from tests.support import problems
from tests.support.problems import THRESHOLDS, close, random_problem


def states_of(layer, u):
    """A run that holds `u` at time 0, from which everything else follows."""
    return slca.simulate(layer, np.zeros((len(u), *layer.input_shape)), 0, u0=u, backend="numpy")


@pytest.mark.parametrize(
    ("threshold", "a", "theta"),
    [("soft", [2.4, -3.2], [0.6, -0.8]), ("nonnegative", [2, 0], [1, 0]), ("hard", [3, -4], [0.6, -0.8])],
)
def test_thresholds_by_hand(threshold, a, theta):
    run = states_of(problems.p_layer(threshold=threshold), [[[3, -4], [0, 1]]])
    close(run.a[0, 0], [a, [0, 0]], 1e-15)
    close(run.sigma[0, 0], [np.linalg.norm(a), 0], 1e-15)
    close(run.theta[0, 0], [theta, [0, 1]], 1e-15)


@pytest.mark.parametrize("threshold", THRESHOLDS)
@pytest.mark.parametrize("members", [1, 2, 5])
def test_rhs_and_jacobian(threshold, members):
    layer, x = random_problem(members=members, groups=4, samples=2, threshold=threshold, tau=0.4)
    layer = dataclasses.replace(layer, basis=1.3 * layer.basis)
    u = np.random.default_rng(1).normal(0, 0.8, (2, 4, members))
    slopes = [problems.plain_slope(layer, one.ravel(), sample) for one, sample in zip(u, x, strict=True)]
    close(layer.rhs(u, x), np.reshape(slopes, u.shape), 1e-13)
    nudges = 1e-6 * np.eye(4 * members).reshape(-1, 1, 4, members)
    differences = (layer.rhs(u + nudges, x) - layer.rhs(u - nudges, x)) / 2e-6
    close(layer.jacobian(u), differences.reshape(-1, 2, 4 * members).transpose(1, 2, 0), 1e-8)


def test_no_result_drops_an_axis():
    layer = slca.Layer(np.ones((3, 1, 2, 2)), lam=1)
    assert layer.decode(np.ones((3, 1))).shape == (1, 2, 2)
    assert layer.decode(np.ones((5, 1, 3, 1))).shape == (5, 1, 2, 2)
    assert layer.rhs(np.ones((3, 1)), np.ones((2, 2))).shape == (1, 3, 1)
    assert layer.jacobian(np.ones((3, 1))).shape == (1, 3, 3)
    for x in (np.ones(4), np.ones((2, 2)), np.ones((1, 4)), np.ones((1, 2, 2)), np.ones((1, 2, 2, 1))):
        assert slca.simulate(layer, x, 0.1, save_at=1, backend="numpy").u.shape == (1, 1, 3, 1)


@pytest.mark.parametrize(
    ("shape", "fix"),
    [((6, 9), "transpose"), ((2, 3, 3), "colour"), ((3, 2), "flatten"), ((4, 5), "Resize"), ((0, 6), "empty")],
)
def test_a_shape_that_does_not_fit_gets_a_likely_fix(shape, fix):
    with pytest.raises(ValueError, match=f"^x .*{fix}"):
        slca.encode(slca.Layer(np.ones((3, 1, 2, 3)), lam=1), np.ones(shape))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"basis": np.eye(3)}, "^basis has shape .*reshape"),
        ({"basis": np.ones((0, 2, 3))}, "^basis is empty"),
        ({"basis": np.ones((1, 1, 2), complex)}, "^basis must hold real"),
        ({"basis": [[[1], [1, 2]]]}, "^basis is not a rectangular"),
        ({"lam": "1"}, "^lam must be a finite number"),
        ({"threshold": "sofft"}, "^threshold .*Did you mean 'soft'"),
        ({"preprocessing": slca.Preprocessing(mean=np.ones(3))}, "^preprocessing has a mean of 3"),
    ],
)
def test_a_wrong_layer_is_refused(changes, message):
    with pytest.raises(slca.SlcaError, match=message):
        slca.Layer(**{"basis": np.ones((1, 1, 2)), "lam": 1} | changes)


def test_a_layer_keeps_its_own_basis():
    basis = np.ones((2, 1, 2), np.float32)
    layer = slca.Layer(basis, lam=1)
    basis[:] = 0
    assert layer.basis.all() and not layer.basis.flags.writeable and layer.dtype == np.float32
    assert repr(pickle.loads(pickle.dumps(layer))) == "Layer(2 groups of 1, input 2, lam=1, tau=1, soft, float32)"
    assert slca.Layer([[[1, 0]]], lam=1).dtype == np.float64


def test_preprocessing_is_applied_in_order_and_undone_by_decode():
    bare, x = random_problem()
    rng = np.random.default_rng(1)
    mean = rng.normal(size=7)
    whitening = np.eye(7) + rng.normal(0, 0.1, (7, 7))
    steps = slca.Preprocessing(remove_dc=True, mean=mean, whitening=whitening, scale=1.5)
    layer = dataclasses.replace(bare, preprocessing=steps)
    seen = 1.5 * (x - x.mean(1)[:, None] - mean) @ whitening
    for call in (
        lambda *both: slca.simulate(*both, 0.5, backend="numpy").u,
        lambda *both: slca.simulate(*both, 0.5, backend="numpy").gap,
        lambda *both: slca.encode(*both, backend="numpy").a,
        lambda *both: slca.basis_gradient(*both, steps=5, dt=0.2, backend="numpy")[1],
        lambda model, data: model.rhs(np.ones((3, 6, 2)), data),
    ):
        close(call(layer, x), call(bare, seen), 1e-9)
    a = rng.normal(size=(3, 6, 2))
    close(bare.decode(a), np.einsum("sgm,gmf->sf", a, bare.basis), 1e-14)
    close(1.5 * (layer.decode(a) - mean) @ whitening, bare.decode(a), 1e-12)


def test_pixels_in_0_to_255_get_a_warning():
    with pytest.warns(slca.SlcaWarning, match="divide them by 255"):
        slca.encode(problems.p_layer(info={"input_range": (0, 1)}), [255, 0, 0, 0], backend="numpy")


@pytest.mark.parametrize("seed", range(4))
def test_the_lipschitz_constant_is_tight_and_not_too_low(seed):
    layer, x = problems.conv_problem(seed, image=(9, 8), padding=1) if seed % 2 else random_problem(seed, features=90)
    dense = problems.spelt_out(layer, (9, 8)) if seed % 2 else layer
    exact = np.linalg.norm(problems.plain_matrix(dense), 2) ** 2
    assert exact * (1 - 1e-9) <= Experiment(layer, x).ideal.populations[0].operator.lipschitz <= exact * 1.01


@pytest.mark.parametrize("size", [40, 300])
def test_the_bound_holds_where_the_quick_estimate_finds_a_lower_eigenvalue(size):
    # The top eigenvector is all but at right angles to the vector that the search starts from.
    start = np.random.default_rng(0).standard_normal(size)
    rng = np.random.default_rng(1)
    axes = rng.standard_normal((size, size))
    axes[:, 0] -= (1 - 1e-5) * start * (start @ axes[:, 0]) / (start @ start)
    axes = np.linalg.qr(axes)[0]
    values = np.r_[4.1, 4.0, np.linspace(0, 3, size - 2)]
    layer = slca.Layer((axes * np.sqrt(values)).T[:, None], 0.0)
    population = Experiment(layer, np.ones(size)).ideal.populations[0]
    assert population.operator.lipschitz < 4.05
    assert 4.1 - 1e-9 <= population.rate_bound <= 4.1 * 1.01 + 1e-9
    assert slca.analysis.spectrum(layer, np.ones((size, 1))).safe_dt["euler"] <= 2 / 4.1 + 1e-9
    with pytest.raises(slca.SlcaError, match="unstable for euler"):
        slca.simulate(layer, axes[:, 0], 100.0, method="euler", dt=2 / 4.06, backend="numpy")


def test_a_converted_operator_forgets_what_it_derived_from_the_old_atoms():
    operator = Operator(np.ones((1, 1, 2), np.float32))
    assert operator.double.atoms.sum() == 2
    assert operator.mapped(lambda atoms: 3 * atoms).double.atoms.sum() == 6


def test_what_is_known_of_a_basis_lasts_as_long_as_its_layer():
    layer = slca.ConvLayer(np.ones((1, 1, 2, 2, 1)), 0.1)
    operator = population_of(layer, (4, 4), "float64").operator
    assert population_of(layer, (4, 4), np.float64).operator is operator
    assert population_of(layer, (4, 5), "float64").operator.cols == 4
    assert population_of(layer, (4, 5), "float32").operator.atoms.dtype == np.float32

    last = weakref.ref(population_of(layer, (4, 4), "float64").operator)
    del layer
    assert last() is None


def test_a_deep_copy_whose_basis_is_changed_in_place_is_not_taken_for_the_old_one():
    layer = copy.deepcopy(slca.Layer(np.ones((1, 1, 1), np.float32), 0.1))
    assert layer.weights().item() == 0
    layer.basis[...] = 2
    assert layer.weights().item() == 3
