"""Users' paths, and writing files so that nothing is lost."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from slca_sim.errors import ArgumentError, ExistingFileError, FileError, SlcaError
from slca_sim.storage.claim import Claim, in_use
from slca_sim.storage.hdf5 import open_hdf5

FilePath: TypeAlias = str | os.PathLike[str]

MOST_NAME_BYTES = 255  # on the usual file systems
KEPT_LETTERS = 40  # of a name, in its temporary file's; each may take four bytes


def as_path(name: str, value: object) -> Path:
    """A path that the system can at least look up. Every path that a user gives comes through here."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ArgumentError(f"{name} must be the path of a file, not {value!r}")
    try:
        path = Path(value).expanduser()
    except RuntimeError:
        raise ArgumentError(f"{name} is {value}, but there is no such user's home folder") from None
    except TypeError:
        raise ArgumentError(f"{name} must be the path of a file, not {value!r}") from None
    try:
        path.stat()
    except ValueError:
        raise ArgumentError(f"{name} is {value!r}, which has a character that no path can have") from None
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.ELOOP):
            raise FileError(f"{name}: {str(path)[:200]} can't be written or read: {error.strerror}") from None
    return path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's complaints about writing `path` into one clear error."""
    try:
        yield
    except SlcaError:
        raise
    except (OSError, RuntimeError) as error:
        # HDF5 reports some failed writes as RuntimeError, with the system's words inside its own.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if getattr(error, "errno", None) == code or os.strerror(code) in str(error):
                raise FileError(f"{path} can't be written: the disk is full ({os.strerror(code)})") from error
        if not isinstance(error, OSError):
            raise
        raise FileError(f"{path} can't be written: {os.strerror(error.errno) if error.errno else error}") from error


def check_name(path: Path, companion: Path | None = None) -> None:
    """Refuse a name that is too long, or that makes the longer name of its `companion` so."""
    size = len(os.fsencode(path.name))
    most = MOST_NAME_BYTES - (len(os.fsencode(companion.name)) - size if companion else 0)
    if size > most:
        raise FileError(f"{path} can't be written: its name has {size} bytes, and the limit is {most}")


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a path that must not or can't be written, and make its folder."""
    check_name(path)
    with writing(path):
        if path.is_dir():
            raise FileError(f"{path} is a folder; give the name of a file")
        if path.exists():
            if not overwrite:
                raise ExistingFileError(f"{path} exists. Choose another name, or pass overwrite=True (--overwrite).")
            if not path.is_file():
                raise FileError(f"{path} is not a regular file, so it is not replaced")
            _check_idle(path)
        if any(parent.is_file() for parent in path.parents):
            raise FileError(f"{path} can't be written: part of its folder's path is a file")
        path.parent.mkdir(parents=True, exist_ok=True)


def _check_idle(path: Path) -> None:
    """HDF5 locks a file that a program has open for writing, but not one that streams, whose claim tells."""
    if path.suffix == ".partial" and Claim.held(path.with_suffix("")):
        raise in_use(path)
    try:
        open_hdf5(path).close()
    except BlockingIOError:
        raise in_use(path) from None
    except OSError:
        pass


def publish(source: Path, path: Path, overwrite: bool) -> None:
    """Give a whole file its name. What it replaces is given up only once the new bytes are on the disk."""
    if path.exists():
        check_target(path, overwrite)
        with open(source, "rb+") as file:
            os.fsync(file.fileno())
    os.replace(source, path)


@contextmanager
def atomic_path(path: FilePath, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds and vanishes if not."""
    path = as_path("out", path)
    check_target(path, overwrite)
    temporary = path.with_name(f".{path.stem[:KEPT_LETTERS]}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        with writing(path):
            yield temporary
            publish(temporary, path, overwrite)
    finally:
        with suppress(OSError):
            temporary.unlink()
