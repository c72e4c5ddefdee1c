import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC

import slca_sim as slca
from slca_sim.analysis import attack
from slca_sim.analysis.adversarial.encoders import Competing, Feedforward
from slca_sim.analysis.adversarial.readout import Readout
from slca_sim.analysis.scoring import features
from slca_sim.learning.pullback import Differentiation

LAM = 0.5
# Two lone atoms on the axes. The class is the one with the larger amplitude.
AXES = slca.Layer(np.eye(3)[:2, None], LAM)
LARGER = (np.eye(2), np.zeros(2))


@pytest.mark.parametrize(("norm", "enough"), [("linf", 0.5), ("l2", np.sqrt(0.5))])
def test_it_fools_exactly_from_the_distance_to_the_boundary(norm, enough):
    x = np.array([[3.0, 2.0, 0.0], [-2.0, -3.0, 1.0]])
    short = attack(AXES, x, [0, 1], LARGER, size=0.99 * enough, norm=norm)
    beyond = attack(AXES, x, [0, 1], LARGER, size=1.01 * enough, norm=norm)
    assert (short.clean_accuracy, short.accuracy, beyond.accuracy) == (1, 1, 0)
    assert_allclose(short.x, [[2.505, 2.495, 0], [-2.495, -2.505, 1]])
    assert_allclose(short.distance, 0.99 * enough)
    assert_array_equal(beyond.predicted, [1, 0])
    assert beyond.fooled.all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_value_at_its_bound_leaves_the_whole_size_to_the_others(norm):
    result = attack(AXES, [[3.0, 2.0, 2.0]], [0], (np.diag([1, -1]), [0, 0]), size=0.4, norm=norm, bounds=(2, 3))
    assert_allclose(result.x, [[2.6, 2, 2]])


def test_a_silent_code_is_left_by_a_jump():
    result = attack(AXES, np.zeros((5, 3)), [0] * 5, ([[0, 0], [1, 1]], [0.1, 0]), size=1.0)
    assert (result.clean_accuracy, result.accuracy) == (1, 0)


def test_a_sample_that_is_wrong_already_is_not_moved():
    x = np.array([[3.0, 2.9999, 0.0]])
    assert_array_equal(attack(AXES, x, [1], LARGER, size=1.0).x, x)


@pytest.mark.parametrize("names", [["cat", "dog"], ["cat", "dog", "eel"]])
@pytest.mark.parametrize("reads", ["sigma", "a"])
def test_a_classifier_of_scikit_learn_agrees_on_the_result(names, reads):
    rng = np.random.default_rng(0)
    layer = slca.Layer(rng.normal(size=(6, 2, 4, 4)) / 4, 0.2, preprocessing=slca.Preprocessing(mean=0.5, scale=2.0))
    x = rng.random((60, 4, 4))
    labels = np.array(names)[x[:, 0, : len(names)].argmax(axis=1)]

    def features(x):
        return getattr(slca.encode(layer, x), reads).reshape(len(x), -1)

    classifier = LogisticRegression(C=100, max_iter=1000).fit(features(x), labels)
    result = attack(layer, x, labels, classifier, size=0.05, bounds=(0, 1), reads=reads, steps=10)
    assert result.clean_accuracy == classifier.score(features(x), labels)
    assert_array_equal(result.predicted, classifier.predict(features(result.x)))
    assert result.accuracy < result.clean_accuracy - 0.1
    assert np.abs(result.x - x).max() <= 0.05 + 1e-12
    assert 0 <= result.x.min() < result.x.max() <= 1


@pytest.mark.parametrize("kind", ["ridge", "sparsified"])
def test_a_classifier_may_hold_its_weights_as_a_vector_or_a_sparse_matrix(kind):
    x = np.array([[3.0, 2.0, 0.0], [2.0, 3.0, 0.0]])
    classifier = (RidgeClassifier() if kind == "ridge" else LogisticRegression()).fit(x[:, :2] - LAM, ["cat", "dog"])
    if kind == "sparsified":
        classifier.sparsify()
    result = attack(AXES, x, ["cat", "dog"], classifier, size=0.6)
    assert result.clean_accuracy == 1
    assert_array_equal(result.predicted, ["dog", "cat"])


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_rounding_to_float32_never_takes_a_sample_beyond_the_size(norm):
    layer = slca.Layer(AXES.basis.astype(np.float32), LAM)
    x = np.array([[1003, 1002, 0]], np.float32)
    result = attack(layer, x, [0], LARGER, size=1.6e-4, norm=norm, steps=5)
    assert 0 < result.distance[0] <= 1.6e-4


def test_a_lone_sample_keeps_its_shape_and_counts_as_one():
    result = attack(AXES, [3.0, 2.0, 0.0], 0, LARGER, size=0.1, steps=2)
    assert result.x.shape == (3,)
    assert "on 1 sample" in repr(result)


