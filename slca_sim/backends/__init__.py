"""Where the arithmetic runs. Back ends are imported only when they are chosen."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from slca_sim import checks
from slca_sim.backends.protocol import Backend
from slca_sim.backends.workload import Job
from slca_sim.errors import BackendError
from slca_sim.machine import thread_count

BACKENDS = ("numpy", "numba", "cupy")


@dataclass(frozen=True)
class Availability:
    name: str
    reason: str | None  # why it can't be used, and what to do; None if it can
    hardware: dict[str, object]

    @property
    def available(self) -> bool:
        return self.reason is None


def check_backend(name: str, threads: int | None) -> None:
    checks.choice("backend", name, ("auto", *BACKENDS))
    thread_count(threads)


def get_backend(
    name: str = "auto", threads: int | None = None, *, reference_steps: bool = False, job: Job | None = None
) -> Backend:
    """The named back end, which never falls back. `auto` takes Numba, or a working GPU for a `job` that suits one.

    With `reference_steps`, it takes no path whose adaptive steps differ from NumPy's by more than rounding.
    """
    check_backend(name, threads)
    name = _automatic(job, thread_count(threads)) if name == "auto" else name
    if name == "cupy":
        from slca_sim.backends import cupy as gpu

        if reason := gpu.obstacle():
            raise BackendError(f"backend 'cupy' is not available: {reason}")
        return gpu.CupyBackend()
    if name == "numba":
        from slca_sim.backends.numba import NumbaBackend

        return NumbaBackend(thread_count(threads), reference_steps=reference_steps)
    from slca_sim.backends.numpy.backend import NumpyBackend

    return NumpyBackend()


def _automatic(job: Job | None, threads: int) -> str:
    """The count comes first, so that a job which stays on the CPU does not even import CuPy."""
    if job is None or not job.suits_the_card(threads) or find_spec("cupy") is None:
        return "numba"
    from slca_sim.backends import cupy as gpu

    if reason := gpu.obstacle():
        _announce_fallback(reason)
        return "numba"
    return "cupy"


@cache
def _announce_fallback(reason: str) -> None:
    """Once a process."""
    checks.warn(f"backend: using Numba, not the GPU. {reason} Pass backend='numba' to silence this.")


def list_backends() -> list[Availability]:
    """Try each back end."""
    result = []
    for name in BACKENDS:
        try:
            result.append(Availability(name, None, get_backend(name).hardware()))
        except BackendError as error:
            result.append(Availability(name, str(error).removeprefix(f"backend {name!r} is not available: "), {}))
    return result


@contextmanager
def limited_blas(threads: int | None) -> Iterator[None]:
    """Hold NumPy's own threads to the user's limit too."""
    if threads is None:
        yield
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(threads, user_api="blas"):
        yield
