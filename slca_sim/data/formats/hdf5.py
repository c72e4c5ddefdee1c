"""HDF5 files, netCDF-4 and NWB among them, whose datasets are read a few rows at a time."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from slca_sim.data.contents import LABEL_NAMES, Contents, Request
from slca_sim.data.formats import conventions, keys
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Rows
from slca_sim.errors import FileContentError
from slca_sim.packing import attributes_of, channel_gains
from slca_sim.storage.hdf5 import open_hdf5

KIND = "an HDF5 file"


def read(request: Request) -> Contents:
    """One dataset, at any depth."""
    path = request.path
    key = (request.key or "").lstrip("/")
    entries = {}

    def note(name: str, item: h5py.HLObject) -> None:
        # A dimension scale numbers an axis of another dataset, so it is never the samples unless asked for.
        if isinstance(item, h5py.Dataset) and (not item.is_scale or name in (key, *LABEL_NAMES)):
            entries[name] = _entry(item)

    with decoding(path, KIND), open_hdf5(path) as file:
        file.visititems(note)
        if key and key in file:  # a link, which the visit passes over
            note(key, file[key])
    return keys.choose(request, entries, partial(_described, path))


def _entry(item: h5py.Dataset) -> keys.Entry:
    if item.shape is None:
        return keys.Entry((), "nothing")
    shape = item.shape[::-1] if _is_column_major(item) else item.shape
    return keys.Entry(shape, keys.TEXT if h5py.check_string_dtype(item.dtype) else keys.describe(item.dtype))


def _is_column_major(item: h5py.Dataset) -> bool:
    """Whether MATLAB or Octave wrote it. HDF5 sees their axes reversed."""
    return "MATLAB_class" in item.attrs or "OCTAVE_NEW_FORMAT" in item.parent.attrs


def _described(path: Path, name: str) -> Contents:
    """A dataset as its attributes describe it."""
    stored = dataset(path, name)
    with decoding(path, KIND), open_hdf5(path) as file:
        item = file[name]
        if _is_column_major(item):
            return Contents(np.asarray(stored).T)
        contents = conventions.decoded(f"{path}:{name}", stored, attributes_of(item), channel_gains(str(path), item))
        return replace(contents, axes=_axis_names(item))


def _axis_names(item: h5py.Dataset) -> tuple[str, ...]:
    """An axis is named by its label or, in netCDF-4, by its dimension scale."""
    names = []
    for axis in item.dims:
        scale = axis[0].name if len(axis) else None
        names.append(axis.label or (scale or "").rpartition("/")[2])
    return tuple(names)


def dataset(path: Path, name: str) -> np.ndarray | Rows:
    """The rows as stored. The file is opened anew for each read, which is safe across forks and blocks no writer."""
    with decoding(path, KIND), open_hdf5(path) as file:
        item = file[name]
        if not item.shape:
            return np.asarray(item[()])
        # Chunks that were never written legitimately stand for the fill value, but not all of them.
        if item.size and not item.is_virtual and not item.external and item.id.get_storage_size() == 0:
            raise FileContentError(f"{path}:{name} claims the shape {item.shape}, but no data was ever written to it")
        return Rows(f"{path}:{name}", item.shape, item.dtype, partial(_read_rows, path.absolute(), name))


def _read_rows(path: Path, name: str, rows: np.ndarray) -> np.ndarray:
    # A slice for each run of neighbours: h5py's own index lists take quadratic time.
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    with decoding(path, KIND), open_hdf5(path) as file:
        item = file[name]
        if rows[-1] >= len(item):
            raise FileContentError(f"{path}:{name} has lost rows since it was opened")
        parts = [item[run[0] : run[-1] + 1] for run in runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
