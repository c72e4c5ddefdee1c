"""`slca parse`, `slca evaluate` and their figures."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import atlas, reconstruct, steer
from slca_sim.cli import main
from slca_sim.plots.style import close
from tests.support.hierarchies import bars, stack, two_by_hand

QUICK = {"tol": 1e-2, "backend": "numpy"}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, labels = bars(30)
    slca.save_model(stack()[0], "model.h5")
    np.savez("bars.npz", images=x, labels=labels)
    np.save("bare.npy", x)

    def run(line):
        status = main([*line.split(), "--backend", "numpy", "--tol", "0.01"])
        return status, *capsys.readouterr()

    return run


def test_parse_prints_the_tree_of_the_chosen_sample(command):
    tree = slca.parse(stack()[0], bars(30)[0][1], **QUICK)
    assert json.loads(command("parse model.h5 bars.npz --label 1 --json")[1]) == json.loads(tree.to_json())
    assert command("parse model.h5 bars.npz --samples 1")[1] == f"{tree}\n"


def test_parse_draws_every_picture_and_keeps_old_ones(command):
    line = "parse model.h5 bars.npz --first 3 --out a.png --atlas b.png --steering c.png --reconstructions d.png"
    assert command(line)[0] == 0
    assert all(np.asarray(Image.open(f"{name}.png").convert("L")).std() > 20 for name in "abcd")
    status, _, error = command(line)
    assert status == 1 and "a.png exists" in error


def test_evaluate_reports_what_the_function_does(command):
    status, text, _ = command("evaluate model.h5 bars.npz --test bars.npz --robust-samples 4 --json --out e.png")
    result = json.loads(text)
    expected = slca.evaluate(stack()[0], *bars(30), test=bars(30), robust_samples=0, **QUICK)
    assert status == 0 and result["psnr"] == expected.psnr and Image.open("e.png").width > 1000
    assert result["probe"]["pixels"]["pixels"] == {"30": expected.probe["pixels"]["pixels"][30]}
    assert list(result["robustness"]) == ["shift", "rotation", "noise"]
    assert f"{expected.psnr['random']['layer 2']:.1f}" in str(expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("parse model.h5 bars.npz --layer 1", "--layer is for steering"),
        ("parse model.h5 bars.npz --steering s.png --capsule 1", "--capsule needs the --layer"),
        ("parse model.h5 bars.npz --out a.png --atlas a.png", "need a file each"),
        ("evaluate model.h5 bare.npy", "bare.npy has no labels"),
        ("evaluate model.h5 bars.npz --test bare.npy", "bare.npy has no labels"),
    ],
)
def test_mistakes_get_one_message(command, line, message):
    status, text, error = command(line)
    assert (status, text) == (1, "") and message in error and error.count("\n") == 1


@pytest.mark.parametrize("case", ["colour", "flat", "one layer", "blank"])
def test_figures_of_any_model(case):
    model, image = two_by_hand() if case == "flat" else stack(channels=3 if case == "colour" else 1)
    model = model.layers[0] if case == "one layer" else model
    image = image * (case != "blank")
    tree = slca.parse(model, image, **QUICK)
    figures = [plots.parse_tree(tree), plots.atlas(atlas(model, image, **QUICK))]
    assert len(figures[0].axes[0].images) >= 2 + min(len(tree.roots), 4)
    assert len(figures[1].axes) == len(model.layers)
    if case != "blank":
        figures += [plots.layer_reconstructions(reconstruct(model, image, **QUICK))]
        figures += [plots.steering(steer(model, image, **QUICK))]
        if image.ndim == 2:
            assert_allclose(figures[2].axes[-1].images[0].get_array(), image)
    for figure in figures:
        close(figure)


@pytest.mark.parametrize("draw", ["parse_tree", "atlas", "steering", "layer_reconstructions", "evaluation"])
def test_figures_refuse_other_data(draw):
    with pytest.raises(slca.SlcaError, match="must (come from|be the result of)"):
        getattr(plots, draw)(np.zeros(3))
