"""The kernels that keep a dense layer's working set in shared memory: their results, and the work that they save."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import get_backend, paths
from slca_sim.backends.cupy import blocks, residence, set_adjoint
from slca_sim.backends.protocol import SINGULAR, Rest, Wanted
from slca_sim.model.layers import population_of
from tests.backends.test_paths import claims, job_with, names
from tests.support.problems import close, duplicates, random_problem, rounding

CARDS = [pytest.param("stand_in-block", marks=pytest.mark.stand_in), pytest.param("gpu-block", marks=pytest.mark.gpu)]
on_either_card = pytest.mark.parametrize("cupy_backend", CARDS, indirect=True)  # the stand-in has 64 slots, a card 256
on_a_quick_card = pytest.mark.parametrize("backend", CARDS, indirect=True)  # the stand-in has 8
H100 = {"warp": 32, "threads": 512, "shared_bytes": 227 * 1024, "processors": 132}
COUPLING = ("block_steps", 14)  # the kernel, and the place of that argument
EULER = {"method": "euler", "dt": 0.05}


def sparse_problem(**options):
    """More groups than a set holds, of which a few become active and some fall silent again."""
    return random_problem(**{"groups": 70, "members": 3, "features": 30, "samples": 2, "lam": 1.75} | options)


def both(call, *arguments, **options):
    return (call(*arguments, backend=name, **options) for name in ("cupy", "numpy"))


def same_steps(layer, x, t_end=3.0, **options):
    options = EULER | {"save_at": 8, "record": ("u", "a")} | options
    found, expected = both(slca.simulate, layer, x, t_end, **options)
    assert found.config["path"] == "block" and expected.a.any()
    close(found.u, expected.u, 5 * rounding(layer.dtype))
    close(found.final_u, expected.final_u, 5 * rounding(layer.dtype))
    for name in ("status", "steps"):
        np.testing.assert_array_equal(found.stats[name], expected.stats[name])
    return expected


def uneven_weights(layer):
    weights = layer.weights()
    return replace(layer, lateral=weights * (0.8 + 0.1 * np.sin(np.arange(weights.size)).reshape(weights.shape)))


@on_either_card
@pytest.mark.parametrize(("method", "dt"), [("euler", 0.05), ("heun", 0.13), ("rk4", 0.3)])
def test_fixed_steps_are_the_references(cupy_backend, dtype, method, dt):
    same_steps(*sparse_problem(dtype=dtype), method=method, dt=dt)


@on_either_card
@pytest.mark.parametrize(
    "options",
    [
        {"threshold": "hard", "lam": 2.2},
        {"threshold": "scad"},
        {"threshold": "garrote:nonnegative", "lam": 1.4},
        {"threshold": slca.Threshold(lambda r: np.maximum(r - 0.5, 0)), "lam": 3.5},
        {"lam": np.append(0, np.linspace(1.3, 2.8, 69)), "tau": 2.5},
        {"groups": 300, "members": 1, "lam": 1.5},
        {"groups": 40, "members": 8, "lam": 2.6},
    ],
    ids=["hard", "table", "nonnegative", "short silent zone", "lam by group", "lone neurons", "large groups"],
)
def test_any_threshold_and_size_of_group(cupy_backend, options):
    same_steps(*sparse_problem(**options))


@on_either_card
def test_own_weights_and_conditions(cupy_backend):
    layer, x = sparse_problem()
    same_steps(uneven_weights(layer), x)
    lesion = slca.Lesion(list(range(0, 70, 2)), start=0.75, stop=2.0)
    current = slca.Current([0.3, 0, -0.3], start=0.33)
    same_steps(layer, x, lesions=lesion, currents=current, mismatch={"thresholds": 0.2}, lam_schedule=[(1.5, 1.5)])


@on_either_card
@pytest.mark.parametrize("own", [False, True], ids=["ideal", "own weights"])
def test_a_group_that_only_another_one_excites_is_not_missed(cupy_backend, own):
    """It has no drive, so it is never chosen, and the other wakes within a stretch. Only the proof can find it."""
    basis = np.eye(300)
    basis[-1, [0, -1]] = -0.8, 0.6
    x = np.concatenate([[1.8], np.full(298, 0.5), [2.4]])
    layer = slca.Layer(basis[:, None], lam=np.append(np.ones(299), 0.03))
    layer = replace(layer, lateral=layer.weights()) if own else layer
    assert same_steps(layer, x, 2.0).a[-1, 0, -1] > 0.1


@on_either_card
def test_a_crowded_sample_leaves_its_set_and_comes_back(cupy_backend):
    layer, x = sparse_problem(groups=90, samples=1)
    run = same_steps(layer, x, 1.5, u0=np.full((90, 3), 2.0), dt=0.02, save_at=[0.0, 0.1, 1.5])
    active = np.count_nonzero(run.a.any(axis=-1), axis=-1).ravel()
    assert active[0] == 90 and active[-1] < 16


@on_either_card
def test_samples_stop_at_the_references_step(cupy_backend):
    layer, x = sparse_problem(samples=3, lam=1.0)
    with pytest.warns(slca.SlcaWarning, match="max_steps"):
        run = same_steps(layer, x * [[0], [0.2], [1]], 20.0, dt=0.2, settle_tol=1e-3, max_steps=32)
    assert run.stats.status.tolist() == ["settled", "settled", "capped"]


@on_either_card
def test_an_unstable_step_is_noticed_within_a_set(cupy_backend):
    layer, x = duplicates()
    with pytest.raises(slca.SlcaError, match="oscillates"):
        slca.simulate(replace(layer, basis=layer.basis[:50]), x, 5.0, backend="cupy", **EULER)


@on_either_card
@pytest.mark.parametrize("method", ["rk23", "rk45"])
def test_adaptive_steps_are_as_good_as_the_references_and_hardly_more(cupy_backend, method):
    layer, x = sparse_problem()
    options = {"method": method, "save_at": 7, "record": "u"}
    truth = slca.simulate(layer, x, 4.0, backend="numpy", **options | {"method": "rk45", "rtol": 1e-9})
    found, expected = both(slca.simulate, layer, x, 4.0, **options)
    assert np.abs(found.u - truth.u).max() < 2 * np.abs(expected.u - truth.u).max()
    assert found.stats.steps.sum() < 1.5 * expected.stats.steps.sum()


@on_either_card
@pytest.mark.parametrize("options", [EULER, {"method": "rk23"}], ids=["euler", "rk23"])
def test_neither_saves_nor_legs_nor_launches_change_a_bit(cupy_backend, monkeypatch, options):
    layer, x = sparse_problem(samples=1, dtype="float32")
    options = options | {"backend": "cupy", "record": "u"}
    plain = slca.simulate(layer, x, 3.0, save_at=[3.0], **options)
    whole = slca.simulate(layer, x, 3.0, save_at=14, **options)
    monkeypatch.setattr(residence, "WINDOW_BYTES", 3 * whole.u[0].nbytes)
    monkeypatch.setattr(blocks, "MOST_STEPS", 1)
    cut = slca.simulate(layer, x, 3.0, save_at=14, **options)
    np.testing.assert_array_equal(cut.u, whole.u)
    np.testing.assert_array_equal(whole.u[-1], plain.final_u)


def test_rows_without_room_in_shared_memory_change_no_bit(stand_in):
    layer, x = sparse_problem(samples=1, lam=1.2, dtype="float32")
    runs = []
    read = []
    for shared_bytes in (227 * 1024, 14 * 1024):
        card = stand_in(warp=32, threads=64, shared_bytes=shared_bytes, count_reads=True)
        runs.append(slca.simulate(layer, x, 2.0, save_at=2, record="u", backend="cupy", **EULER))
        read.append(card.bytes_read[COUPLING])
    assert card.launches["group_reach"] and read[1] > read[0]
    np.testing.assert_array_equal(runs[0].u, runs[1].u)


@pytest.mark.parametrize(("lam", "crowded"), [(2.0, False), (0.1, True)])
def test_a_large_batch_leaves_the_block_path_only_when_it_is_crowded(stand_in, monkeypatch, lam, crowded):
    card = stand_in(warp=8, threads=32)
    monkeypatch.setattr(blocks, "MOST_SAMPLES_WITHOUT_SETS", 1)
    monkeypatch.setattr(blocks, "MOST_STEPS", 8)
    same_steps(*sparse_problem(groups=20, lam=lam, samples=3), 4.0, dt=0.04)
    assert card.launches["block_steps"] and bool(card.launches["array_stage"]) == crowded


def digit():
    return slca.load_model("mnist-slca"), slca.load_data("digits")[1:2]


def test_400_steps_of_a_digit_read_a_tenth_of_the_active_rows(stand_in):
    layer, x = digit()
    card = stand_in(count_reads=True, **H100)
    options = {"method": "euler", "dt": 0.025}
    found = slca.simulate(layer, x, 10.0, save_at=1, record="u", backend="cupy", **options)
    expected = slca.simulate(layer, x, 10.0, save_at=401, record=("u", "a"), backend="numpy", **options)
    close(found.final_u, expected.final_u, rounding("float32"))
    active_rows = np.count_nonzero(expected.a) * expected.a[0].nbytes
    assert 0 < card.bytes_read[COUPLING] < active_rows / 10


@pytest.mark.parametrize(
    "job",
    [
        lambda: slca.encode(*digit(), backend="cupy"),
        lambda: slca.basis_gradient(*digit(), steps=60, dt=0.05, backend="cupy"),
    ],
    ids=["encode", "basis_gradient"],
)
def test_a_digit_takes_50_launches_and_operations_at_most(stand_in, job):
    card = stand_in(**H100)
    job()
    assert card.work.total() <= 50, card.work


def test_a_kernel_is_compiled_for_the_options_in_use(stand_in, monkeypatch):
    stand_in()
    chosen = []
    monkeypatch.setattr(blocks.Blocks, "launch", _noting(blocks.Blocks.launch, chosen))
    layer, x = random_problem()
    slca.simulate(layer, x, 0.2, record="u", backend="cupy", **EULER)
    slca.simulate(layer, x, 0.2, record="u", noise=0.1, backend="cupy", **EULER)
    slca.simulate(uneven_weights(layer), x, 0.2, record="u", backend="cupy")
    assert chosen == [{"WITH_SET"}, {"WITH_NOISE"}, {"WITH_SET", "WITH_ADAPTIVE", "WITH_OWN_WEIGHTS"}]


def _noting(launch, chosen):
    def noted(*arguments, **options):
        chosen.append({name for name, value in options.items() if value is True})
        launch(*arguments, **options)

    return noted


# The steady state.


@pytest.fixture
def no_fallback(monkeypatch):
    """Or the general solver would mend whatever the kernel got wrong."""
    monkeypatch.setattr("slca_sim.backends.cupy.descent.solve", lambda *job: pytest.fail("the kernel fell short"))


def is_certified(layer, x, tol=1e-6, **options):
    """By the reference's own arithmetic."""
    population = population_of(layer, x.shape[1:], x.dtype)
    solution = get_backend("cupy").solve(population, x, tol, **options)
    energy, gap, correlation = population.certificate(solution.a, x)
    assert solution.a.any() and solution.a.dtype == x.dtype and gap.max() <= tol
    close(solution.energy, energy, 1e-12)
    np.testing.assert_allclose(solution.gap, gap, rtol=0, atol=1e-12)
    close(solution.directions, correlation, 1e-12)
    return solution


