"""Run files of networks on a clock: spikes are as safe as rows, and a run resumes exactly."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim.simulation import recorder
from slca_sim.simulation.clocked import stepper
from slca_sim.storage.runs import writer
from slca_sim.storage.runs.writer import recover
from tests.support.problems import P_X, close, conv_problem, p_layer, random_problem

CLOCKS = {
    "rate": {"neuron": slca.Spiking("rate", size=0.1)},
    "count": {"neuron": slca.Spiking("count", size=0.1)},
    "delta": {"neuron": slca.Spiking("delta")},
    "graded": {"neuron": slca.Spiking("graded")},
    "integers": {"neuron": slca.FixedPoint()},
    "ordinary": {},
    "rk4": {"method": "rk4", "noise": 0},
}
SHARED = {"dt": 1 / 16, "delay": 3 / 16, "noise": 0.05, "seed": 4}
COUNTING = SHARED | CLOCKS["count"]


def entries(*runs):
    return [entry for run in runs for entry in zip(*map(np.ndarray.tolist, dict(run.spikes).values()), strict=True)]


def assert_resumes_exactly(stopped, t_end, **options):
    rest = slca.simulate(stopped.model, stopped.input, t_end, resume=stopped, save_at=1)
    whole = slca.simulate(stopped.model, stopped.input, t_end, save_at=1, **options)
    assert np.array_equal(rest.final_u, whole.final_u) and np.array_equal(rest.a, whole.a) and whole.a.any()
    if isinstance(options.get("neuron"), slca.Spiking):
        assert entries(stopped, rest) == entries(whole)
        assert rest.stats.spikes.tolist() == whole.stats.spikes.tolist()


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_run_resumes_exactly_from_its_file_even_between_ticks(clock, dtype, tmp_path):
    layer, x = random_problem(groups=9, members=1, dtype=dtype)
    options = SHARED | CLOCKS[clock] | {"lesions": slca.Lesion([2]), "mismatch": slca.Mismatch(weights=0.1)}
    slca.simulate(layer, x, 1.3, save_at=[1], out=tmp_path / "a.h5", **options)
    assert_resumes_exactly(slca.load_run(tmp_path / "a.h5"), 3, **options)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file.attrs["format_version"] == 2


def test_a_file_holds_what_memory_does_and_other_tools_read_it(tmp_path):
    import xarray

    layer, x = conv_problem()
    options = COUNTING | {"record_samples": [1], "save_at": 4}
    held = slca.simulate(layer, x, 2, **options)
    slca.simulate(layer, x, 2, out=tmp_path / "a.h5", **options)
    for path in (tmp_path / "a.h5", held.save(tmp_path / "b.h5")):
        stored = slca.load_run(path)
        assert entries(stored) == entries(held) and stored.spikes.position.any()
        assert stored.stats.messages.tolist() == held.stats.messages.tolist()
        close(stored.gap[1:3], held.gap[1:3], 1e-12)
        with xarray.open_dataset(path) as dataset:
            assert dataset["spike_group"].values.tolist() == held.spikes.group.tolist()
            assert not [name for name in dataset.dims if "phony" in name]


def test_a_stored_spiking_run_keeps_opening_and_resuming():
    run = slca.load_run(Path(__file__).parent / "formats" / "spiking-run-v2.h5")
    assert run.config["neuron"] == {"code": "count", "size": 1.0}
    assert run.spikes.size.sum() == 28 == pytest.approx(5 * run.a[-1].sum())
    assert_resumes_exactly(run, 10, neuron=slca.Spiking("count"), dt=1 / 32, delay=1 / 16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"neuron": slca.Spiking("count")}, "neuron differs"),
        ({"delay": 0}, "delay differs"),
        ({"dt": 1 / 32}, "they are its clock"),
        ({"weight_bits": 6}, "lateral weights"),
        ({"x": -random_problem()[1]}, "input or currents"),
        ({"model": random_problem(seed=1)[0]}, "basis"),
        ({"model": random_problem(tau=2)[0]}, "tau"),
    ],
)
def test_a_change_that_the_spikes_so_far_would_not_fit_is_refused(change, message):
    layer, x = random_problem()
    first = slca.simulate(layer, x, 1, **COUNTING)
    with pytest.raises(slca.SlcaError, match=message):
        slca.simulate(**{"model": layer, "x": x, "t_end": 2, "resume": first} | change)


def test_an_ordinary_run_is_not_resumed_with_spikes_and_delta_takes_a_new_input():
    layer, x = random_problem()
    with pytest.raises(slca.SlcaError, match="u0=run.final_u"):
        slca.simulate(layer, x, 2, resume=slca.simulate(layer, x, 1, method="euler"), **CLOCKS["delta"])
    options = SHARED | CLOCKS["delta"]
    rest = slca.simulate(layer, -x, 2, resume=slca.simulate(layer, x, 1, **options))
    assert np.array_equal(rest.final_u, slca.simulate(layer, slca.Frames([x, -x], [0, 1]), 2, **options).final_u)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 700)
    monkeypatch.setattr(writer, "BLOCK_SPIKES", 20)
    monkeypatch.setattr(stepper, "MOST_CALL_STEPS", 4)


def test_a_writer_killed_at_any_flush_leaves_a_run_that_resumes_exactly(tmp_path, monkeypatch, small_blocks):
    """A copy of the file before each flush is what a kill would leave."""
    copies = []
    flush = h5py.File.flush

    def copy_and_flush(file):
        copies.append(shutil.copy(tmp_path / "a.h5.partial", tmp_path / f"{len(copies)}.h5.partial"))
        flush(file)

    with monkeypatch.context() as patch:
        patch.setattr(h5py.File, "flush", copy_and_flush)
        slca.simulate(*random_problem(), 2, save_at=3, record=("energy", "spikes"), out=tmp_path / "a.h5", **COUNTING)
    killed = [run for run in map(slca.load_run, copies) if len(run.t)]
    assert {run.status for run in killed} == {"killed"} and {len(run.t) for run in killed} == {2, 3}
    for run in killed:
        assert_resumes_exactly(run, 3, **COUNTING)
    middle = next(run for run in killed if len(run.t) == 2)
    assert_resumes_exactly(slca.load_run(recover(middle.path)), 3, **COUNTING)


WRITER = """
import sys
import slca_sim as slca
from slca_sim.simulation import recorder
from tests.support.problems import P_X, p_layer
recorder.BLOCK_BYTES = 4000
slca.simulate(p_layer(), P_X, 1e5, neuron=slca.Spiking("count"), save_at=10**5 + 1, out=sys.argv[1], backend="numpy")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_live_file_gives_the_spikes_of_its_rows_and_a_killed_one_resumes(tmp_path):
    path = tmp_path / "a.h5"
    options = {"neuron": slca.Spiking("count")}
    with subprocess.Popen([sys.executable, "-c", WRITER, str(path)], cwd=Path(__file__).parents[2]) as child:
        try:
            while not Path(f"{path}.partial").exists() or len(slca.load_run(path).t) < 20:
                assert child.poll() is None
                time.sleep(0.05)
            live = slca.load_run(path)
            assert live.status == "running"
            assert entries(live) == entries(slca.simulate(p_layer(), P_X, live.t[-1], **options))
        finally:
            child.kill()
    killed = slca.load_run(path)
    assert_resumes_exactly(killed, killed.t[-1] + 2, **options)


