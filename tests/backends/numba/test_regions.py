"""Convolutions and hierarchies step only the groups near the threshold, and must give the reference's numbers."""

import threading
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slca_sim as slca
from slca_sim.backends.numba.regions import partition
from slca_sim.errors import DivergenceError
from slca_sim.model.layers import population_of
from slca_sim.simulation import recorder
from slca_sim.simulation.driver import Driver
from tests.support.problems import ADAPTIVE, FIXED, THRESHOLDS, close, conv_problem, unit_atoms

seeded = settings(max_examples=80, derandomize=True, database=None, deadline=None)


@pytest.fixture
def small_regions(monkeypatch):
    monkeypatch.setattr(partition, "MOST_POSITIONS", 12)


def fast(model, x, t_end, **options):
    run = slca.simulate(model, x, t_end, backend="numba", **{"record": "u"} | options)
    assert run.config["path"] == "regions"
    return run


def plain(model, x, t_end, **options):
    return slca.simulate(model, x, t_end, backend="numpy", **{"record": "u"} | options)


def sparse_image(dtype="float64", samples=1, **options):
    """Few groups are active, and many more come near."""
    layer, x = conv_problem(kernel=(4, 3), image=(21, 26), channels=1, groups=9, samples=samples, lam=2.2, **options)
    return slca.ConvLayer(layer.basis.astype(dtype), layer.lam, **options), x.astype(dtype)


def sparse_hierarchy(dtype="float64", samples=1):
    lowest, x = sparse_image(dtype, samples)
    rng = np.random.default_rng(1)
    middle = slca.ConvLayer(unit_atoms(rng, 6, 4, 3, 3, 9).astype(dtype), 0.07, stride=2, tau=0.7)
    top = slca.Layer(unit_atoms(rng, 20, 3, 8, 11, 6).astype(dtype), 0.07)
    links = [slca.Link(pool=3, power=0.5, normalize=True), slca.Link(power=0.7, normalize=True)]
    return slca.Hierarchy([lowest, middle, top], links=links), x


