import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import slca_sim as slca
from slca_sim.analysis import cluster
from slca_sim.analysis.scoring import graph
from slca_sim.analysis.scoring.baselines import matched_accuracy
from slca_sim.analysis.scoring.clustering import clusters_by_seed
from tests.support.hierarchies import bars, stack

AXES = slca.Layer(np.eye(4)[:, None], 0.1)


def arcs(sizes):
    """Long, parallel arcs, whose ends are much further apart than the arcs are."""
    classes = np.repeat(np.arange(len(sizes)), sizes)
    turn = np.concatenate([np.linspace(0.2, 1.4, size) for size in sizes])
    return np.c_[np.cos(turn), np.sin(turn), 0.2 + 0.15 * classes, np.zeros_like(turn)], classes


@pytest.mark.parametrize("seed", range(3))
def test_long_clusters_are_found_and_numbered_by_size(seed):
    x, classes = arcs([150, 250, 200])
    found = cluster(AXES, x, 3, seed=seed, backend="numpy")
    assert_array_equal(found.labels, np.array([2, 0, 1])[classes])
    assert repr(found) == "Clusters(sizes [250, 200, 150], cut 0.000)"


def test_a_seed_gives_the_same_clusters_again():
    model = stack()[0]
    first, second = (cluster(model, bars(60)[0], 4, seed=7, backend="numpy") for _ in range(2))
    assert_array_equal(first.labels, second.labels)
    assert set(first.labels) == {0, 1, 2, 3}


def test_the_shipped_hierarchy_sorts_digits():
    x, labels = slca.load_data("digits", labels=True)
    chosen = np.flatnonzero(np.isin(labels, [0, 1, 6, 7]))[::3]
    found = cluster(slca.load_model("mnist-lch"), x[chosen], 4)
    assert matched_accuracy(found.labels, labels[chosen]) > 0.95


def test_the_cut_of_two_triangles_on_one_bridge():
    edges = np.kron(np.eye(2), 1 - np.eye(3))
    edges[2, 3] = edges[3, 2] = 1
    parts = graph.least_cut(csr_array(edges), 2, np.random.default_rng(0))
    assert matched_accuracy(parts, np.arange(6) // 3) == 1
    assert graph.normalised_cut(csr_array(edges), parts, 2) == pytest.approx(1 / 7)


def test_merging_joins_the_halves_of_a_clique():
    edges = np.kron(np.eye(3), np.ones((4, 4))) + 0.01
    merged = graph._merged(csr_array(edges), np.array([0, 0, 3, 3, 1, 1, 1, 1, 4, 4, 2, 2]), 5, 3)
    assert_array_equal(merged, np.arange(12) // 4)


def test_silence_in_an_upper_layer_joins_no_samples():
    x, classes = arcs([150, 150])
    upper = x * (np.arange(300) % 50 > 3)[:, None]
    (found,) = clusters_by_seed([x, upper, 0 * x], [], 2, [0])
    assert matched_accuracy(found.labels, classes) == 1
    assert found.cut == pytest.approx(0)


def test_samples_without_a_code_are_warned_of_and_take_no_cluster():
    x, classes = arcs([200, 150])
    with pytest.warns(slca.SlcaWarning, match=r"20 of 370 samples .* sample 350"):
        found = cluster(AXES, np.r_[x, np.zeros((20, 4))], 2, backend="numpy")
    assert_array_equal(found.labels, np.r_[classes, [0] * 20])


@pytest.mark.parametrize(("samples", "clusters"), [(2, 1), (3, 2), (12, 11), (40, 3)])
def test_few_or_identical_samples_get_labels(samples, clusters):
    found = cluster(AXES, np.ones((samples, 4)), clusters, backend="numpy")
    assert found.labels.shape == (samples,)
    assert set(found.labels) <= set(range(clusters))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clusters": 0}, "clusters must be at least 1"),
        ({"clusters": 2.5}, "clusters must be a whole number"),
        ({"clusters": 4}, "more samples than the 4"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"x": np.zeros((4, 4))}, "4 of 4 samples leave every group silent"),
        ({"x": np.ma.masked_equal(np.eye(4), 0)}, "need every value"),
        ({"model": "mnist-lch"}, "load_model"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(slca.SlcaError, match=message):
        cluster(**{"model": AXES, "x": np.eye(4), "clusters": 2, "backend": "numpy"} | changes)
