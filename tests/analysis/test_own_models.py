"""Every analysis on every feature of a model of one's own, against the equation written out again."""

import gc
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import RK45, solve_ivp
from scipy.optimize import linear_sum_assignment

import slca_sim as slca
from slca_sim import analysis, plots
from slca_sim.plots import floors
from tests.support.problems import P_X, hierarchy_problem, p_layer
from tests.support.thresholds import FORMULAS, OWN

RULES = FORMULAS | OWN
RNG = np.random.default_rng(3)
# Groups overlap only mildly, so that all settles soon. Each is orthonormal, so that nothing chatters.
ATOMS = (np.eye(8, 9) + 0.12 * RNG.standard_normal((8, 9))).reshape(4, 2, 9)
BASIS = np.linalg.qr(ATOMS.swapaxes(1, 2))[0].swapaxes(1, 2).reshape(4, 2, 3, 3)
X = 1.5 * RNG.standard_normal((2, 3, 3))
MASK = RNG.choice([0.5, 1], X.shape) * (np.arange(9) != [[0], [8]]).reshape(X.shape)
PATTERNS = RNG.standard_normal((2, 4, 2))
TURNING = 0.2 * RNG.standard_normal((8, 8))
TAUS = RNG.uniform(0.7, 1.5, (4, 2))
SIZES = np.array([2, 1, 2, 1])
LAMS = np.array([0.3, 0.9, 0.5, 2.5])
T_END = 6.0
REST = 150.0
CHANGE = 2.0  # when a lesion or a current ends, or `lam` changes
SAMPLE = 1  # the first could hide a mask or a current that is taken from the wrong sample


class Solver(RK45):
    """A user's own."""


@dataclass
class Case:
    """One problem, both as the package takes it and as a plain equation."""

    rule: str = "soft"
    lam: object = 0.6
    tau: object = 1.0
    sizes: object = None
    asymmetric: bool = False
    masked: bool = False
    ramp_until: float | None = None
    lesioned: tuple = ()
    driven: bool = False
    later_lam: object = None
    options: dict = field(default_factory=dict)

    def __post_init__(self):
        self.real = np.arange(2) < np.reshape(2 if self.sizes is None else self.sizes, (-1, 1)) * np.ones((4, 1))
        self.phi = (BASIS * self.real[..., None, None]).reshape(8, 9)
        self.mask = MASK[SAMPLE].ravel() if self.masked else np.ones(9)
        self.weights = (self.phi * self.mask) @ self.phi.T - np.eye(8) + self.asymmetric * (TURNING - TURNING.T)
        self.layer = slca.Layer(
            self.phi.reshape(BASIS.shape),
            self.lam,
            tau=self.tau,
            threshold=OWN.get(self.rule, self.rule),
            group_sizes=self.sizes,
            lateral=self.weights if self.asymmetric else None,
        )
        self.x = np.where(MASK > 0, X, np.nan) if self.masked else X
        self.mask_option = {"mask": MASK} if self.masked else {}

    def simulate(self):
        x = slca.Frames([X[::-1], X], [0, self.ramp_until], between="linear") if self.ramp_until else self.x
        return slca.simulate(
            self.layer,
            x,
            T_END,
            save_at=13,
            rtol=1e-8,
            lesions=slca.Lesion(self.lesioned, 1.0, stop=CHANGE) if self.lesioned else None,
            currents=[slca.Current(PATTERNS), slca.Current(PATTERNS, stop=CHANGE)] if self.driven else None,
            lam_schedule=None if self.later_lam is None else [(CHANGE, self.later_lam)],
            **self.mask_option | self.options,
        )

    def code(self, t, u):
        lams = self.later_lam if self.later_lam is not None and t >= CHANGE else np.broadcast_to(self.lam, 4)
        a = np.zeros((4, 2))
        for group, state in enumerate(u.reshape(4, 2)):
            size = np.hypot(*state)
            if size and not (group in self.lesioned and 1 <= t < CHANGE):
                a[group] = state / size * (lams[group] * RULES[self.rule](size / lams[group]) if lams[group] else size)
        return a.ravel()

    def input(self, t):
        """It is held from the run's end on."""
        share = min(1, min(t, T_END) / self.ramp_until) if self.ramp_until else 1
        return self.mask * (share * X[SAMPLE] + (1 - share) * X[1 - SAMPLE]).ravel()

    def slope(self, t, u):
        current = self.driven * (2 if t < CHANGE else 1) * PATTERNS[SAMPLE].ravel()
        change = self.phi @ self.input(t) + current - self.weights @ self.code(t, u) - u
        return change / np.broadcast_to(self.tau, (4, 2)).ravel()

    def rates(self, t, u):
        """Of the real neurons, by central differences."""
        real = self.real.ravel()
        columns = [(self.slope(t, u + step) - self.slope(t, u - step)) / 2e-6 for step in 1e-6 * np.eye(8)[real]]
        return -np.linalg.eigvals(np.array(columns)[:, real])

    @cached_property
    def path(self):
        return solve_ivp(self.slope, (0, REST), np.zeros(8), "DOP853", dense_output=True, rtol=1e-9, atol=1e-11).sol


