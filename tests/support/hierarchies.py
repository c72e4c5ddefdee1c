"""Small random hierarchies for the tests of parsing, drawing and evaluating."""

import numpy as np

import slca_sim as slca

LINKS = {
    "plain": slca.Link(),
    "pooled": slca.Link(pool=3),
    "root": slca.Link(power=0.5, normalize=True),
    "everything": slca.Link(pool=3, power=0.5, normalize=True),
    "wide": slca.Link(pool=9, power=1.5, normalize=True),
}


def atoms(rng, *shape):
    """Unit atoms with a positive lean, so that they respond to amplitudes."""
    basis = rng.standard_normal(shape) + 0.5
    return basis / np.linalg.norm(basis.reshape(*shape[:2], -1), axis=2).reshape(*shape[:2], *[1] * (len(shape) - 2))


def stack(link=LINKS["everything"], *, channels=1, threshold="soft", preprocessing=None):
    """Three layers for 9×8 images, with uneven strides and padding, and one such image."""
    rng = np.random.default_rng(0)
    options = {"threshold": threshold, "preprocessing": preprocessing}
    layers = [
        slca.ConvLayer(atoms(rng, 3, 2, 3, 4, channels), 0.5, stride=(2, 1), padding=1, **options),
        slca.ConvLayer(atoms(rng, 4, 3, 3, 3, 3), 0.05, stride=2, padding=(1, 0), threshold=threshold),
        slca.Layer(atoms(rng, 6, 3, 3, 3, 4), 0.02, threshold=threshold),
    ]
    return slca.Hierarchy(layers, links=[link, link]), rng.random((9, 8) if channels == 1 else (9, 8, channels))


def two_by_hand():
    """Orthonormal layers with known codes: σ = (4, 2, 0) below, and one capsule of σ = 3 above.

    The top capsule's output is (3, 0, 0), so it explains 3/4 of the first child and nothing of the second.
    """
    low = slca.Layer(np.eye(6).reshape(3, 2, 6), 1.0)
    high = slca.Layer(np.array([[[1.0, 0, 0], [0, 0, 1]]]), 1.0)
    return slca.Hierarchy([low, high]), np.array([3, 4, 0, 3, 0.3, 0.4])


def bars(count):
    """Noisy 9×8 images of an upright or a level bar, and which of the two each shows."""
    rng = np.random.default_rng(1)
    x = 0.2 * rng.random((count, 9, 8))
    labels = np.arange(count) % 2
    for image, label in zip(x, labels, strict=True):
        (image.T if label else image)[rng.integers(2, 6)] += 0.8
    return x, labels


def projected_stack(*, decoder=True):
    """Three layers for 9×8 images whose links have every stage, and two such images. The second link widens."""
    rng = np.random.default_rng(0)
    layers = [
        slca.ConvLayer(atoms(rng, 3, 2, 3, 4, 1), 0.5, stride=2, padding=1),
        slca.Layer(atoms(rng, 8, 2, 7), 0.2),
        slca.Layer(atoms(rng, 3, 4, 21), 0.1),
    ]
    stages = {"power": 0.5, "normalize": True, "soften": 0.2}
    links = [
        slca.Link(blur=0.8, stride=2, projection=rng.standard_normal((7, 18)), **stages),
        slca.Link(projection=rng.standard_normal((21, 8)), **stages),
    ]
    x = rng.random((2, 9, 8))
    decoders = [None, None, rng.standard_normal((3, 4, 9, 8)) if decoder else None]
    return slca.Hierarchy(layers, links=links, decoders=decoders), x


def shapes():
    """A ring and a cross, each in a frame of 12×12."""
    rows, columns = np.abs(np.indices((12, 12)) - 5.5)
    reach = np.maximum(rows, columns)
    return np.array([(reach > 2) & (reach < 4), (np.minimum(rows, columns) < 1) & (reach < 4)], float)


def shape_detector(*, decoder=True):
    """A hierarchy made by hand, with a top capsule for each of `shapes`."""
    lowest = slca.ConvLayer(np.eye(4).reshape(2, 2, 2, 2, 1), 0.1, stride=2, info={"input_shape": (12, 12)})
    link = slca.Link(blur=0.5, normalize=True)
    templates = link.apply(slca.encode(lowest, shapes(), backend="numpy").sigma)
    top = slca.Layer(templates[:, None], 0.2)
    return slca.Hierarchy([lowest, top], links=[link], decoders=[None, shapes()[:, None] / 0.8 if decoder else None])


def scene_of(placed, size=(40, 50)):
    """From the (row, column) of each frame's corner to the index of its shape."""
    scene = np.zeros(np.add(size, 24))
    for (top, left), index in placed.items():
        frame = scene[top + 12 : top + 24, left + 12 : left + 24]
        np.maximum(frame, shapes()[index], out=frame)
    return scene[12:-12, 12:-12]
