"""A run's page in a real browser. What it shows is read back, and compared with closed forms or with the run."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver.common.keys import Keys

import slca_sim as slca
from slca_sim import plots
from tests.support.problems import P_X, conv_problem, p_layer, random_problem, signal_hierarchy_problem

RELEASED = Path(__file__).parents[2] / "release" / "files"
MARKUP = "</script><img src=x onerror=alert(1)><b>&amp;{{7*7}}"


def simulate(model, x, t_end=4.0, **options):
    return slca.simulate(model, x, t_end, **{"save_at": 5, "backend": "numpy"} | options)


def printed(value):
    return pytest.approx(value, rel=6e-3, abs=1e-9)


def go_to_row(page, row):
    page.press(Keys.HOME, *[Keys.RIGHT] * row, on="#time")


def grey(values, low, high):
    return pytest.approx(255 * np.clip((values - low) / (high - low), 0, 1), abs=4)


def test_the_keyboard_alone_reaches_a_time_a_sample_and_a_group(view):
    page = view(simulate(p_layer(), [P_X, 2 * P_X], rtol=1e-8))
    page.press(Keys.TAB, Keys.TAB, Keys.LEFT, Keys.LEFT, Keys.LEFT, Keys.TAB, Keys.DOWN)
    charged = 1 - np.exp(-1)
    assert (page.number("#t-now"), page.chosen("#sample"), page.chosen("#group")) == (1, "sample 1", "0")
    assert page.number("#strength-now") == printed(10 * charged)
    sigma = 10 * charged - 1
    assert page.number("#sigma-now") == printed(sigma)
    assert page.number("#energy-now") == pytest.approx(((10 - sigma) ** 2 + 1) / 2 + sigma, rel=1e-5)
    assert page.number("#residual-now") == printed(np.hypot(10 - sigma, 1))
    assert (page.number("#active-now"), page.number("#threshold-now")) == (1, 1)

    page.press(Keys.TAB, Keys.TAB, Keys.DOWN)
    assert (page.number("#sigma-now"), page.number("#strength-now")) == (0, printed(charged))

    page.press(" ", on="#time")
    page.wait_until(lambda: page.number("#t-now") == 4)
    assert page.text("#play") == "Play"


def test_a_click_on_a_group_shows_its_atoms_its_path_and_its_rivals(view):
    layer, x = random_problem(features=9, groups=8)
    run = simulate(layer, x)
    page = view(run)
    made = layer.decode(run.a[-1, 0]).reshape(3, 3)
    assert page.pixels("#reconstruction")[..., 0] == grey(made, x[0].min(), x[0].max())
    red, _, blue, _ = np.moveaxis(page.pixels("#residual"), 2, 0)
    residual = x[0].reshape(3, 3) - made
    assert (np.sign(red - blue) == np.sign(residual))[np.abs(residual) > 0.05].all()
    assert page.number("#gap-now") == printed(run.gap[-1, 0])

    strongest, group = np.argsort(-run.sigma[-1, 0])[:2]
    assert page.chosen("#group") == str(strongest)
    page.click_in_chart("#amplitude-chart", group, run.sigma[-1, 0, group])
    assert page.chosen("#group") == str(group)
    reach = np.abs(layer.basis[group]).max()
    assert page.pixels("#atoms :nth-child(2)")[..., 0] == grey(layer.basis[group, 1].reshape(3, 3), -reach, reach)
    *_, path, now = page.curves("#plane-chart")
    assert pytest.approx(run.u[:, 0, group], abs=2e-3) == path.T
    assert now.ravel() == pytest.approx(run.u[-1, 0, group], abs=2e-3)

    drawn = np.einsum("tjm,jmf->tjf", run.a[:, 0], layer.basis)
    inhibition = np.einsum("tm,mf,tjf->tj", run.theta[:, 0, group], layer.basis[group], drawn)
    inhibition[:, group] = 0
    rival = inhibition.sum(axis=0).argmax()
    name, _, sigma, amount = page.texts("#rival-table tr:nth-child(2) td")
    assert (int(name), float(sigma)) == (rival, printed(run.sigma[-1, 0, rival]))
    assert float(amount) == pytest.approx(inhibition[-1, rival], abs=1e-3)
    page.click("#rival-table button")
    assert page.chosen("#group") == name

    weakest = np.linalg.norm(run.u[3, 0], axis=1).argmin()
    page.click_in_chart("#potential-chart", 3, np.linalg.norm(run.u[3, 0, weakest]))
    assert page.chosen("#group") == str(weakest)
    page.click_in_chart("#energy-chart", 2, run.energy[2, 0])
    assert page.number("#t-now") == 2


def test_each_layer_of_a_released_hierarchy_with_a_changing_input(view):
    run = slca.load_run(RELEASED / "hierarchy-run.h5")
    lower, upper = run.layers
    page = view(run)
    row, col, group = np.unravel_index(lower.sigma[-1, 0].argmax(), lower.sigma.shape[2:])
    page.choose("#group", f"{group} at ({row}, {col})")
    assert page.number("#sigma-now") == printed(lower.sigma[-1, 0].max())
    frames = run.input.frames[:, 0]
    assert page.pixels("#input")[..., 0] == grey(frames[1], frames.min(), frames.max())
    go_to_row(page, 0)
    assert page.pixels("#input")[..., 0] == grey(frames[0], frames.min(), frames.max())

    go_to_row(page, 2)
    page.choose("#layer", "layer 1")
    assert page.number("#energy-now") == pytest.approx(upper.energy[2, 0], rel=1e-5)
    assert page.number("#residual-now") == printed(np.linalg.norm(upper.residual[2, 0]))
    assert page.number("#strength-now") == printed(np.linalg.norm(upper.u[2, 0, int(page.chosen("#group"))]))


def test_a_released_run_with_a_lesion_and_mismatch(view):
    run = slca.load_run(RELEASED / "run.h5")
    page = view(run)
    assert page.options("#sample") == ["sample 0 (label a)", "sample 1 (label =b)", "sample 2 (label ç)"]
    strength = page.number("#strength-now")
    assert page.number("#threshold-now") == pytest.approx(strength - page.number("#sigma-now"), abs=0.011)
    page.choose("#group", "1")
    assert page.text("#threshold-now") == "∞ (lesioned)"


def test_the_threshold_is_where_a_group_s_own_silent_zone_ends(view):
    late = slca.Threshold(lambda r: np.maximum(r - 2, 0))
    layer = slca.Layer.from_atoms(np.eye(4), [0.5, 0.1], groups=[0, 0, 0, 1], threshold=late)
    page = view(simulate(layer, P_X))
    assert (page.number("#threshold-now"), len(page.texts("#atoms canvas"))) == (1, 3)
    assert page.curves("#potential-chart")[-1][1] == printed(1)
    page.choose("#group", "1")
    assert (page.number("#threshold-now"), len(page.texts("#atoms canvas"))) == (0.2, 1)
    assert page.curves("#potential-chart")[-1][1] == printed(0.2)


def test_what_a_mask_hides_is_marked_and_filled_in(view):
    layer, x = conv_problem(channels=3)
    mask = np.ones((5, 6, 1))
    mask[1, 2] = 0
    run = simulate(layer, np.where(mask, x, np.nan), mask=mask)
    page = view(run)
    for picture in ("#input", "#residual"):
        assert np.argwhere((page.pixels(picture) == [143, 199, 234, 255]).all(axis=2)).tolist() == [[1, 2]]
    known = np.where(mask, x[0], 0)
    made = layer.decode(run.a[-1], like=x)[0]
    assert page.pixels("#reconstruction")[..., :3] == grey(made, known.min(), known.max())
    assert page.number("#residual-now") == printed(np.linalg.norm(run.residual[-1, 0]))


def test_signals(view):
    run = simulate(*signal_hierarchy_problem())
    page = view(run)
    for index, layer in enumerate(run.layers):
        page.choose("#layer", f"layer {index}")
        group, *position = map(int, page.chosen("#group").split(" at "))
        assert page.number("#sigma-now") == printed(layer.sigma[(-1, 0, *position, group)])
        assert page.number("#residual-now") == printed(np.linalg.norm(layer.residual[-1, 0]))


def test_spiking_neurons_show_the_code_that_they_report_and_their_spikes(view):
    run = simulate(p_layer(), [P_X, -2 * P_X], neuron=slca.Spiking("count"), dt=1 / 8)
    page = view(run)
    page.choose("#sample", "sample 1")
    reported = np.linalg.norm(run.a[-1, 1, 0])
    assert reported != printed(np.linalg.norm(run.u[-1, 1, 0]) - 1)
    assert page.number("#sigma-now") == printed(reported)
    spikes = run.spikes[run.spikes.sample == 1]
    positive, negative, _ = page.curves("#spike-chart")
    assert page.number("#message-count") == len(spikes) > 10
    assert positive[0, ::3].tolist() == spikes.time[spikes.size > 0].tolist()
    assert negative[0, ::3].tolist() == spikes.time[spikes.size < 0].tolist()


def test_a_run_shows_only_what_it_recorded(view):
    layer, x = random_problem()
    run = simulate(layer, x, record=("sigma", "energy"), record_samples=[2], record_groups=[1, 4])
    page = view(run)
    assert (page.options("#sample"), sorted(page.options("#group"))) == (["sample 2"], ["1", "4"])
    assert page.texts("#potentials, #rivals, #path, #reconstruction, #gap-chart") == []
    assert "recorded 2 of the 6 groups" in page.text("#notes")
    for place, group in enumerate(run.groups):
        page.choose("#group", str(group))
        assert page.number("#sigma-now") == printed(run.sigma[-1, 0, place])


def test_a_capped_sample_has_no_values_from_its_cap_on(view):
    with pytest.warns(slca.SlcaWarning, match="max_steps"):
        run = simulate(*random_problem(), method="euler", dt=0.125, max_steps=10)
    page = view(run)
    assert "3 of its samples capped" in page.text("#notes")
    assert page.texts("#sigma-now, #energy-now, #residual-now, #inhibition-now") == ["–"] * 4
    go_to_row(page, 1)
    assert page.number("#sigma-now") == printed(run.sigma[1, 0, int(page.chosen("#group"))])


def test_a_run_that_went_unstable_shows_its_start_and_its_growth(view, tmp_path, monkeypatch):
    monkeypatch.setattr("slca_sim.simulation.recorder.BLOCK_BYTES", 1)
    exciting = p_layer("float32", lateral=-4 * np.eye(4))
    with pytest.raises(slca.SlcaError):
        simulate(exciting, P_X, 100.0, method="euler", dt=0.05, save_at=51, out=tmp_path / "grown.h5")
    run = slca.load_run(tmp_path / "grown.h5.partial")
    page = view(run)
    assert page.text("#notes").startswith("The run is unstable")
    for row in (1, 5):
        go_to_row(page, row)
        assert page.number("#strength-now") == printed(np.linalg.norm(run.u[row, 0, 0]))


def test_two_runs_part_where_a_lesion_begins(view):
    x = [0.1 * P_X, P_X]  # the first is silent
    steps = {"method": "euler", "dt": 0.125, "save_at": 9}
    intact = simulate(p_layer(), x, **steps)
    events = {"lesions": slca.Lesion([0], start=2.25), "currents": slca.Current([[0], [0.2]], start=3.25)}
    lesioned = simulate(p_layer(), x, **events, **steps)
    page = view(intact, lesioned)
    page.choose("#sample", "sample 1")
    assert page.text("#dispute") == "Group 0 is the first active in only one run, at t = 2.5."
    assert page.text("#beyond") == "first at t = 3.5, led by group 1."
    page.click("#go-beyond")
    assert (page.number("#t-now"), page.chosen("#group")) == (3.5, "1")
    lengths = np.linalg.norm(lesioned.u[:, 1], axis=(1, 2))
    assert page.number("#distance-now") == printed(np.linalg.norm(intact.u[7, 1] - lesioned.u[7, 1]) / lengths.max())
    page.choose("#tolerance", "1e-1")
    assert page.text("#beyond") == "never."

    page.click("#go-dispute")
    assert page.number("#sigma-now") == printed(intact.sigma[5, 1, 0])
    page.choose("#run", "run B")
    assert page.number("#sigma-now") == 0
    page.click("#parting summary")
    assert page.texts("#settings tr > :first-child") == ["", "lesions", "currents"]


def test_a_narrow_window_shows_every_panel_and_a_user_s_text_stays_text(view, tmp_path):
    layer, x = random_problem()
    named = replace(layer, threshold=slca.Threshold(lambda r: np.maximum(r - 1, 0), name=MARKUP))
    name = "<i>&lt;\"'.h5"
    run = simulate(named, x, labels=[MARKUP, "<!--", "b"], out=tmp_path / name)
    page = view(run, run)
    assert page.text("h1") == page.driver.title == f"{name} against {name}"
    assert page.options("#sample")[:2] == [f"sample 0 (label {MARKUP[:24]})", "sample 1 (label <!--)"]
    assert MARKUP in page.text("#layer-description")
    assert page.run("return document.querySelectorAll('img, i').length") == 0
    assert "identical at all 5 times" in page.text("#peak")

    panels = len(page.texts("section"))
    page.resize(360, 700)
    page.wait_until(lambda: page.overflow() == 0)
    assert len(page.texts("section")) == panels == 8


def test_a_notebook_shows_the_page(browser, tmp_path):
    shown = plots.viewer_html(simulate(p_layer(), P_X, 30.0))
    assert re.fullmatch(r"<an interactive page of \d\.\d MB.*", repr(shown))
    (tmp_path / "cell.html").write_text(f"<!DOCTYPE html><meta charset=utf-8>{shown._repr_html_()}", "utf-8")
    browser.open(tmp_path / "cell.html")
    browser.driver.switch_to.frame(0)
    browser.settle()
    assert browser.number("#sigma-now") == 4
