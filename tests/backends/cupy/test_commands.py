"""The two commands for a real card must work the first time that they meet one. Here they run as on a bare node."""

import json
import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from slca_sim.backends.cupy import probe
from tests.support.cuda import emulator

ROOT = Path(__file__).parents[3]
TESTS = "-m pytest -m gpu -n 8 -q"
BENCHMARK = "benchmarks/gpu.py --minutes 8 --json"
# A few of the tests. All the others are still collected.
SAMPLE = "known_error or a_start_that_is_good or an_update_is_a_projected or before_first_use"


def on_a_bare_node(command, *, missing="", options="", folder=ROOT):
    emulator.require_compiler()
    settings = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
        "PYTHONPATH": str(ROOT / "tests/support/bare_node"),
        "PYTEST_ADDOPTS": f"--maxprocesses 1 -p no:cacheprovider {options}",
        "SLCA_TEST_MISSING": missing,
        "CI": "",
    }
    return subprocess.run([sys.executable, *command.split()], cwd=folder, env=settings, capture_output=True, text=True)


def test_the_manual_gives_these_commands():
    manual = (ROOT / "docs/gpu.md").read_text("utf-8")
    assert f"python3 {TESTS}\n" in manual and f"python3 {BENCHMARK}\n" in manual


@pytest.mark.gpu
def test_the_test_before_first_use():
    assert probe.obstacle() is None


def test_the_tests_run_and_no_missing_library_hides_any():
    result = on_a_bare_node(TESTS, missing="torch jax", options=f"-k '{SAMPLE}'")
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 4
    # Training does use pydantic, to check its recipe.
    left_out = re.findall(r"(\S+\.py) needs (?!torch|jax|pydantic)", result.stdout)
    assert "tests/data/test_datasets.py" in left_out
    takes_a_card = re.compile(r"def \w+\([^)]*\b(cupy_)?backend\b|mark\.gpu")
    assert not [name for name in left_out if takes_a_card.search((ROOT / name).read_text("utf-8"))]


TROUBLES = """
import time, cupy, pytest
from tests.support import real_card
pytestmark = pytest.mark.gpu
real_card.TEST_SECONDS = 3

@pytest.mark.parametrize("case", range(3))
def test_wrong(case):
    raise ValueError("one cause")

def test_fault():
    def lost():
        raise RuntimeError("cudaErrorIllegalAddress")
    cupy.cuda.runtime.deviceSynchronize = lost
    lost()

def test_after_the_fault():
    cupy.cuda.runtime.deviceSynchronize()

def test_library():
    import pydantic

def test_hang():
    time.sleep(600)

def test_late():
    pass
"""
CLOCK = """
import os
from tests.conftest import pytest_configure
from tests.support.real_card import DEADLINE

def pytest_runtest_logstart(nodeid):
    os.environ[DEADLINE] = "0" if "late" in nodeid else "inf"
"""


def test_one_try_reports_every_failure(tmp_path):
    (tmp_path / "pytest.ini").write_text(f"[pytest]\npythonpath = {ROOT}\nmarkers = gpu")
    (tmp_path / "conftest.py").write_text(CLOCK)
    (tmp_path / "test_troubles.py").write_text(TROUBLES)
    (tmp_path / "test_unreadable.py").write_text("import slca_sim.absent")
    result = on_a_bare_node(TESTS, folder=tmp_path)
    summary = result.stdout.partition("failures by message")[2]
    assert result.returncode == 1
    for line in ("3 x ValueError: one cause", "1 x RuntimeError: cudaErrorIllegal", "test_hang", "test_unreadable"):
        assert line in summary, result.stdout
    assert "1 tests were not started" in summary and "1 passed, 2 skipped" in summary


def test_the_benchmark_measures_every_job():
    result = on_a_bare_node(BENCHMARK, missing="jax diffrax numba")
    assert result.returncode == 0, result.stderr
    facts = json.loads(result.stdout)
    measured = [row for row in facts["rows"] if "reason" not in row]
    ours = [row for row in measured if row["library"] == "cupy"]
    assert {row["job"] for row in ours} == {"euler", "adaptive", "encode", "gradient", "hierarchy", "image"}
    assert all(min(row["kernel_seconds"], row["copy_seconds"], row["host_seconds"]) > 0 for row in measured)
    kernels = {row["form"]: set(row["parts"]) for row in ours if row["job"] == "euler"}
    assert kernels[""] - kernels["array"] and "cuBLAS" in kernels["array"]
    assert all(row["reason"] == f"{row['library']} is not installed" for row in facts["rows"] if "reason" in row)
    assert {row["library"] for row in facts["rows"]} == {"cupy", "jax", "diffrax", "torch", "numba"}
    assert "not a GPU" in facts["hardware"]["gpu"] and not facts["verdicts"]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return runpy.run_path(ROOT / "benchmarks/gpu.py")


def test_a_row_that_fails_loses_no_other(script):
    def reasons(batches, seconds):
        """Each job makes its batch of 9 samples by one of these functions."""
        entries = [script["Entry"](SimpleNamespace(name="", batch=batch), 9, "numba", "", []) for batch in batches]
        return [row["reason"] for row in script["measured"](entries, False, time.monotonic() + seconds)]

    raised, died, raised_again = reasons([len, os._exit, len], seconds=600)
    assert raised == raised_again and raised.startswith("TypeError") and died == "its process died with exit code 9"
    assert reasons([time.sleep, len], seconds=1) == ["out of time; raise --minutes"] * 2


def test_our_own_choice_meets_the_fastest_accurate_peer(script):
    times = [("cupy", "", 2), ("cupy", "array", 1), ("jax", "tf32", 0.1), ("jax", "W", 8), ("torch", "W", 9)]
    rows = [
        {"job": "euler", "samples": 64, "library": library, "form": form, "seconds": seconds, "auto": "numba"}
        for library, form, seconds in [*times, ("numba", "", 3)]
    ]
    rows[2]["reason"] = "its error is above 0.0003"
    (verdict,) = script["verdicts"](rows)
    assert [verdict[key] for key in ("peer", "over_peer", "target", "over_numba")] == ["jax W", 4, 3, 1.5]


def test_the_benchmark_gives_no_figures_without_a_gpu(script, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match="CuPy is not installed"):
        script["main"]([])
