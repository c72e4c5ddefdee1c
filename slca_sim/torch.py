"""`SLCA`: a model as a PyTorch module. It only hands tensors to the package's own kernels and their adjoints."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from slca_sim import checks
from slca_sim.backends import get_backend
from slca_sim.backends.protocol import Wanted
from slca_sim.errors import ArgumentError, BackendError
from slca_sim.learning.pullback import Differentiation, Linearised, linearise
from slca_sim.machine import thread_count
from slca_sim.model.arrays import Shape
from slca_sim.model.hierarchy import Hierarchy, Model, check_model, with_layers
from slca_sim.model.layers import BaseLayer, Layer
from slca_sim.simulation.method import MethodChoice

try:
    import torch
    from torch import Tensor
    from torch.autograd.function import FunctionCtx
except ImportError as error:
    raise ImportError("slca_sim.torch needs PyTorch: pip install torch") from error

__all__ = ["SLCA"]

LEAST_LAM_SHARE = 1e-3  # of a group's first `lam`, where `project` stops it


class SLCA(torch.nn.Module):
    """From `x` to the code `a`, or for a hierarchy to a tuple of codes, with the gradients of `slca_sim.vjp`.

    `basis` and `lam` are tensors, or for a hierarchy lists of them. `model` is the model with their current values.

    Args:
        model: A `Layer`, `ConvLayer` or `Hierarchy`. It is not changed.
        steps, dt, method, tol: As in `vjp`. Without `steps`, the code is the steady state.
        trainable: Make `basis` and `lam` parameters. Otherwise they are buffers.
        channels_first: Whether `x` is (samples, channels, ...), as is usual in PyTorch, or has its channels last.
            By default its shape tells, and one that could be either is refused. The code's axes are the same.
    """

    def __init__(
        self,
        model: Model,
        *,
        steps: int | None = None,
        dt: float | None = None,
        method: MethodChoice = "euler",
        tol: float | None = None,
        trainable: bool = False,
        channels_first: bool | None = None,
    ) -> None:
        super().__init__()
        self._latest = check_model(model)
        self._first_lams = [layer.lam for layer in model.layers]
        self._first_dtype = model.dtype
        self._options = Differentiation(steps=steps, dt=dt, method=method, tol=tol)
        self._channels_first = channels_first
        self._register("basis", [layer.basis for layer in model.layers], trainable)
        self._register("lam", self._first_lams, trainable)

    @property
    def model(self) -> Model:
        """The model as it is now, for `simulate`, `save_model` and the rest. Later training does not change it."""
        return self._model_of(self._tensors())

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor | tuple[Tensor, ...]:
        """`mask` broadcasts to `x`, and is as in `simulate`. It has no gradient."""
        for name, value in {"x": x, **checks.given(mask=mask)}.items():
            if not isinstance(value, Tensor):
                raise ArgumentError(f"{name} must be a tensor, not {type(value).__name__}; use torch.as_tensor")
        if mask is not None and mask.requires_grad and torch.is_grad_enabled():
            raise ArgumentError("mask has no gradient here; pass mask.detach()")
        tensors = self._tensors()
        call = _Call(
            model_of=self._model_of,
            options=self._options,
            stacked=isinstance(self._latest, Hierarchy),
            channels_first=_has_channels_first(self._latest.layers[0], tuple(x.shape), self._channels_first),
            differentiable=torch.is_grad_enabled() and any(one.requires_grad for one in (x, *tensors)),
        )
        codes = _Encode.apply(call, x, mask, *tensors)
        return codes if call.stacked else codes[0]

    def project(self) -> None:
        """Put the atoms back to unit length, and hold `lam` above 0. Call it after each of an optimiser's steps."""
        bases, lams = _halves(self._tensors())
        with torch.no_grad():
            for basis, lam, first in zip(bases, lams, self._first_lams, strict=True):
                lengths = torch.linalg.vector_norm(basis, dim=tuple(range(2, basis.ndim)), keepdim=True)
                basis /= torch.where(lengths > 0, lengths, 1)
                lam.clamp_(min=lam.new_tensor(LEAST_LAM_SHARE * first))

    def extra_repr(self) -> str:
        options = checks.given(steps=self._options.steps, dt=self._options.dt, tol=self._options.tol)
        return ", ".join([repr(self._latest), *(f"{name}={value:g}" for name, value in options.items())])

    def _register(self, name: str, values: Sequence[np.ndarray | float], trainable: bool) -> None:
        """The keys of `state_dict` are the same whether or not it is trainable."""
        tensors = [torch.from_numpy(np.array(value, self._first_dtype)) for value in values]
        if isinstance(self._latest, Hierarchy):
            self.add_module(name, torch.nn.ParameterList(tensors) if trainable else _BufferList(tensors))
        elif trainable:
            self.register_parameter(name, torch.nn.Parameter(tensors[0]))
        else:
            self.register_buffer(name, tensors[0])

    def _tensors(self) -> list[Tensor]:
        """Every basis, and then every `lam`."""
        return [*self.basis, *self.lam] if isinstance(self._latest, Hierarchy) else [self.basis, self.lam]

    def _model_of(self, tensors: Sequence[Tensor]) -> Model:
        """Values are compared, since a change through `.data` leaves no other trace."""
        layers = [self._layer_of(index, *pair) for index, pair in enumerate(zip(*_halves(tensors), strict=True))]
        self._latest = with_layers(self._latest, layers)
        return self._latest

    def _layer_of(self, index: int, basis: Tensor, lam: Tensor) -> BaseLayer:
        if basis.dtype not in (torch.float32, torch.float64):
            raise ArgumentError(f"basis is {basis.dtype}, but the kernels need float32 or float64; call .float()")
        atoms = _array(basis)
        values: np.ndarray | float = _array(lam)
        if np.min(values) < 0:
            raise ArgumentError(
                f"lam has fallen to {np.min(values):g}, but can't be negative. "
                "Call the module's project() after each of the optimiser's steps, or lower the learning rate."
            )
        # A `lam` that nothing has changed keeps the digits that a float32 tensor lacks.
        if np.array_equal(values, np.asarray(self._first_lams[index], self._first_dtype)):
            values = self._first_lams[index]
        layer = self._latest.layers[index]
        if atoms.dtype == layer.dtype and np.array_equal(values, layer.lam) and np.array_equal(atoms, layer.basis):
            return layer
        return replace(layer, basis=atoms, lam=values)


