"""A threshold as data: it equals the function that it was made from, and so do its Jacobian, penalty and gap."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

import slca_sim as slca
from slca_sim import Threshold
from slca_sim.model.thresholds.threshold import activation_of
from tests.support.problems import P_X, close, p_layer, random_problem
from tests.support.thresholds import FORMULAS, OWN

R = np.concatenate([np.linspace(0, 12, 4801), np.geomspace(1e-12, 1e11, 999), np.random.default_rng(0).random(999) * 5])


@pytest.mark.parametrize(
    ("name", "sigma"),
    [("soft", 3), ("hard", 5), ("firm:3", 4.5), ("scad", 3.588235294), ("elastic:3", 0.75), ("garrote", 4.2)],
)
def test_known_amplitudes_on_problem_p(name, sigma):
    code = slca.encode(p_layer(lam=2, threshold=name), P_X, tol=1e-10, backend="numpy")
    np.testing.assert_allclose(code.sigma, [[sigma, 0]], rtol=1e-8)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_named_threshold_is_its_formula(name):
    found = p_layer(threshold=name).threshold
    found = getattr(Threshold, found)() if isinstance(found, str) else found
    np.testing.assert_allclose(found(R), FORMULAS[name](R), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("function", (FORMULAS | OWN).values(), ids=list(FORMULAS | OWN))
def test_a_function_is_fitted_with_its_kinks_and_jumps(function):
    np.testing.assert_allclose(Threshold(function)(R), function(R), rtol=1e-10, atol=1e-10)


def test_straight_pieces_are_found_exactly():
    fitted = activation_of(Threshold(FORMULAS["scad:3.7"])).curve
    assert fitted.starts.tolist() == [0, 1, 2, 3.7]
    close(fitted.amplitudes, activation_of("scad").curve.amplitudes, 1e-12)
    knot = np.pi / 2
    assert knot in activation_of(Threshold(OWN["irrational kink"], knots=[knot])).curve.starts


@pytest.mark.parametrize(
    ("name", "convex", "jumps", "silent"),
    [
        ("soft", True, False, 1),
        ("hard", False, True, 1),
        ("elastic:3", True, False, 1),
        ("firm:2.5", False, False, 1),
        ("garrote", False, False, 1),
        ("sigmoid:6", False, False, 0),
        ("clipped", True, False, 0.5),
        ("smooth", True, False, 0),
        ("stairs", False, True, pytest.approx(1)),
    ],
)
def test_what_follows_from_the_table(name, convex, jumps, silent):
    activation = activation_of(Threshold((FORMULAS | OWN)[name]))
    assert (activation.convex, activation.jumps, activation.silent_up_to) == (convex, jumps, silent)


@pytest.mark.parametrize("name", FORMULAS | OWN)
def test_the_penalty_is_rozells_integral(name):
    function = (FORMULAS | OWN)[name]
    activation = activation_of(Threshold(function))
    for r in (0.3, 1.2, 2.6, 7.3):
        sigma = float(function(np.array(r)))
        kinks = [point for point in (0.5, 1, np.pi / 2, 2, 2.5, 3, 3.7) if point < r]
        area = quad(lambda r: float(function(np.array(r))), 0, r, points=kinks or None, epsabs=1e-12, limit=200)[0]
        found = activation.cost(np.array([0.7 * sigma]), 0.7)
        assert found[0] == pytest.approx(0.49 * (r * sigma - sigma**2 / 2 - area), abs=1e-8)


@pytest.mark.parametrize("name", FORMULAS | OWN)
@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_jacobian_matches_differences(name, nonnegative):
    layer, x = random_problem(samples=1, threshold=Threshold((FORMULAS | OWN)[name], nonnegative=nonnegative))
    u = np.random.default_rng(1).standard_normal((6, 2))
    shifts = 1e-5 * np.eye(12).reshape(12, 6, 2)
    differences = (layer.rhs(u + shifts, x) - layer.rhs(u - shifts, x)).reshape(12, 12).T / 2e-5
    close(layer.jacobian(u)[0], differences, 1e-6)


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(
    steps=st.lists(st.tuples(st.floats(0.05, 1), st.floats(0, 1.5), st.floats(0, 0.5)), min_size=1, max_size=4),
    seed=st.integers(0, 99),
    nonnegative=st.booleans(),
)
def test_the_energy_never_rises_under_any_threshold(steps, seed, nonnegative):
    def function(r):
        """Each step is a gap, then a jump and a bend that level off."""
        knots = np.cumsum([gap for gap, _, _ in steps])
        parts = zip(knots, steps, strict=True)
        return 0.3 * np.maximum(r - 2, 0) + sum(
            (r > k) * (jump + rise * np.tanh(r - k)) for k, (_, rise, jump) in parts
        )

    layer, x = random_problem(seed, samples=1, threshold=Threshold(function, nonnegative=nonnegative))
    # Across a jump the energy falls in the ODE. A finite step can overshoot, by no more than its own length allows.
    run = slca.simulate(layer, x, 1.0, method="heun", dt=2e-3, save_at=11, backend="numpy")
    slack = 0.05 * any(jump for _, _, jump in steps) + 1e-9
    assert (np.diff(run.energy, axis=0) <= slack * run.energy[0]).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda r: r + 1, "gives 1 at r = 0, where it must give 0"),
        (lambda r: r - 1, "is negative at r = 0,"),
        (lambda r: np.sin(r) ** 2, r"falls from .* at r = 1\.57"),
        (lambda r: np.where(abs(r - 3) < 0.01, 0, r), r"falls from .* at r = 2\.98"),
        (lambda r: np.expm1(r), r"is not finite at r = 7\d\d"),
        (lambda r: r * r / r, "is not finite at r = 0, where it gives nan"),
        (lambda r: 0 * r, "is 0 for every r"),
        (lambda r: max(r - 1, 0), "must take an array of lengths r, but raised ValueError"),
        (lambda r: 1.0, "must give one real number for each"),
        (lambda r: r / r.max(), "must depend on each r alone"),
        (np.floor, "is too rough to follow"),
    ],
)
def test_a_function_that_is_no_threshold_is_refused_with_the_place(function, message, monkeypatch):
    monkeypatch.setattr("slca_sim.model.thresholds.fitting.MOST_PIECES", 20)
    with pytest.raises(slca.SlcaError, match=f"^threshold .*{message}"):
        p_layer(threshold=function)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scda", "Did you mean 'scad'"),
        ("firm", "is written firm:GAMMA"),
        ("soft:2", "is written soft,"),
        ("elastic:much", "is written elastic:RIDGE"),
        ("firm:1", "gamma must be greater than 1"),
        ("scad:nan", "gamma must be a finite number"),
        (Threshold.scad, r"call it: Threshold.scad\(...\)"),
        (3, "threshold must be one of"),
    ],
)
def test_a_mistaken_name_is_explained(text, message):
    with pytest.raises(slca.SlcaError, match=message):
        p_layer(threshold=text)


def test_the_released_thresholds_stay_plain_names():
    assert p_layer(threshold=Threshold.soft(nonnegative=True)).threshold == "nonnegative"
    assert p_layer(threshold=Threshold.hard()).threshold == "hard"
    assert p_layer(threshold="scad:3.7:nonnegative").threshold == Threshold.scad(nonnegative=True) != Threshold.scad()


def test_a_layer_with_a_lambda_can_be_sent_to_a_worker():
    layer = p_layer(threshold=lambda r: r**2 / (1 + r))
    assert pickle.loads(pickle.dumps(layer)).threshold == layer.threshold


def test_a_lam_of_zero_or_infinity_has_its_limit():
    activation = activation_of("elastic:3")
    assert activation.amplitude(np.array([2.0, 2.0]), np.array([0, np.inf])).tolist() == [0.5, 0]
    assert activation.cost(np.array([0.5]), 0.0)[0] == pytest.approx(3 * 0.5**2 / 2)


def test_a_float32_code_at_a_flat_level_costs_what_the_level_does():
    activation = activation_of(Threshold(OWN["clipped"]))
    assert activation.cost(np.array([2 + 2e-7]), 1.0)[0] == pytest.approx(1.0, abs=1e-6)
