"""The sole right to write a file, also on the file systems of clusters, some of which have no locks."""

import errno
import os
import socket
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from slca_sim import checks
from slca_sim.errors import FileError

if TYPE_CHECKING:
    from filelock import BaseFileLock

NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # how such a file system answers


class Claim:
    """A lock on `NAME.lock`, which the system releases if its holder dies.

    Without locks, that file names its holder's machine and process instead, and is passed over once that has died.
    """

    def __init__(self, path: Path) -> None:
        self._marker = _marker_of(path)
        self._lock: BaseFileLock | None = None
        _refuse_named_holder(path)
        try:
            if has_locks(path.parent):
                self._lock = _locked(path)
            else:
                self._marker.unlink(missing_ok=True)
                with open(self._marker, "x") as file:
                    file.write(f"{socket.gethostname()} {os.getpid()}")
        except FileExistsError:
            raise in_use(path) from None
        except FileError:
            raise
        except OSError as error:
            raise FileError(f"{path} can't be written: {error.strerror}") from error

    @classmethod
    def held(cls, path: Path) -> bool:
        """Whether a live process is writing `path`. Where that can't be told, it is assumed."""
        if not _marker_of(path).exists():
            return False
        try:
            _refuse_named_holder(path)
            if not _marker_of(path).stat().st_size and has_locks(path.parent):
                cls(path).release()
        except FileNotFoundError:
            return False
        except OSError:
            return True
        return False

    def release(self) -> None:
        with suppress(OSError):
            self._marker.unlink()
        if self._lock is not None:
            self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def in_use(path: Path, detail: str = "") -> FileError:
    return FileError(f"{path} is being written by another process, so it is left alone{detail}")


def has_locks(folder: Path) -> bool:
    """Whether to lock files in `folder`. The variable that turns HDF5's locks off turns ours off too."""
    if _locks_are_off():
        return False
    if os.name != "posix":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in NO_LOCKS
    return True


@cache
def warn_of_no_locks(folder: Path) -> None:
    """Once for each folder, and not at all for a user who has asked for this."""
    if not _locks_are_off():
        checks.warn(
            f"out: the file system of {folder} has no locks, so other programs can't tell that a file there is being "
            "written. Set HDF5_USE_FILE_LOCKING=FALSE to silence this."
        )


def _locks_are_off() -> bool:
    return os.environ.get("HDF5_USE_FILE_LOCKING") in ("FALSE", "0")


def _marker_of(path: Path) -> Path:
    return path.parent / f"{path.name}.lock"


def _locked(path: Path) -> "BaseFileLock":
    from filelock import FileLock, Timeout

    lock = FileLock(_marker_of(path), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise in_use(path) from None
    return lock


def _refuse_named_holder(path: Path) -> None:
    try:
        machine, process = _marker_of(path).read_text().split()
        process_id = int(process)
    except (OSError, ValueError):
        return
    import psutil

    if machine != socket.gethostname():
        raise in_use(path, f". If its process on {machine} has ended, remove {_marker_of(path)}.")
    if psutil.pid_exists(process_id):
        raise in_use(path)
