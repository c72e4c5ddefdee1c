"""What a run on a clock costs: the analysis, its figures, the report, the commands and sweeps."""

import json

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import analysis, plots
from slca_sim.cli import main
from slca_sim.plots import style
from tests.support.problems import P_ENERGY, P_X, close, conv_problem, p_layer, random_problem

DELTA = {"neuron": slca.Spiking("delta", size=1 / 8), "dt": 1 / 32}
CLOCKS = {"spikes": DELTA, "integers": {"neuron": slca.FixedPoint()}, "delay": {"delay": 0.1}}


def test_the_cost_on_p_is_known():
    cost = analysis.spike_cost(slca.simulate(p_layer(), P_X, 100, **DELTA))
    a = np.array([2.375, 3.125, 0, 0])
    energy = ((P_X - a) ** 2).sum() / 2 + np.linalg.norm(a)
    assert cost.excess[[0, -1], 0] == pytest.approx([12.625 / P_ENERGY - 1, energy / P_ENERGY - 1], rel=1e-6)
    assert cost.spikes[[0, -1], 0].tolist() == [0, 44]
    assert not cost.operations.any()  # orthonormal atoms have no synapses


def test_counts_follow_the_spikes_and_the_weights_even_after_resuming():
    layer, x = conv_problem(stride=2)
    whole = slca.simulate(layer, x, 2, save_at=5, **DELTA)
    cost = analysis.spike_cost(whole, samples=[1])
    own = whole.spikes[whole.spikes.sample == 1]
    synapses = (np.abs(layer.weights(shape=x.shape[1:])) > 1e-6).sum(axis=0).reshape(-1, 2, 2)
    sent = own.time <= whole.t[:, None]
    assert cost.messages[:, 0].tolist() == sent.sum(axis=1).tolist()
    assert cost.spikes[:, 0].tolist() == (sent @ np.abs(8 * own.size)).tolist()
    assert cost.operations[:, 0].tolist() == (sent @ synapses[own.position, own.group, own.member]).tolist()

    rest = slca.simulate(layer, x, 2, save_at=3, resume=slca.simulate(layer, x, 1, **DELTA))
    assert analysis.spike_cost(rest, samples=[1]).operations.tolist() == cost.operations[2:].tolist()
    lean = analysis.spike_cost(slca.simulate(layer, x, 2, save_at=5, record="energy", **DELTA), samples=[1])
    assert np.isnan(lean.operations[:-1]).all() and lean.operations[-1] == cost.operations[-1]


def test_the_least_energy_is_that_of_the_last_input_lam_and_mask():
    layer, x = random_problem(preprocessing=slca.Preprocessing(remove_dc=True))
    mask = np.array([1, 0, 1, 0.5, 1, 1, 1])
    changes = {"lam_schedule": [(1, 0.3)], "mask": mask, "save_at": 4}
    cost = analysis.spike_cost(slca.simulate(layer, slca.Frames([x, 2 * x], [0, 2]), 3, **DELTA, **changes))
    last = slca.Layer(layer.basis, 0.3, preprocessing=layer.preprocessing)
    close(cost.least_energy, slca.encode(last, 2 * x, mask=mask, tol=1e-9).energy, 1e-8)
    assert np.isnan(cost.excess[:2]).all() and (cost.excess[2:] > 0).all()


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(
    "name", ["convergence", "switches", "spectrum", "decay_rate", "group_path", "synaptic_cost", "imperfection_cost"]
)
def test_an_analysis_of_the_ode_refuses_a_run_on_a_clock(name, clock):
    with pytest.raises(slca.SlcaError, match="does not follow the ODE"):
        getattr(analysis, name)(slca.simulate(p_layer(), P_X, 1, **CLOCKS[clock]))


def test_what_needs_the_other_kind_of_run_says_so():
    with pytest.raises(slca.SlcaError, match="no finer run"):
        analysis.work_precision(p_layer(), P_X, 1, methods="euler", delay=0.1)
    with pytest.raises(slca.SlcaError, match="synaptic_cost counts"):
        analysis.spike_cost(slca.simulate(p_layer(), P_X, 1, backend="numpy"))


def test_the_figures_show_the_spikes():
    run = slca.simulate(*random_problem(), 4, record_groups=[5, 1, 2], **DELTA)
    own = run.spikes[run.spikes.sample == 1]
    raster = plots.spike_raster(run, sample=1)
    assert sorted(np.concatenate([line.get_xdata() for line in raster.axes[0].lines])) == own.time.tolist() != []
    rates = plots.spike_rates(run, sample=1)
    assert rates.axes[0].patches[0].get_data().values.sum() == pytest.approx(np.abs(8 * own.size).sum() / 4)
    silent = plots.spike_raster(slca.simulate(p_layer(), 0 * P_X, 1, **DELTA))
    assert silent.axes[0].texts[0].get_text() == "no neuron fires"
    for figure in (raster, rates, silent):
        style.close(figure)


@pytest.fixture
def problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slca.save_model(p_layer(), "p.h5")
    np.save("x.npy", P_X[None])


@pytest.mark.parametrize(
    ("flags", "described", "sections"),
    [
        ("--neuron delta:0.125", "44 spikes", ["Quality and its cost", "Spikes"]),
        ("--neuron fixed:12:6", "12-bit states and 6-bit weights", ["Quality and its cost"]),
        ("--delay 0.0625", "0.0625, as 2 steps", ["Quality and its cost"]),
    ],
)
def test_the_commands_take_a_run_on_a_clock(problem, capsys, tmp_path, flags, described, sections):
    assert main(f"simulate p.h5 x.npy --dt 0.03125 --t-end 5 {flags} --out first.h5".split()) == 0
    assert main(["simulate", "--resume", "first.h5", "--t-end", "20", "--out", "a.h5"]) == 0
    capsys.readouterr()
    assert main(["info", "a.h5"]) == 0 and described in capsys.readouterr().out
    assert main(["plot", "a.h5", "--figure", "overview,spike_cost"]) == 0 and main(["analyze", "a.h5"]) == 0
    page = (tmp_path / "a-report.html").read_text("utf-8")
    assert [part.partition("<")[0] for part in page.split("<h3>")[1:]] == sections
    (layer,) = json.loads((tmp_path / "a-report.json").read_text("utf-8"))["layers"]
    assert 0 <= layer["spike_cost"]["excess"][-1][0] < 1e-3 and layer["convergence"] is None


STUDY = """
[settings]
model = "p.h5"
data = "x.npy"
t_end = 20
dt = 0.03125
[[grid]]
neuron.code = "delta"
neuron.size = [0.125, 0.5]
[[grid]]
neuron = ["count", "fixed:12", false]
method = "euler"
delay = 0.0625
[[grid]]
neuron.state_bits = [8]
"""


def test_a_sweep_takes_codes_sizes_bits_and_delays(problem, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    table = analysis.sweep("study.toml", workers=0).table
    assert table["status"].tolist() == ["finished"] * 6
    assert table["spikes"][[0, 2]].tolist() == [44, 48 + 64] and table["spikes"][1] < 44
    assert np.isnan(table["messages"]).tolist() == [False] * 4 + [True, False]
    assert table["saturations"][[3, 5]].tolist() == [0, 0]
    close(table["excess_energy"], table["energy"] / P_ENERGY - 1, 1e-6)
    assert table["excess_energy"][5] > table["excess_energy"][3]

    (tmp_path / "study.toml").write_text(STUDY.replace('"count"', '"rate"'))
    with pytest.raises(slca.SlcaError, match="groups of one"):
        analysis.sweep("study.toml", workers=0)
