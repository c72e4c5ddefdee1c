"""A cluster's file system, on which `flock` fails."""

import errno
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import slca_sim as slca
from slca_sim.storage.claim import Claim

SCRIPT = """
import warnings, h5py, numpy as np, slca_sim as slca
from slca_sim.simulation.driver import Driver
layer = slca.Layer(np.eye(4).reshape(2, 2, 4), 1.0)
finish = Driver.finish

def contested(driver):
    Driver.finish = finish
    try:
        slca.simulate(layer, np.ones(4), 1, out="a.h5", overwrite=True, backend="numpy")
    except slca.SlcaError as error:
        print(error)
    finish(driver)

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", slca.SlcaWarning)
    slca.save_model(layer, "model.h5")
    Driver.finish = contested
    for _ in range(2):
        slca.simulate(slca.load_model("model.h5"), np.ones(4), 1, out="a.h5", overwrite=True, backend="numpy")
print(slca.load_run("a.h5").u[:].shape, slca.load_data("model.h5:basis").shape)
print([str(warning.message).count("has no locks") for warning in caught])
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs Linux and gcc")
    path = tmp_path_factory.mktemp("library") / "no_locks.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("no_locks.c")], check=True)
    return path


@pytest.mark.parametrize(
    ("code", "variable", "warnings"), [(errno.ENOLCK, "", [1]), (errno.ENOSYS, "", [1]), (errno.EIO, "FALSE", [])]
)
def test_reading_and_writing_work_and_a_file_in_use_is_still_left_alone(library, tmp_path, code, variable, warnings):
    environment = os.environ | {
        "LD_PRELOAD": str(library),
        "LOCK_ERRNO": str(code),
        "HDF5_USE_FILE_LOCKING": variable,
        "PYTHONPATH": str(Path(slca.__file__).parents[1]),
    }
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "a.h5 is being written by another process, so it is left alone",
        "(101, 1, 2, 2) (2, 2, 4)",
        str(warnings),
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.h5", "model.h5"]


def test_a_holder_that_died_is_passed_over_and_one_on_another_machine_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    path = tmp_path / "a.h5"
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    (tmp_path / "a.h5.lock").write_text(f"{socket.gethostname()} {ended.pid}")
    assert not Claim.held(path)
    with Claim(path):
        assert Claim.held(path)
    (tmp_path / "a.h5.lock").write_text("node7 1")
    with pytest.raises(slca.SlcaError, match="process on node7 has ended, remove .*a.h5.lock"):
        Claim(path)
