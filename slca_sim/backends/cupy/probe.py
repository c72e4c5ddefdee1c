"""Whether the GPU can be used, and if not, why. Each step needs only what the ones before it have shown."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from slca_sim.backends import paths
from slca_sim.backends.cupy.backend import CupyBackend
from slca_sim.backends.numpy.stepper import NumpyStepper
from slca_sim.backends.protocol import Leg, State, Stepper
from slca_sim.errors import BackendError
from slca_sim.integrators.control import Control
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.model.experiment import Experiment
from slca_sim.model.layers import Layer

INSTALL = 'pip install "cupy-cuda13x[ctk]", or "cupy-cuda12x[ctk]" with a CUDA 12 driver (the extras cuda13 and cuda12)'
DRIVER = "Check nvidia-smi and CUDA_VISIBLE_DEVICES; install NVIDIA's driver, and the CuPy for its CUDA version"
REPORT = "Please report this, with the output of `slca info`"
FORKED = (
    "This process was forked after CUDA had started, and CUDA does not survive a fork. "
    "Start workers with multiprocessing.get_context('spawn')."
)
FORKED_BY_OTHERS = "If this process was forked after another library had started CUDA, start workers with 'spawn'"
NOT_INITIALISED = 3  # the `status` of CUDA's error in such a process
DETAIL_LENGTH = 200  # characters of another library's message


class Trial(NamedTuple):
    dtype: str
    threshold: str
    control: Control
    tolerance: float


# Adaptive steps differ from the reference's within their tolerance, by rounding or through a working set.
TRIALS = (
    Trial("float32", "soft", Control(TABLEAUS["rk23"], rtol=1e-4), 1e-3),
    Trial("float64", "scad", Control(TABLEAUS["heun"], dt=0.1), 1e-10),
)


class _Verdict(NamedTuple):
    obstacle: str | None
    process: int  # that reached it


def obstacle() -> str | None:
    """What stands in the way and what to do about it, or None once a tiny problem has matched the reference."""
    verdict = _verdict()
    return verdict.obstacle or (None if verdict.process == os.getpid() else FORKED)


@cache
def _verdict() -> _Verdict:
    try:
        check_installation()
        with _failing_as("The GPU failed on a test problem", REPORT):
            match_reference(CupyBackend())
    except BackendError as error:
        return _Verdict(str(error), os.getpid())
    return _Verdict(None, os.getpid())


@contextmanager
def _failing_as(fault: str, remedy: str) -> Iterator[None]:
    # A broken installation can raise anything, from ImportError to OSError to CUDA's own errors.
    try:
        yield
    except Exception as error:
        if type(error).__name__.startswith("CUDA") and getattr(error, "status", None) == NOT_INITIALISED:
            remedy = FORKED_BY_OTHERS
        lines_with_words = (line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line)))
        detail = next(lines_with_words, "")[:DETAIL_LENGTH]
        raise BackendError(f"{fault} ({type(error).__name__}: {detail}). {remedy}.") from None


def _installed_cupy() -> ModuleType | None:
    try:
        import cupy
    except ModuleNotFoundError as error:
        if error.name != "cupy":
            raise
        return None
    return cupy


def check_installation() -> None:
    """Raise a `BackendError` unless CuPy can compute on a card. None of our own kernels is tried."""
    with _failing_as("CuPy can't be imported", f"Install it: {INSTALL}"):
        cupy = _installed_cupy()
    if cupy is None:
        raise BackendError(f"CuPy is not installed. Install it: {INSTALL}.")
    with _failing_as("CuPy finds no working NVIDIA driver or no GPU", DRIVER):
        if not cupy.cuda.runtime.getDeviceCount():
            raise RuntimeError("there are 0 devices")
        card = CupyBackend().card
    with _failing_as("The GPU can't be used", "Check with nvidia-smi whether another process holds it"):
        ones = card.upload(np.ones((2, 2), np.float32))
    with _failing_as("CuPy can't compile kernels: NVRTC or CUDA's headers are missing", f"Install them: {INSTALL}"):
        cupy.cuda.nvrtc.getVersion()
        card.download(ones + ones)
    with _failing_as("CuPy can't use cuBLAS", f"Install it: {INSTALL}"):
        card.download(ones @ ones)


def match_reference(backend: CupyBackend) -> None:
    """Both paths in both dtypes, with a closed form and a table, and with blocks of several warps."""
    random = np.random.default_rng(0)
    basis = random.standard_normal((50, 3, 8)) / 12
    x = random.standard_normal((2, 8))
    for dtype, threshold, control, tolerance in TRIALS:
        experiment = Experiment(Layer(basis, lam=0.1, threshold=threshold), x, dtype)
        expected = _trajectory(NumpyStepper(control), experiment)
        for path in (paths.GPU_BLOCK, paths.GPU_ARRAY):
            found = _trajectory(backend.stepper(path, control), experiment)
            error = np.abs(found - expected).max()
            if not error <= tolerance * np.abs(expected).max():
                raise ArithmeticError(f"the {path.name} path differs from the reference by {error:.1e} in {dtype}")


def _trajectory(stepper: Stepper, experiment: Experiment) -> np.ndarray:
    state = State.start(np.zeros((experiment.samples, experiment.ideal.size), experiment.dtype))
    times = np.array([0.45, 1.0])  # within a step, and at the end of one
    state.next_step[:] = 0.1
    out = np.empty((len(times), *state.u.shape), experiment.dtype)
    stepper.advance(next(experiment.segments(0.0, 1.0)), state, Leg(1.0, times, out))
    return out
