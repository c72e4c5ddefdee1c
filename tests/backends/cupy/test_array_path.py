"""The array path's kernels against the NumPy reference, on networks that have many features at once."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import get_backend, paths
from slca_sim.backends.cupy import CupyBackend, backward, convolution, descent, energy
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.errors import SlcaError
from slca_sim.model.experiment import Experiment
from tests.support.problems import close, conv_problem, rounding, signal_hierarchy_problem
from tests.support.stacks import bounded_stack, cotangents_for, deep_stack, soft_mask, with_own_weights
from tests.support.thresholds import OWN

STACKS = {
    "projected": deep_stack,
    "not normalised": lambda **options: deep_stack(normalize=False, **options),
    "own weights": lambda **options: with_own_weights(*deep_stack(**options)),
    "zeros": lambda **options: bounded_stack("zeros", **options),
    "periodic": lambda **options: bounded_stack("periodic", **options),
}
every_stack = pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)
CONVEX = ["soft", "nonnegative", "elastic:2", "smooth", "saturating", "irrational kink"]

# The stand-in's blocks are so small that each of these samples takes several.
CARDS = [pytest.param("stand_in-array", marks=pytest.mark.stand_in), pytest.param("gpu-array", marks=pytest.mark.gpu)]
pytestmark = [pytest.mark.parametrize("backend", CARDS, indirect=True), pytest.mark.usefixtures("backend")]


def both(function, *arguments, **options):
    return (function(*arguments, backend=name, **options) for name in ("cupy", "numpy"))


def same_gradients(found, expected, tolerance):
    close(found.x, expected.x, tolerance)
    for name in ("basis", "lam"):
        ours, theirs = (getattr(one, name) for one in (found, expected))
        for mine, reference in zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]:
            assert np.any(reference)
            close(mine, reference, tolerance)


@every_stack
@pytest.mark.parametrize(
    ("feedback", "stepping", "tolerance"),
    [(0.1, {"method": "rk4", "dt": 0.15}, 1e-11), (0, {"method": "rk23", "rtol": 3e-2}, 1e-8)],
    ids=["fixed, with feedback", "adaptive"],
)
def test_a_masked_hierarchy_steps_as_the_reference_does(stack, feedback, stepping, tolerance):
    model, x = stack(feedback=feedback)
    found, expected = both(slca.simulate, model, x, 1.5, mask=soft_mask(x), save_at=7, **stepping)
    for ours, theirs in zip(found.layers, expected.layers, strict=True):
        assert theirs.active[-1].any()
        close(ours.u, theirs.u, tolerance)
        close(ours.energy, theirs.energy, tolerance)
    assert found.stats.steps.tolist() == expected.stats.steps.tolist()


@every_stack
@pytest.mark.parametrize(
    ("method", "precision", "feedback"), [("euler", "float32", 0.1), ("heun", "float64", 0.1), ("rk4", "float64", 0)]
)
def test_vjp_through_steps_is_the_references(stack, method, precision, feedback):
    model, x = stack(dtype=precision, feedback=feedback)
    options = {"steps": 10, "dt": 0.15, "method": method, "mask": soft_mask(x)}
    same_gradients(*both(slca.vjp, model, x, cotangents_for(model, x), **options), 20 * rounding(precision))


@pytest.mark.parametrize("stages", [{}, {"normalize": True, "soften": 0.6}], ids=["linear", "no power"])
def test_vjp_on_signals_is_the_references(stages):
    model, x = signal_hierarchy_problem()
    model = slca.Hierarchy(model.layers, links=[slca.Link(pool=3, feedback=0.2, **stages)])
    same_gradients(*both(slca.vjp, model, x, cotangents_for(model, x), steps=10, dt=0.15), 1e-10)


def test_vjp_takes_again_the_batches_that_it_could_not_keep(monkeypatch):
    monkeypatch.setattr(backward, "MOST_NUMBERS", 1)
    monkeypatch.setattr("slca_sim.learning.pullback.KEPT_BYTES", 30_000)  # one sample's tape
    model, x = deep_stack()
    same_gradients(*both(slca.vjp, model, x, cotangents_for(model, x), steps=10, dt=0.15), 1e-10)


@pytest.mark.parametrize("threshold", ["soft", "nonnegative", "elastic:2", "smooth"])
def test_vjp_at_rest_is_the_references(threshold):
    layer, x = conv_problem(stride=2, padding=1, threshold=OWN.get(threshold, threshold), lam=[0.7, 0.9])
    mask = 0.5 + soft_mask(x) / 2
    same_gradients(*both(slca.vjp, layer, x, cotangents_for(layer, x), mask=mask), 1e-7)


def test_a_steady_state_with_no_derivative_is_reported():
    atom = np.array([0.6, 0.8]).reshape(1, 1, 2)
    twins = slca.ConvLayer(np.tile(atom, (2, 1, 1, 1, 1)), lam=1.0)
    with pytest.warns(slca.SlcaWarning):
        found = slca.vjp(twins, np.array([5 * atom, 0.1 * atom]), np.reshape([1.0, -1.0], (1, 1, 2, 1)), backend="cupy")
    assert found.converged.tolist() == [False, True]


@pytest.mark.parametrize("threshold", ["soft", "nonnegative", "hard", "garrote", "sigmoid:6", "clipped"])
def test_the_gradient_of_the_energy_is_the_references(threshold):
    layer, x = conv_problem(threshold=OWN.get(threshold, threshold), lam=[0.4, 0.7])
    rule = "fixed-code" if threshold == "hard" else "unrolled"
    found, expected = both(slca.basis_gradient, layer, x, steps=6, dt=0.15, loss="energy", rule=rule, mask=soft_mask(x))
    assert found[0] == pytest.approx(expected[0], rel=1e-11)
    assert expected[1].any()
    close(found[1], expected[1], 1e-9)


def test_steps_that_overflow_are_refused():
    layer, x = conv_problem()
    strong = replace(layer, basis=(30 * layer.basis).astype(np.float32))
    with pytest.raises(SlcaError, match="dt"):
        slca.basis_gradient(strong, x, steps=30, dt=0.5, backend="cupy")
    with pytest.raises(SlcaError, match="dt"):
        slca.vjp(strong, x, cotangents_for(strong, x), steps=30, dt=0.5, backend="cupy")


@pytest.mark.parametrize("threshold", CONVEX)
@pytest.mark.parametrize("boundary", ["zeros", "periodic"])
def test_the_energy_and_the_gap_are_the_models(threshold, boundary):
    model, x = bounded_stack(boundary)
    experiment = Experiment(replace(model.layers[0], threshold=OWN.get(threshold, threshold)), x, mask=soft_mask(x))
    (population,) = experiment.ideal.populations
    rows = experiment.x_at(0.0)
    a = population.activate(population.drive(rows)) / 4
    on_card = LayerOnCard(get_backend("cupy").card, population, energy.DOUBLE)
    found = energy.certificate(on_card, on_card.card.upload(a), on_card.seen(rows))
    expected = population.certificate(a, rows)
    assert expected.gap.min() > 1e-3 and a.any()
    close(found.energy, expected.energy, 1e-12)
    close(found.gap, expected.gap, 1e-10)
    close(found.correlation.get(), expected.correlation, 1e-12)


@pytest.mark.parametrize("threshold", ["hard", "firm:2.5", "garrote", "sigmoid:6", "clipped", "stairs"])
@pytest.mark.parametrize("rows_at_once", [2, 7])
def test_the_energy_of_any_threshold_in_batches(monkeypatch, threshold, rows_at_once):
    layer, x = conv_problem(samples=3, threshold=OWN.get(threshold, threshold), lam=[0.3, 0.9])
    experiment = Experiment(layer, x, mask=soft_mask(x))
    (population,) = experiment.ideal.populations
    monkeypatch.setattr(energy, "MOST_NUMBERS", rows_at_once * population.operator.footprint)
    u = np.random.default_rng(0).standard_normal((9, population.operator.neurons))
    found, expected = (get_backend(name).energy(population, u, experiment.x_at(0.0)) for name in ("cupy", "numpy"))
    close(found, expected, 1e-12)


@pytest.mark.parametrize("stack", [deep_stack, lambda: bounded_stack("zeros")], ids=["projected", "zeros"])
def test_encode_of_a_hierarchy_is_the_references(stack, monkeypatch):
    monkeypatch.setattr(descent, "MOST_HOST_FOOTPRINT", 0)
    # Only this solver takes the reference's own iterations.
    monkeypatch.setattr(CupyBackend, "steady_paths", (paths.PROXIMAL_DESCENT,))
    model, x = stack()
    convex = [replace(layer, threshold="elastic:0.5") for layer in model.layers]
    for ours, theirs in zip(*both(slca.encode, slca.Hierarchy(convex, links=model.links), x, tol=1e-7), strict=True):
        assert theirs.a.any() and ours.converged.all()
        close(ours.a, theirs.a, 1e-9)
        close(ours.theta, theirs.theta, 1e-8)


@pytest.mark.parametrize("boundary", ["crop", "zeros", "periodic"])
@pytest.mark.parametrize(("kernel", "stride"), [((5, 4), (1, 1)), ((2, 3), (3, 2)), ((4, 6), (2, 4))])
@pytest.mark.parametrize("channels", [1, 3])
def test_both_ways_to_draw_a_code_agree_with_the_operator(boundary, kernel, stride, channels):
    """With several tiles each way, a window that is shorter than its stride, and more atoms than a word has bits."""
    geometry = {"kernel": kernel, "stride": stride, "padding": 1, "boundary": boundary, "channels": channels}
    layer, x = conv_problem(image=(18, 20), groups=11, members=3, **geometry)
    operator = Experiment(layer, x).ideal.populations[0].operator
    rng = np.random.default_rng(0)
    a = rng.standard_normal((2, operator.neurons)) * (rng.random((2, operator.neurons)) < 0.1)
    rows = x.reshape(2, -1)
    residual = operator.extend(rows) - operator.synthesise(a)
    card = get_backend("cupy").card
    for sparse in (True, False):
        basis = convolution.Basis(card, operator, card.upload(operator.atoms), sparse=sparse)
        found = basis.residual(card.upload(a), convolution.Seen(card.upload(rows)))
        close(found.get(), residual, 1e-13)
    close(basis.analyse(found).get(), operator.analyse(residual), 1e-13)