CASES = {
    "convex": Case("elastic:3"),
    "not convex": Case("scad:3.7"),
    "never silent": Case("sigmoid:6"),
    "early onset and saturation": Case("clipped"),
    "jumps": Case("hard", lam=1.1),
    "lam by group": Case(lam=LAMS),
    "free groups": Case(lam=LAMS * [0, 1, 1, 1]),
    "tau by neuron": Case(tau=TAUS),
    "unequal groups": Case(sizes=SIZES),
    "unequal groups and tau": Case(sizes=SIZES, tau=TAUS),
    "asymmetric weights": Case(asymmetric=True),
    "mask": Case(masked=True),
    "ramp": Case(ramp_until=CHANGE),
    "ramp beyond the end": Case(ramp_until=1.5 * T_END),
    "lesion that ends": Case(lesioned=(0, 2)),
    "current by sample": Case(driven=True),
    "schedule by group": Case(later_lam=LAMS),
    "own solver": Case(options={"method": Solver}),
}
NO_CERTIFIED_MINIMUM = ("not convex", "never silent", "jumps", "free groups", "asymmetric weights")
OF_THE_MODEL = list(CASES)[: list(CASES).index("ramp")]


@cache
def run_of(name):
    return CASES[name].simulate()


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    pyplot.close("all")


def assert_same_rates(spectrum, expected):
    distances = np.abs(spectrum.eigenvalues[:, None] + expected)
    assert distances.shape == (len(expected),) * 2
    assert distances[linear_sum_assignment(distances)].max() < 1e-6


@pytest.mark.parametrize("name", CASES)
def test_the_analyses_of_a_run_follow_the_plain_equation(name):
    case = CASES[name]
    run = run_of(name)
    path = case.path
    report = analysis.analyze(run, samples=[SAMPLE]).layers[0]
    assert set(report.skipped) == {"imperfection_cost"} | ({"switches"} if name == "never silent" else set())

    steady = path(REST)
    assert_allclose(report.convergence.steady_u.ravel(), steady, atol=1e-7)
    assert_same_rates(report.spectrum, case.rates(T_END, run.final_u[SAMPLE].ravel()))
    assert_same_rates(analysis.spectrum(run, sample=SAMPLE, time=1.5), case.rates(1.5, run.u[3, SAMPLE].ravel()))
    assert report.decay_rate.predicted == pytest.approx(case.rates(REST, steady).real.min(), abs=1e-6)

    close_up = report.group_path
    real = case.real[close_up.group]
    slopes = np.array([case.slope(t, path(t)).reshape(4, 2)[close_up.group, real] for t in close_up.t])
    assert_allclose(close_up.drive + close_up.inhibition + close_up.leak, slopes, atol=1e-5)

    if report.switches is not None:
        found = report.switches
        assert len(found)
        for t in [*np.linspace(0.013, T_END, 60), *found.t + 1e-5, *found.t[found.t > 1e-5] - 1e-5]:
            flips = np.bincount(found.group[found.t < t], minlength=4)
            assert_array_equal(flips % 2, case.code(t, path(t)).reshape(4, 2).any(axis=1))

    cost = report.synaptic_cost
    assert (cost.lateral[-1], cost.feedforward[-1]) == plain_operations(case, cost.dt)


