"""Facts about the host: its processor, its cores, and its free memory and disk."""

import contextlib
import os
import platform
import shutil
from functools import cache
from pathlib import Path

from slca_sim import checks
from slca_sim.errors import ArgumentError, ResourceError

MOST_THREADS = 4096
SURE_TO_FIT_BYTES = 2**26  # below this, asking the system would cost more than the work


@cache
def cpu_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def thread_count(threads: int | None = None) -> int:
    """`threads` if given, else what the environment asks for, else every core that this process may use."""
    if threads is not None:
        return checks.integer("threads", threads, at_most=MOST_THREADS)
    for name in ("SLCA_NUM_THREADS", "NUMBA_NUM_THREADS"):
        if value := os.environ.get(name):
            if not value.strip().isdecimal() or int(value) < 1:
                raise ArgumentError(f"{name} must be a whole number of at least 1, not {value!r}")
            return int(value)
    return core_count()


def core_count() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """Bytes that can be taken without swapping, within a container's limit if there is one."""
    import psutil

    available = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        available = min(available, limit - psutil.Process().memory_info().rss)
    return available


def describe_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} PB"


def require_memory(needed: float, subject: str, advice: str) -> None:
    """Refuse work that can't fit, before anything is allocated for it. `subject` starts the message."""
    if needed < SURE_TO_FIT_BYTES:
        return
    free = free_memory()
    if needed > free:
        raise ResourceError(
            f"{subject} needs {describe_bytes(needed)} of memory, but {describe_bytes(free)} is free. {advice}"
        )


def require_disk(needed: float, folder: Path, subject: str, advice: str) -> None:
    """Refuse a file that can't fit in `folder`, before any of it is written."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise ResourceError(
            f"{subject} needs about {describe_bytes(needed)}, but its disk has {describe_bytes(free)} free. {advice}"
        )
