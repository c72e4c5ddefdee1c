"""No analysis or figure passes off integration error or rounding as the network's behaviour."""

import math

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import analysis, plots
from slca_sim.analysis import convergence
from slca_sim.plots.dynamics.findings import findings
from slca_sim.plots.style import close as close_figure
from tests.support import problems
from tests.support.problems import P_X, p_layer


@pytest.fixture(scope="module")
def digits_run():
    return slca.simulate(slca.load_model("mnist-slca"), slca.load_data("digits")[:8], 200)


@pytest.fixture(scope="module")
def digits_course(digits_run):
    return convergence(digits_run, tol=3e-4)


def assert_falls_smoothly(ax, below, to):
    """Each solid curve gets down `to`, and has no rise or gap once it is `below`."""
    curves = [line.get_ydata() for line in ax.lines if len(line.get_xdata()) > 2 and line.get_alpha() != 0.2]
    assert curves
    for curve in curves:
        drawn = curve[: np.flatnonzero(np.isfinite(curve))[-1] + 1]
        assert np.isfinite(drawn).all()
        assert drawn[-1] < to
        assert (np.diff(drawn[np.argmax(drawn < below) :]) < 0).all()


def test_the_digits_settle_when_the_ode_does(digits_course):
    assert digits_course.exact
    assert digits_course.gap_resolution.max() < 1e-5
    assert digits_course.settling_time == pytest.approx([37.5, 30.9, 88.0, 28.2, 49.9, 52.4, 52.1, 93.2], abs=0.051)


def test_the_default_figures_fall_smoothly(digits_run, digits_course):
    figure = plots.convergence(digits_course)
    assert_falls_smoothly(figure.axes[1], below=1e-2, to=2 * digits_course.gap_resolution.max())
    assert_falls_smoothly(figure.axes[2], below=1e-2, to=1e-5)
    close_figure(figure)
    figure = plots.gap(digits_run)
    assert_falls_smoothly(figure.axes[0], below=1e-2, to=5e-3)
    close_figure(figure)


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-9])
def test_p_settles_on_time_from_a_coarse_float32_run(tol):
    found = convergence(slca.simulate(p_layer("float32"), P_X, 30, rtol=1e-2), tol=tol)
    assert found.settling_time == pytest.approx([-math.log(tol)], abs=2e-3)
    assert np.abs(found.distance[:, 0] - np.exp(-found.t)).max() < found.resolution[0] < tol / 10


def test_the_ode_goes_on_where_the_run_had_settled():
    found = convergence(slca.simulate(p_layer(), P_X, 1e6, settle_tol=1e-2), tol=1e-4)
    assert found.settling_time == pytest.approx([math.log(1e4)], abs=1e-4)


def test_a_tol_that_the_path_can_not_resolve_gets_a_word():
    run = slca.simulate(p_layer("float32"), P_X, 50, rtol=1e-2)
    with pytest.warns(slca.SlcaWarning, match="accuracy of the run's own path.*exact=True"):
        assert not convergence(run, tol=1e-3, exact=False).exact
    with pytest.warns(slca.SlcaWarning, match="accuracy of the ODE"):
        assert np.isnan(convergence(run, tol=1e-14).settling_time[0])


def test_fixed_steps_stand_for_themselves_until_rounding_stalls_them():
    run = slca.simulate(p_layer("float32"), P_X, 30, method="euler", dt=0.01)
    assert convergence(run).settling_time == pytest.approx([0.01 * math.log(0.01) / math.log(0.99)], abs=1e-3)
    assert convergence(run, exact=True).settling_time == pytest.approx([math.log(100)], abs=1e-5)
    with pytest.warns(slca.SlcaWarning, match="own path.*float64"):
        found = convergence(run, tol=1e-6)
    assert 1e-6 < found.distance[-1, 0] < found.resolution[0] < 1e-4


