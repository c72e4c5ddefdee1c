"""NumPy's .npy and .npz. Headers are checked before data is read, and nothing is unpickled."""

import zipfile
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from slca_sim.data.formats import keys, raw
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Contents
from slca_sim.errors import FileContentError


def read(path: Path) -> Contents:
    """A .npy file, memory-mapped."""
    with decoding(path, "a .npy file"), path.open("rb") as file:
        shape, order, dtype = _header(path, file)
        if other := keys.describe(dtype):
            raise FileContentError(f"{path}: holds {other}; real numbers are needed")
        return Contents(raw.mapped(path, file.tell(), shape, dtype, order))


def read_archive(path: Path, key: str | None) -> Contents:
    """One array of a .npz file."""
    entries = {}
    with decoding(path, "a .npz file"), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy") and not name.startswith("__MACOSX/"):
                with archive.open(name) as member:
                    shape, _, dtype = _header(path, member)
                entries[name.removesuffix(".npy")] = keys.Entry(shape, keys.describe(dtype))
    if not entries:
        raise FileContentError(
            f"{path}: is a zip archive with no NumPy arrays. Unpack a folder of images, save a spreadsheet as CSV, "
            "or save a tensor with numpy.save"
        )
    return keys.choose(path, key, entries, partial(_member, path))


def _member(path: Path, name: str) -> np.ndarray:
    with decoding(path, "a .npz file"), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        shape, order, dtype = _header(path, member)
        return raw.streamed(f"{path}:{name}", member, shape, dtype).reshape(shape, order=order)


def _header(path: Path, stream: IO[bytes]) -> tuple[tuple[int, ...], raw.Order, np.dtype]:
    major, minor = np.lib.format.read_magic(stream)
    if major not in (1, 2, 3) or minor:
        raise FileContentError(f"{path}: has .npy format version {major}.{minor}; versions up to 3.0 can be read")
    # Version 3 differs from 2 only in how the names of records' fields are encoded.
    parse = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = parse(stream)
    if min(shape, default=0) < 0:
        raise FileContentError(f"{path}: is damaged: its header gives the shape {shape}")
    return shape, "F" if fortran else "C", dtype
