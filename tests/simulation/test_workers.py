"""Calls from several threads, and from forked and spawned workers."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import slca_sim as slca
from tests.support.problems import close, random_problem


def jobs(backend, folder):
    layer, x = random_problem(samples=40)
    runs = [
        partial(slca.simulate, layer, x, 1, method=method, save_at=5, backend=backend, out=folder / f"{index}.h5")
        for index, method in enumerate(["euler", "rk23"])
    ]
    runs += [partial(slca.simulate, layer, x[:2], 1, method="scipy:RK45", backend=backend)]
    rest = [partial(slca.encode, layer, x), partial(slca.basis_gradient, layer, x, steps=9, dt=0.1)]
    return runs + [partial(job, backend=backend) for job in rest]


def check(results, backend, folder):
    for result, job in zip(results, jobs(backend, folder), strict=True):
        one, other = (value[1] if isinstance(value, tuple) else value.a for value in (result, job()))
        close(one, other, 1e-9)


@pytest.mark.long
def test_threads(backend, tmp_path):
    with ThreadPoolExecutor(5) as pool:
        futures = [pool.submit(job) for job in jobs(backend, tmp_path / "threads")]
        check([future.result(300) for future in futures], backend, tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("engine", ["numpy", "numba"])
@pytest.mark.parametrize("start", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_workers_started_after_the_parent_has_computed(engine, start, tmp_path):
    for job in jobs(engine, tmp_path / "before"):
        job()
    with multiprocessing.get_context(start).Pool(1) as pool:
        pending = [pool.apply_async(job) for job in jobs(engine, tmp_path / "workers")]
        check([one.get(300) for one in pending], engine, tmp_path)
