"""How time and memory grow with the work, and how near the hot loop runs to the machine's limit.

python benchmarks/scaling.py [WORKLOAD.npz]

Each case runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np
from harness import milliseconds, print_hardware, print_row, seconds
from workloads import Workload, load_workload

import slca_sim as slca
from slca_sim.backends.numba import simd
from slca_sim.backends.numba.matrices import Matrix, Product
from slca_sim.backends.numba.product import product
from slca_sim.backends.numba.structs import Packed, unpacker

SMALL = (
    "import numpy as np, slca_sim as s; s.simulate(s.Layer(np.eye(4).reshape(2, 2, 4), 1.0), [3, 4, 0.3, 0.4], 10.0)"
)


def dense(work: Workload, samples: int = 256, neurons: int | None = None, steps: int = 400) -> Callable[[], object]:
    """More neurons are random orthonormal groups, which are mostly silent, as most of a larger basis would be."""
    groups, members, features = work.basis.shape
    extra = np.random.default_rng(0).standard_normal(
        ((neurons or 0) // members - groups if neurons else 0, features, members), np.float32
    )
    basis = np.concatenate([work.basis, np.linalg.qr(extra)[0].swapaxes(1, 2)])
    x = work.x[np.arange(samples) % len(work.x)]
    options = {"method": "euler", "dt": 0.025, "save_at": 1, "record": "u", "backend": "numba"}
    return lambda: slca.simulate(slca.Layer(basis, work.lam), x, 0.025 * steps, **options)


def long_gradient(work: Workload) -> Callable[[], object]:
    return lambda: slca.basis_gradient(work.layer(), work.x, steps=1000, dt=0.025, backend="numba")


def image(work: Workload, side: int) -> Callable[[], object]:
    """The shipped first layer on a sheet of digits."""
    layer = slca.load_model("mnist-lch").layers[0]
    count = -(-side // 28)
    sheet = (
        slca.load_data("digits")[: count**2]
        .reshape(count, count, 28, 28)
        .swapaxes(1, 2)
        .reshape(28 * count, -1)[:side, :side]
    )
    return lambda: slca.simulate(layer, sheet, 1.0, method="euler", dt=0.01, save_at=1, record="u", backend="numba")


def measure(case: Callable[[Workload], Callable[[], object]], work: Workload) -> tuple[float, float]:
    return seconds(case(work), 3), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


unpack = unpacker(Product)


@numba.njit
def repeat_product(words: np.ndarray, like: np.ndarray, repeats: int) -> None:
    job = unpack(words, 0, like)
    for _ in range(repeats):
        product(
            (job.c, job.c_rows), (job.a, job.a_rows, job.a_cols), (job.b, job.b_rows), job.rows, job.terms, job.width
        )


@numba.njit
def repeat_fma(words: np.ndarray, like: np.ndarray, repeats: int) -> float:
    """Twelve independent chains of multiply-adds in registers: all that the core can do."""
    data = unpack(words, 0, like).b
    s = simd.load(data, 0)
    load = simd.load
    a = load(data, 1)
    b = load(data, 2)
    c = load(data, 3)
    d = load(data, 4)
    e = load(data, 5)
    f = load(data, 6)
    g = load(data, 7)
    h = load(data, 8)
    i = load(data, 9)
    j = load(data, 10)
    k = load(data, 11)
    m = load(data, 12)
    for _ in range(repeats):
        a = simd.fma(s, s, a)
        b = simd.fma(s, s, b)
        c = simd.fma(s, s, c)
        d = simd.fma(s, s, d)
        e = simd.fma(s, s, e)
        f = simd.fma(s, s, f)
        g = simd.fma(s, s, g)
        h = simd.fma(s, s, h)
        i = simd.fma(s, s, i)
        j = simd.fma(s, s, j)
        k = simd.fma(s, s, k)
        m = simd.fma(s, s, m)
    return simd.total(a + b + c + d + e + f + g + h + i + j + k + m)


def product_rate(rows: int, terms: int, width: int, loop: Callable[..., object] = repeat_product) -> float:
    """GFLOP/s on one core."""
    c, a, b = (Matrix.of(np.full(shape, 1e-3), np.float32) for shape in ((rows, width), (rows, terms), (terms, width)))
    job = Packed(np.float32, Product(*c, *a, rows, np.arange(terms), *b, terms, width, False, None))
    repeats = 2**31 // (rows * terms * width)
    return 2e-9 * repeats * rows * terms * width / seconds(lambda: loop(job.words, np.empty(0, np.float32), repeats), 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", type=Path)
    work = load_workload(parser.parse_args().workload)
    neurons = work.basis.shape[0] * work.basis.shape[1]
    cases = {
        f"256 samples, {neurons:,} neurons, 400 Euler steps": dense,
        "1 sample": partial(dense, samples=1),
        "2,560 samples": partial(dense, samples=2560),
        f"{10 * neurons:,} neurons": partial(dense, neurons=10 * neurons),
        "4,000 steps": partial(dense, steps=4000),
        "50,000 neurons, 16 samples": partial(dense, neurons=50_000, samples=16),
        "gradient of 1,000 steps": long_gradient,
    } | {f"convolution, one {side}×{side} image, 100 steps": partial(image, side=side) for side in (64, 128, 256, 512)}
    print_hardware()
    print_row("Case", "Time", "Peak memory of the process", header=True)
    for name, case in cases.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            duration, memory = pool.submit(measure, case, work).result()
        print_row(name, milliseconds(duration), f"{memory:,.0f} MB")
    started = seconds(lambda: subprocess.run([sys.executable, "-c", SMALL], check=True), 3)
    print(f"\nA new process that imports the package and runs a small simulation: {started:.2f} s\n")

    peak = product_rate(1, 12, simd.lane_count(np.float32), repeat_fma)
    shapes = {
        "working set, 80 rows of 128": (1, 80, 128),
        "working set, 160 rows of 256": (1, 160, 256),
        "dense, 64 samples of 1,024 neurons": (64, 1024, 1024),
    }
    print_row("Hot loop, one core, float32", "GFLOP/s", f"Share of the limit of {peak:.0f}", header=True)
    for name, shape in shapes.items():
        rate = product_rate(*shape)
        print_row(name, f"{rate:.0f}", f"{rate / peak:.0%}")


if __name__ == "__main__":
    main()
