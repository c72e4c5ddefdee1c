"""Both GPU paths beside JAX, diffrax and a plain PyTorch loop: python benchmarks/gpu.py

Two jobs, in float32, to t = 10 tau: 400 Euler steps, keeping the final state; and 21 save times within an error of
3e-4, at the loosest tolerance that reaches it. Every time runs from x on the host to u on the host. The peers keep
their weights on the device between calls; slca_sim uploads and prepares them in each. It needs no install step and no
network. A peer that is missing, or not on the GPU, keeps its row with the reason.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import slca_sim as slca
from slca_sim.backends import cupy, get_backend
from slca_sim.cli.flags.general import add_json
from slca_sim.cli.printing import report
from slca_sim.model.experiment import Experiment
from slca_sim.text_tables import cell, table

T_END = 10.0
STEPS = 400
TIMES = np.linspace(0, 10, 21)
MOST_ERROR = 3e-4
CHECKED = 8
RTOLS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6)
PEERS = ("jax", "diffrax", "torch")
Solver = Callable[..., np.ndarray]  # x, and for the adaptive job rtol, to u as (times, samples, neurons)


@dataclass(frozen=True)
class Problem:
    layer: slca.Layer
    x: np.ndarray
    on_gpu: bool

    @property
    def phi(self) -> np.ndarray:
        return self.layer.basis.reshape(self.layer.groups * self.layer.members, -1)

    def batch(self, size: int) -> np.ndarray:
        return self.x[np.arange(size) % len(self.x)]

    def simulate(self, x: np.ndarray, rtol: float | None = None, **options: Any) -> np.ndarray:
        fixed = {"method": "euler", "dt": T_END / STEPS, "save_at": 1}
        settings = fixed if rtol is None else {"rtol": rtol, "atol": rtol / 100, "save_at": TIMES}
        u = slca.simulate(self.layer, x, T_END, record="u", progress=False, **settings, **options).u
        return u.reshape(*u.shape[:2], -1)

    def slope(self, xp: Any, array: Callable[[np.ndarray], Any], factored: bool) -> tuple[Callable, Callable]:
        """The drive and `du/dt` in a peer's array library."""
        phi = array(self.phi)
        layer = self.layer
        weights = None if factored else array(self.phi @ self.phi.T - np.eye(len(self.phi), dtype=np.float32))

        def slope(u: Any, drive: Any) -> Any:
            groups = u.reshape(*u.shape[:-1], layer.groups, layer.members)
            length = xp.sqrt((groups * groups).sum(-1))[..., None]
            a = (groups * (1 - layer.lam / xp.clip(length, layer.lam, None))).reshape(u.shape)
            return drive - ((a @ phi) @ phi.T - a if factored else a @ weights) - u

        return lambda x: x @ phi.T, slope


def ours(problem: Problem, path: str) -> Solver:
    def solve(*args: Any) -> np.ndarray:
        with mock.patch.object(cupy.launches, "MOST_BLOCK_SAMPLES", 2**62 if path == "block" else 0):
            return problem.simulate(*args, backend="cupy")

    card = cupy.CupyBackend().card
    network = Experiment(problem.layer, problem.x).ideal
    if path == "block" and not cupy.launches.suits_blocks(card, network, 3, 1):
        raise RuntimeError("the layer does not fit in this card's shared memory")
    return solve


def import_jax(problem: Problem) -> Any:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the card
    if not problem.on_gpu:
        os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    if problem.on_gpu and jax.default_backend() != "gpu":
        raise RuntimeError("this JAX does not run on the GPU")
    return jax


def jax_scan(problem: Problem, factored: bool, precision: str) -> Solver:
    jax = import_jax(problem)
    drive_of, slope = problem.slope(jax.numpy, jax.numpy.asarray, factored)

    @jax.jit
    def run(x: Any) -> Any:
        with jax.default_matmul_precision(precision):
            drive = drive_of(x)
            step = lambda u, _: (u + T_END / STEPS * slope(u, drive), None)  # noqa: E731
            return jax.lax.scan(step, jax.numpy.zeros_like(drive), length=STEPS, unroll=4)[0]

    return lambda x: np.asarray(run(x))[None]


