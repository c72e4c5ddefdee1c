"""Version 7.3 of the .mat format: HDF5, with each array's axes reversed and its class in an attribute."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import hdf5, keys
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.matlab import classes
from slca_sim.errors import FileContentError
from slca_sim.model.arrays import Shape

_MOST_AXES = 32


def read(request: Request) -> Contents:
    with h5py.File(request.path, "r") as file:
        # Names that start with # hold the insides of cells and objects.
        entries = {name: _entry(file[name]) for name in file if not name.startswith("#")}
    return keys.choose(request, entries, partial(_variable, request.path))


def _class_of(item: h5py.HLObject) -> str:
    return np.asarray(item.attrs.get("MATLAB_class", "double")).astype(str).item()


def _sparse_shape(group: h5py.Group) -> Shape:
    return int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1


def _entry(item: h5py.HLObject) -> keys.Entry:
    other = classes.describe(_class_of(item))
    if "MATLAB_sparse" in item.attrs:
        return keys.Entry(_sparse_shape(item), other)
    if isinstance(item, h5py.Group):
        return keys.Entry((), other or "a MATLAB struct")
    if item.attrs.get("MATLAB_empty"):  # the dataset holds the shape
        return keys.Entry(tuple(item[:_MOST_AXES].tolist()), other)
    stored = "complex numbers" if item.dtype.names else keys.describe(item.dtype)
    return keys.Entry(item.shape[::-1], other or stored)


def _variable(path: Path, name: str) -> np.ndarray:
    with decoding(path, classes.KIND), h5py.File(path, "r") as file:
        item = file[name]
        if item.attrs.get("MATLAB_empty"):
            return np.empty((0, 0))
        if "MATLAB_sparse" in item.attrs:
            return _sparse(f"{path}:{name}", item)
        value = np.asarray(hdf5.dataset(path, item.name.lstrip("/"))).T
        return classes.strings(value) if _class_of(item) == "char" else value


def _sparse(place: str, group: h5py.Group) -> np.ndarray:
    # A matrix of zeros has neither values nor their rows.
    values = group["data"][()] if "data" in group else np.empty(0)
    rows = group["ir"][()] if "ir" in group else np.empty(0)
    if values.dtype.names:
        raise FileContentError(f"{place} holds complex numbers; real numbers are needed")
    return classes.dense(place, scipy.sparse.csc_matrix((values, rows, group["jc"][()]), _sparse_shape(group)))
