"""The excess energy, logarithmic time and the spectrum, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slca_sim as slca
from slca_sim import analysis, plots
from slca_sim.plots.runs import view
from tests.support.problems import P_ENERGY, P_X, chattering, hierarchy_problem, p_layer

ACCURATE = {"rtol": 1e-10, "atol": 1e-12}
T = np.linspace(0, 4, 21)
# Problem P's energy lies above its least by half the square of what σ lacks of 4.
EXCESS = (4 - np.maximum(-5 * np.expm1(-T) - 1, 0)) ** 2 / 2


def first_line(figure):
    return figure.axes[0].lines[0].get_ydata()


@pytest.mark.parametrize("record", ["u", "energy"])
def test_the_excess_is_over_the_steady_state_and_not_the_last_row(record):
    figure = plots.energy(slca.simulate(p_layer(), P_X, 4, save_at=T, record=record, **ACCURATE), excess=True)
    assert_allclose(first_line(figure), EXCESS, rtol=1e-5)
    assert (figure.axes[0].get_yscale(), figure.axes[0].get_ylabel()) == ("log", "E − E*")


def test_the_excess_of_a_convergence():
    result = analysis.convergence(slca.simulate(p_layer(), P_X, 4, save_at=T, **ACCURATE))
    assert_allclose(first_line(plots.convergence(result, excess=True)), EXCESS, rtol=1e-5)


def test_the_excess_begins_at_the_last_change():
    run = slca.simulate(p_layer(), slca.Frames([[0 * P_X], [P_X]], [0, 1]), 5, save_at=26, **ACCURATE)
    for figure in (plots.energy(run, excess=True), plots.convergence(analysis.convergence(run), excess=True)):
        assert_allclose(first_line(figure), [*[np.nan] * 5, *EXCESS], rtol=1e-5)


def test_rounding_is_not_drawn_as_excess():
    run = slca.simulate(p_layer("float32"), P_X, 40, method="rk4", dt=0.1, save_at=41)
    drawn = first_line(plots.energy(run, excess=True))
    shown = np.isfinite(drawn)
    assert shown[:7].all() and not shown[10:].any()
    assert_allclose(drawn[shown][1:], 12.5 * np.exp(-2 * run.t[shown][1:]), rtol=0.1)


def test_spiking_neurons_are_held_to_the_least_energy():
    run = slca.simulate(p_layer(), P_X, 4, neuron="count", dt=0.125, save_at=9, backend="numpy")
    assert_allclose(first_line(plots.energy(run, excess=True))[:5], run.energy[:5, 0] - P_ENERGY, rtol=1e-5)


def test_an_energy_that_rises_to_rest_is_named_as_a_magnitude():
    model, x = hierarchy_problem()
    run = slca.simulate(model, x[:1], 2, save_at=5, **ACCURATE)
    figure = plots.energy(run, layer=2, excess=True)
    assert figure.axes[0].get_ylabel() == "|E − E*|"
    assert first_line(figure)[0] == pytest.approx(slca.encode(model, x[:1], tol=1e-10)[2].energy[0])


def test_a_sample_that_never_rests_is_counted():
    run = slca.simulate(*chattering(), 1, method="euler", dt=0.05)
    figure = plots.energy(run, excess=True)
    assert np.isnan(first_line(figure)).all() and "1 with no steady state" in figure.axes[0].get_title("left")


def test_logarithmic_time_keeps_the_onset_of_a_long_run(monkeypatch):
    monkeypatch.setattr(view, "MOST_TIMES", 100)
    run = slca.simulate(p_layer(), P_X, 4, save_at=4001, backend="numpy")
    ax = plots.membrane(run, log_time=True).axes[0]
    assert_allclose(ax.get_xlim(), [0.001, 4])
    assert_allclose(ax.lines[0].get_xdata()[:5], run.t[:5])
    assert len(ax.lines[0].get_xdata()) <= 100
    threshold = ax.lines[-1]  # it has only two points, of which one is at time 0
    assert np.isfinite(ax.transData.transform(threshold.get_xydata())).all()


def test_silent_neurons_are_set_apart_by_their_state_and_not_their_rate():
    # The active group's modes, 1/τ along its θ and (1 − lam/‖u‖ + lam/‖u‖)/τ across, equal the silent group's.
    same = analysis.spectrum(p_layer(), P_X.reshape(2, 2))
    assert_allclose(same.eigenvalues, -1)
    assert same.silent.sum() == 2

    result = analysis.spectrum(p_layer(tau=[0.5, 4]), P_X.reshape(2, 2))
    assert result.silent.tolist() == [True, True, False, False]
    modes, leak = plots.spectrum(result).axes[0].lines
    assert_allclose(modes.get_xydata(), [[0, 2], [1, 2]])
    assert_allclose(leak.get_ydata(), 0.25)


def test_a_silent_network_has_only_leaks():
    result = analysis.spectrum(p_layer(), np.zeros((2, 2)))
    modes, leak = plots.spectrum(result).axes[0].lines
    assert result.silent.all() and not len(modes.get_xdata()) and leak.get_label().endswith(": 4")
