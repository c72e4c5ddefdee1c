"""Writing files so that nothing is lost, and opening HDF5 files with errors that name the cause."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import h5py

from slca_sim.errors import ArgumentError, ExistingFileError, FileContentError, FileError, MissingFileError, SlcaError
from slca_sim.storage.versions import NEWEST, check_version

FilePath: TypeAlias = str | os.PathLike[str]

# The oldest format that allows a reader beside a writer, and the newest that common tools read.
LIBVER = ("v110", "v110")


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


def check_target(path: Path, overwrite: bool) -> None:
    """Refuse a path that must not or can't be written, and make its folder."""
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
        raise FileError(f"{path} is being written by another process, so it is left alone")
    try:
        h5py.File(path, "r").close()
    except BlockingIOError:
        raise FileError(f"{path} is being written by another process, so it is left alone") from None
    except OSError:
        pass


def create_hdf5(path: Path) -> h5py.File:
    """A new HDF5 file, never over an old one, whose data is not buffered.

    HDF5 writes a buffer when its dataset is closed, and crashes the process if the disk is full just then.
    """
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 1, 0, 0.75)
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    return h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_EXCL, fcpl=creation, fapl=access))


def publish(source: Path, path: Path, overwrite: bool) -> None:
    """Give a whole file its name. What it replaces is given up only once the new bytes are on the disk."""
    if path.exists():
        check_target(path, overwrite)
        with open(source, "rb+") as file:
            os.fsync(file.fileno())
    os.replace(source, path)


@contextmanager
def atomic_path(path: Any, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds and vanishes if not."""
    path = as_path("out", path)
    check_target(path, overwrite)
    temporary = path.with_name(f".{path.stem[:100]}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        with writing(path):
            yield temporary
            publish(temporary, path, overwrite)
    finally:
        with suppress(OSError):
            temporary.unlink()


class Claim:
    """The sole right to write `path`: a lock beside it, which the system releases if its holder dies."""

    def __init__(self, path: Path) -> None:
        from filelock import FileLock, Timeout

        self._lock = FileLock(self._lock_path(path), thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise FileError(f"{path} is being written by another process, so it is left alone") from None
        except OSError:
            with writing(path):
                raise

    @staticmethod
    def _lock_path(path: Path) -> Path:
        return path.with_name(path.name + ".lock")

    @classmethod
    def held(cls, path: Path) -> bool:
        """Whether a live process is writing `path`. Where that can't be told, it is assumed."""
        if not cls._lock_path(path).exists():
            return False
        try:
            cls(path).release()
        except FileError:
            return True
        return False

    def release(self) -> None:
        with suppress(OSError):
            os.unlink(self._lock.lock_file)
        self._lock.release()

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Open an HDF5 file, whole, live or killed. Whatever is missing or broken in it is reported as damage."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist")
    if path.is_dir():
        raise FileContentError(f"{path} is a folder, not a file")
    if not os.access(path, os.R_OK):
        raise FileError(f"{path} can't be read: permission denied")
    try:
        if not h5py.is_hdf5(path):
            raise FileContentError(f"{path} is not an HDF5 file, so it is neither a run nor a model")
        with _open(path) as file:
            yield file
    except BlockingIOError:
        raise FileError(f"{path} is locked by a program that is writing it") from None
    except SlcaError as error:
        if isinstance(error, ArgumentError):
            raise FileContentError(f"{path} is damaged: {error}") from error
        raise
    except (OSError, LookupError, RuntimeError, ValueError, TypeError) as error:
        cause = "it is truncated" if "truncated" in str(error) else str(error).strip("'\"")
        raise FileContentError(f"{path} is damaged: {cause}") from error


def _open(path: Path) -> h5py.File:
    # Plain first: only that mode notices a truncated file, and only SWMR opens a live or killed one.
    try:
        return h5py.File(path, "r")
    except OSError as error:
        # A stream that ran out of room is shorter than its header says, but its committed rows are there.
        cut_short = "truncated" in str(error) and path.suffix == ".partial"
        if not cut_short and "already open" not in str(error) and "SWMR" not in str(error):
            raise
    return h5py.File(path, "r", swmr=True)


def text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def kind_of(file: h5py.File) -> str:
    """What the package stored in this file ("run", "model", ...), or "" for anybody else's file."""
    return text(file.attrs.get("slca_kind", ""))


def stamp(file: h5py.File, kind: str) -> None:
    file.attrs["slca_kind"] = kind
    file.attrs["format_version"] = NEWEST[kind]


def check_format(file: h5py.File, kind: str) -> int:
    """The file's format version, if it is of this kind and this release can read it."""
    found = kind_of(file)
    if found != kind:
        raise FileContentError(
            f"{file.filename} is not a {kind} file: "
            + (f"it holds a {found}" if found else "slca_sim did not write it")
        )
    return stored_version(file, kind)


def stored_version(group: h5py.Group, kind: str) -> int:
    """The format version of a file or of a part of it, if this release can read it."""
    try:
        return check_version(kind, int(group.attrs["format_version"]), f"{group.file.filename} has format version")
    except ArgumentError as error:
        raise FileContentError(str(error)) from None


def read_whole(dataset: h5py.Dataset) -> Any:
    """A dataset's values, unless its header claims far more than the file could hold."""
    if not isinstance(dataset, h5py.Dataset):
        raise FileContentError(f"{dataset.file.filename} is damaged: {dataset.name} is not an array")
    if dataset.nbytes > 2**20 + dataset.id.get_storage_size() * (1100 if dataset.compression else 1):
        raise FileContentError(f"{dataset.file.filename} is damaged: {dataset.name} claims more data than there is")
    return dataset[()]
