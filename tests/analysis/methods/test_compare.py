"""`compare`, its figure and its command."""

import json
import tracemalloc

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis.methods import compare as module
from slca_sim.backends import cupy as gpu
from slca_sim.cli import main
from tests.support.problems import P_X, duplicates, hierarchy_problem, p_layer, random_problem

QUICK = {"repeats": 1, "backends": "numpy", "dtypes": "float64", "methods": "euler"}


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "obstacle", lambda: "CuPy is not installed.")


def test_the_deviation_is_eulers_known_error(backend):
    options = QUICK | {"backends": backend, "dtypes": ["float32", "float64"]}
    result = slca.compare(p_layer(), P_X, 2.0, dt=0.25, save_at=5, **options)
    known = np.abs(np.exp(-result.t) - 0.75 ** (4 * result.t)) / -np.expm1(-2)
    for trial, (least, most) in zip(result.trials, [(1e-10, 1e-6), (0, 1e-14)], strict=True):
        np.testing.assert_allclose(trial.deviation, known, atol=1e-6)
        assert least <= trial.backend_deviation.max() <= most and not trial.active_differences.any()
        assert trial.samples_per_second == 1 / trial.warm_seconds and trial.first_seconds > 0
        assert bool(trial.gpu_bytes) == ("GPU: " in result.hardware) == (backend == "cupy")
    assert not tracemalloc.is_tracing()


def test_every_combination_has_its_row_and_memory_follows_the_batch():
    options = QUICK | {"backends": ["numpy", "cupy"], "methods": ["heun", "rk23"], "batch_sizes": [2, 500]}
    result = slca.compare(*random_problem(), 0.2, dt=0.1, **options)
    expected = [f"{b} float64 {m} x{n}" for n in (2, 500) for m in ("heun", "rk23") for b in ("numpy", "cupy")]
    assert [trial.label for trial in result.trials] == expected
    assert all(trial.reason == "not available: CuPy is not installed." for trial in result.trials[1::2])
    rows = 21 * 500 * 12 * 8
    assert result.trials[0].host_bytes < rows < result.trials[4].host_bytes < 5 * rows
    assert str(result).count("CuPy is not installed") == 4 and str(result).count("agree") == 4


def test_a_fault_in_the_last_sample_of_a_batch_shows(monkeypatch):
    def faulty(model, x, **options):
        run = slca.simulate(model, x, **options)
        if len(x) == 50:
            run.u[-1, -1, 1] = 2, 0
        return run

    monkeypatch.setattr(module, "simulate", faulty)
    result = slca.compare(p_layer(), P_X, 1.0, batch_sizes=50, save_at=3, **QUICK)
    assert result.trials[0].active_differences.tolist() == [0, 0, 1] and "1 differ" in str(result)
    assert result.trials[0].backend_deviation[-1] > 0.1


def test_an_unstable_method_keeps_its_row():
    result = slca.compare(*duplicates(), 10.0, dt=1 / 30, **QUICK | {"methods": ["euler", "rk23"]})
    assert "unstable for euler" in result.trials[0].reason and result.trials[1].deviation.max() < 1e-3


def test_a_capped_run_agrees_with_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(module, "simulate", lambda *args, **options: slca.simulate(*args, max_steps=2, **options))
    result = slca.compare(p_layer(), P_X, **QUICK)
    assert "agree" not in str(result) and "max_steps" in result.trials[0].notes[0] and "tight" in result.notes[0]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["trials"][0]["deviation"][-1] is None
    plots.save_figure(plots.comparison(result), tmp_path / "capped.svg")


def test_a_hierarchy_and_a_silent_sample():
    model, x = hierarchy_problem()
    x[0] = 0
    assert 1e-5 < slca.compare(model, x, 0.2, **QUICK).trials[0].deviation.max() < 0.2


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"backends": "auto"}, "backends must be one of"),
        ({"backends": []}, "backends is empty"),
        ({"dtypes": ["float16"]}, "dtype"),
        ({"methods": ["euler", "rk32"]}, "method"),
        ({"batch_sizes": [4, 0]}, "batch_sizes"),
        ({"methods": "rk23", "dt": 0.1}, "dt is for fixed-step"),
        ({"save_at": "steps"}, "save_at"),
        ({"repeats": 0}, "repeats"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(monkeypatch, options, start):
    monkeypatch.setattr(module, "simulate", lambda *args, **options: pytest.fail("it ran"))
    with pytest.raises(ValueError, match=f"^{start}"):
        slca.compare(p_layer(), P_X, **QUICK | options)


def test_the_command(tmp_path, capsys):
    slca.save_model(p_layer(), tmp_path / "p.h5")
    np.save(tmp_path / "x.npy", [P_X])
    words = ["compare", str(tmp_path / "p.h5"), str(tmp_path / "x.npy"), "--out", str(tmp_path / "compare.png")]
    words += ["--backends", "numpy,cupy", "--t-end", "1", "--batch-sizes", "3", "--repeats", "1"]
    assert main([*words, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert [trial["reason"] is None for trial in facts["trials"]] == [True, True, False, False]
    assert len(facts["trials"][0]["deviation"]) == len(facts["t"]) == 21 and facts["hardware"].startswith("CPU: ")
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")
    assert main(words) == 1 and "compare.png" in capsys.readouterr().err
