"""A researcher's own variant against their own plain loop, and against scikit-learn, which share no code with ours."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import RK45, OdeSolver
from sklearn.linear_model import ElasticNet

import slca_sim as slca
from tests.support.problems import P_X, close, conv_problem, hierarchy_problem, p_layer, p_states, random_problem
from tests.support.thresholds import FORMULAS, OWN

DT = 0.05
STEPS = 40
LABELS = np.array(list("bacbbdaeffe"))


def plain_loop(atoms, labels, x, *, function, lam, tau, lateral=None, mask=1.0, current=lambda t: 0):
    """Euler's method for one sample, with `x` a function of time, one `lam` a group and one `tau` an atom."""
    u = np.zeros(len(atoms))
    for step in range(STEPS):
        a = np.zeros_like(u)
        for group, label in enumerate(np.unique(labels)):
            own = labels == label
            size = np.linalg.norm(u[own])
            a[own] = lam[group] * function(np.array(size / lam[group])) * u[own] / size if size else 0
        seen = np.nan_to_num(x(step * DT))
        target = atoms @ (mask * (seen - a @ atoms)) + a if lateral is None else atoms @ seen - lateral @ a
        u = u + DT * (target + current(step * DT) - u) / tau
    return u


@pytest.fixture
def parts():
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((len(LABELS), 9)) / 3
    return atoms, rng.uniform(0.2, 0.6, 6), rng.standard_normal((2, 9)), rng


def simulate(layer, x, backend, **options):
    return slca.simulate(layer, x, DT * STEPS, method="euler", dt=DT, save_at=3, backend=backend, **options)


def in_atoms_order(layer, u):
    """The real neurons' values, as the atoms were given."""
    values = np.empty(len(LABELS))
    values[np.argsort(LABELS, kind="stable")] = u[np.arange(layer.members) < layer.sizes[:, None]]
    return values


@pytest.mark.parametrize("name", ["scad:3.7", "sigmoid:6", "rational", "stairs"])
def test_everything_at_once_follows_the_plain_loop(backend, parts, name):
    atoms, lam, x, rng = parts
    function = (FORMULAS | OWN)[name]
    tau = rng.uniform(0.7, 2, (6, 3))
    layer = slca.Layer.from_atoms(atoms, lam, groups=LABELS, threshold=function, tau=tau)
    mask = np.clip(rng.uniform(-0.5, 1.5, x.shape), 0, 1)
    frames = slca.Frames(np.where(mask > 0, [x, -x], np.nan), [0, 1.5], between="linear")
    pushes = rng.standard_normal((2, 6, 3))
    run = simulate(layer, frames, backend, mask=mask, currents=slca.Current(pushes, 0.5, stop=1))
    assert layer.sizes.tolist() == [2, 3, 1, 1, 2, 2]
    for sample in range(2):
        expected = plain_loop(
            atoms,
            LABELS,
            lambda t, sample=sample: x[sample] * (1 - 2 * min(t / 1.5, 1)),
            function=function,
            lam=lam,
            tau=in_atoms_order(layer, tau),
            mask=mask[sample],
            current=lambda t, sample=sample: in_atoms_order(layer, pushes[sample]) * (0.49 < t < 0.99),
        )
        close(in_atoms_order(layer, run.u[-1, sample]), expected, 1e-7)
    assert run.active[-1].any()


