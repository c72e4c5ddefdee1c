import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from slca_sim.analysis.scoring import machine, probes
from slca_sim.analysis.scoring.features import Pooling


def blobs(count, width, distance, seed=0):
    """Three classes in turn, each of which is raised along an axis of its own."""
    classes = np.arange(count) % 3
    features = np.random.default_rng(seed).standard_normal((count, width)).astype(np.float32)
    features[np.arange(count), classes] += distance
    return features, classes


@pytest.mark.parametrize(("precision", "error"), [(machine.PRECISION, 0.05), (1e-10, 2e-3)])
def test_the_machine_is_that_of_liblinear_though_samples_are_left_out(precision, error, monkeypatch):
    monkeypatch.setattr(machine, "PRECISION", precision)
    features, classes = blobs(3000, 12, 6)
    blocks = np.split(features + 5, [2], axis=1)
    scaling = machine.Scaling([block.mean(axis=0) for block in blocks], [0.5, 2])
    signs = machine.signs_of(classes, 3)
    few = [block[:150] for block in blocks]
    start = machine.fitted(few, signs[:150], scaling, machine.Machine.blank(blocks, 3))

    solved = []
    descended = machine._descended
    monkeypatch.setattr(machine, "_descended", lambda rows, *rest: solved.append(len(rows)) or descended(rows, *rest))
    ours = machine.fitted(blocks, signs, scaling, start).scores(blocks)
    seen = (features - features.mean(axis=0)) * np.repeat([0.5, 2], [2, 10])
    theirs = LinearSVC(C=0.5, intercept_scaling=100, dual=False, tol=1e-8).fit(seen, classes).decision_function(seen)
    assert max(solved) < 2400
    assert np.linalg.norm(ours - theirs) < error * np.linalg.norm(theirs)


def test_the_closed_form_leaves_each_sample_out():
    features, classes = blobs(12, 20, 2)
    features = features.astype(np.float64)
    signs = machine.signs_of(classes, 3)
    errors = probes.left_out_errors(features @ features.T, signs)
    for index, others in enumerate(~np.eye(12, dtype=bool)):
        ridge = Ridge(fit_intercept=False).fit(features[others], signs[others])
        assert_allclose(errors[index], signs[index] - ridge.predict(features[[index]])[0], atol=1e-8)


@pytest.mark.parametrize("order", [1, -1])
def test_a_block_of_noise_does_not_drown_a_clean_one(order):
    clean, classes = blobs(1150, 3, 4)
    noise = 100 * blobs(1150, 30, 0, seed=1)[0]
    blocks = [noise, clean][::order]

    def accuracy(some):
        probe = probes.Probe([block[:150] for block in some], classes[:150])
        return probe.accuracy(30, [block[150:] for block in some], classes[150:])

    assert accuracy(blocks) > accuracy([clean]) - 0.01 > 0.97
    assert accuracy([np.hstack(blocks)]) < 0.9


@pytest.mark.parametrize("count", [30, 90, 300])
def test_a_probe_reads_no_label_beyond_its_count(count, monkeypatch):
    for name, value in {"FEW_LABELS": 30, "LEFT_OUT_LABELS": 60, "TUNING_LABELS": 120}.items():
        monkeypatch.setattr(probes, name, value)
    features, classes = blobs(600, 8, 2)
    blocks = np.split(features, 2, axis=1)
    spoiled = np.r_[classes[:count], np.zeros(600 - count, int)]
    scores = [probes.Probe(blocks, one).machine(0, count).scores(blocks) for one in (classes, spoiled)]
    assert_allclose(*scores)
    assert np.mean(scores[0].argmax(axis=1) == classes) > 0.75


def test_a_dense_code_is_not_pooled_into_one_group():
    rng = np.random.default_rng(0)
    shared = rng.random((400, 1, 1, 1))
    likeness = Pooling((2 * shared + rng.random((400, 1, 1, 16))) ** 2).likeness  # every correlation is 0.8
    assert likeness[~np.eye(16, dtype=bool)].mean() == pytest.approx(0.8**16, rel=0.25)


def test_features_with_a_few_steep_directions_take_few_steps(monkeypatch):
    features, classes = blobs(2000, 60, 2)
    features[:, 3:13] *= np.geomspace(3, 100, 10, dtype=np.float32)
    signs = machine.signs_of(classes, 3)
    scaling = machine.Scaling([features.mean(axis=0)], [1.0])

    def loss():
        found = machine.fitted([features], signs, scaling, machine.Machine.blank([features], 3))
        return machine.losses(found.scores([features]), signs).sum()

    least = loss()
    monkeypatch.setattr(machine, "MOST_STEPS", 15)
    assert loss() < 1.01 * least
    monkeypatch.setattr(machine, "STEEP_DIRECTIONS", 1)
    assert loss() > 1.5 * least
