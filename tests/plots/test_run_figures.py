"""What the figures draw is read back from their artists and compared with closed forms."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import slca_sim as slca
from slca_sim import plots
from slca_sim.plots import style
from slca_sim.plots.runs import view
from tests.support.problems import P_X, conv_problem, hierarchy_problem, p_layer, random_problem

T = np.linspace(0, 4, 21)
RISE = -np.expm1(-T)
SIGMA = np.maximum(5 * RISE - 1, 0)


def simulate(model=None, x=P_X, **options):
    exact = {"rtol": 1e-7, "atol": 1e-9} if model is None else {}
    return slca.simulate(model or p_layer(), x, 4, **{"save_at": 21, "backend": "numpy"} | exact | options)


def lines(figure):
    return {line.get_label(): line for line in figure.axes[0].lines}


def picture(figure):
    return figure.axes[0].images[0].get_array().filled(np.nan)


def titles(figure):
    return [title for ax in figure.axes if (title := ax.get_title("left"))]


def test_membrane_traces_of_problem_p():
    drawn = lines(plots.membrane(simulate()))
    assert_allclose(drawn["group 0"].get_ydata(), 5 * RISE, atol=1e-5)
    assert_allclose(drawn["group 1"].get_ydata(), 0.5 * RISE, atol=1e-5)
    assert drawn["threshold λ"].get_xydata().tolist() == [[0, 1], [4, 1]]


def test_the_threshold_follows_schedules_and_lesions():
    drawn = lines(plots.membrane(simulate(lam_schedule=[(1.03, 0.25)], lesions=slca.Lesion([0], start=2))))
    assert drawn["threshold λ"].get_xydata().tolist() == [[0, 1], [1.03, 0.25], [2, 0.25], [4, 0.25]]
    assert drawn["group 0, lesioned"].get_xdata()[-1] == 2 and drawn["group 1"].get_xdata()[-1] == 4


def test_a_mismatched_group_has_its_own_threshold():
    run = simulate(mismatch=slca.Mismatch(thresholds=0.3))
    own = [line for line in plots.membrane(run, groups=[0]).axes[0].lines if line.get_linestyle() == "--"][0]
    assert_allclose(own.get_ydata(), np.linalg.norm(run.u[-1, 0, 0]) - run.sigma[-1, 0, 0])


def test_a_convolutional_trace_is_named_by_its_place(tmp_path):
    layer, x = conv_problem(groups=3)
    part = simulate(layer, x, record_samples=[1], record_groups=[2, 0], out=tmp_path / "r.h5")
    strength = np.linalg.norm(simulate(layer, x).u[:, 1], axis=-1)
    named = {name: line for name, line in lines(plots.membrane(part, sample=1)).items() if name.startswith("group")}
    assert len(named) == 6
    for name, line in named.items():
        group, row, col = (int(letter) for letter in name if letter.isdigit())
        assert_allclose(line.get_ydata(), strength[:, row, col, group])


@pytest.mark.parametrize("record", ["u", "a", "sigma"])
def test_the_raster_has_the_groups_that_fire(record):
    ax = plots.raster(simulate(record=record)).axes[0]
    assert_allclose(ax.collections[0].get_array().filled(0), [SIGMA], atol=1e-5)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0"]


def test_energy_and_gap(tmp_path):
    run = simulate(x=[2 * P_X, P_X], out=tmp_path / "r.h5")
    energy = lines(plots.energy(run, samples=[1]))["sample 1"].get_ydata()
    assert_allclose(energy, 0.5 * (5 - SIGMA) ** 2 + 0.125 + SIGMA, atol=1e-4)
    figure = plots.gap(run)
    assert figure.axes[0].get_yscale() == "log"
    assert_array_equal(lines(figure)["sample 1"].get_ydata(), run.gap[:, 1])


def test_a_long_run_is_thinned_but_keeps_its_end(monkeypatch):
    monkeypatch.setattr(view, "MOST_TIMES", 100)
    times = lines(plots.energy(simulate(save_at=1234)))["sample 0"].get_xdata()
    assert (len(times), times[0], times[-1]) == (100, 0, 4)


@pytest.mark.parametrize("record", [["u"], ["a"], ["sigma", "theta"]])
def test_the_reconstruction_is_in_the_users_units(record):
    layer = p_layer(preprocessing=slca.Preprocessing(mean=[10], scale=2))
    sheet = picture(plots.reconstruction(simulate(layer, P_X / 2 + 10, record=record), times=[0, 4]))
    assert_array_equal(sheet[:, :2], 10)
    assert_allclose(sheet[:, 3:5].ravel(), 10 + SIGMA[-1] * np.array([0.3, 0.4, 0, 0]), atol=1e-3)
    assert_allclose(sheet[:, 6:].ravel(), P_X / 2 + 10)


def test_the_reconstruction_has_each_frames_own_mean():
    layer = p_layer(lam=0, preprocessing=slca.Preprocessing(remove_dc=True))
    run = simulate(layer, slca.Frames([[P_X + 10], [P_X + 20]], [1, 2]), rtol=1e-7)
    sheet = picture(plots.reconstruction(run, times=[0, 1, 4]))
    inputs = [sheet[:2, left : left + 2].ravel() for left in (0, 3, 6)]
    made = [sheet[3:, left : left + 2].ravel() for left in (0, 3, 6)]
    mean = P_X.mean()
    assert_allclose(inputs, [0 * P_X, P_X + 10, P_X + 20])
    assert_allclose(made, [0 * P_X, np.full(4, mean + 10), mean + 20 + (P_X - mean) * -np.expm1(-3)], atol=1e-4)


@pytest.mark.parametrize("shape", [(5, 7), (9, 1)])
def test_a_convolutions_reconstruction_has_the_images_size(shape):
    layer = slca.ConvLayer(np.ones((1, 1, 2, 1, 1)), 0.1, stride=2)
    image = np.random.default_rng(0).random(shape)
    height, width = shape
    sheet = picture(plots.reconstruction(simulate(layer, image[None, :, :, None]), times=[0, 4]))
    assert sheet.shape == (height, 3 * width + 2)
    assert_array_equal(sheet[:, -width:], image)


@pytest.mark.parametrize("label", ["7", "a rather long name for a class"])
def test_the_reconstructions_names_are_not_clipped(label):
    figure = plots.reconstruction(simulate(x=[P_X] * 6, labels=[label] * 6, save_at=101))
    figure.draw_without_rendering()
    assert figure.get_tightbbox().x0 >= 0


def test_a_changing_input_has_its_own_row():
    run = simulate(x=slca.Frames([[P_X], [P_X[::-1]]], [0, 2]), record_groups=[1])
    figure = plots.reconstruction(run, times=[1, 3])
    assert_array_equal(picture(figure)[:2, [0, 1, 3, 4]], [[3, 4, 0.4, 0.3], [0.3, 0.4, 4, 3]])
    assert "1 recorded groups of 2" in titles(figure)[0]


def test_the_basis_keeps_each_group_together_on_one_scale():
    atoms = np.random.default_rng(0).standard_normal((3, 2, 4, 5))
    sheet = picture(plots.basis(slca.Layer(atoms, 1), groups=[2]))
    assert_allclose(np.array([sheet[:, :5], sheet[:, 6:]]), atoms[2] / np.abs(atoms[2]).max())


@pytest.mark.parametrize(
    "shape", [(3, 1, 7), (2, 5, 16), (2, 2, 3, 4, 3), (2, 2, 3, 3, 5), (1, 1, 1), (2, 1, 2, 2, 2, 2)]
)
def test_a_basis_of_any_shape_is_drawn_whole(shape):
    atoms = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    drawn = picture(plots.basis(slca.Layer(atoms, 1), groups=[0]))
    values = 2 * drawn[drawn[..., 3] > 0][:, :3] - 1 if drawn.ndim == 3 else drawn[np.isfinite(drawn)]
    assert_allclose(np.unique(values), atoms[0].ravel() / atoms[0].max())


def test_the_overview_of_a_hierarchy_has_a_row_a_layer():
    figure = plots.overview(simulate(*hierarchy_problem()))
    assert [title[:7] for title in titles(figure)] == ["Layer 0"] * 5 + ["Layer 1"] * 4 + ["Layer 2"] * 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("options", "panels"),
    [
        ({"record": "energy"}, 1),
        ({"record": "u", "record_groups": [1]}, 3),
        ({"x": np.zeros(4), "save_at": 1}, 5),
        ({"model": p_layer(threshold="hard"), "method": "euler"}, 4),
    ],
)
def test_the_overview_draws_what_the_run_allows(tmp_path, options, panels):
    figure = plots.overview(simulate(**options))
    assert len(titles(figure)) == panels
    plots.save_figure(figure, tmp_path / "overview.png")


def test_a_capped_run_is_drawn_as_far_as_it_got(tmp_path):
    with pytest.warns(slca.SlcaWarning):
        run = simulate(method="euler", dt=0.2, max_steps=5)
    assert np.isfinite(lines(plots.membrane(run))["group 0"].get_ydata()).sum() == 6
    assert np.isnan(picture(plots.reconstruction(run, times=[4]))[:, :2]).all()
    plots.save_figure(plots.overview(run), tmp_path / "overview.png")
    assert plots.animate(run, tmp_path / "film.gif").exists()


def test_the_film_shows_the_reconstruction_brighten(tmp_path):
    with Image.open(plots.animate(simulate(save_at=5), tmp_path / "film.gif")) as film:
        assert film.n_frames == 5 and not pyplot.get_fignums()
        brightness = []
        for index in range(5):
            film.seek(index)
            brightness.append(np.asarray(film.convert("L"))[film.height // 3, : film.width // 2].mean())
    assert (np.diff(brightness) > 0).all()


def test_labels_are_not_mathtext_and_settings_stay(tmp_path):
    before = dict(matplotlib.rcParams)
    run = simulate(labels=[r"$\nosuch{$"])
    plots.save_figure(plots.overview(run), tmp_path / "overview.svg")
    assert dict(matplotlib.rcParams) == before and not pyplot.get_fignums()


def test_a_callers_axes_are_used():
    figure = pyplot.figure()
    ax = figure.subfigures(1, 2)[1].subplots()
    assert plots.energy(simulate(), ax=ax) is figure and len(ax.lines) == 1


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.membrane(simulate(record="sigma")), "u was not recorded"),
        (lambda: plots.membrane(simulate(record_groups=[0]), groups=[1]), "groups has 1, which was not recorded"),
        (lambda: plots.raster(simulate(*random_problem(), record_samples=[1]), sample=0), "sample 0 was not recorded"),
        (lambda: plots.gap(simulate(p_layer(threshold="hard"), method="euler")), "no duality gap"),
        (lambda: plots.reconstruction(simulate(*hierarchy_problem()).layers[1]), "layer 1 of a hierarchy"),
        (lambda: plots.overview(simulate(record="theta")), "nothing to draw"),
        (lambda: plots.energy("run.h5"), "load_run"),
        (lambda: plots.parse_tree(slca.parse(p_layer(), P_X, backend="numpy"), parts=10**9), "at most 200"),
        (lambda: style.new_panels(1, 1000), "the limit is 500"),
        (lambda: plots.basis(p_layer(), layer=1), "layer must be at most 0"),
    ],
)
def test_mistakes_leave_no_figure_behind(draw, message):
    with pytest.raises(slca.SlcaError, match=message):
        draw()
    assert not pyplot.get_fignums()


def test_a_figure_that_fails_to_draw_leaves_the_old_file(tmp_path):
    path = tmp_path / "figure.pdf"
    figure = style.new_figure()
    path.write_text("old")
    figure.text(0, 0, r"$\nosuch$")
    with pytest.raises(ValueError, match="nosuch"):
        plots.save_figure(figure, path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
