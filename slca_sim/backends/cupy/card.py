"""The current CUDA device: its limits, and copies to and from it."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from slca_sim.backends.cupy.keeping import Built, Store
from slca_sim.backends.cupy.layout import MOST_THREADS, divided_up, rounded_up
from slca_sim.errors import ResourceError

# CuPy's classes, which can't be named where CuPy is not installed.
DeviceArray: TypeAlias = Any
MemoryPool: TypeAlias = Any

OUT_OF_MEMORY = 2  # the `status` of an error of CUDA's runtime or driver


class Card:
    def __init__(self) -> None:
        import cupy

        self.cupy: ModuleType = cupy
        attributes = cupy.cuda.Device().attributes
        self.warp: int = attributes["WarpSize"]
        self.most_threads: int = min(MOST_THREADS, attributes["MaxThreadsPerBlock"])
        self.shared_bytes: int = attributes["MaxSharedMemoryPerBlockOptin"]
        self.processors: int = attributes["MultiProcessorCount"]
        self._store = Store()

    @cached_property
    def description(self) -> dict[str, object]:
        """Asked once, since the driver takes milliseconds over it."""
        cuda = self.cupy.cuda
        properties = cuda.runtime.getDeviceProperties(cuda.Device().id)
        major, rest = divmod(cuda.runtime.driverGetVersion(), 1000)  # 12040 is 12.4
        return {
            "gpu": properties["name"].decode(),
            "gpu_memory": properties["totalGlobalMem"],
            "cuda_driver": f"{major}.{rest // 10}",
        }

    def threads(self, tasks: int) -> int:
        """Whole warps, as few as finish the tasks in the fewest rounds."""
        rounds = divided_up(tasks, self.most_threads)
        return rounded_up(divided_up(tasks, rounds), self.warp)

    def free_bytes(self) -> int:
        """What CuPy's pool can still hand out, within any limit that the user has set on it."""
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def upload(self, array: np.ndarray) -> DeviceArray:
        """A copy in C order, since kernels ignore strides."""
        return self.cupy.array(array, order="C")

    @staticmethod
    def download(array: DeviceArray) -> np.ndarray:
        return array.get()

    def kept(self, name: Hashable, source: np.ndarray, build: Callable[[], Built]) -> Built:
        """What `build` makes of the host's array `source`, from an earlier call if that had the same values.

        `name` must cover all else that it depends on. The result is shared, so it must never be written to.
        """
        return self._store.get(name, source, build)

    def release(self) -> None:
        """Give back all memory that no job is using."""
        self._store.clear()
        self.cupy.get_default_memory_pool().free_all_blocks()

    @contextmanager
    def memory_guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (isinstance(error, self.cupy.cuda.memory.OutOfMemoryError) or _lacks_memory(error)):
                raise
            self._store.clear()
            raise ResourceError(
                f"backend: the GPU has too little free memory for this model ({error}). "
                "Free some, use dtype='float32', or use backend='numba'."
            ) from None


def current_card() -> Card:
    """One object for each device, for the life of the process."""
    import cupy

    return _card_of(cupy, cupy.cuda.Device().id)


@cache
def _card_of(cupy: ModuleType, device: int) -> Card:
    return Card()


def _lacks_memory(error: Exception) -> bool:
    """For what CUDA allocates outside CuPy's pool: pinned memory, a stream, or a kernel's code."""
    return getattr(error, "status", None) == OUT_OF_MEMORY


class _Download(NamedTuple):
    array: DeviceArray  # held, so that its memory is not handed out again meanwhile
    pinned: np.ndarray
    destination: np.ndarray


class BackgroundDownloads:
    """Copies results to the host on a stream of its own, through pinned memory, while the next ones are computed."""

    def __init__(self, card: Card) -> None:
        self._stream = card.cupy.cuda.Stream(non_blocking=True)
        self._started: list[_Download] = []

    def start(self, array: DeviceArray, destination: np.ndarray) -> None:
        """The work that fills `array` must have finished, and none may change it before `finish`."""
        import cupyx

        try:
            pinned = cupyx.empty_pinned(array.shape, array.dtype)
        except RuntimeError as error:
            if not _lacks_memory(error):
                raise
            # Pinned memory only saves time. Earlier copies go first, since they may have the same destination.
            self.finish()
            destination[...] = array.get()
            return
        self._started.append(_Download(array, pinned, destination))
        array.get(stream=self._stream, out=pinned, blocking=False)

    def finish(self) -> None:
        if not self._started:
            return
        self._stream.synchronize()
        for download in self._started:
            download.destination[...] = download.pinned
        self._started.clear()