@pytest.mark.parametrize("save_at", [1, 5])
def test_ctrl_c_keeps_the_spikes_up_to_the_state_that_resumes(save_at, tmp_path, monkeypatch, small_blocks):
    def interrupt(driver):
        if driver.state.t[0] >= 1.5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recorder.Driver, "_tick", interrupt)
        slca.simulate(*random_problem(), 4, save_at=save_at, out=tmp_path / "a.h5", **COUNTING)
    run = slca.load_run(tmp_path / "a.h5")
    assert run.status == "interrupted" and run.stats.steps[0] == (24 if save_at == 1 else 16)
    assert_resumes_exactly(run, 4, **COUNTING)


def test_spikes_stop_the_run_before_they_fill_the_disk(tmp_path, monkeypatch, small_blocks):
    def usage(folder):
        return SimpleNamespace(free=10**6 if not (tmp_path / "a.h5.partial").exists() else 20_000)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    with pytest.raises(slca.SlcaError, match="spikes, needs about .* The run was stopped") as caught:
        slca.simulate(*random_problem(), 1e6, save_at=[0, 1], out=tmp_path / "a.h5", **COUNTING)
    assert "slca recover" in caught.value.__notes__[0]
    assert_resumes_exactly(slca.load_run(tmp_path / "a.h5"), 2, **COUNTING)


def test_a_full_disk_loses_no_committed_spike(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    options = {"neuron": slca.Spiking("count", size=0.01), "dt": 0.1}
    slca.simulate(*random_problem(), 1, **options)  # so that nothing is compiled under the limit
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, limits[1]))
    try:
        with pytest.raises(slca.SlcaError, match="disk is full"):
            slca.simulate(*random_problem(), 2000, save_at=201, out=tmp_path / "a.h5", **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    run = slca.load_run(tmp_path / "a.h5")
    assert_resumes_exactly(run, run.t[-1] + 1, **options)


def test_a_false_count_of_spikes_is_damage(tmp_path):
    slca.simulate(*random_problem(), 1, out=tmp_path / "a.h5", **COUNTING)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["n_spikes"][()] += 1
    with pytest.raises(slca.SlcaError, match="damaged: it claims"):
        slca.load_run(tmp_path / "a.h5")
