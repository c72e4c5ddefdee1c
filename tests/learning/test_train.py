import json
import tracemalloc

import h5py
import numpy as np
import pytest
from scipy.linalg import polar, subspace_angles

import slca_sim as slca
from slca_sim import plots
from slca_sim.cli import main
from slca_sim.errors import DivergenceError
from slca_sim.learning import atoms, optimisers, splitting
from slca_sim.learning.recipe import Phase


def planted(count, *, groups=20, members=2, size=32, active=2, seed=0):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.standard_normal((groups, size, members)))[0].swapaxes(1, 2)
    chosen = rng.random((count, groups)).argsort(axis=1) < active
    theta = rng.standard_normal((count, groups, members))
    a = theta / np.linalg.norm(theta, axis=2, keepdims=True) * (chosen * rng.uniform(1, 2, chosen.shape))[..., None]
    return basis, np.einsum("ngm,gmd->nd", a, basis) + 0.01 * rng.standard_normal((count, size))


def recipe(phase=None, top=None, **layer):
    phase = {"rule": "fixed-code", "updates": 12, "batch_size": 16} | (phase or {})
    layer = {"groups": 6, "members": 2, "lam": 0.3, "phases": [phase]} | layer
    return {"reports": 2, "layers": [layer]} | (top or {})


X = planted(200, groups=6, size=12)[1]


@pytest.mark.parametrize("rule", [{"rule": "fixed-code"}, {"rule": "unrolled", "steps": 10, "dt": 0.3}], ids=str)
def test_planted_subspaces_are_recovered_from_noise(rule):
    truth, x = planted(6000)
    phase = rule | {"updates": 400, "batch_size": 128, "learning_rate": 8}
    # A rate that starts high, and eager redrawing, shake out the local minima in which subspaces share groups.
    layer = slca.train(recipe(phase, groups=20, lam=0.75, start="noise", dead_below=0.6, redraw_every=25), x)
    angles = [min(subspace_angles(one.T, found.T).max() for found in layer.basis) for one in truth]
    assert np.mean(np.degrees(angles) < 10) >= 0.9


@pytest.mark.parametrize("rule", ["unrolled", "fixed-code"])
@pytest.mark.parametrize("geometry", [{}, {"kernel": [2, 3], "stride": [1, 2], "padding": 1}], ids=["dense", "conv"])
def test_an_update_is_a_projected_step_down_basis_gradient(backend, rule, geometry):
    x = X[:16].reshape(16, 3, 4)
    top = {"dtype": "float64"}
    phase = {"rule": rule, "updates": 1, "steps": 30, "dt": 0.02, "momentum": 0, "scale_by_code": False}
    settings = {"constraint": "unit", "lam": 0.1, **geometry}
    start = slca.train(recipe(top=top, phases=[], **settings), x, backend=backend)
    moved = slca.train(recipe(phase, top, **settings), x, backend=backend)
    gradient = slca.basis_gradient(start, x, steps=30, dt=0.02, rule=rule, backend="numpy")[1].reshape(12, -1)
    before = start.basis.reshape(12, -1)
    after = before - 0.3 * (gradient - (gradient * before).sum(axis=1, keepdims=True) * before)
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(moved.basis.reshape(12, -1), after / np.linalg.norm(after, axis=1)[:, None], atol=1e-10)


def test_orthonormal_groups_are_polar_factors_even_when_nearly_singular():
    basis = np.random.default_rng(0).standard_normal((3, 3, 40)).astype(np.float32)
    basis[2, 1] = basis[2, 0] + 1e-3 * basis[2, 1]
    expected = [polar(group.astype(float))[0] for group in basis]
    np.testing.assert_allclose(atoms.constrained(basis, "orthonormal"), expected, atol=1e-6)


