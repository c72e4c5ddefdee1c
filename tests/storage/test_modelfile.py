"""Model files."""

import dataclasses
from pathlib import Path

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim.storage import modelfile
from tests.support import problems
from tests.support.problems import P_X, close, p_layer

STEPS = slca.Preprocessing(remove_dc=True, mean=np.arange(7.0), whitening=np.tri(7), scale=0.5)
MODELS = {
    "dense": problems.random_problem(dtype="float32", tau=0.3, threshold="hard", preprocessing=STEPS)[0],
    "conv": problems.conv_problem(stride=(2, 1), padding=1, info={"note": "é", "sizes": [1, 2]})[0],
    "hierarchy": problems.hierarchy_problem(link=slca.Link(pool=3, power=0.5, normalize=True, soften=0.1))[0],
    "lone": slca.Hierarchy([p_layer(preprocessing=slca.Preprocessing(mean=0.5))], info={"by": "me"}),
}


def assert_same(one, other):
    assert type(one) is type(other)
    if isinstance(one, np.ndarray):
        np.testing.assert_array_equal(one, other, strict=True)
    elif isinstance(one, tuple):
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    elif dataclasses.is_dataclass(one) or isinstance(one, slca.Hierarchy):
        for name, value in vars(one).items():
            assert_same(value, getattr(other, name))
    else:
        assert one == other


@pytest.mark.parametrize("name", MODELS)
def test_every_setting_comes_back(name, tmp_path):
    slca.save_model(MODELS[name], tmp_path / "new" / "modèle.h5")
    assert_same(slca.load_model(str(tmp_path / "new" / "modèle.h5")), MODELS[name])
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["modèle.h5"]


def test_a_run_file_serves_as_its_model(tmp_path):
    slca.simulate(MODELS["conv"], np.ones((4, 4, 2)), 0.1, out=tmp_path / "run.h5", backend="numpy")
    assert_same(slca.load_model(tmp_path / "run.h5"), MODELS["conv"])


def test_shipped_names(tmp_path, monkeypatch):
    monkeypatch.setattr(modelfile, "shipped_folder", lambda: tmp_path)
    slca.save_model(p_layer(), tmp_path / "tiny.h5")
    assert_same(slca.load_model("tiny"), p_layer())
    with pytest.raises(FileNotFoundError, match=r"^tinny is neither a file nor a shipped model \(tiny\)"):
        slca.load_model("tinny")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.h5"
    slca.save_model(p_layer(), path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        slca.save_model(p_layer(lam=2), path)
    with pytest.raises(ValueError, match="^info .*JSON"):
        slca.save_model(p_layer(info={"what": object()}), path, overwrite=True)
    assert slca.load_model(path).lam == 1 and list(tmp_path.iterdir()) == [path]
    slca.save_model(p_layer(lam=2), path, overwrite=True)
    assert slca.load_model(path).lam == 2


@pytest.mark.parametrize("fault", ["nan", "missing", "group", "claim", "{", "[]", '{"layers": []}', '{"layers": [3]}'])
def test_a_damaged_model_is_named(fault, tmp_path):
    slca.save_model(p_layer(), tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        if fault == "nan":
            file["basis"][0] = np.nan
        elif fault[0] in "{[":
            file.attrs["model"] = fault
        else:
            del file["basis"]
        if fault == "group":
            file.create_group("basis")
        if fault == "claim":
            file.create_dataset("basis", (10**6, 10**3, 10**3), "f8", chunks=(1, 1, 10))
    with pytest.raises(slca.SlcaError, match="model.h5 is damaged"):
        slca.load_model(tmp_path / "model.h5")


def test_format_version_1_opens_whole():
    model = slca.load_model(Path(__file__).parent / "formats" / "model-v1.h5")
    steps = slca.Preprocessing(remove_dc=True, mean=P_X, whitening=np.tri(4), scale=2)
    lower = slca.ConvLayer(
        np.arange(8, dtype=np.float32).reshape(2, 2, 2, 1, 1), 0.5, stride=(2, 1), padding=1, preprocessing=steps
    )
    upper = slca.Layer(np.arange(16.0).reshape(1, 1, 2, 4, 2), 0.25, tau=2, threshold="hard", info={"a": [1]})
    link = slca.Link(pool=3, power=0.5, normalize=True, soften=0.1)
    assert_same(model, slca.Hierarchy([lower, upper], links=[link], info={"name": "tiny"}))
    close(slca.simulate(model, np.ones((2, 2)), 0, backend="numpy").layers[1].u, np.zeros((1, 1, 1, 1)), 0)
