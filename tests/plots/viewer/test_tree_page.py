import numpy as np
from selenium.webdriver.common.keys import Keys

import slca_sim as slca
from slca_sim.plots.viewer import tree_page
from tests.support.hierarchies import stack

ADDED = [255, 138, 61]


def test_a_tree_unfolds_and_a_capsule_lights_up_its_pixels(view):
    # Each capsule below draws one pixel of nine, and the one above is made of the first two.
    low = slca.Layer(np.eye(9).reshape(9, 1, 3, 3), 1.0)
    high = slca.Layer(np.array([0.8, 0.6, *[0] * 7]).reshape(1, 1, 9), 1.0)
    image = np.array([[5.0, 4, 0], [0, 0, 0], [0, 0, 3]])
    page = view(slca.parse(slca.Hierarchy([low, high]), image, backend="numpy"))

    def lit():
        red, _, blue, _ = np.moveaxis(page.pixels("#image"), 2, 0)
        return np.argwhere(red > blue).tolist()

    assert (page.texts(".name"), lit()) == (["layer 1, group 0"], [])
    page.point_at("summary.capsule")
    assert lit() == [[0, 0], [0, 1]]
    assert page.text("#lit-amounts").startswith("σ = 4, θ = (1.00)")

    page.click("summary.capsule")
    assert page.texts(".name") == ["layer 1, group 0", "layer 0, group 0", "layer 0, group 1"]
    page.press(Keys.TAB, Keys.TAB)
    assert lit() == [[0, 1]] and page.pixels("#image")[0, 1, :3].tolist() == ADDED
    assert page.text("#lit-parents") == "Explained most by layer 1, group 0 (80.0%)."
    page.press(Keys.TAB, Keys.ENTER, Keys.TAB)
    assert (page.text("#lit-name"), lit()) == ("layer 0, group 8", [[2, 2]])


def test_a_large_tree_is_thinned_and_fits_a_narrow_window(view, monkeypatch):
    monkeypatch.setattr(tree_page, "MOST_CAPSULES", 10)
    tree = slca.parse(*stack(channels=3), backend="numpy")
    page = view(tree, size=(360, 700))
    page.click("#unfold")
    shown = len(page.texts(".capsule"))
    assert 10 <= shown <= 12 < len(tree.nodes)
    assert f"the {shown} of {len(tree.nodes)} active capsules" in page.text("#notes")
    assert page.overflow() == 0
