"""`slca detect`, steering by name, and their pictures."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import slca_sim as slca
from slca_sim import plots
from slca_sim.cli import main
from slca_sim.plots.hierarchy import territories
from slca_sim.plots.style import close
from tests.support.hierarchies import projected_stack, scene_of, shape_detector

SCENE = scene_of({(2, 4): 0, (24, 10): 1})


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    slca.save_model(shape_detector(), "shapes.h5")
    slca.save_model(projected_stack()[0], "model.h5")
    np.save("images.npy", np.random.default_rng(0).random((30, 9, 8)))
    np.save("scene.npy", SCENE)
    np.save("scenes.npy", [0 * SCENE, SCENE])
    Image.fromarray((255 * SCENE).astype(np.uint8)).save("scene.png")

    def run(line):
        status = main([*line.split(), "--backend", "numpy"])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("data", ["scene.png", "scene.npy", "scenes.npy --samples 1"])
def test_detect_reports_the_objects(command, data):
    objects = json.loads(command(f"detect shapes.h5 {data} --json")[1])["objects"]
    assert sorted((*one["center"], one["group"]) for one in objects) == [(7.5, 9.5, 0), (29.5, 15.5, 1)]
    assert all(one["tree"]["roots"] for one in objects)


def test_detect_draws_and_keeps_an_old_picture(command):
    status, text, _ = command("detect shapes.h5 scene.png --out a.png")
    assert status == 0 and "29.5" in text and np.asarray(Image.open("a.png").convert("L")).std() > 20
    status, _, error = command("detect shapes.h5 scene.png --out a.png")
    assert status == 1 and "a.png exists" in error
    assert command("detect shapes.h5 scenes.npy --out b.png")[1].startswith("No objects.")


def test_the_figure_marks_each_object_and_has_its_tree():
    objects = slca.analysis.detect(shape_detector(), SCENE, backend="numpy")
    figure = plots.detections(SCENE, objects)
    scene, *trees = figure.axes
    assert_allclose([line.get_xydata()[0] for line in scene.lines], [one.center[::-1] for one in objects])
    assert len(trees) == 2 and all(tree.images for tree in trees)
    close(figure)
    with pytest.raises(slca.SlcaError, match="objects must come from"):
        plots.detections(SCENE, SCENE)


def test_steering_as_a_film_goes_there_and_back(command):
    line = "parse model.h5 images.npy --steering a.gif --direction slant,1 --layer 2 --among images.npy"
    assert command(f"{line} --angles=-30,0,30")[0] == 0
    frames = []
    with Image.open("a.gif") as film:
        for index in range(film.n_frames):
            film.seek(index)
            frames.append(np.asarray(film.convert("L"), float))
    assert len(frames) == 4 and abs(frames[0] - frames[2]).mean() > 5 > abs(frames[1] - frames[3]).mean()
    status, _, error = command("parse model.h5 images.npy --steering b.png --direction slope")
    assert status == 1 and "direction must be one of slant" in error


def test_capsules_that_each_draw_everything_are_coloured_where_they_lead():
    """Two middle capsules cover all eight pixels, and one leans to each half."""
    lean = np.repeat([0.2, -0.2], 4)
    lowest = slca.Layer(np.eye(8).reshape(8, 1, 2, 4), 0.1)
    middle = slca.Layer(np.array([[1 + lean], [1 - lean]]) / 3, 0.01)
    model = slca.Hierarchy([lowest, middle, slca.Layer(np.full((1, 1, 2), 0.7), 0.01)])
    tree = slca.parse(model, np.ones((2, 4)), backend="numpy")
    assert territories.are_alike(tree, 1)
    for node, picture in territories.territories(tree, 1, 4).items():
        assert picture[node.group].min() > 4 * picture[1 - node.group].max()
    figure = plots.parse_tree(tree)
    assert sum(text.get_text().startswith("style") for text in figure.axes[0].texts) == 2
    close(figure)
