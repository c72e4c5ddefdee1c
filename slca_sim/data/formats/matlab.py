"""MATLAB's .mat files. Every version gives an array the shape and order of axes that MATLAB shows."""

import struct
import zlib
from functools import partial
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from slca_sim.data.formats import hdf5, keys
from slca_sim.data.formats.faults import decoding, require_bytes
from slca_sim.data.rows import Contents, require_memory
from slca_sim.errors import FileContentError

KIND = "a MATLAB file"
_NUMERIC = {"double", "single", "logical", "sparse", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
_COMPRESSED = 15
_COMPLEX_FLAG = 0x800
_NUMBER_TAGS = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13}


def read(path: Path, key: str | None) -> Contents:
    """One variable."""
    with decoding(path, KIND):
        with path.open("rb") as file:
            head = file.read(128)
        if head.startswith(b"MATLAB 7.3"):
            return keys.choose(path, key, _entries_v73(path), partial(_variable_v73, path))
        if h5py.is_hdf5(path):  # Octave's -hdf5, or plain HDF5 under this name
            return hdf5.read(path, key)
        if head.startswith(b"#"):
            raise FileContentError(f"{path}: is in Octave's text format; write it with save -v7")
        version_5 = 0 not in head[:4]
        spans = _spans(path, head) if version_5 else None
        listed = scipy.io.whosmat(str(path), chars_as_strings=False)
    entries = {name: keys.Entry(shape, _other(kind)) for name, shape, kind in listed if not name.startswith("__")}
    places = {name: (kind, spans[number] if spans else None) for number, (name, _, kind) in enumerate(listed)}
    return keys.choose(path, key, entries, lambda name: _variable(path, head, name, *places[name]))


def _other(kind: str) -> str | None:
    if kind in _NUMERIC:
        return None
    return "text" if kind == "char" else f"a MATLAB {kind}"


def _byte_order(head: bytes) -> str:
    return "<" if head[126:] == b"IM" else ">"


def _spans(path: Path, head: bytes) -> list[tuple[int, int]]:
    """The start and length of each variable of a v5 to v7 file, which must fill the file exactly."""
    if head[126:] not in (b"IM", b"MI"):
        raise FileContentError(f"{path}: does not start as a MATLAB file does; it is truncated or of another kind")
    spans = []
    start = len(head)
    size = path.stat().st_size
    with path.open("rb") as file:
        while start + 8 <= size:
            file.seek(start)
            length = 8 + struct.unpack(_byte_order(head) + "II", file.read(8))[1]
            spans.append((start, length))
            start += length
    require_bytes(path, start, size)
    return spans


def _variable(path: Path, head: bytes, name: str, kind: str, span: tuple[int, int] | None) -> np.ndarray:
    with decoding(path, KIND):
        source = BytesIO(head + _checked_element(path, head, name, kind, *span)) if span else str(path)
        value = scipy.io.loadmat(source, variable_names=[name])[name]
        if scipy.sparse.issparse(value):
            value = _dense(f"{path}:{name}", value.tocsc())
    if value.dtype.kind == "c":
        raise FileContentError(f"{path}:{name} holds complex numbers; real numbers are needed")
    if kind == "char":
        return np.char.rstrip(value)
    # MATLAB stores a double whose values are whole in a narrower type.
    return value.astype({"sparse": "double", "logical": "uint8"}.get(kind, kind), copy=False)


def _checked_element(path: Path, head: bytes, name: str, kind: str, start: int, length: int) -> bytes:
    """A variable's bytes, unpacked. SciPy trusts the tags inside, and a damaged one can crash the interpreter."""
    order = _byte_order(head)
    with path.open("rb") as file:
        file.seek(start)
        element = file.read(length)
    if struct.unpack_from(order + "I", element)[0] == _COMPRESSED:
        claimed = struct.unpack(order + "II", zlib.decompressobj().decompress(element[8:4096], 8))[1]
        require_memory(f"{path}:{name}", (2 * claimed,), np.uint8)
        element = zlib.decompress(element[8:])
    if struct.unpack_from(order + "I", element, 16)[0] & _COMPLEX_FLAG:
        raise FileContentError(f"{path}:{name} holds complex numbers; real numbers are needed")
    tags, at = [], 24  # past the variable's own tag and its flags
    while at < len(element):
        tag, count = struct.unpack_from(order + "II", element, at)
        tags.append(tag & 0xFFFF)
        at += 8 if tag >> 16 else 8 + count + -count % 8  # a small element packs its length beside its tag
    sparse = struct.unpack_from(order + "I", element, 16)[0] & 0xFF == 5
    allowed = _NUMBER_TAGS | {16, 17, 18} if kind == "char" else _NUMBER_TAGS  # those three are Unicode
    if at - len(element) >= 8 or len(tags) != (5 if sparse else 3) or not allowed.issuperset(tags[2:]):
        raise FileContentError(f"{path}:{name} is damaged: its parts are not those that its header describes")
    return element


def _dense(name: str, matrix: scipy.sparse.csc_matrix) -> np.ndarray:
    require_memory(name, matrix.shape, matrix.dtype)
    matrix.check_format()  # an index out of range would write outside the array
    return matrix.toarray()


def _class_of(item: h5py.HLObject) -> str:
    return np.asarray(item.attrs.get("MATLAB_class", "double")).astype(str).item()


def _entries_v73(path: Path) -> dict[str, keys.Entry]:
    entries = {}
    with h5py.File(path, "r") as file:
        for name in file:
            if name.startswith("#"):
                continue
            item = file[name]
            other = _other(_class_of(item))
            shape = ()
            if "MATLAB_sparse" in item.attrs:
                entries[name] = keys.Entry((int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1), other)
            elif isinstance(item, h5py.Group):
                entries[name] = keys.Entry(shape, other or "a MATLAB struct")
            elif item.attrs.get("MATLAB_empty"):  # the dataset holds the shape
                entries[name] = keys.Entry(tuple(item[:32].tolist()), other)
            else:
                other = other or ("complex numbers" if item.dtype.names else keys.describe(item.dtype))
                entries[name] = keys.Entry(item.shape[::-1], other)
    return entries


def _variable_v73(path: Path, name: str) -> np.ndarray:
    with decoding(path, KIND), h5py.File(path, "r") as file:
        item = file[name]
        if item.attrs.get("MATLAB_empty"):
            return np.empty((0, 0))
        if "MATLAB_sparse" in item.attrs:
            shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            values, rows = (item[part][()] if part in item else np.empty(0) for part in ("data", "ir"))
            if values.dtype.names:
                raise FileContentError(f"{path}:{name} holds complex numbers; real numbers are needed")
            return _dense(f"{path}:{name}", scipy.sparse.csc_matrix((values, rows, item["jc"][()]), shape))
        # MATLAB writes in column-major order, so HDF5 sees the axes reversed.
        value = np.asarray(hdf5.dataset(path, name)).T
        if _class_of(item) == "char":
            return np.array(["".join(map(chr, row)).rstrip() for row in value])
        return value
