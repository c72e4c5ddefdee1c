"""Learned projections, decoders and moved copies."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.errors import ArgumentError
from slca_sim.learning.links import relearned
from slca_sim.learning.moves import moved_copies, with_copies
from slca_sim.learning.projections import learned_projection
from slca_sim.learning.recipe import MovesRecipe, ProjectionRecipe
from slca_sim.learning.samples import Samples
from tests.learning.test_resume import assert_same
from tests.support.interrupting import Tripwire

X = slca.load_data("digits")[:120, ::2, ::2]
PHASES = [{"rule": "fixed-code", "updates": 4, "batch_size": 16}]
LOWEST = {"groups": 4, "members": 2, "lam": 0.3, "kernel": 4, "stride": 2, "phases": PHASES}
MIDDLE = {"groups": 20, "members": 2, "lam": 0.1, "phases": PHASES}
TOP = {"groups": 4, "members": 3, "lam": 0.1, "phases": PHASES}
ROOT = {"power": 0.5, "normalize": True}
RECIPE = {
    "reports": 1,
    "encode_tol": 1e-4,
    "moves": {"turn": 10, "shift": 1},
    "layers": [
        LOWEST | {"afterwards": {"threshold": "elastic:3", "lam": 0.2}},
        MIDDLE | {"link": ROOT | {"blur": 1, "stride": 2}, "projection": {"slow": 6, "pictorial": 4}, "moved": True},
        TOP | {"link": ROOT, "projection": {"slow": 3, "principal": 4}, "decoder": True},
    ],
}


def samples_of(x):
    return Samples(len(x), x.shape[1:], x.reshape(len(x), -1).__getitem__)


def projection_of(values, moved, inputs, **settings):
    return learned_projection("", ProjectionRecipe(**settings), *map(samples_of, (values, moved, inputs)), lambda _: 0)


@pytest.fixture(scope="module")
def model():
    return slca.train(RECIPE, X)


@pytest.fixture
def sources():
    """Value 0 is the mean. Value 1 survives a move, value 2 is the largest, and value 3 is the input."""
    rng = np.random.default_rng(0)
    values, moved = rng.standard_normal((2, 4000, 5)) * [0.1, 1, 3, 0.5, 1] + [20, 0, 0, 0, 0]
    moved[:, 1] = values[:, 1]
    return values, moved, 7 + np.outer(values[:, 3], [1, 2])


def test_each_kind_of_direction_finds_its_source(sources):
    projection = projection_of(*sources, slow=1, principal=1, pictorial=1, pictorial_weight=0.25)
    outputs = sources[0] @ projection.T
    correlations = np.corrcoef(outputs.T, sources[0][:, 1:4].T)[:3, 3:]
    assert np.abs(np.diag(correlations)).min() > 0.99
    np.testing.assert_allclose(outputs.mean(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(outputs.std(axis=0), [1, 1, 0.25])


def test_a_silent_layer_and_moves_without_effect_are_named(sources):
    values, moved, inputs = sources
    with pytest.raises(ArgumentError, match="the layer below is silent"):
        projection_of(0 * values, moved, inputs, principal=1)
    with pytest.raises(ArgumentError, match="no move changes"):
        projection_of(values, values, inputs, slow=1)


def centres(images):
    grid = np.indices(images.shape[1:]).reshape(2, -1)
    flat = images.reshape(len(images), -1)
    return flat @ grid.T / flat.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("moves", "reach"), [({"shift": 3}, 3), ({"turn": 30}, 12 * np.sin(np.radians(15)))])
def test_a_dot_moves_as_far_as_is_asked(moves, reach):
    dots = np.zeros((400, 21, 21))
    dots[:, 9:12, 15:18] = 1
    copies = moved_copies(samples_of(dots), MovesRecipe(**moves), 0).whole().reshape(dots.shape)
    assert np.abs(centres(copies) - centres(dots)).max() == pytest.approx(reach, rel=0.05)


def test_a_copy_depends_on_its_position_alone_and_channels_move_together():
    colour = samples_of(np.stack([X, 2 * X], axis=-1))
    copies = moved_copies(colour, MovesRecipe(shear=0.3, scale=0.2, warp=1), 0)
    whole = copies.whole()
    np.testing.assert_array_equal(copies.read(np.array([7, 2])), whole[[7, 2]])
    np.testing.assert_allclose(whole[:, 1::2], 2 * whole[:, ::2])
    both = with_copies(colour, copies).whole()
    np.testing.assert_array_equal(both[::2], colour.whole())
    np.testing.assert_array_equal(both[1::2], whole)


def test_the_model_has_what_the_recipe_asks_for(model):
    assert [link.projection.shape for link in model.links] == [(10, 3 * 3 * 4), (7, 20)]
    assert (str(model.layers[0].threshold), model.layers[0].lam) == ("elastic:3", 0.2)
    assert slca.Recipe(**model.info["recipe"]) == slca.Recipe(**RECIPE)
    assert not slca.encode(model, 0 * X[:1])[-1].a.any()


def test_the_decoder_draws_nearly_as_well_as_least_squares(model):
    a = slca.encode(model, X)[-1].a.reshape(len(X), -1)
    flat = X.reshape(len(X), -1)
    best = np.linalg.norm(a @ np.linalg.lstsq(a, flat, rcond=None)[0] - flat)
    assert best <= np.linalg.norm(a @ model.decoders[-1].reshape(12, -1) - flat) < 1.02 * best


def test_a_run_resumes_to_the_same_bits(tmp_path):
    places = ("projections.py:of", "journal.py:add", "projections.py:learned_decoder")
    with Tripwire(places).armed() as survey:
        whole = slca.train(RECIPE, X, out=tmp_path / "whole.h5")
    for place in places:
        out = tmp_path / f"{survey.halfway(place)}.h5"
        with pytest.raises(KeyboardInterrupt), Tripwire(places, survey.halfway(place)).armed():
            slca.train(RECIPE, X, out=out)
        resumed = slca.train(RECIPE, X, out=out, resume=True)
        assert_same(tmp_path / "whole.h5", out)
        assert resumed.links == whole.links
        np.testing.assert_array_equal(resumed.decoders[-1], whole.decoders[-1])


def test_links_are_learned_again_for_adjusted_layers(model):
    again = relearned(
        model, X, seed=0, adjust=lambda stack: replace(stack.layers[-1], basis=stack.layers[-1].basis[::-1])
    )
    sigma = slca.encode(again, X, tol=1e-4)[0].sigma
    before = replace(again.links[0], projection=None).apply(sigma).reshape(len(X), -1)
    assert np.abs(before.mean(axis=0) @ again.links[0].projection.T).max() < 0.01
    assert np.abs(before.mean(axis=0) @ model.links[0].projection.T).max() > 0.1
    bare = relearned(slca.Hierarchy(model.layers, links=model.links, decoders=model.decoders), X, seed=0)
    assert (bare.links, bare.decoders) == (model.links, (None,) * 3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"moves": None}, r"layers\[1\].projection.slow needs moved copies"),
        ({"moves": {"shift": 0}}, "must be above 0"),
        ({"layers": [LOWEST]}, "moves is not used"),
        ({"layers": [MIDDLE | {"projection": {"slow": 2}}]}, "no layer below"),
        ({"layers": [LOWEST, LOWEST | {"projection": {"slow": 2}}]}, "without a kernel"),
        ({"layers": [LOWEST, TOP | {"projection": {}}]}, "must be above 0"),
        ({"layers": [MIDDLE, TOP | {"projection": {"slow": 20}}]}, "less than the 20 values"),
        ({"layers": [MIDDLE, TOP | {"link": {"projection": np.eye(20)}}]}, "can't be given in a recipe"),
        ({"layers": [MIDDLE, TOP | {"link": {"stride": 2}, "moved": True}]}, "no grid"),
    ],
)
def test_mistakes_in_a_recipe_are_named(change, words):
    with pytest.raises(ArgumentError, match=words):
        slca.train(RECIPE | change, X)


def test_moves_need_whole_images():
    with pytest.raises(ArgumentError, match="moves needs images"):
        slca.train(RECIPE, X.reshape(len(X), -1))
    with pytest.raises(ArgumentError, match="moves needs every value"):
        slca.train(RECIPE, X, mask=X > 0)
