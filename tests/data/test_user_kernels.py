"""Convolution kernels as PyTorch and SPORCO store them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import slca_sim as slca
from slca_sim.cli import main
from slca_sim.data.user_basis import load_basis
from slca_sim.data.user_kernels import load_kernels
from slca_sim.errors import ArgumentError

RANDOM = np.random.default_rng(0)
BASIS = RANDOM.standard_normal((2, 2, 5, 7, 3))
OWN = BASIS.reshape(4, 5, 7, 3)
PYTORCH = OWN.transpose(0, 3, 1, 2)
SPORCO = OWN.transpose(1, 2, 3, 0)
COLOUR = (8, 9, 3)


@pytest.fixture
def saved(tmp_path):
    def save(array, name="kernels.npy"):
        np.save(tmp_path / name, array)
        return tmp_path / name

    return save


@pytest.mark.parametrize("array", [BASIS, OWN, PYTORCH, SPORCO, SPORCO[..., None, :]])
def test_the_datas_channels_settle_the_layout(saved, array):
    assert_array_equal(load_kernels(saved(array), group_size=2, input_shape=COLOUR), BASIS)


@pytest.mark.parametrize(
    ("shape", "sample", "dims", "message"),
    [
        ((12, 12, 36), (64, 64), 2, r"12 kernels of 12×36 .*--atoms rows.* 36 kernels of 12×12 .*--layout sporco"),
        ((16, 3, 3, 3), COLOUR, 2, "--atoms rows.*--layout pytorch.*--layout sporco"),
        ((16, 9), (100,), 1, "16 kernels of length 9 .* 9 kernels of length 16"),
    ],
)
def test_an_ambiguous_layout_must_be_named(saved, shape, sample, dims, message):
    array = RANDOM.standard_normal(shape)
    options = {"group_size": 1, "dims": dims, "input_shape": sample}
    with pytest.raises(ArgumentError, match=message):
        load_kernels(saved(array), **options)
    assert_array_equal(load_kernels(saved(array), atoms="rows", **options)[1].ravel(), array[1].ravel())
    assert_array_equal(load_kernels(saved(array), layout="sporco", **options)[1].ravel(), array[..., 1].ravel())


def test_a_stack_of_square_kernels_needs_no_flag(saved):
    stack = OWN[:, :, :5, 0]
    assert_array_equal(load_kernels(saved(stack), group_size=1, input_shape=(8, 9)), stack[:, None, :, :, None])


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (PYTORCH, {"layout": "sporco"}, r"It would as 4 kernels of 5×7 with 3 channels \(--layout pytorch\)"),
        (PYTORCH, {"layout": "pytorch", "input_shape": (3, 8, 9)}, "use --channels-first"),
        (PYTORCH[:, :1], {"layout": "pytorch"}, "use --grey"),
        (PYTORCH[..., 0], {"layout": "pytorch"}, r"needs \(atoms, channels, height, width\). For signals, give dims 1"),
        (PYTORCH, {"layout": "pytorch", "atoms": "rows"}, "give one"),
        (np.ones(5), {}, r"needs \(atoms, height, width\[, channels\]\)"),
    ],
)
def test_a_misfit_gives_the_likely_fix(saved, array, options, message):
    with pytest.raises(ArgumentError, match=message):
        load_kernels(saved(array), **{"group_size": 1, "input_shape": COLOUR} | options)


@pytest.mark.parametrize("sample", [(32, 32, 3), (3, 32, 32), (28, 28)])
def test_kernels_that_are_given_as_a_dense_basis_get_the_right_hint(saved, sample):
    with pytest.raises(ArgumentError, match=r"16 kernels of 7×7 with 3 channels \(--layout pytorch\)") as refusal:
        load_basis(saved(np.ones((16, 3, 7, 7))), group_size=1, input_shape=sample)
    assert ("--channels-first" in str(refusal.value)) == (sample[0] == 3)


def test_kernels_that_are_given_as_a_layers_basis_get_the_right_hint():
    with pytest.raises(ArgumentError, match=r"channels\)\. If it holds 16 kernels of 7×7 .*layout='pytorch'"):
        slca.ConvLayer(np.ones((16, 3, 7, 7)), 0.1)


def test_sporcos_kernels_draw_a_circular_convolution():
    layer = slca.ConvLayer.from_kernels(SPORCO, 0.1, layout="sporco", boundary="periodic")
    maps = RANDOM.standard_normal((8, 9, 4))
    spectra = np.fft.fft2(SPORCO, (8, 9), axes=(0, 1)) * np.fft.fft2(maps, axes=(0, 1))[:, :, None]
    assert_allclose(layer.decode(maps[None, ..., None])[0], np.fft.ifft2(spectra.sum(axis=3), axes=(0, 1)).real)


@pytest.mark.parametrize("dims", [1, 2])
def test_pytorchs_kernels_give_its_drive(dims):
    from tests.support.autodiff import torch

    weights = torch.tensor(PYTORCH if dims == 2 else PYTORCH[..., 0])
    x = torch.tensor(RANDOM.standard_normal((2, 3, *COLOUR[:dims])))
    drive = getattr(torch.nn.functional, f"conv{dims}d")(x, weights, stride=2, padding=1).movedim(1, -1)
    layer = slca.ConvLayer.from_kernels(weights.requires_grad_(), 0.1, layout="pytorch", dims=dims, stride=2, padding=1)
    assert_allclose(layer.rhs(np.zeros((*drive.shape, 1)), x.movedim(1, -1))[..., 0], drive)


def test_the_command_and_a_study_take_pytorchs_kernels_and_data(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = RANDOM.standard_normal((2, *COLOUR))
    mask = RANDOM.random(x.shape)
    saved(PYTORCH / 10)
    saved(np.moveaxis(x, 3, 1), "x.npy")
    saved(np.moveaxis(mask, 3, 1), "mask.npy")
    steps = {"method": "euler", "dt": 0.05, "backend": "numpy"}
    layer = slca.ConvLayer(BASIS / 10, 0.1)

    flags = "--layout pytorch --group-size 2 --lam 0.1 --channels-first --t-end 1 --method euler --dt 0.05"
    assert main(f"simulate kernels.npy x.npy {flags} --mask mask.npy --backend numpy --out a.h5".split()) == 0
    assert_allclose(slca.load_run("a.h5").u[-1], slca.simulate(layer, x, 1, mask=mask, **steps).u[-1])

    settings = {"model": "kernels.npy", "data": "x.npy", "layout": "pytorch", "group_size": 2, "t_end": 1} | steps
    lines = [f"{name} = {value!r}" for name, value in settings.items()]
    (tmp_path / "a.toml").write_text(
        "\n".join(["[settings]", *lines, "channels_first = true", "[grid]", "lam = [0.1]"])
    )
    assert_allclose(
        slca.analysis.sweep("a.toml", workers=0).table["energy"], slca.simulate(layer, x, 1, **steps).energy[-1]
    )
