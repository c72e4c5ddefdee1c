"""Training and gradients with any threshold, unlike groups and masks."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim import plots
from slca_sim.learning.learner import Learner
from tests.learning.test_train import X, recipe
from tests.support.thresholds import FORMULAS, OWN

SIZES = [2, 1, 2, 1, 1, 2]
LAMS = [0.2, 0.3, 0.25, 0.2, 0.35, 0.3]
TAUS = [1.0, 2.0, 1.5, 1.0, 3.0, 1.0]
KNOWN = np.random.default_rng(0).random(X.shape) > 0.3
HOLED = np.where(KNOWN, X, np.nan)
FLOAT64 = {"dtype": "float64"}
UNROLLED = {"rule": "unrolled", "steps": 8}
EVERYTHING = recipe(UNROLLED, threshold=OWN["clipped"], group_sizes=SIZES, lam=LAMS, tau=TAUS)


def train(*arguments, **options):
    return slca.train(*arguments, backend="numpy", **options)


@pytest.mark.parametrize("rule", ["scad:3.7", "elastic:3", "garrote", "sigmoid:6", "rational"])
@pytest.mark.parametrize("extra", ["mask", "lateral"])
def test_the_gradient_is_that_of_a_plain_loop(rule, extra):
    rng = np.random.default_rng(1)
    formula = (FORMULAS | OWN)[rule]
    lam = np.array([0.15, 0.3, 0.2])
    tau = rng.uniform(0.8, 1.5, (3, 2))
    x = rng.standard_normal((3, 4))
    mask = rng.choice([0, 0.5, 1], x.shape) if extra == "mask" else None
    lateral = 0.2 * rng.standard_normal((6, 6)) if extra == "lateral" else None
    threshold = OWN.get(rule, rule)
    layer = slca.Layer.from_atoms(
        0.5 * rng.standard_normal((5, 4)), lam, groups=[0, 0, 1, 2, 2], tau=tau, threshold=threshold, lateral=lateral
    )
    weights = 1 if mask is None else mask

    def code(u):
        groups = u.reshape(3, 3, 2)
        length = np.maximum(np.linalg.norm(groups, axis=2), 1e-100)
        return (groups * (lam * formula(length / lam) / length)[..., None]).reshape(3, 6)

    def loss(basis):
        atoms = basis.reshape(6, 4)
        u = np.zeros((3, 6))
        for _ in range(5):
            a = code(u)
            target = (weights * (x - a @ atoms)) @ atoms.T + a if lateral is None else x @ atoms.T - a @ layer.lateral.T
            u = u + 0.2 * (target - u) / tau.ravel()
        return 0.5 * (weights * (x - code(u) @ atoms) ** 2).sum() / 3

    nudges = 1e-6 * np.eye(24).reshape(24, 3, 2, 4)
    expected = np.reshape([loss(layer.basis + one) - loss(layer.basis - one) for one in nudges], (3, 2, 4)) / 2e-6
    value, gradient = slca.basis_gradient(layer, x, steps=5, dt=0.2, mask=mask, backend="numpy")
    assert value == pytest.approx(loss(layer.basis), rel=1e-8)
    assert not gradient[1, 1].any()
    expected[1, 1] = 0  # padding is no parameter
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


@pytest.mark.parametrize("phase", [{"rule": "unrolled", "steps": 30, "dt": 0.02}, {"tol": 1e-12}], ids=str)
def test_a_masked_update_of_unlike_groups_goes_down_the_gradient(phase):
    x = HOLED[:16]
    mask = KNOWN[:16] * np.linspace(0.5, 1, 12)
    settings = {"constraint": "unit", "threshold": "elastic:0.5", "group_sizes": SIZES, "lam": LAMS, "tau": TAUS}
    phase = phase | {"updates": 1, "momentum": 0, "scale_by_code": False}
    start = train(recipe(top=FLOAT64, phases=[], **settings), x, mask=mask)
    moved = train(recipe(phase, FLOAT64, **settings), x, mask=mask)
    if "steps" in phase:
        gradient = slca.basis_gradient(start, x, mask=mask, steps=30, dt=0.02, backend="numpy")[1]
    else:
        a = slca.encode(start, x, mask=mask, tol=1e-12, backend="numpy").a
        gradient = -np.einsum("sgm,sd->gmd", a, mask * (np.nan_to_num(x) - start.decode(a))) / 16
    real = start.basis.any(axis=2)
    before = start.basis[real]
    after = before - 0.3 * (gradient[real] - (gradient[real] * before).sum(axis=1, keepdims=True) * before)
    assert np.abs(after - before).max() > 1e-4
    np.testing.assert_allclose(moved.basis[real], after / np.linalg.norm(after, axis=1)[:, None], atol=1e-6)


@pytest.mark.parametrize("constraint", ["unit", "orthonormal"])
@pytest.mark.parametrize("options", [{"start": "noise"}, {"kernel": 2}], ids=str)
@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_padding_stays_zero_through_redraws(tmp_path, constraint, options, optimiser):
    settings = {"group_sizes": SIZES, "constraint": constraint, "redraw_every": 4, "dead_below": 0.95, **options}
    layer = train(recipe({"optimiser": optimiser}, **settings), X.reshape(-1, 3, 4), out=tmp_path / "m.h5")
    (history,) = slca.load_history(tmp_path / "m.h5")
    assert set(history.redrawn) & {1, 3, 4}
    assert layer.sizes.tolist() == SIZES
    for group, size in zip(layer.basis.reshape(6, 2, -1), SIZES, strict=True):
        assert not group[size:].any()
        gram = group[:size] @ group[:size].T
        np.testing.assert_allclose(
            gram if constraint == "orthonormal" else np.diag(np.diag(gram)), np.eye(size), atol=1e-5
        )


def test_a_threshold_is_kept_by_name_or_as_its_table():
    named = slca.Recipe(**recipe(UNROLLED, threshold=slca.Threshold.firm(2.5, nonnegative=True)))
    assert named.as_dict()["layers"][0]["threshold"] == "firm:2.5:nonnegative"
    impostor = slca.Recipe(**recipe(UNROLLED, threshold=slca.Threshold(OWN["clipped"], name="garrote")))
    for one in (named, impostor, slca.Recipe(**EVERYTHING)):
        assert slca.Recipe(**one.as_dict()) == one


def interrupted(monkeypatch, out):
    update = Learner.update

    def failing(learner):
        if learner.done == 5:
            raise KeyboardInterrupt
        update(learner)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "update", failing)
        train(EVERYTHING, HOLED, mask=KNOWN, out=out)


def test_a_run_with_everything_resumes(tmp_path, monkeypatch):
    whole = train(EVERYTHING, HOLED, mask=KNOWN)
    out = tmp_path / "m.h5"
    interrupted(monkeypatch, out)
    with pytest.raises(slca.SlcaError, match="other data"):
        train(EVERYTHING, HOLED, mask=KNOWN / 2, out=out, resume=True)
    other = {**EVERYTHING, "layers": [EVERYTHING["layers"][0] | {"threshold": OWN["irrational kink"]}]}
    with pytest.raises(slca.SlcaError, match=r"another recipe: layers\[0\].threshold"):
        train(other, HOLED, mask=KNOWN, out=out, resume=True)
    resumed = train(EVERYTHING, HOLED, mask=KNOWN, out=out, resume=True)
    np.testing.assert_array_equal(resumed.basis, whole.basis)
    assert slca.load_model(out).threshold == slca.Threshold(OWN["clipped"])
    assert plots.learning(slca.load_history(out)[0]).axes


@pytest.mark.filterwarnings("ignore:resume")
def test_a_checkpoint_of_version_2_resumes(tmp_path):
    stored = Path(__file__).parent / "checkpoint_v2.h5"
    shutil.copy(stored, tmp_path / "m.checkpoint.h5")
    resumed = train(slca.load_model(stored).info["recipe"], HOLED, mask=KNOWN, out=tmp_path / "m.h5", resume=True)
    np.testing.assert_allclose(resumed.basis, train(EVERYTHING, HOLED, mask=KNOWN).basis, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "mask", "versions"), [({}, None, (1, 1)), ({}, KNOWN, (1, 2)), ({"lam": LAMS}, None, (2, 1))]
)
def test_a_file_has_the_oldest_version_that_holds_it(tmp_path, settings, mask, versions):
    train(recipe(**settings), X, mask=mask, out=tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5") as file:
        assert (file.attrs["format_version"], file["training"].attrs["format_version"]) == versions


@pytest.mark.parametrize("threshold", ["soft", "scad"])
def test_hidden_values_are_never_read(threshold):
    both = recipe(UNROLLED, {"preprocessing": {"remove_dc": True, "centre": True}}, threshold=threshold)
    both["layers"].append(recipe(lam=0.05)["layers"][0])
    by_option = train(both, HOLED, mask=KNOWN)
    by_array = train(both, np.ma.array(np.where(KNOWN, X, 1e6), mask=~KNOWN))
    for one, other in zip(by_option.layers, by_array.layers, strict=True):
        np.testing.assert_array_equal(one.basis, other.basis)


def test_statistics_are_of_the_known_values():
    top = FLOAT64 | {"data": {"held_out": 0}, "preprocessing": {"centre": True, "scale": "unit-variance"}}
    layer = train(recipe(top=top, phases=[]), HOLED + 5, mask=KNOWN)
    mean = np.nanmean(HOLED + 5, axis=0)
    np.testing.assert_allclose(layer.preprocessing.mean, mean)
    assert layer.preprocessing.scale == pytest.approx(np.nanmean((HOLED + 5 - mean) ** 2) ** -0.5)
    assert layer.info["input_range"] == [np.nanmin(HOLED + 5), np.nanmax(HOLED + 5)]


@pytest.mark.parametrize("shapes", [[(12, 12, 3)] * 2, [(12, 12, 3), (10, 14, 3)]], ids=["stack", "list"])
def test_a_mask_is_cut_with_its_pictures(shapes):
    rng = np.random.default_rng(0)
    pictures = [np.ma.array(np.ones(shape), mask=rng.random(shape) < 0.1) for shape in shapes]
    top = {"data": {"patch": 3, "grey": True}, "preprocessing": {"centre": True}}
    layer = train(recipe(top=top, phases=[], start="noise"), pictures)
    np.testing.assert_allclose(layer.preprocessing.mean, 1, atol=1e-6)


def test_a_mask_recovers_a_subspace_that_zeros_would_bend():
    rng = np.random.default_rng(0)
    atom = np.full(8, 8**-0.5)
    x = rng.standard_normal((400, 1)) * atom
    known = rng.random(x.shape) > np.repeat([0.7, 0.0], 4)
    one = recipe({"updates": 60, "learning_rate": 1}, groups=1, members=1, lam=0.02)
    assert abs(train(one, x, mask=known).basis.ravel() @ atom) > 0.999
    assert abs(train(one, x * known).basis.ravel() @ atom) < 0.95


def test_a_steep_threshold_shortens_the_step(tmp_path):
    train(recipe({"steps": 5, "dt": 1.0}, threshold="firm:1.25"), X, out=tmp_path / "m.h5")
    (history,) = slca.load_history(tmp_path / "m.h5")
    assert (history.dt < 2 / (1 + 5 * (history.lipschitz - 1))).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": "scad"}, r"phases\[0\] needs steps: the energy of the scad:3.7 threshold is not convex"),
        ({"threshold": OWN["stairs"]}, "the custom threshold jumps"),
        ({"threshold": "firm:0.5"}, r"layers\[0\].threshold: gamma must be"),
        ({"threshold": "firm"}, r"layers\[0\].threshold is 'firm', but is written firm:GAMMA"),
        ({"lam": [0.1, 0.2]}, r"layers\[0\].lam must be a number or one a group \(6,\)"),
        ({"lam": [0.1] * 5 + [0]}, r"layers\[0\].lam\[5\] must be"),
        ({"lam": [100.0] * 5 + [200.0]}, "lam is 100 to 200, and no group was active"),
        ({"tau": [[1, 2]]}, r"layers\[0\].tau must be a number or"),
        ({"group_sizes": [1, 2]}, "a size for each of the 6 groups"),
        ({"group_sizes": [3] * 6}, "the largest is members"),
        ({"lateral": np.zeros((12, 12))}, "stay fixed while the basis moves"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(settings, message):
    with pytest.raises(slca.SlcaError, match=message):
        train(recipe(**settings), X)


@pytest.mark.parametrize(
    ("top", "mask", "message"),
    [
        ({"preprocessing": {"whiten": True}}, KNOWN, "mixes known values"),
        ({}, np.zeros(12), "no known value"),
        ({}, np.ones(5), "does not broadcast"),
    ],
)
def test_a_mask_that_cannot_work_is_refused(top, mask, message):
    with pytest.raises(slca.SlcaError, match=message):
        train(recipe(top=top), X, mask=mask)


def test_a_start_must_have_the_recipes_groups(tmp_path):
    padded = train(recipe(group_sizes=SIZES), X, out=tmp_path / "padded.h5")
    start = str(tmp_path / "padded.h5")
    np.testing.assert_array_equal(train(recipe(group_sizes=SIZES, start=start, phases=[]), X).basis, padded.basis)
    with pytest.raises(slca.SlcaError, match="give those as group_sizes"):
        train(recipe(start=start), X)
    slca.save_model(replace(padded, lateral=np.zeros((12, 12))), start, overwrite=True)
    with pytest.raises(slca.SlcaError, match="has lateral weights"):
        train(recipe(group_sizes=SIZES, start=start), X)


@pytest.mark.parametrize("out", [".", "..", "/"])
def test_out_must_not_be_a_folder(out):
    with pytest.raises(slca.SlcaError, match="is a folder"):
        train(recipe(), X, out=out)
