"""What the release stored opens whole, means what it meant, and can be carried on."""

import json
import shutil

import numpy as np
import pytest
from scipy.io import loadmat

import slca_sim as slca
from slca_sim.cli import main
from tests.release import write_files
from tests.release.write_files import FILES, IMAGES
from tests.support.problems import close


def assert_same_layer(stored, expected):
    assert repr(stored) == repr(expected)
    assert stored.info == expected.info
    close(stored.basis, expected.basis, 1e-14)


def assert_same_run(stored, fresh):
    assert stored.status == "finished"
    close(stored.t, fresh.t, 1e-15)
    for one, other in zip(stored.layers, fresh.layers, strict=True):
        assert_same_layer(one.model, other.model)
        for name in ("u", "a", "sigma", "theta", "energy", "gap", "active", "final_u"):
            close(getattr(one, name), getattr(other, name), 1e-9)
    np.testing.assert_array_equal(stored.labels, fresh.labels)
    np.testing.assert_array_equal(stored.stats.steps, fresh.stats.steps)


def test_the_model_opens():
    stored = slca.load_model(FILES / "model.h5")
    assert_same_layer(stored, write_files.layer())
    x = np.load(FILES / "x.npy")
    close(stored.preprocessing.apply(x), write_files.layer().preprocessing.apply(x), 1e-14)


def test_the_run_with_noise_mismatch_and_lesions_comes_out_the_same_today(backend):
    assert_same_run(slca.load_run(FILES / "run.h5"), write_files.imperfect_run(1.0, backend=backend))


def test_resuming_the_stored_run_gives_what_the_release_got(backend):
    stored = slca.load_run(FILES / "run.h5")
    resumed = slca.simulate(stored.model, stored.input, 2.0, resume=FILES / "run.h5", save_at=5, backend=backend)
    assert_same_run(slca.load_run(FILES / "resumed.h5"), resumed)


def test_the_hierarchys_run_comes_out_the_same_today():
    stored = slca.load_run(FILES / "hierarchy-run.h5")
    assert stored.model.links == write_files.hierarchy().links
    assert stored.model.info == {"levels": 2}
    assert_same_run(stored, write_files.hierarchy_run(rtol=stored.config["rtol"], atol=stored.config["atol"]))


@pytest.mark.filterwarnings("ignore:resume")
def test_the_checkpoint_resumes_to_what_unbroken_training_gives(tmp_path):
    shutil.copy(FILES / "trained.checkpoint.h5", tmp_path)
    resumed = slca.train(FILES / "recipe.toml", IMAGES, out=tmp_path / "trained.h5", resume=True, backend="numpy")
    unbroken = slca.train(FILES / "recipe.toml", IMAGES, backend="numpy")
    before = slca.load_model(FILES / "trained.checkpoint.h5")
    np.testing.assert_array_equal(resumed.layers[0].basis, before.layers[0].basis)
    for one, other in zip(resumed.layers, unbroken.layers, strict=True):
        close(one.basis, other.basis, 1e-6)


def test_the_recipe_means_what_it_meant():
    stored = slca.load_model(FILES / "trained.checkpoint.h5").info["recipe"]
    assert slca.load_recipe(FILES / "recipe.toml").as_dict() == slca.Recipe(**stored).as_dict()


def test_the_study_gives_the_stored_sweep(tmp_path):
    stored = slca.analysis.load_sweep(FILES / "sweep")
    fresh = slca.analysis.sweep(FILES / "study.toml", out=tmp_path, workers=0)
    assert (stored.title, stored.axes, stored.chart) == (fresh.title, fresh.axes, fresh.chart)
    for name in ("point", "sample", "lam", "steps", "active", "energy", "gap", "error"):
        close(fresh.table[name], stored.table[name], 1e-6)


def test_the_sweeps_finished_points_are_reused(tmp_path):
    shutil.copytree(FILES / "sweep", tmp_path / "sweep")
    assert slca.analysis.sweep(FILES / "study.toml", out=tmp_path / "sweep", workers=0).reused == 2


@pytest.mark.parametrize(("suffix", "read"), [(".npz", np.load), (".mat", loadmat)])
def test_exports_keep_their_entries(tmp_path, suffix, read):
    out = tmp_path / f"export{suffix}"
    slca.export_run(slca.load_run(FILES / "run.h5"), out, variables=["sigma", "energy"], times=[0.5, 1.0])
    stored = read(FILES / out.name)
    fresh = read(out)
    assert set(stored) <= set(fresh)
    for name in ("time", "sample", "sigma", "energy"):
        close(fresh[name], stored[name], 1e-12)


def test_the_exported_table_keeps_its_columns(tmp_path):
    out = tmp_path / "export.csv"
    slca.export_run(slca.load_run(FILES / "run.h5"), out, variables=["sigma", "energy"], times=[0.5, 1.0])
    stored, fresh = (np.loadtxt(path, str, delimiter=",", encoding="utf-8-sig") for path in (FILES / out.name, out))
    np.testing.assert_array_equal(fresh[0], stored[0])
    np.testing.assert_array_equal(fresh[:, :-2], stored[:, :-2])
    close(fresh[1:, -2:].astype(float), stored[1:, -2:].astype(float), 1e-12)


def key_paths(value, path=()):
    """Where every key of nested JSON stands. The first entry of a list speaks for the rest."""
    if isinstance(value, list):
        return key_paths(value[0], path) if value else set()
    if not isinstance(value, dict):
        return {path}
    return {path}.union(*(key_paths(item, (*path, key)) for key, item in value.items()))


def test_the_report_keeps_its_keys(tmp_path):
    assert main(["analyze", str(FILES / "run.h5"), "--out", str(tmp_path / "report.html"), "--samples", "0"]) == 0
    stored, fresh = (json.loads((folder / "report.json").read_text()) for folder in (FILES, tmp_path))
    assert key_paths(stored) <= key_paths(fresh)
