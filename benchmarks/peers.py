"""The dense simulators that users would otherwise write, each in every form that might be its fastest."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# `a @ W`, or two products through the input space; and members last, or first so that their sum runs across vectors.
FORMS = {
    f"{product}, members {order}": (product == "factored", order == "first")
    for product, order in itertools.product(("W", "factored"), ("last", "first"))
}


def shrink(u: Any, lam: Any, axis: int) -> Any:
    square = (u * u).sum(axis, keepdims=True)
    return u * (1 - lam * jax.lax.rsqrt(jnp.maximum(square, lam * lam)))


class Dense:
    """The equations of a dense layer in one form, on flat states."""

    def __init__(self, basis: Any, lam: Any, form: str) -> None:
        self.factored, self.members_first = FORMS[form]
        basis = basis.swapaxes(0, 1) if self.members_first else basis
        self.shape = basis.shape[:2]
        self.lam = lam
        self.atoms = basis.reshape(-1, basis.shape[2])
        self.weights = self.atoms @ self.atoms.T - jnp.eye(len(self.atoms))

    def code(self, u: Any) -> Any:
        return shrink(u.reshape(*u.shape[:-1], *self.shape), self.lam, -2 if self.members_first else -1).reshape(
            u.shape
        )

    def slope(self, u: Any, drive: Any) -> Any:
        a = self.code(u)
        return drive - u - ((a @ self.atoms) @ self.atoms.T - a if self.factored else a @ self.weights)

    def euler(self, x: Any, steps: int, dt: float) -> Any:
        drive = x @ self.atoms.T
        return jax.lax.scan(lambda u, _: (u + dt * self.slope(u, drive), None), jnp.zeros_like(drive), length=steps)[0]

    def grouped(self, u: Any) -> Any:
        u = u.reshape(*u.shape[:-1], *self.shape)
        return u.swapaxes(-1, -2) if self.members_first else u


@partial(jax.jit, static_argnames=("steps", "dt", "form"))
def jax_euler(basis: Any, x: Any, lam: float, steps: int, dt: float, form: str) -> Any:
    layer = Dense(basis, lam, form)
    return layer.grouped(layer.euler(x, steps, dt))


@partial(jax.jit, static_argnames=("steps", "dt", "form"))
def jax_gradient(basis: Any, x: Any, lam: float, steps: int, dt: float, form: str) -> Any:
    def loss(basis: Any) -> Any:
        layer = Dense(basis, lam, form)
        residual = x - layer.code(layer.euler(x, steps, dt)) @ layer.atoms
        return 0.5 * (residual * residual).sum() / len(x)

    return jax.grad(loss)(basis)


@partial(jax.jit, static_argnames=("solver", "form"))
def diffrax_solve(basis: Any, x: Any, lam: float, times: Any, rtol: float, solver: str, form: str) -> Any:
    import diffrax

    layer = Dense(basis, lam, form)

    def one(drive: Any) -> Any:
        term = diffrax.ODETerm(lambda t, u, _: layer.slope(u, drive))
        options = {
            "saveat": diffrax.SaveAt(ts=times),
            "stepsize_controller": diffrax.PIDController(rtol=rtol, atol=rtol / 10),
        }
        return diffrax.diffeqsolve(
            term, getattr(diffrax, solver)(), 0.0, times[-1], 0.02, jnp.zeros_like(drive), **options
        ).ys

    return layer.grouped(jax.vmap(one, out_axes=1)(x @ layer.atoms.T))


def skglm_solve(basis: np.ndarray, x: np.ndarray, lam: float, tol: float) -> np.ndarray:
    """The estimator's own solver, without the estimator's checks of its input for each sample."""
    from skglm.datafits import QuadraticGroup
    from skglm.penalties import WeightedGroupL2
    from skglm.solvers import GroupBCD
    from skglm.utils.data import grp_converter

    groups, members, features = basis.shape
    design = np.asfortranarray(basis.reshape(-1, features).T, np.float64)
    indices, starts = grp_converter(members, groups * members)
    datafit = QuadraticGroup(starts, indices)
    penalty = WeightedGroupL2(lam / features, np.ones(groups), starts, indices)
    solver = GroupBCD(tol=tol, fit_intercept=False)
    return np.array([solver.solve(design, sample.astype(np.float64), datafit, penalty)[0] for sample in x]).reshape(
        len(x), groups, members
    )


def convolutions(
    basis: np.ndarray, x: np.ndarray, lam: float, stride: int, padding: int, steps: int, dt: float
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Euler steps of a convolutional layer on images (samples, H, W, channels), by JAX and, if it is there, PyTorch."""
    groups, members, height, width, channels = basis.shape
    kernels = basis.reshape(-1, height, width, channels)

    @jax.jit
    def by_jax(kernels: Any, x: Any) -> Any:
        def analyse(image: Any) -> Any:
            return jax.lax.conv_general_dilated(
                image, kernels, (stride, stride), [(padding, padding)] * 2, dimension_numbers=("NHWC", "OHWI", "NHWC")
            )

        def step(u: Any, _: None) -> tuple[Any, None]:
            a = shrink(u.reshape(*u.shape[:3], groups, members), lam, -1).reshape(u.shape)
            return u + dt * (analyse(x - jax.linear_transpose(analyse, x)(a)[0]) + a - u), None

        return jax.lax.scan(step, jnp.zeros_like(analyse(x)), length=steps)[0]

    yield "JAX", lambda: np.asarray(by_jax(kernels, x))
    try:
        import torch
    except ImportError:
        return

    def by_torch(layout: Any) -> np.ndarray:
        weight, image = (
            torch.tensor(array).permute(0, 3, 1, 2).contiguous(memory_format=layout) for array in (kernels, x)
        )
        geometry = {"stride": stride, "padding": padding}
        spare = [
            (size + 2 * padding - window) % stride for size, window in zip(x.shape[1:3], (height, width), strict=True)
        ]
        u = torch.zeros_like(torch.conv2d(image, weight, **geometry))
        for _ in range(steps):
            grouped = u.unflatten(1, (groups, members))
            gain = 1 - lam * (grouped * grouped).sum(2, keepdim=True).clamp_(min=lam * lam).rsqrt_()
            a = (grouped * gain).flatten(1, 2)
            residual = image - torch.conv_transpose2d(a, weight, output_padding=spare, **geometry)
            u.lerp_(torch.conv2d(residual, weight, **geometry).add_(a), dt)
        return u.permute(0, 2, 3, 1).numpy()

    yield "PyTorch", partial(by_torch, torch.contiguous_format)
    yield "PyTorch, channels last", partial(by_torch, torch.channels_last)
