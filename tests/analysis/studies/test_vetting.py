"""What is refused before any point runs, and what only fails its own points."""

import pytest

import slca_sim as slca
from slca_sim import machine
from slca_sim.analysis import sweep
from tests.analysis.studies.test_sweep import BASE

OPTIMISED = '[settings]\nmodel = "p.h5"\ndata = "x.npy"\noptimiser = "ista"\nstep = 0.5\niterations = 3\n'
MANY = list(range(1, 301))


@pytest.mark.parametrize(
    ("settings", "grid", "message"),
    [
        (BASE, 'backend = ["numpy", "nunba"]', "at backend=nunba: backend .* Did you mean 'numba'"),
        (BASE.replace("numpy", "nunpy"), "lam = [1, 2]", "Did you mean 'numpy'"),
        (BASE, 'lam = [1, 2]\nmethod = ["rk45", "rk54"]', "method must be one of"),
        (BASE, 'dtype = ["float64", "flaot32"]', "dtype must be float32 or float64"),
        (BASE, 'threshold = ["soft", "hadr"]', "Did you mean 'hard'"),
        (BASE, "lam = [1, -1]", "lam must be at least 0"),
        (BASE, "group_size = [2, 3]", "does not divide"),
        (BASE, "samples = [1, 3]", "samples must be at most 2"),
        (BASE, "seed = [1, 2, -1]", "seed must be at least 0"),
        (BASE, "lesions = [[], [{groups = [7]}]]", "index 7"),
        (BASE, "rtol = [1e-3, '1e-4']", "rtol must be a finite number"),
        (BASE, "noise = [0, 0.1]", "noise needs method='euler'"),
        (BASE + 'method = "euler"\n', "t_end = [1, 1e15]", "at t_end=1000000000000000: .*most"),
        (BASE, 'record = ["u", "enrgy"]', "Did you mean 'energy'"),
        (BASE, "save_at = [[1], [3]]", "outside the run's"),
        (OPTIMISED, 'optimiser = ["ista", "fist"]', "Did you mean 'fista'"),
        (OPTIMISED, "iterations = [3, 1_000_000_000_000]", "iterations must be at most"),
        (OPTIMISED, 'threshold = ["soft", "hard"]', "hard threshold"),
        (BASE, f"lam = {MANY}\ntau = {MANY}\nseed = {MANY}", "more than 100,000 points"),
    ],
    ids=lambda text: text[:30],
)
def test_a_value_that_could_never_run_is_refused_before_anything_is_written(study, tmp_path, settings, grid, message):
    with pytest.raises(slca.SlcaError, match=f"study.toml.*{message}"):
        sweep(study(f"{settings}[grid]\n{grid}\n"), workers=0, trajectories=True)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(("axis", "message"), [("lam", "300 variants of p.h5"), ("seed", "a table of 600 rows")])
def test_a_grid_that_would_not_fit_is_refused(study, monkeypatch, axis, message):
    monkeypatch.setattr(machine, "SURE_TO_FIT_BYTES", 0)
    monkeypatch.setattr(machine, "free_memory", lambda: 10_000)
    with pytest.raises(slca.SlcaError, match=f"{message} needs"):
        sweep(study(f"{BASE}[grid]\n{axis} = {MANY}\n"), workers=0)


def test_values_that_only_clash_fail_only_their_own_point(study):
    with pytest.warns(slca.SlcaWarning, match="1 of 4 points failed. The first is method=rk23, noise=0.1"):
        sweep(study(BASE + '[grid]\nmethod = ["euler", "rk23"]\nnoise = [0, 0.1]\n'), workers=0)