def diffrax_vmap(problem: Problem, method: str) -> Solver:
    jax = import_jax(problem)
    import diffrax

    drive_of, slope = problem.slope(jax.numpy, jax.numpy.asarray, 2 * problem.phi.shape[1] < len(problem.phi))
    term = diffrax.ODETerm(lambda t, u, drive: slope(u, drive))
    solver = getattr(diffrax, method)()

    def one(drive: Any, rtol: Any) -> Any:
        control = diffrax.PIDController(rtol=rtol, atol=rtol / 100)
        start = jax.numpy.zeros_like(drive)
        options = {"saveat": diffrax.SaveAt(ts=TIMES), "stepsize_controller": control, "throw": False}
        return diffrax.diffeqsolve(term, solver, 0.0, T_END, 0.02, start, drive, **options).ys

    @jax.jit
    def run(x: Any, rtol: float) -> Any:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(one, (0, None))(drive_of(x), rtol)

    return lambda x, rtol: np.asarray(run(x, rtol)).swapaxes(0, 1)


def torch_loop(problem: Problem, factored: bool) -> Solver:
    import torch

    if problem.on_gpu and not torch.cuda.is_available():
        raise RuntimeError("this PyTorch does not run on the GPU")
    array = partial(torch.tensor, device="cuda" if problem.on_gpu else "cpu")
    drive_of, slope = problem.slope(torch, array, factored)

    @torch.inference_mode()
    def solve(x: np.ndarray) -> np.ndarray:
        drive = drive_of(array(x))
        u = torch.zeros_like(drive)
        for _ in range(STEPS):
            u.add_(slope(u, drive), alpha=T_END / STEPS)
        return u.cpu().numpy()[None]

    return solve


def entrants(problem: Problem, peers: list[str]) -> list[tuple[str, str, Callable[[], Solver]]]:
    """(job, name, a function that makes the solver)."""
    own = {f"slca {path}": partial(ours, problem, path) for path in ("block", "array")}
    if not problem.on_gpu:
        own = {"slca numba": lambda: partial(problem.simulate, backend="numba")}
    rows = [(job, name, make) for job in ("fixed", "adaptive") for name, make in own.items()]
    for form, factored in (("dense", False), ("factored", True)):
        rows.append(("fixed", f"jax {form}", partial(jax_scan, problem, factored, "highest")))
        rows.append(("fixed", f"jax {form} tf32", partial(jax_scan, problem, factored, "tensorfloat32")))
        rows.append(("fixed", f"torch {form}", partial(torch_loop, problem, factored)))
    for method in ("Heun", "Bosh3", "Tsit5"):
        rows.append(("adaptive", f"diffrax {method}", partial(diffrax_vmap, problem, method)))
    return [(job, name, cache(make)) for job, name, make in rows if name.split()[0] in ("slca", *peers)]


def error(u: np.ndarray, reference: np.ndarray) -> float:
    """For the worst checked sample, `max_t ‖u − u_ref‖ / max_t ‖u_ref‖`."""
    count = min(u.shape[1], reference.shape[1])
    u = u[:, :count]
    reference = reference[:, :count]
    return float((np.linalg.norm(u - reference, axis=2).max(0) / np.linalg.norm(reference, axis=2).max(0)).max())


def loosest_rtol(solver: Solver, x: np.ndarray, reference: np.ndarray) -> float:
    return next((rtol for rtol in RTOLS if error(solver(x, rtol), reference) <= MOST_ERROR), RTOLS[-1])


