"""The dense simulators that users would otherwise write, each in every form that might be its fastest."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

FIRST_STEP = 0.02
RTOL_OVER_ATOL = 10

# `a @ W`, or two products through the input space; and members last, or first so that their sum runs across vectors.
FORMS = {
    f"{product}, members {order}": (product == "factored", order == "first")
    for product, order in itertools.product(("W", "factored"), ("last", "first"))
}


def shrink(u: jax.Array, lam: float, axis: int) -> jax.Array:
    square = (u * u).sum(axis, keepdims=True)
    return u * (1 - lam * jax.lax.rsqrt(jnp.maximum(square, lam * lam)))


class Dense:
    """The equations of a dense layer in one form, on flat states."""

    def __init__(self, basis: jax.Array, lam: float, form: str) -> None:
        self.factored, self.members_first = FORMS[form]
        basis = basis.swapaxes(0, 1) if self.members_first else basis
        self.shape = basis.shape[:2]
        self.lam = lam
        self.atoms = basis.reshape(-1, basis.shape[2])
        self.weights = self.atoms @ self.atoms.T - jnp.eye(len(self.atoms))

    def code(self, u: jax.Array) -> jax.Array:
        member_axis = -2 if self.members_first else -1
        return shrink(u.reshape(*u.shape[:-1], *self.shape), self.lam, member_axis).reshape(u.shape)

    def slope(self, u: jax.Array, drive: jax.Array) -> jax.Array:
        a = self.code(u)
        inhibition = (a @ self.atoms) @ self.atoms.T - a if self.factored else a @ self.weights
        return drive - u - inhibition

    def euler(self, x: jax.Array, steps: int, dt: float) -> jax.Array:
        drive = x @ self.atoms.T

        def step(u: jax.Array, _: None) -> tuple[jax.Array, None]:
            return u + dt * self.slope(u, drive), None

        return jax.lax.scan(step, jnp.zeros_like(drive), length=steps)[0]

    def grouped(self, u: jax.Array) -> jax.Array:
        u = u.reshape(*u.shape[:-1], *self.shape)
        return u.swapaxes(-1, -2) if self.members_first else u


@partial(jax.jit, static_argnames=("steps", "dt", "form"))
def jax_euler(basis: jax.Array, x: jax.Array, lam: float, steps: int, dt: float, form: str) -> jax.Array:
    layer = Dense(basis, lam, form)
    return layer.grouped(layer.euler(x, steps, dt))


@partial(jax.jit, static_argnames=("steps", "dt", "form"))
def jax_masked_euler(
    basis: jax.Array, x: jax.Array, mask: jax.Array, lam: float, steps: int, dt: float, form: str
) -> jax.Array:
    layer = Dense(basis, lam, form)

    def step(u: jax.Array, _: None) -> tuple[jax.Array, None]:
        a = layer.code(u)
        return u + dt * ((mask * (x - a @ layer.atoms)) @ layer.atoms.T + a - u), None

    start = jnp.zeros((len(x), len(layer.atoms)), x.dtype)
    return layer.grouped(jax.lax.scan(step, start, length=steps)[0])


@partial(jax.jit, static_argnames=("steps", "dt", "form"))
def jax_gradient(basis: jax.Array, x: jax.Array, lam: float, steps: int, dt: float, form: str) -> jax.Array:
    def loss(basis: jax.Array) -> jax.Array:
        layer = Dense(basis, lam, form)
        residual = x - layer.code(layer.euler(x, steps, dt)) @ layer.atoms
        return 0.5 * (residual * residual).sum() / len(x)

    return jax.grad(loss)(basis)


@partial(jax.jit, static_argnames=("solver", "form"))
def diffrax_solve(
    basis: jax.Array, x: jax.Array, lam: float, times: jax.Array, rtol: float, solver: str, form: str
) -> jax.Array:
    import diffrax

    layer = Dense(basis, lam, form)

    def one_sample(drive: jax.Array) -> jax.Array:
        term = diffrax.ODETerm(lambda t, u, _: layer.slope(u, drive))
        solution = diffrax.diffeqsolve(
            term,
            getattr(diffrax, solver)(),
            t0=0.0,
            t1=times[-1],
            dt0=FIRST_STEP,
            y0=jnp.zeros_like(drive),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol / RTOL_OVER_ATOL),
        )
        return solution.ys

    return layer.grouped(jax.vmap(one_sample, out_axes=1)(x @ layer.atoms.T))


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
    codes = [solver.solve(design, sample.astype(np.float64), datafit, penalty)[0] for sample in x]
    return np.array(codes).reshape(len(x), groups, members)


@dataclass(frozen=True)
class ConvolutionJob:
    """Euler steps of a convolutional layer."""

    basis: np.ndarray  # (groups, members, height, width, channels)
    x: np.ndarray  # (samples, height, width, channels)
    lam: float
    stride: int
    padding: int
    steps: int
    dt: float

    @property
    def kernels(self) -> np.ndarray:
        return self.basis.reshape(-1, *self.basis.shape[2:])


def convolutions(job: ConvolutionJob) -> dict[str, Callable[[], np.ndarray]]:
    """By JAX and, if it is there, by PyTorch."""
    forms = {"JAX": jax_convolution(job)}
    try:
        import torch
    except ImportError:
        return forms
    forms["PyTorch"] = partial(torch_convolution, torch, job, channels_last=False)
    forms["PyTorch, channels last"] = partial(torch_convolution, torch, job, channels_last=True)
    return forms


def jax_convolution(job: ConvolutionJob) -> Callable[[], np.ndarray]:
    strides = (job.stride, job.stride)
    padding = [(job.padding, job.padding)] * 2

    @jax.jit
    def run(kernels: jax.Array, x: jax.Array) -> jax.Array:
        def analyse(image: jax.Array) -> jax.Array:
            axes = ("NHWC", "OHWI", "NHWC")
            return jax.lax.conv_general_dilated(image, kernels, strides, padding, dimension_numbers=axes)

        def step(u: jax.Array, _: None) -> tuple[jax.Array, None]:
            grouped = u.reshape(*u.shape[:3], *job.basis.shape[:2])
            a = shrink(grouped, job.lam, -1).reshape(u.shape)
            (reconstruction,) = jax.linear_transpose(analyse, x)(a)
            return u + job.dt * (analyse(x - reconstruction) + a - u), None

        return jax.lax.scan(step, jnp.zeros_like(analyse(x)), length=job.steps)[0]

    return lambda: np.asarray(run(job.kernels, job.x))


def torch_convolution(torch: ModuleType, job: ConvolutionJob, channels_last: bool) -> np.ndarray:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    weight = torch.tensor(job.kernels).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    image = torch.tensor(job.x).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    geometry = {"stride": job.stride, "padding": job.padding}
    sizes_and_windows = zip(job.x.shape[1:3], job.basis.shape[2:4], strict=True)
    uncovered = [(size + 2 * job.padding - window) % job.stride for size, window in sizes_and_windows]
    u = torch.zeros_like(torch.conv2d(image, weight, **geometry))
    for _ in range(job.steps):
        grouped = u.unflatten(1, job.basis.shape[:2])
        gain = 1 - job.lam * (grouped * grouped).sum(2, keepdim=True).clamp_(min=job.lam * job.lam).rsqrt_()
        a = (grouped * gain).flatten(1, 2)
        residual = image - torch.conv_transpose2d(a, weight, output_padding=uncovered, **geometry)
        u.lerp_(torch.conv2d(residual, weight, **geometry).add_(a), job.dt)
    return u.permute(0, 2, 3, 1).numpy()
