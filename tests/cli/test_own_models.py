"""Flags for a model of one's own. On problem P, `u(t) = x·(1 − e^(−t/tau))`, and the groups' drives are 5 and 0.5."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

import slca_sim as slca
from slca_sim.storage.plain import json_text
from tests.support.problems import P_X, close, p_layer

TIGHT = "--backend numpy --rtol 1e-9 --atol 1e-11"


def simulated(shell, line):
    shell.ok(f"simulate {line} {TIGHT} --out a.h5 --overwrite")
    return slca.load_run("a.h5")


def encoded(shell, line):
    shell.ok(f"encode {line} --backend numpy --tol 1e-10 --out c.npz --overwrite")
    with np.load("c.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("lam", ["1,0.1", "lam.csv", "lam.npy"])
def test_a_threshold_with_a_lam_by_group(shell, lam):
    np.savetxt("lam.csv", [1, 0.1])
    np.save("lam.npy", [1, 0.1])
    close(encoded(shell, f"p.h5 x.npy --first 1 --threshold elastic:1 --lam {lam}")["sigma"], [[2, 0.2]], 1e-5)


@pytest.mark.parametrize(("flag", "tau"), [("1,2", [1, 1, 2, 2]), ("1,2,3,4", [1, 2, 3, 4]), ("t.npy", [1, 2, 3, 4])])
def test_tau_by_group_or_neuron_also_sets_the_end(shell, flag, tau):
    np.save("t.npy", [[1, 2], [3, 4]])
    run = simulated(shell, f"p.h5 x.npy --tau {flag}")
    assert run.t[-1] == 10 * max(tau)
    close(run.u[5, 0].ravel(), P_X * (1 - np.exp(-run.t[5] / np.array(tau))), 1e-7)


def test_a_hierarchy_takes_a_file_for_one_layer_and_starts_from_its_codes(shell):
    slca.save_model(slca.Hierarchy([p_layer(), slca.Layer(np.eye(2)[:, None], 1)]), "h.h5")
    np.save("lam.npy", [0.5, 9])
    np.save("w.npy", np.zeros((2, 2)))
    line = "h.h5 x.npy --lam 1,lam.npy --threshold soft,elastic:1 --lateral 1=w.npy"
    first = encoded(shell, line)
    close(first["layer_1_sigma"][0], [1.75, 0], 1e-5)
    close(encoded(shell, f"{line} --start c.npz")["layer_1_a"], first["layer_1_a"], 1e-5)


def test_the_start_chooses_between_two_steady_states(shell):
    np.save("w.npy", [[0, 2], [2, 0]])
    np.save("eye.npy", np.eye(2))
    np.save("y.npy", [[3, 2.9]])
    np.save("start.npy", [[[0], [2]]])
    line = "eye.npy y.npy --group-size 1 --lam 1 --lateral w.npy --threshold nonnegative"
    close(encoded(shell, line)["sigma"], [[2, 0]], 1e-6)
    close(encoded(shell, f"{line} --start start.npy")["sigma"], [[0, 1.9]], 1e-6)


@pytest.mark.parametrize("groups", ["10,9,10,10", "b,a,b,b", "groups.csv"])
def test_weights_and_taus_follow_the_atoms_into_unequal_groups(shell, groups):
    np.savetxt("groups.csv", [1, 0, 1, 1])
    np.save("eye.npy", np.eye(4))
    weights = np.zeros((4, 4))
    weights[3, 1] = 0.5
    np.save("w.npy", weights)
    layer = simulated(shell, f"eye.npy x.npy --groups {groups} --lam 1 --tau 1,2,3,4 --lateral w.npy --t-end 1").model
    assert layer.sizes.tolist() == [1, 3]
    assert [layer.tau[0, 0], *layer.tau[1]] == [2, 1, 3, 4]
    assert np.argwhere(layer.lateral).tolist() == [[5, 0]]


def test_exports_tell_padding_from_neurons(shell):
    np.save("eye.npy", np.eye(4))
    np.save("m.npy", [1, 1, 0, 1])
    run = simulated(shell, "eye.npy x.npy --groups 0,1,1,1 --lam 1,2 --threshold scad --mask m.npy --save-at 3")
    shell.ok("export a.h5 --variables u,sigma --out a.csv")
    table = np.genfromtxt("a.csv", delimiter=",", names=True)
    assert table[["group", "member"]].tolist() == [(0, 0), (1, 0), (1, 1), (1, 2)] * 9
    close(table["u"], run.u[:].reshape(9, 6)[:, [0, 3, 4, 5]].ravel(), 0)
    close(table["sigma"], run.sigma[:].reshape(9, 2)[:, [0, 1, 1, 1]].ravel(), 0)
    for name, read in (("a.npz", np.load), ("a.mat", loadmat)):
        shell.ok(f"export a.h5 --samples 1 --out {name}")
        arrays = read(name)
        assert arrays["group_size"].ravel().tolist() == [1, 3]
        assert arrays["lam"].ravel().tolist() == [1, 2]
        assert arrays["mask"].tolist() == [[1, 1, 0, 1]]
        assert arrays["threshold"].item() == "scad:3.7"


def test_conditions_that_end_and_a_current_for_each_sample(shell):
    np.save("push.npy", np.arange(3.0).reshape(3, 1, 1))
    run = simulated(shell, "p.h5 x.npy --lesions 0@1:2 --currents push.npy@0:1 --save-at 1,1.5,2.0")
    close(run.u[0, :, 1, 0], (0.3 * np.array([1, 2, 3]) + [0, 1, 2]) * (1 - np.exp(-1)), 1e-7)
    assert (run.sigma[:, 0, 0] > 0).tolist() == [False, False, True]
    assert simulated(shell, "p.h5 x.npy --currents -0.1@1:5").t[-1] == 15


def test_a_ramp_and_its_residual(shell):
    run = simulated(shell, "p.h5 x.npy --lam 99 --frame-time 2 --between linear --record residual --save-at 1,3")
    close(run.residual[:, 0], np.outer([1.5, 2.5], P_X), 1e-12)


def test_a_mask_follows_the_chosen_samples_and_hides_what_is_missing(shell):
    np.save("holes.npy", [[np.nan, 4, 0, 0], [3, 4, 0, 0], [3, np.nan, 0, 0]])
    known = np.isfinite(np.load("holes.npy"))
    np.save("m.npy", known)
    for mask in ("m.npy", "missing"):
        close(encoded(shell, f"p.h5 holes.npy --samples 2,0 --mask {mask}")["sigma"], [[2, 0], [3, 0]], 1e-5)
        close(simulated(shell, f"p.h5 holes.npy --frame-time 1 --mask {mask}").mask[:, 0], known, 0)
    shell.refuses("simulate p.h5 holes.npy --out b.h5", "--mask missing")
    shell.refuses("simulate p.h5 holes.npy --mask 1 --out b.h5", "non-finite")
    values = shell.json("info holes.npy --mask missing")["values"]
    assert (values["missing"], values["mean"]) == (2, 1.4)


def test_a_grey_picture_masks_every_channel(shell):
    Image.fromarray(np.array([[255, 0, 255], [255, 255, 255]], np.uint8)).save("m.png")
    np.save("colour.npy", np.ones((2, 2, 3, 3)))
    slca.save_model(slca.Layer(np.ones((1, 1, 2, 3, 3)) / 5, 1), "colour.h5")
    mask = simulated(shell, "colour.h5 colour.npy --mask m.png --t-end 1").mask
    assert not mask[:, 0, 1].any() and mask.sum() == 30


def test_resuming_keeps_and_shows_everything(shell):
    np.save("m.npy", [1, 0.5, 0, 1])
    line = (
        "p.h5 x.npy --threshold firm:2.5:nonnegative --lam 1,0.2 --tau 1,2 --mask m.npy --frame-time 2 "
        "--between linear --lesions 1@0.5:3 --lam-schedule 0.5,0.1@4"
    )
    whole = simulated(shell, f"{line} --t-end 5").final_u
    simulated(shell, f"{line} --t-end 1")
    text = shell.ok("simulate --resume a.h5 --t-end 5 --backend numpy --out b.h5")
    close(slca.load_run("b.h5").final_u, whole, 1e-6)
    for words in ("firm:2.5:nonnegative", "lam=0.2 to 1", "25% of the values", "linear", "0.5 to 3", "0.1 to 0.5 by"):
        assert words in text
    layer = shell.json("info b.h5")["model"]["layers"][0]
    assert (layer["threshold"], layer["lam"]) == ("firm:2.5:nonnegative", [1, 0.2])
    shell.refuses("simulate --resume a.h5 --mask m.npy --out c.h5", "--mask needs DATA")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--threshold scud", "Did you mean 'scad'"),
        ("--threshold firm", "is written firm:GAMMA"),
        ("--threshold firm:nan", "gamma must be a finite"),
        ("--threshold soft,hard", "one value for each"),
        ("--lam 1,2,3", "one a group (2,)"),
        ("--lam none.npy", "is not a number, nor an array file"),
        ("--lam 1,", "is not a number"),
        ("--lam x.npy", "not of shape (3, 4)"),
        ("--lam 1,x.npy", "numbers or one file"),
        ("--tau 1,0", "greater than 0"),
        ("--lateral x.npy", "need (4, 4)"),
        ("--lateral 1=x.npy", "LAYER of --lateral"),
        ("--groups 0,0,1,1", "for a bare basis"),
        ("--mask x.npy", "between 0 and 1"),
        ("--mask mising", "no such file"),
        ("--mask nan", "non-finite"),
        ("--between linear", "--frame-time"),
        ("--lesions 0@2:1", "must come after start"),
        ("--lam-schedule 1@2:3", "takes no end"),
        ("--lam-schedule 1,2,3@2", "lam_schedule"),
    ],
)
def test_mistakes_get_one_line(shell, flags, message):
    shell.refuses(f"simulate p.h5 x.npy {flags} --backend numpy --out a.h5", message)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--groups 0,1", "each of the 4 atoms"),
        ("--groups 0,,1,1", "empty label"),
        ("--groups 0,0,1,1 --group-size 2", "not allowed with"),
        ("--groups 0,1,1,1 --lateral x.npy", "4 atoms need (4, 4)"),
        ("--group-size 2 --start x.npy --first 2", "start"),
        ("--group-size 2 --out c.mat", "must end in .npz"),
    ],
)
def test_mistakes_with_a_bare_basis(shell, flags, message):
    np.save("eye.npy", np.eye(4))
    shell.refuses(f"encode eye.npy x.npy --lam 1 --backend numpy --out c.npz {flags}", message)


def test_training_takes_either_mask(shell, tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 4))
    known = x < 1
    np.save("holes.npy", np.where(known, x, np.nan))
    np.save("m.npy", known)
    (tmp_path / "r.toml").write_text("[[layers]]\ngroups = 2\nmembers = 2\nlam = 0.5\n[[layers.phases]]\nupdates = 3")
    expected = slca.train("r.toml", x, mask=known, backend="numpy")
    for mask in ("missing", "m.npy"):
        shell.ok(f"train r.toml --data holes.npy --mask {mask} --backend numpy --out t.h5 --overwrite")
        close(slca.load_model("t.h5").basis, expected.basis, 1e-6)
    shell.refuses(
        "train r.toml --data holes.npy --mask 1 --backend numpy --out u.h5", "not a finite float32 in sample 1"
    )


def test_parse_and_compare_take_a_mask(shell):
    slca.save_model(slca.Layer(np.eye(4).reshape(2, 2, 2, 2), 1), "square.h5")
    np.save("holes.npy", [[[np.nan, 4], [0, 0]], [[3, 4], [0, 2]]])
    pictures = "--out a.png --reconstructions b.png --atlas c.png --steering d.png"
    tree = shell.json(f"parse square.h5 holes.npy --mask missing --backend numpy {pictures}")
    expected = slca.parse(slca.load_model("square.h5"), np.ma.masked_invalid(np.load("holes.npy")[:1]), backend="numpy")
    assert tree == json.loads(json_text(expected.to_dict()))
    line = "compare square.h5 holes.npy --backends numpy --dtypes float64 --repeats 1"
    assert "numpy" in shell.ok(f"{line} --mask missing")
    shell.refuses(line, "--mask missing")