@on_either_card
@pytest.mark.parametrize("features", claims(paths.SET_DESCENT), ids=names)
def test_the_steady_state_has_the_references_certificate(cupy_backend, no_fallback, features):
    job = job_with(features)
    is_certified(job.model, job.x, 1e-9)


@on_either_card
@pytest.mark.parametrize(
    "options",
    [{}, {"threshold": "elastic:0.5"}, {"groups": 300, "members": 1, "lam": 1.5}],
    ids=["soft", "table", "lone neurons"],
)
def test_a_set_grows_to_the_steady_state(cupy_backend, no_fallback, dtype, options):
    layer, x = sparse_problem(dtype=dtype, **options)
    a = is_certified(layer, x, 1e-5).a
    is_certified(layer, x, 1e-5, start=a[::-1].copy())


def test_a_sample_that_is_too_active_for_a_set_goes_to_the_general_solver(stand_in):
    stand_in()
    layer, x = random_problem(samples=2)
    solution = is_certified(layer, x * [[3], [0.5]])
    active = np.count_nonzero(solution.a.reshape(2, 6, 2).any(axis=-1), axis=-1)
    assert active[0] > 4 > active[1] > 0


@on_a_quick_card
def test_so_do_atoms_that_are_too_short_for_the_weights(backend):
    # Beside the identity, `W` has no digits left for these atoms.
    layer, x = random_problem()
    is_certified(replace(layer, basis=1e-9 * layer.basis, lam=0.6e-9), x)


