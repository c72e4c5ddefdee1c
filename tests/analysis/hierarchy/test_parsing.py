import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slca_sim as slca
from slca_sim.model.hierarchy import with_layers
from tests.support.hierarchies import LINKS, projected_stack, stack, two_by_hand

QUICK = {"tol": 1e-2, "backend": "numpy"}


def test_a_tree_with_known_answers(backend):
    tree = slca.parse(*two_by_hand(), tol=1e-12, backend=backend)
    first, second, top = tree.nodes
    assert (first.parent, second.parent, top.children, tree.roots) == (top.id, None, (first,), (top,))
    assert_allclose([first.sigma, second.sigma, top.sigma], [4, 2, 3], atol=1e-5)
    assert_allclose(first.theta, [0.6, 0.8], atol=1e-5)
    assert_allclose([first.share, first.residual, second.share, second.residual], [0.75, 0.25, 0, 1], atol=1e-5)
    assert_allclose(tree.picture(top), [1.8, 2.4, 0, 0, 0, 0], atol=1e-5)
    assert top.share == top.weight == pytest.approx(15 / 34.25, abs=1e-5)
    assert "without a parent" in str(tree)


@pytest.mark.parametrize(
    "options",
    [{"link": link} for link in LINKS.values()]
    + [
        {"channels": 3},
        {"threshold": "nonnegative"},
        {"preprocessing": slca.Preprocessing(remove_dc=True, mean=-0.2, scale=3)},
    ],
)
def test_shares_and_residual_add_up(options):
    model, image = stack(**options)
    tree = slca.parse(model, image, **QUICK)
    for layer in range(3):
        nodes = tree.layer(layer)
        assert len(nodes) > 1
        assert_allclose(sum(map(tree.picture, nodes)) + tree.unexplained(layer), image, atol=1e-12)
        assert sum(node.weight for node in nodes) + tree.residuals[layer] == pytest.approx(1, abs=1e-12)
    for node in tree.nodes:
        assert sum(node.shares.values()) + node.residual == pytest.approx(1, abs=1e-10)
        assert all(tree.nodes[key].layer == node.layer + 1 for key in node.shares)
        assert all(child.parent == node.id and child.share == max(child.shares.values()) for child in node.children)


@pytest.mark.parametrize("name", LINKS)
def test_shares_match_the_definition_spelt_out(name):
    link = LINKS[name]
    model, image = stack(link)
    tree = slca.parse(model, image, **QUICK)
    codes = slca.encode(model, image, **QUICK)
    for parent in (tree.layer(1)[0], tree.layer(2)[0]):
        sigma = codes[parent.layer - 1].sigma
        alone = np.zeros_like(codes[parent.layer].a)
        alone[0, *parent.position, parent.group] = parent.sigma * parent.theta
        output = model.layers[parent.layer].decode(alone, shape=sigma.shape[1:])[0]
        y = link.apply(sigma)[0]
        pooled = slca.Link(pool=link.pool).apply(sigma)[0]
        for child in tree.layer(parent.layer - 1):
            near = (
                *(slice(max(0, at - link.pool // 2), at + link.pool // 2 + 1) for at in child.position),
                child.group,
            )
            supplied = y[near] * child.sigma / pooled[near]
            expected = np.average(output[near] / y[near], weights=supplied)
            assert child.shares.get(parent.id, 0) == pytest.approx(expected, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("preprocessing", [None, slca.Preprocessing(mean=-0.25, scale=3)])
def test_a_layer_with_a_decoder_draws_by_itself(preprocessing):
    model, x = projected_stack()
    model = with_layers(model, [replace(model.layers[0], preprocessing=preprocessing), *model.layers[1:]])
    tree = slca.parse(model, x[0], **QUICK)
    assert tree.roots
    for node in tree.roots:
        expected = np.tensordot(node.sigma * node.theta, model.decoders[2][node.group], 1)
        assert_allclose(tree.picture(node), expected, atol=1e-12)
    assert sum(node.weight for node in tree.roots) + tree.residuals[2] == pytest.approx(1)
    blank = np.full((9, 8), preprocessing.mean if preprocessing else 0.0)
    assert slca.parse(model, blank, **QUICK).nodes == ()


def test_behind_a_projection_each_parent_gets_the_children_that_feed_it():
    """The projection adds the children in pairs, and each parent copies one of the sums."""
    low = slca.Layer(np.eye(4)[:, None], 1.0)
    high = slca.Layer(np.eye(2)[:, None], 1e-6)
    link = slca.Link(projection=[[1, 1, 0, 0], [0, 0, 1, 1]], normalize=True)
    tree = slca.parse(slca.Hierarchy([low, high], links=[link]), [2, 3, 4, 2], tol=1e-8, backend="numpy")
    shares = [[child.shares[parent] for child in tree.nodes[:4]] for parent in (4, 5)]
    assert_allclose(shares, [[1, 1, 0, 0], [0, 0, 1, 1]], atol=0.03)
    assert_allclose([child.residual for child in tree.nodes[:4]], 0, atol=1e-4)


@pytest.mark.parametrize("blur", [0, 0.8])
def test_a_parent_that_copies_its_input_explains_every_child_that_the_stride_lets_through(blur):
    low = slca.ConvLayer(np.ones((1, 1, 1, 1, 1)), 0.5)
    high = slca.Layer(np.eye(6)[:, None], 1e-7)
    model = slca.Hierarchy([low, high], links=[slca.Link(blur=blur, stride=2, power=0.5)])
    tree = slca.parse(model, 1 + np.arange(15.0).reshape(3, 5), backend="numpy")
    for child in tree.layer(0):
        is_skipped = not blur and any(place % 2 for place in child.position)
        assert child.residual == pytest.approx(float(is_skipped), abs=1e-5)


def test_the_lowest_pictures_are_the_decoded_code():
    model, image = stack()
    tree = slca.parse(model.layers[0], image, **QUICK)
    code = slca.encode(model.layers[0], image, **QUICK)
    assert len(tree.nodes) == np.count_nonzero(code.sigma)
    assert_allclose(sum(map(tree.picture, tree.roots)), model.layers[0].decode(code.a, shape=(9, 8))[0], atol=1e-12)


def test_json_holds_every_node():
    tree = slca.parse(*stack(), **QUICK)
    stored = json.loads(tree.to_json(), parse_constant=pytest.fail)
    assert stored["format_version"] == 1 and stored["roots"] == [node.id for node in tree.roots]
    for node, entry in zip(tree.nodes, stored["nodes"], strict=True):
        assert (entry["layer"], tuple(entry["position"]), entry["sigma"]) == (node.layer, node.position, node.sigma)
        assert entry["theta"] == node.theta.tolist() and entry["share"] == node.share
        assert all(stored["nodes"][child]["parent"] == node.id for child in entry["children"])


def test_a_blank_image_has_an_empty_tree():
    model, image = stack()
    tree = slca.parse(model, 0 * image, **QUICK)
    assert tree.nodes == () and tree.residuals == (0, 0, 0) and not tree.unexplained(-1).any()


def test_mistakes_are_named():
    model, image = stack()
    tree = slca.parse(model, image, **QUICK)
    other = slca.parse(*two_by_hand(), **QUICK)
    for call, message in (
        (lambda: slca.parse(model, np.stack([image, image])), "image holds 2 samples"),
        (lambda: slca.parse(model, image * np.nan), "image has a non-finite"),
        (lambda: slca.parse("mnist-lch", image), "load_model"),
        (lambda: tree.layer(3), "layer must be at most 2"),
        (lambda: tree.picture(other.nodes[0]), "node must be one of this tree's"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
