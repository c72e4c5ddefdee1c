import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import slca_sim as slca
from slca_sim.analysis.hierarchy.decoding import encode_layers
from slca_sim.analysis.scoring import baselines, controls, probes, robustness, sources
from slca_sim.analysis.scoring.features import Pooling
from tests.support.hierarchies import bars, stack, two_by_hand

QUICK = {"backend": "numpy", "robust_samples": 0}


@pytest.fixture(scope="module")
def planted():
    """Each class lies on a circle in its own plane: no linear function of the values tells them apart, but σ does."""
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.standard_normal((24, 6)))[0].T.reshape(3, 2, 24)
    labels = np.arange(300) % 3
    turn = rng.uniform(0, 2 * np.pi, 300)
    x = 2 * np.einsum("sm,smf->sf", np.c_[np.cos(turn), np.sin(turn)], basis[labels])
    return slca.Layer(basis, 0.5), x, np.array(["cat", "dog", "eel"])[labels]


def test_scores_with_known_answers(planted):
    layer, x, labels = planted
    result = slca.evaluate(layer, x, labels, tol=1e-10, backend="numpy")
    assert result.probe["model"] == {"layer 0": {100: 1, 240: 1}}
    assert result.probe["pixels"]["pixels"][240] < 0.8  # one whole circle and half of each other one is the most
    assert result.clustering["model"]["k-means"] == 1 and result.active["model"] == {"layer 0": pytest.approx(1)}
    assert result.psnr["model"]["layer 0"] == pytest.approx(10 * np.log10(result.settings["peak"] ** 2 * 24 / 0.25))
    assert list(result.robustness) == ["noise"]
    change = result.robustness["noise"].theta_change["model"]["layer 0"]
    assert change[0] == 0 and (np.diff(change) > 0).all()


def test_test_labels_are_not_learned_from(planted):
    layer, x, labels = planted
    result = slca.evaluate(layer, x, labels, test=(x, np.roll(labels, 1)), label_counts=[300], **QUICK)
    assert result.probe["model"]["layer 0"] == {300: 0}


def test_held_out_samples_are_not_learned_from():
    x = np.random.default_rng(0).standard_normal((200, 300))
    labels = np.arange(200) % 2
    layer = slca.Layer(np.eye(300)[:2, None], 0.1)
    # With more features than samples, a probe gets right whatever it has seen.
    assert slca.evaluate(layer, x, labels, test=(x, labels), **QUICK).probe["pixels"]["pixels"][200] > 0.85
    assert slca.evaluate(layer, x, labels, **QUICK).probe["pixels"]["pixels"][160] < 0.7


def test_a_hierarchy_is_scored_alike_in_any_chunks(monkeypatch):
    model = stack()[0]
    (x, labels) = bars(60)
    whole = slca.evaluate(model, x, labels, **QUICK)
    monkeypatch.setattr(sources, "CHUNK_NEURONS", 1500)
    parts = slca.evaluate(model, x, labels, **QUICK)
    assert list(whole.probe["random"]) == ["all layers", "layer 0", "layer 1", "layer 2"] and whole.probe == parts.probe
    assert parts.active["model"] == pytest.approx(whole.active["model"])
    assert parts.psnr["model"]["layer 2"] == pytest.approx(whole.psnr["model"]["layer 2"])
    assert json.loads(json.dumps(whole.to_dict()))["format_version"] == 1


def test_the_random_control_is_at_least_as_active(planted):
    layer = slca.Layer(planted[0].basis, 1.9)
    x = planted[1][: controls.CALIBRATION_SAMPLES]
    control = controls.random_control(layer, x, 0, encode_layers)
    assert abs(np.einsum("gmf,gmf->gm", control.basis, layer.basis)).max() < 0.7 and control.lam < layer.lam
    assert_allclose(np.linalg.norm(control.basis, axis=2), 1)
    assert len(x) <= np.count_nonzero(slca.encode(control, x).sigma) < 1.2 * len(x)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_probe_nears_the_best_possible_accuracy_at_any_scale(scale):
    classes = np.arange(6000) % 2
    features = np.random.default_rng(0).standard_normal((6000, 8)).astype(np.float32)
    features[:, 0] += 2 * classes - 1
    probe = probes.Probe([scale * features[:2000]], classes[:2000])
    # Means two standard deviations apart allow Φ(1).
    assert probe.accuracy(2000, [scale * features[2000:]], classes[2000:]) == pytest.approx(0.8413, abs=0.015)


def test_a_grid_is_pooled_over_groups_that_fire_together():
    typical = np.zeros((4, 1, 1, 4), np.float32)
    typical[:2, ..., :2] = typical[2:, ..., 2] = 1  # groups 0 and 1 are twins, 2 is their rival, and 3 never fires
    features = Pooling(typical).features(np.eye(4, dtype=np.float32).reshape(4, 1, 1, 4))
    assert_allclose(features / features.max(), [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], atol=1e-6)
    assert_array_equal(Pooling(typical[:, 0, 0]).features(np.array([[4.0, 0, 9, 0]])), [[2, 0, 3, 0]])


def test_clusters_are_named_one_to_one():
    assert baselines.matched_accuracy(np.array([1, 1, 0, 0, 2, 2]), np.array([0, 0, 0, 0, 1, 2])) == 0.5


@pytest.mark.parametrize("channels", [(), (3,)])
def test_disturbances_move_the_pixels_as_named(channels):
    x = np.zeros((4, 7, 7, *channels))
    x[:, 3, 4] = 1
    shifted, turned = (robustness.disturb(x, *how, 1, 0) for how in (("shift", 2), ("rotation", 90)))
    assert [tuple(np.argwhere(one)[0][:2]) for one in shifted] == [(3, 6), (5, 4), (3, 2), (1, 4)]
    assert_allclose(turned[:2], [np.rot90(x[0]), np.rot90(x[0], -1)], atol=1e-12)
    noisy = robustness.disturb(x, "noise", 0.1, 1, 0)
    assert_array_equal(noisy, robustness.disturb(x, "noise", 0.1, 1, 0))
    assert noisy.min() == 0 and noisy.mean() == pytest.approx(x.mean() + 0.1 / np.sqrt(2 * np.pi), abs=0.015)


