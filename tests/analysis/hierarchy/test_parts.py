"""Reconstructions from each layer, steering and the atlas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slca_sim as slca
from slca_sim.analysis import atlas, reconstruct, steer
from tests.support.hierarchies import LINKS, atoms, projected_stack, stack, two_by_hand

QUICK = {"tol": 1e-2, "backend": "numpy"}


def lossless(link):
    """A hierarchy whose upper layer copies its input, and sparse images for it."""
    low = slca.ConvLayer(np.eye(4).reshape(2, 2, 2, 2, 1), 0.1, stride=2)
    high = slca.ConvLayer(np.eye(2).reshape(2, 1, 1, 1, 2), 1e-6)
    x = np.zeros((2, 16, 16))
    x[0, 4:6, 10:12] = [[0.9, 0.2], [0.4, 0.7]]
    x[1, 10:12, 4:6] = [[0.1, 1.0], [0.8, 0.3]]
    return slca.Hierarchy([low, high], links=[link]), x


@pytest.mark.parametrize(("name", "error"), [("plain", 1e-4), ("root", 1e-4), ("pooled", 0.1), ("everything", 0.1)])
def test_a_lossless_upper_layer_draws_what_the_lowest_does(name, error):
    model, x = lossless(LINKS[name])
    low, high, alone, swapped = reconstruct(model, x, backend="numpy")
    assert_allclose(high.images, low.images, atol=error)
    assert_allclose(low.psnr, -10 * np.log10(((low.images - x) ** 2).mean(axis=(1, 2))))
    assert (high.psnr > alone.psnr).all() and (high.psnr > swapped.psnr + 10).all()


def test_an_upper_layer_is_not_told_the_amplitudes_that_it_misses():
    model, x = two_by_hand()
    low, high = reconstruct(model, x, tol=1e-12, backend="numpy")
    assert_allclose(low.images[0], [2.4, 3.2, 0, 2, 0, 0], atol=1e-5)
    assert_allclose(high.images[0], np.sqrt(20) * np.array([0.6, 0.8, 0, 0, 0, 0]), atol=1e-5)


def test_the_top_code_alone_knows_no_lower_theta():
    model, x = two_by_hand()
    *_, high, alone, _ = reconstruct(model, [x, x[[1, 0, 2, 3, 4, 5]]], tol=1e-12, backend="numpy")
    assert_allclose(alone.images[0], alone.images[1], atol=1e-5)
    assert abs(high.images[0] - high.images[1]).max() > 0.5


def test_a_projection_that_loses_nothing_is_undone():
    model, x = two_by_hand()
    projection = np.array([[1.0, 2, 0], [0, -1, 1], [1, 0, 3], [-2, 1, 1]])
    link = slca.Link(power=0.5, normalize=True, projection=projection)
    copying = slca.Hierarchy([model.layers[0], slca.Layer(np.eye(4)[:, None], 1e-6)], links=[link])
    low, high = reconstruct(copying, x, backend="numpy")
    assert_allclose(high.images, low.images, atol=1e-3)


def test_a_smooth_image_comes_back_through_a_blur_and_a_stride():
    unit = np.ones((1, 1, 1, 1, 1))
    model = slca.Hierarchy([slca.ConvLayer(unit, 1e-6)] * 2, links=[slca.Link(blur=1, stride=2)])
    rows, columns = np.indices((15, 18))
    image = np.exp(-((rows - 6) ** 2 + (columns - 10) ** 2) / 12)
    assert_allclose(reconstruct(model, image, backend="numpy")[1].images[0], image, atol=0.05)


def test_a_decoder_draws_the_top_code_alone():
    model, x = projected_stack()
    expected = np.tensordot(slca.encode(model, x, **QUICK)[2].a, model.decoders[2])
    *_, top, alone, _ = reconstruct(model, x, **QUICK)
    assert_allclose([top.images, alone.images], [expected, expected], atol=1e-12)
    assert "decoder" in top.uses and expected.any()
    with pytest.raises(slca.SlcaError, match=r"shape \(10, 8\), but the decoder of layer 2 draws \(9, 8\)"):
        reconstruct(model, np.ones((10, 8)), **QUICK)


def blob(*, across=0.0, down=0.0, width=2.0, height=3.0, slant=0.0):
    rows, columns = np.indices((21, 21)) - 10.0
    return np.exp(-(((rows - down) / height) ** 2 + ((columns - across + slant * rows) / width) ** 2) / 2)


CHANGES = {"slant": 0.1, "width": 2.1, "height": 3.1, "across": 0.2, "down": 0.2}


def blob_capsule():
    """One capsule whose subspace holds a blob and its five deformations, in no particular order."""
    spanning = np.array([blob().ravel(), *(blob(**{pose: value}).ravel() for pose, value in CHANGES.items())])
    mixed = np.random.default_rng(0).standard_normal((6, 6)) @ spanning
    return slca.Layer(np.linalg.qr(mixed.T)[0].T.reshape(1, 6, 21, 21), 0.01)


@pytest.mark.parametrize("pose", CHANGES)
def test_a_named_direction_deforms_the_picture_that_way(pose):
    before, after = steer(blob_capsule(), blob(), direction=pose, angles=[-5, 5], backend="numpy").images
    expected = (blob(**{pose: CHANGES[pose]}) - blob()).ravel()
    expected -= blob().ravel() * np.vdot(blob(), expected) / np.vdot(blob(), blob())  # a turn keeps the length
    assert np.corrcoef((after - before).ravel(), expected)[0, 1] > 0.98


def test_among_other_samples_the_turn_follows_their_variation():
    among = [blob(down=down) for down in np.linspace(-0.3, 0.3, 9)]
    before, after = steer(blob_capsule(), blob(), among=among, angles=[-5, 5], backend="numpy").images
    assert abs(np.corrcoef((after - before).ravel(), (among[-1] - among[0]).ravel())[0, 1]) > 0.99
    with pytest.raises(slca.SlcaError, match="among has 2 uses of group 0, but at least 6"):
        steer(blob_capsule(), blob(), among=among[:2], backend="numpy")


def test_steering_the_lowest_layer_rotates_its_code():
    model, x = two_by_hand()
    turn = steer(model, x, layer=0, angles=[0, 90, 180], tol=1e-12, backend="numpy")
    assert_allclose(turn.images[:, :2], [[2.4, 3.2], [3.2, -2.4], [-2.4, -3.2]], atol=1e-5)
    assert_allclose(turn.images[:, 2:], [[0, 2, 0, 0]] * 3, atol=1e-5)


@pytest.mark.parametrize("layer", [1, 2])
def test_steering_starts_from_the_reconstruction_and_keeps_theta_unit(layer):
    model, image = stack()
    first, second = (steer(model, image, layer=layer, direction=way, angles=[0, 17, -17], **QUICK) for way in (0, 1))
    assert_allclose(first.images[0], reconstruct(model, image, **QUICK)[layer].images[0], atol=1e-10)
    assert_allclose(first.theta @ first.theta[0], np.cos(np.radians(first.angles)))
    assert_allclose(np.linalg.norm(first.theta, axis=1), 1)
    assert np.linalg.norm(first.images[1] - first.images[2]) > np.linalg.norm(second.images[1] - second.images[2]) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 0, "capsule": 2}, "is silent for this image"),
        ({"layer": 0, "capsule": (0, 0, 0)}, "capsule must be a group's number"),
        ({"capsule": 1}, "capsule must be at most 0"),
        ({"direction": 1}, "direction must be at most 0"),
        ({"direction": "slope"}, "direction must be one of slant"),
        ({"direction": "slant"}, "is for images"),
        ({"angles": []}, "angles must be a list"),
        ({"layer": 2}, "layer must be at most 1"),
    ],
)
def test_steering_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        steer(*two_by_hand(), backend="numpy", **options)


def test_the_atlas_aligns_a_part_wherever_it_was_used():
    patch = np.array([[0.6, 0], [0, 0.8]])
    low = slca.ConvLayer(np.stack([patch, patch[::-1]]).reshape(2, 1, 2, 2, 1), 0.5, stride=2)
    high = slca.ConvLayer(np.array([1.0, 0]).reshape(1, 1, 1, 1, 2), 0.25)
    x = np.zeros((3, 6, 8))
    x[0, :2, :2] = 2 * patch
    x[1, 4:, 2:4] = 3 * patch
    lowest, top = atlas(slca.Hierarchy([low, high], links=[slca.Link()]), x, tol=1e-12, backend="numpy")
    assert_allclose(lowest.pictures, [2 * patch, 0 * patch], atol=1e-5)
    assert_allclose(lowest.usage, [2 / 3, 0])
    assert_allclose(top.pictures, [1.75 * patch], atol=1e-5)


def strided():
    rng = np.random.default_rng(0)
    layers = [slca.ConvLayer(atoms(rng, 3, 2, 3, 3, 1), 0.5), slca.ConvLayer(atoms(rng, 2, 2, 2, 2, 3), 0.05)]
    return slca.Hierarchy(layers, links=[slca.Link(blur=0.6, stride=3)]), rng.random((20, 19))


@pytest.mark.parametrize("problem", [stack, strided, projected_stack])
def test_the_atlas_loses_nothing_outside_a_receptive_field(problem):
    model, x = problem()
    image = x[0] if x.ndim == 3 else x
    tree = slca.parse(model, image, **QUICK)
    for layer, page in enumerate(atlas(model, image, **QUICK)):
        node = max(tree.layer(layer), key=lambda node: node.sigma)
        assert abs(page.pictures[node.group]).sum() == pytest.approx(abs(tree.picture(node)).sum())


def test_pictures_get_back_each_images_own_mean():
    layer = slca.load_model("natural-slca")
    patches = slca.load_data("photos")[0][:64, :64].reshape(4, 16, 4, 16).swapaxes(1, 2).reshape(16, 16, 16)
    drawn = reconstruct(layer, patches)[0]
    assert drawn.psnr.mean() > 22
    assert "own mean" in drawn.uses
    assert_allclose(drawn.images.mean(axis=(1, 2)), patches.mean(axis=(1, 2)), atol=1e-3)
    busiest = patches[patches.std(axis=(1, 2)).argmax()]
    assert_allclose(steer(layer, busiest).images.mean(axis=(1, 2)), busiest.mean(), atol=1e-3)