def test_the_optimisers_take_their_textbook_steps():
    gradients = np.array([2.0, -1.0]).reshape(2, 1, 1, 1)
    power = np.array([4.0])
    for settings, second in (
        ({"optimiser": "sgd", "momentum": 0.9, "scale_by_code": False}, 0.1 * (0.9 * 2 - 1)),
        ({"optimiser": "sgd", "momentum": 0}, -1 / 4.4),
        ({"optimiser": "adam"}, (0.08 / 0.19) / ((0.99 * 0.04 + 0.01) / (1 - 0.99**2)) ** 0.5),
    ):
        phase = Phase(updates=2, **settings)
        memory = {}
        steps = [
            optimisers.direction(phase, k, gradient, power, memory, lam=0.1).item()
            for k, gradient in enumerate(gradients)
        ]
        assert steps[1] == pytest.approx(second)


@pytest.mark.parametrize(
    ("schedule", "second", "last"),
    [("constant", 2, 2), ("linear", 1.55, 0.2), ("cosine", 1.736396, 0.2), ("exponential", 1.124683, 0.2)],
)
def test_schedules(schedule, second, last):
    phase = Phase(updates=5, learning_rate=2, final_rate=0.1, schedule=schedule)
    assert [optimisers.learning_rate(phase, k, 5) for k in (0, 1, 4)] == pytest.approx([2, second, last])


def test_an_epoch_skips_nothing(tmp_path, monkeypatch):
    from slca_sim.learning.learner import Learner

    seen = []
    gradient = Learner._gradient
    monkeypatch.setattr(Learner, "_gradient", lambda *given: seen.append(given[-1]) or gradient(*given))
    settings = recipe({"updates": None, "epochs": 2, "batch_size": 4, "steps": 5}, {"dtype": "float64"})
    slca.train(settings, X[:10], out=tmp_path / "m.h5")
    assert [len(x) for x in seen] == [4, 4, 2, 4, 4, 2]
    assert sorted(np.concatenate(seen)[:, 0]) == sorted(np.tile(X[:10, 0], 2))
    assert len(slca.load_history(tmp_path / "m.h5")[0].loss) == 6


def test_the_history_scores_samples_that_training_never_sees(tmp_path):
    settings = slca.Recipe(**recipe(top={"encode_tol": 1e-8, "dtype": "float64", "preprocessing": {"centre": True}}))
    layer = slca.train(settings, X + 3, out=tmp_path / "m.h5")
    (history,) = slca.load_history(tmp_path / "m.h5")
    training, held = (part.whole() for part in splitting.split(X + 3, settings))
    assert (len(training), history.held_out) == (190, 10)
    assert not set(training[:, 0]) & set(held[:, 0])
    code = slca.encode(slca.load_model(tmp_path / "m.h5"), held, tol=1e-8)
    error = ((held - layer.decode(code.a)) ** 2).sum() / ((held - training.mean(axis=0)) ** 2).sum()
    assert history.error[-1] == pytest.approx(error, rel=1e-3)
    assert history.active[-1] == pytest.approx((code.sigma > 0).mean())
    np.testing.assert_allclose(history.reconstructions, layer.decode(code.a), atol=1e-3)
    np.testing.assert_allclose(history.snapshots[-1], layer.basis, atol=1e-6)
    assert layer.info["input_range"] == [training.min(), training.max()]


def test_the_step_shortens_as_the_basis_grows_coherent(tmp_path, backend):
    x = 3 + 0.3 * np.random.default_rng(0).standard_normal((100, 24))
    phase = {"steps": 4, "dt": 0.25, "updates": 30, "learning_rate": 1.0}
    settings = recipe(phase, groups=40, members=1, lam=1.0, start="noise", redraw_every=0)
    layer = slca.train(settings, x, out=tmp_path / "m.h5", backend=backend)
    (history,) = slca.load_history(tmp_path / "m.h5")
    largest = np.linalg.norm(layer.basis[:, 0], 2) ** 2
    assert history.dt[-1] < 2 / largest < 0.25 == history.dt[0]


