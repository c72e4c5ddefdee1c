"""Runs the tutorial's code as it is printed, and checks what its text claims."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from slca_sim.analysis import load_sweep
from slca_sim.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, PAGE.name, "exec"), names)
        elif language == "toml":
            Path("waves.toml").write_text(code)
        else:
            program, *words = shlex.split(code)
            assert program == "slca" and main(words) == 0
    for name in ("convergence.png", "group.png", "waves-report.html", "waves/figure.png"):
        assert Path(name).stat().st_size > 10_000
    course = names["course"]
    strongest = names["run"].sigma[-1].argmax(axis=1)
    assert (np.abs(names["cycles"][:6, :, 0] - (1 + strongest[:, None] / 2)).min(axis=1) < 0.5).all()
    assert np.isfinite(course.settling_time).all()
    halfway = np.searchsorted(course.t, course.settling_time / 2)
    above = course.energy - course.steady_energy
    assert (above[halfway, range(6)] / above[0] < course.distance[halfway, range(6)] / 5).all()
    assert names["decay"].ratio == pytest.approx(1, abs=0.05)
    report = json.loads(Path("waves-report.json").read_text("utf-8"))
    assert report["layers"][0]["switches"]["t"] == pytest.approx(names["events"].t)
    assert set(load_sweep("waves").table["status"]) == {"settled"}


@pytest.mark.parametrize("name", ["own-models.md", "conditions.md"])
def test_a_pages_examples_run_as_printed(name):
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.with_name(name).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert len(blocks) > 3
    exec(compile("".join(blocks), name, "exec"), {})
