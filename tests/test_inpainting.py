"""Runs the inpainting page's code as it is printed, and checks the figures in its table."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs" / "inpainting.md"


def test_the_page_gives_its_figures():
    text = PAGE.read_text("utf-8")
    names = {}
    for code in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(code, PAGE.name, "exec"), names)
    stated = [float(figure) for figure in re.findall(r"\| ([\d.]+) dB \|", text)]
    measured = [names["psnr"](names[image]) for image in ("interpolated", "filled")]
    assert measured == pytest.approx(stated, abs=0.1)