@pytest.mark.parametrize("kind", ["competing", "feed-forward"])
def test_the_gradient_through_a_hierarchy_and_its_readout_is_true(kind):
    rng = np.random.default_rng(1)
    shift = slca.Preprocessing(remove_dc=True, scale=2.0)
    lower = slca.ConvLayer(rng.normal(size=(3, 2, 3, 3, 1)) / 3, 0.8, padding=1, boundary="zeros", preprocessing=shift)
    upper = slca.Layer(rng.normal(size=(4, 2, 4, 4, 3)) / 7, 0.05)
    model = slca.Hierarchy([lower, upper], links=[slca.Link(pool=3, power=0.5, normalize=True)])
    encoder = Competing(model, Differentiation(tol=1e-12)) if kind == "competing" else Feedforward(model)
    readout = Readout.of((rng.normal(size=(2, 52)), 0), "sigma")
    x, direction = rng.normal(size=(2, 1, 4, 4))

    encoded = encoder(x)
    assert all(a.any() for a in encoded.codes)
    gradient = encoded.pull_back(readout.transposed(encoded.codes, np.array([[1.0, 0.0]])))
    above, below = (readout.scores(encoder(x + step * direction).codes)[0, 0] for step in (1e-5, -1e-5))
    assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-5, rel=1e-4)


def test_without_competition_the_code_is_the_thresholded_drive():
    layer = slca.Layer(np.array([[[1.0, 0]], [[0.8, 0.6]]]), LAM)
    assert_allclose(Feedforward(layer)(np.array([[2.0, 0]])).codes[0].ravel(), [1.5, 1.1])


@pytest.mark.parametrize("shape", [(5,), (9, 5), (9, 4, 5)])
def test_weights_on_pooled_amplitudes_are_spread_to_the_same_scores(shape):
    rng = np.random.default_rng(0)
    sigma = rng.random((2, *shape))
    pooled = features.pooled_over_positions(sigma)
    weights = rng.normal(size=(3, pooled.shape[1]))
    spread = features.spread_over_positions(weights, shape)
    assert_allclose(sigma.reshape(2, -1) @ spread.T, pooled @ weights.T, atol=1e-4)


def test_on_digits_the_attack_beats_noise_and_a_transferred_one_and_reaches_zero():
    x, labels = slca.load_data("digits", labels=True)
    whole = slca.load_model("mnist-slca")
    layer = slca.Layer(whole.basis[:48], whole.lam, preprocessing=whole.preprocessing)
    result = slca.evaluate(layer, x[:400], labels[:400], robust_samples=0, attack_samples=20, label_counts=[300])
    for curves in result.attacks.values():
        accuracy = {name: np.array(values) for name, values in curves.accuracy.items()}
        assert accuracy["model"][0] > 0.6
        assert [accuracy[name][-1] for name in ("model", "feed-forward", "pixels")] == [0, 0, 0]
        for weaker in ("model, random noise", "model, transferred attack"):
            assert (accuracy["model"] <= accuracy[weaker]).all()
            assert accuracy["model"].sum() < accuracy[weaker].sum()
    assert "Accuracy by L∞ attack" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["attacks"]["l2"]["sizes"][-1] == pytest.approx(7)
    assert slca.plots.evaluation(result).axes[-1].get_title("left") == "Under an L2 attack"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"readout": np.eye(2)}, "must be a pair"),
        ({"readout": (np.eye(2), [0, 0, 0])}, "bias of shape"),
        ({"readout": (np.zeros((0, 2)), 0)}, "weights of shape"),
        ({"x": np.ma.masked_less([[3.0, 2.0, 0.0]], 1)}, "attacks need every value"),
        ({"readout": (np.eye(3), 0)}, "takes 3 features, but the model's sigma has 2"),
        ({"readout": SVC(kernel="linear").fit([[0, 0], [1, 0], [0, 1]], [0, 1, 2])}, "pairs of classes"),
        ({"model": slca.Layer(np.eye(3)[None, :2], LAM)}, "Pass reads='a'"),
        ({"labels": [0, 1]}, "labels has 2 entries"),
        ({"labels": ["cat"]}, "none of the read-out's classes"),
        ({"bounds": (0, 1)}, "beyond the bounds"),
        ({"bounds": (4, 0)}, "low below high"),
        ({"norm": "l1"}, "norm must be one of"),
        ({"size": -1}, "size must be at least 0"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    arguments = {"model": AXES, "x": [[3.0, 2.0, 0.0]], "labels": [0], "readout": LARGER, "size": 0.1}
    with pytest.raises(slca.SlcaError, match=message):
        attack(**arguments | changes)
