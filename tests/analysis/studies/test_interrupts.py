"""Ctrl-C and SIGTERM in a sweep, wherever they fall."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from slca_sim.analysis import sweep
from slca_sim.analysis.studies import workers
from slca_sim.analysis.studies.inputs import Problem
from slca_sim.analysis.studies.point import Task
from tests.analysis.studies.test_sweep import EULER, HERE, SLOW, euler_energy
from tests.support.interrupting import Tripwire
from tests.support.problems import P_X, p_layer

PLACES = (
    "folder.py:claim",
    "point.py:_simulate",
    "recorder.py:to_file",  # writing a trajectory
    "folder.py:store",
    "table.py:build_table",
    "table.py:_write_csv",
    "claim.py:release",
)
QUICK = {"t_end": 2, "method": "euler", "dt": 0.1, "backend": "numpy"}

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals between processes")


def finished_points(folder):
    """How many there are, in a folder that must hold nothing broken or stray."""
    names = {path.name for path in folder.glob("*")} - {"points", "trajectories"}
    assert names in (set(), {"results.h5", "results.csv"})
    records = list(folder.glob("points/*"))
    assert {path.stem for path in folder.glob("trajectories/*")} == {path.stem for path in records}
    assert all(json.loads(path.read_text())["status"] for path in records)
    return len(records)


def test_an_interrupt_anywhere_leaves_whole_points_to_go_on_from(study, tmp_path):
    path = study(EULER + "save_at = 2\n[grid]\nlam = [1, 2]\n")
    options = {"workers": 0, "trajectories": True}
    with Tripwire(PLACES).armed() as survey:
        whole = sweep(path, out=tmp_path / "whole", **options)
    for at in map(survey.halfway, PLACES):
        out = tmp_path / str(at)
        with pytest.raises(KeyboardInterrupt), Tripwire(PLACES, at).armed():
            sweep(path, out=out, **options)
        done = finished_points(out)
        again = sweep(path, out=out, **options)
        assert (again.reused, finished_points(out)) == (done, 2), survey.lines[at]
        np.testing.assert_array_equal(again.table["energy"], whole.table["energy"])


def test_an_interrupted_redo_goes_on_with_the_points_that_it_had_not_reached(study, monkeypatch):
    path = study(EULER + "[grid]\nlam = [1, 2, 3]\n")
    sweep(path, workers=0)
    run_point = workers.run_point

    def only_the_first(task):
        if task.settings["lam"] != 1:
            raise KeyboardInterrupt
        return run_point(task)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="1 of 3 points .* without redo"):
        patch.setattr(workers, "run_point", only_the_first)
        sweep(path, workers=0, redo=True)
    assert sweep(path, workers=0).reused == 1


class Terminating:
    """Sends SIGTERM to the worker that receives it, and arrives as None."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGTERM,)


def test_sigterm_to_a_worker_fails_no_point_and_an_interrupt_keeps_one_that_has_just_ended(monkeypatch):
    problem = Problem(p_layer(), P_X[None], None, np.arange(1))
    tasks = [Task(key, QUICK | {"seed": Terminating()}, problem) for key in ("first", "second")]

    def interrupted(pool, worker):
        raise KeyboardInterrupt

    monkeypatch.setattr(workers._Pool, "_relieve", interrupted)
    outcomes = {}
    with pytest.raises(KeyboardInterrupt):
        workers.run_in_workers(tasks, lambda task, outcome: outcomes.update({task.key: outcome}), workers=1)
    assert list(outcomes) == ["first"]
    assert outcomes["first"].measures["energy"].item() == pytest.approx(euler_energy(1, 20))


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_job_that_is_ended_leaves_no_worker(study, tmp_path, name):
    """A scheduler sends SIGTERM to every process. A kill for lack of memory takes only the parent."""
    path = study(SLOW)
    script = "import sys, slca_sim; slca_sim.analysis.sweep(sys.argv[1], workers=1, trajectories=True)"
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, cwd=HERE.parents[2], stderr=subprocess.PIPE, text=True) as job:
        while job.poll() is None and not list(tmp_path.glob("study/points/[!.]*.json")):
            time.sleep(0.005)
        children = psutil.Process(job.pid).children()
        for process in [*children, job] if name == "SIGTERM" else [job]:
            process.send_signal(getattr(signal, name))
        job.wait()
        # The pipe closes only once the last of the children has gone.
        message = job.communicate(timeout=60)[1]
    assert children
    if name == "SIGTERM":
        assert f"{finished_points(tmp_path / 'study')} of 6 points are done" in message
        assert not (tmp_path / "study" / "results.h5").exists()
