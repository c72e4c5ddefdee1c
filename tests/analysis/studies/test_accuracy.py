"""The measures of the network are free of the integrator's error, or say that they are not."""

import json
import math

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.analysis import sweep
from tests.analysis.studies.test_sweep import BASE
from tests.support import problems

ROUGH = '[[grid]]\nrtol = [1e-2, 1e-4]\ndtype = "float32"\n'


def exact_gap(t):
    """P's. The residual of its active group has the length `1 + 5e^−t`, which the dual point is scaled by."""
    residual = 1 + 5 * math.exp(-t)
    energy = (residual**2 + 0.25) / 2 + (5 - residual)
    dual = (5 * residual + 0.25) / residual - (residual**2 + 0.25) / residual**2 / 2
    return (energy - dual) / energy


def test_the_gap_is_the_networks_at_any_tolerance(study):
    table = sweep(study(BASE + f"samples = 1\n{ROUGH}t_end = 8\n"), workers=0).table
    assert table["gap"] == pytest.approx([exact_gap(8)] * 2, rel=1e-3)
    assert table["steps"][0] < table["steps"][1] < 100  # the work is still that of the point's own settings
    assert table["message"].tolist() == ["", ""]


def test_the_settling_time_is_the_networks_at_any_tolerance(study):
    fixed = '[[grid]]\nmethod = "rk4"\ndt = 0.1\ndtype = "float32"\n'
    text = BASE.replace("t_end = 2", "t_end = 40") + f"samples = 1\nsettle_tol = 1e-8\n{ROUGH}{fixed}"
    table = sweep(study(text), workers=0).table
    assert table["status"].tolist() == ["settled"] * 3
    assert table["settle_time"] == pytest.approx([math.log(1e8)] * 3, rel=0.02)


def test_what_is_too_small_or_too_wild_to_measure_is_said(study, tmp_path):
    layer, x = problems.chattering()
    slca.save_model(layer, tmp_path / "hard.h5")
    np.save(tmp_path / "one.npy", [x])
    grids = "[[grid]]\nt_end = 12\n[[grid]]\nsettle_tol = 1e-14\nrtol = 1e-4\natol = 1e-6\n"
    grids += '[[grid]]\nmodel = "hard.h5"\ndata = "one.npy"\nrtol = 0.01\nbackend = "numba"\n'
    messages = sweep(study(BASE + "samples = 1\n" + grids), workers=0).table["message"]
    assert "A gap below 1e-08 is too small to measure" in messages[0]
    assert "A settle_tol below 1e-11 is too small to measure" in messages[1]
    assert "include the integrator's error" in messages[2]


def test_a_capped_sample_stays_capped_beside_one_that_is_measured_again(study, tmp_path):
    np.save(tmp_path / "x.npy", [problems.P_X, 1e-12 * problems.P_X])
    table = sweep(study(BASE + "rtol = 1e-9\natol = 1e-9\n[grid]\nmax_steps = 20\n"), workers=0).table
    assert table["status"].tolist() == ["capped", "finished"]
    np.testing.assert_allclose(table["energy"], [np.nan, 1e-24 * 25.25 / 2])


def test_points_of_the_first_version_are_reused_only_if_they_were_accurate(study, tmp_path):
    path = study(BASE + '[grid]\nmethod = ["euler", "rk23"]\n')
    sweep(path, workers=0)
    for record in (tmp_path / "study" / "points").iterdir():
        record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 1}))
    assert [sweep(path, workers=0).reused for _ in range(2)] == [1, 2]
