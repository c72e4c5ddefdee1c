"""Exports of spiking and integer runs, and Neurodata Without Borders."""

import csv
import json
import sys

import numpy as np
import pynwb
import pytest
from scipy.io import loadmat

import slca_sim as slca
from tests.support.integers import plain_integer_trace
from tests.support.problems import close, conv_problem, hierarchy_problem, random_problem


@pytest.fixture
def run(tmp_path):
    options = {"dt": 0.125, "save_at": 5, "labels": ["a", "b", "c"], "out": tmp_path / "run.h5"}
    return slca.simulate(*random_problem(tau=2), 4, neuron=slca.Spiking("count", size=0.2), **options)


def test_files_of_arrays_carry_the_chosen_spikes(run, tmp_path):
    whole = np.load(slca.export_run(run, tmp_path / "a.npz"))
    assert np.array_equal(whole["a"], run.a) and np.array_equal(whole["spike_size"], run.spikes.size)
    path = slca.export_run(run, tmp_path / "a.mat", variables="spikes", samples=[2], times=slice(0.5, 3))
    expected = run.spikes[(run.spikes.sample == 2) & (run.spikes.time >= 0.5) & (run.spikes.time <= 3)]
    assert len(expected)
    for name, values in dict(expected).items():
        assert loadmat(path)[f"spike_{name}"].ravel().tolist() == values.tolist()


def test_spikes_are_a_table_of_their_own(run, tmp_path):
    with open(slca.export_run(run, tmp_path / "a.csv", variables="spikes")) as file:
        lines = list(csv.DictReader(file))
    for name, values in dict(run.spikes).items():
        assert [float(line[name]) for line in lines] == values.tolist()
    with pytest.warns(slca.SlcaWarning, match="variables='spikes'"):
        slca.export_run(run, tmp_path / "b.csv")


def test_the_test_vectors_alone_give_the_trace(tmp_path, dtype):
    layer, x = random_problem(dtype=dtype)
    options = {"dt": 1 / 8, "delay": 1 / 8, "lesions": slca.Lesion([2]), "currents": slca.Current(0.3)}
    run = slca.simulate(layer, x, 3, neuron=slca.FixedPoint(), save_at="steps", out=tmp_path / "a.h5", **options)
    file = np.load(slca.export_run(run, tmp_path / "a.npz", variables="integers", samples=[2, 0]))
    assert np.abs(file["integer_weights"]).max() in range(64, 128) and file["fraction_bits"] == 11
    for column in range(2):
        u, a = plain_integer_trace(
            weights=file["integer_weights"].tolist(),
            drive=file["integer_drive"][0, column].ravel().tolist(),
            thresholds=file["integer_thresholds"][0].tolist(),
            weight_shift=int(file["weight_shift"]),
            step_shift=int(file["step_shift"]),
            steps=24,
            delay=int(file["delay_steps"]),
        )
        assert file["integer_u"][:, column].reshape(25, -1).tolist() == u
        assert file["integer_a"][:, column].reshape(25, -1).tolist() == a and any(a[-1])


def test_nwb_has_series_and_units_in_seconds(run, tmp_path):
    path = slca.export_run(run, tmp_path / "a.nwb", tau_seconds=0.02, samples=[0, 2])
    assert pynwb.validate(path=path) == []
    with pynwb.NWBHDF5IO(path) as stream:
        file = stream.read()
        for name in ("u", "a", "energy"):
            assert np.array_equal(file.acquisition[name].data, getattr(run, name)[:, [0, 2]])
            close(file.acquisition[name].timestamps[:], 0.01 * run.t, 1e-15)
        assert file.processing["slca"]["samples"]["label"][:].tolist() == ["a", "c"]
        units = file.units.to_dataframe()
    spikes = run.spikes
    assert sum(map(len, units.spike_times)) == np.count_nonzero(spikes.sample != 1)
    for unit in units.itertuples():
        own = spikes[(spikes.sample == unit.sample) & (spikes.group == unit.group) & (spikes.member == unit.member)]
        close(unit.spike_times, 0.01 * own.time, 1e-15)
        assert unit.spike_sizes.tolist() == own.size.tolist()


@pytest.mark.parametrize(
    ("problem", "options"),
    [(conv_problem, {"neuron": slca.Spiking("delta")}), (hierarchy_problem, {})],
)
def test_nwb_holds_convolutions_and_hierarchies(problem, options, tmp_path):
    run = slca.simulate(*problem(), 1, save_at=3, backend="numpy", **options)
    with pytest.warns(slca.SlcaWarning, match="takes tau for 1 second"):
        path = slca.export_run(run, tmp_path / "a.nwb")
    assert pynwb.validate(path=path) == []
    with pynwb.NWBHDF5IO(path) as stream:
        file = stream.read()
        series = file.acquisition["u" if options else "layer_0_u"]
        assert np.array_equal(series.data[:].reshape(json.loads(series.comments)["shape"]), run.layers[0].u)
        assert "position" in file.units.colnames if options else file.units is None


@pytest.mark.parametrize(
    ("neuron", "name", "options", "message"),
    [
        (None, "a.npz", {"variables": "spikes"}, "send none"),
        ("delta", "a.npz", {"variables": "integers"}, "only a run with neuron=FixedPoint"),
        ("fixed", "a.csv", {"variables": "integers"}, "export them to .npz"),
        ("delta", "a.npz", {"tau_seconds": 1}, "is for .nwb"),
        ("delta", "a.nwb", {"tau_seconds": 0}, "greater than 0"),
    ],
)
def test_an_export_that_has_no_meaning_leaves_no_file(neuron, name, options, message, tmp_path):
    run = slca.simulate(*random_problem(), 1, neuron=neuron, backend="numpy")
    with pytest.raises(slca.SlcaError, match=message):
        slca.export_run(run, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_nwb_names_its_extra(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynwb", None)
    with pytest.raises(slca.SlcaError, match="pip install pynwb"):
        slca.export_run(run, tmp_path / "a.nwb")
