"""Many frames and events, which Numba follows inside its kernel, give what one segment at a time gives."""

import signal
import sys
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import paths
from slca_sim.backends.numba.regions.stepper import RegionStepper
from slca_sim.backends.numba.stepping import stepper
from slca_sim.backends.numba.stepping.job import CROWDED
from slca_sim.results.run import contents_of
from slca_sim.simulation import driver
from tests.support.problems import (
    close,
    conv_problem,
    duplicates,
    hierarchy_problem,
    plain_code,
    plain_energy,
    plain_slope,
    random_problem,
)

DT = 0.0625
# In steps. Brief segments take the dense path and the others the working set, and some end off the grid.
LENGTHS = np.tile([1, 1, 12, 2, 0.5, 9.25, 1], 3)
TIMES = DT * (1 + np.cumsum(LENGTHS) - LENGTHS)
T_END = TIMES[-1] + 0.5
EULER = {"method": "euler", "dt": DT}


@pytest.fixture(autouse=True)
def tours(monkeypatch):
    """Each leg through a course, of which every test must have some."""
    legs = []
    run_tour = stepper.run_tour
    monkeypatch.setattr(stepper, "run_tour", lambda *arguments: legs.append(1) or run_tour(*arguments))
    follow = RegionStepper.follow
    monkeypatch.setattr(RegionStepper, "follow", lambda *arguments: legs.append(1) or follow(*arguments))
    yield legs
    assert legs


def video(x, times=TIMES, **options):
    wobble = np.random.default_rng(1).standard_normal((len(times), *x.shape)).astype(x.dtype)
    wobble[..., 1] = 0  # a background, whose drive is computed apart
    return slca.Frames(x + wobble / 2, times, **options)


def events(model, samples=None):
    """Of every kind and in every layer, on the frames' times and between them. `samples` have currents of their own."""
    layers = model.layers
    rng = np.random.default_rng(2)
    schedule = [(time, [layer.lam * rng.uniform(0.6, 1.4) for layer in layers]) for time in TIMES[::2] + DT]
    schedule[3] = (schedule[3][0], [layer.lam * np.linspace(0, 1.5, layer.groups) for layer in layers])
    lesions = []
    currents = []
    for index, time in enumerate(TIMES[::3]):
        layer = index % len(layers)
        shape = (layers[layer].groups, layers[layer].members)
        lesions.append(slca.Lesion([index % shape[0]], time, layer, stop=time + 0.4))
        currents.append(slca.Current(rng.normal(0, 0.3, shape), time + 0.01, layer, stop=time + 1.3))
    if samples:
        own = rng.normal(0, 0.3, (samples, layers[-1].groups, layers[-1].members))
        currents += [slca.Current(own, time, len(layers) - 1, stop=time + 1) for time in TIMES[::5]]
    return {"lam_schedule": schedule, "lesions": lesions, "currents": currents}


def assert_same(run, expected, tolerance):
    for layer, reference in zip(run.layers, expected.layers, strict=True):
        close(layer.u[:], reference.u[:], tolerance)
        close(layer.energy[:], reference.energy[:], tolerance)
    for name in ("status", "steps", "rejected", "evaluations"):
        np.testing.assert_array_equal(run.stats[name], expected.stats[name])


