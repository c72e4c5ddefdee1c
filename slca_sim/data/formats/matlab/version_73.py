"""Version 7.3 of the .mat format: HDF5, with each array's axes reversed and its class in an attribute."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import hdf5, keys
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.matlab import classes
from slca_sim.errors import FileContentError
from slca_sim.model.arrays import Shape
from slca_sim.storage.hdf5 import open_hdf5

_MOST_AXES = 32


def read(request: Request) -> Contents:
    entries = {}
    with open_hdf5(request.path) as file:
        # Names that start with # hold the insides of cells and objects.
        for name in (name for name in file if not name.startswith("#")):
            if classes.may_lie_in(name, request.key):
                entries.update(_entries_in(name, file[name]))
            else:
                entries[name] = _entry(file[name])
    return keys.choose(request, entries, partial(_variable, request.path), classes.SEPARATOR)


def _entries_in(name: str, item: h5py.HLObject) -> dict[str, keys.Entry]:
    """A variable or field by its name or, if it is a struct, all that it holds at any depth."""
    if not isinstance(item, h5py.Group) or _class_of(item) != "struct" or _is_struct_array(item):
        return {name: _entry(item)}
    entries = {}
    for field in item:
        entries.update(_entries_in(name + classes.SEPARATOR + field, item[field]))
    return entries


def _is_struct_array(group: h5py.Group) -> bool:
    """Its fields are references, one for each element, and have no class of their own."""
    fields = [field for field in group.values() if isinstance(field, h5py.Dataset)]
    return any(h5py.check_ref_dtype(field.dtype) and "MATLAB_class" not in field.attrs for field in fields)


def _class_of(item: h5py.HLObject) -> str:
    usual = "struct" if isinstance(item, h5py.Group) and "MATLAB_sparse" not in item.attrs else "double"
    return np.asarray(item.attrs.get("MATLAB_class", usual)).astype(str).item()


def _sparse_shape(group: h5py.Group) -> Shape:
    return int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1


def _entry(item: h5py.HLObject) -> keys.Entry:
    matlab_class = _class_of(item)
    if "MATLAB_sparse" in item.attrs:
        return classes.entry(matlab_class, _sparse_shape(item))
    if isinstance(item, h5py.Group):
        return classes.entry("struct array" if _is_struct_array(item) else matlab_class)
    if item.attrs.get("MATLAB_empty"):  # the dataset holds the shape
        return classes.entry(matlab_class, tuple(item[:_MOST_AXES].tolist()))
    entry = classes.entry(matlab_class, item.shape[::-1])
    stored = "complex numbers" if item.dtype.names else keys.describe(item.dtype)
    return replace(entry, other=entry.other or stored)


def _variable(path: Path, name: str) -> Contents:
    with decoding(path, classes.KIND), open_hdf5(path) as file:
        # Other programs than MATLAB may put a dot in a variable's name.
        inner_path = name if name in file else name.replace(classes.SEPARATOR, "/")
        item = file[inner_path]
        if item.attrs.get("MATLAB_empty"):
            return Contents(np.empty((0, 0)))
        if "MATLAB_sparse" in item.attrs:
            return Contents(_sparse(f"{path}:{name}", item))
        value = np.asarray(hdf5.dataset(path, inner_path)).T
        return Contents(classes.strings(value) if _class_of(item) == "char" else value)


def _sparse(place: str, group: h5py.Group) -> np.ndarray:
    # A matrix of zeros has neither values nor their rows.
    values = group["data"][()] if "data" in group else np.empty(0)
    rows = group["ir"][()] if "ir" in group else np.empty(0)
    if values.dtype.names:
        raise FileContentError(f"{place} holds complex numbers; real numbers are needed")
    return classes.dense(place, _sparse_shape(group), values, rows, group["jc"][()])
