"""`FixedPoint`, against known answers and a plain version in Python's own integers."""

import math
from fractions import Fraction

import numpy as np
import pytest

import slca_sim as slca
from tests.support.integers import plain_integer_trace
from tests.support.problems import P_X, close, duplicates, p_layer, plain_matrix, random_problem


def nearest(value):
    return int(math.copysign(math.floor(abs(Fraction(value)) + Fraction(1, 2)), value))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_known_answer_on_p(backend, sign):
    run = slca.simulate(p_layer(), sign * P_X, 60, neuron=slca.FixedPoint(), dt=1 / 32, save_at=1, backend=backend)
    assert (run.a[-1].ravel() * 2**11).tolist() == [sign * 4915, sign * 6554, 0, 0]
    assert run.stats.saturations.tolist() == [0]


@pytest.mark.parametrize(
    ("state_bits", "weight_bits", "threshold", "delay"),
    [(16, 8, "soft", 0), (24, 24, "soft", 2), (8, 5, "nonnegative", 0), (12, 6, "hard", 1)],
)
def test_every_bit_is_that_of_plain_integers(backend, state_bits, weight_bits, threshold, delay):
    layer, x = random_problem(threshold=threshold, samples=1, members=3, groups=4, tau=0.5)
    neuron = slca.FixedPoint(state_bits=state_bits, weight_bits=weight_bits)
    run = slca.simulate(layer, x, 2, neuron=neuron, dt=1 / 32, delay=delay / 32, save_at="steps", backend=backend)
    scale = 2 ** (state_bits - 5)
    weights = layer.weights()
    shift = max(e for e in range(40) if nearest(np.abs(weights).max() * 2**e) < 2 ** (weight_bits - 1))
    u, a = plain_integer_trace(
        weights=[[nearest(weight * 2**shift) for weight in row] for row in weights],
        drive=[nearest(value * scale) for value in plain_matrix(layer) @ x[0]],
        thresholds=[nearest(layer.lam * scale)] * 4,
        weight_shift=shift,
        step_shift=4,
        steps=64,
        threshold=threshold,
        delay=delay,
    )
    assert (run.u.reshape(65, -1) * scale).tolist() == u
    assert (run.a.reshape(65, -1) * scale).tolist() == a and any(a[-1])


def test_many_bits_give_the_ordinary_network_under_its_conditions():
    layer, x = random_problem()
    options = {
        "dt": 1 / 16,
        "save_at": 5,
        "lesions": slca.Lesion([1], start=1, stop=2),
        "currents": slca.Current(0.2, start=0.5),
        "lam_schedule": [(3, 0.3)],
        "mismatch": slca.Mismatch(weights=0.1, thresholds=0.1),
        "noise": 0.1,
    }
    frames = slca.Frames([x, x[::-1]], [0, 2.5], between="linear")
    run = slca.simulate(layer, frames, 4, neuron=slca.FixedPoint(state_bits=24, weight_bits=20), **options)
    ordinary = slca.simulate(layer, frames, 4, method="euler", **options)
    close(run.u, ordinary.u, 2e-5)
    close(run.a, ordinary.a, 2e-5)


def test_saturations_are_counted_and_warned_of(backend):
    x = [[0, 32, 0, 0], [0, -32, 0, 0], P_X]
    with pytest.warns(slca.SlcaWarning, match="saturated at ±16 in 2 of 3 samples, 12 times"):
        run = slca.simulate(p_layer(), x, 2, neuron=slca.FixedPoint(), dt=1 / 4, save_at=1, backend=backend)
    # 32·(1 − 0.75^k) passes 16 at the third of 8 steps.
    assert run.stats.saturations.tolist() == [6, 6, 0]
    assert run.final_u[:2, 0, 1].tolist() == [32767 / 2048, -32767 / 2048]


def test_weights_that_are_too_coarse_are_reported_as_a_runaway():
    layer, x = random_problem(groups=40, features=10, lam=0.1)
    with pytest.warns(slca.SlcaWarning, match="ran away in 3 of 3 samples.*saturated.*more weight_bits"):
        slca.simulate(layer, x, 40, neuron=slca.FixedPoint(weight_bits=3))
    assert slca.simulate(layer, x, 40, neuron=slca.FixedPoint(weight_bits=12)).gap[-1].max() < 0.2


def test_the_dither_of_a_few_bits_is_not_taken_for_an_oscillation():
    layer, x = random_problem(groups=100, features=30, lam=1)
    run = slca.simulate(layer, x, 20, neuron=slca.FixedPoint(state_bits=8), dt=1 / 32, save_at="steps")
    assert np.abs(np.diff(run.u[-20:], axis=0)).max() == 1 / 8


def test_a_step_that_is_too_long_is_reported():
    with pytest.warns(slca.SlcaWarning, match="ran away|still oscillate"):
        slca.simulate(*duplicates(), 10, neuron=slca.FixedPoint(), dt=1 / 16)
    assert slca.simulate(*duplicates(), 10, neuron=slca.FixedPoint()).config["dt"] == 1 / 128
