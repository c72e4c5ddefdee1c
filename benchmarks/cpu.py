"""The Numba back end against its peers: python benchmarks/cpu.py [WORKLOAD ...]

Both sides are warm and use every core, and must agree before they are timed. slca_sim is called through its public
functions, and builds its layer and every matrix anew in each call. The peers come with `pip install ".[bench]"`.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import h5py
import numpy as np
import peers
from harness import fastest, milliseconds, print_hardware, print_row, require_agreement, seconds
from workloads import REFERENCE_SAMPLES, T_END, Workload, add_workloads, load_workload

import slca_sim as slca
from slca_sim.machine import thread_count
from slca_sim.model.layers import population_of

OUR_CALLS = 15  # that are timed
PEER_CALLS = 3
STEPS = 400
DT = T_END / STEPS
EULER = {"method": "euler", "dt": DT, "backend": "numba"}
EULER_AGREEMENT = 1e-4
GRADIENT_STEPS = 60
GRADIENT_DT = 1 / 30
# The derivative jumps at the threshold, so a crossing that rounding moves by one step shows in the gradient.
GRADIENT_AGREEMENT = 5e-3
ERROR = 3e-4
WHOLE_BATCH_ERROR = 1.1 * ERROR
RTOLS = [10 ** (-step / 8) for step in range(16, 57)]  # each side gets the loosest that meets the error
GAP = 1e-5
SKGLM_TOLS = [10 ** (-step / 2) for step in range(8, 25)]  # it gets the loosest that meets the gap
SKGLM_SAMPLES = 32
LOGGED_SAMPLES = 8
IMAGES = 32

Call: TypeAlias = Callable[[], np.ndarray]
Solve: TypeAlias = Callable[[np.ndarray, float], np.ndarray]  # x and rtol to u at the reference's times


class Result(NamedTuple):
    our_seconds: float
    peer: str  # in its best form
    peer_seconds: float


def on_host(function: Callable[..., object], *arguments: object) -> Call:
    return lambda: np.asarray(function(*arguments))


def race(ours: Call, forms: dict[str, Call], tolerance: float) -> Result:
    expected = ours()
    for name, form in forms.items():
        require_agreement(name, expected, form(), tolerance)
    return Result(seconds(ours, OUR_CALLS), *fastest(forms, PEER_CALLS))


def euler(work: Workload, lam: float | None = None) -> Result:
    def ours() -> np.ndarray:
        return slca.simulate(work.layer(lam), work.x, T_END, save_at=1, record="u", **EULER).u

    arguments = (work.basis, work.x, work.layer(lam).lam, STEPS, DT)
    forms = {f"JAX ({form})": on_host(peers.jax_euler, *arguments, form) for form in peers.FORMS}
    return race(ours, forms, EULER_AGREEMENT)


def loosest_rtol(work: Workload, solve: Solve) -> float:
    return next(rtol for rtol in RTOLS if work.error(solve(work.x[:REFERENCE_SAMPLES], rtol)) <= ERROR)


def on_whole_batch(work: Workload, solve: Solve, rtol: float) -> Call:
    if work.error(solve(work.x, rtol)) > WHOLE_BATCH_ERROR:
        raise SystemExit("a solver misses the error on the whole batch that it met on the reference samples")
    return partial(solve, work.x, rtol)


def accurate(work: Workload) -> Result:
    times = work.reference.times

    def ours(method: str, x: np.ndarray, rtol: float) -> np.ndarray:
        options = {"method": method, "rtol": rtol, "save_at": times, "record": "u", "backend": "numba"}
        return slca.simulate(work.layer(), x, times[-1], **options).u

    methods = {}
    for method in ("rk23", "rk45"):
        solve = partial(ours, method)
        methods[method] = on_whole_batch(work, solve, loosest_rtol(work, solve))
    forms = diffrax_forms(work)
    _, our_seconds = fastest(methods, OUR_CALLS)
    return Result(our_seconds, *fastest(forms, PEER_CALLS))


def diffrax_forms(work: Workload) -> dict[str, Call]:
    """The best solver in every form. The solver is chosen on one form, which spares most of the compiling."""

    def solve(solver: str, form: str, x: np.ndarray, rtol: float) -> np.ndarray:
        return np.asarray(peers.diffrax_solve(work.basis, x, work.lam, work.reference.times, rtol, solver, form))

    first_form = next(iter(peers.FORMS))
    rtols = {solver: loosest_rtol(work, partial(solve, solver, first_form)) for solver in ("Heun", "Bosh3", "Tsit5")}

    def call(solver: str, form: str) -> Call:
        return on_whole_batch(work, partial(solve, solver, form), rtols[solver])

    best, _ = fastest({solver: call(solver, first_form) for solver in rtols}, 1)
    return {f"diffrax ({best}, {form})": call(best, form) for form in peers.FORMS}


def steady(work: Workload) -> Result:
    """skglm solves one sample at a time on one core. It is timed on a few, and credited with perfect scaling."""

    def ours() -> slca.Code:
        return slca.encode(work.layer(), work.x, tol=GAP, backend="numba")

    few = work.x[:SKGLM_SAMPLES]
    population = population_of(work.layer(), work.x.shape[1:], np.float64)
    for tol in SKGLM_TOLS:
        theirs = partial(peers.skglm_solve, work.basis, few, work.lam, tol)
        certificate = population.certificate(theirs().reshape(len(few), -1), few)
        if certificate.gap.max() <= GAP:
            break
    require_agreement("skglm", ours().energy[: len(few)], certificate.energy, GAP)
    our_seconds = seconds(ours, OUR_CALLS)
    seconds_per_sample = seconds(theirs, PEER_CALLS) / len(few)
    return Result(our_seconds, "skglm (GroupBCD)", seconds_per_sample * len(work.x) / thread_count())


def gradient(work: Workload) -> Result:
    def ours() -> np.ndarray:
        return slca.basis_gradient(work.layer(), work.x, steps=GRADIENT_STEPS, dt=GRADIENT_DT, backend="numba")[1]

    arguments = (work.basis, work.x, work.lam, GRADIENT_STEPS, GRADIENT_DT)
    forms = {f"jax.grad ({form})": on_host(peers.jax_gradient, *arguments, form) for form in peers.FORMS}
    return race(ours, forms, GRADIENT_AGREEMENT)


def logged(work: Workload) -> Result:
    def run(out: Path | None = None) -> slca.Run:
        return slca.simulate(work.layer(), work.x[:LOGGED_SAMPLES], T_END, save_at="steps", out=out, **EULER)

    with tempfile.TemporaryDirectory() as folder:
        names = (Path(folder) / f"{index}.h5" for index in itertools.count())
        stored = run(next(names))
        require_agreement("the stored run", run().u, stored.u[:], 1e-6)
        as_large = np.ones(stored.path.stat().st_size // np.dtype(np.float32).itemsize, np.float32)

        def plain() -> None:
            run()
            with h5py.File(next(names), "w") as file:
                file["u"] = as_large

        our_seconds = seconds(lambda: run(next(names)), OUR_CALLS)
        return Result(our_seconds, "unlogged, plus a plain h5py write", seconds(plain, OUR_CALLS))


def convolution() -> Result:
    shipped = slca.load_model("mnist-lch").layers[0]
    x = slca.load_data("digits")[:IMAGES, :, :, None]
    dt = slca.simulate(shipped, x[:1], 0.0, method="euler").config["dt"]

    def ours() -> np.ndarray:
        layer = slca.ConvLayer(shipped.basis, shipped.lam, stride=shipped.stride, padding=shipped.padding)
        return slca.simulate(layer, x, STEPS * dt, save_at=1, record="u", **EULER | {"dt": dt}).u

    job = peers.ConvolutionJob(shipped.basis, x, shipped.lam, shipped.stride, shipped.padding, STEPS, dt)
    return race(ours, peers.convolutions(job), EULER_AGREEMENT)


JOBS: dict[str, tuple[str, Callable[[Workload], Result]]] = {
    "euler": ("400 Euler steps", euler),
    "crowded": ("400 Euler steps, lam = 0.1", partial(euler, lam=0.1)),
    "accurate": ("21 save times, error ≤ 3e-4", accurate),
    "encode": ("encode to a gap of 1e-5", steady),
    "logged": ("every step of 8 samples to HDF5", logged),
    "gradient": ("gradient of 60 Euler steps", gradient),
}


def report(job: str, problem: str, result: Result) -> None:
    speedup = result.peer_seconds / result.our_seconds
    decimals = 2 if speedup < 2 else 1
    our_time = milliseconds(result.our_seconds)
    peer_time = milliseconds(result.peer_seconds)
    print_row(job, problem, our_time, result.peer, peer_time, f"{speedup:.{decimals}f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_workloads(parser)
    parser.add_argument(
        "--only", nargs="+", choices=[*JOBS, "conv"], default=[*JOBS, "conv"], help="run only these jobs"
    )
    arguments = parser.parse_args()
    workloads = [load_workload(source) for source in arguments.workloads]
    print_hardware()
    print_row("Job", "Workload", "slca_sim", "Peer, in its best form", "Peer's time", "Speed-up", header=True)
    for name, (title, job) in JOBS.items():
        if name not in arguments.only:
            continue
        for work in workloads:
            report(title, work.name, job(work))
    if "conv" in arguments.only:
        report("400 Euler steps of a convolution", "mnist-lch's lowest layer", convolution())


if __name__ == "__main__":
    main()
