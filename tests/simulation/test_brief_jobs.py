"""Under `auto`, a brief job runs on NumPy. Every other test has that switched off."""

import subprocess
import sys

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.analysis.methods.precision import timed_run
from slca_sim.backends.numpy.backend import NumpyBackend
from slca_sim.errors import ArgumentError
from slca_sim.simulation import brief_jobs
from slca_sim.simulation.brief_jobs import MOST_WORK
from tests.support.problems import P_CODE, P_X, close, p_layer, random_problem

MANY = 4096  # samples


@pytest.fixture(autouse=True)
def _jobs_may_be_brief(monkeypatch):
    monkeypatch.setattr(brief_jobs, "MOST_WORK", MOST_WORK)


@pytest.fixture
def solved_by_numpy(monkeypatch):
    """The number of samples in each call of NumPy's solver."""
    counts = []
    solve = NumpyBackend.solve

    def counting(self, population, x, *rest):
        counts.append(len(x))
        return solve(self, population, x, *rest)

    monkeypatch.setattr(NumpyBackend, "solve", counting)
    return counts


def test_a_brief_job_does_not_import_numba():
    script = """
import sys
import numpy as np
import slca_sim as slca

layer = slca.Layer(np.eye(4).reshape(2, 2, 4), lam=1.0)
run = slca.simulate(layer, [3, 4, 0.3, 0.4], 30.0)
code = slca.encode(layer, [3, 4, 0.3, 0.4])
assert np.allclose(run.a[-1], code.a, atol=1e-3)
assert (run.config["backend"], run.config["path"]) == ("numpy", "reference")
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "numpy"),
        ({"method": "euler", "dt": 0.01}, "numpy"),
        ({"method": "scipy:RK45"}, "numpy"),
        ({"save_at": 1000}, "numpy"),
        ({"backend": "numba"}, "numba"),
        ({"method": "euler", "dt": 0.001}, "numba"),
        ({"rtol": 1e-10}, "numba"),
        ({"t_end": 1e4, "settle_tol": 1e-4}, "numba"),
        ({"lam_schedule": [(time / 10, 1 + time % 2) for time in range(50)]}, "numba"),
        ({"x": np.tile(P_X, (MANY, 1)), "save_at": 1}, "numba"),
        ({"model": p_layer(threshold="hard")}, "numba"),
        ({"model": p_layer(threshold="hard"), "method": "euler"}, "numpy"),
    ],
)
def test_the_counted_work_decides(options, expected):
    run = slca.simulate(**{"model": p_layer(), "x": P_X, "t_end": 5} | options)
    assert run.config["backend"] == expected


def test_a_larger_network_is_never_brief():
    layer, x = random_problem(groups=64, members=2, features=65, samples=1)
    assert slca.simulate(layer, x, 0.1).config["backend"] == "numba"


@pytest.mark.parametrize("method", ["rk23", "rk45", "euler"])
def test_a_sample_is_the_same_alone_and_in_a_batch_that_is_not_brief(method):
    layer, x = random_problem(samples=MANY)
    alone = slca.simulate(layer, x[:1], 5, method=method, save_at=6)
    together = slca.simulate(layer, x, 5, method=method, save_at=6)
    assert (alone.config["backend"], together.config["backend"]) == ("numpy", "numba")
    assert together.stats.steps[0] == alone.stats.steps[0]
    np.testing.assert_allclose(together.u[:, :1], alone.u[:], rtol=0, atol=1e-10)


def test_a_job_that_is_not_brief_for_one_sample_keeps_the_working_set():
    assert slca.simulate(*random_problem(), 2000).config["path"] == "working set"


def test_a_run_is_resumed_across_back_ends_and_a_short_rest_stays_where_it_was():
    layer, x = random_problem()
    options = {"method": "euler", "dt": 0.01, "noise": 0.05}
    first = slca.simulate(layer, x, 1, **options)
    second = slca.simulate(layer, x, 30, resume=first)
    third = slca.simulate(layer, x, 31, resume=second)
    assert [run.config["backend"] for run in (first, second, third)] == ["numpy", "numba", "numba"]
    whole = slca.simulate(layer, x, 31, **options)
    np.testing.assert_allclose(third.u[-1], whole.u[-1], rtol=0, atol=1e-10)


def test_encode_is_brief_for_few_samples(solved_by_numpy):
    for samples in (2, MANY):
        close(slca.encode(p_layer(), np.tile(P_X, (samples, 1)), tol=1e-12).a[0], P_CODE, 1e-5)
    slca.encode(p_layer(), P_X, backend="numba")
    assert solved_by_numpy == [2]


def test_an_encode_that_follows_the_ode_is_not_brief(monkeypatch):
    monkeypatch.delattr(NumpyBackend, "stepper")
    assert slca.encode(p_layer(threshold="hard"), P_X).converged.all()


def test_timings_take_one_back_end_for_all_sizes():
    run, _ = timed_run(p_layer(), P_X, 1.0, {})
    assert run.config["backend"] == "numba"
    assert slca.simulate(p_layer(), P_X, 1.0).config["backend"] == "numpy"


def test_the_transformer_takes_one_back_end_for_all_sizes(solved_by_numpy):
    pytest.importorskip("sklearn")
    from slca_sim.sklearn import SubspaceLCA

    layer, x = random_problem()
    assert SubspaceLCA(layer).fit(x).transform(x).any()
    assert solved_by_numpy == []


@pytest.mark.parametrize("job", [slca.encode, lambda *problem, **options: slca.simulate(*problem, 1, **options)])
def test_a_brief_job_still_checks_its_threads(job):
    with pytest.raises(ArgumentError, match="threads"):
        job(p_layer(), P_X, threads=0)
