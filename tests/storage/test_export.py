import csv
import json
import shutil
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import slca_sim as slca
from slca_sim.errors import ResourceError
from slca_sim.storage import export
from tests.support.problems import P_X, conv_problem, hierarchy_problem, p_layer, p_states, random_problem

FIRST_FORMAT = Path(__file__).parent / "export_v1.csv"


def simulate(model, x, **options):
    return slca.simulate(model, x, 4, **{"save_at": 5, "backend": "numpy"} | options)


def arrays(path):
    if path.suffix == ".mat":
        return loadmat(path)
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_problem_p_explains_itself(tmp_path, suffix):
    run = simulate(p_layer(), P_X, rtol=1e-8, atol=1e-10, labels=["été"])
    saved = arrays(slca.export_run(run, tmp_path / f"p{suffix}"))
    assert_allclose(saved["u"], p_states(saved["time"].ravel()), atol=1e-6)
    assert saved["energy"].shape == (5, 1) and saved["format_version"] == 1
    assert np.hstack(saved["u_axes"].ravel()).tolist() == ["time", "sample", "group", "member"]
    assert np.hstack(saved["label"].ravel()).tolist() == ["été"]
    assert json.loads(saved["config"].item())["rtol"] == 1e-8


@pytest.mark.parametrize("block", [1, 30, 2**21])
@pytest.mark.parametrize("suffix", [".npz", ".mat", ".csv"])
def test_a_choice_from_a_partly_recorded_file(tmp_path, monkeypatch, suffix, block):
    monkeypatch.setattr(export.excerpt, "BLOCK_NUMBERS", block)
    monkeypatch.setattr(export.table, "LINES_AT_ONCE", 7)
    layer, x = random_problem(samples=5, dtype="float32")
    part = simulate(layer, x, record_samples=[4, 1, 2, 0], record_groups=[5, 2], out=tmp_path / "r.h5")
    path = slca.export_run(part, tmp_path / f"e{suffix}", variables=["a"], samples=[0, 4, 1], times=[4, 1, 2])
    expected = simulate(layer, x).a[np.ix_([1, 2, 4], [0, 4, 1], [5, 2])]
    if suffix == ".csv":
        table = rows(path)
        assert [row["group"] for row in table[:4]] == ["5", "5", "2", "2"]
        assert [row["sample"] for row in table[:12:4]] == ["0", "4", "1"]
        assert_array_equal(np.float32([row["a"] for row in table]), expected.ravel())
    else:
        saved = arrays(path)
        assert_array_equal(saved["a"], expected, strict=True)
        assert saved["sample"].ravel().tolist() == [0, 4, 1] and saved["group"].ravel().tolist() == [5, 2]


def test_a_table_is_what_xarray_makes_of_the_run(tmp_path, monkeypatch):
    pandas = pytest.importorskip("pandas")
    _ = pytest.importorskip("xarray")
    monkeypatch.setattr(export.table, "LINES_AT_ONCE", 101)
    run = simulate(*conv_problem(), labels=[7, 3])
    names = ["energy", "u", "sigma"]
    table = pandas.read_csv(slca.export_run(run, tmp_path / "e.csv", variables=names))
    expected = run.to_xarray(names).to_dataframe(["time", "sample", "row", "col", "group", "member"]).reset_index()
    pandas.testing.assert_frame_equal(table, expected, check_like=True, check_dtype=False, rtol=1e-12)


def test_a_hierarchy(tmp_path):
    run = simulate(*hierarchy_problem())
    saved = arrays(slca.export_run(run, tmp_path / "e.npz", layers=[0, 2]))
    assert_array_equal(saved["layer_2_u"], run.layers[2].u)
    assert "layer_0_energy" in saved and "layer_1_u" not in saved
    table = rows(slca.export_run(run, tmp_path / "e.csv", variables="sigma", times=slice(3.5, None)))
    assert len(table) == sum(layer.sigma[-1].size for layer in run.layers)
    for row in table:
        index = tuple(int(row[axis]) for axis in ("sample", "row", "col", "group") if row[axis])
        assert float(row["sigma"]) == run.layers[int(row["layer"])].sigma[-1][index]


def test_the_layout_of_a_table_is_kept(tmp_path):
    run = slca.simulate(
        p_layer(threshold="hard"), [4, 0, 0, 0.5], 1, method="euler", dt=0.5, save_at=3, backend="numpy"
    )
    path = slca.export_run(run, tmp_path / "e.csv", variables=["sigma", "gap"])
    assert path.read_text() == FIRST_FORMAT.read_text()


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", "+A1", "-2", "@SUM(A1)", "\t=1", " =1", "007", "1/2", "1e5"]
    harmless = ['say "a,b"', "a;=1", "two\nlines", "3rd", "猫"]
    run = simulate(p_layer(), np.tile(P_X, (14, 1)), labels=risky + harmless, save_at=1)
    path = slca.export_run(run, tmp_path / "e.csv", variables="energy")
    assert [row["label"] for row in rows(path)] == [f"'{text}" for text in risky] + harmless
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") and b'"a;=1"' in path.read_bytes()


@pytest.mark.parametrize(("suffix", "times"), [(".npz", 200), (".csv", 12)])
def test_a_stored_run_is_streamed(tmp_path, monkeypatch, suffix, times):
    monkeypatch.setattr(export.excerpt, "BLOCK_NUMBERS", 2**10)
    run = simulate(*random_problem(samples=200), save_at=times, method="euler", record="u", out=tmp_path / "r.h5")
    tracemalloc.start()
    path = slca.export_run(run, tmp_path / f"e{suffix}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".csv"])
def test_what_would_not_fit_is_refused_and_the_old_file_kept(tmp_path, monkeypatch, suffix):
    run = simulate(p_layer(), P_X)
    path = tmp_path / f"e{suffix}"
    path.write_text("old")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(ResourceError, match="100 B free. Choose fewer"):
        slca.export_run(run, path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_limits_of_matlab_and_spreadsheets_are_named(tmp_path, monkeypatch):
    run = simulate(p_layer(), P_X)
    monkeypatch.setattr(export.matlab, "MOST_VARIABLE_BYTES", 100)
    monkeypatch.setattr(export.table, "SPREADSHEET_ROWS", 20)
    with pytest.raises(ResourceError, match="u has 160 B, but a .mat file"):
        slca.export_run(run, tmp_path / "e.mat")
    with pytest.warns(slca.SlcaWarning, match="20 rows, of which a spreadsheet opens only 19"):
        slca.export_run(run, tmp_path / "e.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "e.xlsx"}, "out must end in .npz, .mat, .csv"),
        ({"run": "r.h5"}, "load_run"),
        ({"variables": "u"}, "u was not recorded"),
        ({"variables": []}, "variables chooses nothing"),
        ({"samples": [0]}, "sample 0 was not recorded; the run has 2"),
        ({"times": [1.4]}, "the nearest is 1$"),
        ({"times": slice(5, 6)}, "saved from 0 to 4"),
        ({"times": slice(None, None, 2)}, "takes no step"),
        ({"layers": 1}, "layers has index 1"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    run = simulate(*random_problem(), record="energy", record_samples=[2])
    with pytest.raises(slca.SlcaError, match=message):
        slca.export_run(**{"run": run, "out": "e.csv"} | options)
    assert not list(tmp_path.iterdir())
