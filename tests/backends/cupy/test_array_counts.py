"""How much the array path asks of a card, counted on the stand-in."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.cupy import conjugate
from slca_sim.backends.numpy.descent import ROUND
from tests.support.problems import close, conv_problem, unit_atoms
from tests.support.stacks import cotangents_for, deep_stack

H100 = {"warp": 32, "threads": 1024, "processors": 132}
MOST_STAGE_WORK = 15


def cost(card, job):
    """The launches, array operations and copies of a job, and how often the host waits for them."""
    work = card.work
    waits = card.ledger.waits
    job()
    return np.array([(card.work - work).total(), card.ledger.waits - waits])


def cost_of_a_step(card, job):
    """`job` takes the number of steps. Its first call leaves on the card what later ones find there."""
    job(1)
    return (cost(card, lambda: job(2)) - cost(card, lambda: job(1))).tolist()


def euler(model, x):
    options = {"method": "euler", "dt": 0.01, "save_at": 1, "record": "u", "backend": "cupy"}
    return lambda steps: slca.simulate(model, x, steps * 0.01, **options)


def shipped_hierarchy():
    return slca.load_model("mnist-lch"), slca.load_data("digits")[:1]


@pytest.mark.parametrize(("problem", "work"), [(shipped_hierarchy, 13), (deep_stack, 15)])
def test_a_stage_of_three_layers(stand_in, problem, work):
    assert cost_of_a_step(stand_in("array"), euler(*problem())) == [work, 0]
    assert work <= MOST_STAGE_WORK


def test_a_stage_with_feedback_in_both_links(stand_in):
    assert cost_of_a_step(stand_in("array"), euler(*deep_stack(feedback=0.3))) == [25, 0]


@pytest.mark.parametrize(
    ("problem", "work"), [(conv_problem, 14), (deep_stack, 54), (partial(deep_stack, feedback=0.1), 90)]
)
def test_a_stage_of_vjp_there_and_back(stand_in, problem, work):
    model, x = problem()
    cotangents = cotangents_for(model, x)

    def job(steps):
        slca.vjp(model, x, cotangents, steps=steps, dt=0.01, backend="cupy")

    assert cost_of_a_step(stand_in("array"), job) == [work, 0]


def test_encode_and_its_gradient_wait_once_a_round(stand_in):
    card = stand_in("array")
    layer, x = conv_problem(samples=1)
    work, waits = cost(card, lambda: slca.encode(layer, x, tol=1e-10, backend="cupy"))
    rounds = card.launches["shrink_groups"] // ROUND
    assert rounds > 3
    assert work <= rounds * (5 * ROUND + 7) + 25 and waits <= rounds + 4

    slca.vjp(layer, x, cotangents_for(layer, x), backend="cupy")
    iterations = card.launches["find_curvature"]
    assert iterations >= 2 * conjugate.ROUND
    assert card.launches["turn_direction"] == iterations


def test_the_energy_of_all_saved_states(stand_in):
    card = stand_in("array")
    layer, x = conv_problem(threshold="scad")
    options = {"method": "euler", "dt": 0.1, "save_at": 9, "backend": "cupy"}
    slca.simulate(layer, x, 0.1, **options)
    without = cost(card, lambda: slca.simulate(layer, x, 0.8, record="u", **options))
    scored = cost(card, lambda: slca.simulate(layer, x, 0.8, record=("u", "energy"), **options))
    assert (scored - without).tolist() == [10, 1]


def test_one_large_image_fills_the_card_in_every_kernel(stand_in):
    card = stand_in("array", **H100)
    rng = np.random.default_rng(0)
    layer = slca.ConvLayer(unit_atoms(rng, 2, 2, 4, 4, 1), lam=0.3, stride=2, padding=1)
    x = rng.standard_normal((1, 512, 512))
    options = {"method": "euler", "dt": 0.2, "save_at": 1, "record": ("u", "energy")}
    found, expected = (slca.simulate(layer, x, 0.2, backend=name, **options) for name in ("cupy", "numpy"))
    assert expected.a.any()
    close(found.u, expected.u, 1e-12)
    close(found.energy, expected.energy, 1e-12)
    assert set(card.blocks) == {"array_stage", "draw_active", "unfold", "add_costs"}
    assert min(card.blocks.values()) >= H100["processors"]


@pytest.mark.filterwarnings("ignore::slca_sim.SlcaWarning")
def test_so_it_does_for_links_feedback_and_gradients(stand_in):
    """A smaller image on smaller blocks, which the emulator runs sooner."""
    card = stand_in("array", processors=132)
    rng = np.random.default_rng(0)
    lower = slca.ConvLayer(unit_atoms(rng, 2, 1, 2, 2, 1), lam=0.3, stride=2, threshold="elastic:1")
    upper = replace(
        lower, basis=unit_atoms(rng, 2, 1, 1, 1, 2), lam=0.01, stride=1, threshold=lambda r: r * r / (1 + r)
    )
    model = slca.Hierarchy([lower, upper], links=[slca.Link(pool=3, normalize=True, feedback=0.1)])
    x = rng.standard_normal((1, 68, 68))
    slca.simulate(model, x, 0.01, rtol=0.5, save_at=1, backend="cupy")
    slca.vjp(model, x, cotangents_for(model, x), steps=1, dt=0.1, backend="cupy")
    slca.vjp(lower, x, cotangents_for(lower, x), tol=0.1, backend="cupy")
    assert len(card.blocks) == 23
    assert min(card.blocks.values()) >= 132