@pytest.mark.parametrize("steps", [1, 10])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
def test_frames_and_events_follow_a_plain_loop(steps, dtype, tolerance):
    layer, x = random_problem(samples=2, dtype=dtype)
    times = steps * DT * np.arange(20)
    frames = video(x, times)
    lams = np.linspace(0.9, 0.3, len(times))
    pushes = np.random.default_rng(3).normal(0, 0.1, (len(times), layer.groups, layer.members))
    run = slca.simulate(
        layer,
        frames,
        steps * DT * len(times),
        save_at="steps",
        lam_schedule=list(zip(times, lams, strict=True)),
        currents=[slca.Current(push, time) for push, time in zip(pushes, times, strict=True)],
        backend="numba",
        **EULER,
    )
    states = np.zeros(run.u.shape)
    energies = np.zeros(run.energy.shape)
    for row, sample in np.ndindex(energies.shape):
        frame = min(row // steps, len(times) - 1)
        now = replace(layer, lam=lams[frame])
        seen = frames.frames[frame, sample]
        u = states[row, sample]
        energies[row, sample] = plain_energy(now, plain_code(u, now.lam), seen)
        if row + 1 < len(states):
            slope = plain_slope(now, u.ravel(), seen).reshape(u.shape) + pushes[: frame + 1].sum(axis=0)
            states[row + 1, sample] = u + DT * slope
    close(run.u, states, tolerance)
    close(run.energy, energies, tolerance)


def crowded_problem():
    """Samples that go back and forth between the working set and the dense path."""
    layer, x = random_problem(groups=100, features=40, samples=4, lam=1.0)
    return layer, x * np.array([[0.5], [1], [3], [6]])


def wide_problem():
    """Too many neurons for `W` to pay."""
    return random_problem(groups=700, features=60, samples=1, lam=2.6)


def margin_problem():
    return conv_problem(padding=1, boundary="zeros")


VARIANTS = {
    "euler": EULER,
    "heun": {"method": "heun", "dt": DT},
    "rk4": {"method": "rk4", "dt": 2 * DT},
    "noise": EULER | {"noise": 0.2},
    "mismatch": EULER | {"mismatch": slca.Mismatch(weights=0.05, thresholds=0.2, taus=0.1)},
    "mask": EULER | {"mask": True},
    "ramp": {"method": "heun", "dt": DT, "between": "linear"},
    "masked ramp": EULER | {"between": "linear", "mask": True},
    "adaptive ramp": {"method": "rk23", "between": "linear"},
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("problem", [random_problem, margin_problem, hierarchy_problem])
def test_everything_at_once_matches_the_reference(problem, variant, monkeypatch):
    if variant == "adaptive ramp":
        # Only a path that steps every neuron takes the reference's own adaptive steps.
        monkeypatch.setattr("slca_sim.backends.numba.NumbaBackend.stepping_paths", lambda *_: (paths.DENSE,))
    model, x = problem()
    options = VARIANTS[variant] | events(model, None if problem is margin_problem else len(x)) | {"save_at": 23}
    frames = video(x, between=options.pop("between", "hold"))
    if "mask" in options:
        shape = frames.frames.shape if frames.between == "hold" else x.shape
        options["mask"] = np.random.default_rng(4).uniform(-0.3, 1, shape).clip(0)
    run = slca.simulate(model, frames, T_END, backend="numba", **options)
    assert_same(run, slca.simulate(model, frames, T_END, backend="numpy", **options), 1e-10)
    assert run.layers[-1].active[:].any()


@pytest.mark.parametrize("problem", [crowded_problem, wide_problem])
def test_large_layers_match_the_reference(problem):
    layer, x = problem()
    options = EULER | {"save_at": 9, "lesions": events(layer)["lesions"]}
    run = slca.simulate(layer, video(x), T_END, backend="numba", **options)
    assert_same(run, slca.simulate(layer, video(x), T_END, backend="numpy", **options), 1e-10)
    assert run.active[:].any()


@pytest.mark.parametrize("method", ["rk23", "rk45"])
def test_adaptive_steps_keep_their_tolerance_and_settle(method):
    layer, x = random_problem()
    options = events(layer) | {"method": method, "settle_tol": 1e-4, "rtol": 1e-6, "save_at": [*TIMES[::4], 500]}
    run = slca.simulate(layer, video(x), 500, backend="numba", **options)
    expected = slca.simulate(layer, video(x), 500, backend="numpy", **options)
    close(run.u[:-1], expected.u[:-1], 1e-4)
    assert set(run.stats.status) == {"settled"}
    close(run.stats.settle_time, expected.stats.settle_time, 0.05)


@pytest.mark.parametrize("stepping", [EULER, {"method": "rk23"}], ids=["fixed", "adaptive"])
def test_no_number_depends_on_threads_rows_or_the_size_of_a_course(stepping, monkeypatch, tmp_path, tours):
    layer, x = random_problem(samples=70)
    options = stepping | events(layer, len(x)) | {"backend": "numba"}
    whole = slca.simulate(layer, video(x), T_END, save_at=31, threads=1, **options)
    assert len(tours) == 1
    assert_same(slca.simulate(layer, video(x), T_END, save_at=31, threads=3, **options), whole, 0)
    np.testing.assert_array_equal(slca.simulate(layer, video(x), T_END, save_at=1, **options).u[0], whole.u[-1])
    monkeypatch.setattr(driver, "COURSE_NUMBERS", 20_000)
    monkeypatch.setattr("slca_sim.simulation.recorder.BLOCK_BYTES", 30_000)
    assert_same(slca.simulate(layer, video(x), T_END, save_at=31, out=tmp_path / "a.h5", **options), whole, 0)
    assert len(tours) > 20


@pytest.mark.parametrize("stop", [TIMES[9], TIMES[9] + 5 * DT, TIMES[-1]])
def test_a_resumed_run_goes_on_as_if_unbroken(stop):
    layer, x = random_problem()
    options = EULER | events(layer) | {"noise": 0.1, "backend": "numba"}
    steps = slca.simulate(layer, video(x), T_END, save_at="steps", **options).t
    first = slca.simulate(layer, video(x), steps[steps <= stop][-1], save_at=1, **options)
    rest = slca.simulate(layer, video(x), T_END, resume=first, save_at=1, backend="numba")
    assert_same(rest, slca.simulate(layer, video(x), T_END, save_at=1, **options), 1e-12)


def test_a_crowded_sample_may_be_resumed_within_a_brief_segment():
    layer, x = crowded_problem()
    runs = []
    for backend in ("numba", "numpy"):
        first = slca.simulate(layer, x, TIMES[4] - DT, backend=backend, **EULER)
        runs.append(slca.simulate(layer, video(x), T_END, resume=first, backend=backend))
        assert backend == "numpy" or contents_of(first).source.ending().path_notes[:, CROWDED].any()
    assert_same(*runs, 1e-10)


def test_capped_samples_go_on_from_times_of_their_own():
    layer, x = random_problem()
    frames = video(x * np.array([[0.01], [1], [30]]), between="linear")
    runs = []
    for backend in ("numba", "numpy"):
        with pytest.warns(slca.SlcaWarning, match="reached the cap"):
            first = slca.simulate(layer, frames, T_END, max_steps=45, save_at=9, backend=backend)
        runs += [first, slca.simulate(layer, frames, T_END, resume=first, max_steps=10**4, save_at=9, backend=backend)]
    assert len(set(np.searchsorted(TIMES, runs[1].config["start_times"]))) > 1
    assert_same(runs[0], runs[2], 1e-9)
    assert_same(runs[1], runs[3], 1e-9)


def test_ctrl_c_within_a_course_keeps_whole_steps(tmp_path, monkeypatch):
    layer, x = random_problem()
    frames = video(x, 10**4 * DT * np.arange(1000))
    options = EULER | {"noise": 0.1, "save_at": 1, "backend": "numba"}
    tick = driver.Driver._tick

    def signalling(self):
        if self.state.t.max() > frames.times[2]:
            signal.raise_signal(signal.SIGINT)
        tick(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver.Driver, "_tick", signalling)
        patch.setattr("slca_sim.backends.numba.runtime.threads.TICK_SECONDS", 1e-4)
        slca.simulate(layer, frames, frames.times[-1], out=tmp_path / "a.h5", **options)
    kept = slca.load_run(tmp_path / "a.h5")
    t_end = DT * (kept.stats.steps.max() + 3)
    assert frames.times[2] < t_end < frames.times[-1]
    rest = slca.simulate(layer, frames, t_end, resume=kept, **options)
    close(rest.u, slca.simulate(layer, frames, t_end, **options).u, 1e-10)


@pytest.mark.parametrize(("steps", "kind"), [(1, slca.SlcaWarning), (40, slca.SlcaError)])
def test_an_unstable_step_is_reported_as_on_the_reference(steps, kind):
    layer, x = duplicates()
    times = steps / 30 * np.arange(30)
    frames = slca.Frames([[x]] * 28 + [[0 * x]] * 2, times)
    reports = []
    for backend in ("numba", "numpy"):
        with warnings.catch_warnings(), pytest.raises(kind, match="unstable") as caught:
            warnings.simplefilter("error" if kind is slca.SlcaWarning else "ignore")
            slca.simulate(layer, frames, times[-1], method="euler", dt=1 / 30, save_at=1, backend=backend)
        reports.append(str(caught.value))
    assert reports[0] == reports[1]


def test_a_convolution_keeps_its_regions_in_segments_of_any_length():
    layer, x = conv_problem()
    for steps in (2, 30):
        frames = video(x, steps * DT * np.arange(20))
        assert slca.simulate(layer, frames, frames.times[-1], backend="numba", **EULER).config["path"] == "regions"


def calls_in_python(work):
    calls = []
    sys.setprofile(lambda frame, event, argument: calls.append(event) if event == "call" else None)
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("problem", [random_problem, conv_problem])
def test_python_does_nothing_for_each_frame(problem):
    layer, x = problem()

    def play(count):
        frames = video(x, DT * np.arange(count))
        return lambda: slca.simulate(layer, frames, DT * count, save_at="steps", backend="numba", **EULER)

    play(100)()
    assert calls_in_python(play(2000)) < calls_in_python(play(100)) + 1000


def test_the_drives_of_a_long_video_are_never_all_held(monkeypatch):
    monkeypatch.setattr(driver, "COURSE_NUMBERS", 2**18)
    layer, x = random_problem(groups=128, features=4, samples=16, lam=3.0)
    frames = video(x, DT * np.arange(1000))
    options = {"method": "euler", "dt": DT, "save_at": 1, "record": "u", "threads": 2, "backend": "numba"}
    slca.simulate(layer, frames, 1, **options)
    tracemalloc.start()
    try:
        run = slca.simulate(layer, frames, frames.times[-1], **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(frames.times) * run.final_u.nbytes / 3