def plain_operations(case, dt):
    u = np.zeros(8)
    last_input = np.zeros(9)
    lateral = 0
    feedforward = 0
    for step in range(round(T_END / dt)):
        t = round(step * dt, 9)
        lateral += np.count_nonzero(np.abs(case.weights[:, case.code(t, u) != 0]) > 1e-6)
        if (case.input(t) != last_input).any():
            feedforward += np.count_nonzero(case.phi[:, case.input(t) != 0])
        last_input = case.input(t)
        u = u + dt * case.slope(t, u)
    return lateral, feedforward


@pytest.mark.parametrize("name", CASES)
def test_the_figures_of_a_run_show_the_plain_equation(name):
    case = CASES[name]
    run = run_of(name)
    sheet, potentials, *_ = plots.overview(run, sample=SAMPLE).axes

    levels = np.hstack([line.get_ydata() for line in potentials.lines if line.get_linestyle() == "--"])
    onsets = np.hstack([case.lam, [] if case.later_lam is None else case.later_lam])
    assert_allclose(np.unique(levels[np.isfinite(levels)]), np.unique(onsets) / (2 if case.rule == "clipped" else 1))

    picture = plots.reconstruction(run, samples=[SAMPLE], times=[1.5]).axes[0].images[0].get_array().filled(np.nan)
    made, given = (picture[4:], picture[:3]) if case.ramp_until else (picture[:, :3], picture[:, 4:])
    assert_allclose(given.ravel(), case.input(1.5) / np.where(case.mask > 0, case.mask, np.nan))
    assert_allclose(made.ravel(), case.code(1.5, run.u[3, SAMPLE].ravel()) @ case.phi, atol=1e-8)
    assert (sheet.get_facecolor()[:3] != (1, 1, 1)) == case.masked


@pytest.mark.parametrize("name", OF_THE_MODEL)
def test_the_analyses_of_a_model_follow_the_plain_equation(name):
    case = CASES[name]
    steady = case.path(REST)
    a = case.code(REST, steady)
    drawn = (a @ case.phi).reshape(3, 3)
    options = {"tol": 1e-9}
    assert_allclose(
        analysis.reconstruct(case.layer, case.x, **options | case.mask_option)[0].images[SAMPLE], drawn, atol=1e-4
    )
    states = np.array([steady, steady]).reshape(2, 4, 2)
    assert_same_rates(
        analysis.spectrum(case.layer, states, sample=SAMPLE, **case.mask_option), case.rates(REST, steady)
    )

    options |= {"mask": MASK[SAMPLE]} if case.masked else {}
    tree = slca.parse(case.layer, case.x[SAMPLE], **options)
    assert_allclose(sum(map(tree.picture, tree.nodes)), drawn, atol=1e-4)
    assert [len(node.theta) for node in tree.nodes] == [case.real[node.group].sum() for node in tree.nodes]
    explained = drawn.ravel() @ case.input(0) / (X[SAMPLE].ravel() @ case.input(0))
    assert tree.residuals[0] == pytest.approx(1 - explained, abs=1e-4)
    assert_allclose(analysis.atlas(case.layer, case.x[SAMPLE], **options)[0].pictures.sum(axis=0), drawn, atol=1e-4)
    turned = analysis.steer(case.layer, case.x[SAMPLE], angles=[180], **options)
    part = a.reshape(4, 2)[turned.group] @ case.phi.reshape(4, 2, 9)[turned.group]
    assert_allclose(turned.images[0].ravel(), drawn.ravel() - 2 * part, atol=1e-4)

    options = {"steps": [0.3], "iterations": 400, **case.mask_option}
    if name in NO_CERTIFIED_MINIMUM:
        with pytest.raises(slca.SlcaError, match="these optimisers need"):
            analysis.compare_optimisers(case.layer, case.x, **options)
        return
    race = analysis.compare_optimisers(case.layer, case.x, **options)
    sigma = np.hypot(*a.reshape(4, 2).T)
    ridge = 3 * (case.rule == "elastic:3")
    penalty = np.sum(case.lam * sigma / (2 if case.rule == "clipped" else 1) + ridge * sigma**2 / 2)
    least = case.mask @ (X[SAMPLE] - drawn).ravel() ** 2 / 2 + penalty
    assert race.least_energy[SAMPLE] == pytest.approx(least, rel=1e-7)
    assert_allclose(race.energy[:3, 0, -1, SAMPLE], least, rtol=1e-6)


