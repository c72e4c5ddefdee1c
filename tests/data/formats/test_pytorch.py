"""What `torch.save` writes, as people use it."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from slca_sim.data.loading import load_data
from slca_sim.errors import ArgumentError, BackendError, FileContentError
from tests.support.array_files import X
from tests.support.autodiff import torch

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.pt"


@both_formats
@pytest.mark.parametrize("name", ["a.pt", "a.pth", "checkpoint.pth.tar", "pytorch_model.bin"])
def test_a_lone_tensor_under_any_usual_name(tmp_path, name, zipped):
    torch.save(torch.tensor(X), tmp_path / name, _use_new_zipfile_serialization=zipped)
    assert_array_equal(load_data(tmp_path / name), X, strict=True)
    with pytest.raises(ArgumentError, match="leave out ':x'"):
        load_data(f"{tmp_path / name}:x")


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize(
    "convert",
    [
        torch.nn.Parameter,
        torch.Tensor.bfloat16,
        torch.Tensor.half,
        torch.Tensor.to_sparse,
        lambda x: x.mT.contiguous().mT,
        lambda x: torch.cat([x, -x])[: len(x)],
        lambda x: torch.quantize_per_tensor(x, 1 / 8, 3, torch.qint8),
    ],
    ids=["parameter", "bfloat16", "half", "sparse", "strided", "view", "quantised"],
)
def test_every_kind_of_tensor_keeps_its_values(path, convert):
    torch.save(convert(torch.tensor(X).float()), path)
    assert_array_equal(load_data(path), X.astype(np.float32), strict=True)


def test_a_checkpoint_is_searched_at_any_depth(path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 5, bias=False))
    moments = {"state": {0: {"step": torch.tensor(3.0), "exp_avg": torch.ones(4, 3, 5, 5)}}, "groups": [{"lr": 0.1}]}
    torch.save({"epoch": 3, "name": "run", "model": model.state_dict(), "optimiser": moments}, path)
    for key in ("model", "model.0.weight"):
        assert_array_equal(load_data(f"{path}:{key}"), model[0].weight.detach())
    with pytest.raises(FileContentError, match=r"model.0.weight \(4, 3, 5, 5\).*optimiser.state.0.exp_avg.*Pick one"):
        load_data(path)


def test_labels_lie_beside_their_samples(path):
    torch.save({"images": torch.tensor(X), "labels": torch.tensor([3, 1, 4, 1])}, path)
    assert load_data(path, labels=True)[1].tolist() == [3, 1, 4, 1]


@both_formats
def test_a_whole_module_is_refused_with_advice(path, zipped):
    torch.save(torch.nn.Linear(2, 2), path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(FileContentError, match=r"Python objects \(torch.nn.modules.linear.Linear\).*state_dict"):
        load_data(path)


@both_formats
def test_no_code_runs_whatever_the_environment_says(path, zipped, monkeypatch):
    marker = path.with_name("ran")

    class Toucher:
        def __reduce__(self):
            return Path.touch, (marker,)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"x": torch.ones(2, 2), "other": Toucher()}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(FileContentError, match="never unpickled"):
        load_data(path)
    assert not marker.exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused_with_advice(path):
    torch.jit.save(torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)), path)
    with pytest.raises(FileContentError, match="TorchScript.*state_dict"):
        load_data(path)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (torch.ones(2, dtype=torch.complex64), "complex numbers"),
        ({"x": torch.ones(2, device="meta")}, "a shape without values"),
        ({"epoch": 3}, "holds no arrays"),
        ({"a.b": torch.ones(2), "a": {"b": torch.zeros(2)}}, "both be called 'a.b'"),
    ],
)
def test_what_is_no_array_of_numbers(path, stored, message):
    torch.save(stored, path)
    with pytest.raises(FileContentError, match=message):
        load_data(path)


@both_formats
def test_a_truncated_file(path, zipped):
    torch.save(torch.tensor(X), path, _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(FileContentError, match="truncated"):
        load_data(path)


def test_an_unsafe_or_missing_pytorch_is_named(path, monkeypatch):
    torch.save(torch.ones(2), path)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cpu"))
    with pytest.raises(BackendError, match="Install 2.10 or later"):
        load_data(path)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BackendError, match="pip install torch"):
        load_data(path)
