"""Files that use what version 2 added, and those that don't."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import slca_sim as slca
from tests.support.problems import P_X, close, hierarchy_problem, p_layer
from tests.support.thresholds import OWN

FORMATS = Path(__file__).with_name("formats")
LAYERS = {
    "table": {"threshold": slca.Threshold(OWN["rational"], name="mine", nonnegative=True)},
    "hard and non-negative": {"threshold": "hard:nonnegative"},
    "lam": {"lam": [0.5, 0.2]},
    "tau": {"tau": [[1, 2], [3, 4]]},
    "lateral": {"lateral": np.arange(16.0).reshape(4, 4) / 99},
}
RUNS = {
    "mask": {"mask": [1, 0.5, 0, 1]},
    "ramp": {"x": slca.Frames([[P_X], [-P_X]], [0, 1.5], between="linear")},
    "lesion's end": {"lesions": slca.Lesion(0, 0.5, stop=1.5)},
    "current's end": {"currents": slca.Current(1, 0.5, stop=1.5)},
    "sample's current": {"currents": slca.Current(np.ones((1, 2, 2)))},
    "schedule": {"lam_schedule": [(0.5, [0.5, 0.2])]},
    "residual": {"record": ("u", "energy", "residual")},
}


def version_of(path):
    with h5py.File(path) as file:
        return file.attrs["format_version"]


def simulate(layer, t_end, x=P_X, **options):
    return slca.simulate(layer, x, t_end, method="euler", dt=0.125, save_at=3, backend="numpy", **options)


@pytest.mark.parametrize("name", LAYERS | RUNS)
def test_a_run_is_repeated_and_resumed_from_its_file_alone(name, tmp_path):
    layer = p_layer(**LAYERS.get(name, {}))
    options = RUNS.get(name, {})
    first = simulate(layer, 1, **options)
    stored = slca.load_run(first.save(tmp_path / "a.h5"))
    assert version_of(stored.path) == 2
    assert (repr(stored.model), stored.model.threshold) == (repr(layer), layer.threshold)
    for variable in ("u", "a", "energy", "gap", "residual"):
        np.testing.assert_array_equal(getattr(stored, variable)[:], getattr(first, variable))
    rest = slca.simulate(stored.model, stored.input, 2, resume=stored.path, backend="numpy")
    close(rest.final_u, simulate(layer, 2, **options).final_u, 1e-14)


@pytest.mark.parametrize("name", LAYERS)
def test_a_hierarchy_keeps_each_layers_own(name, tmp_path):
    model, x = hierarchy_problem()
    changes = {key: value for key, value in LAYERS[name].items() if key != "lateral"}
    layers = [replace(model.layers[0], **changes), model.layers[1], replace(model.layers[2], lateral=np.eye(8) / 2)]
    model = slca.Hierarchy(layers)
    slca.save_model(model, tmp_path / "m.h5")
    assert version_of(tmp_path / "m.h5") == 2
    stored = slca.load_model(tmp_path / "m.h5")
    np.testing.assert_array_equal(simulate(stored, 1, x).layers[2].u, simulate(model, 1, x).layers[2].u)


def test_what_an_older_release_can_read_stays_version_1(tmp_path):
    layer = p_layer(threshold=slca.Threshold.soft(nonnegative=True))
    slca.save_model(layer, tmp_path / "m.h5")
    run = simulate(layer, 1, lesions=slca.Lesion(0, 0.5), currents=slca.Current(1), out=tmp_path / "a.h5")
    assert (version_of(tmp_path / "m.h5"), version_of(run.path)) == (1, 1)
    assert run.config["lesions"] == [{"groups": [0], "start": 0.5, "layer": 0}]


def test_saving_replaces_a_file_only_with_leave(tmp_path):
    run = simulate(p_layer(), 1, labels=["seven"])
    path = run.save(tmp_path / "a.h5")
    with pytest.raises(FileExistsError):
        run.save(path)
    copy = slca.load_run(slca.load_run(run.save(path, overwrite=True)).save(tmp_path / "b.h5"))
    assert (copy.status, copy.labels.tolist(), copy.config) == ("finished", ["seven"], run.config)
    np.testing.assert_array_equal(copy.final_u, run.final_u)


def test_the_residual_is_exported_with_the_inputs_axes(tmp_path):
    run = simulate(p_layer(), 1)
    table = slca.export_run(run, tmp_path / "a.csv", variables=["residual", "energy"], times=0).read_text()
    assert table.splitlines()[:2] == ["time,sample,feature,residual,energy", "0,0,0,3.0,12.625"]
    with pytest.raises(slca.SlcaError, match="two files"):
        slca.export_run(run, tmp_path / "b.csv", variables=["residual", "sigma"])


def version_2_run(**options):
    """What formats/run-v2.h5 holds."""
    atoms = np.sin(np.arange(20.0) ** 2).reshape(5, 4) / 2
    layer = slca.Layer.from_atoms(atoms, [0.5, 0.2, 0.3], groups=[0, 1, 1, 2, 2], tau=[1, 2, 3], threshold="garrote")
    currents = slca.Current(np.ones((1, 3, 2)), 0.25, stop=0.75)
    return simulate(layer, 1, currents=currents, **RUNS["ramp"] | RUNS["mask"] | RUNS["residual"] | options)


def test_version_2_opens_whole():
    stored = slca.load_run(FORMATS / "run-v2.h5")
    fresh = version_2_run()
    assert stored.model.sizes.tolist() == [1, 2, 2]
    for variable in ("u", "a", "energy", "residual", "mask"):
        close(getattr(stored, variable), getattr(fresh, variable), 1e-9)
    model = slca.load_model(FORMATS / "model-v2.h5")
    close(model.weights(), LAYERS["lateral"]["lateral"], 0)
    assert model.threshold == slca.Threshold.scad()