@st.composite
def problems(draw):
    """Any geometry, from images no larger than a window, with atoms of any length and starts near the threshold."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dims = rng.choice([1, 2, 2])
    boundary = rng.choice(["crop", "zeros", "periodic"])
    window = rng.integers(1, [6, 11][-dims:])
    stride = rng.integers(1, 4, dims)
    size = window + rng.integers(0, draw(st.sampled_from([2, 14])), dims)
    if boundary == "periodic":
        size += -size % stride
    channels = rng.choice([1, 1, 3, 17])
    members = rng.choice([1, 2, 3, 4, 6, 8])
    basis = unit_atoms(rng, rng.integers(1, 10), members, *window, channels)
    if draw(st.booleans()):
        basis *= np.exp(rng.uniform(-1, 0.7, basis.shape[:2] + (1,) * (dims + 1)))
    x = rng.standard_normal((2, *size, channels))
    padding = rng.integers(0, window)
    geometry = {
        "stride": tuple(stride.tolist()) if dims == 2 else int(stride[0]),
        "padding": tuple(padding.tolist()) if dims == 2 else int(padding[0]),
        "boundary": str(boundary),
        "dims": int(dims),
    }
    operator = population_of(slca.ConvLayer(basis, 1.0, **geometry), x.shape[1:], x.dtype).operator
    drive = operator.analyse(operator.extend(x.reshape(2, -1))).reshape(-1, members)
    lam = 0.9 * np.quantile(np.linalg.norm(drive, axis=1), draw(st.sampled_from([0.3, 0.9, 0.97])))
    threshold = draw(st.sampled_from([*THRESHOLDS, "garrote"]))
    layer = slca.ConvLayer(basis, lam, tau=rng.choice([0.25, 1.0]), threshold=threshold, **geometry)
    start = lam * draw(st.sampled_from([0, 0.3, 0.6])) / members**0.5
    options = {
        "dt": layer.tau * min(0.2, 0.7 / operator.lipschitz),
        "u0": start * rng.standard_normal((2, *operator.state_shape)),
        "mask": rng.uniform(-1, 2, x.shape).clip(0, 1) if draw(st.booleans()) else None,
    }
    return layer, x, options


@seeded
@given(problems(), st.sampled_from(FIXED), st.sampled_from([1, 6, 4096]))
def test_fixed_steps_equal_the_reference_however_the_grid_is_cut(problem, method, positions):
    layer, x, options = problem
    options = options | {"method": method, "save_at": 6}
    t_end = 30.4 * options["dt"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partition, "MOST_POSITIONS", positions)
        found = fast(layer, x, t_end, **options)
    np.testing.assert_allclose(found.u, plain(layer, x, t_end, **options).u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", FIXED)
def test_a_hierarchy_in_many_regions_equals_the_reference(method, small_regions):
    model, x = sparse_hierarchy()
    options = {"method": method, "dt": 0.04, "save_at": 5}
    for found, expected in zip(fast(model, x, 4, **options).layers, plain(model, x, 4, **options).layers, strict=True):
        assert 0 < np.count_nonzero(expected.sigma[-1]) < 0.5 * expected.sigma[-1].size
        np.testing.assert_allclose(found.u, expected.u, rtol=0, atol=1e-10)


@pytest.fixture(params=[(0, "periodic"), (4, "crop"), (6, "zeros")], ids=lambda case: case[1])
def excite_neighbour(request, monkeypatch):
    """A current switches one group on, and that excites a silent one through the one pixel that both windows have.

    That pixel is all of both atoms, so the proof's bound is as tight as can be. The two lie in different regions, or
    on both sides of the seam.
    """
    source, boundary = request.param
    monkeypatch.setattr(partition, "MOST_POSITIONS", 2)
    basis = np.array([[1.0, 0, 0], [0, 0, -1]]).reshape(2, 1, 3, 1)
    pulse = np.zeros((10 if boundary == "periodic" else 8, 2, 1))
    pulse[source, 0] = 30

    def run(simulation, silent_lam, t_end, stop=None, **options):
        layer = slca.ConvLayer(basis, [4.0, silent_lam], boundary=boundary, dims=1)
        current = slca.Current(pulse, stop=stop)
        return simulation(layer, np.zeros((1, 10)), t_end, currents=current, save_at="steps", **options)

    return run


@pytest.mark.parametrize("method", ["euler", "rk4"])
def test_a_group_that_starts_at_rest_is_caught_at_the_step_where_it_crosses(method, excite_neighbour):
    """Only the filtered residual moves it, so a bound that is a tenth too low finds it some steps late."""
    expected = excite_neighbour(plain, 3.0, 1.0, method=method, dt=0.01)
    assert 10 < np.count_nonzero(expected.sigma[..., 1]) < 50
    found = excite_neighbour(fast, 3.0, 1.0, method=method, dt=0.01)
    np.testing.assert_allclose(found.u, expected.u, rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", ["euler", "rk4"])
def test_a_neighbour_that_is_active_for_a_step_or_two_is_not_missed(method, excite_neighbour):
    """The current ends, and the silent group's `lam` lies just below its peak."""
    options = {"t_end": 3.0, "stop": 0.6, "method": method, "dt": 0.05}
    lam = (1 - 1e-6) * np.abs(excite_neighbour(plain, 1e3, **options).u[..., 1, :]).max()
    expected = excite_neighbour(plain, lam, **options)
    assert 1 <= np.count_nonzero(expected.sigma[..., 1]) <= 2
    np.testing.assert_allclose(excite_neighbour(fast, lam, **options).u, expected.u, rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", FIXED)
def test_brief_excursions_inside_blocks_are_not_missed(method):
    rng = np.random.default_rng(1)
    layer = slca.ConvLayer(unit_atoms(rng, 12, 2, 3, 3, 1) * rng.uniform(0.5, 1.5, (12, 1, 1, 1, 1)), 2.5, stride=2)
    x = rng.standard_normal((41, 41))
    options = {"method": method, "dt": 0.1, "u0": 0.9 * rng.standard_normal((20, 20, 12, 2)), "save_at": "steps"}
    expected = plain(layer, x, 3.0, **options)
    steps_active = np.count_nonzero(expected.sigma[1:], axis=0)[expected.sigma[0] == 0]
    assert np.isin(steps_active, (1, 2)).any()
    np.testing.assert_allclose(fast(layer, x, 3.0, **options).u, expected.u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("method", ADAPTIVE)
def test_neurons_that_are_not_stepped_meet_the_tolerance(method):
    """Long silent atoms magnify the error of the few short active ones."""
    rng = np.random.default_rng(2)
    basis = unit_atoms(rng, 8, 2, 3, 3, 1) * np.where(np.arange(8) < 2, 1, 30).reshape(8, 1, 1, 1, 1)
    layer = slca.ConvLayer(basis, 0.5)
    x = rng.standard_normal((6, 7))
    options = {"lesions": slca.Lesion(range(2, 8)), "save_at": 11}
    exact = plain(layer, x, 4.0, method="scipy:DOP853", rtol=1e-10, atol=1e-12, **options).u
    close(fast(layer, x, 4.0, method=method, rtol=1e-6, atol=1e-9, **options).u, exact, 3e-5)


def test_a_silent_layer_takes_about_as_many_adaptive_steps_as_the_reference():
    layer, x = conv_problem(lam=100.0)
    assert fast(layer, x, 5.0).stats.steps.max() <= 1.2 * plain(layer, x, 5.0).stats.steps.max()


@pytest.mark.parametrize("problem", [sparse_image, sparse_hierarchy])
@pytest.mark.parametrize("method", [{"method": "euler", "dt": 0.04}, {"method": "rk23"}], ids=["euler", "rk23"])
def test_a_sample_depends_on_neither_its_batch_nor_the_threads(problem, method, dtype, small_regions):
    model, x = problem(dtype, samples=3)
    alone = fast(model, x[1], 2.0, threads=1, save_at=4, **method)
    # One team, and then three.
    for threads in (2, 9):
        together = fast(model, x, 2.0, threads=threads, save_at=4, **method)
        for found, expected in zip(together.layers, alone.layers, strict=True):
            np.testing.assert_array_equal(found.u[:, 1], expected.u[:, 0])


@pytest.mark.parametrize("samples", [1, 2], ids=["paused", "retaken"])
@pytest.mark.parametrize("method", [{"method": "heun", "dt": 0.03}, {"method": "rk23"}], ids=["heun", "rk23"])
def test_save_times_and_legs_never_change_the_steps(method, samples, small_regions, monkeypatch, tmp_path):
    model, x = sparse_hierarchy("float32", samples)
    method = method | {"threads": 1}
    final = fast(model, x, 3.0, save_at=1, **method)
    whole = fast(model, x, 3.0, save_at=21, **method)
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 1)
    row_by_row = fast(model, x, 3.0, save_at=21, out=tmp_path / "run.h5", **method)
    np.testing.assert_array_equal(row_by_row.stats.steps, final.stats.steps)
    for last, held, stored in zip(final.layers, whole.layers, row_by_row.layers, strict=True):
        np.testing.assert_array_equal(held.u[-1], last.u[-1])
        np.testing.assert_array_equal(stored.u[:], held.u)


@pytest.mark.parametrize("between", ["hold", "linear"])
def test_many_frames_and_events_equal_the_reference(between, small_regions, monkeypatch, tmp_path):
    """They are enough to be followed inside the kernel, and the legs end within the segments."""
    model, x = sparse_hierarchy(samples=2)
    rng = np.random.default_rng(3)
    frames = slca.Frames([np.roll(x, shift, axis=1) for shift in range(18)], 0.13 * np.arange(18), between=between)
    options = {
        "method": "euler",
        "dt": 0.04,
        "save_at": 13,
        "mask": rng.uniform(0, 3, x.shape).clip(0, 1),
        "mismatch": {"thresholds": 0.1},
        "lesions": slca.Lesion([1, 2], start=1.0, stop=1.7),
        "currents": [
            slca.Current([1.5, -1.0], start=0.5, stop=0.9),
            slca.Current(0.1 * rng.standard_normal((2, 20, 3)), start=1.2, layer=2),
        ],
        "lam_schedule": [(0.8, [0.7, 0.06, 0.05])],
    }
    expected = plain(model, frames, 2.6, **options)
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 1)
    found = fast(model, frames, 2.6, threads=4, out=tmp_path / "run.h5", **options)
    np.testing.assert_array_equal(found.stats.steps, expected.stats.steps)
    for layer, reference in zip(found.layers, expected.layers, strict=True):
        assert reference.sigma[-1].any()
        np.testing.assert_allclose(layer.u[:], reference.u, rtol=0, atol=1e-10)


