"""A mistake in a path or a flag gets one message, and leaves nothing behind."""

import os
from pathlib import Path

import numpy as np
import pytest

import slca_sim as slca
from tests.support.problems import P_X, p_layer

SIMULATE = "simulate p.h5 x.npy --backend numpy --out new.h5"
RECIPE = '[[layers]]\ngroups = 2\nmembers = 2\nlam = 0.1\nphases = [{updates = 1}]\n[data]\nsource = "x.npy"\n'
STUDY = '[settings]\nmodel = "p.h5"\ndata = "x.npy"\nt_end = 1\nbackend = "numpy"\n[grid]\nlam = [1]\n'
# Each has one place for a path.
FILES = [
    "simulate {} x.npy --backend numpy --out new.h5",
    "simulate p.h5 {} --backend numpy --out new.h5",
    "simulate p.h5 x.npy --backend numpy --out {}",
    "simulate --backend numpy --out new.h5 --resume {}",
    SIMULATE + " --u0 {}",
    SIMULATE + " --currents {}",
    SIMULATE + " --method {}.toml",
    "info {}",
    "plot {}",
    "export {} --out new.npz",
    "export r.h5 --out {}",
    "recover {}",
    "compare p.h5 x.npy --backends numpy --out {}",
    "train {} --out new.h5",
    "train recipe.toml --backend numpy --out {}",
    "train recipe.toml --backend numpy --out new.h5 --data {}",
    "parse p.h5 x.npy --backend numpy --atlas {}",
    "evaluate p.h5 x.npy --backend numpy --out {}",
    "analyze {}",
    "sweep {} --workers 0",
]
FOLDERS = ["plot r.h5 --out {}", "analyze r.h5 --out {}", "sweep study.toml --workers 0 --out {}"]
IMPOSSIBLE_PATHS = ["", "~no-such-user/a.h5", "a\0b.h5", "a" * 300 + ".h5", "x.npy/a.h5"]


@pytest.fixture
def refused(shell):
    slca.simulate(p_layer(), P_X, 1, save_at=2, backend="numpy", out="r.h5")
    Path("recipe.toml").write_text(RECIPE)
    Path("study.toml").write_text(STUDY)
    before = sorted(os.listdir())

    def check(words, message):
        shell.refuses(words, message)
        assert sorted(os.listdir()) == before

    return check


@pytest.mark.parametrize("line", FILES + FOLDERS)
def test_paths(refused, line):
    for path in IMPOSSIBLE_PATHS if line in FOLDERS else [*IMPOSSIBLE_PATHS, "."]:
        refused([word.format(path) for word in line.split()], "error: ")


def test_the_demo_checks_its_folder_first(refused):
    for path in [*IMPOSSIBLE_PATHS, "x.npy"]:
        refused(["demo", "--out", path], "error: ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SIMULATE} --first 1e99", "the limit of 2,147,483,647"),
        (f"{SIMULATE} --first 1.5", "not a whole number"),
        (f"{SIMULATE} --samples 0:999999999999", "the limit of 2,147,483,647"),
        (f"{SIMULATE} --samples 99999999999999999999", "the limit of 2,147,483,647"),
        (f"{SIMULATE} --samples ::0", "a step that is not 0"),
        (f"{SIMULATE} --samples :,:,:", "twice"),
        (f"{SIMULATE} --lesions 99999999999=0", "the limit of 2,147,483,647"),
        (f"{SIMULATE} --lesions 0@nan", "not a list of indices"),
        (f"{SIMULATE} --save-at 999999999999", "the limit of 2,147,483,647"),
        (f"{SIMULATE} --mismatch taus=0.1,taus=0.2", "gives taus twice"),
        (f"{SIMULATE} --label=", "names nothing"),
        ("plot r.h5 --figure=,", "names nothing"),
        ("plot r.h5 --out figures/a.docx", "names no picture format"),
        ("compare p.h5 x.npy --backends numpy --out a.docx", "names no picture format"),
        ("compare p.h5 x.npy --batch-sizes 1,1e99", "the limit of 2,147,483,647"),
        ("train recipe.toml --data= --out new.h5", "--data is empty"),
    ],
)
def test_flags(refused, line, message):
    refused(line, message)


def test_an_empty_record_keeps_only_the_final_state(shell):
    assert "nothing" in shell.ok(f"{SIMULATE} --record= --t-end 1")
    assert np.isfinite(slca.load_run("new.h5").final_u).all()


def test_long_names_are_written_or_refused_with_the_limit(shell):
    longest = "a" * 244 + ".h5"
    shell.refuses(f"simulate p.h5 x.npy --out a{longest}", "has 248 bytes, and the limit is 247")
    shell.refuses(f"train mnist-slca --out {longest}", "has 247 bytes, and the limit is 244")
    shell.ok(f"simulate p.h5 x.npy --backend numpy --out {longest}")
    shell.refuses(f"analyze {longest}", "the limit is 255")
    shell.ok(f"export {longest} --out {'中' * 83}.npz")


def test_too_many_angles_are_refused_at_once(shell):
    shell.refuses(f"parse p.h5 x.npy --steering s.png --angles {','.join(['1'] * 3000)}", "at most 361")


@pytest.mark.filterwarnings("default::slca_sim.errors.SlcaWarning")
def test_evaluating_many_samples_that_may_chatter_warns_before_the_work(shell):
    # The wrong seed ends the command just after the warning.
    _, _, err = shell("evaluate mnist-slca digits --threshold hard --seed -1")
    assert "add --first 500" in err and "seed must be at least 0" in err
