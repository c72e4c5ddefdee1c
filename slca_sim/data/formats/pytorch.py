"""What `torch.save` writes. PyTorch's own restricted loader rebuilds tensors and containers, and nothing else."""

import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import keys
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import require_room
from slca_sim.errors import ArgumentError, BackendError, FileContentError
from slca_sim.machine import require_memory

if TYPE_CHECKING:
    from torch import Tensor

KIND = "a PyTorch file"
FIRST_SAFE_VERSION = "2.10"  # a crafted file can make an earlier one run code, even with `weights_only`
SEPARATOR = "."  # as within a state dict
RESAVE = 'In the program that wrote it, save the tensors alone: torch.save(model.state_dict(), "weights.pt")'


def read(request: Request) -> Contents:
    """A lone tensor, or one from any depth of dicts, lists and tuples. The file is read whole."""
    path = request.path
    with decoding(path, KIND):
        tensors = _by_name(path, _load(path))
    if list(tensors) == [""]:
        if request.key is not None:
            raise ArgumentError(f"{path}: holds one tensor, which has no name; leave out ':{request.key}'")
        if other := _other(tensors[""]):
            raise FileContentError(f"{path}: holds {other}; real numbers are needed")
        return _values(path, tensors, "")
    entries = {name: keys.Entry(_shape(tensor), _other(tensor)) for name, tensor in tensors.items()}
    return keys.choose(request, entries, partial(_values, path, tensors), separator=SEPARATOR)


def _load(path: Path) -> object:
    try:
        import torch
    except ImportError:
        raise BackendError(f"{path}: reading {KIND} needs PyTorch: pip install torch") from None
    if torch.__version__ < FIRST_SAFE_VERSION:  # it compares as a version
        raise BackendError(
            f"{path}: PyTorch {torch.__version__} can't read an unknown file safely. Install {FIRST_SAFE_VERSION} or "
            "later, or save the tensors with safetensors or numpy.save"
        )
    require_memory(path.stat().st_size, f"{path}: reading it", "Save the tensor that you need on its own")
    try:
        with warnings.catch_warnings(action="ignore"), torch.sparse.check_sparse_tensor_invariants():
            return torch.load(path, map_location="cpu", weights_only=True)
    # PyTorch's own messages for these advise switching the restriction off.
    except pickle.UnpicklingError as error:
        if refused := re.search(r"GLOBAL ([\w.]+)", str(error)):
            fault = f"holds Python objects ({refused[1]}), which are never unpickled"
        else:
            fault = "is damaged, or has a pickle protocol that PyTorch's restricted loader does not read"
        raise FileContentError(f"{path}: {fault}. {RESAVE}") from None
    except RuntimeError as error:
        if "TorchScript" not in str(error):
            raise
        raise FileContentError(f"{path}: is a TorchScript program, which is never loaded. {RESAVE}") from None


def _by_name(path: Path, stored: object) -> dict[str, "Tensor"]:
    tensors: dict[str, Tensor] = {}
    for place, tensor in _tensors(stored, ()):
        name = SEPARATOR.join(place)
        if name in tensors:
            raise FileContentError(f"{path}: has two tensors that would both be called {name!r}; rename one")
        tensors[name] = tensor
    return tensors


def _tensors(stored: object, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], "Tensor"]]:
    """Each with the keys and positions that lead to it. Settings, such as an epoch or a name, are passed over."""
    import torch

    if isinstance(stored, torch.Tensor):
        yield place, stored
    elif isinstance(stored, Mapping | list | tuple):
        for key, member in stored.items() if isinstance(stored, Mapping) else enumerate(stored):
            yield from _tensors(member, (*place, str(key)))


def _shape(tensor: "Tensor") -> tuple[int, ...]:
    return () if tensor.is_nested else tuple(tensor.shape)


def _other(tensor: "Tensor") -> str | None:
    """As `keys.Entry.other`."""
    if tensor.is_complex():
        return "complex numbers"
    if tensor.is_nested:
        return "tensors of unequal shapes"
    return "a shape without values" if tensor.is_meta else None


def _values(path: Path, tensors: Mapping[str, "Tensor"], name: str) -> Contents:
    tensor = tensors[name].detach()
    require_room(path, tuple(tensor.shape), np.float64)
    with decoding(path, KIND):
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        if tensor.is_floating_point() and tensor.itemsize < 4:  # NumPy has no bfloat16, and no floats of 8 bits
            tensor = tensor.float()
        return Contents(tensor.numpy(force=True))