# Gradients.


def same_gradients(layer, x, tolerance, **options):
    cotangent = np.random.default_rng(1).standard_normal((len(x), *layer.basis.shape[:2]))
    found, expected = both(slca.vjp, layer, x, cotangent, **options)
    assert expected.x.any() and found.converged.all()
    for name in ("x", "basis", "lam"):
        close(getattr(found, name), getattr(expected, name), tolerance)


@on_a_quick_card
@pytest.mark.parametrize("features", claims(paths.SET_ADJOINT), ids=names)
def test_vjp_through_steps_is_the_references(backend, features):
    job = job_with(features)
    same_gradients(job.model, job.x, 1e-10, steps=8, dt=0.125, method="heun")


@on_a_quick_card
@pytest.mark.parametrize("features", claims(paths.SET_IMPLICIT), ids=names)
def test_the_pull_back_at_rest_is_the_references(backend, features):
    job = job_with(features)
    population = population_of(job.model, job.x.shape[1:], job.x.dtype)
    a = slca.encode(job.model, job.x, tol=1e-3, backend="numpy").a.reshape(len(job.x), -1)
    rest = Rest(job.x, a, np.random.default_rng(1).standard_normal(a.shape))
    (found, outcomes), (expected, expected_outcomes) = (
        get_backend(name).at_rest(population).pull_back(rest, Wanted(), 1e-12) for name in ("cupy", "numpy")
    )
    assert outcomes.tolist() == expected_outcomes.tolist()
    assert expected.x.any(axis=1).tolist() == ((outcomes != SINGULAR) & a.any(axis=1)).tolist()
    for name in ("x", "atoms", "lam"):
        close(getattr(found, name), getattr(expected, name), 1e-8)


