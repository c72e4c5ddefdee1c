"""Runs each script of examples/, and checks what it prints."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """A function that runs a script in an empty folder, and returns the numbers in each line of its output."""
    monkeypatch.chdir(tmp_path)

    def run(name, *flags):
        monkeypatch.setattr(sys, "argv", [name, *flags])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return [[float(number) for number in re.findall(r"\d+\.?\d*", line)] for line in lines]

    return run


def test_every_script_is_listed_and_tested():
    scripts = [path.name for path in ROOT.glob("examples/*.py")]
    listing = (ROOT / "examples/README.md").read_text("utf-8")
    assert scripts and [name for name in scripts if name not in listing or f"test_{name[:-3]}" not in globals()] == []


def test_settling(example):
    digits = example("settling.py")
    assert len(digits) == 3
    for _, active, groups, settling_time in digits:
        assert 0 < active < groups / 5 and 1 < settling_time < 100
    assert Path("settling.png").exists()


def test_lesion(example):
    before, during, after = (energy for _, energy in example("lesion.py"))
    assert during > 1.01 * before and after == pytest.approx(before, abs=0.02)
    assert Path("lesion.png").exists()


def test_chip(example):
    count, delta, graded = example("chip.py")
    assert graded[0] < count[0] < delta[0]
    assert all(percent < 0.1 for _, percent in (count, delta, graded))


def test_inpainting(example):
    page = (ROOT / "docs/results/inpainting.md").read_text("utf-8")
    stated = [float(figure) for figure in re.findall(r"\| ([\d.]+) dB \|", page)]
    assert [psnr for (psnr,) in example("inpainting.py")] == pytest.approx(stated, abs=0.11)


def test_classifier(example):
    import tests.support.autodiff  # noqa: F401 (skips without PyTorch, except in CI)

    ((percent_right,),) = example("classifier.py", "--epochs", "1")
    assert percent_right > 85
