"""Races on a photograph: python benchmarks/convolution.py [--only steady|trajectory] [--size 256]

The steady state runs against SPORCO, and the trajectory against lca-pytorch. Both use a learned dictionary of 36
kernels that comes with SPORCO. Each side is warm and has all the cores, and the two must agree before they are timed.
"""

import argparse
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
from convolution_peers import Admm, LcaPytorch, sporco_kernels
from harness import milliseconds, print_hardware, print_row, relative_difference, require_agreement, seconds

import slca_sim as slca

SIZE = 256
LAM = 0.05
PHOTO = 2  # of the shipped ones: the man with a camera
SMOOTHING = 10.0  # the weight of the gradient in the low pass that is taken away

EXCESS = 1e-3  # over the least energy, relative
LEAST_ENERGY_TOL = 1e-5
TOLS = (0.5, 0.3, 0.2, 0.15, 0.1, 0.05, 0.03, 0.02, 0.01, 0.003, EXCESS)  # the last one certifies it
RHOS = (2.0, 1.5, 3.0, None)  # the likeliest first, since it limits the iterations of the others
MOST_ITERATIONS = 300
STEADY_AGREEMENT = 3e-2  # of the reconstructions; the codes of such alike kernels are far less well determined

STEPS = 100
DT = 0.01  # lca-pytorch's default
WARMING_STEPS = 2
TRAJECTORY_AGREEMENT = 1e-4

OUR_REPEATS = 5
SPORCO_REPEATS = 3
HOW_TO_GET = {
    "sporco": "pip install sporco",
    "lcapt": "pip install git+https://github.com/lanl/lca-pytorch.git",
}