def test_adaptive_steps_through_many_frames_are_those_of_one_segment_at_a_time(monkeypatch):
    layer, x = conv_problem()
    frames = slca.Frames([np.roll(x, shift, axis=1) for shift in range(18)], 0.3 * np.arange(18), between="linear")
    at_once = fast(layer, frames, 6.0)
    monkeypatch.setattr("slca_sim.simulation.driver.MANY_CHANGES", 100)
    one_by_one = fast(layer, frames, 6.0)
    np.testing.assert_array_equal(at_once.u, one_by_one.u)
    np.testing.assert_array_equal(at_once.stats.evaluations, one_by_one.stats.evaluations)
    close(at_once.u, plain(layer, frames, 6.0, rtol=1e-7).u, 1e-3)


def test_a_capped_run_resumes_to_the_same_end(small_regions):
    layer, x = sparse_image(boundary="periodic")
    options = {"method": "euler", "dt": 0.04, "save_at": 1}
    with pytest.warns(slca.SlcaWarning, match="max_steps"):
        capped = fast(layer, x, 4.0, max_steps=37, **options)
    assert capped.stats.steps.tolist() == [37]
    resumed = fast(layer, x, 4.0, resume=capped, max_steps=100, save_at=1)
    np.testing.assert_allclose(resumed.u, plain(layer, x, 4.0, **options).u, rtol=0, atol=1e-10)


