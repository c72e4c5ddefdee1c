"""A sweep's workers do not crowd onto one card."""

from slca_sim import backends
from slca_sim.analysis import sweep
from slca_sim.analysis.studies import workers

EULER = '[settings]\nmodel = "p.h5"\ndata = "x.npy"\nt_end = 0.5\nmethod = "euler"\ndt = 0.1\n'


def test_the_points_for_the_gpu_have_one_worker(study, stand_in, monkeypatch):
    pools = []

    def run_in_this_process(pool, count):
        pools.append(([task.settings["backend"] for task in pool._waiting], count))
        workers.run_here(pool._waiting, pool._collect)

    stand_in()
    monkeypatch.setattr(workers._Pool, "run", run_in_this_process)
    result = sweep(study(EULER + '[grid]\nlam = [1, 2, 3]\nbackend = ["cupy", "numpy"]'), workers=2)
    assert pools == [(["numpy"] * 3, 2), (["cupy"] * 3, 1)]
    assert not result.failures and len(set(result.table["point"])) == 6


def test_auto_offers_no_point_to_the_gpu(study, monkeypatch):
    jobs = []
    monkeypatch.setattr(backends, "_automatic", lambda job, threads: jobs.append(job) or "numba")
    assert not sweep(study(EULER + "[grid]\nlam = [1]"), workers=0).failures
    assert set(jobs) == {None}
