"""HDF5 files, whose datasets are read a few rows at a time."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import keys
from slca_sim.data.formats.faults import decoding
from slca_sim.data.labels import LABEL_NAMES
from slca_sim.data.rows import Rows
from slca_sim.errors import FileContentError

KIND = "an HDF5 file"


def read(request: Request) -> Contents:
    """One dataset, at any depth."""
    path = request.path
    key = request.key
    entries = {}

    def note(name: str, item: h5py.HLObject) -> None:
        # A dimension scale numbers an axis of another dataset, so it is never the samples unless asked for.
        if isinstance(item, h5py.Dataset) and not (item.is_scale and name != key and name not in LABEL_NAMES):
            other = "text" if h5py.check_string_dtype(item.dtype) else keys.describe(item.dtype)
            entries[name] = keys.Entry(item.shape or (), "nothing" if item.shape is None else other)

    with decoding(path, KIND), h5py.File(path, "r") as file:
        file.visititems(note)
        if key is not None and key in file:  # a link, which the visit passes over
            note(key.lstrip("/"), file[key])
    return keys.choose(request, entries, partial(dataset, path))


def dataset(path: Path, name: str) -> np.ndarray | Rows:
    """A dataset's rows. The file is opened anew for each read, which is safe across forks and blocks no writer."""
    with decoding(path, KIND), h5py.File(path, "r") as file:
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
    with decoding(path, KIND), h5py.File(path, "r") as file:
        item = file[name]
        if rows[-1] >= len(item):
            raise FileContentError(f"{path}:{name} has lost rows since it was opened")
        parts = [item[run[0] : run[-1] + 1] for run in runs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
