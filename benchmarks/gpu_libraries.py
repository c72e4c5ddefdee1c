"""JAX and PyTorch behind the few operations in which they differ. Images have their channels last."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

PeerArray: TypeAlias = Any  # of either library, which may be missing
Function: TypeAlias = Callable[..., Any]
Pair: TypeAlias = tuple[int, int]

UNROLLED_STEPS = 4


class Jax:
    def __init__(self, on_gpu: bool, *, tf32: bool) -> None:
        if not on_gpu:
            os.environ["JAX_PLATFORMS"] = "cpu"
        import jax

        if on_gpu and jax.default_backend() != "gpu":
            raise RuntimeError("this JAX does not run on the GPU")
        jax.config.update("jax_default_matmul_precision", "tensorfloat32" if tf32 else "highest")
        self.jax = jax
        self.xp = jax.numpy
        self.upload = jax.device_put
        self.download = np.asarray
        self.wait = jax.block_until_ready
        self.compiled = jax.jit
        self.gradient = jax.grad

    def repeat(self, step: Function, state: PeerArray, count: int | PeerArray) -> PeerArray:
        unroll = UNROLLED_STEPS if isinstance(count, int) else None  # a traced count can't be unrolled
        return self.jax.lax.fori_loop(0, count, lambda _, state: step(state), state, unroll=unroll)

    def correlate(self, images: PeerArray, kernels: PeerArray, stride: Pair, padding: Pair) -> PeerArray:
        sides = [(width, width) for width in padding]
        axes = ("NHWC", "OHWI", "NHWC")
        return self.jax.lax.conv_general_dilated(images, kernels, stride, sides, dimension_numbers=axes)

    def spread(self, a: PeerArray, kernels: PeerArray, stride: Pair, padding: Pair, like: PeerArray) -> PeerArray:
        """The transpose of `correlate`."""
        return self.jax.linear_transpose(lambda images: self.correlate(images, kernels, stride, padding), like)(a)[0]

    def pool(self, images: PeerArray, size: int) -> PeerArray:
        lax = self.jax.lax
        return lax.reduce_window(images, 0.0, lax.add, (1, size, size, 1), (1, 1, 1, 1), "SAME") / size**2


class Torch:
    """With `graph`, a job's launches are recorded once and replayed, which takes Python out of its loop."""

    def __init__(self, on_gpu: bool, *, tf32: bool, graph: bool) -> None:
        import torch

        if on_gpu and not torch.cuda.is_available():
            raise RuntimeError("this PyTorch does not run on the GPU")
        torch.backends.cuda.matmul.allow_tf32 = tf32
        torch.backends.cudnn.allow_tf32 = tf32
        torch.backends.cudnn.benchmark = True
        torch.cuda.empty_cache()
        self.xp = torch
        self._on_gpu = on_gpu
        self._graph = graph

    def upload(self, array: np.ndarray) -> PeerArray:
        return self.xp.tensor(array, device="cuda" if self._on_gpu else "cpu")

    def download(self, array: PeerArray) -> np.ndarray:
        return array.cpu().numpy()

    def wait(self, value: PeerArray) -> PeerArray:
        if self._on_gpu:
            self.xp.cuda.synchronize()
        return value

    def compiled(self, function: Function) -> Function:
        """Of `x` and a setting. The shape of `x` must stay the same."""
        if not self._graph:
            return function
        recorded: dict[object, Function] = {}

        def replay(x: PeerArray, setting: object) -> list[PeerArray]:
            if setting not in recorded:
                recorded.clear()
                recorded[setting] = self._record(lambda x: function(x, setting), x.clone())
            return recorded[setting](x)

        return replay

    def _record(self, function: Function, given: PeerArray) -> Function:
        cuda = self.xp.cuda
        # cuBLAS and cuDNN set themselves up in a first pass, which must be on a side stream.
        cuda.synchronize()
        with cuda.stream(cuda.Stream()):
            function(given)
        cuda.synchronize()
        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            answer = function(given)

        def replay(x: PeerArray) -> list[PeerArray]:
            given.copy_(x)
            graph.replay()
            return answer

        return replay

    def gradient(self, loss: Function) -> Function:
        def by_first(first: PeerArray, *others: PeerArray) -> PeerArray:
            first = first.detach().requires_grad_()
            return self.xp.autograd.grad(loss(first, *others), first)[0]

        return by_first

    def repeat(self, step: Function, state: PeerArray, count: int) -> PeerArray:
        for _ in range(count):
            state = step(state)
        return state

    def correlate(self, images: PeerArray, kernels: PeerArray, stride: Pair, padding: Pair) -> PeerArray:
        return _last(self.xp.conv2d(_first(images), _first(kernels), None, stride, padding))

    def spread(self, a: PeerArray, kernels: PeerArray, stride: Pair, padding: Pair, like: PeerArray) -> PeerArray:
        """The transpose of `correlate`."""
        unseen = tuple((like.shape[1 + i] + 2 * padding[i] - kernels.shape[1 + i]) % stride[i] for i in (0, 1))
        return _last(self.xp.conv_transpose2d(_first(a), _first(kernels), None, stride, padding, unseen))

    def pool(self, images: PeerArray, size: int) -> PeerArray:
        return _last(self.xp.nn.functional.avg_pool2d(_first(images), size, 1, size // 2))


Library: TypeAlias = Jax | Torch


def _first(images: PeerArray) -> PeerArray:
    """A view with the channels first, which PyTorch knows to be stored last."""
    return images.permute(0, 3, 1, 2)


def _last(images: PeerArray) -> PeerArray:
    return images.permute(0, 2, 3, 1)
