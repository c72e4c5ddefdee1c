"""Hierarchies, checkpoints and the stored formats."""

import shutil
import subprocess
import sys
import time
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.learning import amplitudes
from slca_sim.learning.learner import Learner
from slca_sim.storage.trainingfile import History

HERE = Path(__file__).parent
RECIPE = slca.load_recipe(HERE / "recipe_v1.toml")
X = (np.arange(40 * 36) ** 2 % 101 / 128).reshape(40, 6, 6)


def interrupt(out, updates, **options):
    """Train until Ctrl-C comes after so many updates."""
    left = iter(range(updates))
    update = Learner.update

    def counted(self):
        if next(left, None) is None:
            raise KeyboardInterrupt
        update(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "update", counted)
        slca.train(RECIPE, X, out=out, **options)


def assert_same(first, second):
    for one, other in zip(slca.load_model(first).layers, slca.load_model(second).layers, strict=True):
        assert (one.basis.tobytes(), one.info) == (other.basis.tobytes(), other.info)
    for one, other in zip(slca.load_history(first), slca.load_history(second), strict=True):
        for field in fields(History):
            np.testing.assert_array_equal(getattr(one, field.name), getattr(other, field.name))


def test_resuming_anywhere_gives_the_same_bits(tmp_path, backend):
    slca.train(RECIPE, X, out=tmp_path / "whole.h5", backend=backend)
    assert len(slca.load_history(tmp_path / "whole.h5")[0].redrawn)
    for updates in (0, 3, 2, 2, 2, 3, 2):
        interrupt(tmp_path / "broken.h5", updates, resume=True, backend=backend)
    assert [len(history.loss) for history in slca.load_history(tmp_path / "broken.checkpoint.h5")] == [8, 6]
    slca.train(RECIPE, X, out=tmp_path / "broken.h5", resume=True, backend=backend)
    assert_same(tmp_path / "whole.h5", tmp_path / "broken.h5")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.h5", "whole.h5"]


def test_resuming_after_a_kill_gives_the_same_bits(tmp_path):
    np.save(tmp_path / "x.npy", X)
    words = ["train", HERE / "recipe_v1.toml", "--data", tmp_path / "x.npy", "--out", tmp_path / "killed.h5"]
    script = "import sys; from slca_sim.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", script, *words, "--updates", "60", "--backend", "numpy"]) as process:
        saved = tmp_path / "killed.checkpoint.h5"
        while process.poll() is None and not (saved.exists() and len(slca.load_history(saved)[0].loss)):
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "killed.h5").exists()
    for name in ("killed.h5", "whole.h5"):
        slca.train(RECIPE, X, out=tmp_path / name, resume=True, updates=60, backend="numpy")
    assert_same(tmp_path / "whole.h5", tmp_path / "killed.h5")


def test_work_is_neither_lost_nor_mixed(tmp_path):
    out = tmp_path / "m.h5"
    interrupt(out, 3)
    with pytest.raises(FileExistsError, match="unfinished run.*--resume"):
        slca.train(RECIPE, X, out=out)
    with pytest.raises(ValueError, match="another recipe: seed was 3 and is now 4"):
        slca.train(RECIPE, X, out=out, resume=True, seed=4)
    with pytest.raises(ValueError, match="other data"):
        slca.train(RECIPE, X[::-1], out=out, resume=True)
    slca.train(replace(RECIPE, description="reworded"), X, out=out, resume=True)
    finished = out.read_bytes()
    assert len(slca.train(RECIPE, X, out=out, resume=True).layers) == 2
    with pytest.raises(FileExistsError):
        slca.train(RECIPE, X, out=out)
    interrupt(out, 3, overwrite=True, seed=4)
    assert out.read_bytes() == finished
    assert slca.train(RECIPE, X, out=out, resume=True, seed=4).info["recipe"]["seed"] == 4
    assert out.read_bytes() != finished


def test_an_upper_layer_trains_on_the_linked_amplitudes_wherever_they_are_cached(tmp_path, monkeypatch):
    model = slca.train(RECIPE, X, out=tmp_path / "memory.h5")
    lower, upper = slca.load_history(tmp_path / "memory.h5")
    assert model.links == (slca.Link(pool=3, power=0.5, normalize=True),)
    sigma = slca.encode(model, lower.targets, tol=1e-6)[0].sigma
    np.testing.assert_allclose(upper.targets, model.links[0].apply(sigma), atol=2e-3)
    monkeypatch.setattr(amplitudes, "MEMORY_BYTES", 0)
    slca.train(RECIPE, X, out=tmp_path / "disk.h5")
    assert_same(tmp_path / "memory.h5", tmp_path / "disk.h5")

    kept = replace(RECIPE.layers[0], start=str(tmp_path / "memory.h5"), phases=[])
    again = slca.train(replace(RECIPE, layers=[kept, RECIPE.layers[1]]), X)
    np.testing.assert_array_equal(again.layers[1].basis, model.layers[1].basis)


@pytest.mark.filterwarnings("ignore:resume")
def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    shutil.copy(HERE / "checkpoint_v1.h5", tmp_path / "m.checkpoint.h5")
    before = slca.load_model(tmp_path / "m.checkpoint.h5")
    model = slca.train(RECIPE, X, out=tmp_path / "m.h5", resume=True, backend="numpy")
    np.testing.assert_array_equal(model.layers[0].basis, before.layers[0].basis)
    stored = slca.load_history(HERE / "checkpoint_v1.h5")[1]
    whole = slca.load_history(tmp_path / "m.h5")[1]
    assert (len(stored.loss), len(whole.loss)) == (4, 8)
    np.testing.assert_array_equal(whole.loss[:4], stored.loss)
    np.testing.assert_allclose(whole.snapshots[-1], model.layers[1].basis, atol=1e-6)
