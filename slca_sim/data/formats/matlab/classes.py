"""MATLAB's classes of arrays, which every version of its files shares."""

import numpy as np

from slca_sim.data.contents import LABEL_NAMES
from slca_sim.data.formats import keys
from slca_sim.data.rows import require_room
from slca_sim.errors import FileContentError
from slca_sim.model.arrays import Shape

KIND = "a MATLAB file"
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_NUMERIC = ("double", "single", "logical", "sparse", *INTEGERS)
_REMARKS = ("string", "datetime", "duration", "categorical", "function_handle")
SEPARATOR = "."


def entry(matlab_class: str, shape: Shape = ()) -> keys.Entry:
    if matlab_class in _NUMERIC:
        return keys.Entry(shape)
    if matlab_class == "char":
        return keys.Entry(shape, keys.TEXT)
    return keys.Entry(shape, f"a MATLAB {matlab_class}", is_remark=matlab_class in _REMARKS)


def may_lie_in(struct_name: str, key: str | None) -> bool:
    """Whether the samples may be in this struct. Others are left shut, since listing their fields can take long."""
    if key is None:
        return struct_name.lower() not in LABEL_NAMES
    return key.partition(SEPARATOR)[0] == struct_name


def dense(place: str, shape: Shape, values: np.ndarray, rows: np.ndarray, column_starts: np.ndarray) -> np.ndarray:
    """A sparse matrix in full. SciPy's own check passes some damaged indices, which then crash the interpreter."""
    require_room(place, shape, values.dtype)
    starts = column_starts.astype(np.int64)
    counts = np.diff(starts)
    total = starts[-1]  # room may have been kept for more
    rows = rows[:total].astype(np.int64)
    columns_fit = len(counts) == shape[1] and starts[0] == 0 and (counts >= 0).all()
    if not columns_fit or total > min(len(rows), len(values)) or ((rows < 0) | (rows >= shape[0])).any():
        raise FileContentError(f"{place} is damaged: the indices of its sparse matrix don't fit its shape {shape}")
    matrix = np.zeros(shape, values.dtype)
    matrix[rows, np.repeat(np.arange(shape[1]), counts)] = values[:total]
    return matrix


def strings(codes: np.ndarray) -> np.ndarray:
    """The rows of a matrix of character codes, without their padding."""
    return np.array(["".join(map(chr, row)).rstrip() for row in codes.tolist()])
