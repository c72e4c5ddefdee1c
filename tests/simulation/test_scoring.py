"""The recorded energy is exact to float64's rounding, and a large batch is recorded a few samples at a time."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import get_backend
from slca_sim.backends.numba.stepping.stepper import NumbaStepper
from slca_sim.results.run import contents_of
from slca_sim.simulation import recorder
from tests.support.problems import close, conv_problem, hierarchy_problem, plain_matrix, random_problem


def exact_energies(layer, u, x):
    """Of (times, samples, groups, members), in extended precision."""
    u = u.astype(np.longdouble)
    lam = np.longdouble(layer.dtype.type(layer.lam))  # as it acts
    lengths = np.sqrt((u**2).sum(axis=3, keepdims=True))
    sigma = np.maximum(lengths - lam, 0)
    a = (u * sigma / np.maximum(lengths, lam)).reshape(*u.shape[:2], -1)
    residual = x - a @ plain_matrix(layer).astype(np.longdouble)
    return (residual**2).sum(axis=2) / 2 + layer.lam * sigma.sum(axis=(2, 3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("lam", [0.6, 1e-12], ids=["near the optimum", "with a tiny residual"])
def test_the_energy_has_all_its_digits(dtype, lam):
    layer, x = random_problem(groups=12, dtype=dtype, lam=lam)
    run = slca.simulate(layer, x, 150, method="euler", dt=0.1, save_at=301, backend="numba")
    exact = exact_energies(layer, run.u, x)
    assert lam > 0.1 or (exact[-1] < 1e-10 * exact[0]).all()
    # A rounding error in the residual, which is the least that any formula in float64 has.
    allowed = 1e-14 * np.sqrt(exact * exact[0])
    assert (np.abs(run.energy - exact) <= allowed).all()


def test_a_state_that_is_not_finite_spoils_only_its_own_energy():
    layer, x = random_problem(samples=1)
    run = slca.simulate(layer, x, 3, save_at=20, backend="numba")
    population = contents_of(run).experiment.ideal.populations[0]
    u = run.u.reshape(20, -1).copy()
    u[3, 0] = np.inf
    u[12] = np.nan
    expected = run.energy[:, 0].copy()
    expected[[3, 12]] = np.nan
    np.testing.assert_array_equal(get_backend("numba").energy(population, u, x), expected)


@pytest.mark.parametrize("samples", [None, [37, 2, 3, 20]])
@pytest.mark.parametrize("problem", [random_problem, conv_problem, hierarchy_problem])
def test_parts_of_a_batch_record_what_the_whole_does(problem, samples, monkeypatch, tmp_path):
    model, x = problem(samples=40)
    frames = slca.Frames([x, x[::-1]], [0, 0.7])
    variables = ("energy", "sigma", "residual")
    options = {"save_at": 15, "settle_tol": 0.02, "record_samples": samples, "threads": 1, "backend": "numba"}
    options |= {"mask": np.random.default_rng(0).uniform(size=frames.frames.shape), "lesions": slca.Lesion(0, 2)}
    whole = slca.simulate(model, frames, 14, record=variables, **options)
    assert "settled" in whole.stats.status
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 4 * whole.layers[0].final_u.nbytes)
    for out in (None, tmp_path / "a.h5"):
        cut = slca.simulate(model, frames, 14, record=variables, out=out, **options)
        for layer, expected in zip(cut.layers, whole.layers, strict=True):
            for name in variables:
                close(getattr(layer, name)[:], getattr(expected, name), 1e-14)


@pytest.mark.parametrize("groups", [1, 7, 16])
def test_rows_that_bypass_the_cache_are_the_same(groups, monkeypatch):
    layer, x = random_problem(groups=groups, members=3)
    near = slca.simulate(layer, x, 2, save_at=9, backend="numba")
    monkeypatch.setattr("slca_sim.backends.numba.stepping.job.FAR_BYTES", 0)
    np.testing.assert_array_equal(slca.simulate(layer, x, 2, save_at=9, backend="numba").u, near.u)


def test_a_sample_of_a_large_batch_is_stopped_no_more_often_than_one_of_a_small(monkeypatch):
    """Each stop forgets a block of steps, and empties the cache."""
    layer, x = random_problem(samples=400)
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 2**17)
    stops = []
    advance = NumbaStepper.advance

    def counting(stepper, segment, state, leg):
        stops.append(len(state.u[leg.samples]))
        advance(stepper, segment, state, leg)

    monkeypatch.setattr(NumbaStepper, "advance", counting)
    slca.simulate(layer, x, 3, save_at=21, record="energy", backend="numba")
    assert len(stops) > 1
    assert sum(stops) == len(x)
