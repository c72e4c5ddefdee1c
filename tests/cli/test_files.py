"""info, plot, export and recover."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import slca_sim as slca
from tests.support.problems import P_X, hierarchy_problem, p_layer, p_states


@pytest.fixture
def stored(shell):
    return slca.simulate(p_layer(), np.outer([1, 2, 3], P_X), 10, save_at=11, backend="numpy", out="r.h5")


def test_info_lists_what_is_available(shell):
    facts = shell.json("info")
    text = shell.ok("info")
    assert facts["backends"]["numpy"]["available"] and "digits" in facts["datasets"]
    assert {"mnist-slca", "mnist-lch"} <= facts["models"].keys() & facts["recipes"].keys()
    assert all(name in text for part in ("backends", "models", "recipes", "datasets") for name in facts[part])


def test_info_tells_runs_models_and_data_apart(shell, stored):
    run, model, data = (shell.json(f"info {name}") for name in ("r.h5", "p.h5", "x.npy"))
    assert (run["kind"], run["status"], run["saved_times"], run["samples"]) == ("run", "finished", 11, 3)
    assert (model["kind"], model["layers"][0]["groups"], model["layers"][0]["lam"]) == ("model", 2, 1)
    assert (data["kind"], data["sample_shape"], data["values"]["max"]) == ("data", [4], 12)
    assert "11 saved from t = 0 to 10" in shell.ok("info r.h5")
    assert "7 (500)" in shell.ok("info digits")


def test_info_on_a_hierarchy_that_kept_little(shell):
    model, x = hierarchy_problem()
    slca.save_model(model, "h.h5")
    slca.simulate(model, x, 1, record="theta", backend="numpy", out="r.h5")
    assert shell.json("info r.h5")["last_means"] == [dict.fromkeys(("energy", "gap", "active"))] * 3
    assert shell.ok("info r.h5").count("Layer(") == shell.ok("info h.h5").count("Layer(") == 3


@pytest.mark.parametrize("command", ["info", "plot", "recover", "export --out e.csv"])
def test_a_truncated_run_is_named_as_such(shell, stored, command):
    os.truncate("r.h5", os.path.getsize("r.h5") // 2)
    shell.refuses(f"{command} r.h5", "truncated")


@contextmanager
def live_run(shell, flags=""):
    """A process that has saved some rows of r.h5, and is far from its end. It is killed afterwards."""
    line = "simulate p.h5 x.npy --first 1 --method rk4 --dt 0.01 --t-end 1e5 --save-at 1000001 --backend numpy"
    command = [sys.executable, "-m", "slca_sim", *line.split(), *flags.split(), "--out", "r.h5"]
    environment = os.environ | {"PYTHONPATH": str(Path(slca.__file__).parents[1])}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as writer:
        try:
            deadline = time.monotonic() + 60
            while shell("info r.h5")[0] or not shell.json("info r.h5")["saved_times"]:
                assert writer.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            yield writer
        finally:
            writer.kill()


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
def test_sigterm_leaves_a_run_that_resumes(shell):
    with live_run(shell, "--record energy,gap") as writer:
        writer.terminate()
        _, message = writer.communicate(timeout=60)
    assert writer.returncode == 143
    assert message.startswith("slca simulate: terminated.") and message.count("\n") == 1
    assert sorted(os.listdir()) == ["p.h5", "r.h5", "x.npy"]
    stopped = slca.load_run("r.h5")
    assert stopped.status == "interrupted"
    assert stopped.energy[0, 0] == pytest.approx(P_X @ P_X / 2) and np.isfinite(stopped.gap[:]).all()

    shell.ok(f"simulate --resume r.h5 --t-end {stopped.t[-1] + 1} --backend numpy --out rest.h5")
    rest = slca.load_run("rest.h5")
    assert rest.t[0] >= stopped.t[-1]
    assert_allclose(rest.u[:], p_states(rest.t), atol=1e-8)


def test_a_live_run_is_described_and_a_killed_one_recovered(shell):
    with live_run(shell):
        assert shell.json("info r.h5")["status"] == "running"
        shell.refuses("recover r.h5.partial", "being written")
    assert "slca recover r.h5.partial" in shell.ok("info r.h5")
    rows = shell.json("info r.h5.partial")["saved_times"]
    assert shell.json("recover r.h5.partial")["status"] == "recovered"
    run = slca.load_run("r.h5")
    assert len(run.t) == rows and not Path("r.h5.partial").exists()
    assert_allclose(run.u[:], p_states(run.t), atol=1e-8)


def test_export_takes_its_choices(shell, stored):
    assert "wrote e.npz" in shell.ok("export r.h5 --variables sigma --samples 1: --times 2:4 --out e.npz")
    with np.load("e.npz") as arrays:
        assert_array_equal(arrays["sigma"], stored.sigma[2:5, 1:])
    shell.refuses("export r.h5 --times 2.4 --out f.npz", "the nearest is 2")
    shell.refuses("export r.h5 --out e.npz", "--overwrite")


def test_plot_names_its_files_and_keeps_old_ones(shell, stored):
    assert shell.ok("plot r.h5") == "wrote r-overview.png\n"
    shell.ok("plot r.h5 --figure membrane,gap --sample 2 --groups 0 --out pictures")
    assert sorted(os.listdir("pictures")) == ["r-gap.png", "r-membrane.png"]
    shell.refuses("plot r.h5 --figure energy,gap --out pictures", "--overwrite")
    assert len(os.listdir("pictures")) == 2
    shell.ok("plot r.h5 --animate")
    with Image.open("r-settling.gif") as film:
        assert film.n_frames == 11


def test_plot_hands_its_flags_to_the_figures(shell, stored, monkeypatch):
    figures = {}
    save = slca.plots.save_figure

    def save_and_keep(figure, path, **options):
        figures[path.name] = figure
        save(figure, path, **options)

    monkeypatch.setattr(slca.plots, "save_figure", save_and_keep)
    shell.ok("plot r.h5 --figure energy,convergence,spectrum --sample 0 --excess --log-time --format svg --size 9x3")
    for name in ("r-energy.svg", "r-convergence.svg"):
        ax = figures[name].axes[0]
        assert (ax.get_xscale(), ax.get_ylabel(), ax.lines[0].get_label()) == ("log", "E − E*", "sample 0")
    assert ">Spectrum with 1 active" in Path("r-spectrum.svg").read_text("utf-8")
    shell.ok("plot r.h5 --figure gap --size 4x3 --dpi 50")
    with Image.open("r-gap.png") as picture:
        assert picture.size == (200, 150)


def test_plot_draws_a_trained_models_history(shell):
    layer = {"groups": 2, "members": 2, "lam": 0.1, "phases": [{"updates": 2}]}
    data = np.random.default_rng(0).random((20, 3, 3))
    slca.train({"layers": [layer], "data": {"held_out": 4}}, data, backend="numpy", out="m.h5")
    assert shell.ok("plot m.h5") == "wrote m-basis.png\nwrote m-learning.png\n"


def test_a_sweep_is_described_and_drawn_from_its_folder(shell):
    settings = 'model = "p.h5"\ndata = "x.npy"\nt_end = 1\nbackend = "numpy"'
    Path("study.toml").write_text(f"[settings]\n{settings}\n[grid]\nlam = [0.5, 1]\n")
    shell.ok("sweep study.toml --workers 0")
    facts = shell.json("info study")
    assert (facts["kind"], facts["points"], facts["rows"]) == ("sweep", 2, 6)
    assert "2 over lam; 0 failed" in shell.ok("info study/results.h5")
    shell.ok("plot study")
    assert Path("study/results-sweep.png").read_bytes().startswith(b"\x89PNG")
    shell.ok("plot study --no-spread --out medians.svg")
    assert ">medians<" in Path("medians.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("r.h5 --figure rastr", "Did you mean 'raster'?"),
        ("r.h5 --figure energy,gap --out one.png", "give a folder"),
        ("r.h5 --figure energy --out one.docx", "names no picture format"),
        ("r.h5 --groups 0", "--figure membrane,basis"),
        ("r.h5 --sample 3", "sample has index 3"),
        ("r.h5 --animate --out film.mp4", ".gif"),
        ("r.h5 --figure gap --excess", "--figure overview,energy,convergence"),
        ("r.h5 --animate --log-time", "--log-time means nothing"),
        ("r.h5 --animate --dpi 90", "--dpi means nothing"),
        ("r.h5 --format pdf --out one.svg", "--format is pdf"),
        ("r.h5 --size 3", "a width and a height"),
        ("r.h5 --size 3xnan", "1 to 500 inches"),
        ("p.h5 --animate", "needs a run"),
        ("p.h5 --layer 1", "at most 0"),
        ("x.npy", "neither a run nor a model"),
    ],
)
def test_plot_mistakes(shell, stored, line, message):
    shell.refuses(f"plot {line}", message)
    assert sorted(os.listdir()) == ["p.h5", "r.h5", "x.npy"]
