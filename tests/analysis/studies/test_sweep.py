"""Sweeps: the table against closed forms, reruns, failures, and workers that die."""

import csv
import json
import math
import multiprocessing
import os
import signal
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import load_sweep, sweep
from slca_sim.analysis.studies.inputs import Problem
from slca_sim.analysis.studies.point import Task
from slca_sim.analysis.studies.study import read_study
from slca_sim.analysis.studies.workers import run_in_workers
from slca_sim.cli import main
from slca_sim.plots.style import close
from tests.support import problems
from tests.support.problems import P_X, p_layer

HERE = Path(__file__).parent
# The study of thresholds draws its own model and data, and has its own test.
STUDIES = sorted(path for path in (HERE.parents[2] / "runs").glob("*.toml") if path.stem != "thresholds")
BASE = '[settings]\nmodel = "p.h5"\ndata = "x.npy"\nbackend = "numpy"\nt_end = 2\n'
EULER = BASE + 'method = "euler"\ndt = 0.1\n'
# Long enough points that some are under way when a worker is killed.
SLOW = EULER.replace("0.1", "0.002") + "[grid]\nlam = [0.6, 0.8, 1, 1.2, 1.4, 1.6]\n"


def euler_energy(lam, steps, scale=1):
    """P's, while only its first group is active."""
    sigma = 5 * scale * (1 - (1 - 2 / steps) ** steps) - lam
    return (5 * scale - sigma) ** 2 / 2 + scale**2 / 8 + lam * sigma


