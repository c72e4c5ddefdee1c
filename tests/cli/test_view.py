from pathlib import Path

import pytest

SIMULATE = "simulate p.h5 x.npy --backend numpy"


def test_pages_go_beside_the_run_or_where_they_are_sent(shell):
    shell.ok(f"{SIMULATE} --t-end 2 --out runs/a.h5")
    shell.ok(f"{SIMULATE} --t-end 2 --method euler --out b.h5")
    assert shell.ok("view runs/a.h5") == "wrote runs/a-view.html\n"
    assert shell.ok("view runs/a.h5 b.h5 --out pages/") == "wrote pages/a-b-view.html\n"
    assert "<title>a.h5 against b.h5</title>" in Path("pages/a-b-view.html").read_text("utf-8")
    shell.refuses("view runs/a.h5", "exists")
    shell.ok("view runs/a.h5 --samples 2 --overwrite")
    text = Path("runs/a-view.html").read_text("utf-8")
    assert '"sample 2"' in text and '"sample 0"' not in text

    shell.ok("parse p.h5 x.npy --backend numpy --out tree.html")
    assert "layer 0, group 0" in Path("tree.html").read_text("utf-8")
    shell.refuses("parse p.h5 x.npy --out tree.html", "exists")
    shell.refuses("parse p.h5 x.npy --atlas atlas.html", "names no picture format")


@pytest.mark.parametrize(
    ("second", "line", "message"),
    [
        ("--t-end 2", "view a.h5 --out a.png", "--out must end in .html"),
        ("--t-end 2", "view a.h5 p.h5", "p.h5"),
        ("--t-end 2", "view a.h5 --samples 2", "sample 2 was not recorded"),
        ("--t-end 3.14159", "view a.h5 b.h5", "too few saved times in common"),
        ("--t-end 2 --record-samples 2", "view a.h5 b.h5", "no recorded sample in common"),
        ("--t-end 2 --record gap", "view a.h5 b.h5", "share none of u, a, sigma and energy"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(shell, second, line, message):
    shell.ok(f"{SIMULATE} --t-end 2 --record-samples 0,1 --out a.h5")
    shell.ok(f"{SIMULATE} {second} --out b.h5")
    shell.refuses(line, message)
    assert not list(Path().glob("*.html"))