@pytest.mark.parametrize("problem", [sparse_image, sparse_hierarchy])
def test_a_sample_settles_at_the_same_step_as_the_reference(problem, small_regions):
    model, x = problem()
    options = {"method": "euler", "dt": 0.06, "settle_tol": 1e-3, "save_at": 1}
    expected = plain(model, x, 100.0, **options).stats
    assert expected.status.tolist() == ["settled"]
    np.testing.assert_array_equal(fast(model, x, 100.0, **options).stats.steps, expected.steps)


@pytest.mark.parametrize("dt", [0.3, 0.45, 0.6, 0.9, 1.9])
def test_instability_is_judged_as_by_the_reference(dt, small_regions):
    layer, x = sparse_image()

    def verdict(simulation):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                simulation(layer, x, 40 * dt, method="euler", dt=dt, save_at=1)
            except (DivergenceError, slca.SlcaWarning) as objection:
                return type(objection)
        return None

    assert verdict(fast) is verdict(plain)
    assert dt > 0.3 or verdict(fast) is None
    assert dt < 1.9 or verdict(fast) is DivergenceError


def test_ctrl_c_ends_a_team_and_leaves_the_state_after_a_whole_step(small_regions, monkeypatch):
    layer, x = sparse_image()
    options = {"method": "euler", "dt": 1e-4, "save_at": 1}
    drivers = []

    def interrupt(driver):
        if driver.state.steps[0]:
            drivers.append(driver)
            raise KeyboardInterrupt

    threads_before = threading.active_count()
    with monkeypatch.context() as patch:
        patch.setattr(Driver, "_tick", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fast(layer, x, 1e4, threads=4, **options)
    assert threading.active_count() == threads_before
    state = drivers[0].state
    np.testing.assert_array_equal(state.u.ravel(), fast(layer, x, state.t[0], threads=1, **options).u.ravel())
