"""A large run gives a page of bounded size, which says what it left out and is right in what it kept."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.plots.viewer import page as pages
from slca_sim.plots.viewer import run_page, spikes, stacks, thinning
from slca_sim.results import contents
from tests.support.problems import P_X, conv_problem, p_layer, random_problem


def test_a_page_keeps_within_its_size_and_says_how(view, monkeypatch, page_file):
    most_bytes = len(pages.plotly()[0]) + run_page.FRAME_BYTES + 100_000
    monkeypatch.setattr(run_page, "MOST_BYTES", most_bytes)
    monkeypatch.setattr(thinning, "MOST_UNITS", 10)
    monkeypatch.setattr(stacks, "MOST_PIXELS", 9)
    layer, x = conv_problem(samples=12, channels=1, lam=0.3)
    run = slca.simulate(layer, x, 3.0, method="euler", dt=0.01, noise=0.1, save_at="steps", backend="numpy")
    page = view(run)
    assert page_file.stat().st_size <= most_bytes

    times, energy = page.curves("#energy-chart")[0]
    assert np.isin(times, run.t).all() and (times[0], times[-1]) == (0, 3)
    assert energy.tolist() == run.energy[np.searchsorted(run.t, times), 0].tolist()
    notes = page.text("#notes")
    assert f"the {len(page.options('#sample'))} of 12 samples that come first" in notes
    assert f"{len(times)} of 301 saved times" in notes
    assert "10 most active of 30 groups" in notes
    row, col, group = np.unravel_index(run.sigma[-1, 0].argmax(), run.sigma.shape[2:])
    assert f"{group} at ({row}, {col})" in page.options("#group")
    assert page.number("#active-now") == run.active[-1, 0] > 10
    assert page.pixels("#input").shape[:2] == (3, 3) and "shrunk 2 times" in page.text("#picture-key")


def test_of_two_runs_the_samples_that_part_most_come_first(view):
    layer, x = random_problem(samples=40)
    changed = x.copy()
    changed[37] *= 2
    runs = (slca.simulate(layer, one, 2.0, save_at=count, backend="numpy") for one, count in ((x, 3), (changed, 5)))
    page = view(*runs)
    assert page.chosen("#sample") == "sample 37"
    assert page.texts("#notes li") == [
        "The runs are compared at the 3 times that both saved, up to t = 2.",
        "The runs had different inputs or masks. Samples are paired by their index.",
        "Thinned to the 32 of 40 samples that part most. Choose others with --samples (samples=).",
    ]


@pytest.mark.parametrize("evenly", [False, True])
@pytest.mark.parametrize("count", [8, 9, 10_001])
def test_kept_times_are_distinct_and_reach_both_ends(count, evenly):
    kept = thinning.kept_times(count, 8, evenly=evenly)
    assert (len(kept), kept[0], kept[-1]) == (8, 0, count - 1) and (np.diff(kept) > 0).all()


def test_many_spikes_are_thinned_evenly_across_blocks(view, monkeypatch):
    monkeypatch.setattr(spikes, "MOST_MESSAGES", 10)
    monkeypatch.setattr(contents, "BLOCK_SPIKES", 7)
    run = slca.simulate(p_layer(), [P_X, P_X], 8.0, neuron=slca.Spiking("count"), dt=1 / 8, save_at=3, backend="numpy")
    page = view(run, samples=[1])
    sent = run.spikes.time[run.spikes.sample == 1]
    stride = -(-len(sent) // 10)
    assert stride > 1 and f"one message in {stride}" in page.text("#spike-key")
    assert page.curves("#spike-chart")[0][0, ::3].tolist() == sent[::stride].tolist()
