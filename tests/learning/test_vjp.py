"""`vjp` and `linearise`: closed forms, shapes, what is kept, and steady states that have no derivative."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.numba.adjoint import gram, sharing, tape, unrolled
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.stepping.job import Firing
from slca_sim.backends.numpy import adjoint, implicit
from slca_sim.learning import pullback
from slca_sim.learning.pullback import INPUT_ALONE, Differentiation, linearise
from tests.support import problems
from tests.support.problems import close, conv_problem, hierarchy_problem, random_problem

STEPS = {"steps": 10, "dt": 0.125}
both_codes = pytest.mark.parametrize("options", [STEPS, {}], ids=["steps", "steady"])


def cotangent_for(model, x):
    rng = np.random.default_rng(1)
    codes = linearise(model, x, Differentiation(steps=1, dt=0.1, backend="numpy")).a
    cotangents = [rng.standard_normal(a.shape) for a in codes]
    return cotangents if isinstance(model, slca.Hierarchy) else cotangents[0]


def flat(gradients):
    parts = (
        [*gradients.basis, *gradients.lam] if isinstance(gradients.basis, tuple) else [gradients.basis, gradients.lam]
    )
    return np.concatenate([np.ravel(part) for part in (gradients.x, *parts)])


def test_a_closed_form(backend, dtype):
    """P's first group has `a = x − lam·θ` with `θ = (0.6, 0.8)`, and `J = 0.8·I + 0.2·θθᵀ`."""
    found = slca.vjp(problems.p_layer(dtype), problems.P_X, [[1, 0], [5, 5]], backend=backend)
    close(found.x, [0.872, 0.096, 0, 0], 1e-6)
    assert found.lam == pytest.approx(-0.6) and isinstance(found.lam, float)
    assert found.x.dtype == found.basis.dtype == dtype and found.basis.shape == (2, 2, 4)
    assert not found.basis[1].any() and found.converged.tolist() == [True]


@both_codes
@pytest.mark.parametrize("spells_out_weights", [True, False])
def test_a_member_that_is_exactly_zero_in_an_active_group(backend, options, spells_out_weights, monkeypatch):
    """With orthonormal atoms `u = share·x`, and a change across `θ` shrinks by `1 − lam/‖u‖`."""
    monkeypatch.setattr(PreparedLayer, "gram_pays", lambda self, samples: spells_out_weights)
    share = 1 - 0.875**10 if options else 1
    found = slca.vjp(problems.p_layer(), [5, 0, 0, 0], [[0, 1], [0, 0]], backend=backend, **options)
    close(found.x, [0, share - 1 / 5, 0, 0], 1e-10)


def test_a_member_that_is_exactly_zero_passes_on_the_loss_of_a_convolution(backend):
    """One step gives `a = (1.5, 0)`. The atoms overlap, so that the second still sees the residual."""
    basis = np.array([[1, 0, 0, 0], [0.5, 1, 0, 0]]).reshape(1, 2, 2, 2, 1)
    x = np.array([5, -2.5, 0, 0]).reshape(1, 2, 2, 1)
    _, gradient = slca.basis_gradient(slca.ConvLayer(basis, lam=1.0), x, steps=1, dt=0.5, backend=backend)
    # The residual (3.5, -2.5) gives the second member a cotangent of 0.75, and J shrinks that by 1.5 / 2.5.
    close(gradient[0, 1], 0.75 * 0.6 * 0.5 * x[0], 1e-12)


@both_codes
def test_silence_has_no_gradient(backend, options):
    layer, x = random_problem(lam=50)
    assert not flat(slca.vjp(layer, x, np.ones((6, 2)), backend=backend, **options)).any()


@both_codes
def test_a_masked_value_is_never_read_and_has_no_gradient(backend, options):
    layer, x = random_problem(preprocessing=slca.Preprocessing(remove_dc=True))
    known = np.arange(7) != 2
    holed = np.ma.masked_invalid(np.where(known, x, np.nan))
    found = slca.vjp(layer, holed, np.ones((6, 2)), backend=backend, **options)
    close(flat(found), flat(slca.vjp(layer, x, np.ones((6, 2)), mask=known, backend="numpy", **options)), 1e-9)
    assert not found.x[:, 2].any() and found.x[:, 3].any()


def test_the_default_step_is_that_of_simulate():
    layer, x = random_problem()
    run = slca.simulate(layer, x, 0.1, method="euler")
    dt = run.config["dt"]
    expected = slca.simulate(layer, x, 20 * dt, method="euler").a[-1]
    close(linearise(layer, x, Differentiation(steps=20)).a[0], expected, 1e-12)