def photograph(size: int) -> np.ndarray:
    """The middle of a shipped photograph, less its Tikhonov low pass, as is usual in convolutional sparse coding."""
    photo = slca.load_data("photos")[PHOTO].astype(np.float64)
    down, across = (np.sin(np.pi * np.fft.fftfreq(length)) for length in photo.shape)
    squared_gradient = 4 * np.add.outer(down**2, across**2)
    detail = photo - np.fft.ifft2(np.fft.fft2(photo) / (1 + SMOOTHING * squared_gradient)).real
    if not size <= min(photo.shape):
        raise SystemExit(f"--size must be at most {min(photo.shape)}")
    top, left = ((length - size) // 2 for length in photo.shape)
    return detail[top : top + size, left : left + size].astype(np.float32)


def odd_kernels(basis: np.ndarray) -> np.ndarray:
    """Without their last row and column, and of unit length, as lca-pytorch needs them."""
    cut = basis[:, :, :-1, :-1]
    return cut / np.sqrt(np.square(cut).sum(axis=(2, 3, 4), keepdims=True))


class Judge:
    """Scores a periodic code by FFTs in float64, so by neither side's own arithmetic."""

    def __init__(self, basis: np.ndarray, x: np.ndarray) -> None:
        self.x = x
        self.spectra = np.fft.rfft2(basis[:, 0, :, :, 0].astype(np.float64), x.shape)

    def reconstruction(self, a: np.ndarray) -> np.ndarray:
        maps = np.moveaxis(a[..., 0], 2, 0).astype(np.float64, order="C")
        return np.fft.irfft2((np.fft.rfft2(maps) * self.spectra).sum(axis=0), self.x.shape)

    def energy(self, a: np.ndarray) -> float:
        return 0.5 * np.square(self.x - self.reconstruction(a)).sum() + LAM * np.abs(a).sum(dtype=np.float64)


def encode(basis: np.ndarray, x: np.ndarray, tol: float) -> np.ndarray:
    layer = slca.ConvLayer(basis, LAM, boundary="periodic")
    return slca.encode(layer, x, tol=tol, backend="numba", progress=False).a[0]


def quickest_admm(basis: np.ndarray, x: np.ndarray, judge: Judge, target: float) -> tuple[Admm, int, np.ndarray]:
    """The policy for `rho` that reaches the target energy in the fewest iterations, those, and its code."""
    best = None
    most = MOST_ITERATIONS
    for rho in RHOS:
        admm = Admm(basis, x, LAM, rho)
        a, iterations = admm.solve(most, is_done=lambda a: judge.energy(a) <= target)
        if judge.energy(a) <= target:
            best = (admm, iterations, a)
            most = iterations - 1
    if best is None:
        raise SystemExit(f"SPORCO did not reach the energy in {MOST_ITERATIONS} iterations, so it is not timed")
    return best


def race_to_steady_state(basis: np.ndarray, x: np.ndarray) -> None:
    judge = Judge(basis, x)
    target = (1 + EXCESS) * judge.energy(encode(basis, x, LEAST_ENERGY_TOL))
    loosest = next(tol for tol in TOLS if judge.energy(encode(basis, x, tol)) <= target)
    admm, iterations, their_code = quickest_admm(basis, x, judge, target)
    theirs = judge.reconstruction(their_code)
    ours = {tol: judge.reconstruction(encode(basis, x, tol)) for tol in (loosest, EXCESS)}
    for reconstruction in ours.values():
        require_agreement("SPORCO", reconstruction, theirs, STEADY_AGREEMENT)

    their_time = seconds(partial(admm.solve, iterations), SPORCO_REPEATS)
    peer = f"SPORCO (ADMM, {admm.name}, {iterations} iterations)"
    for tol, reconstruction in ours.items():
        job = f"steady state, {'certified' if tol == EXCESS else 'to the same energy'} (tol={tol:g})"
        our_time = seconds(partial(encode, basis, x, tol), OUR_REPEATS)
        report(job, our_time, peer, their_time, relative_difference(reconstruction, theirs))


def simulate(basis: np.ndarray, x: np.ndarray, steps: int) -> np.ndarray:
    layer = slca.ConvLayer(basis, LAM, padding=basis.shape[2] // 2, boundary="zeros")
    t_end = steps * DT
    options = {"method": "euler", "dt": DT, "save_at": [t_end], "record": "u", "backend": "numba", "progress": False}
    return slca.simulate(layer, x, t_end, **options).u[-1, 0]


def race_along_trajectory(basis: np.ndarray, x: np.ndarray, steps: int) -> None:
    """The peer is slow, so its one timed run also gives the result that is compared."""
    peer = LcaPytorch(basis, x, LAM, DT)
    peer.simulate(WARMING_STEPS)
    start = time.perf_counter()
    theirs = peer.simulate(steps)
    their_time = time.perf_counter() - start
    ours = simulate(basis, x, steps)
    require_agreement("lca-pytorch", ours, theirs, TRAJECTORY_AGREEMENT)
    our_time = seconds(partial(simulate, basis, x, steps), OUR_REPEATS)
    report(
        f"{steps} Euler steps", our_time, "lca-pytorch (channels last)", their_time, relative_difference(ours, theirs)
    )


def report(job: str, our_time: float, peer: str, their_time: float, difference: float) -> None:
    speed_up = f"{their_time / our_time:.1f}×"
    print_row(job, milliseconds(our_time), peer, milliseconds(their_time), speed_up, f"{difference:.1e}")


def is_installed(module: str, skipped: str) -> bool:
    found = find_spec(module) is not None
    if not found:
        print(f"Skipping {skipped}. Get it with: {HOW_TO_GET[module]}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=("steady", "trajectory"), help="run one race (default: both)")
    parser.add_argument("--size", type=int, default=SIZE, help=f"of the square image (default: {SIZE})")
    parser.add_argument("--steps", type=int, default=STEPS, help=f"of the trajectory (default: {STEPS})")
    arguments = parser.parse_args()
    if not is_installed("sporco", "both races, whose kernels come with SPORCO"):
        return
    basis = sporco_kernels()
    x = photograph(arguments.size)

    print_hardware()
    print_row("Job", "slca_sim", "Peer, in its best form", "Peer's time", "Speed-up", "Difference", header=True)
    if arguments.only != "trajectory":
        race_to_steady_state(basis, x)
    if arguments.only != "steady" and is_installed("lcapt", "the race against lca-pytorch"):
        race_along_trajectory(odd_kernels(basis), x, arguments.steps)


if __name__ == "__main__":
    main()
