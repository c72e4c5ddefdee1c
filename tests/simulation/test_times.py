"""Times that differ only by rounding are one time, wherever they are given, and times that differ by more are not."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.model import timeline
from slca_sim.model.times import distinct, same_time
from tests.support.problems import ADAPTIVE, FIXED, P_X, SCIPY, close, p_layer, p_states

# Each is 0.9 as users come by it.
SPELLINGS = [0.9, 3 * 0.3, 0.1 * 9, sum([0.1] * 9), np.float32(0.9), 9 * np.float32(0.1), float(np.float32(0.9))]
CHANGES = {
    "lesion": lambda time: {"x": P_X, "lesions": slca.Lesion(0, time)},
    "schedule": lambda time: {"x": P_X, "lam_schedule": [(time, 9.0)]},
    "frame": lambda time: {"x": slca.Frames([[P_X], [-P_X]], [0, time])},
}


@pytest.mark.parametrize(
    ("first", "second"),
    [(0.3, 3 * 0.1), (0.3, np.float32(0.3)), (1, np.float32(1) - np.float32(6e-8)), (200, sum([0.1] * 2000))],
)
def test_rounding_makes_no_difference(first, second):
    assert first != float(second) and same_time(first, second)


@pytest.mark.parametrize(("first", "second"), [(1e6, 1e6 + 0.1), (0.3, 0.3 + 1e-10), (1e-20, 2e-20), (0.5, 0.5000001)])
def test_anything_more_does(first, second):
    assert not same_time(first, second)


def test_a_chain_of_close_times_is_not_one_time():
    assert len(distinct(1 + 0.6e-12 * np.arange(9))) == 5


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("time", SPELLINGS)
def test_a_row_at_a_change_is_scored_after_it(change, time, tmp_path):
    options = {"t_end": 3, "record": ("u", "sigma", "energy"), "backend": "numpy", "method": "rk45", "rtol": 1e-7}
    exact = slca.simulate(p_layer(), save_at=[0.9], **CHANGES[change](0.9), **options)
    counted = slca.simulate(p_layer(), save_at=11, **CHANGES[change](time), **options)
    listed = slca.simulate(p_layer(), save_at=[time], **CHANGES[change](0.9), out=tmp_path / "a.h5", **options)
    for run, row in ((counted, 3), (listed, 0)):
        np.testing.assert_allclose(run.energy[row], exact.energy[0], rtol=1e-5)
        np.testing.assert_allclose(run.sigma[row], exact.sigma[0], atol=1e-5)
        np.testing.assert_allclose(run.gap[row], exact.gap[0], atol=1e-5)
    assert change == "frame" or not exact.sigma.any()


@pytest.mark.parametrize("method", FIXED + ADAPTIVE + SCIPY)
@pytest.mark.parametrize("time", [3 * 0.1, np.float32(0.3)])
def test_changes_at_one_time_take_no_step_between_them(method, time):
    def run(time, t_end):
        events = {"lesions": slca.Lesion(1, 0.3), "lam_schedule": [(time, 0.5)], "currents": slca.Current(1, time)}
        return slca.simulate(p_layer(), P_X, t_end, method=method, save_at=2, backend="numpy", **events)

    for t_end, clean_end in ((1, 1), (time, 0.3)):
        found = run(time, t_end)
        clean = run(0.3, clean_end)
        close(found.u, clean.u, 1e-6)
        assert found.stats.steps == clean.stats.steps


@pytest.mark.parametrize("method", ["euler", "rk23", "scipy:LSODA"])
@pytest.mark.parametrize("time", SPELLINGS)
def test_resuming_at_a_change(method, time):
    options = {"lesions": slca.Lesion(0, 0.9), "backend": "numpy", "method": method}
    first = slca.simulate(p_layer(), P_X, time, **options)
    assert slca.simulate(p_layer(), P_X, 0.9, resume=first, **options).stats.steps == first.stats.steps
    rest = slca.simulate(p_layer(), P_X, 2, resume=first, save_at=[0.9, 2], **options)
    assert not rest.sigma.any()
    close(rest.u[-1], slca.simulate(p_layer(), P_X, 2, **options).u[-1], 1e-6)


def test_float32_save_times_may_end_on_t_end():
    run = slca.simulate(p_layer(), P_X, 0.3, save_at=np.linspace(0, 0.3, 4, dtype="f4"), backend="numpy")
    close(run.u, p_states([0, 0.1, 0.2, 0.3]), 1e-4)


@pytest.mark.parametrize("time", [30.1, 30.3], ids=["rounded up", "rounded down"])
def test_a_float32_end_leaves_no_sliver_of_a_step(backend, time):
    options = {"method": "euler", "dt": 0.1, "noise": 0.1, "backend": backend}
    first = slca.simulate(p_layer(), P_X, np.float32(time), save_at="steps", **options)
    assert first.stats.steps == round(time / 0.1) == len(first.t) - 1
    rest = slca.simulate(p_layer(), P_X, 31, resume=first, save_at=1, **options)
    assert rest.stats.steps == 310
    close(rest.u, slca.simulate(p_layer(), P_X, 31, save_at=1, **options).u, 1e-5)


def test_float32_frame_times_leave_no_slivers(backend):
    times = np.arange(280, 300, dtype="f4") * np.float32(0.1)
    frames = slca.Frames([[P_X]] * len(times), times)
    run = slca.simulate(p_layer(), frames, 30, method="euler", dt=0.1, save_at="steps", backend=backend)
    assert run.stats.steps == 300 == len(run.t) - 1


def test_a_brief_pulse_late_in_a_run_is_kept():
    frames = slca.Frames([[[30, 40]], [[0, 0]]], [1e6, 1e6 + 0.1])
    run = slca.simulate(slca.Layer(np.eye(2)[None], 1.0), frames, 1e6 + 0.1, save_at=1, backend="numpy")
    close(run.u[0, 0, 0], -np.expm1(-0.1) * np.array([30, 40]), 1e-4)


def test_a_frame_that_rounding_hides_is_reported():
    with pytest.warns(slca.SlcaWarning, match="1 frames are never shown.*frame 1"):
        slca.simulate(p_layer(), slca.Frames([[P_X]] * 3, [0, 0.3, 3 * 0.1]), 1, backend="numpy")


def test_an_export_finds_times_by_the_same_rule(tmp_path):
    run = slca.simulate(p_layer(), P_X, 100, save_at=[0, 1e-7, 1e-6, 0.3, 2 / 3, 100], backend="numpy")

    def exported(times):
        return np.load(slca.export_run(run, tmp_path / "a.npz", times=times, overwrite=True))["time"].tolist()

    assert exported([3 * 0.1, 0.6666667]) == [0.3, 2 / 3]
    assert exported(slice(np.float32(0.3), 0.6666666)) == [0.3, 2 / 3]
    assert exported(slice(0, 1e-7)) == [0, 1e-7]
    with pytest.raises(slca.SlcaError, match="not saved"):
        exported([3e-6])


def test_the_work_on_events_grows_with_their_number_and_no_faster(monkeypatch):
    applied = []
    apply = timeline.Event.applied_to
    monkeypatch.setattr(timeline.Event, "applied_to", lambda *arguments: applied.append(1) or apply(*arguments))
    times = np.arange(100) / 10
    currents = [slca.Current((-1) ** index, time) for index, time in enumerate(times)]
    schedule = [(time, 1 + time) for time in times]
    slca.simulate(p_layer(), P_X, 10, method="euler", currents=currents, lam_schedule=schedule, backend="numpy")
    assert 200 <= len(applied) <= 3 * 200  # a pass to step, and one to score
