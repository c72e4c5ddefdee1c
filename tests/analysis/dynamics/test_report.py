"""`slca analyze`: what applies, why the rest does not, and a page in which users' text stays text."""

import json
import math
from html.parser import HTMLParser

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import analyze, group_path
from slca_sim.cli import main
from slca_sim.plots.style import close
from tests.support import problems
from tests.support.problems import P_X, p_layer


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_every_public_name_of_the_namespace_resolves():
    assert [getattr(slca.analysis, name).__name__ for name in slca.analysis.__all__] == dir(slca.analysis)


def test_the_command_writes_a_self_contained_page_and_json(tmp_path, capsys):
    label = "<script>alert('λ')</script> $x^$"
    path = tmp_path / "a&amp;b.h5"
    method = slca.ButcherTable([[0]], [1], name="<marquee>")
    options = {"method": method, "dt": 0.1, "save_at": 2, "weight_bits": 8, "labels": [label], "out": path}
    slca.simulate(p_layer(), P_X, 10, **options)
    assert main(["analyze", str(path), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts == json.loads((tmp_path / "a&amp;b-report.json").read_text("utf-8"))
    layer = facts["layers"][0]
    assert facts["format_version"] == 1 and facts["labels"] == [label] and layer["skipped"] == {}
    assert layer["switches"]["t"] == pytest.approx([math.log(1.25)]) and len(layer["convergence"]["t"]) == 201
    page = Page((tmp_path / "a&amp;b-report.html").read_text("utf-8"))
    assert all(text in page.text for text in (label, "a&amp;b.h5", "<marquee>", "0.223144"))
    assert not {"script", "marquee", "link"} & set(page.tags)
    assert len(page.links) == 7 and all(link.startswith("data:image/png") for link in page.links)
    assert main(["analyze", str(path)]) == 1 and "exists" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [["--sample", "5"], ["--group", "2"], ["--layer", "1"], ["--out", "a.pdf"]])
def test_a_bad_flag_is_one_message_and_writes_nothing(flags, tmp_path, capsys):
    slca.simulate(p_layer(), P_X, 1, out=tmp_path / "a.h5")
    assert main(["analyze", str(tmp_path / "a.h5"), *flags]) == 1
    assert flags[0][2:] in capsys.readouterr().err and [path.name for path in tmp_path.iterdir()] == ["a.h5"]


def test_a_partly_recorded_hierarchy_with_a_changing_input_gets_everything():
    model, x = problems.hierarchy_problem()
    options = {"record": "sigma", "record_groups": {0: [1]}, "method": "euler", "dt": 0.1, "noise": 0.01}
    report = analyze(slca.simulate(model, slca.Frames(x[:, None], [0, 1]), 2, **options))
    assert [(layer.layer, layer.skipped) for layer in report.layers] == [(0, {}), (1, {}), (2, {})]
    assert report.layers[2].convergence.last_change == 1 and any("noise" in note for note in report.notes)


def test_chatter_gets_what_applies_and_reasons_for_the_rest():
    report = analyze(slca.simulate(*problems.chattering(), 3, method="euler", dt=0.05))
    layer = report.layers[0]
    assert set(layer.skipped) == {"decay_rate", "imperfection_cost"} and "chatters" in layer.skipped["decay_rate"]
    assert not layer.switches.exact and len(layer.switches) > 10
    assert layer.skipped["decay_rate"] in Page(plots.report_html(report)).text


def test_a_run_that_went_unstable_shows_its_rows_and_says_why_the_rest_is_missing(tmp_path):
    layer, x = problems.duplicates()
    options = {"method": "euler", "dt": 1 / 30, "save_at": "steps", "out": tmp_path / "a.h5"}
    with pytest.raises(slca.SlcaError, match="unstable"):
        slca.simulate(layer, slca.Frames([[x / 10], [x]], [0, 40]), 50, **options)
    report = analyze(tmp_path / "a.h5")
    found = report.layers[0]
    assert report.status == "unstable" and "went unstable" in found.skipped["switches"]
    assert found.convergence.energy[0, 0] == 0.125 and np.isnan(found.convergence.settling_time[0])


def test_an_interrupted_run_is_analysed_as_far_as_it_got(tmp_path):
    slca.simulate(p_layer(), P_X, 10, method="rk4", dt=0.1, record="energy", out=tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file.attrs["status"] = "running"
        file["n_saved"][()] = 61
        file["final_time"][:] = np.nan
    report = analyze(tmp_path / "a.h5")
    layer = report.layers[0]
    assert report.status == "killed" and layer.switches.span == (0, 6) and set(layer.skipped) == {"imperfection_cost"}
    assert layer.convergence.settling_time == pytest.approx([math.log(100)], abs=1e-4)


@pytest.mark.parametrize("threshold", ["soft", "nonnegative"])
def test_a_path_is_drawn_outside_the_circle_exactly_while_it_is_active(threshold):
    run = slca.simulate(*problems.random_problem(members=4, threshold=threshold), 3)
    path = group_path(run)
    figure = plots.group_path(path)
    drawn = next(line for line in figure.axes[0].lines if line.get_label() == "u").get_xydata()
    outside = np.linalg.norm(drawn, axis=1) - figure.axes[0].patches[0].radius
    problems.close(np.maximum(outside, 0), run.sigma[:, 0, path.group], 1e-9)
    close(figure)
    with pytest.raises(ValueError, match="analysis.switches"):
        plots.switches(run)