def test_own_weights_act_from_column_to_row(backend, parts):
    atoms, lam, x, rng = parts
    lateral = rng.standard_normal((10, 10)) / 4
    layer = slca.Layer(atoms[:10].reshape(5, 2, 9), lam[:5], lateral=lateral)
    np.testing.assert_array_equal(layer.weights(), lateral)
    options = {"function": FORMULAS["soft"], "lam": lam, "tau": 1, "lateral": lateral}
    expected = plain_loop(atoms[:10], np.arange(10) // 2, lambda t: x[0], **options)
    close(simulate(layer, x, backend).u[-1, 0].ravel(), expected, 1e-10)


def test_the_ideal_weights_given_as_your_own_change_nothing():
    layer, x = random_problem()
    own = replace(layer, lateral=layer.weights())
    close(slca.encode(own, x, tol=1e-9, backend="numpy").a, slca.encode(layer, x, tol=1e-13, backend="numpy").a, 1e-5)
    conv, images = conv_problem()
    assert conv.weights(shape=images.shape[1:]).shape == (60, 60)


def test_the_default_step_is_stable_for_weights_that_turn():
    layer = p_layer(lam=0, lateral=np.kron(np.eye(2), [[0, 8], [-8, 0]]))
    run = slca.simulate(layer, P_X, 30, method="euler", save_at=1, backend="numpy")
    close(run.u.ravel(), np.linalg.solve(np.eye(4) + layer.lateral, P_X), 1e-3)


def test_a_steep_threshold_shortens_the_stable_step(backend):
    layer = slca.Layer(np.tile([[[0.6, 0.8]]], (4, 1, 1)), 1.0, threshold="firm:1.05")
    x = [0.78, 1.04]
    assert slca.simulate(layer, x, 8, method="euler", backend=backend).config["dt"] < 0.02
    with pytest.raises(slca.SlcaError, match="unstable"):
        slca.simulate(layer, x, 8, method="euler", dt=0.035, backend=backend)


def test_padding_stays_exactly_zero_under_every_condition(backend, parts):
    atoms, lam, x, rng = parts
    layer = slca.Layer.from_atoms(atoms, lam, groups=LABELS, lateral=rng.standard_normal((18, 18)) / 9)
    mismatch = slca.Mismatch(weights=0.1, thresholds=0.1, taus=0.1)
    currents = [slca.Current(0.3), slca.Current(np.ones((2, 1, 1)))]
    options = {"noise": 0.3, "u0": np.ones((6, 3)), "currents": currents, "weight_bits": 6, "mismatch": mismatch}
    u = simulate(layer, x, backend, **options).u
    is_real = np.arange(3) < layer.sizes[:, None]
    assert u[:, :, is_real].all() and not u[:, :, ~is_real].any()


@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_elastic_steady_state_under_a_mask_is_scikit_learns(backend, nonnegative):
    threshold = slca.Threshold.elastic(0.7, nonnegative=nonnegative)
    layer, x = random_problem(groups=12, members=1, samples=2, lam=0.3, threshold=threshold)
    mask = np.array([1, 0, 0.5, 1, 1, 0.2, 1])
    code = slca.encode(layer, x, mask=mask, tol=1e-12, backend=backend)
    root = np.sqrt(mask)
    for sample in range(2):
        net = ElasticNet(1.0 / 7, l1_ratio=0.3, fit_intercept=False, positive=nonnegative, tol=1e-14, max_iter=10**5)
        net.fit((layer.basis[:, 0] * root).T, x[sample] * root)
        close(code.a[sample, :, 0], net.coef_, 1e-5)


@pytest.mark.parametrize("name", ["elastic:3", "clipped", "smooth", "saturating", "irrational kink", "root"])
def test_the_gap_of_a_convex_threshold_bounds_the_excess_and_closes(name):
    layer, x = random_problem(threshold=(FORMULAS | OWN)[name], lam=np.linspace(0.3, 0.8, 6))
    least = slca.encode(layer, x, tol=1e-9, backend="numpy").energy
    run = slca.simulate(layer, x, 150, method="rk4", dt=0.25, save_at=[0, 0.5, 1, 3, 10, 150], backend="numpy")
    assert (run.gap * run.energy >= run.energy - least - 1e-9).all()
    assert (run.gap[-1] < 1e-4).all()


def test_a_masked_value_is_never_read_however_the_mask_comes(backend):
    layer, x = random_problem(preprocessing=slca.Preprocessing(remove_dc=True, mean=0.1))
    known = np.sin(np.arange(x.size)).reshape(x.shape) < 0.5
    expected = simulate(layer, x, backend, mask=known)
    masked = np.ma.array(np.where(known, x, -999), mask=~known)
    for spoiled, options in [(np.where(known, x, np.nan), {"mask": known}), (masked, {}), (list(masked), {})]:
        np.testing.assert_array_equal(simulate(layer, spoiled, backend, **options).u, expected.u)
    np.testing.assert_array_equal(simulate(layer, slca.Frames(masked[None], [0]), backend).u, expected.u)
    # The same as a layer that lacks those pixels.
    fewer = replace(layer, basis=layer.basis[..., known[0]])
    alone = simulate(fewer, x[0, known[0]], backend)
    for name in ("u", "energy", "gap"):
        close(getattr(expected, name)[:, :1], getattr(alone, name), 1e-10)
    close(
        layer.decode(expected.a[-1], like=masked)[0, known[0]], fewer.decode(alone.a[-1], like=x[0, known[0]])[0], 1e-10
    )


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"mask": 255}, "between 0 and 1.*divide it by 255"),
        ({}, {"mask": [1, 0]}, "does not broadcast"),
        ({"lateral": np.zeros((4, 4))}, {"mask": 1}, "each sample lateral weights of its own"),
        ({}, {"mask": 1, "weight_bits": 8}, "each sample lateral weights of its own"),
        ({"preprocessing": slca.Preprocessing(whitening=np.eye(4))}, {"mask": 1}, "whitening mixes"),
        ({"lam": [1, 2, 3]}, {}, r"lam must be a number or one a group \(2,\)"),
        ({"tau": [[1, 1], [0, 1]]}, {}, "tau must be greater than 0, not 0 as in group 1"),
        ({"lateral": np.eye(3)}, {}, r"4 neurons need \(4, 4\)"),
        ({"group_sizes": [1, 2]}, {}, r"basis\[0, 1\] is padding"),
        ({}, {"currents": slca.Current(np.ones((3, 2, 2)))}, "nor to one for each sample"),
        ({}, {"lam_schedule": [(1, [1, 2, 3])]}, "a number, or one a group: 2"),
        ({}, {"method": dict}, "subclass of OdeSolver"),
        ({}, {"method": "solver:no.such"}, "can't be imported"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(changes, options, message):
    with pytest.raises(slca.SlcaError, match=message):
        slca.simulate(p_layer(**changes), P_X, 1, backend="numpy", **options)


def test_a_convolution_has_no_weights_of_its_own():
    with pytest.raises(slca.SlcaError, match="count of neurons changes with the image"):
        conv_problem(lateral=np.eye(4))


@pytest.mark.parametrize("method", ["rk4", "rk45", "scipy:Radau"])
def test_a_ramp_has_its_closed_form(backend, method):
    frames = slca.Frames([[0 * P_X], [P_X]], [1, 3], between="linear")
    options = {"dt": 0.02} if method == "rk4" else {"rtol": 1e-8}
    run = slca.simulate(p_layer(lam=9), frames, 5, method=method, lesions=slca.Lesion(1, 2), backend=backend, **options)
    rising = np.clip(run.t - 1, 0, 2)
    share = 1 + ((rising + np.expm1(-rising)) / 2 - 1) * np.exp(-np.clip(run.t - 3, 0, None))
    close(run.u.reshape(-1, 4), np.outer(share, P_X), 1e-6)
    close(run.residual[:, 0], np.outer(rising / 2, P_X), 1e-12)


def test_lesions_and_currents_end():
    lesions = [slca.Lesion(0, 1, stop=3), slca.Lesion(0, 2, stop=4)]
    run = slca.simulate(p_layer(), P_X, 5, lesions=lesions, save_at=[0.5, 1, 3, 3.5, 4], backend="numpy")
    assert run.active[:, 0].tolist() == [1, 0, 0, 0, 1]
    pulses = ([slca.Current(1, 1, stop=2)], [slca.Current(1, 1), slca.Current(-1, 2)])
    ended, undone = (slca.simulate(p_layer(), P_X, 3, currents=currents, backend="numpy").u for currents in pulses)
    np.testing.assert_array_equal(ended, undone)
    with pytest.raises(slca.SlcaError, match="must come after start"):
        slca.Lesion(0, 0.3, stop=3 * 0.1)


def test_a_schedule_may_give_each_group_its_lam(backend):
    run = slca.simulate(p_layer(), P_X, 40, lam_schedule=[(1, [4.0, 0.1])], save_at=1, backend=backend)
    close(run.sigma[0, 0], np.array([1, 0.4]), 1e-4)
    close(run.energy[0], np.array([0.5 * (16 + 0.01) + 4 + 0.04]), 1e-6)


@pytest.mark.parametrize("threshold", ["soft", "elastic:1", "scad"])
@pytest.mark.parametrize("problem", [random_problem, conv_problem])
def test_a_start_at_the_answer_stays_there(backend, problem, threshold):
    layer, x = problem(threshold=threshold)
    exact = slca.encode(layer, x, tol=1e-9, backend="numpy")
    for start in (exact, exact.a):
        close(slca.encode(layer, x, start=start, tol=1e-2, backend=backend).a, exact.a, 1e-6)


def test_each_layer_of_a_hierarchy_takes_a_start():
    model, x = hierarchy_problem()
    exact = slca.encode(model, x, tol=1e-11, backend="numpy")
    close(slca.encode(model, x, start=exact, tol=1e-2, backend="numpy")[2].a, exact[2].a, 1e-9)


def test_the_residual_is_the_same_recorded_or_derived(tmp_path):
    model, x = hierarchy_problem()
    derived = slca.simulate(model, x, 2, save_at=3, backend="numpy")
    recorded = slca.simulate(model, x, 2, save_at=3, record="residual", backend="numpy", out=tmp_path / "a.h5")
    close(derived.layers[0].residual, x - model.layers[0].decode(derived.layers[0].a, like=x), 1e-12)
    for one, other in zip(derived.layers, slca.load_run(recorded.path).layers, strict=True):
        close(other.residual[:], one.residual, 1e-12)
    assert derived.layers[2].residual.shape == derived.layers[1].sigma.shape


class Midpoint(OdeSolver):
    """It takes no tolerances, and has no dense output."""

    def __init__(self, fun, t0, y0, t_bound, vectorized):
        super().__init__(fun, t0, y0, t_bound, vectorized)

    def _step_impl(self):
        step = min(0.01, self.t_bound - self.t)
        self.y = self.y + step * self.fun(self.t + step / 2, self.y + step / 2 * self.fun(self.t, self.y))
        self.t = self.t_bound if step < 0.01 else self.t + step
        return True, None


class Cautious(RK45):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, max_step=0.05, **options)


@pytest.mark.parametrize(("solver", "steps"), [(Midpoint, 200), (Cautious, 40)])
def test_a_solver_of_your_own_runs_and_resumes(solver, steps, tmp_path):
    first = slca.simulate(p_layer(), P_X, 2, method=solver, rtol=1e-7, out=tmp_path / "a.h5", backend="numpy")
    rest = slca.simulate(p_layer(), P_X, 4, resume=tmp_path / "a.h5", backend="numpy")
    for run in (first, rest):
        close(run.u[:], p_states(run.t), 1e-4)
        assert run.config["method"].endswith(solver.__name__)
    assert steps <= first.stats.steps[0] <= steps + 3
    assert slca.simulate(p_layer(), P_X, 1, method=RK45, backend="numpy").config["method"] == "scipy:RK45"