def test_a_group_of_one_member_is_not_turned_into_its_padding():
    case = CASES["unequal groups"]
    with pytest.raises(slca.SlcaError, match="has one member"):
        analysis.steer(case.layer, 5 * BASIS[1, 0], capsule=1, backend="numpy")


def test_a_gap_that_rises_and_then_falls_on_is_not_cut_off():
    falling_on = [1, 1e-3, 2e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8]
    jittering = [1, 1e-3, 2e-3, 1e-4, 2e-3, 1e-5, 1e-3, 1e-5]
    shown = floors.while_falling(np.transpose([falling_on, jittering]), np.full(2, 1e-2))
    assert np.isfinite(shown).sum(axis=0).tolist() == [8, 1]


def test_the_basis_leaves_its_padding_blank():
    ax = plots.basis(CASES["unequal groups"].layer).axes[0]
    assert ax.images[0].get_array().count() == SIZES.sum() * 9
    assert "groups of 1 to 2" in ax.get_title("left")


def test_a_network_that_circles_has_no_steady_state():
    layer = slca.Layer(np.eye(2)[None], 0.1, lateral=[[-3, -2], [2, -3]], threshold=OWN["saturating"])
    run = slca.simulate(layer, [0.15, 0], 5, backend="numpy")
    with pytest.raises(slca.SlcaError, match="limit cycle"):
        analysis.decay_rate(run)


def test_a_run_whose_solver_is_gone_still_has_its_ode(tmp_path):
    kind = type("Passing", (RK45,), {})
    slca.simulate(p_layer(), P_X, 9, method=kind, backend="numpy", out=tmp_path / "run.h5")
    del kind
    gc.collect()
    assert analysis.convergence(tmp_path / "run.h5").settling_time[0] == pytest.approx(np.log(100), abs=1e-5)
    with pytest.raises(slca.SlcaError, match="Passing, which a file does not hold"):
        analysis.switches(tmp_path / "run.h5", exact=False)


def test_a_mask_reaches_every_layer_of_a_hierarchy():
    model, x = hierarchy_problem()
    mask = np.random.default_rng(0).random(x.shape) > 0.4
    run = slca.simulate(model, np.ma.masked_invalid(np.where(mask, x, np.nan)), 1, backend="numpy")
    lowest = slca.simulate(model.layers[0], x, 1, mask=mask, backend="numpy")
    assert_allclose(analysis.switches(run.layers[0], sample=1).t, analysis.switches(lowest, sample=1).t, atol=1e-7)
    assert len(analysis.spectrum(run, sample=1).eigenvalues) == sum(layer.u[0, 0].size for layer in run.layers)