@on_a_quick_card
def test_vjp_under_a_mask_and_at_rest_under_own_weights(backend):
    layer, x = random_problem()
    mask = np.linspace(0.3, 1, 7)
    same_gradients(layer, x, 1e-10, steps=8, dt=0.125, mask=mask)
    same_gradients(layer, x, 1e-7, mask=mask)
    same_gradients(uneven_weights(layer), x, 1e-2, tol=1e-4)


@on_either_card
@pytest.mark.parametrize(
    ("method", "lam"), [("euler", 1.75), ("rk4", 1.75), ("euler", 0.8)], ids=["euler", "rk4", "crowded"]
)
def test_gradients_of_a_layer_that_is_larger_than_a_set(cupy_backend, dtype, method, lam):
    layer, x = sparse_problem(lam=lam, dtype=dtype)
    options = {"steps": 20, "dt": 0.1, "method": method}
    same_gradients(layer, x, 10 * rounding(dtype), **options)
    found, expected = both(slca.basis_gradient, layer, x, loss="energy", **options)
    assert found[0] == pytest.approx(expected[0], rel=rounding(dtype))
    close(found[1], expected[1], 10 * rounding(dtype))


def test_the_gradients_run_in_their_kernels_and_in_batches(stand_in, monkeypatch):
    card = stand_in(warp=32, threads=64)
    layer, x = sparse_problem(samples=3)
    monkeypatch.setattr(set_adjoint, "TAPE_BYTES", 1)
    monkeypatch.setattr("slca_sim.learning.pullback.KEPT_BYTES", 3 * 21 * 210 * 8)
    same_gradients(uneven_weights(layer), x, 1e-10, steps=20, dt=0.1)
    assert (card.launches["step_back"], card.launches["block_steps"]) == (3, 5)
    same_gradients(layer, x, 1e-8)
    assert card.launches["solve_at_rest"] == 2  # one to polish the code


@on_either_card
def test_a_code_that_is_not_unique_has_no_derivative(cupy_backend):
    layer = slca.Layer(np.tile([0.6, 0.8], (2, 1, 1)), lam=1.0)
    with pytest.warns(slca.SlcaWarning, match="singular"):
        assert not slca.vjp(layer, [[3.0, 4.0]], [[1.0], [-1.0]], backend="cupy").converged.any()
