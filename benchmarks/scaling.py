"""How time and memory grow with the work, and how near the hot loop runs to the machine's limit.

python benchmarks/scaling.py [WORKLOAD.npz]

Each case runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import math
import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from harness import milliseconds, print_hardware, print_row, seconds
from workloads import Workload, load_workload

import slca_sim as slca
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.linalg.multiply import Multiplication, unpack_multiplication
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.runtime.jit import inlined, kernel
from slca_sim.backends.numba.runtime.simd import Vector, fma, load, numbers_per_vector, total
from slca_sim.backends.numba.runtime.structs import Packed, Prototype, Reals, Words

DT = 0.025
DIGIT_SIDE = 28
CHAINS = 12  # in `repeat_fma`
TIMED_MULTIPLY_ADDS = 2**31
RSS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e3


def dense(work: Workload, samples: int = 256, neurons: int | None = None, steps: int = 400) -> Callable[[], object]:
    """More neurons are random orthonormal groups, which are mostly silent, as most of a larger basis would be."""
    groups, members, features = work.basis.shape
    extra_groups = neurons // members - groups if neurons else 0
    extra = np.random.default_rng(0).standard_normal((extra_groups, features, members), np.float32)
    basis = np.concatenate([work.basis, np.linalg.qr(extra)[0].swapaxes(1, 2)])
    x = work.x[np.arange(samples) % len(work.x)]
    options = {"method": "euler", "dt": DT, "save_at": 1, "record": "u", "backend": "numba"}
    return lambda: slca.simulate(slca.Layer(basis, work.lam), x, DT * steps, **options)


def long_gradient(work: Workload) -> Callable[[], object]:
    return lambda: slca.basis_gradient(work.layer(), work.x, steps=1000, dt=DT, backend="numba")


def image(work: Workload, side: int) -> Callable[[], object]:
    """The shipped first layer on a sheet of digits."""
    layer = slca.load_model("mnist-lch").layers[0]
    count = math.ceil(side / DIGIT_SIDE)
    grid = slca.load_data("digits")[: count**2].reshape(count, count, DIGIT_SIDE, DIGIT_SIDE)
    sheet = grid.swapaxes(1, 2).reshape(DIGIT_SIDE * count, -1)[:side, :side]
    return lambda: slca.simulate(layer, sheet, 1.0, method="euler", dt=0.01, save_at=1, record="u", backend="numba")


def measure(case: Callable[[Workload], Callable[[], object]], work: Workload) -> tuple[float, float]:
    """Seconds, and the process's peak memory in MB."""
    duration = seconds(case(work), 3)
    return duration, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_PER_MEGABYTE


@kernel
def repeat_product(words: Words, prototype: Prototype, repeats: np.ndarray) -> None:
    job = unpack_multiplication(words, 0, prototype)
    for _ in range(repeats[0]):
        product(job.out, job.left, job.columns, job.right, job.queue.length, job.terms, job.width)


@inlined
def _four_chains(data: Reals, first: int) -> tuple[Vector, ...]:
    return load(data, first), load(data, first + 1), load(data, first + 2), load(data, first + 3)


@inlined
def _advance(chains: tuple[Vector, ...], factor: Vector) -> tuple[Vector, ...]:
    return (
        fma(factor, factor, chains[0]),
        fma(factor, factor, chains[1]),
        fma(factor, factor, chains[2]),
        fma(factor, factor, chains[3]),
    )


@kernel
def repeat_fma(words: Words, prototype: Prototype, repeats: np.ndarray) -> None:
    """Independent chains of multiply-adds in registers: all that the core can do."""
    job = unpack_multiplication(words, 0, prototype)
    data = job.right.values
    factor = load(data, 0)
    first = _four_chains(data, 1)
    second = _four_chains(data, 5)
    third = _four_chains(data, 9)
    for _ in range(repeats[0]):
        first = _advance(first, factor)
        second = _advance(second, factor)
        third = _advance(third, factor)
    # Unless it is stored, the compiler drops the work.
    for chain in first + second + third:
        job.out.values[0] += total(chain)


def product_rate(rows: int, terms: int, width: int, loop: Callable[..., object] = repeat_product) -> float:
    """GFLOP/s on one core."""
    left = Matrix.of(np.full((rows, terms), 1e-3), np.float32)
    right = Matrix.of(np.full((terms, width), 1e-3), np.float32)
    job = Multiplication.of(left, right, width)
    job.out.values[:] = 0
    packed = Packed(np.float32, job)
    multiply_adds = rows * terms * width
    repeats = TIMED_MULTIPLY_ADDS // multiply_adds
    duration = seconds(lambda: loop(packed.words, np.empty(0, np.float32), np.array([repeats])), 5)
    return 2e-9 * repeats * multiply_adds / duration


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "workload", nargs="?", default="digits", help="a shipped name, or an .npz with basis, x and lam"
    )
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
    print()

    peak = product_rate(1, CHAINS, numbers_per_vector(np.float32), repeat_fma)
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