def test_a_mask_that_changes_changes_the_synapses(tmp_path):
    masks = np.array([np.ones((1, 4)), [[1, 0, 1, 1]]])
    frames = slca.Frames([[P_X], [P_X]], [0, 4])
    run = slca.simulate(p_layer(), frames, 8, mask=masks, method="euler", dt=0.5, save_at=17, backend="numpy")
    # The masked member's weight on itself goes from 0 to −1, and it alone has a synapse.
    assert_array_equal(analysis.synaptic_cost(run).lateral, np.maximum(np.arange(17) - 8, 0))
    assert plots.animate(run, tmp_path / "run.gif").stat().st_size


def test_a_picture_gets_back_the_mean_of_what_is_known():
    layer = replace(CASES["mask"].layer, lam=100, preprocessing=slca.Preprocessing(remove_dc=True))
    means = np.average(X, axis=(1, 2), weights=MASK)
    drawn = analysis.reconstruct(layer, CASES["mask"].x, mask=MASK, backend="numpy")[0]
    assert_allclose(drawn.images[:, 0, 0], means)
    squared_error = np.average((X - means[:, None, None]) ** 2, axis=(1, 2), weights=MASK)
    assert_allclose(drawn.psnr, 10 * np.log10(np.ptp(X[MASK > 0]) ** 2 / squared_error))


def test_the_comparisons_keep_a_mask_and_name_a_solver():
    hidden = np.ma.masked_invalid([3, np.nan, 0.3, 0.4])
    layer = slca.Layer(np.array([[[0.6, 0.8, 0, 0]]]), 1.0)
    errors = [
        slca.compare(layer, x, 4, backends="numpy", dtypes="float64", methods="euler", dt=0.2, repeats=1, mask=mask)
        .trials[0]
        .deviation
        for x, mask in [(hidden, None), (hidden.data, ~hidden.mask), (hidden.filled(0), None)]
    ]
    assert_array_equal(errors[0], errors[1])
    assert not np.allclose(errors[0], errors[2], rtol=0.1)
    found = analysis.work_precision(
        layer, hidden.data, 4, methods=[Solver], rtols=[1e-7], repeats=1, mask=~hidden.mask, backend="numpy"
    )
    assert found.method.tolist() == [f"solver:{__name__}.Solver"]
    assert found.error[0] < 1e-5


def test_imperfections_are_measured_under_the_same_mask():
    case = CASES["mask"]
    options = {"mask": MASK, "backend": "numpy", "rtol": 1e-9}
    run = slca.simulate(case.layer, case.x, T_END, mismatch=slca.Mismatch(thresholds=0.3), **options)
    cost = analysis.imperfection_cost(run, samples=[SAMPLE])
    assert cost.ideal_energy[-1, 0] == pytest.approx(run_of("mask").energy[-1, SAMPLE], rel=1e-6)
    assert cost.energy[-1, 0] == pytest.approx(run.energy[-1, SAMPLE], rel=1e-6)


def test_gratings_take_their_strength_from_the_groups_that_have_a_lam():
    layer = replace(CASES["unequal groups"].layer, lam=[0, 0, 0, 0.5])
    found = analysis.drifting_gratings(layer, orientations=2, frequencies=[0.3], phases=6, backend="numpy")
    assert found.responsive[:3].all()
    assert np.isnan(found.member_f1[SIZES == 1, 1]).all()


def test_evaluate_takes_unlike_groups_and_refuses_a_mask():
    x = np.random.default_rng(0).standard_normal((30, 3, 3))
    labels = np.arange(30) % 2
    layer = replace(CASES["unequal groups"].layer, lam=LAMS)
    found = slca.evaluate(layer, x, labels, robust_samples=0, backend="numpy")
    (lams,) = found.settings["random_lam"]
    assert isinstance(lams, list)
    assert_allclose(lams, LAMS * lams[0] / LAMS[0])
    with pytest.raises(slca.SlcaError, match="every value"):
        slca.evaluate(layer, np.ma.masked_greater(x, 2), labels, backend="numpy")
