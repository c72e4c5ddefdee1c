"""The entrants of gpu.py: slca_sim's two GPU paths, and the loops that users would otherwise write."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias
from unittest import mock

import numpy as np
from workloads import SAVE_TIMES, T_END

import slca_sim as slca
from slca_sim.backends import cupy as gpu
from slca_sim.integrators.control import FIRST_STEP
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.experiment import Experiment

STEPS = 400
DT = T_END / STEPS
TIMES = np.linspace(0, T_END, SAVE_TIMES)
RTOL_OVER_ATOL = 100
PEERS = ("jax", "diffrax", "torch")
MOST_BLOCK_SAMPLES = {"block": 2**62, "array": 0}  # the limit that forces each path

Solver: TypeAlias = Callable[..., np.ndarray]  # x, and for the adaptive job rtol, to u as (times, samples, neurons)
PeerArray: TypeAlias = Any  # of JAX or PyTorch, either of which may be missing


@dataclass(frozen=True)
class Problem:
    layer: slca.Layer
    x: np.ndarray
    on_gpu: bool

    @property
    def atoms(self) -> np.ndarray:
        return self.layer.basis.reshape(self.layer.groups * self.layer.members, -1)

    def batch(self, size: int) -> np.ndarray:
        return self.x[np.arange(size) % len(self.x)]

    def simulate(self, x: np.ndarray, rtol: float | None = None, **options: object) -> np.ndarray:
        if rtol is None:
            settings = {"method": "euler", "dt": DT, "save_at": 1}
        else:
            settings = {"rtol": rtol, "atol": rtol / RTOL_OVER_ATOL, "save_at": TIMES}
        u = slca.simulate(self.layer, x, T_END, record="u", progress=False, **settings, **options).u
        return u.reshape(*u.shape[:2], -1)


class PeerEquations:
    """The layer in a peer's array library. A `factored` product goes through the input space and needs no `W`."""

    def __init__(
        self, problem: Problem, xp: ModuleType, upload: Callable[[np.ndarray], PeerArray], factored: bool
    ) -> None:
        atoms = problem.atoms
        self.layer = problem.layer
        self.xp = xp
        self.atoms = upload(atoms)
        self.weights = None if factored else upload(atoms @ atoms.T - np.eye(len(atoms), dtype=np.float32))

    def drive(self, x: PeerArray) -> PeerArray:
        return x @ self.atoms.T

    def slope(self, u: PeerArray, drive: PeerArray) -> PeerArray:
        layer = self.layer
        groups = u.reshape(*u.shape[:-1], layer.groups, layer.members)
        strength = self.xp.sqrt((groups * groups).sum(-1))[..., None]
        a = (groups * (1 - layer.lam / self.xp.clip(strength, layer.lam, None))).reshape(u.shape)
        inhibition = (a @ self.atoms) @ self.atoms.T - a if self.weights is None else a @ self.weights
        return drive - inhibition - u


def slca_on_gpu(problem: Problem, path: str) -> Solver:
    def solve(x: np.ndarray, rtol: float | None = None) -> np.ndarray:
        with mock.patch.object(gpu.launches, "MOST_BLOCK_SAMPLES", MOST_BLOCK_SAMPLES[path]):
            return problem.simulate(x, rtol, backend="cupy")

    card = gpu.CupyBackend().card
    network = Experiment(problem.layer, problem.x).ideal
    if path == "block" and not gpu.launches.suits_blocks(card, network, TABLEAUS["rk23"].stages, samples=1):
        raise RuntimeError("the layer does not fit in this card's shared memory")
    return solve


def slca_on_cpu(problem: Problem) -> Solver:
    return partial(problem.simulate, backend="numba")


def import_jax(problem: Problem) -> ModuleType:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the card
    if not problem.on_gpu:
        os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    if problem.on_gpu and jax.default_backend() != "gpu":
        raise RuntimeError("this JAX does not run on the GPU")
    return jax