def test_a_noisy_run_has_only_its_own_path(backend):
    run = slca.simulate(p_layer("float32"), P_X, 10, method="euler", dt=0.1, noise=0.01, backend=backend)
    found = convergence(run)
    assert not found.exact
    assert found.resolution[0] < 1e-5 < found.distance[-1, 0]  # noise is no error
    with pytest.raises(ValueError, match="^exact"):
        convergence(run, exact=True)


def test_an_adaptive_run_that_chatters_keeps_its_own_curves():
    with pytest.warns(slca.SlcaWarning, match="max_steps"):
        run = slca.simulate(*problems.chattering(), 3, max_steps=200)
    with pytest.warns(slca.SlcaWarning, match="no steady state.*chatters"):
        found = convergence(run)
    assert not found.exact
    np.testing.assert_allclose(found.energy, run.energy)


def test_the_report_bounds_what_it_can_not_resolve():
    report = analysis.analyze(slca.simulate(p_layer("float32"), P_X, 60))
    assert "&lt; 1e-06" in plots.report_html(report)
    sentences = {one.analysis: one.sentence for one in findings(report.layers[0])}
    assert "exact ODE" in sentences["convergence"]
    assert "a gap below 1e-13" in sentences["synaptic_cost"]


def test_a_tiny_imperfection_costs_what_the_closed_form_says_in_float32():
    conditions = {"mismatch": slca.Mismatch(thresholds=1e-3), "seed": 2}
    lam = 5 - slca.simulate(p_layer(), P_X, 40, method="euler", dt=0.5, **conditions).sigma[-1, 0, 0]
    found = analysis.imperfection_cost(slca.simulate(p_layer("float32"), P_X, 40, **conditions))
    assert found.excess == pytest.approx([(lam - 1) ** 2 / 2], rel=1e-3)


def test_an_imperfection_below_rounding_costs_nothing():
    run = slca.simulate(*problems.random_problem(dtype="float32"), 20, weight_bits=50)
    assert not analysis.imperfection_cost(run).excess.any()


def test_rounding_does_not_make_an_upper_layers_input_free():
    model = slca.Hierarchy([p_layer("float32"), slca.Layer(np.ones((1, 1, 2), "float32"), 0.1)])
    found = analysis.synaptic_cost(slca.simulate(model, P_X, 100, method="euler", dt=0.5).layers[1])
    assert found.feedforward[-1] == 199  # one active input at every step but the first


def test_an_error_below_the_references_own_is_noted():
    found = analysis.work_precision(p_layer(), P_X, 1, methods="rk45", rtols=[1e-4, 1e-12], repeats=1)
    assert ["reference" in note for note in found.note] == [False, True]
    options = {"backends": "numpy", "dtypes": "float64", "repeats": 1}
    assert "reference" in slca.compare(p_layer(), P_X, 1, methods="rk4", dt=0.01, **options).trials[0].notes[0]
    # At the reference's usual tolerance, a trial must not be compared with itself.
    trial = slca.compare(p_layer(), P_X, 5, methods="rk45", rtol=1e-9, atol=1e-11, **options).trials[0]
    assert trial.deviation.max() > 1e-11


def test_no_optimiser_gets_below_the_least_energy():
    found = analysis.compare_optimisers(*problems.random_problem(), steps=0.2, iterations=1500, optimisers="fista")
    assert 0 <= found.excess.min() <= found.excess.max() < 1e-9


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("conditions", [{}, {"lesions": slca.Lesion([0], layer=1)}, {"lam_schedule": [(0, [1, 0.2])]}])
def test_a_lower_layer_settles_as_it_does_alone(exact, conditions):
    model = slca.Hierarchy([p_layer(), slca.Layer(np.ones((1, 1, 2)), 0.1)])
    found = convergence(slca.simulate(model, P_X, 10, rtol=1e-6, **conditions).layers[0], exact=exact)
    assert found.settling_time == pytest.approx([math.log(100)], abs=1e-3)