class _BufferList(torch.nn.Module):
    """What `ParameterList` is for parameters."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        for index, tensor in enumerate(tensors):
            self.register_buffer(str(index), tensor)

    def __len__(self) -> int:
        return len(self._buffers)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._buffers.values())

    def __getitem__(self, index: int) -> Tensor:
        return list(self)[index]


@dataclass(frozen=True)
class _Call:
    """What one forward pass needs beside its tensors."""

    model_of: Callable[[Sequence[Tensor]], Model]
    options: Differentiation
    stacked: bool
    channels_first: bool
    differentiable: bool

    def linearise(self, x: Tensor, mask: Tensor | None, tensors: Sequence[Tensor]) -> Linearised:
        model = self.model_of(tensors)
        # The user's limit on PyTorch's threads, such as the 1 of a DataLoader's worker, holds here too.
        threads = torch.get_num_threads() if torch.get_num_threads() < thread_count() else None
        dtype = np.float64 if x.dtype == torch.float64 else model.dtype
        with _backend_for(x.device) as backend:
            options = replace(self.options, backend=backend, dtype=dtype, threads=threads)
            weights = None if mask is None else self._channels_last(mask, tuple(x.shape))
            return linearise(
                model, self._channels_last(x, tuple(x.shape)), options, mask=weights, keep=self.differentiable
            )

    def _channels_last(self, tensor: Tensor, shape: Shape) -> np.ndarray:
        """The input or its mask. `shape` is that of the input."""
        values = _array(tensor)
        return np.moveaxis(_spread(values, shape), 1, -1) if self.channels_first else values


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, call: _Call, x: Tensor, mask: Tensor | None, *tensors: Tensor) -> tuple[Tensor, ...]:
        linearised = call.linearise(x, mask, tensors)
        # Saved, so that PyTorch refuses a backward pass after any of them was changed in place.
        ctx.save_for_backward(x, mask, *tensors)
        ctx.set_materialize_grads(False)
        ctx.call = call
        ctx.linearised = linearised if call.differentiable else None
        ctx.was_pulled_back = False
        return tuple(_tensor(a, x.device) for a in linearised.a)

    @staticmethod
    def backward(ctx: FunctionCtx, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        x, mask, *tensors = ctx.saved_tensors
        linearised = ctx.linearised or ctx.call.linearise(x, mask, tensors)
        # A graph can outlive its backward pass by far, so the forward pass is let go, unless it is in repeated use.
        ctx.linearised = linearised if ctx.was_pulled_back else None
        ctx.was_pulled_back = True

        _, needs_x, _, *needs = ctx.needs_input_grad
        needs_bases, needs_lams = _halves(needs)
        wanted = Wanted(x=needs_x, basis=any(needs_bases), lam=any(needs_lams))
        pairs = zip(cotangents, linearised.a, strict=True)
        arrays = [np.zeros(a.shape, a.dtype) if cotangent is None else _array(cotangent) for cotangent, a in pairs]
        with _backend_for(x.device):
            pulled = linearised.pull_back(arrays if ctx.call.stacked else arrays[0], wanted)

        by_x = np.moveaxis(pulled.x, -1, 1) if needs_x and ctx.call.channels_first else pulled.x
        absent = [None] * len(arrays)
        found = [by_x, *(pulled.basis or absent), *(pulled.lam or absent)]
        sources = [one for one in (x, *tensors, *cotangents) if one is not None]
        by_x, *others = (_gradient(values, like, sources) for values, like in zip(found, (x, *tensors), strict=True))
        return None, by_x, None, *others


class _LastDerivative(torch.autograd.Function):
    """Ties a gradient to all that it depends on. Otherwise a second derivative could take it for a constant."""

    @staticmethod
    def forward(ctx: FunctionCtx, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: FunctionCtx, cotangent: Tensor) -> NoReturn:
        raise BackendError("SLCA has no second derivative: its gradient is computed by kernels, and is not a graph")


def _gradient(values: np.ndarray | float | None, like: Tensor, sources: Sequence[Tensor]) -> Tensor | None:
    if values is None:
        return None
    gradient = _tensor(values, like.device).to(like.dtype)
    return _LastDerivative.apply(gradient, *sources) if torch.is_grad_enabled() else gradient


def _halves(items: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Those of the bases, and those of the `lam`s."""
    return items[: len(items) // 2], items[len(items) // 2 :]


def _array(tensor: Tensor) -> np.ndarray:
    """A view, if the tensor is on the CPU. NumPy has no bfloat16."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _tensor(values: np.ndarray | float, device: torch.device) -> Tensor:
    """A view, if the device is the CPU."""
    return torch.from_numpy(np.asarray(values)).to(device)


def _spread(mask: np.ndarray, shape: Shape) -> np.ndarray:
    try:
        return np.broadcast_to(mask, shape)
    except ValueError:
        raise ArgumentError(f"mask has shape {mask.shape}, which does not broadcast to that of x, {shape}") from None


@contextmanager
def _backend_for(device: torch.device) -> Iterator[str]:
    """Its name. CuPy works on the tensor's own card meanwhile."""
    if device.type == "cpu":
        yield "numba"
    elif device.type == "cuda":
        get_backend("cupy")  # which says what is wrong, if CuPy can't be used
        with sys.modules["cupy"].cuda.Device(device.index):
            yield "cupy"
    else:
        raise BackendError(f"x is on the device {device.type!r}, but the back ends need the CPU or CUDA; use x.cpu()")


def _has_channels_first(layer: BaseLayer, shape: Shape, stated: bool | None) -> bool:
    """Whether the channels of an input of this shape are its second axis."""
    if stated and len(shape) < 3:
        raise ArgumentError(f"x has shape {shape}, but channels_first=True needs (samples, channels, ...)")
    if stated is not None:
        return stated
    atom = layer.basis.shape[2:]
    if isinstance(layer, Layer):
        return len(shape) > 3 and shape[1:] != atom and (*shape[2:], shape[1]) in (atom, (*atom, 1))
    if len(shape) != len(atom) + 1 or shape[1] != atom[-1]:
        return False
    if shape[-1] == atom[-1]:
        raise ArgumentError(
            f"x has shape {shape}, so its {atom[-1]} channels may be its second axis or its last. "
            "Say which, with SLCA(..., channels_first=True) or False."
        )
    return True