def jax_scan(problem: Problem, factored: bool, precision: str) -> Solver:
    jax = import_jax(problem)
    equations = PeerEquations(problem, jax.numpy, jax.numpy.asarray, factored)

    @jax.jit
    def run(x: PeerArray) -> PeerArray:
        with jax.default_matmul_precision(precision):
            drive = equations.drive(x)

            def step(u: PeerArray, _: None) -> tuple[PeerArray, None]:
                return u + DT * equations.slope(u, drive), None

            return jax.lax.scan(step, jax.numpy.zeros_like(drive), length=STEPS, unroll=4)[0]

    return lambda x: np.asarray(run(x))[None]


def diffrax_vmap(problem: Problem, method: str) -> Solver:
    jax = import_jax(problem)
    import diffrax

    neurons, features = problem.atoms.shape
    equations = PeerEquations(problem, jax.numpy, jax.numpy.asarray, factored=2 * features < neurons)
    term = diffrax.ODETerm(lambda t, u, drive: equations.slope(u, drive))
    solver = getattr(diffrax, method)()

    def one_sample(drive: PeerArray, rtol: PeerArray) -> PeerArray:
        solution = diffrax.diffeqsolve(
            term,
            solver,
            t0=0.0,
            t1=T_END,
            dt0=FIRST_STEP,
            y0=jax.numpy.zeros_like(drive),
            args=drive,
            saveat=diffrax.SaveAt(ts=TIMES),
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=rtol / RTOL_OVER_ATOL),
            throw=False,
        )
        return solution.ys

    @jax.jit
    def run(x: PeerArray, rtol: float) -> PeerArray:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(one_sample, (0, None))(equations.drive(x), rtol)

    return lambda x, rtol: np.asarray(run(x, rtol)).swapaxes(0, 1)


def torch_loop(problem: Problem, factored: bool) -> Solver:
    import torch

    if problem.on_gpu and not torch.cuda.is_available():
        raise RuntimeError("this PyTorch does not run on the GPU")
    upload = partial(torch.tensor, device="cuda" if problem.on_gpu else "cpu")
    equations = PeerEquations(problem, torch, upload, factored)

    @torch.inference_mode()
    def solve(x: np.ndarray) -> np.ndarray:
        drive = equations.drive(upload(x))
        u = torch.zeros_like(drive)
        for _ in range(STEPS):
            u.add_(equations.slope(u, drive), alpha=DT)
        return u.cpu().numpy()[None]

    return solve


class Entrant(NamedTuple):
    job: str  # "fixed" or "adaptive"
    name: str  # starts with its library's
    solver: Callable[[], Solver]  # makes it on the first call


def entrants(problem: Problem, peers: Sequence[str]) -> list[Entrant]:
    """Ours and those of these peers, the fixed-step job first."""
    libraries = ("slca", *peers)
    return [
        entrant._replace(solver=cache(entrant.solver))
        for entrant in _all_entrants(problem)
        if entrant.name.split()[0] in libraries
    ]


def _all_entrants(problem: Problem) -> Iterator[Entrant]:
    yield from _our_entrants(problem, "fixed")
    for form, factored in (("dense", False), ("factored", True)):
        yield Entrant("fixed", f"jax {form}", partial(jax_scan, problem, factored, "highest"))
        yield Entrant("fixed", f"jax {form} tf32", partial(jax_scan, problem, factored, "tensorfloat32"))
        yield Entrant("fixed", f"torch {form}", partial(torch_loop, problem, factored))
    yield from _our_entrants(problem, "adaptive")
    for method in ("Heun", "Bosh3", "Tsit5"):
        yield Entrant("adaptive", f"diffrax {method}", partial(diffrax_vmap, problem, method))


def _our_entrants(problem: Problem, job: str) -> list[Entrant]:
    if not problem.on_gpu:
        return [Entrant(job, "slca numba", partial(slca_on_cpu, problem))]
    return [Entrant(job, f"slca {path}", partial(slca_on_gpu, problem, path)) for path in MOST_BLOCK_SAMPLES]
