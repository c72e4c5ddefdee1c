import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import slca_sim as slca


def test_the_demo_runs_offline_over_its_own_files_and_its_advice_works(shell, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: pytest.fail("the demo used the network"))
    Path("runs").mkdir()
    for name in ("demo.h5", "demo-overview.png", "demo-settling.gif"):
        Path("runs", name).write_text("from an earlier demo")
    status, out, _ = shell("demo")
    assert status == 0

    run = slca.load_run("runs/demo.h5")
    assert (run.status, run.config["backend"], run.config["dtype"]) == ("finished", "numpy", "float32")
    energy = run.energy[:].mean(axis=1)
    assert (np.diff(energy) < 1e-4).all() and energy[-1] < energy[0] / 2
    assert f"{energy[-1]:.3f} at the end" in out
    pictures = [path for path in Path("runs").iterdir() if path.suffix not in (".h5", ".html")]
    assert len(pictures) == 5
    for path in pictures:
        with Image.open(path) as picture:
            assert path.name in out and np.asarray(picture.convert("L")).std() > 10

    page = Path("runs/demo-view.html").read_text("utf-8")
    assert len(page.encode()) < 10_000_000 and "<li>Thinned" not in page and "sample 19 (label" in page
    assert "demo-view.html" in out and "layer 2, group" in Path("runs/demo-parse-tree.html").read_text("utf-8")

    advice = out.partition("Try next\n")[2].splitlines()
    assert advice
    for line in advice:
        assert shell(line.removeprefix("  slca "))[0] == 0, line
