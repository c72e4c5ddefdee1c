"""Boundaries and signals from end to end: training, files, analyses, figures and commands."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xarray
from matplotlib.collections import LineCollection

import slca_sim as slca
from slca_sim import analysis, plots
from slca_sim.cli import main
from slca_sim.sklearn import SubspaceLCA
from tests.support.problems import close, signal_hierarchy_problem, unit_atoms

NUMPY = {"backend": "numpy"}
NEW_GEOMETRIES = [(1, "crop"), (1, "zeros"), (1, "periodic"), (2, "zeros"), (2, "periodic")]
everywhere = pytest.mark.parametrize(("dims", "boundary"), NEW_GEOMETRIES)


def stack(dims, boundary):
    """Two convolutions with pooling between them, on samples of two channels."""
    rng = np.random.default_rng(0)
    options = {"padding": 1, "boundary": boundary, "dims": dims}
    lower = slca.ConvLayer(unit_atoms(rng, 2, 2, *[4] * dims, 2), 0.8, stride=2, **options)
    upper = slca.ConvLayer(unit_atoms(rng, 3, 2, *[3] * dims, 2), 0.1, **options)
    x = rng.standard_normal((3, *([24] if dims == 1 else [8, 10]), 2))
    return slca.Hierarchy([lower, upper], links=[slca.Link(pool=3, power=0.5)]), x


def slca_command(*words):
    assert main([str(word) for word in words]) == 0


@everywhere
def test_a_run_resumes_from_its_file_alone(dims, boundary, tmp_path):
    model, x = stack(dims, boundary)
    frames = slca.Frames([x, -x], [0, 0.8], between="linear")
    options = {"method": "euler", "dt": 0.1, "record": ("u", "residual"), "mask": x > -1, **NUMPY}
    slca.simulate(model, frames, 0.5, out=tmp_path / "run.h5", **options)
    slca_command("simulate", "--resume", tmp_path / "run.h5", "--t-end", 1, "--out", tmp_path / "later.h5")
    later = slca.load_run(tmp_path / "later.h5")
    for found, expected in zip(later.layers, slca.simulate(model, frames, 1, **options).layers, strict=True):
        close(found.u[-1], expected.u[-1], 1e-12)
    assert [(layer.dims, layer.boundary) for layer in later.model.layers] == [(dims, boundary)] * 2


def test_the_axes_of_signals_have_their_own_names(tmp_path):
    model, x = stack(1, "zeros")
    run = slca.simulate(model.layers[0], x, 1, save_at=2, record=("u", "residual"), out=tmp_path / "run.h5", **NUMPY)
    with xarray.open_dataset(tmp_path / "run.h5", engine="h5netcdf") as opened:
        assert opened.u.dims == ("time", "sample", "position", "group", "member")
        assert opened.residual.dims == ("time", "sample", "length", "channel")
        assert opened.basis.dims[2:] == ("kernel_length", "kernel_channel")
    slca.export_run(run, tmp_path / "run.csv", variables=["u"])
    table = np.genfromtxt(tmp_path / "run.csv", delimiter=",", names=True)
    assert table.dtype.names == ("time", "sample", "position", "group", "member", "u")
    close(table["u"], np.ravel(run.u), 1e-12)


@everywhere
def test_a_parse_tree_draws_what_the_code_draws(dims, boundary):
    model, x = stack(dims, boundary)
    tree = slca.parse(model, x[0], tol=1e-8, **NUMPY)
    code = slca.encode(model.layers[0], x[:1], tol=1e-8, **NUMPY)
    close(sum(map(tree.picture, tree.layer(0))), model.layers[0].decode(code.a, like=x[:1])[0], 1e-9)
    close(sum(map(tree.picture, tree.layer(1))) + tree.unexplained(1), x[0], 1e-9)
    assert [sum(node.shares.values()) + node.residual for node in tree.layer(0)] == pytest.approx(
        [1] * len(tree.layer(0))
    )
    assert {len(node.position) for node in tree.nodes} == {dims}


@pytest.mark.parametrize("dims", [1, 2])
def test_nothing_in_a_periodic_hierarchy_knows_where_the_edge_is(dims):
    model, x = stack(dims, "periodic")
    rolled = np.roll(x, 4, axis=1)
    options = {"tol": 1e-10, **NUMPY}
    for one, other in zip(*(analysis.reconstruct(model, each, **options) for each in (x, rolled)), strict=True):
        close(np.roll(one.images, 4, axis=1), other.images, 1e-3)
    for one, other in zip(*(analysis.atlas(model, each, **options) for each in (x, rolled)), strict=True):
        close(one.pictures, other.pictures, 1e-3)
        assert one.pictures.any()


@pytest.mark.parametrize("boundary", ["zeros", "periodic"])
@pytest.mark.parametrize("rule", ["unrolled", "fixed-code"])
def test_training_finds_a_motif_in_long_signals(boundary, rule):
    rng = np.random.default_rng(0)
    motif = np.array([1, -2, 3, -1, -2]) / np.sqrt(19)
    spikes = [3 * rng.standard_normal(length) * (rng.random(length) < 0.03) for length in (900, 1100)]
    phase = {"rule": rule, "updates": 40, "batch_size": 16}
    layer = {"groups": 1, "members": 1, "lam": 0.5, "kernel": 9, "padding": 4, "dims": 1, "boundary": boundary}
    recipe = {"reports": 1, "data": {"patch": 40, "held_out": 16}, "layers": [layer | {"phases": [phase]}]}
    model = slca.train(recipe, [np.convolve(train, motif) for train in spikes], **NUMPY)
    assert model.basis.shape == (1, 1, 9, 1)
    assert np.abs(np.correlate(model.basis.ravel(), motif, "full")).max() > 0.97


def test_an_upper_layer_learns_from_pooling_that_wraps(tmp_path):
    _, x = stack(1, "periodic")
    layer = {"groups": 2, "members": 1, "lam": 0.3, "kernel": 3, "dims": 1, "boundary": "periodic", "phases": []}
    recipe = {"dtype": "float64", "encode_tol": 1e-9, "layers": [layer, layer | {"link": {"pool": 3}}]}
    model = slca.train(recipe, x[:1], out=tmp_path / "model.h5", **NUMPY)
    sigma = slca.encode(model, x[:1], tol=1e-9, **NUMPY)[0].sigma
    histories = slca.load_history(tmp_path / "model.h5")
    close(histories[1].targets, sum(np.roll(sigma, shift, axis=1) for shift in (-1, 0, 1)) / 3, 1e-4)
    assert has_curves(plots.learning(histories[0]))


def has_curves(figure):
    drawn = [one for ax in figure.axes for one in ax.collections if isinstance(one, LineCollection)]
    curves = [one for one in drawn if any(len(path.vertices) > 2 for path in one.get_paths())]
    return bool(curves) and not any(ax.images for ax in figure.axes)


def test_signals_are_drawn_as_curves(tmp_path):
    model, x = stack(1, "zeros")
    run = slca.simulate(model, x, 1, save_at=3, **NUMPY)
    assert has_curves(plots.basis(model))
    assert has_curves(plots.reconstruction(run))
    assert has_curves(plots.layer_reconstructions(analysis.reconstruct(model, x, **NUMPY)))
    assert has_curves(plots.atlas(analysis.atlas(model, x, **NUMPY)))
    assert has_curves(plots.steering(analysis.steer(model, x[0], **NUMPY)))
    (tree,) = plots.parse_tree(slca.parse(model, x[0], **NUMPY)).axes
    assert {len(line.get_xdata()) for line in tree.lines} == {24}
    assert plots.animate(run, tmp_path / "film.gif").stat().st_size


@everywhere
def test_the_forces_on_a_group_add_up_to_its_motion(dims, boundary):
    model, x = stack(dims, boundary)
    layer = model.layers[0]
    run = slca.simulate(layer, x[:1], 1, method="euler", dt=0.125, save_at=[0.875, 1], mask=x[:1] > -1, **NUMPY)
    path = analysis.group_path(run, group=1, position=0 if dims == 1 else (0, 0))
    assert path.position == (0,) * dims
    close((path.drive + path.inhibition + path.leak)[0], (path.u[1] - path.u[0]) / 0.125, 1e-9)


def test_the_transformer_takes_signals():
    model, x = signal_hierarchy_problem(boundary="periodic")
    features = SubspaceLCA(model, tol=1e-8, **NUMPY).fit_transform(x)
    close(features, slca.encode(model, x, tol=1e-8, **NUMPY)[1].sigma.reshape(2, -1), 1e-12)


@pytest.fixture
def own_kernels(tmp_path, monkeypatch):
    """A layer on signals, whose kernels and data lie in the working folder."""
    model, x = stack(1, "periodic")
    monkeypatch.chdir(tmp_path)
    np.save("kernels.npy", model.layers[0].basis.reshape(4, 4, 2))
    np.save("x.npy", x)
    slca.save_model(model, "stack.h5")
    return model.layers[0], x


def test_flags_make_a_convolution_of_a_bare_basis(own_kernels, capsys):
    layer, x = own_kernels
    flags = "--dims 1 --group-size 2 --lam 0.8 --stride 2 --padding 1 --boundary periodic --backend numpy"
    slca_command("simulate", "kernels.npy", "x.npy", *flags.split(), "--t-end", 1, "--out", "run.h5")
    close(slca.load_run("run.h5").u[-1], slca.simulate(layer, x, 1, **NUMPY).u[-1], 1e-12)
    slca.save_model(slca.load_model("run.h5"), "model.h5")
    capsys.readouterr()
    slca_command("info", "model.h5", "--json")
    (facts,) = json.loads(capsys.readouterr().out)["layers"]
    assert (facts["dims"], facts["boundary"]) == (1, "periodic")


def test_a_flag_changes_each_convolution_of_a_stored_model(own_kernels):
    line = "simulate stack.h5 x.npy --boundary zeros,crop --t-end 0.1 --backend numpy --out run.h5"
    slca_command(*line.split())
    assert [layer.boundary for layer in slca.load_model("run.h5").layers] == ["zeros", "crop"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("stack.h5 x.npy --dims 1", "--dims is for a bare basis"),
        ("stack.h5 x.npy --stride 1,2,3", "one for each of the model's 2 convolutional layers"),
        ("stack.h5 x.npy --stride 5", "a multiple of the stride"),
        ("mnist-slca digits --first 1 --boundary zeros", "the model is dense"),
    ],
)
def test_a_flag_that_makes_no_sense_is_refused(own_kernels, words, message, capsys):
    assert main(["encode", *words.split(), "--out", "code.npz"]) != 0
    assert message in capsys.readouterr().err


def test_a_study_varies_the_boundary(own_kernels, tmp_path):
    layer, x = own_kernels
    (tmp_path / "study.toml").write_text(
        '[settings]\nmodel = "kernels.npy"\ndata = "x.npy"\ndims = 1\ngroup_size = 2\nlam = 0.8\nstride = 2\n'
        "padding = 1\nt_end = 1\n"
        'method = "euler"\ndt = 0.1\nbackend = "numpy"\n[grid]\nboundary = ["crop", "zeros", "periodic"]\n'
    )
    result = analysis.sweep("study.toml", workers=1)
    layers = [replace(layer, boundary=boundary) for boundary in ("crop", "zeros", "periodic")]
    close(
        result.table["energy"],
        np.concatenate([slca.simulate(one, x, 1, method="euler", dt=0.1, **NUMPY).energy[-1] for one in layers]),
        1e-9,
    )