def test_a_run_in_which_nothing_fires_says_why_and_keeps_its_checkpoint(tmp_path):
    with pytest.raises(slca.SlcaError, match=r"lam is 100, and no group was active.*strongest drive.*m.checkpoint.h5"):
        slca.train(recipe(lam=100), X, out=tmp_path / "m.h5")
    np.testing.assert_allclose(np.linalg.norm(slca.load_model(tmp_path / "m.checkpoint.h5").basis, axis=2), 1, 1e-5)
    assert not (tmp_path / "m.h5").exists()
    slca.train(recipe(), X, out=tmp_path / "m.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["m.h5"]
    with pytest.raises(slca.SlcaError, match="all zero"):
        slca.train(recipe(), 0 * X)
    with pytest.raises(slca.SlcaError, match="more steps"):
        slca.train(recipe({"steps": 1, "dt": 0.01}), X)


def test_a_run_that_diverges_says_why_and_keeps_its_checkpoint(tmp_path, backend):
    phases = [{"rule": "fixed-code", "updates": 4}, {"updates": 4, "learning_rate": 1e30}]
    with pytest.raises(DivergenceError, match=r"update 5.*phases\[1\].learning_rate"):
        slca.train(recipe(phases=phases), X, out=tmp_path / "m.h5", backend=backend)
    assert len(slca.load_history(tmp_path / "m.checkpoint.h5")[0].loss) == 4
    with pytest.raises(DivergenceError, match="Scale the data"):
        slca.train(recipe({"steps": 5}), 1e30 * X, backend=backend)


def test_a_rate_that_wrecks_the_basis_is_not_quiet():
    phase = {"optimiser": "adam", "learning_rate": 100, "schedule": "constant", "updates": 1}
    with pytest.warns(slca.SlcaWarning, match="got worse"):
        slca.train(recipe(phase), planted(200, groups=6, size=64)[1])


def test_pixels_in_0_to_255_are_noticed():
    with pytest.warns(slca.SlcaWarning, match="divide them by 255"):
        slca.train(recipe(phases=[]), 255 * slca.load_data("digits")[:20])


def test_dead_groups_are_redrawn_and_reported(tmp_path):
    x = np.pad(X, ((0, 0), (0, 2)))
    basis = np.pad(planted(1, groups=6, size=12)[0], ((0, 0), (0, 0), (0, 2)))
    basis[4] = np.eye(14)[12:]  # blind to all of the data
    slca.save_model(slca.Layer(basis, 0.3), tmp_path / "start.h5")
    layer = slca.train(recipe(start=str(tmp_path / "start.h5"), redraw_every=5), x, out=tmp_path / "m.h5")
    (history,) = slca.load_history(tmp_path / "m.h5")
    assert (history.redrawn.tolist(), history.redrawn_at.tolist()) == ([4], [5])
    assert slca.encode(layer, x, tol=1e-2).sigma[:, 4].any()


@pytest.mark.parametrize("threshold", ["nonnegative", "hard"])
def test_the_other_thresholds_learn(tmp_path, threshold):
    settings = recipe({"steps": 20, "updates": 30}, threshold=threshold, start="noise", constraint="unit")
    slca.train(settings, X, out=tmp_path / "m.h5")
    (history,) = slca.load_history(tmp_path / "m.h5")
    assert history.energy[-1] < 0.9 * history.energy[0]


def test_every_form_of_the_data_gives_one_model_and_the_seed_another(tmp_path):
    np.save(tmp_path / "x.npy", X)
    expected = slca.train(recipe(), X).basis
    with h5py.File(tmp_path / "x.h5", "w") as file:
        forms = [tmp_path / "x.npy", np.load(tmp_path / "x.npy", "r"), file.create_dataset("x", data=X), X.tolist()]
        for data in [*forms, np.asfortranarray(X), X.astype(">f8")]:
            np.testing.assert_array_equal(slca.train(recipe(), data).basis, expected)
    assert np.abs(slca.train(recipe(), X, seed=1).basis - expected).max() > 0.1


def test_a_large_file_is_read_in_batches(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (1_000_000, 4096), "f4", chunks=(1, 4096), fillvalue=0.1)[0] = 1  # 16 GB if read
    tracemalloc.start()
    layer = slca.train(recipe({"updates": 3}, groups=2, start="noise", lam=0.01, samples=64), tmp_path / "x.h5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert layer.info["trained_on"]["samples"] == 1_000_000 - 256
    assert peak < 3e8


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, np.where(np.arange(200)[:, None] == 77, np.nan, X), "not a finite float32 in sample 77"),
        ({}, X[0], r"data has shape \(12,\)"),
        ({}, None, "data is needed"),
        ({"kernel": 3}, X, "has a kernel and needs"),
        ({"kernel": 5}, X.reshape(-1, 3, 4), "kernel is 5×5, larger"),
        ({"members": 13}, X, "at most 12 atoms"),
        ({"top": {"preprocessing": {"centre": True, "whiten": True}}}, 1 + 0 * X, "does not vary"),
        ({"top": {"data": {"patch": 16}}}, X, "smaller than the recipe's 16×16"),
    ],
)
def test_data_that_does_not_fit_is_refused(settings, data, message):
    with pytest.raises(ValueError, match=message):
        slca.train(recipe(**settings), data)


