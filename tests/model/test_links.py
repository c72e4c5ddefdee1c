"""A link's blur, stride and projection, and a hierarchy's decoders."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, uniform_filter

import slca_sim as slca
from slca_sim.backends import paths
from slca_sim.cli import main
from slca_sim.learning.pullback import Differentiation, linearise
from slca_sim.model import link as links
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import with_feedback, with_layers, with_placement
from tests.support.hierarchies import atoms, projected_stack
from tests.support.problems import close, rounding

FORMATS = Path(__file__).parents[1] / "storage" / "formats"
MATRIX = np.sin(np.arange(5.0 * 36)).reshape(5, 36)
STAGES = {
    "stride": {"stride": 3},
    "blur": {"blur": 0.4},
    "wide": {"pool": 3, "blur": 2.5, "stride": 2, "power": 1.5},
    "projection": {"stride": 2, "projection": MATRIX},
    "all": {"pool": 3, "blur": 1.1, "stride": 2, "power": 0.5, "normalize": True, "projection": MATRIX, "soften": 0.1},
}
every_link = pytest.mark.parametrize("stages", STAGES.values(), ids=STAGES)
boundaries = pytest.mark.parametrize("boundary", ["crop", "periodic"])


def plain_link(link, sigma, boundary="crop"):
    grid = range(1, sigma.ndim - 1)
    border = {"mode": "wrap" if boundary == "periodic" else "constant", "axes": tuple(grid)}

    def normalised(values):
        squares = (values**2).sum(axis=tuple(range(1, values.ndim)), keepdims=True)
        return values / np.sqrt(squares + link.soften**2) if link.normalize else values

    if grid:
        sigma = uniform_filter(sigma, link.pool, **border)
        sigma = gaussian_filter(sigma, link.blur, radius=int(np.ceil(3 * link.blur)), **border)
    kept = sigma[:, *(slice(None, None, link.stride) for _ in grid)]
    result = normalised((kept + link.soften) ** link.power - link.soften**link.power)
    return result if link.projection is None else normalised(result.reshape(len(sigma), -1) @ link.projection.T)


def signal_stack():
    rng = np.random.default_rng(0)
    layers = [
        slca.ConvLayer(atoms(rng, 2, 2, 4, 1), 0.5, stride=2, padding=1, dims=1),
        slca.ConvLayer(atoms(rng, 3, 1, 2, 2), 0.05, dims=1),
    ]
    return slca.Hierarchy(layers, links=[slca.Link(blur=0.8, stride=2, feedback=0.3)]), rng.random((2, 14))


def strided_stack(boundary):
    """A convolution above the stride, which does not divide the grid, and a bare projection above that."""
    rng = np.random.default_rng(0)
    layers = [
        slca.ConvLayer(atoms(rng, 3, 2, 3, 3, 1), 0.5, padding=1, boundary=boundary),
        slca.ConvLayer(atoms(rng, 2, 2, 2, 2, 3), 0.05),
        slca.Layer(atoms(rng, 3, 2, 5), 0.02),
    ]
    joints = [slca.Link(pool=3, blur=0.7, stride=2), slca.Link(projection=rng.random((5, 12)) - 0.3)]
    return slca.Hierarchy(layers, links=joints), rng.random((2, 5, 7))


def fed_back(model, x):
    return with_feedback(model, [0.03]), x


STACKS = {
    "projected": projected_stack,
    "projected, feedback": lambda: fed_back(*projected_stack()),
    "strided": lambda: strided_stack("crop"),
    "periodic": lambda: strided_stack("periodic"),
    "periodic, feedback": lambda: fed_back(*strided_stack("periodic")),
    "signals, feedback": signal_stack,
}
every_stack = pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)


@every_link
@boundaries
def test_the_stages_are_those_of_scipy(stages, boundary):
    link = links.acting_link(slca.Link(**stages), boundary)
    sigma = np.random.default_rng(0).random((2, 5, 7, 3))
    expected = plain_link(link, sigma, boundary)
    close(link.apply(sigma), expected, 1e-13)
    close(links.linked_rows(link, sigma), expected.reshape(2, -1), 1e-13)
    assert not link.apply(0 * sigma).any()

    down, across = (links.pooling_matrix(link, size).toarray() for size in (5, 7))
    close(np.einsum("ir,jc,srcg->sijg", down, across, sigma), links.pooled(link, sigma), 1e-13)


@every_link
@boundaries
def test_the_derivatives_by_finite_differences(stages, boundary):
    link = links.acting_link(slca.Link(**stages), boundary)
    rng = np.random.default_rng(0)
    sigma = rng.random((1, 5, 7, 3)) + 0.1
    changes = rng.standard_normal((4, 5, 7, 3))
    by_output = rng.standard_normal(link.apply(sigma).shape)

    def slope_of(function):
        return (function(sigma + 1e-6 * changes) - function(sigma - 1e-6 * changes)) / 2e-6

    slopes = slope_of(link.apply)
    close(links.link_derivative(link, sigma, changes), slopes, 1e-7)
    gradient = links.link_transposed(link, sigma, by_output)
    close(changes.reshape(4, -1) @ gradient.ravel(), slopes.reshape(4, -1) @ by_output.ravel(), 1e-7)
    bends = slope_of(lambda moved: links.link_transposed(link, moved, np.repeat(by_output, 4, axis=0)))
    close(links.link_curvature(link, sigma, by_output, changes), bends, 1e-7)


def test_euler_equals_a_loop_over_the_layers(backend, dtype):
    model, x = projected_stack()
    run = slca.simulate(model, x, 3, method="euler", dt=0.1, save_at=1, backend=backend, dtype=dtype)
    states = [np.zeros(one.final_u.shape) for one in run.layers]
    for _ in range(30):
        sigmas = [np.linalg.norm(u, axis=-1) - layer.lam for u, layer in zip(states, model.layers, strict=True)]
        inputs = [x, *(plain_link(link, sigma.clip(0)) for link, sigma in zip(model.links, sigmas, strict=False))]
        states = [u + 0.1 * layer.rhs(u, seen) for layer, u, seen in zip(model.layers, states, inputs, strict=True)]
    for one, u in zip(run.layers, states, strict=True):
        close(one.u[0], u, rounding(dtype))
        assert one.u.dtype == dtype and one.active.all()


@every_stack
@pytest.mark.parametrize("path", [paths.REGIONS, paths.DENSE], ids=lambda path: path.name)
def test_both_of_numbas_paths_match_the_reference(stack, path, monkeypatch):
    model, x = stack()
    options = {"method": "heun", "dt": 0.05, "save_at": 1}
    expected = slca.simulate(model, x, 3, backend="numpy", **options)
    if not Experiment(model, x).features <= path.supports:
        pytest.skip("only the dense path has feedback")
    choose = paths.choose
    monkeypatch.setattr(paths, "choose", lambda one, needs, some: choose(one, needs, [path] if path in some else some))
    found = slca.simulate(model, x, 3, backend="numba", **options)
    assert found.config["path"] == path.name
    for layer, reference in zip(found.layers, expected.layers, strict=True):
        close(layer.u, reference.u, 1e-10)
        assert reference.active.all()


@pytest.mark.parametrize("name", ["projected, feedback", "periodic, feedback"])
def test_the_gpu_matches_the_reference(name, cupy_backend):
    model, x = STACKS[name]()
    options = {"method": "euler", "dt": 0.1, "save_at": 1}
    found, expected = (slca.simulate(model, x, 1.5, backend=one, **options) for one in (cupy_backend, "numpy"))
    for layer, reference in zip(found.layers, expected.layers, strict=True):
        close(layer.u, reference.u, 1e-10)


@every_stack
def test_the_jacobian_by_finite_differences(stack):
    model, x = stack()
    experiment = Experiment(model, x[:1])
    network = experiment.ideal
    u = np.random.default_rng(0).normal(0, 0.5, network.size)
    nudges = 1e-6 * np.eye(network.size)
    rows = np.repeat(experiment.seen[0], network.size, axis=0)
    expected = (network.evaluate(u + nudges, rows)[0] - network.evaluate(u - nudges, rows)[0]).T / 2e-6
    close(network.jacobian(u), expected, 1e-6)


@pytest.mark.parametrize("name", ["projected", "projected, feedback"])
@pytest.mark.parametrize("stepping", [{"steps": 30, "dt": 0.1}, {"tol": 1e-11}], ids=["steps", "at rest"])
def test_vjp_by_finite_differences(name, stepping):
    model, x = STACKS[name]()
    move = np.cos(np.arange(x.size)).reshape(x.shape)
    up, down = (linearise(model, x + shift * move, Differentiation(**stepping)).a[-1] for shift in (1e-5, -1e-5))
    cotangent = np.cos(np.arange(up.size)).reshape(up.shape)
    found = slca.vjp(model, x, [None, None, cotangent], **stepping)
    assert up.any()
    assert np.vdot(found.x, move) == pytest.approx(np.vdot(up - down, cotangent) / 2e-5, rel=1e-4)


def test_scipy_ends_at_the_codes_of_encode_and_the_run_can_be_analysed():
    model, x = projected_stack()
    run = slca.simulate(model, x[0], 300, method="scipy:LSODA", rtol=1e-7, save_at=30, record=("u", "residual"))
    codes = slca.encode(model, x[0], tol=1e-9)
    for layer, code in zip(run.layers, codes, strict=True):
        close(layer.a[-1], code.a, 1e-3)
    seen = plain_link(model.links[0], codes[0].sigma)
    close(run.layers[1].residual[-1], seen - model.layers[1].decode(codes[1].a), 1e-3)
    assert slca.analysis.convergence(run.layers[2]).settling_time.max() < 300


def test_links_compare_and_print_by_their_contents():
    link = slca.Link(**STAGES["all"])
    twin = pickle.loads(pickle.dumps(link))
    assert link == twin and hash(link) == hash(twin)
    assert link not in (replace(link, projection=-MATRIX), replace(link, projection=None), replace(link, blur=1), None)
    assert "blur=1.1, stride=2" in repr(link) and "projection=5×36" in repr(link)
    assert repr(slca.Link()) == "Link(pool=1, power=1.0, normalize=False, soften=0.01, feedback=0.0)"
    assert not link.projection.flags.writeable and MATRIX.flags.writeable


def test_what_does_not_fit_is_refused():
    model, x = projected_stack()
    lowest, middle, top = model.layers
    first, second = model.links
    decoder = model.decoders[2]

    def joined(below, link, above):
        return slca.Hierarchy([below, above], links=[link])

    def decoding(*decoders):
        return slca.Hierarchy(model.layers, links=model.links, decoders=decoders)

    for call, message in [
        (lambda: slca.Link(blur=-1), "^blur must be at least 0"),
        (lambda: slca.Link(blur=1e9), "^blur must be at most"),
        (lambda: slca.Link(stride=0), "^stride must be at least 1"),
        (lambda: slca.Link(projection=160), "^projection must be a matrix"),
        (lambda: slca.Link(projection=[[np.nan]]), "^projection has a non-finite"),
        (lambda: first.apply(np.ones((1, 2, 2, 3))), "^projection takes 18 inputs, but is given 3"),
        (lambda: joined(lowest, first, lowest), r"layers\[1\] must be dense"),
        (lambda: joined(lowest, first, top), r"^layers\[1\] takes 21 inputs, but links\[0\] projects to 7"),
        (lambda: joined(top, second, top), r"^links\[0\] projects 8 inputs, but the layer below has 3 groups"),
        (lambda: joined(middle, replace(second, blur=1), top), "no grid"),
        (lambda: joined(middle, replace(second, stride=2), top), "no grid"),
        (lambda: slca.encode(model, np.ones((20, 20))), r"^x has samples of shape \(20, 20\), which don't fit links"),
        (lambda: decoding(decoder), "^decoders must be a list"),
        (lambda: decoding(decoder, None, None), r"^decoders\[0\] must be None"),
        (lambda: decoding(None, decoder, None), r"^decoders\[1\] has shape"),
        (lambda: decoding(None, None, decoder.reshape(3, 4, -1)), r"^decoders\[2\] draws samples of shape \(72,\)"),
    ]:
        with pytest.raises(slca.SlcaError, match=message):
            call()


def assert_same(found, model):
    assert found.links == model.links
    for decoder, expected in zip(found.decoders, model.decoders, strict=True):
        np.testing.assert_array_equal(decoder, expected, strict=True)


def test_decoders_outlast_changes_to_the_model():
    model, _ = projected_stack()
    assert_same(with_feedback(model, [0]), model)
    assert_same(with_placement(model, {"boundary": ["zeros"]}), model)
    assert with_layers(model, model.layers[:2]).decoders == (None, None)


def test_the_torch_module_keeps_them_and_has_the_gradient_of_vjp():
    torch = pytest.importorskip("torch")
    from slca_sim.torch import SLCA

    model, x = projected_stack()
    module = SLCA(model, steps=30, dt=0.1, trainable=True)
    given = torch.tensor(x, requires_grad=True)
    top = module(given)[2]
    top.sum().backward()
    close(given.grad, slca.vjp(model, x, [None, None, np.ones(top.shape)], steps=30, dt=0.1).x, 1e-10)
    assert_same(module.model, model)


def test_model_and_run_files_hold_everything(tmp_path, capsys):
    model, x = projected_stack()
    slca.save_model(model, tmp_path / "model.h5")
    options = {"record": ("u", "residual"), "record_groups": {2: [1]}, "backend": "numpy"}
    slca.simulate(model, x, 0.1, out=tmp_path / "run.h5", **options)
    for name in ("model.h5", "run.h5"):
        assert_same(slca.load_model(tmp_path / name), model)
        with h5py.File(tmp_path / name) as file:
            assert file.attrs["format_version"] == 3

    main(["info", str(tmp_path / "model.h5")])
    text = capsys.readouterr().out
    assert "projection=7×18" in text and "from layer 2 to samples of 9×8" in text
    main(["info", str(tmp_path / "model.h5"), "--json"])
    assert json.loads(capsys.readouterr().out)["links"][0]["projection_shape"] == [7, 18]


@pytest.mark.parametrize(("stages", "version"), [({"pool": 3}, 1), ({"blur": 1}, 3), ({"stride": 2}, 3)])
def test_a_file_has_the_oldest_version_that_can_hold_it(stages, version, tmp_path):
    model, _ = signal_stack()
    layers = [slca.ConvLayer(layer.basis[:, :, None], layer.lam) for layer in model.layers]
    slca.save_model(slca.Hierarchy(layers, links=[slca.Link(**stages)]), tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5") as file:
        assert file.attrs["format_version"] == version


def test_format_version_3_opens_whole():
    lower = slca.ConvLayer(np.arange(8, dtype=np.float32).reshape(2, 1, 2, 2, 1), 0.5)
    upper = slca.Layer(np.arange(6.0).reshape(1, 2, 3), 0.25)
    link = slca.Link(blur=1.1, stride=2, projection=np.arange(24, dtype=np.float32).reshape(3, 8))
    expected = slca.Hierarchy([lower, upper], links=[link], decoders=[None, np.arange(32.0).reshape(1, 2, 4, 4)])
    assert_same(slca.load_model(FORMATS / "model-v3.h5"), expected)
