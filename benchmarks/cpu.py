"""The Numba back end against its peers: python benchmarks/cpu.py [WORKLOAD.npz ...]

Both sides are warm and use every core, and must agree before they are timed. slca_sim is called through its public
functions, and builds its layer and every matrix anew in each call. The peers come with `pip install ".[bench]"`.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import peers
from harness import (
    REFERENCE_SAMPLES,
    Workload,
    fastest,
    load_workload,
    milliseconds,
    print_hardware,
    print_row,
    require_agreement,
    seconds,
)

import slca_sim as slca
from slca_sim.machine import thread_count
from slca_sim.model.layers import population_of

Result = tuple[float, str, float]  # our time, the peer's form, and its time
OURS, THEIRS = 15, 3  # timed calls
ERROR = 3e-4
GAP = 1e-5
TOLERANCES = [10 ** (-step / 8) for step in range(16, 57)]  # each side gets the loosest that meets the error
EULER = {"method": "euler", "dt": 0.025, "backend": "numba"}


def on_host(function: Callable[..., Any], *arguments: Any) -> Callable[[], np.ndarray]:
    return lambda: np.asarray(function(*arguments))


def race(ours: Callable[[], np.ndarray], forms: dict[str, Callable[[], np.ndarray]], tolerance: float) -> Result:
    expected = ours()
    for name, form in forms.items():
        require_agreement(name, expected, form(), tolerance)
    return seconds(ours, OURS), *fastest(forms, THEIRS)


def euler(work: Workload, lam: float | None = None) -> Result:
    arguments = (work.basis, work.x, work.layer(lam).lam, 400, EULER["dt"])
    forms = {f"JAX ({form})": on_host(peers.jax_euler, *arguments, form) for form in peers.FORMS}
    return race(lambda: slca.simulate(work.layer(lam), work.x, 10.0, save_at=1, record="u", **EULER).u, forms, 1e-4)


def accurate(work: Workload) -> Result:
    def ours(method: str, x: np.ndarray, rtol: float) -> np.ndarray:
        options = {"method": method, "rtol": rtol, "save_at": work.times, "record": "u", "backend": "numba"}
        return slca.simulate(work.layer(), x, work.times[-1], **options).u

    def theirs(solver: str, form: str, x: np.ndarray, rtol: float) -> np.ndarray:
        return np.asarray(peers.diffrax_solve(work.basis, x, work.lam, work.times, rtol, solver, form))

    def tuned(solve: Callable[[np.ndarray, float], np.ndarray], rtol: float) -> Callable[[], np.ndarray]:
        if work.error(solve(work.x, rtol)) > 1.1 * ERROR:
            raise SystemExit("a solver misses the error on the whole batch that it met on the reference samples")
        return partial(solve, work.x, rtol)

    def loosest(solve: Callable[[np.ndarray, float], np.ndarray]) -> float:
        return next(rtol for rtol in TOLERANCES if work.error(solve(work.x[:REFERENCE_SAMPLES], rtol)) <= ERROR)

    mine = {method: tuned(partial(ours, method), loosest(partial(ours, method))) for method in ("rk23", "rk45")}
    first = next(iter(peers.FORMS))
    rtols = {solver: loosest(partial(theirs, solver, first)) for solver in ("Heun", "Bosh3", "Tsit5")}
    # The best solver and the best form of the product are found in turn, which spares most of the compiling.
    solver = fastest({solver: tuned(partial(theirs, solver, first), rtol) for solver, rtol in rtols.items()}, 1)[0]
    forms = {f"diffrax ({solver}, {form})": tuned(partial(theirs, solver, form), rtols[solver]) for form in peers.FORMS}
    return fastest(mine, OURS)[1], *fastest(forms, THEIRS)


def steady(work: Workload) -> Result:
    """skglm solves one sample at a time on one core. It is timed on 32, and credited with perfect scaling."""
    few = work.x[:32]
    code = slca.encode(work.layer(), work.x, tol=GAP, backend="numba")
    population = population_of(work.layer(), work.x.shape[1:], np.float64)
    for tol in (10 ** (-step / 2) for step in range(8, 25)):
        a = peers.skglm_solve(work.basis, few, work.lam, tol)
        energy, gap, _ = population.certificate(a.reshape(len(few), -1), few)
        if gap.max() <= GAP:
            break
    require_agreement("skglm", code.energy[: len(few)], energy, GAP)
    ours = seconds(lambda: slca.encode(work.layer(), work.x, tol=GAP, backend="numba"), OURS)
    theirs = seconds(lambda: peers.skglm_solve(work.basis, few, work.lam, tol), THEIRS)
    return ours, "skglm (GroupBCD)", theirs * len(work.x) / len(few) / thread_count()


def gradient(work: Workload) -> Result:
    forms = {
        f"jax.grad ({form})": on_host(peers.jax_gradient, work.basis, work.x, work.lam, 60, 1 / 30, form)
        for form in peers.FORMS
    }
    # The derivative jumps at the threshold, so a crossing that rounding moves by one step shows here.
    return race(lambda: slca.basis_gradient(work.layer(), work.x, steps=60, dt=1 / 30, backend="numba")[1], forms, 5e-3)


def logged(work: Workload) -> Result:
    def run(**options: Any) -> slca.Run:
        return slca.simulate(work.layer(), work.x[:8], 10.0, save_at="steps", **EULER, **options)

    with tempfile.TemporaryDirectory() as folder:
        names = (Path(folder) / f"{index}.h5" for index in range(1000))
        stored = run(out=next(names))
        require_agreement("the stored run", run().u, stored.u[:], 1e-6)
        as_many = np.ones(stored.path.stat().st_size // 4, np.float32)

        def plain() -> None:
            run()
            with h5py.File(next(names), "w") as file:
                file["u"] = as_many

        return seconds(lambda: run(out=next(names)), OURS), "unlogged, plus a plain h5py write", seconds(plain, OURS)


def convolution() -> Result:
    shipped = slca.load_model("mnist-lch").layers[0]
    x = slca.load_data("digits")[:32, :, :, None]
    geometry = {"stride": shipped.stride, "padding": shipped.padding}
    dt = slca.simulate(shipped, x[:1], 0.0, method="euler").config["dt"]

    def ours() -> np.ndarray:
        layer = slca.ConvLayer(shipped.basis, shipped.lam, **geometry)
        return slca.simulate(layer, x, 400 * dt, save_at=1, record="u", **EULER | {"dt": dt}).u

    return race(ours, dict(peers.convolutions(shipped.basis, x, shipped.lam, **geometry, steps=400, dt=dt)), 1e-4)


JOBS: dict[str, tuple[str, Callable[[Workload], Result]]] = {
    "euler": ("400 Euler steps", euler),
    "crowded": ("400 Euler steps, lam = 0.1", partial(euler, lam=0.1)),
    "accurate": ("21 save times, error ≤ 3e-4", accurate),
    "encode": ("encode to a gap of 1e-5", steady),
    "logged": ("every step of 8 samples to HDF5", logged),
    "gradient": ("gradient of 60 Euler steps", gradient),
}


def report(job: str, problem: str, result: Result) -> None:
    ours, peer, theirs = result
    print_row(
        job, problem, milliseconds(ours), peer, milliseconds(theirs), f"{theirs / ours:.{1 + (theirs < 2 * ours)}f}×"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", type=Path, help="by default, one is made from the shipped digits")
    parser.add_argument(
        "--only", nargs="+", choices=[*JOBS, "conv"], default=[*JOBS, "conv"], help="run only these jobs"
    )
    arguments = parser.parse_args()
    workloads = [load_workload(path) for path in arguments.workloads or [None]]
    print_hardware()
    print_row("Job", "Workload", "slca_sim", "Peer, in its best form", "Peer's time", "Speed-up", header=True)
    for name, (title, job) in JOBS.items():
        for work in workloads if name in arguments.only else ():
            report(title, work.name, job(work))
    if "conv" in arguments.only:
        report("400 Euler steps of a convolution", "mnist-lch's lowest layer", convolution())


if __name__ == "__main__":
    main()
