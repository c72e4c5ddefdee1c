"""Files that can't be read or written, and the rules for replacing one."""

import errno
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim.simulation import recorder
from slca_sim.storage import files
from tests.support import problems
from tests.support.problems import P_X, p_layer


def write_run(path, lam=1, **options):
    slca.simulate(p_layer(lam=lam), P_X, 1, save_at=3, out=path, backend="numpy", **options)


def write_model(path, lam=1, **options):
    slca.save_model(p_layer(lam=lam), path, **options)


KINDS = pytest.mark.parametrize(("write", "load"), [(write_run, slca.load_run), (write_model, slca.load_model)])
WRITERS = pytest.mark.parametrize("write", [write_run, write_model])


@KINDS
def test_truncated_foreign_and_newer_files_get_one_clear_error(write, load, tmp_path):
    path = tmp_path / "a.h5"

    def refused(message):
        with pytest.raises(slca.SlcaError, match=f"a.h5 .*{message}"):
            load(path)

    refused("(does not exist|neither a file)")
    write(path)
    whole = path.read_bytes()
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    refused("has format version 99.*Upgrade")
    for size in (100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        refused("truncated")
    for content in (b"", b"time,u\n0,1\n"):
        path.write_bytes(content)
        refused("not an HDF5 file")
    with h5py.File(path, "w") as file:
        file["u"] = np.ones(3)
    refused("slca_sim did not write it")
    path.unlink()
    path.mkdir()
    refused("is a folder")


def test_a_model_is_not_a_run(tmp_path):
    write_model(tmp_path / "a.h5")
    with pytest.raises(slca.SlcaError, match="not a run file: it holds a model"):
        slca.load_run(tmp_path / "a.h5")


@WRITERS
def test_a_file_is_replaced_only_with_leave(write, tmp_path):
    path = tmp_path / "a.h5"
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="a.h5 exists.*--overwrite"):
        write(path)
    assert path.read_text() == "mine"
    write(path, lam=2, overwrite=True)
    assert slca.load_model(path).lam == 2 and list(tmp_path.iterdir()) == [path]


def test_only_a_finished_run_replaces_a_file(tmp_path, monkeypatch):
    path = tmp_path / "a.h5"
    write_run(path)
    before = path.read_bytes()
    with pytest.raises(slca.SlcaError, match="unstable"):
        slca.simulate(*problems.duplicates(), 9, method="euler", dt=0.1, out=path, overwrite=True, backend="numpy")

    def interrupt(driver):
        raise KeyboardInterrupt

    monkeypatch.setattr(recorder.Driver, "finish", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        write_run(path, lam=2, overwrite=True)
    assert path.read_bytes() == before and "a.h5.partial" in caught.value.__notes__[0]
    assert slca.load_run(tmp_path / "a.h5.partial").status == "interrupted"


def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_run(tmp_path, monkeypatch):
    path = tmp_path / "a.h5"
    finish = recorder.Driver.finish
    monkeypatch.setattr(recorder.Driver, "finish", lambda driver: (path.write_text("mine"), finish(driver)))
    with pytest.raises(FileExistsError, match="whole, in .*a.h5.partial"):
        write_run(path)
    assert path.read_text() == "mine" and slca.load_run(tmp_path / "a.h5.partial").status == "finished"


@WRITERS
def test_places_that_cannot_be_written(write, tmp_path):
    (tmp_path / "file").touch()
    for path, message in [
        (tmp_path, "is a folder"),
        (tmp_path / "file" / "a.h5", "part of its folder's path is a file"),
        (tmp_path / ("a" * 300), "can't be written"),
    ]:
        with pytest.raises(slca.SlcaError, match=message):
            write(path, overwrite=True)
    assert len(list(tmp_path.iterdir())) == 1


def in_child(code, folder):
    root = str(Path(__file__).parents[2])
    header = (
        f"import sys; sys.path.insert(0, {root!r}); import slca_sim as slca; from tests.support.problems import *\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", header + code], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_folder_that_cannot_be_written(tmp_path):
    write_run(tmp_path / "old.h5")
    tmp_path.chmod(0o555)
    code = """
import os
def run(path):
    slca.simulate(p_layer(lam=2), P_X, 1, out=path, overwrite=True, backend="numpy")
def model(path):
    slca.save_model(p_layer(lam=2), path, overwrite=True)
run(SPARE)  # imports what is needed
if os.geteuid() == 0:
    os.setuid(65534)  # permissions bind only ordinary users
for write in (run, model):
    for path in ("old.h5", "new.h5", "below/new.h5"):
        try:
            write(path)
        except slca.SlcaError as error:
            print(error)
"""
    try:
        with tempfile.TemporaryDirectory() as spare:
            lines = in_child(code.replace("SPARE", repr(f"{spare}/a.h5")), tmp_path)
    finally:
        tmp_path.chmod(0o755)
    assert len(lines) == 6 and all(".h5 can't be written: Permission denied" in line for line in lines)
    assert slca.load_model(tmp_path / "old.h5").lam == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_is_one_error_and_loses_nothing(tmp_path):
    write_model(tmp_path / "model.h5")
    write_run(tmp_path / "run.h5")
    lines = in_child(
        """
import resource
from slca_sim.simulation import recorder
recorder.BLOCK_BYTES = 2**18
layer, x = random_problem(groups=64, samples=32, lam=3)
def run(path):
    slca.simulate(layer, x, 1, method="euler", save_at=200, out=path, overwrite=True, backend="numpy")
def model(path):
    slca.save_model(layer, path, overwrite=True)
for limit, write, path in [
    (0, model, "model.h5"), (3000, model, "model.h5"), (9000, model, "model.h5"),
    (0, run, "run.h5"), (5000, run, "run.h5"), (70_000, run, "run.h5"), (3_000_000, run, "run.h5"),
]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    try:
        write(path)
    except slca.SlcaError as error:
        print(error)
""",
        tmp_path,
    )
    assert len(lines) == 7 and all(".h5 can't be written: the disk is full" in line for line in lines)
    assert slca.load_model(tmp_path / "model.h5").groups == 2 and len(slca.load_run(tmp_path / "run.h5").t) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h5", "run.h5", "run.h5.partial"]
    rescued = slca.load_run(tmp_path / "run.h5.partial")
    layer, x = problems.random_problem(groups=64, samples=32, lam=3)
    assert len(rescued.t) > 10
    problems.close(rescued.u, slca.simulate(layer, x, 1, method="euler", save_at=rescued.t, backend="numpy").u, 1e-12)


def test_an_atomic_write_that_fails_leaves_no_trace(tmp_path):
    with (
        pytest.raises(slca.SlcaError, match="disk is full"),
        files.atomic_path(tmp_path / "a", overwrite=False) as path,
    ):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "no room")
    assert not list(tmp_path.iterdir())
