"""What a run keeps, what follows from it, and reading it lazily."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import slca_sim as slca
from slca_sim import machine
from slca_sim.errors import NotRecordedError, ResourceError
from slca_sim.simulation import recorder
from tests.support import problems
from tests.support.problems import P_X, close, p_layer, random_problem

NAMES = ("u", "a", "theta", "sigma", "energy", "gap", "active")
TOTALS = NAMES[4:]
STEPS = {"method": "euler", "dt": 0.25, "save_at": 5}


@pytest.fixture(params=["memory", "file"])
def place(request, tmp_path):
    return {} if request.param == "memory" else {"out": tmp_path / "run.h5"}


@pytest.mark.parametrize("problem", [random_problem, problems.conv_problem, problems.hierarchy_problem])
def test_what_is_recorded_equals_what_follows_from_u(backend, problem, place):
    model, x = problem()
    frames = slca.Frames([x, -x], [0, 1])
    options = STEPS | {"lesions": slca.Lesion(1, 1.5)}
    recorded = slca.simulate(model, frames, 2, record=NAMES, backend=backend, **options)
    derived = slca.simulate(model, frames, 2, record="u", backend="numpy", **options, **place)
    for one, other in zip(recorded.layers, derived.layers, strict=True):
        for name in NAMES:
            close(getattr(one, name), getattr(other, name), 1e-11)
        close(one.a, one.sigma[..., None] * one.theta, 1e-14)
        close(one.active, (one.sigma > 0).reshape(5, len(x), -1).sum(axis=2), 0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("problem", [random_problem, problems.conv_problem])
def test_one_variable_of_chosen_samples_and_groups(name, problem, place):
    layer, x = problem(groups=3, samples=3)
    options = STEPS | {"backend": "numpy", "mismatch": slca.Mismatch(thresholds=0.3)}
    whole = slca.simulate(layer, x, 2, **options)
    run = slca.simulate(layer, x, 2, record=name, record_samples=[2, 0], record_groups=[-1, 1], **options, **place)
    run = slca.load_run(run.path) if place else run
    for asked in NAMES:
        if asked != name and (name != "u" or asked in TOTALS):
            with pytest.raises(NotRecordedError, match=f"^{asked} was not recorded.*record="):
                getattr(run, asked)
            continue
        expected = getattr(whole, asked)[:, [2, 0]]
        expected = expected if asked in TOTALS else expected.take([2, 1], -1 if asked == "sigma" else -2)
        close(getattr(run, asked), expected, 1e-13)
    close(run.final_u, whole.final_u, 0)
    assert run.samples.tolist() == [2, 0] and run.groups.tolist() == [2, 1] and len(run.stats.status) == 3


def test_choices_in_a_hierarchy(place):
    model, x = problems.hierarchy_problem()
    whole = slca.simulate(model, x, 2, backend="numpy", **STEPS).layers
    choices = {"record": "u", "record_groups": {1: slice(1, None)}, "record_samples": [False, True]}
    run = slca.simulate(model, x, 2, backend="numpy", **choices, **STEPS, **place).layers
    close(run[0].gap, whole[0].gap[:, 1:], 1e-13)
    close(run[1].sigma, whole[1].sigma[:, 1:, ..., 1:], 1e-13)
    assert not hasattr(run[2], "energy")


def test_nothing_but_the_final_state(place):
    run = slca.simulate(p_layer(), P_X, 1, record=(), backend="numpy", **place)
    close(run.final_u, problems.p_states([1])[0], 1e-3)
    assert "recorded nothing" in repr(run) and len(run.t) == 101


def test_a_run_can_go_to_a_worker_and_to_xarray(place):
    run = slca.simulate(*random_problem(), 1, labels=["a", "b", "é"], record_samples=[2], backend="numpy", **place)
    close(pickle.loads(pickle.dumps(run)).sigma, run.sigma, 0)
    data = run.to_xarray(["sigma", "gap"])
    assert data.sigma.dims == ("time", "sample", "group") and data.label.values.tolist() == ["é"]
    close(data.gap, run.gap, 0)
    assert set(run.to_xarray()) == {"u", "energy"} and dict(run.stats)["status"].tolist() == ["finished"] * 3
    with pytest.raises(ValueError, match="^variables .*Did you mean 'sigma'"):
        run.to_xarray("sigmas")


SHAPE = (5, 4, 6, 2)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    layer, x = random_problem(samples=4)
    frames = slca.Frames([x, -x], [0, 1])
    out = tmp_path_factory.mktemp("lazy") / "run.h5"
    return [slca.simulate(layer, frames, 2, record="u", backend="numpy", **STEPS, **to) for to in ({}, {"out": out})]


def along(size):
    places = st.integers(-size, size - 1)
    masks = st.lists(st.booleans(), min_size=size, max_size=size).map(np.array)
    return st.one_of(places, st.slices(size), st.lists(places, max_size=3), masks, st.tuples(places, places).map(list))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from(["u", "a", "sigma", "gap"]), st.data())
def test_a_stored_run_indexes_like_numpy(twins, name, data):
    held, stored = (getattr(run, name) for run in twins)
    fancy = st.tuples(*map(along, held.shape[: data.draw(st.integers(1, held.ndim))]))
    key = data.draw(fancy | arrays.basic_indices(held.shape, allow_newaxis=True))
    try:
        expected = held[key]
    except IndexError:
        with pytest.raises(IndexError):
            stored[key]
    else:
        close(stored[key], expected, 1e-12)


def test_a_stored_variable_acts_like_an_array(twins):
    held, stored = (run.u for run in twins)
    assert (stored.shape, stored.dtype, len(stored), stored.max()) == (SHAPE, held.dtype, 5, held.max())
    for use in (list, np.mean, lambda u: 1 - u, lambda u: u[held > 0], lambda u: u[np.zeros(5, bool)]):
        close(use(stored), use(held), 0)
    for key in (5, 0.5, (0,) * 5, np.ones(2, bool), "u"):
        with pytest.raises(IndexError):
            stored[key]
    with pytest.raises(TypeError, match="read-only"):
        stored += 1


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_run(tmp_path, monkeypatch):
    """The trajectory is 13 MB."""
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 2**18)
    layer, x = random_problem(groups=64, samples=32, lam=3)
    options = STEPS | {"backend": "numpy", "save_at": 400}
    slca.simulate(layer, x, 0, out=tmp_path / "imports.h5", **options)
    assert peak_bytes(lambda: slca.simulate(layer, x, 2, out=tmp_path / "run.h5", **options)) < 4e6
    assert peak_bytes(lambda: slca.simulate(layer, x, 2, record="energy", **options)) < 4e6
    run = slca.load_run(tmp_path / "run.h5")
    assert peak_bytes(lambda: (run.u[-1], run.sigma[::100, 3], run.gap[7], run.u[:, 0, 0])) < 1e6


def test_a_run_too_large_is_refused_at_once_with_what_would_fit(tmp_path, monkeypatch):
    with pytest.raises(ResourceError, match="^save_at: .*of memory.*out=.*record="):
        slca.simulate(p_layer(), P_X, 1, save_at=10**14, backend="numpy")
    with pytest.raises(ResourceError, match="^out: .*disk.*save_at.*record="):
        slca.simulate(p_layer(), P_X, 1, save_at=10**14, out=tmp_path / "run.h5", backend="numpy")
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(machine, "free_memory", lambda: 10**9)
    with pytest.raises(ResourceError, match="^x: .*explicit method"):
        slca.simulate(slca.Layer(np.ones((10**4, 1, 1)), lam=1), [1], 1, method="scipy:BDF", backend="numpy")