def test_a_turn_changes_theta_and_a_swap_changes_sigma():
    layer = two_by_hand()[0].layers[0]
    x = np.array([[3.0, 0, 0, 0, 0, 0], [0, 3, 0, 0, 0, 0], [0, 0, 3, 0, 0, 0]])
    first, turned, swapped = ([slca.encode(layer, one, backend="numpy")] for one in x)
    assert_allclose(robustness.angles(first, turned), [0, 90], atol=1e-9)
    assert_allclose(robustness.angles(first, swapped), [90, np.nan])


def test_mistakes_are_named(planted, monkeypatch):
    layer, x, labels = planted
    for given, options, message in (
        (None, {}, "labels is None"),
        (labels[1:], {}, "labels has shape"),
        (np.zeros(300), {}, "only the class"),
        (np.arange(300), {}, "300 classes"),
        (np.full(300, np.nan), {}, "non-finite"),
        (labels, {"test": x}, "test must be a pair"),
        (labels, {"test": (x, np.arange(300))}, "test has the label 0"),
        (labels, {"label_counts": [241]}, "label_counts must be at most 240"),
    ):
        with pytest.raises(ValueError, match=message):
            slca.evaluate(layer, x, given, **options)
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(slca.SlcaError, match="pip install"):
        slca.evaluate(layer, x, labels)


def test_a_removed_mean_costs_neither_the_model_nor_its_control(planted):
    layer, x, labels = planted
    centring = slca.Layer(layer.basis, layer.lam, preprocessing=slca.Preprocessing(remove_dc=True))
    offsets = np.random.default_rng(0).uniform(-9, 9, (len(x), 1))
    results = [slca.evaluate(centring, one, labels, tol=1e-10, **QUICK) for one in (x, x + offsets)]
    for source, name in (("model", "layer 0"), ("pixels", "mean image")):
        errors = [result.psnr[source][name] - 20 * np.log10(result.settings["peak"]) for result in results]
        assert errors[0] == pytest.approx(errors[1], abs=1e-4)


def test_labels_that_differ_only_in_case_get_a_warning(planted):
    layer, x, _ = planted
    with pytest.warns(slca.SlcaWarning, match="'Seven' and 'seven' differ only in case"):
        slca.evaluate(layer, x, np.resize(["seven", "Seven"], len(x)), **QUICK)


@pytest.fixture(scope="module")
def learned():
    """A small hierarchy with a learned projection and a decoder, and some small 0s and 1s."""
    x, labels = slca.load_data("digits", labels=True)
    chosen = np.flatnonzero(labels < 2)[:100]
    x = x[chosen].reshape(100, 7, 4, 7, 4).mean(axis=(2, 4))
    labels = labels[chosen]
    phases = [{"rule": "fixed-code", "updates": 5, "batch_size": 16}]
    lowest = {"groups": 3, "members": 2, "lam": 0.3, "kernel": 3, "threshold": "elastic:3", "phases": phases}
    link = {"blur": 1, "stride": 2, "power": 0.5, "normalize": True}
    top = {"groups": 4, "members": 2, "lam": 0.2, "link": link, "projection": {"slow": 4}, "phases": phases}
    recipe = {"reports": 1, "moves": {"shift": 1}, "layers": [lowest, top | {"decoder": True}]}
    return slca.train(recipe, x), x, labels


def test_the_random_control_learns_its_own_projection_and_decoder(learned):
    model, x, _ = learned
    control = controls.random_control(model, x, 0, encode_layers)
    lower, top = slca.encode(control, x, tol=1e-4)
    mean = replace(model.links[0], projection=None).apply(lower.sigma).reshape(len(x), -1).mean(axis=0)
    own, inherited = (np.linalg.norm(one.links[0].projection @ mean) for one in (control, model))
    assert own < 0.1 * inherited  # a projection is learned at right angles to the mean
    own, inherited = (np.var(x - np.tensordot(top.a, one.decoders[1], 2)) for one in (control, model))
    assert own < 0.8 * inherited

    with pytest.warns(slca.SlcaWarning, match="no recipe"):
        bare = controls.random_control(slca.Hierarchy(model.layers, links=model.links), x, 0, encode_layers)
    assert bare.links == model.links


def test_a_learned_hierarchy_is_clustered_drawn_and_attacked(learned):
    model, x, labels = learned
    result = slca.evaluate(model, x, labels, test=(x, labels), robust_samples=0, attack_samples=2, tol=1e-4)
    by_seed = result.cluster_seeds["model"]
    assert len(by_seed) == 5 and result.clustering["model"]["cluster"] == np.median(by_seed)
    alone = baselines.matched_accuracy(slca.analysis.cluster(model, x, 2).labels, labels)
    assert by_seed[0] == pytest.approx(alone, abs=0.03)
    assert "its worst seed" in str(result)

    drawn = np.tensordot(slca.encode(model, x, tol=1e-4)[1].a, model.decoders[1], 2)
    decibels = -10 * np.log10(np.mean((drawn - x) ** 2, axis=(1, 2)))
    assert result.psnr["model"]["top code alone"] == pytest.approx(decibels.mean(), abs=0.01)
    for name in ("model", "feed-forward"):
        accuracy = result.attacks["linf"].accuracy[name]
        assert accuracy[0] > 0 == accuracy[-1]
