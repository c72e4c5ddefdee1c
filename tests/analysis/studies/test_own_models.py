"""Studies with any threshold, unlike groups, masks, ramps and a true code, mostly against closed forms."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis import load_sweep, sweep
from slca_sim.analysis.studies.inputs import Inputs
from slca_sim.analysis.studies.study import read_study
from slca_sim.cli import main
from tests.support.problems import P_X, p_layer
from tests.support.thresholds import OWN

HERE = Path(__file__).parent
RUN = '[settings]\nbackend = "numpy"\nt_end = 40\n'
BASE = RUN + 'model = "p.h5"\ndata = "x.npy"\n'
FIRST = BASE + "samples = 1\n"
PLANTED = RUN + "random_basis = {groups = 6, members = 2, inputs = 10}\nplanted.active = 2\nlam = 0.1\n"
TRUTH = [[[3, 4], [0, 0]], [[6, 8], [0.6, 0.8]]]


@pytest.fixture
def table(study, tmp_path):
    np.save(tmp_path / "truth.npy", TRUTH)
    return lambda text, **options: sweep(study(text), workers=0, **options).table


def problems(path):
    plan = read_study(path)
    return [Inputs(plan).problem(point) for point in plan.points]


def test_each_threshold_has_its_known_error(table):
    grid = '[grid]\nthreshold = ["soft", "hard", "firm:3", "scad", "elastic:3", "garrote"]\n'
    found = table(FIRST + 'lam = 2\ntruth = "truth.npy"\n' + grid)
    sigma = np.array([3, 5, 4.5, 6.1 / 1.7, 0.75, 4.2])
    assert found["code_error"] == pytest.approx(1 - sigma / 5, abs=1e-7)
    assert found["exact"].all()


def test_the_active_set_is_scored_for_the_chosen_samples(table):
    found = table(BASE + 'truth = "truth.npy"\nsamples = [1, 0]\n[grid]\nlam = [0.25, 2]\n')
    assert found["precision"].tolist() == [1, 0.5, 1, 1]
    assert found["recall"].tolist() == [1, 1, 0.5, 1]
    assert found["exact"].tolist() == [1, 0, 0, 1]
    found = table(FIRST + 'truth = "truth.npy"\nlam = 0.25\n[grid]\nactive_above = [0.2, 0.3]\n')
    assert found["exact"].tolist() == [0, 1]


def test_an_optimiser_is_scored_too(table):
    text = '[settings]\nmodel = "p.h5"\ndata = "x.npy"\ntruth = "truth.npy"\nsamples = 1\nlam = 2\niterations = 1\n'
    assert table(text + 'step = 1\n[grid]\noptimiser = "ista"\n')["code_error"] == pytest.approx([0.4])


def test_an_optimiser_heeds_the_mask(table, tmp_path):
    np.save(tmp_path / "mask.npy", [1.0, 0, 1, 1])
    text = '[settings]\nmodel = "p.h5"\ndata = "x.npy"\nmask = "mask.npy"\nsamples = 1\niterations = 3\nstep = 1\n'
    found = table(text + '[grid]\noptimiser = "ista"\n')
    assert found["energy"] == pytest.approx([2 + (1 + 0.25) / 2])
    assert found["excess_energy"] == pytest.approx([0], abs=1e-8)


def test_lam_and_tau_by_group(table):
    found = table(FIRST + "[grid]\nlam = [[1, 0.25], [6, 0.25], [1]]\n")
    assert found["energy"] == pytest.approx([4.5 + 0.09375, 12.5 + 0.09375, 4.625])
    found = table(
        FIRST + "lam = 0.25\n[grid]\ntau = [[1, 1], [1, 1000], [[1, 1], [1, 1000]], [[1, 1], [1000, 1000]]]\n"
    )
    assert found["active"].tolist() == [2, 1, 2, 1]


@pytest.mark.parametrize("model", ["p.h5", "atoms.npy"])
def test_groups_of_unequal_size(table, tmp_path, model):
    np.save(tmp_path / "atoms.npy", np.eye(4))
    np.save(tmp_path / "labels.npy", [0, 1, 2, 2])
    found = table(
        FIRST.replace("p.h5", model) + 'atoms = "rows"\nlam = 1\n[grid]\ngroups = [[0, 1, 2, 2], "labels.npy"]\n'
    )
    assert found["energy"] == pytest.approx([2.5 + 3.5 + 0.125] * 2)


def test_regrouping_leaves_out_the_padding_and_keeps_no_stale_lam(study, tmp_path):
    slca.save_model(slca.Layer.from_atoms(np.eye(4), [1, 2], groups=[0, 1, 1, 1]), tmp_path / "own.h5")
    text = FIRST.replace("p.h5", "own.h5")
    (problem,) = problems(study(text + "lam = 1\n[grid]\ngroup_size = [2]\n"))
    np.testing.assert_array_equal(problem.model.basis, np.eye(4).reshape(2, 2, 4))
    with pytest.raises(slca.SlcaError, match="give lam too"):
        problems(study(text + "[grid]\ngroup_size = [2]\n"))


def test_lateral_weights(table, tmp_path):
    np.save(tmp_path / "self.npy", np.eye(4))  # which halves the code
    found = table(FIRST + 'lam = 1\ntruth = "truth.npy"\n[grid]\nlateral = [false, "self.npy"]\n')
    assert found["code_error"] == pytest.approx([0.2, 0.6])
    np.testing.assert_array_equal(found["excess_energy"], [0, np.nan])


def test_a_mask_from_a_file_reaches_every_run(table, tmp_path):
    np.save(tmp_path / "known.npy", [[1, 0, 1, 1], [0, 1, 0, 0]])
    text = BASE + 'lam = 1\nsamples = [1, 0]\n[grid]\nmask = [false, "known.npy"]\n[output]\nerror = true\n'
    found = table(text, trajectories=True)
    assert found["energy"] == pytest.approx([10, 4.625, 7.5, 2.625], rel=1e-6)
    assert (found["error"] < 1e-2).all()
    assert slca.load_run(tmp_path / "study" / found["trajectory"][-1]).energy[-1] == pytest.approx([7.5, 2.625], 1e-4)


def test_masks_and_currents_follow_the_samples_that_are_not_capped(table, tmp_path):
    np.save(tmp_path / "x.npy", [P_X, 0 * P_X])
    np.save(tmp_path / "known.npy", [[1, 1, 1, 1], [0, 0, 1, 1]])
    currents = "currents = [{values = [[[1, 0], [0, 0]], [[0, 0], [0, 0]]]}]\n"
    found = table(BASE + f'mask = "known.npy"\nmax_steps = 20\ntruth = "truth.npy"\n{currents}[grid]\nlam = [1]\n')
    assert found["status"].tolist() == ["capped", "finished"]
    np.testing.assert_array_equal(found["code_error"], [np.nan, 1])
    np.testing.assert_array_equal(found["exact"], [np.nan, 0])


def test_a_ramp_and_a_lesion_that_ends(table):
    text = BASE.replace("40", "2") + "frame_time = 4\nlam = 100\n" + '[grid]\nbetween = ["hold", "linear"]\n'
    assert table(text)["energy"] == pytest.approx([12.625, 12.625 * 1.5**2])
    lesions = "[grid]\nlesions = [[{groups = [0]}], [{groups = [0], stop = 1}]]\n"
    assert table(FIRST + "lam = 1\n" + lesions)["energy"] == pytest.approx([12.625, 4.625])


def test_planted_data_is_its_code_plus_noise(study):
    text = PLANTED + "missing.share = 0.25\n[grid]\nplanted.noise = [0, 0.1]\nsamples = [300, [7]]\n"
    clean, noisy, lone, _ = problems(study(text))
    sigma = np.linalg.norm(clean.truth, axis=2)
    assert ((sigma >= 1) & (sigma <= 2)).sum(axis=1).tolist() == (sigma > 0).sum(axis=1).tolist() == [2] * 300
    np.testing.assert_allclose(clean.x, np.einsum("sgm,gmd->sd", clean.truth, clean.model.basis), atol=1e-12)
    np.testing.assert_allclose(clean.model.basis @ clean.model.basis.swapaxes(1, 2), [np.eye(2)] * 6, atol=1e-12)
    assert np.std(noisy.x - clean.x) == pytest.approx(0.1, rel=0.05)
    assert clean.mask.mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(lone.x, clean.x[[7]], atol=1e-12)
    np.testing.assert_array_equal(lone.mask, clean.mask[[7]])


def test_padding_gets_no_planted_code(study):
    text = RUN + 'model = "p.h5"\nplanted.active = 2\nsamples = 5\n[grid]\ngroups = [[0, 1, 1, 1]]\n'
    (problem,) = problems(study(text))
    assert problem.truth[:, 0, 0].all() and not problem.truth[:, 0, 1:].any()


def test_whatever_changes_a_point_changes_its_key(study, tmp_path):
    for name in ("clipped", "stairs"):  # both are called "custom"
        slca.save_model(slca.Layer(p_layer().basis, 1.0, threshold=OWN[name]), tmp_path / f"{name}.h5")
    np.save(tmp_path / "w.npy", np.eye(4))
    np.save(tmp_path / "known.npy", [1, 0, 1, 1])
    np.save(tmp_path / "truth.npy", TRUTH)
    grids = [
        'model = ["p.h5", "clipped.h5", "stairs.h5"]',
        'lateral = "w.npy"',
        'mask = "known.npy"',
        'truth = "truth.npy"',
        "missing = {share = 0.5, seed = [1, 2]}",
        'frame_time = 1\nbetween = ["hold", "linear"]',
        "groups = [[0, 1, 1, 1]]",
    ]
    plan = read_study(study(BASE + "".join(f"[[grid]]\n{grid}\n" for grid in grids)))
    assert len({Inputs(plan).key(point) for point in plan.points}) == 11


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + '[grid]\nthreshold = ["soft", "firm"]', "firm:GAMMA"),
        (BASE + "[grid]\nlam = [1, [1, 2, 3]]", "one a group"),
        (BASE + "[grid]\nlateral = [true]", "lateral must be a path"),
        (BASE + '[grid]\nmask = ["truth.npy"]', "a weight lies between"),
        (BASE + "[grid]\nmissing.share = [0.5, 1]", "less than 1"),
        (BASE + "[grid]\nmissing.seed = [1]", "missing.share is missing"),
        (BASE + '[grid]\ntruth = ["x.npy"]', "truth has codes of shape"),
        (BASE + '[grid]\nbetween = ["linear"]', "between needs frame_time"),
        (BASE + "[grid]\nactive_above = [1]", "without a true code"),
        (BASE + '[grid]\nlam = [1]\n[figure]\ny = "recall"', "needs a true code"),
        (BASE + "[grid]\nplanted.active = [1]", "data does not go together with planted"),
        (BASE + "group_size = 2\n[grid]\ngroups = [[0, 0, 1, 1]]", "group_size does not go together"),
        (PLANTED + "[grid]\nplanted.seed = [1]", "planted needs samples"),
        (PLANTED + "samples = 1\n[grid]\nplanted.active = [2, 7]", "at most 6"),
        (PLANTED + "samples = 1\n[grid]\nplanted.amplitudes = [1, 2]", "the least and the most"),
        (PLANTED + "samples = 1\n[grid]\nactive_above = [0, -1]", "active_above must be"),
    ],
)
def test_a_bad_study_is_refused(table, text, words):
    with pytest.raises(slca.SlcaError, match=words):
        table(text)


def test_only_a_sweep_with_a_true_code_has_version_2(table, tmp_path):
    for truth, version in (("", 1), ('truth = "truth.npy"\n', 2)):
        assert ("recall" in table(FIRST + truth + "[grid]\nlam = [1]\n")) == bool(truth)
        with h5py.File(tmp_path / "study" / "results.h5") as file:
            assert file.attrs["format_version"] == version


def test_a_sweep_of_version_2_opens():
    stored = load_sweep(HERE / "formats" / "sweep-2.h5")
    assert stored.table["code_error"] == pytest.approx([0.2, 0.4])
    assert plots.sweep(stored).axes


def test_the_ready_study_runs_under_every_threshold(tmp_path):
    text = (HERE.parents[2] / "runs" / "thresholds.toml").read_text("utf-8")
    text = re.sub("samples = .*", "samples = 2", re.sub(r"\nlam = .*", "\nlam = [0.5]", text))
    (tmp_path / "small.toml").write_text(text.replace("seed = [1, 2]", "seed = [1]"), "utf-8")
    assert main(["sweep", str(tmp_path / "small.toml"), "--workers", "0"]) == 0
    found = load_sweep(tmp_path / "small").table
    assert len(set(found["threshold"])) == 6 and (found["status"] == "settled").all()
    errors = {name: found["code_error"][found["threshold"] == name] for name in ("scad", "soft")}
    assert (errors["scad"] < errors["soft"]).all()