def test_patches_are_cut_whole_and_held_out_ones_share_no_pixel():
    pictures = [np.arange(40.0 * 30).reshape(40, 30), 5000 + np.arange(25.0 * 30).reshape(25, 30)]
    settings = slca.Recipe(**recipe(top={"data": {"patch": [4, 5], "patches": 10_000, "held_out": 20}}))
    training, held = (part.whole() for part in splitting.split(pictures, settings))
    assert (len(training), len(held)) == ((33 + 18) * 26, 20)
    for patches in (training, held):
        assert (patches - patches[:, :1] == pictures[0][:4, :5].ravel()).all()
    assert not set(training.ravel()) & set(held.ravel())


def test_a_whitened_model_takes_raw_patches():
    whitening = {"remove_dc": True, "centre": True, "whiten": True, "noise_floor": 1e-9, "scale": "unit-variance"}
    data = {"source": "photos", "credit": "someone", "patch": 4, "patches": 2000}
    settings = slca.Recipe(**recipe(top={"data": data, "preprocessing": whitening}, lam=1))
    layer = slca.train(settings)
    raw = splitting.split("photos", settings)[0].whole()
    assert 0 <= raw.min() < raw.max() <= 1
    variances = np.linalg.eigvalsh(np.cov(layer.preprocessing.apply(raw).T, bias=True))
    np.testing.assert_allclose(variances, [0] + 15 * [16 / 15], atol=1e-4)
    assert layer.info["credit"] == "someone"
    assert slca.train(settings, raw.reshape(-1, 4, 4)).info["credit"] == ""


def test_the_command_trains_reports_and_can_be_plotted(tmp_path, capsys):
    np.save(tmp_path / "x.npy", 255 * X)
    (tmp_path / "r.toml").write_text("[[layers]]\ngroups = 6\nmembers = 2\nlam = 0.3\nphases = [{epochs = 99}]")
    words = ["train", str(tmp_path / "r.toml"), "--out", str(tmp_path / "m.h5"), "--updates", "7", "--json"]
    assert main(words) == 1
    assert "--data is needed" in capsys.readouterr().err
    words += ["--data", str(tmp_path / "x.npy"), "--divide-by", "255"]
    assert main(words) == 0
    (history,) = slca.load_history(tmp_path / "m.h5")
    (summary,) = json.loads(capsys.readouterr().out)["layers"]
    assert (summary["updates"], summary["error"]) == (7, history.error[-1])
    assert np.abs(history.targets).max() < 5
    assert main(words) == 1
    assert "--overwrite" in capsys.readouterr().err
    figure = plots.learning(history)
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_ydata(), history.error)
    np.testing.assert_array_equal(figure.axes[-1].images[0].get_array()[0, :12], history.reconstructions[0])
    np.testing.assert_array_equal(figure.axes[-1].images[0].get_array()[2, :12], history.targets[0])
    plots.save_figure(figure, tmp_path / "learning.png")
