"""`detect`, with a hierarchy made by hand for two shapes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slca_sim as slca
from slca_sim.analysis import detect
from slca_sim.analysis.hierarchy.windows import WindowReader
from slca_sim.model.hierarchy import with_feedback, with_layers
from tests.support.hierarchies import projected_stack, scene_of, shape_detector, shapes, stack

NUMPY = {"backend": "numpy"}
SCENES = {
    "apart": ({(2, 4): 0, (24, 10): 1, (8, 32): 1}, (40, 50)),
    "between the strides": ({(3, 4): 0, (22, 31): 1}, (41, 47)),
    "frames that overlap": ({(10, 10): 0, (10, 20): 1}, (40, 50)),
    "in the corners": ({(-2, -2): 0, (30, 40): 1}, (40, 50)),
    "smaller than a window": ({(-2, -2): 1}, (8, 8)),
    "across the survey's blocks": ({(4, 88): 0, (4, 200): 1}, (20, 230)),
}


@pytest.mark.parametrize("name", SCENES)
def test_each_object_is_found_once_where_it_is(name):
    placed, size = SCENES[name]
    objects = detect(shape_detector(), scene_of(placed, size), **NUMPY)
    found = sorted((*np.round(one.center, 1), one.group) for one in objects)
    assert_allclose(found, sorted((top + 5.5, left + 5.5, index) for (top, left), index in placed.items()), atol=0.6)
    assert [one.sigma for one in objects] == sorted((one.sigma for one in objects), reverse=True)


@pytest.mark.parametrize("model", [shape_detector(decoder=False), with_feedback(shape_detector(), [0.05])])
def test_a_model_needs_no_decoder_and_may_have_feedback(model):
    objects = detect(model, scene_of({(2, 4): 0, (24, 10): 1}), **NUMPY)
    assert sorted((*one.center, one.group) for one in objects) == [(7.5, 9.5, 0), (29.5, 15.5, 1)]


def test_a_tree_is_that_of_the_object_without_its_neighbour():
    scene = scene_of({(10, 10): 0, (10, 18): 1})
    kept = scene.copy()
    ring = next(one for one in detect(shape_detector(), scene, **NUMPY) if one.group == 0)
    assert ring.corner == (10, 10) and ring.sigma == ring.tree.roots[0].sigma
    assert_allclose(ring.tree.image[:, :-1][:4], shapes()[0][:, :-1][:4])
    assert scene[10:22, 21].any() and not ring.tree.image[:, -1].any()
    assert (scene == kept).all()


@pytest.mark.parametrize(
    "scene",
    [np.zeros((30, 30)), np.zeros((1, 1)), 0.05 * scene_of({(4, 4): 0}), np.random.default_rng(0).random((30, 30))],
    ids=["blank", "one pixel", "below the threshold", "noise"],
)
def test_a_scene_without_objects_gives_none(scene):
    assert detect(shape_detector(), scene, **NUMPY) == []


def test_a_window_gets_the_picture_that_it_would_get_alone():
    """With a blank margin round it, sharing the lowest layer's code changes nothing."""
    model, x = projected_stack()
    image = np.zeros((9, 8))
    image[3:6, 3:5] = 3 * x[0, :3, :2]
    scene = np.pad(image, ((4, 8), (6, 2)))
    readings = WindowReader(model, tol=1e-10, **NUMPY).read(scene, np.array([[0, 0], [2, 3], [5, 4]]))
    expected = slca.analysis.reconstruct(model, image, tol=1e-10, **NUMPY)[2].images[0]
    assert_allclose(readings.pixels[1], image)
    assert_allclose(readings.pictures[1], expected, atol=0.05 * abs(expected).max())


def test_the_shipped_model_finds_three_digits():
    corners = np.array([(0, 3), (17, 33), (4, 62)])
    digits = slca.load_data("digits")[:3]
    scene = np.zeros((45, 91), np.float32)
    for digit, (top, left) in zip(digits, corners, strict=True):
        scene[top : top + 28, left : left + 28] = digit
    centers = [one.center for one in detect(slca.load_model("mnist-capsules"), scene)]
    assert_allclose(sorted(centers, key=lambda center: center[1]), corners + 14, atol=2)


def test_colour():
    grey = shape_detector()
    lowest = replace(grey.layers[0], basis=np.repeat(grey.layers[0].basis, 3, axis=-1) / 3**0.5, info={})
    decoder = np.repeat(grey.decoders[1][..., None], 3, axis=-1)
    model = slca.Hierarchy([lowest, grey.layers[1]], links=grey.links, decoders=[None, decoder])
    (found,) = detect(model, scene_of({(6, 8): 1}, (24, 24))[..., None] * [1, 0.8, 0.9], **NUMPY)
    assert_allclose(found.center, (11.5, 13.5))


def test_mistakes_are_named():
    model = shape_detector()
    scene = scene_of({(2, 4): 0})
    for call, message in (
        (lambda: detect(model.layers[0], scene), "model must be a hierarchy whose"),
        (lambda: detect(with_layers(model, model.layers[:1]), scene), "top layer is dense"),
        (lambda: detect(stack()[0], scene), "does not say how large an object is"),
        (lambda: detect(model, [scene, scene]), "image holds 2 samples"),
        (lambda: detect(model, scene * np.nan), "image has a non-finite"),
        (lambda: detect(model, np.ma.masked_equal(scene, 0)), "image has masked entries"),
        (lambda: detect(model, np.dstack([scene] * 3)[None]), "image has shape"),
        (lambda: detect(model, scene, least_match=1.5), "least_match is a correlation"),
    ):
        with pytest.raises(slca.SlcaError, match=message):
            call()