def test_the_table_has_the_closed_form_in_every_format(study, capsys):
    path = study(BASE + 'method = "euler"\n[grid]\nlam = [1, 2]\ndt = [0.1, 0.5]\n[output]\nerror = true\n')
    assert main(["sweep", str(path), "--workers", "0", "--trajectories", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["computed"] == 4
    expected = [euler_energy(lam, steps, scale) for lam in (1, 2) for steps in (20, 4) for scale in (1, 2)]
    folder = path.with_suffix("")
    with open(folder / "results.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["energy"]) for row in rows] == pytest.approx(expected)
    t = np.linspace(0, 2, 11)
    assert float(rows[0]["error"]) == pytest.approx(np.abs(0.9 ** (10 * t) - np.exp(-t)).max() / (1 - np.exp(-2)))
    assert slca.load_run(folder / rows[-1]["trajectory"]).energy[-1, 1] == pytest.approx(expected[-1])
    figure = plots.sweep(load_sweep(folder))
    assert figure.axes[0].lines[1].get_ydata() == pytest.approx([np.mean(expected[2:4]), np.mean(expected[6:])])
    close(figure)
    assert (folder / "figure.png").stat().st_size > 5000
    with pytest.importorskip("xarray").open_dataset(folder / "results.h5", engine="netcdf4") as data:
        grid = data.set_index(entry=["lam", "dt", "sample"]).energy.unstack()
        assert grid.sel(lam=2, dt=0.5, sample=1) == pytest.approx(expected[-1])


def test_a_rerun_does_only_what_changed(study, tmp_path):
    def rerun(grid, **options):
        return sweep(study(f"{EULER}[grid]\nlam = {grid}\n"), workers=0, **options)

    first = rerun("[1, 2]")
    again = rerun("[3, 2.0, 1]")
    assert (first.reused, again.reused) == (0, 2) and again.table["seconds"][-1] == first.table["seconds"][0]
    assert rerun("[1, 2]", redo=True).reused == 0
    assert [rerun("[1, 2]", trajectories=True).reused for _ in range(2)] == [0, 2]
    for file in (tmp_path / "study" / "points").iterdir():
        file.write_text(file.read_text()[:40])
    assert rerun("[1, 2]").reused == 0
    np.save(tmp_path / "x.npy", [P_X, 1.5 * P_X])
    changed = rerun("[1, 2]")
    assert changed.reused == 0 and changed.table["energy"][1] == pytest.approx(euler_energy(1, 20, 1.5))
    slca.save_model(p_layer(tau=2.0), tmp_path / "p.h5", overwrite=True)
    assert rerun("[1, 2]").reused == 0
    assert sweep(study(f"{EULER}noise = 0.1\n[grid]\nlam = [1, 2]\n"), workers=0).reused == 0


def test_failures_are_recorded_tried_again_and_stop_nothing(study, tmp_path, capsys):
    path = study(EULER.replace("t_end = 2", "t_end = 9") + '[[grid]]\ndt = [3, 0.1]\n[[grid]]\ndata = "=later.npy"\n')
    assert main(["sweep", str(path), "--workers", "0"]) == 1
    assert "2 of 3 points failed" in capsys.readouterr().err
    result = load_sweep(tmp_path / "study")
    assert result.table["status"].tolist() == ["failed", "finished", "finished", "failed"]
    assert "unstable" in result.failures[0] and "=later.npy" in result.failures[2]
    assert ",'=later.npy," in (tmp_path / "study" / "results.csv").read_text("utf-8")
    np.save(tmp_path / "=later.npy", [P_X])
    with pytest.warns(slca.SlcaWarning, match="1 of 3 points failed. The first is dt=3"):
        assert sweep(path, workers=0).reused == 1


def test_conditions_are_axes_like_any_other(study):
    grids = "[[grid]]\nlesions = [[], [{groups = [0]}]]\n[[grid]]\nmismatch.thresholds = [0.2]\nseed = [1, 2]\n"
    grids += "[[grid]]\nframe_time = 1\n[[grid]]\ngroup_size = 4\n[[grid]]\nmax_steps = 3\n"
    table = sweep(study(f"{EULER}samples = [1]\n{grids}"), workers=0).table
    mismatched = slca.simulate(p_layer(), 2 * P_X, 2, method="euler", dt=0.1, mismatch={"thresholds": 0.2}, seed=2)
    ideal = euler_energy(1, 20, 2)
    assert table["energy"][[0, 1, 3, 4]] == pytest.approx([ideal, 50.5, mismatched.energy[-1, 0], ideal])
    assert table["energy"][5] == pytest.approx(math.sqrt(101) - 0.5 + 50.5 * 0.9**40)
    assert table["lesions"].tolist()[:3] == ["[]", '[{"groups": [0]}]', ""] and table["sample"][0] == 1
    assert table["excess_energy"][0] == 0 != table["excess_energy"][3]
    assert table["status"][6] == "capped" and np.isnan(table["energy"][6]) and "max_steps" in table["message"][6]


def test_a_hierarchy_has_a_row_a_layer_and_a_bare_basis_serves(study, tmp_path):
    model, x = problems.hierarchy_problem()
    slca.save_model(model, tmp_path / "deep.h5")
    np.save(tmp_path / "images.npy", x)
    np.save(tmp_path / "atoms.npy", np.eye(4)[:2])
    grids = '[[grid]]\nmodel = "deep.h5"\ndata = "images.npy"\nlam = [[0.5, 0.1, 0.15]]\n'
    table = sweep(study(EULER + grids + '[[grid]]\nmodel = "atoms.npy"\ngroup_size = 2\nlam = 1\n'), workers=0).table
    run = slca.simulate(model, x, 2, method="euler", dt=0.1)
    assert table["energy"][:6] == pytest.approx(np.transpose([layer.energy[-1] for layer in run.layers]).ravel())
    assert table["layer"].tolist() == [0, 1, 2, 0, 1, 2, 0, 0] and table["energy"][6] == pytest.approx(
        euler_energy(1, 20)
    )


def test_optimisers_are_swept_too(study):
    text = '[settings]\nmodel = "p.h5"\ndata = "x.npy"\nsamples = 1\niterations = 3\n'
    table = sweep(study(text + '[grid]\noptimiser = "ista"\nstep = [0.5, 3]\n'), workers=0).table
    assert table["excess_energy"][0] == pytest.approx(8 / 64 / 4.625)
    assert table["status"].tolist() == ["finished", "diverged"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "[grid]\nlamda = [1]", "nearest valid key is 'lam'"),
        (BASE + "[grid]\nlam = []", "no values"),
        (BASE, "needs the key 'grid'"),
        ("[grid]\nlam = [1]", "model is missing"),
        (BASE + "[grid]\nstep = [1]", "no effect without an optimiser"),
        (BASE + "[grid]\nlam = [2026-01-01]", "date"),
        (BASE + '[grid]\nlam = [1]\n[figure]\nx = "dt"', "x in"),
        (BASE + '[grid]\nlam = [1]\n[figure]\ny = "error"', "error = true"),
        ("format_version = 2\nnews = 1", "Upgrade"),
        (BASE.replace("p.h5", "none.h5") + "[grid]\nlam = [1]", "none.h5"),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_written(text, words, study, tmp_path):
    with pytest.raises(slca.SlcaError, match=words):
        sweep(study(text), workers=0)
    assert not (tmp_path / "study").exists()


def test_other_peoples_files_are_left_alone(study, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="results.csv"):
        sweep(study(EULER + "[grid]\nlam = [1]"), out=tmp_path, workers=0)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_the_first_formats_still_open(study):
    path = study("")
    path.write_bytes((HERE / "formats" / "study-1.toml").read_text().replace("\n", "\r\n").encode("utf-16"))
    stored = load_sweep(HERE / "formats" / "sweep-1.h5")
    fresh = sweep(path, workers=0)
    assert stored.points == fresh.points and stored.chart == fresh.chart
    assert stored.table["energy"] == pytest.approx(fresh.table["energy"])
    assert stored.table["energy"][0] == pytest.approx(euler_energy(1, 20))


def kill_part_way(folder, victim):
    """Once a first point is done, kill one worker. The returned list then holds how many were done."""
    seen = []

    def watch():
        deadline = time.monotonic() + 120
        while not list(folder.glob("points/[!.]*.json")) and time.monotonic() < deadline:
            time.sleep(0.005)
        os.kill(victim(), getattr(signal, "SIGKILL", signal.SIGTERM))
        seen.append(len(list(folder.glob("points/[!.]*.json"))))

    threading.Thread(target=watch, daemon=True).start()
    return seen


def check_slow(result, seen):
    assert 0 < seen[0] < 6 and not result.failures
    assert result.table["energy"][::2] == pytest.approx([euler_energy(0.6 + 0.2 * k, 1000) for k in range(6)])


def test_local_workers_outlive_the_death_of_one(study, tmp_path):
    before = set(multiprocessing.active_children())
    seen = kill_part_way(tmp_path / "study", lambda: (set(multiprocessing.active_children()) - before).pop().pid)
    check_slow(sweep(study(SLOW), workers=2), seen)
    assert set(multiprocessing.active_children()) == before


class Fatal:
    """Ends the worker that receives it."""

    def __reduce__(self):
        return os._exit, (3,)


def test_a_point_that_ends_its_worker_fails_alone():
    problem = Problem(p_layer(), P_X[None], None, np.arange(1))
    settings = {"t_end": 2, "method": "euler", "dt": 0.1, "backend": "numpy"}
    tasks = [Task("bad", settings | {"seed": Fatal()}, problem), Task("good", settings, problem)]
    outcomes = {}
    run_in_workers(tasks, lambda task, outcome: outcomes.update({task.key: outcome}), workers=1)
    assert "died 2 times (exit code 3)" in outcomes["bad"].failure
    assert outcomes["good"].measures["energy"].item() == pytest.approx(euler_energy(1, 20))


def test_a_dask_cluster_outlives_the_death_of_a_worker(study, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    options |= {"dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(scheduler_kwargs=scheduler, **options) as cluster:
        seen = kill_part_way(tmp_path / "study", lambda: cluster.workers[0].pid)
        result = sweep(study(SLOW), scheduler=cluster.scheduler_address, trajectories=True)
    check_slow(result, seen)
    assert slca.load_run(result.folder / result.table["trajectory"][-1]).model.lam == 1.6
    assert sweep(study(SLOW), workers=0).reused == 6


def test_a_scheduler_that_is_not_there_is_one_clear_error(study, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("slca_sim.analysis.studies.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(slca.SlcaError, match="^scheduler .* can't be reached"):
            sweep(study(SLOW), scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_every_point_of_a_ready_study_runs(path, tmp_path):
    """With a small model and one sample in place of the shipped ones, which the study names."""
    assert {(point["model"], point["data"]) for point in read_study(path).points} == {("mnist-slca", "digits")}
    slca.save_model(slca.Layer(np.eye(8).reshape(2, 4, 8), 1.0), tmp_path / "small.h5")
    np.save(tmp_path / "x.npy", np.ones((1, 8)))
    lines = [line for line in path.read_text("utf-8").splitlines() if not line.startswith("samples")]
    text = "\n".join(lines).replace('"mnist-slca"', '"small.h5"').replace('"digits"', '"x.npy"')
    (tmp_path / path.name).write_text(text.replace("t_end = 10\n", "t_end = 0.5\n"), "utf-8")
    result = sweep(tmp_path / path.name, workers=0)
    assert len(set(result.table["point"])) == len(result.points) > 3 and np.isfinite(result.table["energy"]).any()


def test_a_basis_under_a_key_with_colons_and_chosen_columns(study, tmp_path):
    np.savez(tmp_path / "own.npz", **{"G:2x2x4": np.eye(4), "other": np.ones(3)})
    (tmp_path / "x.csv").write_text("id,kind,a,b,c,d\n10,7,3,4,0.3,0.4\n")
    settings = EULER.replace("p.h5", "own.npz:G:2x2x4").replace("x.npy", "x.csv")
    path = study(settings + "group_size = 2\ncolumns = ['1:']\nlabel_column = 'kind'\n[grid]\nlam = [1]\n")
    assert main(["sweep", str(path), "--workers", "0"]) == 0
    with open(path.with_suffix("") / "results.csv", encoding="utf-8") as file:
        (row,) = csv.DictReader(file)
    assert float(row["energy"]) == pytest.approx(euler_energy(1, 20))
