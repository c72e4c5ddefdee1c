"""benchmarks/gpu.py must work the first time that it meets a card."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import cupy as gpu
from tests.support.problems import random_problem

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(BENCHMARKS / "gpu.py")


def test_both_paths_run_and_a_missing_peer_keeps_its_row(script, stand_in, monkeypatch, tmp_path, capsys):
    card = stand_in()
    layer, x = random_problem()
    monkeypatch.setitem(sys.modules, "torch", None)
    slca.save_model(layer, tmp_path / "model.h5")
    np.save(tmp_path / "x.npy", x)
    words = ["--model", str(tmp_path / "model.h5"), "--data", str(tmp_path / "x.npy")]
    script["main"]([*words, "--batch-sizes", "2", "--peers", "torch", "--json"])
    facts = json.loads(capsys.readouterr().out)
    ours = [row for row in facts["rows"] if row["solver"].startswith("slca")]
    assert len(ours) == 4 and all(0 < row["error"] <= 3e-4 for row in ours)
    assert [row["solver"] for row in facts["rows"] if "reason" in row] == ["torch dense", "torch factored"]
    assert card.launches["block_steps"] and card.launches["array_stage"] and "not a GPU" in facts["hardware"]["gpu"]


def test_only_an_accurate_peer_counts(script):
    times = [("slca block", 2, 0), ("slca array", 1, 0), ("jax tf32", 0.1, 1e-3), ("jax", 4, 0), ("torch", 9, 0)]
    rows = [{"job": "fixed", "samples": 64, "solver": name, "seconds": s, "error": e} for name, s, e in times]
    (verdict,) = script["verdicts"](rows)
    assert (verdict["ours"], verdict["peer"], verdict["speedup"], verdict["target"]) == ("slca array", "jax", 4, 3)


def test_it_gives_no_figures_without_a_gpu(script, monkeypatch):
    monkeypatch.setattr(gpu, "obstacle", lambda: "CuPy is not installed.")
    with pytest.raises(SystemExit, match="CuPy is not installed"):
        script["main"]([])
