"""The kernels' versions of a model of one's own, on layers that are large and sparse enough to skip groups."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import get_backend
from slca_sim.backends.numba.stepping import dense, stepper, working_set
from slca_sim.model.layers import population_of
from tests.support.problems import close, random_problem

EARLY = slca.Threshold(lambda r: np.maximum(r - 0.4, 0) * r / (r + 2))
LATE = slca.Threshold(lambda r: np.maximum(r - 1.3, 0) * r / (r + 0.25))
CLIPPED = slca.Threshold(lambda r: np.clip(r - 1, 0, 0.1))
CURVED = slca.Threshold(lambda r: np.maximum(r - 1, 0) ** 2 / np.maximum(r, 1))


def sparse_problem(members=4, **changes):
    layer, x = random_problem(groups=90, members=members, features=50, samples=6, lam=1.2 * members**0.5)
    return replace(layer, lam=layer.lam * np.linspace(0.8, 1.3, 90), **changes), x


def some_mask(x):
    """Zeros, fractions and ones; the first sample sees nothing, the second little, and the last all."""
    mask = np.clip(np.random.default_rng(0).uniform(-0.4, 3, x.shape), 0, 1)
    mask[0] = 0
    mask[1] = 1 - mask[1]
    mask[-1] = 1
    return mask


def same_steps(layer, x, **options):
    options |= {"method": "heun", "dt": 0.05, "save_at": 7}
    fast, plain = (slca.simulate(layer, x, 4.0, backend=name, **options) for name in ("numba", "numpy"))
    assert fast.config["path"] == "working set"
    assert 0 < (plain.sigma[-1] > 0).mean() < 0.8
    close(fast.u, plain.u, 1e-10)
    close(fast.energy, plain.energy, 1e-10)


@pytest.mark.parametrize("members", [1, 3, 4, 20])
@pytest.mark.parametrize("threshold", [EARLY, LATE, "firm:3:nonnegative"], ids=["early", "late", "firm"])
def test_skipping_follows_the_silent_zone_of_a_table(threshold, members):
    layer, x = sparse_problem(members, threshold=threshold)
    scale = {EARLY: 2.0, LATE: 0.7}.get(threshold, 0.9)
    same_steps(replace(layer, lam=layer.lam * scale), x)


@pytest.mark.parametrize("most_bytes", [0, 2**27], ids=["from the atoms", "from rows of its own"])
@pytest.mark.parametrize("threads", [1, 2])
def test_each_sample_has_the_weights_of_its_own_mask(monkeypatch, most_bytes, threads):
    monkeypatch.setattr(stepper, "MOST_MASKED_BYTES", most_bytes)
    layer, x = sparse_problem()
    u0 = 0.9 * np.random.default_rng(1).standard_normal((len(x), 90, 4))
    same_steps(layer, x, mask=some_mask(x), u0=u0, threads=threads)


def test_a_new_threshold_compiles_nothing():
    layer, x = sparse_problem()
    kernels = (working_set.advance, dense.advance)

    def compiled_after(threshold):
        for noise in (0.0, 0.1):
            slca.simulate(replace(layer, threshold=threshold), x, 1, method="euler", noise=noise, backend="numba")
        return [list(kernel.signatures) for kernel in kernels]

    before = compiled_after("soft")
    assert all(before)
    assert compiled_after(LATE) == before


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    "threshold", ["soft", "elastic:0.3", CURVED, CLIPPED], ids=["soft", "elastic", "curved", "clipped"]
)
def test_coordinate_descent_certifies_as_the_array_code_does(threshold, masked):
    layer, x = sparse_problem(threshold=threshold)
    population = replace(population_of(layer, x.shape[1:], x.dtype), masked=masked)
    rows = np.hstack([x, some_mask(x)]) if masked else x
    for tol in (1e-2, 1e-9):
        solution = get_backend("numba").solve(population, rows, tol)
        expected = population.certificate(solution.a, rows)
        assert expected.gap.max() <= tol
        close(solution.energy, expected.energy, 1e-10)
        np.testing.assert_allclose(solution.gap, expected.gap, rtol=0, atol=1e-13)


def test_a_start_that_is_good_enough_is_kept():
    layer, x = sparse_problem()
    exact = slca.encode(layer, x, tol=1e-10, backend="numba")
    assert not np.array_equal(slca.encode(layer, x, tol=1e-2, backend="numba").a, exact.a)
    np.testing.assert_array_equal(slca.encode(layer, x, tol=1e-2, start=exact, backend="numba").a, exact.a)


def test_a_start_on_atoms_of_length_zero_comes_to_rest():
    layer, x = sparse_problem()
    layer = replace(layer, basis=layer.basis * (np.arange(90) > 0)[:, None, None])
    warm = slca.encode(layer, x, tol=1e-9, start=np.ones((len(x), 90, 4)), backend="numba")
    close(warm.energy, slca.encode(layer, x, tol=1e-9, backend="numba").energy, 1e-8)
