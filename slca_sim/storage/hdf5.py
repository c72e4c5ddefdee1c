"""Making and opening the package's HDF5 files, with errors that name the cause."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from slca_sim.errors import ArgumentError, FileContentError, FileError, MissingFileError, SlcaError
from slca_sim.storage.claim import NO_LOCKS, has_locks, warn_of_no_locks
from slca_sim.storage.versions import NEWEST, check_version

BEST_COMPRESSION = 1100  # of gzip


def create_hdf5(path: Path) -> h5py.File:
    """A new HDF5 file, never over an old one, whose data is not buffered.

    HDF5 writes a buffer when its dataset is closed, and crashes the process if the disk is full just then.
    """
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    # The oldest format that allows a reader beside a writer, and the newest that common tools read.
    access.set_libver_bounds(h5py.h5f.LIBVER_V110, h5py.h5f.LIBVER_V110)
    access.set_sieve_buf_size(0)
    access.set_cache(0, 1, 0, 0.75)
    if not has_locks(path.parent):
        warn_of_no_locks(path.parent.absolute())
        access.set_file_locking(False, False)
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    return h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_EXCL, fcpl=creation, fapl=access))


def open_hdf5(path: Path, *, swmr: bool = False) -> h5py.File:
    """Any HDF5 file for reading, without a lock where the file system has none."""
    try:
        return h5py.File(path, "r", swmr=swmr)
    except OSError as error:
        # The second complaint is of a file that this process has already opened without one.
        if error.errno not in NO_LOCKS and "locking flag" not in str(error):
            raise
    return h5py.File(path, "r", swmr=swmr, locking=False)


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Open one of our files, whole, live or killed. Whatever is missing or broken in it is reported as damage."""
    if not path.exists():
        raise MissingFileError(f"{path} does not exist")
    if path.is_dir():
        raise FileContentError(f"{path} is a folder, not a file")
    if not os.access(path, os.R_OK):
        raise FileError(f"{path} can't be read: permission denied")
    try:
        if not h5py.is_hdf5(path):
            raise FileContentError(f"{path} is not an HDF5 file, so it is neither a run nor a model")
        with _open_whole_or_live(path) as file:
            yield file
    except BlockingIOError:
        raise FileError(f"{path} is locked by a program that is writing it") from None
    except ArgumentError as error:
        raise FileContentError(f"{path} is damaged: {error}") from error
    except SlcaError:
        raise
    except (OSError, LookupError, RuntimeError, ValueError, TypeError) as error:
        cause = "it is truncated" if "truncated" in str(error) else str(error).strip("'\"")
        raise FileContentError(f"{path} is damaged: {cause}") from error


def _open_whole_or_live(path: Path) -> h5py.File:
    # Plain first: only that mode notices a truncated file, and only SWMR opens a live or killed one.
    try:
        return open_hdf5(path)
    except OSError as error:
        # A stream that ran out of room is shorter than its header says, but its committed rows are there.
        cut_short = "truncated" in str(error) and path.suffix == ".partial"
        if not cut_short and "already open" not in str(error) and "SWMR" not in str(error):
            raise
    return open_hdf5(path, swmr=True)


def text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def kind_of(file: h5py.File) -> str:
    """What the package stored in this file ("run", "model", ...), or "" for anybody else's file."""
    return text(file.attrs.get("slca_kind", ""))


def stamp(file: h5py.File, kind: str, version: int | None = None) -> None:
    file.attrs["slca_kind"] = kind
    file.attrs["format_version"] = version or NEWEST[kind]


def check_format(file: h5py.File, kind: str) -> int:
    """The file's format version, if it is of this kind and this release can read it."""
    found = kind_of(file)
    if found != kind:
        cause = f"it holds a {found}" if found else "slca_sim did not write it"
        raise FileContentError(f"{file.filename} is not a {kind} file: {cause}")
    return stored_version(file, kind)


def stored_version(group: h5py.Group, kind: str) -> int:
    """The format version of a file or of a part of it, if this release can read it."""
    try:
        return check_version(kind, int(group.attrs["format_version"]), f"{group.file.filename} has format version")
    except ArgumentError as error:
        raise FileContentError(str(error)) from None


def read_whole(dataset: h5py.Dataset) -> np.ndarray:
    """A dataset's values, unless its header claims far more than the file could hold."""
    if not isinstance(dataset, h5py.Dataset):
        raise FileContentError(f"{dataset.file.filename} is damaged: {dataset.name} is not an array")
    if dataset.nbytes > 2**20 + dataset.id.get_storage_size() * (BEST_COMPRESSION if dataset.compression else 1):
        raise FileContentError(f"{dataset.file.filename} is damaged: {dataset.name} claims more data than there is")
    return dataset[()]
