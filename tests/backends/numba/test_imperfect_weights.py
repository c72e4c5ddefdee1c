"""The kernels' own quantised and mismatched weights against the model's, and the transposing of given ones."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.numba.linalg.transpose import negated_transpose
from slca_sim.backends.numba.stepping.imperfect_weights import prepare_layer
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from tests.backends.numba.test_skipping import both
from tests.support.problems import unit_atoms


def built(basis, dtype, threads=2, **conditions):
    """The kernels' `W`, the model's, and whether the kernels did without the model's."""
    experiment = Experiment(slca.Layer(basis, 0.5), np.ones(basis.shape[2]), dtype, Conditions(**conditions))
    population = experiment.network_at(0.0).populations[0]
    prepared = prepare_layer(population, np.dtype(dtype), threads)
    by_kernel = "matrix" not in vars(population.own_weights)
    weights = -prepared.minus_weights.values[:, : population.operator.neurons].T
    assert prepared.has_own_weights
    assert prepared.is_symmetric == np.array_equal(weights, weights.T)
    return weights, population.weights, by_kernel


@pytest.mark.parametrize("bits", [2, 8, 12])
@pytest.mark.parametrize("length", [0.3, 1.0, 7.0])
def test_every_weight_gets_the_level_that_the_model_gives_it(bits, length, dtype):
    """With 12 bits, some of so many weights are within float32's rounding of the middle between two levels."""
    basis = length * unit_atoms(np.random.default_rng(0), 233, 3, 37)
    found, wanted, by_kernel = built(basis, dtype, weight_bits=bits)
    assert by_kernel
    np.testing.assert_allclose(found, wanted, rtol=8 * np.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("bits", [None, 6])
def test_every_weight_gets_its_own_draw_on_any_threads(bits, dtype):
    basis = unit_atoms(np.random.default_rng(1), 87, 3, 37)
    conditions = {"weight_bits": bits, "mismatch": {"weights": 0.2}, "seed": 5}
    found, wanted, by_kernel = built(basis, dtype, **conditions)
    assert by_kernel
    np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-6 if found.dtype == np.float32 else 1e-12)
    np.testing.assert_array_equal(built(basis, dtype, threads=1, **conditions)[0], found)


@pytest.mark.parametrize("case", ["tie", "fine levels", "orthonormal"])
def test_levels_in_doubt_are_left_to_the_model(case, dtype):
    atoms = np.linalg.qr(np.random.default_rng(2).standard_normal((260, 260)))[0]
    if case != "orthonormal":
        # The largest weight is 1, and others are exactly half of it.
        atoms = np.eye(260)
        atoms[:2, :4] = 0.5
    bits = 50 if case == "fine levels" else 8
    found, wanted, by_kernel = built(atoms.reshape(130, 2, 260), dtype, weight_bits=bits)
    assert not by_kernel
    np.testing.assert_array_equal(found, wanted)


def test_a_run_on_them_equals_the_dense_reference():
    rng = np.random.default_rng(3)
    layer = slca.Layer(unit_atoms(rng, 87, 3, 60), 2.0)
    options = {"method": "euler", "dt": 0.05, "save_at": 7, "weight_bits": 6, "mismatch": {"weights": 0.1}}
    fast, dense = both(layer, rng.standard_normal((4, 60)), 6.0, **options)
    assert fast.config["path"] == "working set"
    assert dense.a.any()
    np.testing.assert_allclose(fast.u, dense.u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (16, 16), (37, 53), (48, 7)])
def test_transposing_any_shape(shape, dtype):
    array = np.random.default_rng(4).standard_normal(shape).astype(dtype)
    values = negated_transpose(array, np.dtype(dtype)).values
    np.testing.assert_array_equal(values[:, : shape[0]], -array.T)
    assert not values[:, shape[0] :].any()