def timed(call: Callable[[], np.ndarray], reference: np.ndarray) -> dict[str, float]:
    """The first call, and the best of up to 7 more, or of as many as fit in two seconds."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 8 and sum(seconds[1:]) < 2):
        began = time.perf_counter()
        u = call()
        seconds.append(time.perf_counter() - began)
        deviation = error(u, reference)
        del u
    return {"first_seconds": seconds[0], "seconds": min(seconds[1:]), "error": deviation}


def release_memory(problem: Problem) -> None:
    if problem.on_gpu:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
        if sys.modules.get("torch"):
            sys.modules["torch"].cuda.empty_cache()


def measure(problem: Problem, sizes: list[int], peers: list[str], deadline: float) -> list[dict[str, Any]]:
    checked = problem.batch(CHECKED)
    solvers = entrants(problem, peers)
    rtols = {}
    rows = []
    exact = partial(problem.simulate, checked, backend="numpy", dtype="float64")
    references = {"fixed": exact(), "adaptive": exact(1e-7, method="rk45")}
    for size in sorted(sizes):
        x = problem.batch(size)
        for job, name, make in sorted(solvers, key=lambda entrant: entrant[0] != "fixed"):
            row: dict[str, Any] = {"job": job, "samples": size, "solver": name}
            try:
                if time.monotonic() > deadline:
                    raise TimeoutError("out of time; raise --minutes")
                call = partial(make(), x)
                if job == "adaptive":
                    row["rtol"] = rtols[name] = rtols.get(name) or loosest_rtol(make(), checked, references[job])
                    call = partial(call, row["rtol"])
                row |= timed(call, references[job])
            except Exception as fault:  # a peer's missing package or full memory must not lose the other rows
                row["reason"] = f"{type(fault).__name__}: {str(fault).strip().partition(chr(10))[0][:120]}"
            print(*(cell(value) for value in row.values()), file=sys.stderr, flush=True)
            rows.append(row)
            release_memory(problem)
    return rows


def verdicts(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Our faster path against the fastest peer, among those that were accurate enough."""
    result = []
    for job, size in dict.fromkeys((row["job"], row["samples"]) for row in rows):
        fit = [row for row in rows if (row["job"], row["samples"]) == (job, size) and row.get("error", 1) <= MOST_ERROR]
        fit.sort(key=lambda row: row["seconds"])
        own, peer = (next((row for row in fit if row["solver"].startswith("slca") == us), None) for us in (True, False))
        if own and peer:
            names = {"job": job, "samples": size, "ours": own["solver"], "peer": peer["solver"]}
            result.append(names | {"speedup": peer["seconds"] / own["seconds"], "target": 3 if size <= 64 else 1})
    return result


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="mnist-slca", help="a dense layer with the soft threshold")
    parser.add_argument("--data", default="digits")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 64, 4096, 65536])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--minutes", type=float, default=5, help="start no row after this long")
    parser.add_argument("--cpu", action="store_true", help="try this script without a GPU: Numba, and peers on the CPU")
    add_json(parser)
    args = parser.parse_args(argv)
    deadline = time.monotonic() + 60 * args.minutes
    try:
        hardware = get_backend("numba" if args.cpu else "cupy").hardware()
        layer = slca.load_model(args.model)
        x = Experiment(layer, slca.load_data(args.data), "float32").seen[0]
    except slca.SlcaError as fault:
        sys.exit(str(fault))
    if type(layer) is not slca.Layer or layer.threshold != "soft" or not layer.lam:
        sys.exit("--model must be one dense layer with the soft threshold and lam > 0")
    layer = replace(layer, basis=layer.basis.astype(np.float32), tau=1.0, preprocessing=None, info={})
    rows = measure(Problem(layer, x, not args.cpu), args.batch_sizes, args.peers, deadline)

    loaded = [name for name in ("cupy", *PEERS) if sys.modules.get(name)]
    versions = {name: str(sys.modules[name].__version__) for name in loaded}
    facts = {"hardware": hardware, "versions": versions, "model": repr(layer), "rows": rows}
    facts["verdicts"] = [] if args.cpu else verdicts(rows)
    columns = ("job", "samples", "solver", "rtol", "first_seconds", "seconds", "error", "reason")
    parts = [
        table([*hardware.items(), *versions.items(), ("model", repr(layer))]),
        table(([row.get(name, "" if name == "reason" else None) for name in columns] for row in rows), columns),
    ]
    if facts["verdicts"]:
        parts.append(table((row.values() for row in facts["verdicts"]), list(facts["verdicts"][0])))
    report(args, facts, "\n\n".join(parts + ["These are CPU times, and say nothing about a GPU."] * args.cpu))


if __name__ == "__main__":
    main()
