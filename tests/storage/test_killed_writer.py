"""A real process that streams a run, and is read, contested, interrupted and killed."""

import signal
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import pytest

import slca_sim as slca
from slca_sim.simulation import recorder
from slca_sim.storage.runs.writer import recover
from tests.support.problems import P_X, close, p_layer, random_problem

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
OPTIONS = {"method": "euler", "dt": 0.125, "noise": 0.1, "save_at": "steps"}
WRITER = f"""
import signal, sys
import slca_sim as slca
from slca_sim.simulation import recorder
from tests.support.problems import random_problem
signal.signal(signal.SIGINT, signal.default_int_handler)
recorder.BLOCK_BYTES = 4000
slca.simulate(*random_problem(), 20_000, out=sys.argv[1], backend=sys.argv[2], **{OPTIONS})
"""


@contextmanager
def streaming(path, engine="numpy"):
    """The writing process, once it has committed some rows."""
    command = [sys.executable, "-c", WRITER, str(path), engine]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.PIPE, text=True) as child:
        try:
            wait_for_rows(path, 20, lambda: child.poll() is None)
            yield child
        finally:
            child.kill()


def wait_for_rows(path, rows, alive):
    deadline = time.monotonic() + 300
    while not Path(f"{path}.partial").exists() or len(slca.load_run(path).t) < rows:
        assert alive() and time.monotonic() < deadline
        time.sleep(0.01)


def assert_true_rows(run):
    expected = slca.simulate(*random_problem(), run.t[-1], backend="numpy", **OPTIONS)
    assert len(run.t) >= 20
    for name in ("t", "u", "energy"):
        close(getattr(run, name), getattr(expected, name), 1e-10)


def test_a_live_file_is_read_and_left_alone_and_a_killed_one_recovered(tmp_path):
    path = tmp_path / "a.h5"
    partial = tmp_path / "a.h5.partial"
    with streaming(path) as child:
        live = slca.load_run(path)
        assert live.status == "running" and live.stats.status[0] == "unknown" and live.u[-1].any()
        for contest in (
            lambda: slca.simulate(p_layer(), P_X, 1, out=path, overwrite=True, backend="numpy"),
            lambda: slca.save_model(p_layer(), partial, overwrite=True),
            lambda: recover(partial),
        ):
            with pytest.raises(slca.SlcaError, match="being written by another process"):
                contest()
        wait_for_rows(path, len(live.t) + 1, lambda: child.poll() is None)

    killed = slca.load_run(partial)
    assert killed.status == "killed" and len(killed.t) > len(live.t)
    with h5py.File(partial, swmr=True) as file:
        last = file["u"].id.get_chunk_info(0).byte_offset
    cut = tmp_path / "cut.h5.partial"
    cut.write_bytes(partial.read_bytes()[: last + 8])
    with pytest.raises(slca.SlcaError, match="cut.h5.partial is damaged"):
        slca.load_run(cut)
    cut.unlink()
    with pytest.raises(FileExistsError, match="slca recover"):
        slca.simulate(p_layer(), P_X, 1, out=path, backend="numpy")
    assert recover(partial) == path and list(tmp_path.iterdir()) == [path]
    run = slca.load_run(path)
    assert run.status == "recovered" and len(run.t) == len(killed.t)
    assert_true_rows(run)
    close(live.u, run.u[: len(live.t)], 0)
    with h5py.File(path) as file:
        assert len(file["u"]) == file["n_saved"][()] == len(run.t)
    with pytest.raises(slca.SlcaError, match="nothing to recover"):
        recover(path)


@pytest.mark.parametrize("engine", ["numpy", "numba"])
def test_ctrl_c_leaves_a_valid_file(engine, tmp_path):
    path = tmp_path / "a.h5"
    with streaming(path, engine) as child:
        child.send_signal(signal.SIGINT)
        assert "marked as interrupted" in child.communicate(timeout=60)[1]
    run = slca.load_run(path)
    assert run.status == "interrupted" and list(tmp_path.iterdir()) == [path]
    assert_true_rows(run)
    # A working set stops each sample where its own last block of steps ended.
    assert (run.final_u == run.u[-30:]).all(axis=(2, 3)).any(axis=0).all()
    t_end = run.t[-1] + 2
    resumed = slca.simulate(*random_problem(), t_end, resume=run, backend=engine, save_at="steps")
    assert resumed.t[0] <= run.t[-1]
    close(resumed.final_u, slca.simulate(*random_problem(), t_end, backend="numpy", **OPTIONS).final_u, 1e-10)


def test_a_file_is_read_while_another_thread_writes_it(tmp_path, monkeypatch):
    path = tmp_path / "a.h5"
    seen = threading.Event()
    finish = recorder.Driver.finish
    monkeypatch.setattr(recorder.Driver, "finish", lambda driver: (seen.wait(60), finish(driver)))
    options = OPTIONS | {"out": path, "backend": "numpy"}
    writer = threading.Thread(target=slca.simulate, args=(*random_problem(), 3), kwargs=options)
    writer.start()
    try:
        wait_for_rows(path, 25, writer.is_alive)
        live = slca.load_run(path)
        assert live.status == "running" and live.u[-1].any()
    finally:
        seen.set()
        writer.join()
    assert_true_rows(live)
    assert live.path == path


def test_a_file_that_another_program_is_writing_is_not_replaced(tmp_path):
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'w'); file.flush(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "a.h5"], **pipes) as child:
        try:
            child.stdout.readline()
            with pytest.raises(slca.SlcaError, match="being written by another process"):
                slca.simulate(p_layer(), P_X, 1, out=tmp_path / "a.h5", overwrite=True, backend="numpy")
        finally:
            child.kill()


def test_a_writer_killed_while_it_changes_the_status_loses_nothing(tmp_path):
    """The attribute then points at a text that is not in the file."""
    slca.simulate(*random_problem(), 3, out=tmp_path / "a.h5", backend="numpy", **OPTIONS)
    content = bytearray((tmp_path / "a.h5").read_bytes())
    place = content.index(struct.pack("<Q", 8) + b"finished") - 8
    content[place : place + 2] = struct.pack("<H", 200)
    (tmp_path / "b.h5.partial").write_bytes(content)
    with h5py.File(tmp_path / "b.h5.partial") as file, pytest.raises(OSError, match="heap"):
        file.attrs["status"]
    assert_true_rows(slca.load_run(recover(tmp_path / "b.h5")))


def test_a_writer_killed_as_it_starts_leaves_nothing_to_recover(tmp_path):
    (tmp_path / "a.h5.partial").touch()
    with pytest.raises(slca.SlcaError, match="killed as it started"):
        recover(tmp_path / "a.h5")
    slca.simulate(p_layer(), P_X, 1, out=tmp_path / "a.h5", overwrite=True, backend="numpy")
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]
