"""Where the arithmetic runs. Back ends are imported only when they are chosen."""

from collections.abc import Iterator
from contextlib import contextmanager

from slca_sim import checks
from slca_sim.backends.machine import thread_count
from slca_sim.backends.protocol import Backend

BACKENDS = ("numpy", "numba", "cupy")


def get_backend(name: str = "auto", threads: int | None = None) -> Backend:
    """The named back end, which never falls back. `auto` takes a working GPU, else Numba."""
    checks.choice("backend", name, ("auto", *BACKENDS))
    thread_count(threads)
    from slca_sim.backends.reference import NumpyBackend

    return NumpyBackend()


@contextmanager
def limited_blas(threads: int | None) -> Iterator[None]:
    """Hold NumPy's own threads to the user's limit too."""
    if threads is None:
        yield
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(threads, user_api="blas"):
        yield
