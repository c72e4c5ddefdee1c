"""Feedback in the analyses, in files, and in all else that takes a hierarchy."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim import analysis, plots
from slca_sim.analysis.studies.variants import variant
from slca_sim.cli import main
from slca_sim.learning.recipe import as_recipe
from slca_sim.model.experiment import Experiment
from tests.support.problems import close, feedback_problem

FIXTURE = Path(__file__).parents[1] / "storage" / "formats" / "model-v2-feedback.h5"


@pytest.fixture(scope="module")
def problem():
    return feedback_problem((0.5, 2.0), power=0.5, soften=0.3)


@pytest.fixture(scope="module")
def run(problem):
    model, x = problem
    return slca.simulate(model, x[0], 60, save_at=601, rtol=1e-8, method="rk45")


def flat_states(run):
    return np.hstack([layer.u[:, 0].reshape(len(run.t), -1) for layer in run.layers])


@pytest.mark.parametrize("strengths", [(0.5, 2.0), (0, 2.0), (0.5, 0)])
def test_the_spectrum_is_that_of_the_whole_jacobian(strengths):
    model, x = feedback_problem(strengths, power=0.5, soften=0.3)
    run = slca.simulate(model, x[0], 5, save_at=1)
    network = Experiment(model, x[0]).ideal
    expected = np.linalg.eigvals(network.jacobian(flat_states(run)[-1]))
    found = analysis.spectrum(run)
    close(np.sort(found.eigenvalues.real), np.sort(expected.real), 1e-6)
    assert found.safe_dt["euler"] == 0
    joined = sum(network.populations[layer].operator.neurons for layer in network.coupled(1))
    assert len(analysis.spectrum(run.layers[1]).eigenvalues) == joined


def test_the_lowest_layer_settles_with_those_above(run, problem):
    model, x = problem
    found = analysis.convergence(run.layers[0], tol=0.01)
    rest = slca.simulate(model, x[0], 1e4, settle_tol=1e-10, method="rk45", save_at=1).layers[0].u[-1]
    close(found.steady_u, rest, 1e-6)
    distance = np.linalg.norm((run.layers[0].u[:, 0] - rest).reshape(len(run.t), -1), axis=1) / np.linalg.norm(rest)
    assert found.settling_time[0] == pytest.approx(run.t[distance > 0.01][-1] + 0.05, abs=0.051)
    assert np.isnan(found.gap).all()
    assert analysis.decay_rate(run.layers[0]).ratio == pytest.approx(1, abs=0.05)


def test_a_groups_forces_include_the_feedback(run, problem):
    model, x = problem
    path = analysis.group_path(run.layers[0], 0, position=(0, 0))
    experiment = Experiment(model, x[0])
    slope, _ = experiment.ideal.evaluate(flat_states(run), experiment.x_at(0.0))
    close(path.drive + path.inhibition + path.leak, slope[:, :2], 1e-10)


def test_the_report_and_the_plots_show_no_gap_that_certifies_nothing(run, tmp_path):
    report = analysis.analyze(run.layers[2])
    assert any("joint energy" in note for note in report.notes)
    [layer] = report.layers
    assert set(layer.skipped) == {"synaptic_cost", "imperfection_cost"}
    assert "feedback" in layer.skipped["synaptic_cost"]
    with pytest.raises(slca.SlcaError, match="feedback to layer 1"):
        plots.gap(run, layer=1)
    run.save(tmp_path / "run.h5")
    assert not main(["analyze", str(tmp_path / "run.h5"), "--layer", "0", "--out", str(tmp_path / "report.html")])
    assert "joint energy" in (tmp_path / "report.html").read_text()


def test_a_parse_has_the_joint_code(problem):
    model, x = problem
    top = slca.encode(model, x[0], tol=1e-8)[-1].sigma[0]
    tree = slca.parse(model, x[0], tol=1e-8)
    close(sorted(node.sigma for node in tree.roots), np.sort(top[top > 0]), 1e-6)


def test_the_transformer_keeps_the_layers_that_feed_back(problem):
    transformers = pytest.importorskip("slca_sim.sklearn")
    model, x = problem
    found = transformers.SubspaceLCA(model=model, layer=0).fit_transform(x)
    close(found, slca.encode(model, x)[0].sigma.reshape(len(x), -1), 1e-3)


@pytest.mark.parametrize(("strength", "version"), [(0, 1), (0.5, 2)])
def test_only_feedback_makes_a_file_version_2(tmp_path, strength, version):
    model, x = feedback_problem((strength, 0))
    slca.save_model(model, tmp_path / "model.h5")
    slca.simulate(model, x, 1, out=tmp_path / "run.h5")
    for path in (tmp_path / "model.h5", tmp_path / "run.h5"):
        assert slca.load_model(path).links == model.links
        with h5py.File(path) as file:
            assert file.attrs["format_version"] == version
            assert ["feedback" in link for link in json.loads(file.attrs["model"])["links"]] == [version == 2, False]


def test_a_stored_model_keeps_opening(problem):
    model, x = problem
    close(slca.encode(slca.load_model(FIXTURE), x)[0].a, slca.encode(model, x)[0].a, 1e-10)


def test_the_flag_and_the_study_key(tmp_path, monkeypatch):
    model, x = feedback_problem((0, 0))
    monkeypatch.chdir(tmp_path)
    slca.save_model(model, "model.h5")
    np.save("x.npy", x)
    assert not main(["simulate", "model.h5", "x.npy", "--t-end", "1", "--feedback", "0.5,2", "--out", "run.h5"])
    assert [link.feedback for link in slca.load_model("run.h5").links] == [0.5, 2]
    assert [link.feedback for link in variant(model, {"feedback": 3}, None).links] == [3, 3]
    with pytest.raises(slca.SlcaError, match="one for each of the model's 2 links"):
        variant(model, {"feedback": [1, 2, 3]}, None)
    with pytest.raises(slca.SlcaError, match="has one layer"):
        variant(model.layers[0], {"feedback": 1}, None)


def test_a_recipe_learns_without_feedback_and_gives_it_to_the_model():
    x = np.random.default_rng(0).standard_normal((40, 6))
    layer = {"groups": 4, "members": 1, "lam": 0.1, "phases": [{"rule": "fixed-code", "updates": 2, "batch_size": 8}]}
    recipes = [{"layers": [layer, layer | {"link": {"feedback": strength}}]} for strength in (0, 0.5)]
    plain, fed_back = (slca.train(recipe, x, progress=False, backend="numpy") for recipe in recipes)
    assert fed_back.links[0].feedback == 0.5
    assert np.array_equal(plain.layers[1].basis, fed_back.layers[1].basis)
    assert "feedback" not in as_recipe(recipes[0]).as_dict()["layers"][1]["link"]


def test_the_pytorch_module_has_the_gradient_of_vjp(problem):
    torch = pytest.importorskip("torch")
    module = pytest.importorskip("slca_sim.torch")
    model, x = problem
    given = torch.tensor(x, requires_grad=True)
    top = module.SLCA(model)(given)[-1]
    top.sum().backward()
    close(given.grad, slca.vjp(model, x, [None, None, np.ones(top.shape)]).x, 1e-8)
    assert given.grad.any()


def test_an_attack_is_judged_by_the_joint_code(problem):
    model, x = problem

    def features(inputs):
        return np.hstack([code.sigma.reshape(len(x), -1) for code in slca.encode(model, inputs, tol=1e-8)])

    weights = features(x)  # each sample is its own class
    found = analysis.attack(model, x, [0, 1], (weights, np.zeros(2)), size=0.05, steps=2)
    own_score = [(features(inputs) @ weights.T) @ [1, -1] * [1, -1] for inputs in (x, found.x)]
    assert (own_score[1] < own_score[0]).all()