@pytest.mark.parametrize("problem", [random_problem, conv_problem, hierarchy_problem])
@pytest.mark.parametrize("engine", ["numpy", "numba"])
def test_what_is_kept_changes_nothing(engine, problem, monkeypatch):
    model, x = problem(samples=3)
    cotangent = cotangent_for(model, x)
    options = Differentiation(method="heun", backend=engine, **STEPS)
    expected = linearise(model, x, replace(options, backend="numpy"))

    def check(forward):
        close(forward.a[-1], expected.a[-1], 1e-12)
        for _ in range(2):
            close(flat(forward.pull_back(cotangent)), flat(expected.pull_back(cotangent)), 1e-11)
        alone = forward.pull_back(cotangent, INPUT_ALONE)
        assert alone.basis is None and alone.lam is None
        close(alone.x, expected.pull_back(cotangent).x, 1e-11)

    check(linearise(model, x, options, keep=False))
    monkeypatch.setattr(adjoint, "TAPE_NUMBERS", 1)
    one_tape = 21 * sum(a[0].nbytes for a in expected.a)
    monkeypatch.setattr(pullback, "KEPT_BYTES", one_tape * 3 // 2)
    check(linearise(model, x, options))
    monkeypatch.setattr(tape, "TAPE_BYTES", 0)
    check(linearise(model, x, options))


def test_the_working_set_names_the_groups_and_crowded_samples_do_without(monkeypatch, dtype):
    layer, x = random_problem(groups=100, members=3, features=150, samples=6, dtype=dtype, lam=2.4)
    x[::2] *= 20
    noted = []
    monkeypatch.setattr(
        unrolled, "Firing", lambda real=unrolled.Firing, **fields: noted.append(real(**fields)) or noted[-1]
    )
    cotangent = cotangent_for(layer, x)
    found, expected = (slca.vjp(layer, x, cotangent, steps=30, dt=0.1, backend=name) for name in ("numba", "numpy"))
    assert (noted[0].steps == 30).tolist() == [False, True] * 3 and 0 < noted[0].neurons[1].mean() < 0.5
    close(flat(found), flat(expected), 5 * problems.rounding(dtype))


@pytest.mark.parametrize(("groups", "members"), [(150, 1), (75, 2), (50, 3), (37, 4), (7, 20), (3, 70)])
def test_bands_of_groups_on_several_threads(groups, members, dtype, monkeypatch):
    """The steps have more evaluations than are held at once, and the layer has several bands."""
    monkeypatch.setattr(gram, "LEAST_SHARED_WORK", 0)
    layer, x = random_problem(groups=groups, members=members, features=90, samples=5, dtype=dtype, lam=members**0.5)
    x[1] = 0
    cotangent = cotangent_for(layer, x)
    options = {"steps": tape.HELD, "dt": 0.03, "method": "heun"}
    expected = slca.vjp(layer, x, cotangent, backend="numpy", **options)
    assert expected.basis.any(axis=(1, 2)).mean() > 0.5
    for threads in (1, 3):
        found, again = (slca.vjp(layer, x, cotangent, backend="numba", threads=threads, **options) for _ in range(2))
        close(flat(found), flat(expected), 5 * problems.rounding(dtype))
        assert np.array_equal(flat(found), flat(again))


def test_a_crowded_sample_gets_a_thread_to_itself():
    neurons = np.zeros((6, 1000))
    neurons[:, :50] = 1
    firing = Firing(present=True, neurons=neurons, steps=np.array([9, 9, 4, 9, 9, 9]))
    assert [share.tolist() for share in sharing.by_firing(firing, steps=9, threads=2)] == [[2], [0, 1, 3, 4, 5]]


@both_codes
def test_later_changes_do_not_reach_a_pull_back(options):
    layer, x = random_problem()
    cotangent = cotangent_for(layer, x)
    expected = slca.vjp(layer, x, cotangent, **options)
    forward = linearise(layer, x, Differentiation(**options))
    x[:] = 0
    forward.a[0][:] = 0
    close(flat(forward.pull_back(cotangent)), flat(expected), 1e-14)


def test_an_earlier_code_is_where_the_search_starts():
    """Two equal atoms can share their load in any way, so the start shows in the code."""
    layer = slca.Layer(np.ones((2, 1, 1)), lam=1.0)
    close(linearise(layer, [[3.0]], Differentiation(), start=[[0.5], [1.5]]).a[0].ravel(), [0.5, 1.5], 1e-12)


@both_codes
def test_a_back_end_of_the_release_serves_too(options, monkeypatch):
    class Plain:
        name = "numpy"  # under which `encode` finds it

    layer, x = random_problem()
    expected = slca.vjp(layer, x, np.ones((6, 2)), **options)
    monkeypatch.setattr(pullback, "get_backend", lambda *choice, **job: Plain())
    close(flat(slca.vjp(layer, x, np.ones((6, 2)), **options)), flat(expected), 1e-9)


def test_memory_does_not_grow_with_the_accuracy():
    layer, x = random_problem(groups=40, members=2, features=50, samples=64)

    def peak(tol):
        tracemalloc.start()
        try:
            slca.vjp(layer, x, np.ones((40, 2)), tol=tol, threads=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1e-12)
    assert peak(1e-12) < 1.2 * peak(1e-3)


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("own_weights", [False, True])
def test_a_code_that_is_not_unique_is_warned_of(backend, members, own_weights):
    """The first sample drives two equal groups, and the second only the third."""
    basis = np.eye(2 * members).reshape(2, members, -1)[[0, 0, 1]]
    layer = slca.Layer(basis, lam=1.0)
    layer = replace(layer, lateral=layer.weights()) if own_weights else layer
    x = 3 * np.eye(2 * members)[[0, members]]
    cotangent = np.zeros((3, members))
    cotangent[[0, 2], 0] = 1
    forward = linearise(layer, x, Differentiation(backend=backend), start=np.eye(members)[[0, 0, 0]])
    with pytest.warns(slca.SlcaWarning, match=r"^x: 1 of 2 samples \(the first is sample 0\) .*singular"):
        found = forward.pull_back(cotangent)
    assert found.converged.tolist() == [False, True]
    close(found.x, x / 3 * [[0], [1]], 1e-9)
    assert found.lam[0] == pytest.approx(-1)

    # Their sum is unique, and so has a gradient.
    cotangent[1, 0] = 1
    close(forward.pull_back(cotangent).x, x / 3, 1e-9)


def test_a_saddle_is_warned_of(backend):
    """Two atoms that nearly agree share a load that is exactly between them, though either alone would do better."""
    basis = np.array([[[0.96, 0.28]], [[0.96, -0.28]]])
    layer = slca.Layer(basis, lam=1.0, threshold="firm:3")
    with pytest.warns(slca.SlcaWarning, match="rest on a saddle"):
        found = slca.vjp(layer, [2.5, 0], [[1], [0]], backend=backend)
    hessian = basis[:, 0] @ basis[:, 0].T - np.eye(2) / 3
    close(found.x, np.linalg.solve(hessian, [1, 0]) @ basis[:, 0], 1e-8)
    assert not found.converged.any()


def test_a_solve_that_runs_out_of_iterations_is_warned_of(backend, monkeypatch):
    monkeypatch.setattr(implicit, "MOST_ITERATIONS", implicit.ROUND)
    layer, x = random_problem(features=20, lam=0.1)
    with pytest.warns(slca.SlcaWarning, match="3 of 3 samples .*too nearly so to solve"):
        assert not slca.vjp(layer, x, np.ones((6, 2)), tol=1e-6, backend=backend).converged.any()


def test_a_network_that_never_rests_is_marked():
    with pytest.warns(slca.SlcaWarning, match="not converged"):
        assert not slca.vjp(*problems.chattering(), [[1, 1]], tol=1e-5).converged.any()


def test_an_unstable_step_is_an_error(backend):
    with pytest.raises(slca.SlcaError, match="^dt: .*unstable.*Use dt="):
        slca.vjp(*problems.duplicates(), np.ones((100, 1)), steps=60, dt=1 / 20, backend=backend)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "mnist-slca"}, "^model must be"),
        ({"x": slca.Frames([problems.P_X], [0])}, "^x must be constant"),
        ({"cotangent": None}, "^cotangent must be"),
        ({"cotangent": np.ones(3)}, "^cotangent has shape"),
        ({"cotangent": np.full((2, 2), np.nan)}, "^cotangent has a non-finite"),
        ({"cotangent": np.full((2, 2), 3e38), "dtype": "float32"}, "^cotangent: the gradient overflowed"),
        ({"model": slca.Hierarchy([problems.p_layer()]), "cotangent": np.ones((2, 2))}, "^cotangent .*list of 1"),
        ({"steps": 0}, "^steps "),
        ({"steps": 3, "dt": -1}, "^dt "),
        ({"dt": 0.1}, "^dt .*without steps"),
        ({"steps": 3, "method": "rk23"}, "^method must take fixed steps"),
        ({"tol": 0}, "^tol "),
    ],
)
def test_wrong_options_are_named(changes, message):
    with pytest.raises(slca.SlcaError, match=message):
        slca.vjp(**{"model": problems.p_layer(), "x": problems.P_X, "cotangent": np.ones((2, 2))} | changes)
